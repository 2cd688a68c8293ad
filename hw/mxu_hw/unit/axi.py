"""The matrix unit as integrators expect it in Verilog."""

from amaranth import ClockDomain, Module, Value
from amaranth.lib.wiring import In, Out

from mxu import Config
from mxu_hw.block import Block, add
from mxu_hw.unit.mxu import Mxu

AXI_STREAMS = {
    "commands": "s_axis_cmd",
    "weights": "s_axis_w",
    "activations": "s_axis_a",
    "initial": "s_axis_c",
    "results": "m_axis_y",
}


class AxiMxu(Block):
    """An `Mxu` with AXI4-Stream port names, `aclk` and the synchronous `aresetn`. Adds no delay."""

    module_name = "mxu"

    def __init__(self, config: Config) -> None:
        self.unit = unit = Mxu(config)
        self._wires = {"idle": (Out, unit.idle), "errors": (Out, unit.errors)}
        for name, prefix in AXI_STREAMS.items():
            stream, flow = getattr(unit, name), unit.signature.members[name].flow
            self._wires |= {
                f"{prefix}_tdata": (flow, stream.payload.data),
                f"{prefix}_tlast": (flow, stream.payload.last),
                f"{prefix}_tvalid": (flow, stream.valid),
                f"{prefix}_tready": (flow.flip(), stream.ready),
            }
        ports = {name: flow(len(Value.cast(wire))) for name, (flow, wire) in self._wires.items()}
        super().__init__({"aclk": In(1), "aresetn": In(1), **ports})

    def build(self, m: Module) -> None:
        m.domains.sync = sync = ClockDomain()
        m.d.comb += [sync.clk.eq(self.aclk), sync.rst.eq(~self.aresetn)]
        add(m, "unit", self.unit)
        for name, (flow, wire) in self._wires.items():
            port = getattr(self, name)
            m.d.comb += wire.eq(port) if flow == In else port.eq(wire)
