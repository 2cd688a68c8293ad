"""How numbers are laid out in wires."""

from typing import Any

from amaranth import Cat, Mux, Value
from amaranth.lib import data

from mxu_hw.layout import pack

BIAS = 127
SPECIAL_EXPONENT = 255


class _Float:
    """What bf16 and fp32 share. A subnormal counts as zero."""

    fraction: Value
    exponent: Value
    sign: Value

    @property
    def is_zero(self) -> Value:
        return self.exponent == 0

    @property
    def is_special(self) -> Value:
        """Inf or NaN."""
        return self.exponent == SPECIAL_EXPONENT

    @property
    def is_nan(self) -> Value:
        return self.is_special & self.fraction.any()

    @property
    def magnitude(self) -> Value:
        """An integer that orders numbers as their absolute values do."""
        return Cat(self.fraction, self.exponent)


class Bf16(_Float, data.Struct):
    """bfloat16: the upper half of an fp32 value."""

    fraction: 7
    exponent: 8
    sign: 1


class Fp32(_Float, data.Struct):
    """IEEE 754's binary32."""

    fraction: 23
    exponent: 8
    sign: 1


class Factor(data.Struct):
    """A bf16 value as a multiplying PE wants it, classified once at the edge of the array.

    The significand has its leading one. It is 0 for a zero and also for NaN, which makes NaN look
    like Inf times zero: one rule then finds every product that is NaN.
    """

    significand: 8
    exponent: 8
    sign: 1
    special: 1

    @classmethod
    def of(cls, x: Bf16) -> Any:
        return pack(
            cls,
            significand=Mux(x.is_zero | x.is_nan, 0, Cat(x.fraction, 1)),
            exponent=x.exponent,
            sign=x.sign,
            special=x.is_special,
        )

    @property
    def nonzero(self) -> Value:
        return self.significand[-1]


class Exponent(data.Struct):
    """All of a bf16 value that matters to the scale of a product."""

    exponent: 8
    nonzero: 1

    @classmethod
    def of(cls, x: Bf16) -> Any:
        return pack(cls, exponent=x.exponent, nonzero=~x.is_zero)


def lanes(shape: Any, count: int) -> data.ArrayLayout:
    """A row of numbers as bit patterns, with lane 0 in the lowest bits."""
    return data.ArrayLayout(width(shape), count)


def width(shape: Any, field: str | None = None) -> int:
    """The bits in a layout, or in one of its fields."""
    layout = data.Layout.cast(shape)
    return int(layout.size if field is None else layout[field].width)


PRODUCT_WIDTH = 2 * width(Factor, "significand")
PRODUCT_FRACTION_BITS = 2 * width(Bf16, "fraction")
EXPONENT_SUM_WIDTH = width(Bf16, "exponent") + 1
