"""Detailed placement: simulated annealing from a low temperature, steered by the timing.

Every move is a list of swaps between slots that keeps the placement legal.
"""

from collections.abc import Callable
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np

from mxu.support.native import inlined, native
from mxu_fpga.placer import delays, traffic
from mxu_fpga.placer.design import HARD, Design
from mxu_fpga.placer.die import PER_TILE, Die, Integers, Reals
from mxu_fpga.placer.layout import EMPTY, SLOTS, Layout, clashes, in_macro, put, suits, wire_delays
from mxu_fpga.placer.timing import Timing

ROUNDS = 120
_TRIES = 4  # For each cell in each round.
_TEMPERATURE = 0.12, 0.012  # In weighted nanoseconds, in the first round and the last.
_OVERDRAFT = 10.0  # The weight of a delay beyond a wire's share of its path's slack.
_LONGEST_RUN = 12  # Of tiles that move together.
_TOLL = 0.7  # For a cell in a tile that wires crowd, so that the room made for those stays free.
_CROWDED = 1.0
_STRIDE = 256  # Of the table of delays, by steps in x.


class _Links(NamedTuple):
    """Each cell's wires, from `first[cell]` up to the next cell's."""

    first: Integers
    other: Integers
    beside: Integers
    """For a direct connection, how many slots on the other cell must be. Otherwise 0."""
    weight: Reals
    budget: Reals
    delay: Reals
    toll: Reals
    """For a cell in each tile, by x and y as for `delay`."""


def anneal(
    design: Design,
    die: Die,
    layout: Layout,
    timing: Timing,
    rng: np.random.Generator,
    advance: Callable[[int], None],
) -> None:
    """Improve `layout` in place. Of the last rounds, the one with the shortest period is kept."""
    wires = design.wires
    owner, other = np.append(wires.source, wires.sink), np.append(wires.sink, wires.source)
    order = np.argsort(owner, kind="stable")
    first = np.searchsorted(owner[order], np.arange(len(design.kind) + 1)).astype(np.int32)
    beside = (np.append(wires.direct, -1 * wires.direct) * PER_TILE)[order].astype(np.int32)
    other, wire = other[order], order % len(wires.source)
    steps = np.arange(_STRIDE, dtype=float)
    table = delays.wire(steps[:, None], steps).ravel().astype(np.float32)

    state = rng.integers(1, 2**63, 1, np.uint64)
    best, shortest = layout, np.inf
    for done, temperature in enumerate(np.geomspace(*_TEMPERATURE, ROUNDS)):
        timing.update(wire_delays(design, layout))
        if done >= 0.8 * ROUNDS and timing.period < shortest:
            best, shortest = deepcopy(layout), timing.period
        allowed = timing.delay + np.maximum(0.93 * timing.period - timing.through, 0) / 2
        weight, budget = (each.astype(np.float32)[wire] for each in (timing.weights, allowed))
        if done % 8 == 0:
            toll = _tolls(design, die, layout)
        links = _Links(first, other, beside, weight, budget, table, toll)
        _move_logic(layout, links, temperature, state)
        for kind, name in HARD.items():
            cells, sites = np.flatnonzero(design.kind == kind), die.hard[name]
            _move_hard(layout, links, temperature, cells, sites.x, sites.y, state)
        advance(1)
    for array, kept in zip(layout, best, strict=True):
        array[:] = kept
    timing.update(wire_delays(design, layout))


def _tolls(design: Design, die: Die, layout: Layout) -> Reals:
    """What it costs to put a cell in each tile, which is nothing unless wires crowd there."""
    crowding = traffic.crowding(design.wires, die.in_tiles(layout.x, layout.y), die)
    tolls = np.zeros((_STRIDE, _STRIDE), np.float32)
    tolls[np.ix_(die.x, die.y)] = _TOLL * np.maximum(crowding - _CROWDED, 0)
    return tolls.ravel()


