"""Deciding which net gets which wire, as in PathFinder (McMurchie and Ebeling, 1995).

At first nets may share wires. Sharing then costs more in each round, until the nets that have time
to spare have gone another way. Meanwhile the sinks on the longest paths grow more urgent, and are
routed again.
"""

from collections.abc import Callable

import numpy as np

from mxu import ToolError
from mxu._progress import counting
from mxu_fpga.placer.die import Integers, Reals
from mxu_fpga.router import forest, search
from mxu_fpga.router.fabric import Fabric
from mxu_fpga.router.forest import Forest
from mxu_fpga.router.nets import Nets
from mxu_fpga.router.search import NONE

_FULL_ROUNDS = 3  # These route every sink.
_KEEN_ROUNDS = 120  # Until then, late sinks are routed again. After that, only shared wires move.
_MOST_ROUNDS = 400

_PRESSURE = 0.3, 30.0, 1000.0  # What sharing costs at first, in the keen rounds, and at last.
_GROWTH = 1.12
_HISTORY = 0.25, 0.0  # The rise in a shared wire's price, and more for each unit of pressure.

_LATE_SHARE = 0.003  # Of the sinks, the share that is late at any time.
_NEARLY_LATE = 0.03  # Paths this much shorter keep their urgency.
_URGENCY = 0.2, 40.0
_GAIN, _DECAY = 12.0, 0.97
_CARE = 0.5, 10.0
_SMALL_NET = 16  # With no more sinks, a net moves whole if one is late.
_V = 0


def negotiate(fabric: Fabric, nets: Nets, longest: Callable[[Reals], Reals]) -> Forest:
    """`longest` turns the delay to each sink into the longest path through it."""
    room, trees, wires = search.prepare(fabric), forest.empty(nets), fabric.wires
    first_price, order = wires["price"].copy(), _by_region(fabric, nets)
    urgency = np.full(len(nets.sink), _URGENCY[0])
    weights, unwanted = urgency, np.ones(len(nets.sink), bool)
    pressure, best, shortest = _PRESSURE[0], None, np.inf
    with counting("routing", _KEEN_ROUNDS) as advance:
        for n in range(1, _MOST_ROUNDS + 1):
            trees = forest.regrown(fabric, room, nets, trees, order, weights, unwanted, pressure)
            if lost := np.count_nonzero(trees.leaf == NONE):
                raise ToolError(f"routing failed: no wire leads to {lost:,} of the design's pins")
            used = trees.nodes["wire"]
            shared = np.unique(used[wires["users"][used] > 1])
            through = longest(trees.delays)
            if not len(shared) and through.max() < shortest:
                best, shortest = trees, through.max()
            if best and n >= _KEEN_ROUNDS and not len(shared):
                break

            rise = _HISTORY[0] * (1 + _HISTORY[1] * pressure) * (wires["users"][shared] - 1)
            wires["price"][shared] += rise * first_price[shared]
            excess = through / np.quantile(through, 1 - _LATE_SHARE) - 1
            if _V and (n % 10 == 0 or n < 4): print(n, len(shared), f"{through.max():.3f} {np.quantile(through, 1 - _LATE_SHARE):.3f} {shortest:.3f}", (urgency>2).sum(), unwanted.sum(), flush=True)
            if n <= _FULL_ROUNDS:
                weights = urgency = np.maximum(urgency, np.minimum(4 * np.exp(8 * excess), 8))
                continue
            change = np.maximum(np.exp(_GAIN * (excess + _NEARLY_LATE)), _DECAY)
            urgency = np.clip(urgency * change, *_URGENCY)
            pressure = min(pressure * _GROWTH, _PRESSURE[1 if n < _KEEN_ROUNDS else 2])
            slack = np.maximum(np.quantile(through, 1 - _LATE_SHARE) - through, 0.1)
            care = np.minimum(_CARE[0] * (1 + min(pressure, _CARE[1])) / slack, _URGENCY[1])
            weights = np.maximum(urgency, care)
            unwanted = _with_neighbours(nets, (excess > 0) & (n < _KEEN_ROUNDS))
            advance(n < _KEEN_ROUNDS)
    if _V: print("rounds", n)
    if best is None:
        raise ToolError(
            f"routing failed: {len(shared):,} wires are still wanted by two nets; try another seed"
        )
    return best


def _by_region(fabric: Fabric, nets: Nets) -> Integers:
    """An order in which each search finds its wires in the processor's cache."""
    sources = fabric.wires[nets.source]
    return np.lexsort((sources["x"] // 8, sources["y"] // 8)).astype(np.int32)


def _with_neighbours(nets: Nets, late):
    """The late sinks, and the others of their nets if those are small."""
    sizes = np.diff(nets.first)
    whole = np.logical_or.reduceat(late, nets.first[:-1]) & (sizes <= _SMALL_NET)
    return late | np.repeat(whole, sizes)
