"""Integer multipliers, with the registers that an FPGA's own have built in."""

from amaranth import Module
from amaranth.lib.wiring import In, Out

from mxu_hw.block import Block
from mxu_hw.delay import taps


class Multiplier(Block):
    """`product` is `x * y`, unsigned, `latency` cycles later. The first cycle is only a wire."""

    latency = 2

    def __init__(self, x_width: int, y_width: int) -> None:
        self.variant = f"{x_width}x{y_width}"
        super().__init__({"x": In(x_width), "y": In(y_width), "product": Out(x_width + y_width)})

    def build(self, m: Module) -> None:
        x, y = taps(m, "x", self.x, 1)[-1], taps(m, "y", self.y, 1)[-1]
        m.d.comb += self.product.eq(taps(m, "product", x * y, 1)[-1])