@inlined
def _draw(state: Integers, below: int) -> Any:
    """Xorshift, which is several times as fast as numpy's generators."""
    bits = state[0]
    bits ^= bits << np.uint64(13)
    bits ^= bits >> np.uint64(7)
    bits ^= bits << np.uint64(17)
    state[0] = bits
    return np.int64((bits >> np.uint64(32)) * np.uint64(below) >> np.uint64(32))


@inlined
def _accepted(rise: float, temperature: float, state: Integers) -> bool:
    """Metropolis's rule, for a move that raises the cost by `rise`."""
    if rise <= 0 or rise > 12 * temperature:
        return rise <= 0
    return bool(_draw(state, 1 << 30) < np.exp(-rise / temperature) * (1 << 30))


@inlined
def _cost(layout: Layout, links: _Links, cell: int) -> float:
    """The weighted delays of the cell's wires, more for any over its budget, and its toll."""
    cost = np.float32(0)
    if cell != EMPTY:
        x, y, slot = layout.x[cell], layout.y[cell], layout.slot[cell]
        cost += links.toll[np.uint32(x * _STRIDE + y)]
        for link in range(np.uint32(links.first[cell]), np.uint32(links.first[cell + 1])):
            other = np.uint32(links.other[link])
            if links.beside[link] and layout.slot[other] - slot == links.beside[link]:
                continue
            steps = abs(layout.x[other] - x) * _STRIDE + abs(layout.y[other] - y)
            delay = links.delay[np.uint32(steps)]
            overdraft = max(delay - links.budget[link], np.float32(0))
            cost += links.weight[link] * delay + np.float32(_OVERDRAFT) * overdraft
    return float(cost)


@inlined
def _swap(layout: Layout, a: int, b: int) -> None:
    was_in_a = layout.occupant[a]
    put(layout, layout.occupant[b], a)
    put(layout, was_in_a, b)


