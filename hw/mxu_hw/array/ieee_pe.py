"""The textbook PE, with a whole fp32 adder inside."""

from amaranth import Cat, Const, Module, Mux

from mxu_hw.arithmetic.adder import Fp32Adder
from mxu_hw.arithmetic.formats import BIAS, SPECIAL_EXPONENT, Factor, Fp32, width
from mxu_hw.arithmetic.rounding import compose
from mxu_hw.array.pe import PE
from mxu_hw.block import add


class IeeePE(PE):
    """south = north + a × w in fp32. The product is exact unless it overflows or flushes."""

    def __init__(self) -> None:
        super().__init__(Factor, Fp32)
        self._adder = Fp32Adder()
        self.hop = self._adder.latency
        p = self.pipeline

        p.stage(
            product=p.a.significand * p.w.significand,
            exponent=p.a.exponent + p.w.exponent,
            sign=p.a.sign ^ p.w.sign,
            special=p.a.special | p.w.special,
            zero=~(p.a.nonzero & p.w.nonzero),
        )

        carry = p.product[-1]  # The product of the significands is 2 or more.
        p.stage(
            fraction=Mux(carry, p.product[:-1], p.product[:-2].shift_left(1)),
            exponent=p.exponent + Mux(carry, 1 - BIAS, -BIAS),
        )

        padding = Const(0, width(Fp32, "fraction") - len(p.fraction))
        p.stage(
            product=compose(
                Fp32,
                p.sign,
                Cat(padding, p.fraction, p.exponent),
                zero=p.zero | (p.exponent <= 0),
                special=p.special | ~p.zero & (p.exponent >= SPECIAL_EXPONENT),
                nan=p.special & p.zero,
            )
        )
        p.drive(self._adder.x, self.north)
        p.drive(self._adder.y, p.product)
        p.drive(self.south, self._adder.total)

    @property
    def latency(self) -> int:
        return super().latency + self.hop

    def build(self, m: Module) -> None:
        super().build(m)
        add(m, "adder", self._adder)
