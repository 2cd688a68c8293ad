"""PEs that do no work on a zero.

A zero travels as a flag, beside registers that keep the last number. So their clock stops, and so
does all the logic after them. Down a column, `live` says that there has been a product that is
not zero; without it the rest means nothing.
"""

from typing import Any

from amaranth import Cat, Module, Mux, Value
from amaranth.lib import data

from mxu_hw.arithmetic.adder import Fp32Adder
from mxu_hw.arithmetic.formats import EXPONENT_SUM_WIDTH, PRODUCT_WIDTH, Exponent, Factor, Fp32
from mxu_hw.arithmetic.normaliser import scaled_sum
from mxu_hw.array.ieee_pe import fp32_product, normalised
from mxu_hw.array.pe import PE
from mxu_hw.array.term import ALIGNED_WIDTH, narrowed
from mxu_hw.low_power.carry_save import add_in_pieces, saved_carries
from mxu_hw.low_power.retimed import Retimed

ADDER_STAGES = 2, 4, 7
"""Of the fp32 adder's seven, those that keep their registers."""


class GatedPE(PE):
    """A `PE` whose activation register keeps its last number while a zero passes."""

    def _pass_on(self, m: Module) -> None:
        m.d.sync += self._passing.swap.eq(self.west.swap)
        take_unless_zero(m, self._passing.activation, self.west.activation)


class GatedScalePE(GatedPE):
    """The first wave, in one stage: south = max(north, exponent of a + exponent of w)."""

    def __init__(self) -> None:
        super().__init__(Exponent, data.StructLayout({"scale": EXPONENT_SUM_WIDTH, "live": 1}))
        p, north = self.pipeline, self.north

        exponent = p.wire("exponent", p.a.exponent + p.w.exponent)
        nonzero = p.a.nonzero & p.w.nonzero
        larger = nonzero & (~north.live | (north.scale < exponent))
        live = p.wire("live", north.live | nonzero)
        p.stage(live=live)
        p.gated(live, scale=Mux(larger, exponent, north.scale))
        p.drive(self.south, Cat(p.scale, p.live))


class GatedSumPE(GatedPE):
    """The second wave, in two stages: multiply; then shift and add.

    The partial sum and its saved carries move down the column a cycle behind the rest.
    """

    def __init__(self, rows: int) -> None:
        fields = scaled_sum(rows).members
        carries = saved_carries(fields["partial_sum"].width)
        super().__init__(Factor, data.StructLayout({**fields, "live": 1, "carries": carries}))
        p, north, south = self.pipeline, self.north, self.south
        a, w = p.a, p.w

        distance = p.wire("distance", narrowed((north.scale - (a.exponent + w.exponent))[:-1]))
        negative, special = a.sign ^ w.sign, a.special | w.special
        zero = ~(a.nonzero & w.nonzero)
        p.stage(
            zero=zero | distance[-1],
            live=north.live,
            plus_inf=north.plus_inf | special & (zero | ~negative),
            minus_inf=north.minus_inf | special & (zero | negative),
        )
        p.gated(~zero, product=_product(a, w), shift=distance[:-1], negative=negative)
        p.gated(north.live, scale=north.scale)
        for field in "scale", "live", "plus_inf", "minus_inf":
            p.drive(south[field], getattr(p, field))

        # As in `TermAdder`: the half goes in as the carry, and inverting negates.
        aligned = Mux(p.zero, 0, p.product.shift_left(ALIGNED_WIDTH - PRODUCT_WIDTH) >> p.shift)
        term = p.wire("term", aligned ^ p.negative.replicate(1 + len(north.partial_sum)))
        total, saved = add_in_pieces(p, north.partial_sum, term[1:], Cat(term[0], north.carries))
        live = p.live
        p.stage()
        p.gated(live, partial_sum=total, carries=saved)
        p.drive(south.carries, p.carries)
        p.drive(south.partial_sum, p.partial_sum)


class GatedIeeePE(GatedPE):
    """south = north + a × w in fp32: one stage to multiply, and three to add."""

    hop = len(ADDER_STAGES)

    def __init__(self) -> None:
        super().__init__(Factor, data.StructLayout({"total": Fp32, "live": 1}))
        p, north = self.pipeline, self.north
        a, w = p.a, p.w

        zero = ~(a.nonzero & w.nonzero)
        p.stage(zero=zero, sign=a.sign ^ w.sign, special=a.special | w.special)
        p.gated(~zero, **normalised(p.wire("product", _product(a, w)), a.exponent + w.exponent))

        live = north.live | ~p.zero | p.special
        adder = p.part("adder", Retimed(Fp32Adder(), ADDER_STAGES), valid=live)
        p.drive(adder.io.x, Mux(north.live, north.total, 0))
        p.drive(adder.io.y, fp32_product(p))
        p.drive(self.south, Cat(adder.io.total, adder.done))

    @property
    def latency(self) -> int:
        return super().latency + self.hop


def take_unless_zero(m: Module, register: Any, x: Any) -> None:
    """Register a `Factor` or an `Exponent`. Of a zero, it takes only the flags."""
    m.d.sync += register.eq(x)
    with m.If(~x.nonzero):
        m.d.sync += register.exponent.eq(register.exponent)
        if isinstance(register, Factor):
            m.d.sync += register.significand[:-1].eq(register.significand[:-1])


def _product(a: Factor, w: Factor) -> Value:
    """Of the significands, with both leading ones taken for granted."""
    return Cat(a.significand[:-1], 1) * Cat(w.significand[:-1], 1)
