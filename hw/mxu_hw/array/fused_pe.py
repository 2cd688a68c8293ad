"""The two halves of a fused PE. Neither normalises or rounds to a float; the column does, once."""

from amaranth import Cat, Const, Mux, Value

from mxu_hw.arithmetic.adder import add_with_carry
from mxu_hw.arithmetic.formats import EXPONENT_SUM_WIDTH, PRODUCT_WIDTH, Exponent, Factor
from mxu_hw.arithmetic.normaliser import TERM_WIDTH, scaled_sum
from mxu_hw.array.pe import PE
from mxu_hw.pipeline import Pipeline


class ScalePE(PE):
    """The first wave: south = max(north, exponent of a + exponent of w). Zeros do not count."""

    def __init__(self) -> None:
        super().__init__(Exponent, EXPONENT_SUM_WIDTH)
        p = self.pipeline
        p.stage(exponent=Mux(p.a.nonzero & p.w.nonzero, p.a.exponent + p.w.exponent, 0))
        p.stage(scale=Mux(p.exponent > self.north, p.exponent, self.north))
        p.drive(self.south, p.scale)


class SumPE(PE):
    """The second wave: south = north + a × w, as integers at the scale that the first wave found.

    The scale and the infinities move down the column `lead` cycles ahead of the partial sum.
    """

    def __init__(self, rows: int) -> None:
        super().__init__(Factor, scaled_sum(rows))
        p, north, south = self.pipeline, self.north, self.south

        p.stage(
            product=p.a.significand * p.w.significand,
            exponent=p.a.exponent + p.w.exponent,
            negative=p.a.sign ^ p.w.sign,
            special=p.a.special | p.w.special,
            zero=~(p.a.nonzero & p.w.nonzero),
        )

        p.stage(
            distance=(north.scale - p.exponent)[:EXPONENT_SUM_WIDTH],
            scale=north.scale,
            plus_inf=north.plus_inf | p.special & (p.zero | ~p.negative),
            minus_inf=north.minus_inf | p.special & (p.zero | p.negative),
        )
        p.drive(south.scale, p.scale)
        p.drive(south.plus_inf, p.plus_inf)
        p.drive(south.minus_inf, p.minus_inf)
        scale_leaves = p.depth

        # The aligned product keeps one bit below the term: the half. Adding it through the
        # carry rounds ties away from zero, and since -(t + half) = ~t + ~half, inverting every
        # bit is all that a negative product needs.
        aligned = _shift_right(p, TERM_WIDTH + 1)
        p.stage(term=aligned ^ p.negative.replicate(len(aligned)))

        extension = p.negative.replicate(len(north.partial_sum) - TERM_WIDTH)
        p.stage(
            partial_sum=add_with_carry(north.partial_sum, Cat(p.term[1:], extension), p.term[0])
        )
        p.drive(south.partial_sum, p.partial_sum)
        self.lead = p.depth - scale_leaves


def _shift_right(p: Pipeline, width: int) -> Value:
    """The product at the top of `width` bits, shifted right by the distance. Adds one stage.

    Bits move first and bytes second, because the value is still narrow then.
    """
    p.stage(
        by_bits=p.product.shift_left(7) >> p.distance[:3],
        bytes=Cat(p.distance[3:] == n for n in range(-(-width // 8))),
    )
    at_top = p.by_bits.shift_left(width - PRODUCT_WIDTH - 7)
    aligned = Const(0, width)
    for n, chosen in enumerate(p.bytes):
        aligned |= Mux(chosen, at_top.shift_right(8 * n), 0)
    return p.wire("aligned", aligned)
