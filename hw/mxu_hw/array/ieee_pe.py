"""The textbook PE, with a whole fp32 adder inside."""

from typing import Any

from amaranth import Cat, Const, Mux, Value

from mxu_hw.adders import plus
from mxu_hw.arithmetic.adder import Fp32Adder
from mxu_hw.arithmetic.formats import BIAS, SPECIAL_EXPONENT, Factor, Fp32, width
from mxu_hw.arithmetic.rounding import compose
from mxu_hw.array.pe import PE
from mxu_hw.multiplier import Multiplier
from mxu_hw.pipeline import Pipeline


class IeeePE(PE):
    """south = north + a × w in fp32. The product is exact unless it overflows or flushes.

    It takes an activation every cycle and never stalls. `south` follows `north` by the latency of
    its adder.
    """

    def __init__(self) -> None:
        super().__init__(Factor, Fp32)
        p = self.pipeline

        a, w = p.a.significand, p.w.significand
        multiplier = p.part("multiplier", Multiplier(len(a), len(w)), x=a, y=w)
        p.stage(
            exponent=plus(p, "exponents", p.a.exponent, p.w.exponent),
            sign=p.a.sign ^ p.w.sign,
            special=p.a.special | p.w.special,
            zero=~(p.a.nonzero & p.w.nonzero),
        )
        p.wait_until(multiplier.latency)

        p.stage(**normalised(multiplier.product, p.exponent))
        p.stage(product=fp32_product(p))
        adder = p.part("adder", Fp32Adder(), x=self.north, y=p.product)
        p.drive(self.south, adder.total)
        self.hop = adder.latency

    @property
    def latency(self) -> int:
        return super().latency + self.hop


def normalised(product: Value, exponent: Value) -> dict[str, Value]:
    """The `fraction` and `exponent` of a product of significands and a sum of exponents."""
    carry = product[-1]  # The product of the significands is 2 or more.
    return {
        "fraction": Mux(carry, product[:-1], product[:-2].shift_left(1)),
        "exponent": exponent + Mux(carry, 1 - BIAS, -BIAS),
    }


def fp32_product(p: Pipeline) -> Any:
    """From a pipeline that holds what `normalised` gives, and `sign`, `zero` and `special`."""
    padding = Const(0, width(Fp32, "fraction") - len(p.fraction))
    return compose(
        Fp32,
        p.sign,
        Cat(padding, p.fraction, p.exponent),
        zero=p.zero | (p.exponent <= 0),
        special=p.special | ~p.zero & (p.exponent >= SPECIAL_EXPONENT),
        nan=p.special & p.zero,
    )
