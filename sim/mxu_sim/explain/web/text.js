// Writing elements, numbers and prose.

const LONGEST_WHOLE = 10; // Digits of a whole number that is written out, however little the room.
const ALL_DIGITS = 22; // Room for a number where space is no object.
const MOST_DIGITS = 15; // Any more, and a double cannot tell whether they are exact.

// One for each row that A can have. All take dark text, and neighbours differ in more than hue.
const ROW_COLOURS = [
  "#8ecbf5", "#ffbe5c", "#8ee6c4", "#ee9cc8", "#f9f18a", "#b3a0f5", "#ff9c7d", "#cdf3f8",
  "#aec651", "#f0dcff", "#cfa77f", "#56c6cd", "#ffd9d4", "#8ba3ea", "#d7f7b9", "#dc86e3",
];

const byId = (id) => document.getElementById(id);

function add(parent, tag, attributes = {}, text = "") {
  const element = document.createElementNS(parent.namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  return parent.appendChild(element);
}

// Say that an element belongs to a row of A, or with no row, to none.
function belong(element, row) {
  if (row === undefined) {
    delete element.dataset.row;
    element.style.removeProperty("--row");
  } else {
    element.dataset.row = row;
    element.style.setProperty("--row", ROW_COLOURS[row]);
  }
  return element;
}

const addToken = (parent, row) => belong(add(parent, "span", { class: "token" }, row), row);

// `x` exactly, if it is whole or fits in `room` characters. Otherwise fewer digits, after a ≈.
function number(x, room = 13) {
  if (x === null) return "–";
  if (Number.isNaN(x)) return "NaN";
  const [sign, size] = [x < 0 || Object.is(x, -0) ? "−" : "", Math.abs(x)];
  if (size === Infinity) return `${sign}∞`;
  if (Number.isInteger(size) && size < 10 ** Math.max(LONGEST_WHOLE, room - 1)) {
    return sign + BigInt(size);
  }
  for (let digits = MOST_DIGITS; ; digits--) {
    const near = Number(size.toPrecision(digits));
    const plain = near >= 1e-3 && near < 10 ** digits;
    const figures = plain ? String(near) : near.toExponential().replace("+", "").replace("-", "−");
    const text = (near === size ? "" : "≈") + sign + figures;
    if (text.length <= room || digits === 2) return text;
  }
}

const TERM = new RegExp(`(\\*?)\\b(${Object.keys(trace.terms).join("|")})(s|es)?\\b\\*?`, "gi");

// Add `text`, in which the first use of each term is a button that shows what it means.
function addProse(parent, text) {
  const seen = new Set();
  let done = 0;
  for (const match of text.matchAll(TERM)) {
    const [whole, star, word, plural = ""] = match;
    const term = Object.keys(trace.terms).find((x) => x.toLowerCase() === word.toLowerCase());
    if (seen.has(term) && !star) continue;
    seen.add(term);
    parent.append(text.slice(done, match.index));
    const button = add(star ? add(parent, "dfn") : parent, "button", { class: "term" });
    button.textContent = word + plural;
    button.onclick = () => define(term, button.getBoundingClientRect());
    done = match.index + whole.length;
  }
  parent.append(text.slice(done));
}

// Show a term's meaning below the box `near`, or above it if the screen ends there.
function define(term, near) {
  const [note, margin] = [byId("definition"), 8];
  note.textContent = "";
  add(note, "b", {}, `${term}. `);
  note.append(trace.terms[term]);
  note.showPopover();
  const below = near.bottom + note.offsetHeight + margin < innerHeight;
  const left = Math.min(near.left, document.documentElement.clientWidth - note.offsetWidth - margin);
  note.style.left = `${Math.max(left, 0)}px`;
  note.style.top = `${below ? near.bottom + 2 : near.top - note.offsetHeight - 2}px`;
}

function drawGlossary() {
  for (const term of Object.keys(trace.terms).sort((x, y) => x.localeCompare(y))) {
    const entry = add(byId("terms"), "div");
    add(entry, "dt", {}, term);
    add(entry, "dd", {}, trace.terms[term]);
  }
}
