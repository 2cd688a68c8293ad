"""The wires of a chip as a graph, with a table that tells a search how far it has yet to go.

A route leaves its cell on a few wires of that site, crosses the chip on tracks, which any signal
may take, and enters the other cell on a few wires of its site.
"""

import re
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mxu.support.native import inlined, native, widened
from mxu_fpga.placer.die import Die, Flags, Integers, Reals
from mxu_fpga.router import heap
from mxu_fpga.router.database import DOWN, UP, Database, Switches, unpack

_TRACK = re.compile(r"[HV]0([0126])[A-Z]\d{4}")
_PRICES = {"0": 0.12, "1": 0.16, "2": 0.2, "6": 0.36}  # Of a track by its length, as if in ns.
_SITE_PRICE = 0.1
_REACH = 20  # Of the table, in tiles.
_BEYOND = 0.05, 0.06  # The delay and the price of each tile past that.

OF_A_SITE = 0
"""The shape of every wire that is no track. Tracks of one name have one shape."""
WIRE = np.dtype(
    [
        ("x", "u1"),
        ("y", "u1"),
        ("shape", "u1"),
        ("input", "u1"),  # 0 to 3 for A to D of a LUT, before or after the switches that swap them.
        ("cost", "f4"),  # This and the next three belong to a search.
        ("entered_by", "i4"),  # A timing class.
        ("previous", "i4"),
        ("visit", "i4"),
        ("approach", "i2"),  # Its place among the ways into the present sink, if it is there.
        ("users", "i2"),
        ("node", "i4"),  # Its place in the last tree that took it.
        ("price", "f4"),  # It rises while the wire is fought over.
    ]
)
"""All that a search asks about a wire, in half a cache line."""


class Fabric(NamedTuple):
    """Every wire of a chip as a `WIRE`, and the switches that leave and enter each."""

    wires: NDArray[Any]
    onward: Switches
    """Only those that lead to a track."""
    backward: Switches
    delays: Reals
    """For each timing class: a switch's delay, and more for each load on its input."""
    to_go: Reals
    """By x and y from the sink and by shape: the least delay to its tile, and the least price."""


def build(database: Database, die: Die, speed: int) -> Fabric:
    names, name_of = database.names
    tracks = {n: found[1] for n, name in enumerate(names) if (found := _TRACK.fullmatch(name))}
    shape, price = np.full(len(names), OF_A_SITE), np.full(len(names), _SITE_PRICE)
    shape[list(tracks)] = 1 + np.arange(len(tracks))
    price[list(tracks)] = [_PRICES[length] for length in tracks.values()]

    wires = np.zeros(len(name_of), WIRE)
    wires["y"], wires["x"] = np.divmod(database.tile, database.grid.width)
    wires["shape"], wires["price"] = shape[name_of], price[name_of]
    inputs = [re.fullmatch(r"([A-D])\d(_SLICE)?", name) for name in names]
    wires["input"] = np.array(["ABCD".index(found[1]) if found else 0 for found in inputs])[name_of]
    backward, is_track = database.switches(UP), wires["shape"] != OF_A_SITE
    onward = Switches(*_towards_tracks(database.switches(DOWN), backward, is_track))
    delays = (database.delays(speed) / 1000).astype(np.float32)

    x, y = int(die.x[len(die.x) // 2]), int(die.y[len(die.y) // 2])
    is_input = np.array([bool(re.fullmatch(r"[A-DM]\d", name)) for name in names])
    goal = np.flatnonzero(is_input[name_of] & (wires["x"] == x) & (wires["y"] == y))
    distance = np.abs(np.arange(-_REACH, _REACH + 1))
    to_go = np.zeros((len(distance), len(distance), len(tracks) + 1, 2), np.float32)
    to_go += np.multiply.outer(distance[:, None] + distance, _BEYOND)[:, :, None]
    for measure in range(2):
        _fill(to_go, measure, wires.copy(), backward, delays, goal)
    return Fabric(wires, onward, backward, delays, to_go)


@inlined
def estimate(fabric: Fabric, wire: int, x: int, y: int, urgency: float) -> float:
    """The least cost from a wire to a track that enters the tile at `x` and `y`."""
    here = fabric.wires[wire]
    east, south = widened(here["x"]) - x, widened(here["y"]) - y
    column, row = min(max(east, -_REACH), _REACH), min(max(south, -_REACH), _REACH)
    beyond = abs(east - column) + abs(south - row)
    at = np.uint32(column + _REACH), np.uint32(row + _REACH)
    delay = fabric.to_go[at[0], at[1], here["shape"], 0] + beyond * _BEYOND[0]
    price = fabric.to_go[at[0], at[1], here["shape"], 1] + beyond * _BEYOND[1]
    return float(urgency * delay + price)


@native
def _towards_tracks(down: Switches, up: Switches, is_track: Flags) -> tuple[Integers, Integers]:
    leads_on, queue = is_track.copy(), np.zeros(len(is_track), np.int32)
    size = np.count_nonzero(is_track)
    queue[:size] = np.flatnonzero(is_track)
    for n in range(len(queue)):
        if n == size:
            break
        for switch in range(up.first[queue[n]], up.first[queue[n] + 1]):
            other = unpack(up.packed[switch])[0]
            if not leads_on[other]:
                leads_on[other], queue[size] = True, other
                size += 1

    first, kept = np.zeros_like(down.first), 0
    for wire in range(len(is_track)):
        allowed = is_track if is_track[wire] else leads_on
        for switch in range(down.first[wire], down.first[wire + 1]):
            if allowed[unpack(down.packed[switch])[0]]:
                down.packed[kept] = down.packed[switch]
                kept += 1
        first[wire + 1] = kept
    return first, down.packed[:kept].copy()


@native
def _fill(
    table: Reals, measure: int, wires: NDArray[Any], up: Switches, delays: Reals, inputs: Integers
) -> None:
    """Dijkstra's search, backwards from the tracks that drive `inputs`, which share a tile."""
    x, y = widened(wires[inputs[0]]["x"]), widened(wires[inputs[0]]["y"])
    queue = np.zeros(len(wires), np.int64)
    for wire in inputs:
        heap.push(queue, 0.0, wire)
    while queue[0]:
        cost, wire = heap.pop(queue)
        here = wires[wire]
        column, row = here["x"] - x + _REACH, here["y"] - y + _REACH
        if here["visit"] or not (0 <= column < len(table) and 0 <= row < len(table)):
            continue
        here["visit"], is_track = 1, here["shape"] != OF_A_SITE
        if is_track:
            table[column, row, here["shape"], measure] = cost
        for switch in range(up.first[wire], up.first[wire + 1]):
            other, timing = unpack(up.packed[switch])
            if wires[other]["shape"] != OF_A_SITE and not wires[other]["visit"]:
                step = here["price"] if measure else delays[timing, 0] + delays[timing, 1]
                heap.push(queue, cost + step * is_track, other)
