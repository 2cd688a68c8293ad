"""The matrix unit as integrators expect it in Verilog."""

from amaranth.lib.wiring import Out

from mxu import Config
from mxu_hw.unit.mxu import Mxu
from mxu_hw.wrapper import Wires, Wrapper

AXI_STREAMS = {
    "commands": "s_axis_cmd",
    "weights": "s_axis_w",
    "activations": "s_axis_a",
    "initial": "s_axis_c",
    "results": "m_axis_y",
}


class AxiMxu(Wrapper):
    """The matrix unit, `Mxu`, with AXI4-Stream port names. It adds no delay.

    It computes Y = A·W (+ C), a row of A a cycle. Any stream may stall at any time. Misuse sets a
    bit of `errors` until the next reset.
    """

    module_name = "mxu"

    def __init__(self, config: Config) -> None:
        self.unit = unit = Mxu(config)
        wires: Wires = {"idle": (Out, unit.idle), "errors": (Out, unit.errors)}
        for name, prefix in AXI_STREAMS.items():
            stream, flow = getattr(unit, name), unit.signature.members[name].flow
            wires |= {
                f"{prefix}_tdata": (flow, stream.payload.data),
                f"{prefix}_tlast": (flow, stream.payload.last),
                f"{prefix}_tvalid": (flow, stream.valid),
                f"{prefix}_tready": (flow.flip(), stream.ready),
            }
        super().__init__(unit, wires)