@native
def _move_logic(layout: Layout, links: _Links, temperature: float, state: Integers) -> None:
    wide, high = len(layout.columns), len(layout.rows)
    swaps = np.zeros((_LONGEST_RUN * SLOTS, 2), np.int32)
    touched = np.zeros(2 * len(swaps), np.int32)
    for attempt in range(_TRIES * len(layout.occupant)):
        slot = attempt % len(layout.occupant)
        cell = layout.occupant[slot]
        if cell == EMPTY or layout.rank[cell] > 0:
            continue

        # Aim near the cell itself, or now and then near one that it is wired to.
        near, count = slot, links.first[cell + 1] - links.first[cell]
        if count and _draw(state, 3) == 0:
            other = links.other[links.first[cell] + _draw(state, count)]
            if layout.slot[other] != EMPTY and layout.occupant[layout.slot[other]] == other:
                near = int(layout.slot[other])
        row, column = divmod(np.uint32(near // SLOTS), np.uint32(wide))
        reach = _draw(state, 3) + (near == slot)
        to_row = np.int64(row) + _draw(state, 2 * reach + 1) - reach
        to_column = np.int64(column) + _draw(state, 2 * reach + 1) - reach
        if not (0 <= to_row < high and 0 <= to_column < wide):
            continue
        tile = to_row * wide + to_column

        if layout.rank[cell] == 0 or _draw(state, 64) == 0:
            length = _plan_tiles(layout, swaps, slot // SLOTS, tile)
        else:
            index = near % PER_TILE if reach == 0 and _draw(state, 2) else _draw(state, PER_TILE)
            length = _plan_cells(layout, swaps, slot, tile * SLOTS + index, _draw(state, 8))

        rise, cells = 0.0, 0
        for n in range(length):
            for side in range(2):
                touched[cells] = layout.occupant[swaps[n, side]]
                cells += touched[cells] != EMPTY
        for n in range(cells):
            rise -= _cost(layout, links, touched[n])
        for n in range(length):
            _swap(layout, swaps[n, 0], swaps[n, 1])
        for n in range(cells):
            rise += _cost(layout, links, touched[n])
        if not _accepted(rise, temperature, state):
            for n in range(length):
                _swap(layout, swaps[n, 0], swaps[n, 1])


@inlined
def _plan_cells(layout: Layout, swaps: Integers, slot: int, target: int, style: int) -> int:
    """Swap the cell alone, or the LUT and the flip-flop there, or the whole slice.

    `target` is a LUT's slot. Returns how many swaps that takes, or 0 if it is not allowed.
    """
    is_lut, source = slot % SLOTS < PER_TILE, slot & ~PER_TILE
    if source == target:
        return 0
    movable = not (in_macro(layout, source) or in_macro(layout, target))
    luts, flip_flops = is_lut or (style >= 4 and movable), not is_lut or style >= 4
    if luts and not movable:
        return 0

    a, b, width = source + PER_TILE, target + PER_TILE, 1
    if flip_flops and style == 7 and a ^ 1 != b:
        width = 2
        if a // SLOTS != b // SLOTS and not (
            _slice_suits(layout, a, b) & _slice_suits(layout, b, a)
        ):
            return 0
    elif flip_flops and not (
        suits(layout, layout.occupant[a], b, a) and suits(layout, layout.occupant[b], a, b)
    ):
        return 0

    length = 0
    for n in range(width):
        if luts:
            swaps[length, 0], swaps[length, 1] = source ^ n, target ^ n
            length += 1
        if flip_flops:
            swaps[length, 0], swaps[length, 1] = a ^ n, b ^ n
            length += 1
    return length


@inlined
def _slice_suits(layout: Layout, source: int, target: int) -> bool:
    """Whether the flip-flops of one slice may replace those of another, in another tile."""
    mover = max(layout.occupant[source], layout.occupant[source ^ 1])
    if mover != EMPTY and clashes(layout, mover, target):
        return False
    for step in range(2, PER_TILE):
        other = layout.occupant[target ^ step]
        if mover != EMPTY and other != EMPTY:
            return bool(layout.reset[other] == layout.reset[mover])
    return True


@inlined
def _plan_tiles(layout: Layout, swaps: Integers, source: int, target: int) -> int:
    """Swap the shortest two runs of whole tiles that start here and cut no macro."""
    wide = len(layout.columns)
    if _continues(layout, source) or _continues(layout, target):
        return 0
    longest = min(_LONGEST_RUN, abs(source - target), wide - source % wide, wide - target % wide)
    for tiles in range(1, longest + 1):
        if not (_continues(layout, source + tiles) or _continues(layout, target + tiles)):
            for n in range(tiles * SLOTS):
                swaps[n, 0], swaps[n, 1] = source * SLOTS + n, target * SLOTS + n
            return tiles * SLOTS
    return 0


@inlined
def _continues(layout: Layout, tile: int) -> bool:
    """Whether a macro reaches into this tile from the one before."""
    cell = layout.occupant[tile * SLOTS] if tile * SLOTS < len(layout.occupant) else EMPTY
    return bool(cell != EMPTY and layout.rank[cell] > 0)


@native
def _move_hard(
    layout: Layout,
    links: _Links,
    temperature: float,
    cells: Integers,
    x: Integers,
    y: Integers,
    state: Integers,
) -> None:
    occupant = np.full(len(x), EMPTY)
    occupant[layout.slot[cells]] = cells
    for attempt in range(16 * len(cells)):
        a, b = np.int64(layout.slot[cells[attempt % len(cells)]]), _draw(state, len(x))
        rise = 0.0
        for undoing in range(2):
            rise -= _cost(layout, links, occupant[a]) + _cost(layout, links, occupant[b])
            occupant[a], occupant[b] = occupant[b], occupant[a]
            for site in a, b:
                if occupant[site] != EMPTY:
                    cell = occupant[site]
                    layout.slot[cell], layout.x[cell], layout.y[cell] = site, x[site], y[site]
            rise += _cost(layout, links, occupant[a]) + _cost(layout, links, occupant[b])
            if undoing or _accepted(rise, temperature, state):
                break
