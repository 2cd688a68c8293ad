"""The two halves of a fused PE. Neither normalises or rounds to a float; the column does, once."""

from amaranth import Mux
from amaranth.lib.wiring import In, Out

from mxu_hw.adders import less, minus, plus
from mxu_hw.arithmetic.formats import EXPONENT_SUM_WIDTH, PRODUCT_WIDTH, Exponent, Factor, width
from mxu_hw.arithmetic.normaliser import scaled_sum
from mxu_hw.array.pe import PE
from mxu_hw.array.term import TermAdder, narrowed
from mxu_hw.multiplier import DoubleMultiplier, Multiplier

SIGNIFICAND_WIDTH = width(Factor, "significand")


class ScalePE(PE):
    """The first wave: south = max(north, exponent of a + exponent of w). Zeros do not count.

    At the `head` of a column, north is 0, so no comparison is needed.
    """

    def __init__(self, *, head: bool = False) -> None:
        super().__init__(Exponent, EXPONENT_SUM_WIDTH)
        self.variant = "head" if head else ""
        p = self.pipeline
        p.stage(
            exponent=plus(p, "exponents", p.a.exponent, p.w.exponent),
            nonzero=p.a.nonzero & p.w.nonzero,
        )
        if head:
            p.stage(scale=Mux(p.nonzero, p.exponent, 0))
        else:
            larger = p.nonzero & less(p, "comparison", self.north, p.exponent)
            p.stage(scale=Mux(larger, p.exponent, self.north))
        p.drive(self.south, p.scale)


class SumPE(PE):
    """The second wave: south = north + a × w, as integers at the scale that the first wave found.

    The scale and the infinities move down the column `lead` cycles ahead of the partial sum.
    With `shared`, the multiplier is outside, between the ports `factors` and `product`.
    """

    def __init__(self, rows: int, *, shared: bool = False) -> None:
        ports = {"factors": Out(SIGNIFICAND_WIDTH).array(2), "product": In(PRODUCT_WIDTH)}
        super().__init__(Factor, scaled_sum(rows), **(ports if shared else {}))
        self.variant = "shared" if shared else ""
        p, north, south = self.pipeline, self.north, self.south

        a, w = p.a.significand, p.w.significand
        if shared:
            p.drive(self.factors[0], a)
            p.drive(self.factors[1], w)
            product, product_cycles = self.product, DoubleMultiplier.latency
        else:
            multiplier = p.part("multiplier", Multiplier(len(a), len(w)), x=a, y=w)
            product, product_cycles = multiplier.product, multiplier.latency

        p.stage(
            exponent=plus(p, "exponents", p.a.exponent, p.w.exponent),
            negative=p.a.sign ^ p.w.sign,
            special=p.a.special | p.w.special,
            zero=~(p.a.nonzero & p.w.nonzero),
        )
        p.wait_until(product_cycles - 1)

        p.stage(
            distance=narrowed(minus(p, "below_scale", north.scale, p.exponent)),
            scale=north.scale,
            plus_inf=north.plus_inf | p.special & (p.zero | ~p.negative),
            minus_inf=north.minus_inf | p.special & (p.zero | p.negative),
        )
        p.drive(south.scale, p.scale)
        p.drive(south.plus_inf, p.plus_inf)
        p.drive(south.minus_inf, p.minus_inf)
        scale_leaves = p.depth

        adder = TermAdder(len(north.partial_sum))
        p.part("adder", adder, product=product, distance=p.distance, negative=p.negative)
        p.wait_until(p.depth + adder.latency)

        p.drive(adder.partial_sum, north.partial_sum)
        p.stage(partial_sum=adder.total)
        p.drive(south.partial_sum, p.partial_sum)
        self.lead = p.depth - scale_leaves
