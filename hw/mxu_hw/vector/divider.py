"""Correctly rounded quotients and roots: an estimate, its exact remainder, and three more bits.

With significands a and b, the rest of the lane estimates a / b as a × reciprocal(b). It estimates
√a as a × rsqrt(a), or for an odd exponent, √(a / 2) as a × rsqrt(2a). Each lies between 1/2 and 2.
"""

from typing import Any

from amaranth import Cat, Const, Mux, Value
from amaranth.lib.wiring import In, Out

from mxu.spec.vector.tables import MAGNITUDE_BITS
from mxu_hw.arithmetic.chains import plus_either
from mxu_hw.arithmetic.formats import BIAS, Fp32, width
from mxu_hw.arithmetic.integers import multiplied
from mxu_hw.layout import pack
from mxu_hw.multiplier import Multiplier
from mxu_hw.pipeline import Pipeline, Pipelined
from mxu_hw.vector.controls import Controls
from mxu_hw.vector.multiplier import LIMB, left_aligned
from mxu_hw.vector.rounder import Tag, Unrounded

GUESS_FRACTION_BITS = 22
"""An estimate is within half of this last place, so rounded to it, it is off by less than one."""

_FRACTION_BITS = width(Fp32, "fraction")
_STEPS = _FRACTION_BITS + 2 - GUESS_FRACTION_BITS  # To reach half an ulp of a result below 1.
_REMAINDER_BITS = _FRACTION_BITS + 2  # It is signed, and no larger than a significand.
_UPPER = _REMAINDER_BITS - LIMB
_END = _UPPER - 1  # The digits of a significand above its first limb.


class LaneDivider(Pipelined):
    """`y` is a / b, or √a for SQRT, `latency` cycles after them. `b` must be +0 for SQRT.

    It gives a's `fraction` back `to_factor` cycles after `a`, to be multiplied by the curve, and
    takes that product as its `estimate` `to_estimate` cycles after `a`. It takes a pair every cycle
    and never stalls.
    """

    def __init__(self, to_factor: int, to_estimate: int) -> None:
        super().__init__(
            {
                "controls": In(Controls),
                "a": In(Fp32),
                "b": In(Fp32),
                "fraction": Out(_FRACTION_BITS),
                "estimate": In(MAGNITUDE_BITS),
                "y": Out(Unrounded),
            }
        )
        a, b, root = self.a, self.b, self.controls.sqrt
        self.pipeline = p = Pipeline(a=a.fraction, b=b.fraction, halved=~a.exponent[0])
        p.stage(tag=_tag(a, b, root))
        for name, needed in ("a", to_factor), ("b", to_estimate), ("tag", to_estimate):
            p.park(name, needed)
        p.wait_until(to_factor)
        p.drive(self.fraction, p.a)
        p.wait_until(to_estimate)

        halves = self.estimate[-(2 + GUESS_FRACTION_BITS + 1) :]
        p.stage(guess=(halves + 1)[1 : len(halves)])

        # The remainder is small, so only the low bits of its two terms are worked out.
        x, w = p.guess, p.wire("w", Mux(root, p.guess, Cat(p.b, 1)))
        multiplied_at = p.depth + Multiplier.latency
        low = multiplied(p, "low", x[:LIMB], w[:LIMB])[:_REMAINDER_BITS]
        # Each factor's top digits are paired with its lowest, and far enough from them that the
        # middle of one product is the sum of both cross terms. All that it lacks is `top_bit`.
        x_ends, w_ends = (Cat(v[:_END], Const(0, _END), v[LIMB:]) for v in (x, w))
        cross = multiplied(p, "cross", x_ends, w_ends)[2 * _END :][:_UPPER]
        p.stage(top_bit=x[_END] & w[LIMB] ^ x[LIMB] & w[_END])
        radicand = p.a.shift_left(2 * GUESS_FRACTION_BITS - _FRACTION_BITS) >> p.halved
        target = Mux(root, radicand, p.a.shift_left(GUESS_FRACTION_BITS))[LIMB:][:_UPPER]
        p.stage(target=target ^ p.top_bit.shift_left(_END))
        p.wait_until(multiplied_at)
        p.stage(low=low, upper=(p.target - cross)[:_UPPER])
        p.stage(remainder=(p.upper.shift_left(LIMB) - p.low)[:_REMAINDER_BITS])

        # From here on, `digits` are those of the true result, cut short.
        digits = p.wire("digits", (p.guess - p.remainder[-1])[: 1 + GUESS_FRACTION_BITS])
        divisor = p.wire("divisor", Mux(root, Cat(0, digits), Cat(p.b, 1)))
        p.stage(digits=digits, divisor=divisor, inverted=~divisor)
        digits = p.digits
        divisor, inverted = p.divisor, p.inverted

        # Non-restoring steps. A remainder is negative if the last bit that was tried is too much.
        for step in range(_STEPS):
            negative = p.remainder[-1]
            # For a root, `divisor` is twice the digits d: this adds 4d + 3, or takes away 4d + 1.
            plus = Cat(root, divisor[0] | root, divisor[1:], 0)
            minus = Cat(~root, inverted, 1)
            shifted = p.remainder.shift_left(2)[: len(plus)]
            remainder = plus_either(
                p, f"step_{step}", [minus, plus], select=negative, x=shifted, carry=~negative
            )
            p.stage(remainder=remainder, digits=digits, divisor=divisor, inverted=inverted)
            bit = ~p.remainder[-1]
            digits = Cat(bit, p.digits)
            divisor = Cat(0, p.divisor[0] | root & bit, p.divisor[1:])
            inverted = Cat(1, p.inverted[0] & ~(root & bit), p.inverted[1:])

        # No quotient or root is just halfway between two neighbours, so a sticky 1 is never wrong.
        sticky = left_aligned(Cat(1, digits, Const(0, 1)), MAGNITUDE_BITS)
        p.drive(self.y, pack(Unrounded, digits=sticky, tag=p.tag))


def _tag(a: Fp32, b: Fp32, root: Value) -> Any:
    undefined = Mux(root, a.sign & ~a.is_zero, a.is_zero & b.is_zero | a.is_special & b.is_special)
    nan = a.is_nan | b.is_nan | undefined
    return pack(
        Tag,
        exponent=Mux(root, (a.exponent + BIAS + 1) >> 1, a.exponent + BIAS - b.exponent),
        sign=a.sign ^ b.sign,
        zero=a.is_zero | b.is_special,
        special=nan | a.is_special | ~root & b.is_zero,
        nan=nan,
    )
