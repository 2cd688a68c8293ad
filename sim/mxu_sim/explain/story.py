"""What the page says: a chapter for each idea, and a line for each event of a cycle."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from mxu_sim.explain.trace import Trace

TITLES = {
    "scale": "Wave 1: find each column's largest exponent",
    "sum": "Wave 2: multiply, align to that scale, add",
    "ieee": "Multiply, add and round in every PE",
}


class Chapter(NamedTuple):
    cycle: int
    title: str
    text: str


def chapters(trace: Trace, delays: Mapping[str, int], depth: int, cycles: int) -> list[Chapter]:
    """`delays` are the cycles from the array's port to each grid's first PE.

    `depth` is the cycles that the first multiplying PE then takes.
    """
    start, fused = trace.tiles[0].swap, "scale" in delays
    multiplying = delays["sum" if fused else "ieee"]
    found = [
        Chapter(
            0,
            "Load",
            "A tile of W enters, one row a cycle, and waits as the shadow weights. Each weight is "
            "bound for one processing element (PE), where it will stay while all of A goes by.",
        ),
        Chapter(
            start,
            "Skew",
            "A enters, one row a cycle. Delay lines hold back each row of PEs a little longer than "
            "the one above, so a row of A crosses the grid as a diagonal wave. Follow its colour.",
        ),
        Chapter(
            start + multiplying,
            "Multiply",
            "The first activation brings the order to take the new weight. The PE multiplies the "
            "two and passes the activation to the right, so one value from memory serves a whole "
            "row of PEs." + " This second wave carries whole numbers, not just exponents." * fused,
        ),
        Chapter(
            start + multiplying + depth,
            "Add",
            "A product takes a few cycles to make; the dots are those on their way. The PE then "
            "adds it to the sum from above, which has the same colour, and passes that down. "
            + (
                "Both are at the scale that the first wave found, so this is a plain integer "
                "addition, and takes one cycle."
                if fused
                else "That is a whole fp32 addition, which takes several cycles. The next row of "
                "PEs must wait as long, which is why the wave is so steep."
            ),
        ),
        Chapter(
            start + trace.latency,
            "Results",
            "Sums leave at the foot, each column a cycle after its neighbour. "
            + "Each was normalised and rounded to fp32 just once, on its way out. " * fused
            + "The fp32 accumulators add up the tiles along K. " * any(x.k for x in trace.tiles),
        ),
        Chapter(
            cycles - 1,
            "Done",
            "Y is complete. Filling and draining took the same cycles as they would for matrices "
            "of any size, so on large ones every PE works in nearly every cycle.",
        ),
    ]
    if fused:
        text = (
            "The first wave carries only exponents. Each PE adds its two, and passes down the "
            "larger of that and what came from above. What reaches the foot is the column's scale."
        )
        found.append(Chapter(start + delays["scale"], "Scale", text))
    if len(trace.tiles) > 1:
        text = (
            "The next tile was loaded while the first was in use. The order to swap travels with "
            "the wave, so each PE changes its weight between two activations, and the array never "
            "drains."
        )
        found.append(Chapter(trace.tiles[1].swap + multiplying, "Swap", text))
    return sorted(found, key=lambda chapter: chapter.cycle)


def events(trace: Trace) -> dict[int, list[str]]:
    """What passes the array's ports in each cycle."""
    (m, k, n), rows, cols = trace.shape, trace.config.rows, trace.config.cols
    lines: dict[int, list[str]] = defaultdict(list)
    leaving: dict[int, list[str]] = defaultdict(list)
    for number, tile in enumerate(trace.tiles):
        for row in range(rows):
            lines[tile.load + row].append(f"Row {row} of tile {number} is loaded.")
        for row in range(m):
            lines[tile.swap + row].append(f"Row {row} of A enters, for tile {number}.")
            for col in range(min(cols, n - tile.n)):
                leaving[tile.swap + trace.latency + row + col].append(f"Y[{row},{tile.n + col}]")
    for cycle, names in leaving.items():
        lines[cycle].append(f"{'Out, in part' if k > rows else 'Out'}: {', '.join(names)}.")
    return lines
