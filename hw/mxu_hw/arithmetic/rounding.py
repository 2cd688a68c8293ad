"""The last stages of a floating-point operation: normalise, round, and handle the range."""

from typing import Any

from amaranth import Cat, Mux, Value
from amaranth.hdl import ShapeLike, ValueLike
from amaranth.lib.wiring import In, Out

from mxu_hw.arithmetic.formats import SPECIAL_EXPONENT, Bf16, Fp32, width
from mxu_hw.layout import pack
from mxu_hw.pipeline import Pipeline, Pipelined


def round_to_fp32(p: Pipeline) -> None:
    """Add the three stages that turn an integer with a scale into the fp32 `p.result`.

    The pipeline must hold:
        magnitude: An unsigned integer. Its lowest bit may be a sticky bit.
        exponent: The biased exponent that the result has if the magnitude's top bit is set.
        sign, zero_sign: The result's sign, and its sign if the magnitude is 0.
        special, nan: The result is Inf or NaN whatever the magnitude; it is NaN.
    """
    shift, zero = _leading_zeros(p.magnitude)
    p.stage(shift=shift, zero=zero)

    p.stage(
        normal=(p.magnitude << p.shift)[: len(p.magnitude) - 1],  # The leading one is implied.
        exponent=p.exponent - p.shift,
        sign=Mux(p.zero & ~p.special, p.zero_sign, p.sign),
    )
    round_normalised(p)


def round_normalised(p: Pipeline) -> None:
    """Add the stage that rounds `p.normal`, the bits after a leading one, to the fp32 `p.result`.

    The pipeline must also hold the result's biased `exponent`, `sign`, `zero`, `special` and `nan`.
    """
    kept = width(Fp32, "fraction")
    fraction, half, below = p.normal[-kept:], p.normal[-kept - 1], p.normal[: -kept - 1]
    # One binade under the normal range, IEEE 754 rounds a bit higher up. The result is then normal
    # only if this fraction is all ones, and incrementing it carries into the exponent.
    barely_under = p.wire("barely_under", p.exponent == 0)
    up = p.wire("round_up", half & (below.any() | fraction[0]) | barely_under)
    p.stage(
        result=compose(
            Fp32,
            p.sign,
            Cat(fraction, p.exponent[: width(Fp32, "exponent")]) + up,
            zero=p.zero | (p.exponent < 0) | barely_under & ~fraction.all(),
            special=p.special | ~p.zero & (p.exponent >= SPECIAL_EXPONENT),
            nan=p.nan,
        )
    )


def compose(
    shape: ShapeLike, sign: Value, magnitude: Value, *, zero: Value, special: Value, nan: Value
) -> Any:
    """A bf16 or fp32 value. `nan` implies `special`, which overrides `zero`."""
    bits = width(shape, "fraction")
    fraction = Mux(zero | special, 0, magnitude[:bits])
    return pack(
        shape,
        fraction=Cat(fraction[:-1], fraction[-1] | nan),
        exponent=Mux(special, SPECIAL_EXPONENT, Mux(zero, 0, magnitude[bits:])),
        sign=sign & ~nan,
    )


def _leading_zeros(value: Value) -> tuple[ValueLike, Value]:
    """How many zeros lead `value`, and whether it is all zeros, by a tree of halves."""
    if len(value) == 1:
        return Cat(), ~value
    low_width = len(value) - (1 << (len(value) - 1).bit_length() - 1)
    high_count, high_zero = _leading_zeros(value[low_width:])
    low_count, low_zero = _leading_zeros(value[:low_width])
    count = Cat(Mux(high_zero, low_count, high_count), high_zero) if len(high_count) else high_zero
    return count, high_zero & low_zero


class Bf16Rounder(Pipelined):
    """`y` is `x` rounded to the nearest bf16, ties to even, `latency` cycles later."""

    def __init__(self) -> None:
        super().__init__({"x": In(Fp32), "y": Out(Bf16)})
        self.pipeline = p = Pipeline(x=self.x)

        dropped = width(Fp32) - width(Bf16)
        kept, half, below = (
            p.x.magnitude[dropped:],
            p.x.magnitude[dropped - 1],
            p.x.magnitude[: dropped - 1],
        )
        up = half & (below.any() | kept[0])
        # A carry out of the fraction is right as it stands, even when it makes Inf.
        p.stage(
            rounded=Bf16(Cat((kept + up)[: len(kept)], p.x.sign)),
            special=p.x.is_special,
            nan=p.x.is_nan,
        )

        y = p.rounded
        p.stage(y=compose(Bf16, y.sign, y.magnitude, zero=y.is_zero, special=p.special, nan=p.nan))
        p.drive(self.y, p.y)
