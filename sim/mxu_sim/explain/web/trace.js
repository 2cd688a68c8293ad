// The trace that page.py describes, and which row of A is where in each cycle.

const trace = JSON.parse(document.getElementById("trace").textContent);
const { rows, cols, tiles, grids, chapters } = trace;

const range = (count) => [...Array(count).keys()];
const gridOf = (kind) => grids.find((grid) => grid.kind === kind);
const peAt = (grid, row, col) => grid.pes[row * cols + col];

function peName(grid, row, col) {
  const wave = grids.length > 1 ? ` of wave ${grids.indexOf(grid) + 1}` : "";
  return `PE in row ${row}, column ${col}${wave}`;
}

// A number of the trace. The exponent of a zero is null.
function parse(text) {
  return text === "none" ? null : Number(text.replace("inf", "Infinity"));
}

// The tile, and the row of A, that passed the array's port in a cycle.
function entered(cycle) {
  const tile = tiles.findLastIndex(({ swap }) => swap <= cycle);
  const row = tile < 0 ? Infinity : cycle - tiles[tile].swap;
  return row < trace.m ? { tile, row } : null;
}

// The tile whose weight a PE holds in a cycle, or -1.
const heldTile = (pe, cycle) => tiles.findLastIndex(({ swap }) => swap + pe.delay <= cycle);

// What the PE in `row` and `col` does with one row of A and one tile. `slot` names those two.
function operation(grid, row, col, slot) {
  const work = (at) => peAt(grid, at, col).work[slot.tile][slot.row].map(parse);
  const [activation, weight, south] = work(row);
  const [k, n] = [tiles[slot.tile].k + row, tiles[slot.tile].n + col];
  const top = grid.kind === "scale" ? null : 0;
  return {
    ...slot, k, n, activation, weight, south,
    product: activation * weight,
    north: row ? work(row - 1)[2] : top,
    paddedRow: k >= trace.k,
    paddedColumn: n >= trace.n,
    activationRounded: trace.rounded.a[[slot.row, k]],
    weightRounded: trace.rounded.w[[k, n]],
  };
}

// The operation whose activation reached a PE in a cycle, if any.
function arrived(grid, row, col, cycle) {
  const slot = entered(cycle - peAt(grid, row, col).delay);
  return slot && operation(grid, row, col, slot);
}

// A PE's signals in a cycle, by name. Each of their fields gains its `digits` and its `value`.
function signalsOf(grid, row, col, cycle) {
  const words = peAt(grid, row, col).bits[cycle].split(" ");
  return Object.fromEntries(grid.signals.map((signal, index) => {
    let rest = BigInt(`0x${words[index]}`);
    const fields = signal.fields.toReversed().map((field) => {
      const bits = BigInt.asUintN(field.width, rest);
      rest >>= BigInt(field.width);
      const value = Number(field.signed ? BigInt.asIntN(field.width, bits) : bits);
      return { ...field, value, digits: bits.toString(2).padStart(field.width, "0") };
    });
    const values = Object.fromEntries(fields.map(({ name, value }) => [name || "value", value]));
    return [signal.name, { ...signal, values, fields: fields.toReversed() }];
  }));
}

// The scale that a PE of wave 2 uses for an operation, or null if every product is zero.
function scaleOf(grid, row, col, slot) {
  const stage = grid.depth - grid.lead;
  const cycle = tiles[slot.tile].swap + slot.row + peAt(grid, row, col).delay + stage;
  const { value } = signalsOf(grid, row, col, cycle)[`s${stage}_scale`].values;
  return value ? value - 2 * trace.bias : null;
}
