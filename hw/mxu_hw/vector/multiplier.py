"""A lane's wide multiplier, which serves MULTIPLY and multiplies each curve by its factor."""

from typing import Any

from amaranth import Cat, Const, Mux, Value
from amaranth.lib.wiring import In, Out

from mxu.spec.vector.tables import LOG_FRACTION_BITS, MAGNITUDE_BITS
from mxu_hw.arithmetic.formats import BIAS, Fp32
from mxu_hw.arithmetic.integers import multiplied
from mxu_hw.layout import pack
from mxu_hw.multiplier import Multiplier
from mxu_hw.pipeline import Pipeline, Pipelined
from mxu_hw.vector.controls import Controls
from mxu_hw.vector.functions import Factors
from mxu_hw.vector.rounder import Tag, Unrounded

LIMB = 18  # The width of an FPGA's multiplier.


class LaneMultiplier(Pipelined):
    """`y` is `a * b` for MULTIPLY, and otherwise what `factors` ask, `latency` cycles later.

    It takes a pair every cycle and never stalls. The result is not yet rounded.
    """

    def __init__(self) -> None:
        super().__init__(
            {
                "controls": In(Controls),
                "a": In(Fp32),
                "b": In(Fp32),
                "factors": In(Factors),
                "y": Out(Unrounded),
            }
        )
        a, b, factors, multiply = self.a, self.b, self.factors, self.controls.multiply
        self.pipeline = p = Pipeline(base=factors.base, subtract=factors.subtract)

        x = Mux(multiply, left_aligned(Cat(a.fraction, 1), len(factors.factor)), factors.factor)
        w = Mux(multiply, left_aligned(Cat(b.fraction, 1), len(factors.curve)), factors.curve)
        x, w = p.wire("x", x), p.wire("w", w)
        low, low_by_high, high_by_low, high = (
            multiplied(p, f"limbs_{i}_{j}", x_limb, w_limb)
            for i, x_limb in enumerate([x[:LIMB], x[LIMB:]])
            for j, w_limb in enumerate([w[:LIMB], w[LIMB:]])
        )
        p.stage(
            tag=Tag(Mux(multiply, _product_tag(a, b), factors.tag)),
            has_base=~multiply & factors.has_base,
        )
        p.wait_until(Multiplier.latency)

        p.stage(outer=Cat(low, high), inner=low_by_high + high_by_low)

        product = Cat(p.outer[:LIMB], p.outer[LIMB:] + p.inner)[: len(x) + len(w)]
        p.stage(product=product[-MAGNITUDE_BITS:])

        # The term is truncated, so its ones' complement is as near to its negative as can be.
        term = Cat(p.product[-LOG_FRACTION_BITS:], Const(0, len(p.base) - LOG_FRACTION_BITS))
        total = (p.base + (term ^ p.subtract.replicate(len(term))))[: len(term)]
        # Clearing a register costs no gates, and an OR is then smaller than a multiplexer.
        p.stage(total=Mux(p.has_base, total, 0), product=Mux(p.has_base, 0, p.product))

        digits = left_aligned(p.total, MAGNITUDE_BITS) | p.product
        p.drive(self.y, pack(Unrounded, digits=digits, tag=p.tag))


def left_aligned(value: Value, bits: int) -> Value:
    return value.shift_left(bits - len(value))


def _product_tag(a: Fp32, b: Fp32) -> Any:
    sign, zero, special = a.sign ^ b.sign, a.is_zero | b.is_zero, a.is_special | b.is_special
    return pack(
        Tag,
        exponent=a.exponent + b.exponent - BIAS,
        sign=sign,
        zero=zero,
        special=special,
        nan=a.is_nan | b.is_nan | zero & special,
    )
