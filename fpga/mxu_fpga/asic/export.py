"""The files from which other tools can go on: the design, its gates, and their constraints."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from mxu.files import write_together
from mxu_fpga.asic.flow import Chip
from mxu_fpga.asic.netlist import ONE, SLEW, ZERO, Netlist


def write_files(chip: Chip, folder: Path) -> None:
    texts = {
        "design.v": chip.verilog,
        "gates.v": "\n".join(_verilog(chip.netlist)),
        "gates.sdc": "\n".join(_constraints(chip)),
    }
    folder.mkdir(parents=True, exist_ok=True)
    write_together({folder / name: f"{text.rstrip()}\n".encode() for name, text in texts.items()})


def _verilog(netlist: Netlist) -> Iterator[str]:
    ports, names = netlist.inputs | netlist.outputs, _names(netlist)
    yield f"module {netlist.name}({', '.join(ports)});"
    for port, nets in ports.items():
        bits = f"[{len(nets) - 1}:0] " if len(nets) > 1 else ""
        yield f"  {'input' if port in netlist.inputs else 'output'} {bits}{port};"
    yield from (f"  wire {names[net]};" for net in _used(netlist) if names[net] == f"n{net}")
    for bit, net in _bits(netlist.outputs):
        if names[net] != bit:
            yield f"  assign {bit} = {names[net]};"
    for n, (cell, pins, parts) in enumerate(netlist.groups):
        for k in range(len(parts)):
            wires = ", ".join(f".{_escaped(pin)}({names[nets[k]]})" for pin, nets in pins.items())
            yield f"  {_escaped(cell.name)} u{n}_{k}({wires});"
    for path, width, depth, buses in netlist.srams:
        joined = {pin: ", ".join(names[net] for net in nets[::-1]) for pin, nets in buses.items()}
        wires = ", ".join(f".{pin}({{{bits}}})" for pin, bits in joined.items())
        yield f"  mxu_ram_{width}x{depth} {_escaped(path)}({wires});"
    yield "endmodule"


def _constraints(chip: Chip) -> Iterator[str]:
    """What our own analysis assumes."""
    netlist, names = chip.netlist, _names(chip.netlist)
    clock = next(port for port, nets in netlist.inputs.items() if nets[0] in netlist.clocks)
    others = " ".join(bit for bit, _ in _bits(netlist.inputs) if bit != clock)
    yield "set_units -time ns -capacitance pF"
    yield f"create_clock -name clock -period {chip.timing.period:.3f} [get_ports {clock}]"
    yield f"set_clock_transition {SLEW} [get_clocks clock]"
    yield f"set_input_transition {SLEW} [all_inputs]"
    yield f"set_input_delay 0 -clock clock [get_ports {{{others}}}]"
    yield "set_output_delay 0 -clock clock [all_outputs]"
    for net in _used(netlist):
        if net > ONE and netlist.wires[net]:
            yield f"set_load {netlist.wires[net]:.5f} [get_nets {{{names[net]}}}]"


def _names(netlist: Netlist) -> list[str]:
    """A net that is a port has the port's name."""
    names = [f"n{net}" for net in range(netlist.size)]
    for bit, net in *_bits(netlist.outputs), *_bits(netlist.inputs), ("1'b0", ZERO), ("1'b1", ONE):
        names[net] = bit
    return names


def _bits(ports: dict[str, list[int]]) -> Iterator[tuple[str, int]]:
    for port, nets in ports.items():
        for n, net in enumerate(nets):
            yield f"{port}[{n}]" if len(nets) > 1 else port, net


def _used(netlist: Netlist) -> list[int]:
    pins = [nets for group in netlist.groups for nets in group.pins.values()]
    pins += [np.array(nets) for sram in netlist.srams for nets in sram.pins.values()]
    return [int(net) for net in np.unique(np.concatenate(pins))]


def _escaped(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) else f"\\{name} "
