"""From Amaranth to a flat netlist in yosys, with stand-ins and a planted fault if asked for."""

import re
from typing import NamedTuple

from amaranth import Fragment, Module, Mux, Signal
from amaranth.asserts import AnySeq
from amaranth.back import rtlil
from amaranth.lib.wiring import In

from mxu_fpga import yowasp
from mxu_hw.block import Library
from mxu_hw.ram import Ram
from mxu_sim.verilated.sources import read_source

TIME_LIMIT = 1800  # Seconds for one run of a solver: only to end a proof that will never close.

# Every register and memory starts unknown, and whatever is undefined is free in each cycle.
FLATTEN = (
    "read_verilog -defer cells.v; read_rtlil design.il; hierarchy -check -top top; "
    "proc -norom -noopt; flatten; delete t:$meminit*; memory_collect; memory_map; dffunmap; "
    "setattr -unset init; opt_expr -keepdc; opt_clean; setundef -undriven -anyseq"
)


class Stuck(NamedTuple):
    """A planted fault: each signal whose name matches, or one `bit` of it, is stuck at `value`.

    With a `value` of None it floats, and may be anything in each cycle.
    """

    name: str
    value: int | None
    bit: int | None = None


def elaborate(block, stand_ins, fault):
    """`stand_ins` maps a class of block to a function that builds it instead."""
    fragment = Fragment.get(block, _StandIns({Ram: _ram} | stand_ins))
    if fault:
        # The last assignment to a signal wins.
        for owner, domain, signal in _find(fragment, fault.name):
            target = signal if fault.bit is None else signal[fault.bit]
            value = AnySeq(len(target)) if fault.value is None else fault.value
            owner.add_statements(domain, target.eq(value))
    return fragment


def signal_of(fragment, path):
    """The signal at a dotted path of submodules, such as "ram.peeked". The outermost wins."""
    *parents, name = path.split(".")
    for parent in parents:
        fragment = fragment.find_subfragment(parent)
    for side in "_lhs_signals", "_rhs_signals":
        for _, _, statements in _statements(fragment):
            for signal in getattr(statements, side)():
                if signal.name == name:
                    return signal
    raise LookupError(f"the design has no signal called {path}")


def write_design(folder, design, ports):
    """Write design.il, and cells.v with the models of the ECP5 cells that it has."""
    text = rtlil.convert(design, ports=ports, emit_src=False)
    (folder / "design.il").write_text(text)
    models = re.findall(r"(?ms)^(module (\w+).*?^endmodule\n)", read_source("ecp5_cells.v"))
    used = (model for model, name in models if f"cell \\{name} " in text)
    (folder / "cells.v").write_text("".join(used))


def yosys(folder, script):
    yowasp.yosys(script, folder, doing="proving", timeout=TIME_LIMIT)


class _StandIns(Library):
    def __init__(self, builders):
        self._builders = builders

    def instance(self, block):
        m = Module()
        self._builders.get(type(block), type(block).build)(block, m)
        return m


def _ram(block, m):
    """The RAM itself, but an address that is read while it is written gives anything.

    For lemmas, `peeked` shows the word at the address `peek`, which a bench may drive.
    """
    ram = block.copy()
    ram.build(m)
    for name, (flow, port) in block.ports().items():
        if flow == In:
            m.d.comb += getattr(ram, name).eq(port)
    collided = Signal(reset_less=True)
    noise = Signal.like(ram.read_data, reset_less=True)
    with m.If(ram.read):
        m.d.sync += [
            collided.eq(ram.write & (ram.write_address == ram.read_address)),
            noise.eq(AnySeq(len(noise))),
        ]
    m.d.comb += block.read_data.eq(Mux(collided, noise, ram.read_data))

    peek = Signal.like(ram.read_address, name="peek")
    window = m.submodules.cells.read_port(domain="comb")
    peeked = Signal(block.width)
    m.d.comb += [window.addr.eq(peek), peeked.eq(window.data)]


def _find(fragment, pattern):
    found = [
        (owner, domain, signal)
        for owner, domain, statements in _statements(fragment)
        for signal in statements._lhs_signals()
        if re.fullmatch(pattern, signal.name)
    ]
    if not found:
        raise LookupError(f"the design drives no signal called {pattern}")
    return found


def _statements(fragment):
    """The statements of a fragment and those below it, with their fragment and their domain."""
    yield from ((fragment, *entry) for entry in fragment.statements.items())
    for child, *_ in fragment.subfragments:
        yield from _statements(child)
