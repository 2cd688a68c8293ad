// The picture of the grids, and its legend.

const calm = matchMedia("(prefers-reduced-motion: reduce)");
const SLIDE_MS = 300;
let picture = null;
let chipPainters = [];
const slides = [];

const tileLook = (tile) => (tile % 2 ? "odd" : "even");
const rowLook = (padded) => (padded ? "padding" : "row");

// A box for a number, centred on x and y, with a dot for its row of A. With no width, it is the dot
// alone. `content` gives its text, value, row and look in a cycle, and where it slides `from`.
function chip(parent, name, [x, y, width = 0, height = CHIP], content) {
  const group = add(add(parent, "g", { transform: `translate(${x} ${y})` }), "g");
  group.dataset.name = name;
  if (width) add(group, "rect", { x: -width / 2, y: -height / 2, width, height });
  const label = add(group, "text");
  const corner = width ? `translate(${1 - width / 2} ${-1.5 - height / 2})` : "translate(0 0)";
  const dot = add(group, "g", { transform: corner });
  add(dot, "circle", { r: width ? 5.5 : 6 });
  const [digit, tip] = [add(dot, "text"), add(group, "title")];
  chipPainters.push((stepped) => {
    const { text = "", value, row, look = "empty", from } = content(state.cycle) || {};
    label.textContent = text;
    digit.textContent = row ?? "";
    dot.style.display = row === undefined ? "none" : "";
    tip.textContent = value === undefined ? "" : number(value, ALL_DIGITS);
    group.setAttribute("class", `chip ${look} ${isDimmed(row) ? "dimmed" : ""}`);
    belong(group, row);
    if (stepped && from && !calm.matches) {
      const start = { transform: `translate(${from[0]}px, ${from[1]}px)`, offset: 0 };
      slides.push(group.animate([start], { duration: SLIDE_MS, easing: "ease-in-out" }));
    }
  });
}

function activationChip(grid, it, from) {
  const text = it && labels(it, grid.kind).activation;
  return it && { text, value: it.activation, row: it.row, look: rowLook(it.paddedRow), from };
}

function weightChip(grid, row, col, tile, look, from) {
  const it = operation(grid, row, col, { tile, row: 0 });
  const padding = it.paddedRow || it.paddedColumn ? "padding" : "";
  const text = labels(it, grid.kind).weight;
  return { text, value: it.weight, look: `${tileLook(tile)} ${look} ${padding}`, from };
}

function drawPe(boxes, chips, at, row, col) {
  const { grid, width } = at;
  const [x, y, name] = [at.x(col), at.y(row), `${grid.kind} ${row} ${col}`];
  const button = add(boxes, "g", { class: "pe", role: "button", "data-pe": name });
  button.setAttribute("aria-label", peName(grid, row, col));
  add(button, "rect", { class: "box", x: x - width / 2, y, width, height: at.southY, rx: 7 });
  if (!at.tall) add(button, "text", { x, y: y + at.activationY }, grid.kind === "scale" ? "+" : "×");
  chipPainters.push(() => {
    const chosen = state.grid === grid && state.row === row && state.col === col;
    button.setAttribute("aria-pressed", chosen);
    button.setAttribute("tabindex", chosen ? 0 : -1);
  });

  // Chips lie above all boxes, so that they can slide from one to the next.
  const own = add(chips, "g", { class: "pe", "data-pe": name });
  const pe = peAt(grid, row, col);
  const here = (cycle) => arrived(grid, row, col, cycle);
  const [weightX, weightY] = [x + at.side, y + at.weightY];
  chip(own, `weight ${name}`, [weightX, weightY, at.operand], (now) => {
    const tile = heldTile(pe, now);
    if (tile < 0) return null;
    const swapped = tiles[tile].swap + pe.delay === now;
    const from = swapped && [0, at.waitingY(row) - weightY];
    return weightChip(grid, row, col, tile, swapped ? "swapped" : "", from);
  });
  chip(chips, `waiting ${name}`, [weightX, at.waitingY(row), at.operand, WAITING - 2], (now) => {
    const tile = heldTile(pe, now) + 1;
    if (tile === tiles.length || tiles[tile].load + row > now) return null;
    return weightChip(grid, row, col, tile, "waiting", tiles[tile].load + row === now && [0, -20]);
  });
  chip(own, `activation ${name}`, [x - at.side, y + at.activationY, at.operand], (now) => {
    return activationChip(grid, here(now), [col ? -at.across : -at.operand - 10, 0]);
  });
  for (const index of range(grid.depth - 1)) {
    const [dx, dy] = at.dot(index);
    chip(own, "stage", [x + dx, y + dy], (now) => {
      const slot = entered(now - pe.delay - index - 1);
      return slot && { row: slot.row, look: "row" };
    });
  }
  // A sum slides down from the PE above only if it was there a cycle ago.
  const direct = row && pe.delay - peAt(grid, row - 1, col).delay === 1;
  chip(own, `south ${name}`, [x, y + at.southY, at.sum], (now) => {
    const it = here(now - grid.depth);
    if (!it) return null;
    const [text, from] = [labels(it, grid.kind).south, [0, direct ? -at.down : -CHIP]];
    return { text, value: it.south, row: it.row, look: rowLook(it.paddedColumn), from };
  });
}

