// Where everything in a grid goes, so that the grids fit the screen and can still be read.

const OPERAND_ROOM = 6; // Characters for a number that is not whole.
const SUM_ROOM = 7;
const CHARACTER = 7.3; // Sizes are in pixels, before the whole picture is zoomed.
const CHIP = 19;
const DOT = 14;
const WAITING = 16;
const BETWEEN_GRIDS = 26;
const TITLE_WIDTH = 310;
const [SMALLEST_ZOOM, LARGEST_ZOOM] = [0.85, 1.6];

// The texts of an operation's three numbers in the picture.
function labels(it, kind) {
  const operand = (x, note) => number(x, OPERAND_ROOM) + (note && kind !== "scale" ? "*" : "");
  const padded = it.paddedRow || it.paddedColumn;
  return {
    activation: it.paddedRow ? "pad" : operand(it.activation, it.activationRounded),
    weight: padded ? "pad" : operand(it.weight, it.weightRounded),
    south: it.paddedColumn ? "pad" : number(it.south, SUM_ROOM),
  };
}

// Every label that a grid ever shows.
function allLabels(grid) {
  const slots = range(tiles.length).flatMap((tile) => range(trace.m).map((row) => ({ tile, row })));
  return range(rows * cols).flatMap((pe) => slots.map((slot) => {
    return labels(operation(grid, Math.floor(pe / cols), pe % cols, slot), grid.kind);
  }));
}

// For each kind of grid, the widths of boxes that hold its longest numbers, and all its text.
const contents = Object.fromEntries(grids.map((grid) => {
  const all = allLabels(grid);
  const widest = (texts) => CHARACTER * texts.reduce((most, x) => Math.max(most, x.length), 2);
  return [grid.kind, {
    operand: widest(all.flatMap((x) => [x.activation, x.weight])) + 8,
    sum: widest(all.map((x) => x.south)) + 8,
    text: all.map((x) => x.activation + x.weight + x.south).join(""),
  }];
}));

// One grid, from `left` on. `queue` activations wait beside each row of PEs. A `tall` PE has its
// weight below its activation, and room for `dotsWide` dots in a line. A PE's parts are placed
// from the middle of its top edge.
function layOut(grid, left, { queue, tall, dotsWide }) {
  const { operand, sum } = contents[grid.kind];
  const dots = grid.depth - 1;
  const width = tall
    ? Math.max(operand + 6, sum + 2, Math.min(dots, dotsWide) * DOT + 2)
    : Math.max(2 * operand, sum) + 22;
  const across = width + (tall ? 2 : 6);
  const side = tall ? 0 : width / 2 - operand / 2 - 4;
  const [activationY, weightY] = [16, tall ? 38 : 16];

  const dotLines = Math.ceil(dots / Math.floor((width - 2) / DOT));
  const dotsAcross = Math.ceil(dots / dotLines);
  const dotsY = weightY + CHIP / 2 + DOT / 2 + 2;
  const southY = dotsY + (dotLines - 0.5) * DOT + CHIP / 2 + 2;
  const down = southY + CHIP / 2 + 5;

  const gridWidth = queue * (operand + 6) + 8 + cols * across;
  const whole = Math.max(gridWidth, TITLE_WIDTH);
  const start = left + (whole - gridWidth) / 2;
  const waitingY = 48;
  const top = waitingY + rows * WAITING + (grids.length > 1 ? CHIP + 2 : 4);
  const foot = top + rows * down;
  return {
    grid, queue, tall, operand, width, across, down, side, activationY, weightY, southY, start, foot,
    sum: tall ? width - 2 : Math.max(sum, width - 26),
    right: left + whole,
    bottom: foot + { scale: 32, sum: 78, ieee: 46 }[grid.kind],
    x: (col) => start + gridWidth - (cols - col - 0.5) * across,
    y: (row) => top + row * down,
    waitingY: (row) => waitingY + row * WAITING,
    dot: (index) => [
      ((index % dotsAcross) - (dotsAcross - 1) / 2) * DOT,
      dotsY + Math.floor(index / dotsAcross) * DOT,
    ],
  };
}

function sideBySide(shown, style) {
  const places = [];
  for (const grid of shown) {
    places.push(layOut(grid, places.length ? places.at(-1).right + BETWEEN_GRIDS : 0, style));
  }
  const height = Math.max(...places.map((at) => at.bottom));
  return { places, style, width: places.at(-1).right, height };
}

// The fullest picture that is readable at this width: all the grids, or else only `grid`.
function pictureFor(width, grid) {
  const wide = [3, 2, 1].map((queue) => ({ queue }));
  // Wave 2 can do without its queues, because wave 1 has shown the skew.
  const bare = grid.kind === "sum" ? [{ queue: 0 }] : [];
  const tall = (dotsWide, queues) => queues.map((queue) => ({ queue, tall: true, dotsWide }));
  const lone = [...wide, ...bare, ...tall(5, [3, 2, 1]), ...tall(3, [1, 0])];
  const pictures = [
    ...wide.map((style) => sideBySide(grids, style)),
    ...lone.map((style) => sideBySide([grid], style)),
  ];
  return pictures.find((picture) => picture.width * SMALLEST_ZOOM <= width) ?? pictures.at(-1);
}

// The page may scroll down, but never sideways. The picture takes the first of `heights` that lets
// it keep its size, or else the last.
function zoomFor(picture, width, heights) {
  const height = heights.find((x) => x >= picture.height) ?? heights.at(-1);
  const byHeight = Math.max(height / picture.height, SMALLEST_ZOOM);
  return Math.min(width / picture.width, byHeight, LARGEST_ZOOM);
}
