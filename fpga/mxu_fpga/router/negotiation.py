"""Deciding which net gets which wire, as in PathFinder (McMurchie and Ebeling, 1995).

At first nets may share wires. Sharing then costs more in each round, until the nets that have time
to spare have gone another way. Meanwhile the sinks that are late grow more urgent, and are routed
again. The shortest period seen while wires were shared becomes the aim, which yields a little in
each round, until a routing with no shared wire meets it.
"""

import time
from collections.abc import Callable

import numpy as np

from mxu import ToolError
from mxu.support.progress import counting
from mxu_fpga.placer.die import Flags, Integers, Reals
from mxu_fpga.router import forest, search
from mxu_fpga.router.fabric import Fabric
from mxu_fpga.router.forest import Forest
from mxu_fpga.router.nets import Nets
from mxu_fpga.router.search import NONE

_FULL_ROUNDS = 3  # These route every sink.
_KEEN_ROUNDS = 30  # Until then a share of the sinks counts as late, whatever the period.
_PATIENT_ROUNDS = 200  # After that, the cost of sharing rises past its usual limit.
_MOST_ROUNDS = 400
_MOST_SECONDS = 3600  # Of the processor's time, so that a busy machine gives the same result.
_LATE_SHARE = 0.003
_YIELD = 1.0007

_FIRST_PRESSURE, _USUAL_PRESSURE, _MOST_PRESSURE = 0.3, 30.0, 1000.0
_GROWTH = 1.12
_HISTORY = 0.25  # In each round, a shared wire's price rises by this part of its first.

_LEAST_URGENCY, _USUAL_URGENCY = 0.2, 40.0
_SMALL_NET = 16  # With no more sinks than this, a net moves whole if one is late.


def negotiate(fabric: Fabric, nets: Nets, longest: Callable[[Reals], Reals]) -> Forest:
    """`longest` turns the delay to each sink into the longest path through it."""
    room, trees, wires = search.prepare(fabric), forest.empty(nets), fabric.wires
    rise, order = _HISTORY * wires["price"], _by_region(fabric, nets)
    urgency: Reals = np.full(len(nets.sink), _LEAST_URGENCY)
    unwanted: Flags = np.ones(len(nets.sink), bool)
    pressure, best, shortest, hope = _FIRST_PRESSURE, None, np.inf, np.inf
    deadline = time.process_time() + _MOST_SECONDS
    with counting("routing", None) as advance:
        for n in range(1, _MOST_ROUNDS + 1):
            if time.process_time() >= deadline:
                raise ToolError(
                    f"routing failed: it did not finish in {_MOST_SECONDS / 60:g} minutes; "
                    "try another seed, or a smaller design"
                )
            trees = forest.regrown(fabric, room, nets, trees, order, urgency, unwanted, pressure)
            if lost := np.count_nonzero(trees.leaf == NONE):
                raise ToolError(f"routing failed: no wire leads to {lost:,} of the design's pins")
            used = trees.nodes["wire"]
            shared = np.unique(used[wires["users"][used] > 1])
            wires["price"][shared] += rise[shared] * (wires["users"][shared] - 1)

            through = longest(trees.delays)
            period = float(through.max())
            if not len(shared) and period < shortest:
                best, shortest = trees, period
            if n <= _KEEN_ROUNDS:
                hope, aim = min(hope, period), float(np.quantile(through, 1 - _LATE_SHARE))
            else:
                hope = aim = hope * _YIELD
                if shortest <= hope:
                    break

            excess = through / max(aim, 1.0) - 1
            if n <= _FULL_ROUNDS:
                urgency = np.maximum(urgency, np.minimum(4 * np.exp(8 * excess), 8))
            else:
                urgency, unwanted = _hurried(urgency, excess), _with_neighbours(nets, excess > 0)
                limit = _USUAL_PRESSURE if n < _PATIENT_ROUNDS else _MOST_PRESSURE
                pressure = min(pressure * _GROWTH, limit)
            advance(1)
    if best is None:
        raise ToolError(
            f"routing failed: {len(shared):,} wires are still wanted by two nets; try another seed"
        )
    return best


def _hurried(urgency: Reals, excess: Reals) -> Reals:
    """Each sink's next urgency, which grows on paths within 3% of the aim and fades on others.

    The later a sink is, the higher it may go, so that the latest can drive out the merely late.
    """
    faded, grown = 0.97 * urgency, urgency * np.exp(12 * np.minimum(excess + 0.03, 1))
    most = _USUAL_URGENCY * np.exp(25 * np.clip(excess, 0, 0.15))
    hurried: Reals = np.maximum(np.minimum(grown, most), np.maximum(faded, _LEAST_URGENCY))
    return hurried


def _by_region(fabric: Fabric, nets: Nets) -> Integers:
    """An order in which each search finds its wires in the processor's cache."""
    sources = fabric.wires[nets.source]
    return np.lexsort((sources["x"] // 8, sources["y"] // 8)).astype(np.int32)


def _with_neighbours(nets: Nets, late: Flags) -> Flags:
    """The late sinks, and the others of their nets if those are small."""
    sizes = np.diff(nets.first)
    whole = np.logical_or.reduceat(late, nets.first[:-1]) & (sizes <= _SMALL_NET)
    moving: Flags = late | np.repeat(whole, sizes)
    return moving
