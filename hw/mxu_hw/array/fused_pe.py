"""The two halves of a fused PE. Neither normalises or rounds to a float; the column does, once."""

from amaranth import Mux
from amaranth.lib.wiring import In, Out

from mxu_hw.adders import less, minus, plus
from mxu_hw.arithmetic.formats import EXPONENT_SUM_WIDTH, PRODUCT_WIDTH, Exponent, Factor, width
from mxu_hw.arithmetic.normaliser import scaled_sum
from mxu_hw.array.pe import PE
from mxu_hw.array.term import TermAdder, narrowed

SIGNIFICAND_WIDTH = width(Factor, "significand")


class ScalePE(PE):
    """The first wave: south = max(north, exponent of a + exponent of w). Zeros do not count.

    It takes an activation every cycle and never stalls. `south` follows `west` by three cycles,
    and `north` by one.
    """

    def __init__(self) -> None:
        super().__init__(Exponent, EXPONENT_SUM_WIDTH)
        p = self.pipeline
        p.stage(
            exponent=plus(p, "exponents", p.a.exponent, p.w.exponent),
            nonzero=p.a.nonzero & p.w.nonzero,
        )
        larger = p.nonzero & less(p, "comparison", self.north, p.exponent)
        p.stage(scale=Mux(larger, p.exponent, self.north))
        p.drive(self.south, p.scale)


class SumPE(PE):
    """The second wave: south = north + a × w, as integers at the scale that the first wave found.

                                  north.scale                 north.partial_sum
                                       |                              |
        exponents ---> add --|--> take from the --|-- distance        |
                             |       scale        |      v            v
        significands --> factors  ×  product -----|--> shift --|---> add ---|
                             |         |          |            |            |
                          stage 1      v       stage 2      stage 3      stage 4
                                  south.scale                 south.partial_sum

    The multiplier is outside: `product` is that of the `factors`, `product_cycles` later. The
    picture has 2, and each cycle more is an empty stage after the first. The scale and the
    infinities move down the column `lead` cycles ahead of the partial sum. It takes an activation
    every cycle and never stalls.
    """

    def __init__(self, rows: int, product_cycles: int) -> None:
        ports = {"factors": Out(SIGNIFICAND_WIDTH).array(2), "product": In(PRODUCT_WIDTH)}
        super().__init__(Factor, scaled_sum(rows), **ports)
        self.product_cycles = product_cycles
        p, north, south = self.pipeline, self.north, self.south

        p.drive(self.factors[0], p.a.significand)
        p.drive(self.factors[1], p.w.significand)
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
        p.part("adder", adder, product=self.product, distance=p.distance, negative=p.negative)
        p.wait_until(p.depth + adder.latency)

        p.drive(adder.partial_sum, north.partial_sum)
        p.stage(partial_sum=adder.total)
        p.drive(south.partial_sum, p.partial_sum)
        self.lead = p.depth - scale_leaves
