"""The fp32 adder, used by the accumulators and by every `ieee` PE."""

from amaranth import Cat, Const, Mux, Value
from amaranth.lib.wiring import In, Out

from mxu_hw.arithmetic.formats import Fp32
from mxu_hw.arithmetic.rounding import round_to_fp32
from mxu_hw.pipeline import Pipeline, Pipelined

_GUARD_BITS = 2  # With a sticky bit below them, enough to round any sum correctly.


class Fp32Adder(Pipelined):
    """`total` is `x + y` as IEEE 754 rounds it, `latency` cycles later. Subnormals flush."""

    def __init__(self) -> None:
        super().__init__({"x": In(Fp32), "y": In(Fp32), "total": Out(Fp32)})
        self.pipeline = p = Pipeline()
        x, y = self.x, self.y

        subtract = p.wire("subtract", x.sign ^ y.sign)
        p.stage(
            x=x,
            y=y,
            x_significand=_significand(x),
            y_significand=_significand(y),
            y_is_larger=y.magnitude > x.magnitude,
            difference=(x.exponent - y.exponent),
            subtract=subtract,
            special=x.is_special | y.is_special,
            nan=x.is_nan | y.is_nan | x.is_special & y.is_special & subtract,
        )

        # Order the operands, so that a subtraction never goes negative.
        distance = p.wire("distance", abs(p.difference))
        shift_width = (len(p.x_significand) + _GUARD_BITS).bit_length()
        p.stage(
            large=Mux(p.y_is_larger, p.y_significand, p.x_significand),
            small=Mux(p.y_is_larger, p.x_significand, p.y_significand),
            distance=distance[:shift_width] | distance[shift_width:].any().replicate(shift_width),
            exponent=Mux(p.y_is_larger, p.y.exponent, p.x.exponent),
            sign=Mux(p.y_is_larger, p.y.sign, p.x.sign),
        )

        # Align the smaller one, and remember whether anything fell off its end.
        aligned, sticky = Cat(Const(0, _GUARD_BITS), p.small), Const(0)
        for bit in reversed(range(shift_width)):
            step, taken = 1 << bit, p.distance[bit]
            sticky |= taken & aligned[:step].any()
            aligned = p.wire(f"aligned_{step}", Mux(taken, aligned.shift_right(step), aligned))
        addend = Cat(sticky, aligned, Const(0, 1))
        p.stage(addend=addend ^ p.subtract.replicate(len(addend)))

        p.stage(
            magnitude=add_with_carry(p.large.shift_left(_GUARD_BITS + 1), p.addend, p.subtract),
            exponent=p.exponent + 1,  # The magnitude's top bit is the carry.
            zero_sign=p.sign & ~p.subtract,
        )

        round_to_fp32(p)
        p.drive(self.total, p.result)


def add_with_carry(x: Value, y: Value, carry: Value) -> Value:
    """`x + y + carry`, as wide as `y`, written so that synthesis makes one carry chain of it."""
    return (Cat(1, x) + Cat(carry, y))[1 : len(y) + 1]


def _significand(x: Fp32) -> Value:
    return Mux(x.is_zero, 0, Cat(x.fraction, 1))
