"""The fp32 adder, used by the accumulators and by every `ieee` PE."""

from collections.abc import Iterable

from amaranth import Cat, Const, Mux, Value
from amaranth.lib.wiring import In, Out

from mxu_hw.adders import minus
from mxu_hw.arithmetic.chains import plus_either
from mxu_hw.arithmetic.formats import Fp32
from mxu_hw.arithmetic.rounding import round_to_fp32
from mxu_hw.pipeline import Pipeline, Pipelined

_GUARD_BITS = 2  # With a sticky bit below them, enough to round any sum correctly.
_DISTANCE_BITS = 5  # What lies further below cannot change a rounding to nearest.


class Fp32Adder(Pipelined):
    """`total` is `x + y` as IEEE 754 rounds it, `latency` cycles later. Subnormals flush.

    It takes a pair every cycle and never stalls.

    Only the exponents are compared. If they are equal the difference may be negative, which costs
    the rounding stages less than a comparison of the fractions would.
    """

    def __init__(self) -> None:
        super().__init__({"x": In(Fp32), "y": In(Fp32), "total": Out(Fp32)})
        self.pipeline = p = Pipeline()
        x, y = self.x, self.y

        # The ones' complement of a negative difference is one short, so x starts one place down.
        difference = minus(p, "difference", Cat(x.exponent, 0), y.exponent)
        y_is_larger, subtract = difference[-1], x.sign ^ y.sign
        distance = difference[:-1] ^ y_is_larger.replicate(len(x.exponent))
        p.stage(
            large=Mux(y_is_larger, y.fraction, x.fraction),
            small=Mux(y_is_larger, Cat(x.fraction, 1, 0), Cat(0, y.fraction, 1)),
            distance=distance[:_DISTANCE_BITS],
            # The larger one goes through as it is. Its exponent alone will make it 0 or Inf.
            alone=distance[_DISTANCE_BITS:].any() | x.is_zero | y.is_zero,
            special=x.is_special | y.is_special,
            exponent=Mux(y_is_larger, y.exponent, x.exponent),
            sign=Mux(y_is_larger, y.sign, x.sign & (y.sign | ~x.is_zero)),
            subtract=subtract,
            nan=x.is_nan | y.is_nan | x.is_special & y.is_special & subtract,
        )

        small, alone = p.small.shift_left(_GUARD_BITS - 1), p.alone | p.special
        aligned, sticky = align(p, small, Const(0), range(1, _DISTANCE_BITS))
        addend = Cat(aligned, 0) ^ p.subtract.replicate(len(aligned) + 1)
        p.stage(addend=Mux(alone, 0, addend), exact=alone | ~sticky)

        # The last level of the shifter is inside the adder. Two places below the sum stop the
        # carry of a negation if anything has fallen off, before that level or in it.
        by_one, inverted = p.distance[0], p.addend[-1]
        addends = [
            Cat(p.exact, inverted, p.addend, inverted),
            Cat(p.exact, p.addend, inverted, inverted),
        ]
        large = Cat(p.large, 1).shift_left(_GUARD_BITS + 2)
        total = plus_either(p, "sum", addends, select=by_one, x=large, carry=inverted)[2:]
        sticky = ~p.exact | by_one & (p.addend[0] ^ inverted)
        p.stage(digits=total[:-1], negative=total[-1], sticky=sticky)

        round_to_fp32(p, is_sum=True)
        p.drive(self.total, p.result)


def align(p: Pipeline, value: Value, sticky: Value, bits: Iterable[int]) -> tuple[Value, Value]:
    """Shift right by these bits of `p.distance`, noting in `sticky` whether anything fell off."""
    for bit in sorted(bits, reverse=True):
        step, taken = 1 << bit, p.distance[bit]
        sticky |= taken & value[:step].any()
        value = p.wire(f"aligned_{step}", Mux(taken, value.shift_right(step), value))
    return value, sticky
