// The panel of the chosen PE: a card for each stage, with the one row of A that is in it.

const PANEL_HELP = "Each stage of its pipeline holds a different row of A.";
const PANEL_NOTES = "The names are those in a waveform: s2 is a register after stage 2, north " +
  "comes from the PE above, and south goes to the one below. Exponents are stored with a bias " +
  `of ${bias} each, and significands as integers: 128 stands for 1. “special” means ∞ or NaN.`;
const TERM_NOTE = " The shifted product, “term”, is its whole part plus a carry, which rounds it " +
  "and helps to negate it.";
const MOST_SHORT_BITS = 16; // A longer signal's meaning goes below its bits.

// Add text in which ^ begins a power.
function addFormula(parent, tag, look, text) {
  const element = add(parent, tag, { class: look });
  for (const [index, part] of text.split(/\^(−?\d+)/).entries()) {
    if (index % 2) add(element, "sup", {}, part);
    else element.append(part);
  }
}

function drawSignal(parent, { name, fields, values }, meaning, it) {
  const width = fields.reduce((sum, field) => sum + field.width, 0);
  const size = width === 1 ? "flag" : width > MOST_SHORT_BITS ? "long" : "short";
  const line = add(parent, "div", { class: `signal ${size}`, "data-name": name });
  add(line, "span", { class: "name" }, name);
  const boxes = add(line, "span", { class: "fields" });
  for (const field of fields) {
    const box = add(boxes, "span", { class: "field" });
    add(box, "code", {}, field.digits);
    const label = field.width > 1 ? `${field.name} ${number(field.value)}` : field.name;
    if (field.name) add(box, "small", {}, label);
  }
  if (width === 1) return;

  const reading = add(line, "span", { class: "reading" });
  if (fields.length === 1) add(reading, "span", { class: "integer" }, number(values.value));
  const [how = "", value, remark = ""] = it && meaning ? meaning(values, it) : [];
  addFormula(reading, "span", "how", ` ${how} `);
  if (value !== undefined) add(reading, "span", { class: "value" }, number(value));
  reading.append(` ${remark}`);
}

// What a student should know of an operation before trusting its numbers.
function cautions(it, stage) {
  const notes = [];
  if (it.paddedColumn) notes.push("Padding: W has no such column, and this sum is thrown away.");
  else if (it.paddedRow) notes.push("Padding: W has no such row, so this product is 0.");
  if (stage === 0 && it.activationRounded) notes.push(`Activation: ${it.activationRounded}`);
  if (stage === 0 && it.weightRounded) notes.push(`Weight: ${it.weightRounded}`);
  return notes;
}

function drawStageCard(stage, { title, work, note, signals: meanings = {} }, signals) {
  const { grid, row, col, cycle } = state;
  const it = arrived(grid, row, col, cycle - stage);
  if (it && grid.kind === "sum") it.scale = scaleOf(grid, row, col, it);
  const look = it ? (isDimmed(it.row) ? "dimmed" : "") : "idle";
  const card = belong(add(byId("stages"), "li", { class: `stage ${look}` }), it?.row);
  const heading = add(card, "h3", {}, `${stage}. ${title}`);
  const whose = add(heading, "span", { class: "whose" }, it ? "row" : "idle");
  if (it) addToken(whose, it.row).after("of A");
  if (!work) return;

  addFormula(card, "p", "work", it ? work(it, signals) : "No row of A is here.");
  if (note) addFormula(card, "p", "note scale", it ? note(it) : "These bits are not used.");
  for (const caution of it ? cautions(it, stage) : []) add(card, "p", { class: "note" }, caution);
  const lines = add(card, "div", { class: "signals" });
  for (const signal of Object.values(signals).filter((x) => x.stage === stage)) {
    // A weight keeps its meaning while no row of A is there.
    drawSignal(lines, signal, meanings[signal.name], signal.name === "weight" ? atRest() : it);
  }
}

// An operation with the weight that the chosen PE now holds, if it has had one.
function atRest() {
  const { grid, row, col, cycle } = state;
  const tile = heldTile(peAt(grid, row, col), cycle);
  return tile < 0 ? null : operation(grid, row, col, { tile, row: 0 });
}

// If the panel must scroll, show the row that is followed, or the first row as a chapter opens.
function revealStage() {
  const opening = !state.picked && chapters[state.chapter].cycle === state.cycle;
  const row = state.followed ?? (opening ? 0 : null);
  if (row === null) return;
  const panel = byId("panel");
  const card = [...panel.querySelectorAll(`.stage[data-row="${row}"]`)].at(-1);
  panel.scrollTop = card ? card.offsetTop + card.offsetHeight + DOT - panel.clientHeight : 0;
}

// Choose a PE. On a narrow screen, open its panel and keep the PE in sight above that.
function choose(grid, row, col) {
  document.body.classList.add("inspecting");
  if (!state.picked) byId("panel").scrollTop = 0;
  update({ grid, row, col, picked: true });
  const button = byId("stage").querySelector(".pe[aria-pressed=true]");
  button.focus({ preventScroll: sheet.matches });
  if (!sheet.matches) return;
  const top = document.querySelector("nav").offsetHeight;
  const toPicture = byId("stage").getBoundingClientRect().top - top;
  const hidden = button.getBoundingClientRect().bottom - byId("panel").getBoundingClientRect().top;
  scrollBy(0, Math.max(toPicture, hidden + DOT));
}

function closePanel() {
  document.body.classList.remove("inspecting");
  state.picked = false;
}

function drawPanel() {
  addProse(byId("pe-help"), PANEL_HELP);
  addProse(byId("pe-notes"), PANEL_NOTES + (gridOf("sum") ? TERM_NOTE : ""));
  byId("close").onclick = () => {
    closePanel();
    byId("stage").querySelector(".pe[aria-pressed=true]").focus();
  };
  byId("stage").onclick = ({ target }) => {
    const [kind, row, col] = target.closest(".pe")?.dataset.pe.split(" ") ?? [];
    if (kind) choose(gridOf(kind), Number(row), Number(col));
  };
  painters.push(() => {
    const { grid, row, col, cycle } = state;
    const signals = signalsOf(grid, row, col, cycle);
    byId("pe-title").textContent = peName(grid, row, col);
    byId("stages").textContent = "";
    STAGES[grid.kind].forEach((stage, index) => drawStageCard(index, stage, signals));
    revealStage();
  });
}
