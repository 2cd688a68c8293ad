"""Giving a block the port names that integrators expect in Verilog."""

from amaranth import ClockDomain, Module, Value
from amaranth.hdl import ValueLike
from amaranth.lib import wiring
from amaranth.lib.wiring import In

from mxu_hw.block import Block, add

Wires = dict[str, tuple[wiring.Flow, ValueLike]]


class Wrapper(Block):
    """`unit` with flat ports, `aclk` and the synchronous `aresetn`. It adds no delay."""

    def __init__(self, unit: Block, wires: Wires) -> None:
        self._unit, self._wires = unit, wires
        ports = {name: flow(len(Value.cast(wire))) for name, (flow, wire) in wires.items()}
        super().__init__({"aclk": In(1), "aresetn": In(1), **ports})

    def build(self, m: Module) -> None:
        m.domains.sync = sync = ClockDomain()
        m.d.comb += [sync.clk.eq(self.aclk), sync.rst.eq(~self.aresetn)]
        add(m, "unit", self._unit)
        for name, (flow, wire) in self._wires.items():
            port = getattr(self, name)
            m.d.comb += Value.cast(wire).eq(port) if flow == In else port.eq(wire)
