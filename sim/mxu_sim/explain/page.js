"use strict";
// Draws the trace that page.py describes. `painters` bring each part up to date with a cycle.

const byId = (id) => document.getElementById(id);
const trace = JSON.parse(byId("trace").textContent);
const { rows, cols, tiles, grids } = trace;
const HUES = [212, 152, 338, 268, 48, 186, 12, 92];
const QUEUE = 3; // How many waiting activations a row of PEs shows.
const calm = matchMedia("(prefers-reduced-motion: reduce)");
const painters = [];
let cycle = 0;
let chosen = { grid: grids.at(-1), row: 0, col: 0 };
let timer = null;

const range = (count) => [...Array(count).keys()];
const hue = (row) => HUES[row % HUES.length];
const ink = (tile) => (tile % 2 ? "odd" : "even");
const peAt = (grid, row, col) => grid.pes[row * cols + col];

function add(parent, tag, attributes = {}, text = "") {
  const element = document.createElementNS(parent.namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  return parent.appendChild(element);
}

function short(text, digits) {
  if (text === "none") return "–";
  const x = Number(text);
  if (!Number.isFinite(x) || x === 0) return text;
  const plain = Math.abs(x) >= 1e-3 && Math.abs(x) < 1e5;
  const rounded = plain ? String(Number(x.toPrecision(digits))) : x.toExponential(digits - 3);
  return rounded.replace("e+", "e");
}

// The tile, and the row of A, that passed the array's port in a cycle.
function entered(when) {
  const tile = tiles.findLastIndex(({ swap }) => swap <= when);
  const row = tile < 0 ? Infinity : when - tiles[tile].swap;
  return row < trace.m ? { tile, row } : null;
}

// The same, with what a PE made of it, if it reached the PE in that cycle.
function work(pe, when) {
  const slot = entered(when - pe.delay);
  if (!slot) return null;
  const [activation, weight, south] = pe.work[slot.tile][slot.row];
  return { ...slot, activation, weight, south };
}

// A box for a number, centred on x and y. `content` gives its text and look in a cycle, if any.
function chip(parent, name, [x, y, width, height], content) {
  const group = add(add(parent, "g", { transform: `translate(${x} ${y})` }), "g");
  group.dataset.name = name;
  add(group, "rect", { x: -width / 2, y: -height / 2, width, height, rx: 5 });
  const label = add(group, "text");
  const tip = add(group, "title");
  painters.push((stepped) => {
    const { text = "", row, look = "", from } = content(cycle) || {};
    label.textContent = text && short(text, width > 50 ? 5 : 3);
    label.style.fontSize = `${Math.min(12, (1.5 * width) / (label.textContent.length || 1))}px`;
    tip.textContent = text;
    group.setAttribute("class", `chip ${look} ${row === undefined ? "" : "row"}`);
    group.style.setProperty("--hue", hue(row ?? 0));
    if (stepped && from && !calm.matches) {
      const start = { transform: `translate(${from[0]}px, ${from[1]}px)`, offset: 0 };
      group.animate([start], { duration: 380, easing: "ease-in-out" });
    }
  });
}

function layOut(grid, left) {
  const cell = grid.kind === "scale" ? 26 : 42;
  const [width, height] = [2 * cell + 20, 56];
  const [across, down] = [width + 10, 78];
  const first = left + QUEUE * (cell + 3) + 6 + width / 2;
  const top = 58 + 19 * rows + height / 2;
  return {
    cell, width, height, across, down, left,
    x: (col) => first + col * across,
    y: (row) => top + row * down,
    right: first + (cols - 0.5) * across,
    foot: top + (rows - 1) * down + height / 2,
  };
}

function drawPe(stage, chips, grid, at, row, col) {
  const pe = peAt(grid, row, col);
  const { cell, width, height } = at;
  const [x, y, name] = [at.x(col), at.y(row), `${grid.kind} ${row} ${col}`];
  const button = add(stage, "g", { class: "pe", role: "button", tabindex: 0 });
  button.setAttribute("aria-label", `${grid.kind} PE, row ${row}, column ${col}`);
  add(button, "rect", { class: "box", x: x - width / 2, y: y - height / 2, width, height, rx: 8 });
  add(button, "text", { x, y: y - 12 }, grid.kind === "scale" ? "+" : "×");
  painters.push(() => {
    const pressed = chosen.grid === grid && chosen.row === row && chosen.col === col;
    button.setAttribute("aria-pressed", pressed);
  });

  // Chips lie above all boxes, so that they can slide from one to the next.
  const own = add(chips, "g", { class: "pe" });
  const choose = () => {
    chosen = { grid, row, col };
    show(cycle);
  };
  button.onclick = own.onclick = choose;
  button.onkeydown = (event) => event.key === "Enter" && choose();

  const [side, shadowY] = [cell / 2 + 6, 42 + 19 * row];
  const held = (now) => tiles.findLastIndex(({ swap }) => swap + pe.delay <= now);
  chip(own, `activation ${name}`, [x - side, y - 12, cell, 22], (now) => {
    const it = work(pe, now);
    return it && { text: it.activation, row: it.row, from: [col ? -at.across : -cell - 11, 0] };
  });
  chip(own, `weight ${name}`, [x + side, y - 12, cell, 22], (now) => {
    const tile = held(now);
    if (tile < 0) return null;
    const swapped = tiles[tile].swap + pe.delay === now;
    const look = ink(tile) + (swapped ? " swapped" : "");
    return { text: pe.work[tile][0][1], look, from: swapped && [0, shadowY - y] };
  });
  const pitch = Math.min(14, (width - 12) / grid.depth);
  for (const stage of range(grid.depth - 1)) {
    const place = [x + pitch * (stage + 1 - grid.depth / 2), y + 9, Math.min(9, pitch - 1), 8];
    chip(own, "stage", place, (now) => work(pe, now - stage - 1));
  }
  chip(own, `south ${name}`, [x, y + height / 2 + 2, 1.6 * cell, 20], (now) => {
    const it = work(pe, now - grid.depth);
    const hop = row && pe.delay - peAt(grid, row - 1, col).delay;
    return it && { text: it.south, row: it.row, from: [0, hop === 1 ? -at.down : -24] };
  });
  chip(chips, `shadow ${name}`, [x + side, shadowY, cell, 16], (now) => {
    const tile = held(now) + 1;
    if (tile === tiles.length || tiles[tile].load + row > now) return null;
    const from = tiles[tile].load + row === now && [0, 24 - shadowY];
    return { text: pe.work[tile][0][1], look: `shadow ${ink(tile)}`, from };
  });
}

function drawQueue(chips, grid, at, row) {
  const pe = peAt(grid, row, 0);
  for (const ahead of range(QUEUE)) {
    const x = at.x(0) - at.width / 2 - (ahead + 0.5) * (at.cell + 3) - 4;
    chip(chips, `queue ${grid.kind} ${row} ${ahead}`, [x, at.y(row) - 12, at.cell, 22], (now) => {
      const it = ahead < pe.delay && work(pe, now + ahead + 1);
      return it && { text: it.activation, row: it.row, from: [-at.cell - 3, 0] };
    });
  }
}

function drawFoot(stage, chips, grid, at) {
  const y = at.foot + (grid.kind === "sum" ? 66 : 40);
  add(stage, "text", { class: "side", x: at.x(0) - at.width / 2, y }, "results");
  for (const col of range(cols)) {
    const x = at.x(col);
    if (grid.kind === "sum") {
      add(stage, "rect", { class: "box", x: x - 45, y: y - 46, width: 90, height: 26, rx: 8 });
      add(stage, "text", { x, y: y - 38 }, "round once");
      const last = peAt(grid, rows - 1, col).delay + grid.depth;
      const stages = trace.latency + col - last - 1;
      for (const stage of range(stages)) {
        const place = [x - 38 + (76 * (stage + 0.5)) / stages, y - 26, 8, 7];
        chip(chips, "rounding", place, (now) => entered(now - last - stage - 1));
      }
    }
    chip(chips, `result ${col}`, [x, y, 74, 22], (now) => {
      const it = entered(now - trace.latency - col);
      return it && { text: trace.sums[it.tile][it.row][col], row: it.row, from: [0, -34] };
    });
  }
  return y + 16;
}

// The way from the foot of the first wave to the head of the second.
function drawReturn(stage, from, to) {
  const [low, high, x] = [from.foot + 24, to.y(0) - to.height / 2 - 14, from.right + 8];
  const d = `M${from.x(0)} ${low}H${x}V${high}H${to.x(cols - 1)}`;
  add(stage, "path", { class: "wire return", d });
  for (const col of range(cols)) {
    add(stage, "path", { class: "arrow", d: `M${to.x(col) - 5} ${high + 5}h10l-5 9z` });
  }
  const middle = (from.x(0) + from.x(cols - 1)) / 2;
  add(stage, "text", { x: middle, y: low + 14 }, "scales, to wave 2");
}

function drawStage() {
  const stage = add(byId("stage"), "g");
  const chips = add(byId("stage"), "g");
  const places = [];
  let [left, bottom] = [0, 0];
  for (const grid of grids) {
    const at = layOut(grid, left);
    const right = Math.max(at.right, left + 350);
    add(stage, "text", { class: "title", x: (left + right) / 2, y: 12 }, grid.title);
    const labelX = at.x(0) - at.width / 2;
    add(stage, "text", { class: "side", x: labelX, y: 23 + 19 * rows }, "next weights");
    for (const row of range(rows)) {
      add(stage, "path", { class: "wire", d: `M${left} ${at.y(row) - 12}H${at.x(cols - 1)}` });
      drawQueue(chips, grid, at, row);
    }
    for (const col of range(cols)) {
      const end = at.foot + (grid.kind === "sum" ? 54 : 24);
      add(stage, "path", { class: "wire", d: `M${at.x(col)} ${at.y(0) - at.height / 2 - 14}V${end}` });
      for (const row of range(rows)) drawPe(stage, chips, grid, at, row, col);
    }
    if (grid.kind !== "scale") bottom = drawFoot(stage, chips, grid, at);
    places.push(at);
    left = right + 20;
  }
  if (places.length > 1) drawReturn(stage, ...places);
  byId("stage").setAttribute("viewBox", `0 0 ${left - 20} ${bottom}`);
  Object.assign(byId("stage").style, { minWidth: `${0.7 * left}px`, maxWidth: `${1.2 * left}px` });
}

// `content` gives a cell's text, and its row of A or its look.
function drawMatrix(name, caption, height, width, content) {
  const table = add(byId("matrices"), "table", { id: name });
  add(table, "caption", {}, `${caption}, ${height} × ${width}`);
  for (const i of range(height)) {
    const line = add(table, "tr");
    for (const j of range(width)) {
      const cell = add(line, "td");
      painters.push(() => {
        const { text = "", look = "" } = content(i, j) || {};
        cell.textContent = text && short(text, 4);
        cell.title = text;
        cell.className = look;
        cell.style.setProperty("--hue", hue(i));
      });
    }
  }
}

function drawMatrices() {
  const within = (index, first, count) => first <= index && index < first + count;
  drawMatrix("a", "A in bf16", trace.m, trace.k, (i, j) => {
    const it = entered(cycle);
    const now = it?.row === i && within(j, tiles[it.tile].k, rows);
    return { text: trace.a[i][j], look: now ? "row now" : "row" };
  });
  drawMatrix("w", "W in bf16", trace.k, trace.n, (i, j) => {
    const tile = tiles.findIndex(({ k, n }) => within(i, k, rows) && within(j, n, cols));
    const wait = tiles[tile].load + (i % rows) - cycle;
    return { text: trace.w[i][j], look: wait > 0 ? "" : ink(tile) + (wait ? "" : " now") };
  });
  drawMatrix("y", "Y = A·W in fp32", trace.m, trace.n, (i, j) => {
    const parts = tiles.filter(({ n }) => within(j, n, cols));
    const waits = parts.map(({ swap }) => swap + trace.latency + i + (j % cols) - cycle);
    const look = waits.includes(0) ? "row now" : "row";
    if (waits[0] > 0) return null;
    return waits.at(-1) > 0 ? { look: `${look} partial` } : { text: trace.y[i][j], look };
  });
}

function sayWork({ grid, row, col }) {
  const it = work(peAt(grid, row, col), cycle - grid.depth);
  if (!it) return "No row of A leaves this PE in this cycle.";
  const scale = grid.kind === "scale";
  const above = row ? peAt(grid, row - 1, col).work[it.tile][it.row][2] : scale ? "none" : "0";
  const [north, a, w, south] = [above, it.activation, it.weight, it.south].map((x) => short(x, 7));
  const sum = scale ? `max(${north}, ${a} + ${w})` : `${north} + ${a} × ${w}`;
  return `Row ${it.row} of A came ${grid.depth} cycles ago. Now leaving:\n${sum} → ${south}`;
}

function drawSignal(parent, { name, fields }, bits) {
  const signal = add(parent, "div", { class: "signal", "data-name": name });
  add(signal, "b", {}, name);
  const line = add(signal, "div", { class: "fields" });
  let below = fields.reduce((sum, field) => sum + field.width, 0);
  for (const [n, { name, width, signed }] of fields.entries()) {
    below -= width;
    const own = BigInt.asUintN(width, bits >> BigInt(below));
    const value = signed ? BigInt.asIntN(width, own) : own;
    const box = add(line, "div", { class: "field", style: `--hue: ${hue(n)}` });
    add(box, "code", {}, own.toString(2).padStart(width, "0"));
    add(box, "small", {}, width > 1 ? `${name} ${value}` : name);
  }
}

function paintChosen() {
  const { grid, row, col } = chosen;
  const wave = { scale: ", wave 1", sum: ", wave 2", ieee: "" }[grid.kind];
  byId("pe-title").textContent = `The PE in row ${row}, column ${col}${wave}`;
  byId("pe-work").textContent = sayWork(chosen);
  byId("pe-note").textContent = grid.lead
    ? `A partial_sum is an integer. Its scale passed ${grid.lead} cycles ahead of it.`
    : "";
  const [ports, stages] = [byId("pe-ports"), byId("pe-stages")];
  ports.textContent = stages.textContent = "";
  const words = peAt(grid, row, col).bits[cycle].split(" ");
  for (const [n, signal] of grid.signals.entries()) {
    drawSignal(/^s\d/.test(signal.name) ? stages : ports, signal, BigInt(`0x${words[n]}`));
  }
}

function drawStory() {
  const current = () => trace.chapters.filter((chapter, _, all) => {
    return chapter.cycle === all.findLast((other) => other.cycle <= cycle).cycle;
  });
  for (const chapter of trace.chapters) {
    const button = add(byId("chapters"), "button", {}, chapter.title);
    button.onclick = () => jump(chapter.cycle);
    painters.push(() => button.setAttribute("aria-current", current().includes(chapter)));
  }
  painters.push(() => {
    byId("chapter-title").textContent = current().map(({ title }) => `${title}.`).join(" ");
    byId("chapter-text").textContent = current().map(({ text }) => text).join(" ");
    byId("events").textContent = (trace.events[cycle] ?? []).join(" ");
    byId("cycle").textContent = `cycle ${cycle} of ${trace.cycles - 1}`;
    byId("time").value = cycle;
  });
}

function show(wanted) {
  const before = cycle;
  cycle = Math.min(Math.max(wanted, 0), trace.cycles - 1);
  for (const animation of document.getAnimations()) animation.cancel();
  for (const paint of painters) paint(cycle === before + 1);
}

function pause() {
  clearInterval(timer);
  timer = null;
  byId("play").textContent = "Play";
}

function jump(wanted) {
  pause();
  show(wanted);
}

function togglePlay() {
  if (timer) return pause();
  show(cycle === trace.cycles - 1 ? 0 : cycle + 1);
  byId("play").textContent = "Pause";
  timer = setInterval(() => (cycle + 2 < trace.cycles ? show : jump)(cycle + 1), 900);
}

const KEYS = {
  ArrowLeft: () => jump(cycle - 1),
  ArrowRight: () => jump(cycle + 1),
  Home: () => jump(0),
  End: () => jump(Infinity),
  " ": togglePlay,
};
addEventListener("keydown", (event) => {
  if (!KEYS[event.key] || event.altKey || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  KEYS[event.key]();
});
// Some browsers click the focused button when space comes up, whatever happened as it went down.
addEventListener("keyup", (event) => event.key === " " && event.preventDefault());
byId("back").onclick = KEYS.ArrowLeft;
byId("step").onclick = KEYS.ArrowRight;
byId("play").onclick = togglePlay;
byId("time").max = trace.cycles - 1;
byId("time").oninput = (event) => jump(Number(event.target.value));
byId("subject").textContent =
  `Y = A·W for ${trace.source}, on ${rows} × ${cols} PEs with ${trace.arithmetic} arithmetic. ` +
  "Simulated from the RTL; Y equals the golden model in every bit.";

drawStory();
drawStage();
drawMatrices();
painters.push(paintChosen);
show(0);
