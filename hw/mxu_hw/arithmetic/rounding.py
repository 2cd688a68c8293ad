"""The last stages of a floating-point operation: normalise, round, and handle the range."""

from typing import Any

from amaranth import Cat, Const, Mux, Value
from amaranth.hdl import ShapeLike
from amaranth.lib.wiring import In, Out

from mxu_hw.adders import Adder, minus
from mxu_hw.arithmetic.chains import plus_either
from mxu_hw.arithmetic.formats import SPECIAL_EXPONENT, Bf16, Fp32, width
from mxu_hw.layout import pack
from mxu_hw.pipeline import Pipeline, Pipelined

_FRACTION_BITS, _EXPONENT_BITS = width(Fp32, "fraction"), width(Fp32, "exponent")
_DECIDING_BITS = _FRACTION_BITS + 2  # The leading one, the fraction and half an ulp.


def round_to_fp32(p: Pipeline, *, is_sum: bool = False, most_shift: int | None = None) -> None:
    """Add the stages that turn an integer with a scale into the fp32 `p.result`.

    The pipeline must hold:
        digits, negative: A number in two's complement, with two digits before its point.
        sticky: Something non-zero lies below the digits.
        exponent: The biased exponent that goes with that point.
        sign: Negate the number. Digits that are all zeros give +0 even so.
        special, nan: The result is Inf with that sign, whatever the digits; it is NaN.

    A negative number is never negated. It is normalised as it is, and inverted on the way; the 1
    that is then missing goes in with the rounding.

    `is_sum` leaves out what the sum of two fp32 values cannot need: it is exact if it is subnormal,
    and its exponent stops at that of Inf. `most_shift` promises that no more digits than that
    merely repeat the sign, unless all are zeros.
    """
    _normalise(p, most_shift or len(p.digits))

    # The last shift is inside the adder. The exponent is one short until the leading one is added.
    exponent, under = p.exponent[:_EXPONENT_BITS], p.exponent[-1]
    magnitudes = [Cat(p.window[1:], exponent), Cat(p.window[:-1], exponent)]
    increment = Cat(p.whole_ulp, Const(0, _FRACTION_BITS - 1), 1)
    if not is_sum:
        # One binade under the normal range, IEEE 754 rounds a bit higher up. The result is then
        # normal only if its fraction is all ones, so it is always rounded up: a place below the
        # others makes the carry.
        magnitudes, increment = [Cat(under, each) for each in magnitudes], Cat(1, increment)
    total = plus_either(p, "rounded", magnitudes, select=p.by_1, x=increment, carry=p.up)
    rounded = total[-_FRACTION_BITS - _EXPONENT_BITS :]
    overflow = ~p.zero & ~under & (exponent[1:].all() | p.exponent[_EXPONENT_BITS:-1].any())
    infinite = overflow if is_sum else overflow | p.special
    fraction = Mux(p.zero | under | infinite, 0, rounded[:_FRACTION_BITS])
    exponent = Mux(p.zero | under & ~p.exponent.all(), 0, rounded[_FRACTION_BITS:])
    p.stage(
        result=pack(
            Fp32,
            fraction=Cat(fraction[:-1], fraction[-1] | p.nan),
            exponent=exponent if is_sum else Mux(infinite, SPECIAL_EXPONENT, exponent),
            sign=p.sign & ~p.nan,
        )
    )


def _normalise(p: Pipeline, most_shift: int) -> None:
    """Add the stages that shift out leading sign digits, in steps of half the size each time.

    The last step is only decided: the fraction is the low bits of `p.window` if `p.by_1`, and
    otherwise its high bits. The true magnitude is a `p.whole_ulp` above that, or less than one,
    and then `p.up` says which way it rounds.
    """

    def leads(digits: Value, count: int) -> Value:
        return repeats_sign(digits[-count:], p.negative)

    def shifted(digits: Value, sticky: Value, step: int, taken: Value) -> tuple[Value, Value]:
        """What no later step can bring up among the deciding bits goes into `sticky`."""
        moved = Mux(taken, digits.shift_left(step)[: len(digits)], digits)
        digits, kept = p.wire(f"shifted_{step}", moved), _DECIDING_BITS + step - 1
        return digits[-kept:], sticky | digits[:-kept].any()

    coarse = [1 << bit for bit in range(4, most_shift.bit_length())]
    for step in reversed(coarse):
        taken = p.wire(f"takes_{step}", leads(p.digits, step))
        digits, sticky = shifted(p.digits, p.sticky, step, taken)
        values = {"digits": digits, "sticky": sticky, f"by_{step}": taken}
        if step == coarse[0]:  # Deciding the next step here evens out the stages.
            values["by_8"] = Mux(taken, leads(p.digits[:-step], 8), leads(p.digits, 8))
        p.stage(**values)

    digits, sticky = shifted(p.digits, p.sticky, 8, p.by_8)
    by_4 = p.wire("takes_4", leads(digits, 4))
    digits, sticky = shifted(digits, sticky, 4, by_4)
    p.stage(digits=digits, sticky=sticky, by_4=by_4)

    by_2 = p.wire("takes_2", leads(p.digits, 2))
    digits, sticky = shifted(p.digits, p.sticky, 2, by_2)
    window = digits[1:-1] ^ p.negative.replicate(_FRACTION_BITS + 1)
    by_1 = p.wire("takes_1", leads(digits, 1))
    digits, sticky = shifted(digits, sticky, 1, by_1)
    zero = leads(p.digits, 4)
    shift = Cat(by_1, by_2, p.by_4, p.by_8, *(getattr(p, f"by_{step}") for step in coarse))
    half, odd = digits[0], digits[1] ^ p.negative
    exponent = p.exponent | Const(0, (p.exponent - shift).shape())
    p.stage(
        window=window,
        by_1=by_1,
        up=Mux(sticky, half ^ p.negative, half & odd),
        whole_ulp=p.negative & ~(half | sticky),
        exponent=minus(p, "exponent", exponent, shift),
        sign=Mux(p.special, p.sign, (p.sign ^ p.negative) & ~zero),
        zero=zero,
    )


def repeats_sign(digits: Value, negative: Value) -> Value:
    """Whether these leading digits of a number in two's complement are all copies of its sign."""
    return ~(digits ^ negative.replicate(len(digits))).any()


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


class Bf16Rounder(Pipelined):
    """`y` is `x`, `latency` cycles later; with `enable`, rounded to the nearest bf16, ties to even.

    It takes a value every cycle and never stalls.

    `x` must be as `round_to_fp32` gives it. Zero, Inf and the canonical NaN have nothing to round,
    and a carry out of the fraction is right even when it makes Inf, so there is no special case.
    """

    def __init__(self) -> None:
        super().__init__({"x": In(Fp32), "enable": In(1), "y": Out(Fp32)})
        self.pipeline = p = Pipeline()

        low, high = self.x.magnitude[: -width(Bf16) + 1], self.x.magnitude[-width(Bf16) + 1 :]
        # Half an ulp rounds up if any of these is set. Ones added to them make the carry an OR.
        beyond = Cat(low[:-1], high[0])
        any_four = Cat(beyond[n : n + 4].any() for n in range(0, len(beyond), 4))
        digits, ones = Cat(any_four, self.enable & low[-1], high), (1 << len(any_four)) - 1
        rounded = p.part("increment", Adder(len(digits)), x=digits, y=ones).total[-len(high) :]
        p.stage(y=Cat(Mux(self.enable, 0, low), rounded, self.x.sign))
        p.drive(self.y, p.y)
