"""What the page says: a chapter for each idea, and a line for each event of a cycle."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from mxu_sim.explain.trace import Trace

TITLES = {
    "scale": "Wave 1: exponents only",
    "sum": "Wave 2: multiply and add",
    "ieee": "Multiply, add and round in every PE",
}
_MOST_NAMED = 4  # Of the results that leave in one cycle.


class Chapter(NamedTuple):
    """It is about the PE in `row` and `col` of the grid of this `kind`.

    In `text`, stars surround a term in the sentence that defines it.
    """

    cycle: int
    title: str
    text: str
    kind: str
    row: int = 0
    col: int = 0


def chapters(trace: Trace) -> list[Chapter]:
    """In the order of their cycles. No chapter uses a term that a later one defines."""
    return sorted(_chapters(trace), key=lambda chapter: chapter.cycle)


def _chapters(trace: Trace) -> Iterator[Chapter]:
    probes = {(x.kind, x.row, x.col): x for x in trace.samples}
    (_, k, n), rows, cols = trace.shape, trace.config.rows, trace.config.cols
    fused = trace.config.arithmetic == "fused"
    first, last = ("scale", "sum") if fused else ("ieee", "ieee")

    def arrival(kind: str, row: int = 0, col: int = 0, tile: int = 0) -> int:
        """The cycle in which a PE has the first row of A."""
        return trace.tiles[tile].swap + trace.delay(probes[kind, row, col])

    def departure(kind: str, row: int = 0) -> int:
        return arrival(kind, row) + probes[kind, row, 0].depth

    text = (
        "Each box is a processing element, or *PE*. It holds one number of W, its *weight*, while "
        "the numbers of A, the *activations*, flow through. Everything moves one step at each tick "
        "of the clock, a *cycle*, as at a heartbeat: hence *systolic*. "
        "Press Play, or choose a PE to look inside."
    )
    yield Chapter(0, "Start", text, first)

    text = (
        "W is cut into *tiles* as large as the grid. The first enters now, a row in each cycle, "
        "and waits above the columns until the PEs need it. A and W are in *bf16*, a 16-bit "
        "floating-point format that keeps two or three decimal digits."
    )
    yield Chapter(min(1, rows - 1), "Load", text, first)

    text = (
        "A enters from the left, a row in each cycle. Each row keeps its colour and its numbered "
        "dot. Lower rows of PEs get their activations later, and this delay is the *skew*. So a "
        "row of A crosses the grid as a diagonal front, a *wave*."
    )
    yield Chapter(arrival(first), "Skew", text, first)

    number = "A number is stored as a *significand* times 2 to an *exponent*: 6 is 1.5 × 2². "
    pipeline = "The work takes several cycles, in a *pipeline*: the dots are the rows inside it."
    if fused:
        text = (
            f"{number}Wave 1 carries only the exponents. Each PE adds its two, and passes down the "
            "largest total so far. What reaches the foot is the *scale*, which tells wave 2 how "
            "large its products get."
        )
        yield Chapter(departure(first), "Scale", text, first)
        text = (
            "Wave 2 brings the same rows again, now with all their digits. A PE multiplies each "
            "activation by its weight and passes it to the right, so one read from memory serves "
            f"a whole row of PEs. {pipeline}"
        )
    else:
        text = (
            f"{number}A PE multiplies the significands and adds the exponents. It passes the "
            f"activation to the right, so one read from memory serves a row of PEs. {pipeline}"
        )
    yield Chapter(arrival(last) + 1, "Multiply", text, last)

    row = min(1, rows - 1)
    text = (
        "A PE adds its product to the *partial sum* from above, the total so far for the same row "
        "of A, and passes that down. "
    )
    if fused:
        text += (
            "Both are counted in one tiny *unit*, which the scale sets. So this is an addition of "
            "integers, and takes a single cycle."
        )
    else:
        text += (
            "It adds in *fp32*, the usual 32-bit floating-point format, which takes several "
            "cycles. The PE below must wait as long, and that is why the skew is so large."
        )
    yield Chapter(departure(last, row), "Add", text, last, row)

    if len(trace.tiles) > 1:
        text = (
            "The next tile was loaded while the first was in use. The order to change weights, the "
            "*swap*, travels with the first row of A. So each PE takes its new weight just in "
            "time, and the grid need not empty between tiles. Watch the ring move."
        )
        yield Chapter(arrival(last, tile=1) + 1, "Swap", text, last, 0, min(1, cols - 1))

    for index, tile in enumerate(trace.tiles):
        if tile.k + rows > k or tile.n + cols > n:
            row, col = (k - tile.k, 0) if tile.k + rows > k else (0, n - tile.n)
            text = (
                "This tile reaches beyond the edge of W, so zeros fill the rest: the *padding*, "
                "drawn dashed. A padded row adds 0 to every sum. A padded column works like any "
                "other, but whatever leaves it is thrown away."
            )
            yield Chapter(arrival(last, row, col, index) + 1, "Padding", text, last, row, col)
            break

    text = "Sums leave at the foot, each column a cycle after its neighbour, and fill in Y. "
    if fused:
        text += "Each is rounded once on its way out, to *fp32*, the usual 32-bit floating-point "
        text += "format. "
    if k > rows:
        text += "W has more rows than the grid, so *accumulators* add up the sums of its tiles."
    yield Chapter(trace.tiles[0].swap + trace.latency, "Results", text.strip(), last, rows - 1)

    text = (
        "Y is complete. Many PEs stood idle while the grid filled and emptied, but that takes no "
        "longer for large matrices. On those, every PE multiplies and adds in nearly every cycle."
    )
    yield Chapter(trace.cycles - 1, "Done", text, last, rows - 1)


def events(trace: Trace) -> dict[int, list[str]]:
    """What passes the array's ports in each cycle."""
    (m, k, n), rows, cols = trace.shape, trace.config.rows, trace.config.cols
    lines: dict[int, list[str]] = defaultdict(list)
    leaving: dict[int, list[str]] = defaultdict(list)
    for number, tile in enumerate(trace.tiles):
        for row in range(rows):
            lines[tile.load + row].append(f"Row {row} of tile {number} is loaded.")
        for row in range(m):
            lines[tile.swap + row].append(f"Row {row} of A sets out, for tile {number}.")
            for col in range(min(cols, n - tile.n)):
                leaving[tile.swap + trace.latency + row + col].append(f"Y[{row},{tile.n + col}]")
    for cycle, names in leaving.items():
        if len(names) > _MOST_NAMED:
            names[_MOST_NAMED - 1 :] = [f"and {len(names) - _MOST_NAMED + 1} more"]
        lines[cycle].append(f"{'Leaving, in part' if k > rows else 'Leaving'}: {', '.join(names)}.")
    return lines