function drawQueue(boxes, chips, at, row) {
  const { grid } = at;
  const [edge, y, pitch] = [at.x(0) - at.width / 2, at.y(row) + at.activationY, at.operand + 6];
  const { delay } = peAt(grid, row, 0);
  add(boxes, "path", { class: "wire", d: `M${at.start} ${y}H${at.x(cols - 1)}` });
  if (row && at.queue) {
    add(boxes, "text", { x: edge - 16, y: y + CHIP + 2 }, `+${delay - grid.pes[0].delay}`);
  }
  for (const ahead of range(Math.min(at.queue, delay))) {
    const place = [edge - (ahead + 0.5) * pitch - 1, y, at.operand];
    chip(chips, `queue ${grid.kind} ${row} ${ahead}`, place, (now) => {
      return activationChip(grid, arrived(grid, row, 0, now + ahead + 1), [-pitch, 0]);
    });
  }
}

// Above wave 2, the scale that its first PE is about to take.
function drawScale(chips, at, col) {
  const { grid } = at;
  const digits = contents.scale.sum;
  const word = at.width >= digits + 6 * CHARACTER ? "scale " : "";
  const place = [at.x(col), at.y(0) - CHIP / 2 - 1, word ? digits + 6 * CHARACTER : digits, CHIP - 3];
  chip(chips, `scale ${col}`, place, (now) => {
    const it = arrived(grid, 0, col, now - (grid.depth - grid.lead - 1));
    if (!it) return null;
    const text = it.paddedColumn ? "pad" : word + number(scaleOf(grid, 0, col, it));
    return { text, row: it.row, look: rowLook(it.paddedColumn) };
  });
}

// Between wave 2 and its results, the stages that turn an integer into fp32.
function drawRounding(boxes, chips, at, col) {
  const [x, y, { grid, width }] = [at.x(col), at.foot + 2, at];
  add(boxes, "rect", { class: "box", x: x - width / 2, y, width, height: 31, rx: 7 });
  add(boxes, "text", { x, y: y + 8 }, "round");
  const last = peAt(grid, rows - 1, col).delay + grid.depth;
  const stages = trace.latency + col - last - 1;
  const pitch = Math.min(DOT, width / stages);
  for (const stage of range(stages)) {
    chip(chips, "rounding", [x + pitch * (stage - (stages - 1) / 2), y + 22], (now) => {
      const slot = entered(now - last - stage - 1);
      return slot && { row: slot.row, look: "row" };
    });
  }
}

function drawResult(chips, at, col) {
  chip(chips, `result ${col}`, [at.x(col), at.bottom - 28, at.width - 4], (now) => {
    const slot = entered(now - trace.latency - col);
    if (!slot) return null;
    const padded = tiles[slot.tile].n + col >= trace.n;
    const value = parse(trace.sums[slot.tile][slot.row][col]);
    const text = padded ? "pad" : number(value, SUM_ROOM);
    return { text, value, row: slot.row, look: rowLook(padded), from: [0, -CHIP] };
  });
}

