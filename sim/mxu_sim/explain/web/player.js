// The chapters, the controls and the keys. This script starts the page.

const CYCLE_MS = { guided: 1000, slow: 2000, fast: 350 };
let timer = null;

function pause(label = "Play") {
  clearTimeout(timer);
  timer = null;
  byId("play").textContent = label;
}

function jump(cycle, chapter) {
  pause();
  show(cycle, chapter);
}

function openChapter(index) {
  if (chapters[index]) jump(chapters[index].cycle, index);
}

// Move on by a cycle. At the guided pace, stop at each new chapter until the student has read it.
function play() {
  const [before, pace] = [state.chapter, byId("pace").value];
  const next = chapters[before + 1];
  if (next.cycle <= state.cycle + 1) show(next.cycle, before + 1);
  else show(state.cycle + 1);
  if (state.cycle === trace.cycles - 1) return pause();
  if (pace === "guided" && state.chapter !== before) return pause("Continue");
  byId("play").textContent = "Pause";
  timer = setTimeout(play, CYCLE_MS[pace]);
}

function togglePlay() {
  if (timer) pause();
  else if (state.cycle === trace.cycles - 1) openChapter(0);
  else play();
}

// Choose a neighbour of the chosen PE. The grids lie side by side.
function moveChoice(down, right) {
  const row = state.row + down;
  const across = grids.indexOf(state.grid) * cols + state.col + right;
  const grid = grids[Math.floor(across / cols)];
  if (grid && row >= 0 && row < rows) choose(grid, row, across % cols);
}

const KEYS = {
  ArrowLeft: () => jump(state.cycle - 1),
  ArrowRight: () => jump(state.cycle + 1),
  Home: () => jump(0),
  End: () => jump(Infinity),
  PageUp: () => openChapter(state.chapter - 1),
  PageDown: () => openChapter(state.chapter + 1),
  p: togglePlay,
  " ": togglePlay,
};
const SHIFTED_KEYS = {
  ArrowLeft: () => moveChoice(0, -1),
  ArrowRight: () => moveChoice(0, 1),
  ArrowUp: () => moveChoice(-1, 0),
  ArrowDown: () => moveChoice(1, 0),
  P: togglePlay,
};

// What a key does, unless it belongs to the browser or to the control that has the focus.
function actionFor({ key, target, shiftKey, altKey, ctrlKey, metaKey }) {
  if (altKey || ctrlKey || metaKey || target.matches("select")) return null;
  if (key === " " || key === "Enter") {
    if (target.matches(".pe")) return () => moveChoice(0, 0);
    if (target.matches("button, summary")) return null;
  }
  return (shiftKey ? SHIFTED_KEYS : KEYS)[key];
}

function drawStory() {
  for (const [index, { title, text }] of chapters.entries()) {
    const button = add(byId("chapters"), "button", { "aria-label": title }, index + 1);
    add(button, "span", {}, ` ${title}`);
    button.onclick = () => openChapter(index);
    const caption = add(byId("captions"), "p");
    add(caption, "b", {}, `${title}. `);
    addProse(caption, text);
    painters.push(() => {
      button.setAttribute("aria-current", index === state.chapter);
      caption.classList.toggle("current", index === state.chapter);
    });
  }
}

function drawControls() {
  byId("back").onclick = KEYS.ArrowLeft;
  byId("step").onclick = KEYS.ArrowRight;
  byId("play").onclick = togglePlay;
  byId("time").max = trace.cycles - 1;
  byId("time").oninput = (event) => jump(Number(event.target.value));
  painters.push(() => {
    byId("cycle").textContent = `cycle ${state.cycle} of ${trace.cycles - 1}`;
    byId("time").value = state.cycle;
  });
  addEventListener("keydown", (event) => {
    if (event.key === "Escape") closePanel();
    const action = actionFor(event);
    if (!action) return;
    event.preventDefault();
    action();
  });
  addEventListener("resize", () => {
    fitPicture();
    update({});
  });
}

byId("source").textContent = trace.source;
byId("subject").textContent =
  `The matrix product Y = A·W on ${rows} × ${cols} processing elements (PEs)` +
  (grids.length > 1 ? ", in two passes, or waves." : ".");
drawStory();
drawControls();
drawArray();
drawMatrices();
drawPanel();
drawGlossary();
update({});
