"""The energy of a netlist, from how often each net changed and the library's tables."""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from mxu_fpga.asic.library import EDGES, Internal
from mxu_fpga.asic.netlist import Instances, Netlist
from mxu_fpga.asic.tables import Numbers
from mxu_fpga.asic.timing import Timing

_TINY = 1e-9  # Keeps the shares of a pin that never changes from adding up to 0.


class Activity(NamedTuple):
    """For each net over a run of `cycles`: its transitions, and the share of the time it was 1."""

    cycles: int
    transitions: Numbers
    ones: Numbers


class Energy(NamedTuple):
    """In pJ.

    Attributes:
        clock: All that clock nets cause: their load, and what is spent inside the pins on them.
        switching: Charging the other nets' wires and pins.
        internal: Spent inside cells as those nets change.
    """

    clock: float = 0.0
    switching: float = 0.0
    internal: float = 0.0
    leakage: float = 0.0


def energy_by_part(
    netlist: Netlist, timing: Timing, activity: Activity, volts: float, period: float
) -> dict[str, Energy]:
    """A net's load is charged to the parts that it drives."""
    wire_share, is_clock = netlist.wires / np.maximum(netlist.at_sinks(), 1), netlist.is_clock
    totals: dict[str, Numbers] = defaultdict(lambda: np.zeros(len(Energy._fields)))
    for group in netlist.groups:
        cell, pins, parts = group
        clock, switching, internal, leakage = each = np.zeros((len(Energy._fields), len(parts)))
        leakage += cell.leakage * period * activity.cycles
        for pin, nets in pins.items():
            inside = _internal(group, pin, timing, activity)
            load = cell.inputs[pin] + wire_share[nets] if pin in cell.inputs else 0
            count, clocked = activity.transitions[nets], is_clock[nets]
            clock += clocked * count * (inside + load * volts**2 / 2)
            switching += ~clocked * count * load * volts**2 / 2
            internal += ~clocked * count * inside
        for part in np.unique(parts):
            totals[str(part)] += each[:, parts == part].sum(axis=1)
    return {part: Energy(*map(float, total)) for part, total in totals.items()}


def _internal(group: Instances, pin: str, timing: Timing, activity: Activity) -> Any:
    """For one transition of `pin`. Each table counts by how often its case arises."""
    cell, pins, _ = group
    ones = {name: activity.ones[nets] for name, nets in pins.items()}

    def energy(x: Internal) -> Any:
        slew = timing.slews[pins.get(x.source or pin, pins[pin])].mean(axis=1)
        return sum(table(slew, timing.loads[pins[pin]]) for table in x.tables) / len(EDGES)

    def share_of_output(x: Internal) -> Any:
        """It changes because an input does, and is in a state to."""
        computes = cell.outputs[pin]
        causes: Any = 1.0
        if x.source in pins:
            causes = activity.transitions[pins[x.source]] + _TINY
        if x.when:
            return causes * (x.when.chance(ones) + _TINY)
        if computes and x.source in computes.variables:
            return causes * (computes.follows(x.source).chance(ones) + _TINY)
        return causes

    total = 0.0
    for supply in dict.fromkeys(x.supply for x in cell.internals):
        cases = [x for x in cell.internals if x.pin == pin and x.supply == supply]
        if pin in cell.outputs:
            shares = [share_of_output(x) for x in cases]
            shares = [share / sum(shares) for share in shares]
        else:  # A table with no condition is for when none of the others holds.
            rest = np.maximum(0, 1 - sum(x.when.chance(ones) for x in cases if x.when))
            shares = [x.when.chance(ones) if x.when else rest for x in cases]
        total += sum(share * energy(x) for share, x in zip(shares, cases, strict=True))
    return total
