"""The back end that every operation shares: normalise, round to fp32, and perhaps on to bf16."""

from amaranth import Cat, Const, Mux, signed
from amaranth.lib import data
from amaranth.lib.wiring import In, Out

from mxu.spec.vector.tables import MAGNITUDE_BITS
from mxu_hw.arithmetic.formats import Fp32
from mxu_hw.arithmetic.rounding import Bf16Rounder, round_to_fp32
from mxu_hw.pipeline import Pipeline, Pipelined

MOST_SHIFT = 31
"""The leading copies of the sign that can be shifted out. A row sum has more, and drops some."""


class Tag(data.Struct):
    """All of a result but its digits.

    `nan` implies `special`, which means Inf otherwise, and which overrides `zero`. Digits that
    turn out to be 0 give +0, whatever the sign.
    """

    exponent: signed(10)
    sign: 1
    zero: 1
    special: 1
    nan: 1


class Unrounded(data.Struct):
    """The digits have two bits before their point, and the tag's exponent is biased.

    A row sum alone can be `negative`, and is then in two's complement.
    """

    digits: MAGNITUDE_BITS
    negative: 1
    tag: Tag


class LaneRounder(Pipelined):
    """`y` is `x` rounded to fp32, `latency` cycles later; and again to bf16 if `to_bf16`.

    It takes a value every cycle and never stalls. Overflow gives Inf, and subnormals flush.
    """

    def __init__(self, row_sums: bool) -> None:
        self.variant = "signed" if row_sums else ""
        super().__init__({"to_bf16": In(1), "x": In(Unrounded), "y": Out(Fp32)})
        self.pipeline = p = Pipeline(sticky=Const(0))

        tag = self.x.tag
        p.stage(
            digits=self.x.digits,
            negative=self.x.negative & row_sums,
            # A very low exponent makes a zero of any digits.
            exponent=Cat(tag.exponent[:-2], Mux(tag.zero, 0b10, tag.exponent[-2:])).as_signed(),
            sign=tag.sign,
            special=tag.special,
            nan=tag.nan,
        )
        round_to_fp32(p, most_shift=MOST_SHIFT)

        narrower = p.part("narrower", Bf16Rounder(), x=p.result, enable=self.to_bf16)
        p.wait_until(p.depth + narrower.latency)
        p.drive(self.y, narrower.y)
