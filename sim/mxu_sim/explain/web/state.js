// What the student is looking at. Each of `painters` brings one part of the page up to date.

const state = {
  cycle: 0,
  chapter: 0,
  grid: grids[0], // With `row` and `col`, the PE in the panel.
  row: 0,
  col: 0,
  picked: false, // The student chose that PE, so chapters leave it be.
  alone: false, // The screen has room for one grid only: `grid`.
  followed: null, // A row of A, beside which the others are dimmed.
};
const painters = [];
const sheet = matchMedia("(max-width: 999px)"); // The panel lies over the page, as in panel.css.

const isDimmed = (row) => state.followed !== null && row !== undefined && row !== state.followed;

// `stepped` says that exactly one cycle has passed, so that numbers may slide to their places.
function update(changes, stepped = false) {
  Object.assign(state, changes);
  for (const paint of painters) paint(stepped);
}

function chapterAt(cycle) {
  const starting = chapters.findIndex((chapter) => chapter.cycle === cycle);
  return starting < 0 ? chapters.findLastIndex((chapter) => chapter.cycle < cycle) : starting;
}

// Go to a cycle, or to the chapter `index` in it. A new chapter brings up the PE that it is about,
// unless the student has picked one. Even then, one that was asked for brings up its grid.
function show(wanted, index) {
  const cycle = Math.min(Math.max(wanted, 0), trace.cycles - 1);
  const changes = { cycle, chapter: index ?? chapterAt(cycle) };
  if (index !== undefined || changes.chapter !== state.chapter) {
    const { kind, row, col } = chapters[changes.chapter];
    if (!state.picked || (state.alone && index !== undefined)) changes.grid = gridOf(kind);
    if (!state.picked) Object.assign(changes, { row, col });
  }
  update(changes, cycle === state.cycle + 1);
}
