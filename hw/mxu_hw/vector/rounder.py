"""The back end that every operation shares: normalise, round to fp32, and perhaps on to bf16."""

from amaranth import Cat, Const, Mux, Value, signed
from amaranth.lib import data
from amaranth.lib.wiring import In, Out

from mxu._vector.tables import MAGNITUDE_BITS
from mxu_hw.arithmetic.formats import Bf16, Fp32, width
from mxu_hw.arithmetic.rounding import round_normalised
from mxu_hw.pipeline import Pipeline, Pipelined

_DECIDING_BITS = width(Fp32, "fraction") + 2  # The leading one, the fraction and half an ulp.


class Tag(data.Struct):
    """All of a result but its digits.

    `nan` implies `special`, which means Inf otherwise, and which overrides `zero`. `zero_sign` is
    the sign if `zero` is set or the digits turn out to be 0.
    """

    exponent: signed(10)
    sign: 1
    zero_sign: 1
    zero: 1
    special: 1
    nan: 1


class Unrounded(data.Struct):
    """The magnitude has two bits before its point, and the tag's exponent is biased."""

    magnitude: MAGNITUDE_BITS
    tag: Tag


class LaneRounder(Pipelined):
    """`y` is `x` rounded to fp32, `latency` cycles later; and again to bf16 if `to_bf16`."""

    def __init__(self) -> None:
        super().__init__({"to_bf16": In(1), "x": In(Unrounded), "y": Out(Fp32)})
        self.pipeline = p = Pipeline()

        p.stage(digits=self.x.magnitude, tag=self.x.tag, sticky=Const(0))

        # Shifting in coarse steps first lets each stage fold what cannot matter into `sticky`.
        digits, shift, sticky = _normalise(p, 16)
        p.stage(digits=digits, sticky=sticky, shift=shift, exponent=p.tag.exponent + 1)

        digits, shift, sticky = _normalise(p, 4)
        p.stage(digits=digits, sticky=sticky, shift=Cat(shift, p.shift))

        digits, shift, sticky = _normalise(p, 1)
        zero = p.wire("zero", p.tag.zero | ~p.digits[-4:].any())
        p.stage(
            normal=Cat(sticky, digits[:-1]),
            exponent=(p.exponent - Cat(shift, p.shift))[: len(p.tag.exponent)].as_signed(),
            sign=Mux(zero & ~p.tag.special, p.tag.zero_sign, p.tag.sign),
            zero=zero,
            special=p.tag.special,
            nan=p.tag.nan,
        )

        round_normalised(p)

        # Zero, Inf and the canonical NaN have nothing to round, so there is no special case.
        bits = p.result.as_value()
        low, high = bits[: -width(Bf16)], bits[-width(Bf16) :]
        up = self.to_bf16 & low[-1] & (low[:-1].any() | high[0])
        p.stage(y=Cat(Mux(self.to_bf16, 0, low), (high + up)[: len(high)]))
        p.drive(self.y, p.y)


def _normalise(p: Pipeline, step: int) -> tuple[Value, Value, Value]:
    """Shift up to three steps of leading zeros out of `p.digits`.

    Returns the digits that can still decide the result, the steps taken, and the new sticky bit.
    """
    digits, steps = p.digits, Const(0, 2)
    for n in range(1, min(4, len(digits) // step)):
        steps = Mux(digits[-n * step :].any(), steps, n)
    steps = p.wire(f"steps_of_{step}", steps)
    for bit in 1, 0:
        digits = Mux(steps[bit], digits.shift_left(step << bit)[: len(digits)], digits)
        digits = p.wire(f"shifted_{step << bit}", digits)
    kept = _DECIDING_BITS + step - 1
    return digits[-kept:], steps, p.sticky | digits[:-kept].any()
