"""Static timing from the library's tables, with ideal clocks and wires that are only a load."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mxu import ToolError
from mxu_fpga.asic.library import EDGES, Arc
from mxu_fpga.asic.netlist import ONE, SLEW, Netlist, Nets
from mxu_fpga.asic.tables import Numbers

_SLEW_ROUNDS = 4  # An output's slew depends so little on its input's that this is enough.
_LONGEST_PATH = 10_000


class Timing(NamedTuple):
    """A netlist's static timing.

    Attributes:
        period: The shortest, in ns. Inputs and SRAMs answer at the clock's edge, and need no setup.
        end: The net at which the longest path ends.
        slews: For each net and edge, the slowest that any input of its driver gives it.
        loads: The capacitance on each net, in pF.
    """

    period: float
    end: int
    slews: Numbers
    loads: Numbers


def analyse(netlist: Netlist) -> Timing:
    loads, is_clock = netlist.loads, netlist.is_clock
    slews = np.full((netlist.size, len(EDGES)), SLEW)
    for _ in range(_SLEW_ROUNDS):
        worst = np.zeros_like(slews)
        for arc, sources, outputs in _arcs(netlist):
            slew = arc.slew(slews[sources, arc.cause], loads[outputs])
            worst[outputs, arc.edge] = np.maximum(worst[outputs, arc.edge], slew)
        slews = np.where((worst > 0) & ~is_clock[:, None], worst, SLEW)

    arrivals = _arrivals(netlist, slews, loads)
    needed = arrivals.max(axis=1)
    for cell, pins, _ in netlist.groups:
        for pin, edge, time in cell.setups:
            nets = pins[pin]
            np.maximum.at(needed, nets, arrivals[nets, edge] + time(SLEW, slews[nets, edge]))
    return Timing(float(needed.max()), int(needed.argmax()), slews, loads)


def _arcs(netlist: Netlist) -> Iterator[tuple[Arc, Nets, Nets]]:
    for cell, pins, _ in netlist.groups:
        for arc in cell.arcs:
            timed = pins[arc.source] > ONE
            yield arc, pins[arc.source][timed], pins[arc.output][timed]


def _arrivals(netlist: Netlist, slews: Numbers, loads: Numbers) -> Numbers:
    """The latest, for each net and edge."""
    is_clock, columns = netlist.is_clock, []
    for arc, sources, outputs in _arcs(netlist):
        sources, outputs = sources[~is_clock[outputs]], outputs[~is_clock[outputs]]
        delay = arc.delay(slews[sources, arc.cause], loads[outputs])
        columns.append((2 * sources + arc.cause, 2 * outputs + arc.edge, delay))
    starts, ends, delays = map(np.concatenate, zip(*columns, strict=True))

    arrivals, moved = np.zeros(slews.size), np.ones(slews.size, bool)
    for _ in range(_LONGEST_PATH):
        before, live = arrivals.copy(), moved[starts]
        np.maximum.at(arrivals, ends[live], before[starts[live]] + delays[live])
        if not (moved := arrivals > before).any():
            return arrivals.reshape(slews.shape)
    raise ToolError("the netlist has a combinational loop")
