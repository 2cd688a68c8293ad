"""Integer multipliers, with the registers that an FPGA's own have built in."""

from amaranth import Module
from amaranth.lib.wiring import In, Out

from mxu_hw.block import Block, add
from mxu_hw.delay import past


class Multiplier(Block):
    """`product` is `x * y`, unsigned, `latency` cycles later.

    It takes a pair every cycle and never stalls. Its inputs go straight into registers.
    """

    latency = 2

    def __init__(self, x_width: int, y_width: int) -> None:
        self.variant = f"{x_width}x{y_width}"
        super().__init__({"x": In(x_width), "y": In(y_width), "product": Out(x_width + y_width)})

    def build(self, m: Module) -> None:
        x, y = past(m, "x", self.x), past(m, "y", self.y)
        m.d.comb += self.product.eq(past(m, "product", x * y))


class DoubleMultiplier(Block):
    """`products[n]` is `x * y[n]`, `latency` cycles later. A family may need only one multiplier.

    The factors are significands: each is 0 or has its top bit set. It takes new ones every cycle
    and never stalls.
    """

    latency = Multiplier.latency + 1

    def __init__(self, width: int) -> None:
        self.width = width
        self.variant = f"{width}"
        super().__init__(
            {"x": In(width), "y": In(width).array(2), "products": Out(2 * width).array(2)}
        )

    def build(self, m: Module) -> None:
        for n, (y, product) in enumerate(zip(self.y, self.products, strict=True)):
            one = add(m, f"multiplier_{n}", Multiplier(self.width, self.width))
            m.d.comb += [one.x.eq(self.x), one.y.eq(y)]
            m.d.comb += product.eq(past(m, f"product_{n}", one.product))