function drawGrid(boxes, chips, at) {
  const { kind, title } = at.grid;
  const middle = Math.min((at.x(0) + at.x(cols - 1)) / 2, at.right - TITLE_WIDTH / 2);
  const end = kind === "scale" ? at.foot + 8 : at.bottom - 40;
  add(boxes, "text", { class: "title", x: middle, y: 11 }, title);
  const above = kind === "scale" ? "next weights' exponents" : "next weights";
  add(boxes, "text", { x: middle, y: 30 }, above);
  for (const row of range(rows)) drawQueue(boxes, chips, at, row);
  for (const col of range(cols)) {
    const x = at.x(col);
    add(boxes, "path", { class: "wire", d: `M${x} ${at.y(0) - (kind === "sum" ? 12 : 0)}V${end}` });
    add(boxes, "path", { class: "arrow", d: `M${x - 5} ${end - 5}h10l-5 8z` });
    for (const row of range(rows)) drawPe(boxes, chips, at, row, col);
    if (kind === "sum") drawScale(chips, at, col);
    if (kind === "sum") drawRounding(boxes, chips, at, col);
    if (kind !== "scale") drawResult(chips, at, col);
  }
  const below = kind === "scale" ? "largest exponents (scales), to wave 2" : "results, to Y";
  add(boxes, "text", { x: middle, y: at.bottom - 8 }, below);
}

// The way from the foot of the first wave to the head of the second.
function drawReturn(boxes, from, to) {
  const x = from.right + BETWEEN_GRIDS / 2;
  const d = `M${from.x(0)} ${from.foot + 12}H${x}V${to.y(0) - 12}H${to.x(cols - 1)}`;
  add(boxes, "path", { class: "wire return", d });
}

// Draw the picture afresh if the screen calls for another, and zoom it to fit.
function fitPicture() {
  const [stage, width] = [byId("stage"), byId("events").clientWidth];
  const wanted = pictureFor(width, state.grid);
  const key = ({ places, style }) => JSON.stringify([places.map((at) => at.grid.kind), style]);
  if (!picture || key(picture) !== key(wanted)) {
    [picture, chipPainters, stage.textContent] = [wanted, [], ""];
    const [boxes, chips] = [add(stage, "g"), add(stage, "g")];
    if (picture.places.length > 1) drawReturn(boxes, ...picture.places);
    for (const at of picture.places) drawGrid(boxes, chips, at);
    stage.setAttribute("viewBox", `0 0 ${picture.width} ${picture.height}`);
  }
  state.alone = picture.places.length < grids.length;
  byId("waves").hidden = !state.alone;

  // The height that is left for the picture if the first screen is to reach down to each of these.
  const heights = ["numbers", sheet.matches ? "events" : "array"].map((id) => {
    const end = byId(id).getBoundingClientRect().bottom + scrollY;
    return innerHeight - end + stage.getBoundingClientRect().height;
  });
  const zoom = zoomFor(picture, width, heights);
  stage.style.width = `${zoom * picture.width}px`;
}

function drawLegend() {
  for (const row of range(trace.m)) {
    const button = belong(add(byId("follow"), "button", { class: "token" }, row), row);
    button.setAttribute("aria-label", `Follow row ${row} of A`);
    button.onclick = () => update({ followed: state.followed === row ? null : row });
    painters.push(() => button.setAttribute("aria-pressed", state.followed === row));
  }
  for (const sample of byId("legend").querySelectorAll("span[data-row]")) belong(sample, 0);
  for (const item of byId("legend").querySelectorAll("li:not(#follow)")) {
    const words = item.removeChild(item.lastChild).textContent;
    addProse(add(item, "span"), words.trim());
  }
  const text = Object.values(contents).map((x) => x.text).join("");
  const occurs = {
    zero: text.includes("–"),
    padding: text.includes("pad"),
    shortened: (text + trace.y.flat().map((x) => number(parse(x), SUM_ROOM))).includes("≈"),
    rounded: Object.values(trace.rounded).some((notes) => Object.keys(notes).length),
    nan: text.includes("NaN") || trace.y.flat().includes("nan"),
  };
  for (const item of byId("legend").querySelectorAll("[data-if]")) {
    item.hidden = !occurs[item.dataset.if];
  }
}

function drawArray() {
  drawLegend();
  for (const [index, grid] of grids.entries()) {
    const button = add(byId("waves"), "button", {}, `Wave ${index + 1}`);
    button.onclick = () => update({ grid });
    painters.push(() => button.setAttribute("aria-current", state.grid === grid));
  }
  painters.push((stepped) => {
    if (!picture?.places.some((at) => at.grid === state.grid)) fitPicture();
    for (const slide of slides.splice(0)) slide.cancel();
    for (const paint of chipPainters) paint(stepped);
    byId("events").textContent = (trace.events[state.cycle] ?? []).join(" ");
  });
}
