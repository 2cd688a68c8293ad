"""LiteDRAM, its bridge and its pads, as part of a top level."""

from typing import Any, NamedTuple

from amaranth import ClockDomain, Instance, IOPort, Module, Signal, Value
from amaranth.lib.wiring import Out

from mxu.spec.ddr3 import Ddr3Part, State
from mxu_fpga.ddr3 import pads
from mxu_fpga.primitives import bidirectional
from mxu_hw.block import add
from mxu_hw.memory.ddr3.bridge import Ddr3Bridge
from mxu_hw.memory.ddr3.registers import Ddr3Registers

_DOMAIN = "ddr3"


class Attached(NamedTuple):
    """`bus` and `control` are slaves on `clock`.

    `locked` is asynchronous. Until it rises `clock` may stop or race, so hold everything in reset.
    """

    clock: Signal
    locked: Signal
    bus: Any
    control: Any


def attach(m: Module, part: Ddr3Part, oscillator: Value, reset: Value) -> Attached:
    """Gives `m` the chip's pins, as ports named `ddr3_a` and so on. `reset` is on `clock`."""
    clock, locked = Signal(name="ddr3_clock"), Signal(name="ddr3_locked")
    domain = ClockDomain(_DOMAIN, local=True)
    m.domains += domain
    m.d.comb += [domain.clk.eq(clock), domain.rst.eq(reset)]
    bridge = add(m, "ddr3_bridge", Ddr3Bridge(part), domain=_DOMAIN)
    registers = add(m, "ddr3_registers", Ddr3Registers(), domain=_DOMAIN)
    m.d.comb += bridge.attached.eq((registers.setup.state & State.ATTACHED).any())

    ports: list[tuple[str, str, Any]] = [("i", "oscillator", oscillator), ("i", "reset", reset)]
    ports += [("o", "clock", clock), ("o", "locked", locked)]
    for ours in bridge.dram, registers.setup:
        for name, member in ours.signature.members.items():
            ports.append(("i" if member.flow == Out else "o", name, getattr(ours, name)))
    for name, width in pads.outputs(part).items():
        ports.append(("o", f"pad_{name}", IOPort(width, name=f"ddr3_{name}")))
    for name, width in pads.BIDIRECTIONAL.items():
        ports += _bidirectional(m, name, width)
    m.submodules.litedram = Instance(pads.MODULE, *ports)
    return Attached(clock, locked, bridge.bus, registers.control)


def _bidirectional(m: Module, name: str, width: int) -> list[tuple[str, str, Any]]:
    pins = IOPort(width, name=f"ddr3_{name}")
    driven, released, levels = (
        Signal(width, name=f"ddr3_{name}_{end}") for end in ("out", "released", "in")
    )
    bidirectional(m, f"ddr3_{name}", pins, driven=driven, released=released, levels=levels)
    return [
        ("o", f"{name}_out", driven),
        ("o", f"{name}_released", released),
        ("i", f"{name}_in", levels),
    ]
