"""Choosing the cells to build with, by what they do and what they cost, never by their names."""

from collections.abc import Callable, Iterable
from statistics import fmean
from typing import NamedTuple

from mxu import InputError
from mxu_fpga.asic.boolean import Function, function
from mxu_fpga.asic.liberty import Group, items
from mxu_fpga.asic.library import Cell, Library
from mxu_fpga.asic.netlist import ONE, SLEW, ZERO

MOST_SINKS = 10
"""A net with more gets buffers."""
_MOST_INPUTS = 5  # Of a gate that ABC can use.
_USUAL_SINKS = 2
_SPECIAL = "is_isolation_cell", "is_level_shifter", "always_on", "pad_cell", "is_macro_cell"
_STATE = "ff", "latch", "statetable", "ff_bank", "latch_bank", "bus", "bundle"
BUFFER, INVERTER, AND = (function(text).bits for text in ("A", "!A", "A & B"))
_SUM, _CARRY = (function(text).bits for text in ("A ^ B ^ C", "A & B | A & C | B & C"))


class Role(NamedTuple):
    """A cell, the pins that take its signals, in order, and those that are tied to a constant."""

    cell: Cell
    pins: tuple[str, ...]
    tied: dict[str, int]
    inverts: bool = False


class Choice:
    """Of the cells that can do a job, the one with the least product of energy and delay.

    Attributes:
        gates: By the number of their inputs and their truth table. Inputs first, then the output.
        flip_flop, latch: Data, clock, output. The latch is open while the clock is high.
        clock_gate: Enable, clock, output.
        full_adder: Three inputs, sum, carry.
    """

    def __init__(self, library: Library, wire: float) -> None:
        self._volts, self._wire = library.volts, wire
        plain = [
            x for x in library.cells.values() if x.arcs and not any(map(x.group.says, _SPECIAL))
        ]
        usable = [cell for cell in plain if not cell.group.says("dont_use")]
        logic = [cell for cell in usable if _is_logic(cell)]
        loads = sorted(load for cell in logic for load in cell.inputs.values()) or [0.0]
        self._sink = loads[len(loads) // 4] + wire  # That of a small gate.

        alike: dict[tuple[int, int], list[Role]] = {}
        for cell in logic:
            (output, computes), *others = cell.outputs.items()
            if computes and not others and len(cell.inputs) <= _MOST_INPUTS:
                role = Role(cell, (*computes.variables, output), {})
                alike.setdefault((len(cell.inputs), computes.bits), []).append(role)
        self.gates = {job: min(roles, key=self._cost) for job, roles in alike.items()}

        flip_flop = self._best(
            usable, lambda cell: _storage(cell, "ff", "next_state", "clocked_on")
        )
        needs = {
            "inverter": (1, INVERTER) in alike,
            "buffer": (1, BUFFER) in alike,
            "gate of two inputs": any(n == 2 and bits.bit_count() % 2 for n, bits in alike),
            "rising-edge flip-flop": flip_flop,
        }
        if not flip_flop or not all(needs.values()):
            lacking = next(name for name, found in needs.items() if not found)
            raise InputError(f"has no {lacking} with delay tables; give all the library's files")
        self.flip_flop = flip_flop
        self.buffer = min(alike[1, BUFFER], key=lambda role: self._cost(role, MOST_SINKS))
        self.latch = self._best(usable, lambda cell: _storage(cell, "latch", "data_in", "enable"))
        self.clock_gate = self._best(plain, _clock_gate)  # They are often marked dont_use.
        self.full_adder = self._best(logic, _full_adder)

    @property
    def can_gate_clocks(self) -> bool:
        return bool(self.clock_gate or (self.latch and (2, AND) in self.gates))

    @property
    def cells(self) -> list[Cell]:
        """All that a netlist may be built of."""
        gating = self.clock_gate or self.latch
        roles = self.flip_flop, *self.gates.values(), self.buffer, self.full_adder, gating
        return [role.cell for role in roles if role]

    def genlib(self) -> str:
        """The gates for ABC, as g0, g1... with pins i0, i1... Their "area" is their energy."""
        lines = ["GATE zero 0 o=CONST0;", "GATE one 0 o=CONST1;"]
        for n, ((inputs, bits), role) in enumerate(self.gates.items()):
            rows = [row for row in range(1 << inputs) if bits >> row & 1]
            terms = (
                "*".join(f"i{k}" if row >> k & 1 else f"!i{k}" for k in range(inputs))
                for row in rows
            )
            lines.append(
                f"GATE g{n} {1000 * self._energy(role, _USUAL_SINKS):.2f} o={'+'.join(terms)};"
            )
            for k, pin in enumerate(role.pins[:-1]):
                delay = 1000 * self._delay(role.cell, _USUAL_SINKS, pin)
                lines.append(f"  PIN i{k} UNKNOWN 1 999 {delay:.1f} 0 {delay:.1f} 0")
        return "\n".join(lines) + "\n"

    def _best(self, cells: Iterable[Cell], role_of: Callable[[Cell], Role | None]) -> Role | None:
        return min(filter(None, map(role_of, cells)), key=self._cost, default=None)

    def _cost(self, role: Role, sinks: int = _USUAL_SINKS) -> float:
        return self._energy(role, sinks) * self._delay(role.cell, sinks)

    def _energy(self, role: Role, sinks: int) -> float:
        """For one transition of every pin."""
        cell, load = role.cell, sinks * self._sink
        energy = sum(pin + self._wire for pin in cell.inputs.values()) * self._volts**2 / 2
        for pin in *cell.inputs, *cell.outputs:
            tables = [table for x in cell.internals if x.pin == pin for table in x.tables]
            energy += max(0, fmean([table(SLEW, load) for table in tables] or [0]))
        return energy

    def _delay(self, cell: Cell, sinks: int, pin: str | None = None) -> float:
        arcs = [arc for arc in cell.arcs if arc.source == pin] or cell.arcs
        return fmean(arc.delay(SLEW, sinks * self._sink) for arc in arcs)


def _is_logic(cell: Cell) -> bool:
    return (
        not any(cell.group.each(*_STATE))
        and bool(cell.outputs)
        and all(x and set(x.variables) == set(cell.inputs) for x in cell.outputs.values())
        and all(x and x.table.any() and not x.table.all() for x in cell.outputs.values())
    )


def _literal(group: Group, attribute: str) -> tuple[str, bool] | None:
    return function(group.attributes[attribute]).literal if attribute in group.attributes else None


def _storage(cell: Cell, kind: str, data: str, clock: str) -> Role | None:
    """A plain D flip-flop or latch. Any clear or preset is tied off."""
    state = next(cell.group.each(kind), None)
    if not state or not state.name or cell.group.attributes.get("clock_gating_integrated_cell"):
        return None
    pins = [found[0] for x in (data, clock) if (found := _literal(state, x)) and found[1]]
    resets = filter(None, (_literal(state, name) for name in ("clear", "preset")))
    tied = {pin: ZERO if active else ONE for pin, active in resets}
    if len(pins) != 2 or {*pins, *tied} != set(cell.inputs):
        return None
    stored = items(state.name)[0]  # Its other variable is the inverse.
    outputs = {}  # By whether they invert.
    for pin, computes in cell.outputs.items():
        if computes and computes.literal:
            variable, positive = computes.literal
            outputs[(variable == stored) != positive] = pin
    inverts = False not in outputs
    if not outputs or (kind == "latch" and inverts):
        return None
    return Role(cell, (*pins, outputs[inverts]), tied, inverts)


def _clock_gate(cell: Cell) -> Role | None:
    style = cell.group.attributes.get("clock_gating_integrated_cell", "")
    if not style.startswith("latch_posedge"):
        return None
    pins = [
        x for job in ("enable", "clock", "out") for x in cell.pins_that_say(f"clock_gate_{job}_pin")
    ]
    tied = {pin: ZERO for pin in cell.inputs if pin not in pins}  # A test enable.
    return Role(cell, tuple(pins), tied) if len(pins) == 3 else None


def _full_adder(cell: Cell) -> Role | None:
    outputs: dict[int, str] = {
        x.bits: pin for pin, x in cell.outputs.items() if isinstance(x, Function)
    }
    if len(cell.inputs) != 3 or outputs.keys() != {_SUM, _CARRY}:
        return None
    return Role(cell, (*cell.inputs, outputs[_SUM], outputs[_CARRY]), {})
