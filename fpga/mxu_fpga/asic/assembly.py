"""From yosys's modules to one flat netlist of the library's own cells, with buffers."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from mxu.support.integers import ceil_div
from mxu_fpga.asic.choice import AND, INVERTER, MOST_SINKS, Choice, Role
from mxu_fpga.asic.mapping import SRAM
from mxu_fpga.asic.netlist import ONE, ZERO, Instance, Netlist, Sram, grouped
from mxu_fpga.blocks import part_of

# yosys's constant bits, and ABC's constant gates.
_CONSTANTS: dict[int | str, int] = {"0": ZERO, "1": ONE, "x": ZERO, "zero": ZERO, "one": ONE}
_CLOCK_PORTS = "clk", "aclk"
_FLIP_FLOP = "$_DFF_P_"


class _Generic(NamedTuple):
    """A cell as yosys has it."""

    kind: str
    inputs: list[int]
    outputs: list[int]
    part: str


def assemble(
    modules: Mapping[str, Any], top: str, path: str, choice: Choice, wire: float
) -> Netlist:
    """`path` begins that of every instance, from which its part is told."""
    flat = _Flattened(modules, top, path)
    builder = _Builder(choice, flat.nets)
    builder.clocks = {flat.inputs[name][0]: ONE for name in _CLOCK_PORTS if name in flat.inputs}
    outside = [net for nets in flat.outputs.values() for net in nets]
    outside += [net for sram in flat.srams for net in sram.sinks]
    for cell in _needed(flat.cells, outside):
        builder.add(cell)
    builder.add_buffers()

    groups, wires = grouped(builder.instances), np.zeros(next(flat.nets))
    netlist = Netlist(top, groups, flat.inputs, flat.outputs, builder.clocks, wires, flat.srams)
    netlist.wires = wire * (netlist.at_sinks() + np.bincount(outside, minlength=netlist.size))
    return netlist


class _Flattened:
    def __init__(self, modules: Mapping[str, Any], top: str, path: str) -> None:
        self.nets = count(ONE + 1)
        self._modules = modules
        self._same: dict[int, int] = {}  # A module may pass a net through, or tie it off.
        self.cells: list[_Generic] = []
        self.srams: list[Sram] = []
        ports = modules[top]["ports"]
        nets = {name: [next(self.nets) for _ in port["bits"]] for name, port in ports.items()}
        self._expand(top, path, nets)

        self.inputs, self.outputs = (
            {name: self._resolved(nets[name]) for name in ports if ports[name]["direction"] == way}
            for way in ("input", "output")
        )
        for cell in self.cells:
            cell.inputs[:], cell.outputs[:] = (
                self._resolved(cell.inputs),
                self._resolved(cell.outputs),
            )
        for sram in self.srams:
            sram.pins.update({pin: self._resolved(nets) for pin, nets in sram.pins.items()})

    def _expand(self, name: str, path: str, ports: Mapping[str, Sequence[int]]) -> None:
        module, part = self._modules[name], part_of(path)
        local: dict[int | str, int] = defaultdict(lambda: next(self.nets), _CONSTANTS)
        for port, nets in ports.items():
            for bit, net in zip(module["ports"][port]["bits"], nets, strict=False):
                self._join(local.setdefault(bit, net), net)
        for instance, cell in module["cells"].items():
            kind = cell["type"]
            pins = {pin: [local[bit] for bit in bits] for pin, bits in cell["connections"].items()}
            if kind == _FLIP_FLOP:
                self.cells.append(_Generic(kind, pins["D"] + pins["C"], pins["Q"], part))
            elif kind in _CONSTANTS:
                self._join(pins["o"][0], _CONSTANTS[kind])
            elif not kind.startswith("mxu"):
                ins, outs = ([pins[x][0] for x in sorted(pins) if x[0] == way] for way in "io")
                self.cells.append(_Generic(kind, ins, outs, part))
            elif "blackbox" in self._modules[kind]["attributes"] and (size := SRAM.match(kind)):
                self.srams.append(Sram(path + instance, int(size[1]), int(size[2]), pins))
            else:
                self._expand(kind, f"{path}{instance}.", pins)

    def _join(self, *nets: int) -> None:
        low, high = sorted(self._resolved(nets))
        if low != high:
            self._same[high] = low

    def _resolved(self, nets: Sequence[int]) -> list[int]:
        found = []
        for net in nets:
            while net in self._same:
                net = self._same[net]
            found.append(net)
        return found


def _needed(cells: Sequence[_Generic], outside: Sequence[int]) -> list[_Generic]:
    """Those that an output depends on. The last column, for one, passes things to no one."""
    drivers = {net: n for n, cell in enumerate(cells) for net in cell.outputs}
    needed, waiting = set(), list(outside)
    while waiting:
        if (n := drivers.get(waiting.pop())) is not None and n not in needed:
            needed.add(n)
            waiting += cells[n].inputs
    return [cells[n] for n in sorted(needed)]


class _Builder:
    def __init__(self, choice: Choice, nets: "count[int]") -> None:
        self.instances: list[Instance] = []
        self.clocks: dict[int, int] = {}
        self._choice, self._nets = choice, nets
        self._gates = {f"g{n}": role for n, role in enumerate(choice.gates.values())}

    def add(self, cell: _Generic) -> None:
        choice, (kind, inputs, outputs, part) = self._choice, cell
        if kind == _FLIP_FLOP and choice.flip_flop.inverts:
            self._place(choice.flip_flop, [*inputs, inverse := next(self._nets)], part)
            self._place(choice.gates[1, INVERTER], [inverse, *outputs], part)
        elif kind == "clock_gate":
            self._add_clock_gate(*inputs, *outputs, part=part)
        else:
            role = {_FLIP_FLOP: choice.flip_flop, "full_adder": choice.full_adder}.get(kind)
            self._place(role or self._gates[kind], inputs + outputs, part)

    def add_buffers(self) -> None:
        """Neighbours share a buffer. Clocks get none: their tree is a matter for layout."""
        sinks: dict[int, list[tuple[Instance, str]]] = defaultdict(list)
        for instance in self.instances:
            for pin in instance.cell.inputs:
                sinks[instance.pins[pin]].append((instance, pin))
        for net, loads in sinks.items():
            while len(loads) > MOST_SINKS and net not in (ZERO, ONE) and net not in self.clocks:
                buffers = ceil_div(len(loads), MOST_SINKS)
                share = ceil_div(len(loads), buffers)
                loads = [
                    self._buffer(net, loads[n : n + share]) for n in range(0, len(loads), share)
                ]

    def _buffer(self, net: int, loads: Sequence[tuple[Instance, str]]) -> tuple[Instance, str]:
        role, buffered = self._choice.buffer, next(self._nets)
        for instance, pin in loads:
            instance.pins[pin] = buffered
        return self._place(role, [net, buffered], loads[0][0].part), role.pins[0]

    def _add_clock_gate(self, enable: int, clock: int, gated: int, *, part: str) -> None:
        choice = self._choice
        self.clocks[gated] = enable
        if choice.clock_gate:
            self._place(choice.clock_gate, [enable, clock, gated], part)
            return
        # The latch keeps the enable steady while the clock is high.
        assert choice.latch
        low, steady = next(self._nets), next(self._nets)
        self.clocks[low] = ONE
        self._place(choice.gates[1, INVERTER], [clock, low], part)
        self._place(choice.latch, [enable, low, steady], part)
        self._place(choice.gates[2, AND], [clock, steady, gated], part)

    def _place(self, role: Role, nets: Sequence[int], part: str) -> Instance:
        pins = dict(zip(role.pins, nets, strict=True)) | role.tied
        pins |= {pin: next(self._nets) for pin in role.cell.outputs if pin not in pins}
        self.instances.append(instance := Instance(role.cell, pins, part))
        return instance
