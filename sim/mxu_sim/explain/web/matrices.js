// The tables of A, W and Y.

const CELL_ROOM = 9;

function describeCell(name, i, j) {
  const value = number(parse(trace[name][i][j]), ALL_DIGITS);
  return `${name.toUpperCase()}[${i},${j}] is ${value}. ${trace.rounded[name][[i, j]] ?? ""}`;
}

// A table of `height` by `width`, with padding around it. `look` gives the classes of a cell in
// this cycle; one that is `pending` or `partial` has no value yet.
function drawMatrix(name, caption, [height, width], look) {
  const box = add(byId("matrices"), "div");
  addProse(add(box, "h2"), `${name.toUpperCase()}, ${height} × ${width}: ${caption}`);
  const table = add(box, "table", { id: name });
  for (const [i, values] of trace[name].entries()) {
    const line = add(table, "tr");
    const row = name === "w" ? undefined : i;
    if (row !== undefined) addToken(add(line, "th", { scope: "row" }), row);
    for (const [j, value] of values.entries()) {
      if (i >= height || j >= width) {
        add(line, "td", { class: "padding" }, "pad");
        continue;
      }
      const cell = belong(add(line, "td"), row);
      const text = number(parse(value), CELL_ROOM) + (trace.rounded[name][[i, j]] ? "*" : "");
      cell.style.minWidth = `max(36px, ${text.length}ch + 12px)`;
      cell.onpointerenter = cell.onclick = () => {
        if (cell.textContent === text) byId("cell").textContent = describeCell(name, i, j);
      };
      painters.push(() => {
        cell.className = `${look(i, j)} ${isDimmed(row) ? "dimmed" : ""}`;
        const unfinished = cell.matches(".partial") ? "…" : "";
        cell.textContent = cell.matches(".pending, .partial") ? unfinished : text;
      });
    }
  }
}

function drawMatrices() {
  const { m, k, n } = trace;
  const within = (index, first, count) => first <= index && index < first + count;
  drawMatrix("a", "activations in bf16", [m, k], (i, j) => {
    const slot = entered(state.cycle);
    return slot?.row === i && within(j, tiles[slot.tile].k, rows) ? "row now" : "row";
  });
  drawMatrix("w", "weights in bf16", [k, n], (i, j) => {
    const tile = tiles.findIndex((x) => within(i, x.k, rows) && within(j, x.n, cols));
    const wait = tiles[tile].load + (i % rows) - state.cycle;
    return wait > 0 ? "" : tileLook(tile) + (wait ? "" : " now");
  });
  drawMatrix("y", "results in fp32", [m, n], (i, j) => {
    const parts = tiles.filter((x) => within(j, x.n, cols));
    const waits = parts.map(({ swap }) => swap + trace.latency + i + (j % cols) - state.cycle);
    if (waits[0] > 0) return "pending";
    return `row ${waits.includes(0) ? "now" : ""} ${waits.at(-1) > 0 ? "partial" : ""}`;
  });

  const list = byId("roundings").querySelector("ul");
  for (const [name, notes] of Object.entries(trace.rounded)) {
    for (const at of Object.keys(notes)) add(list, "li", {}, describeCell(name, ...at.split(",")));
  }
  byId("roundings").hidden = !list.children.length;
}
