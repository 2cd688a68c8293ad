"""exp, log, reciprocal and rsqrt, each brought to the form `factor * curve`, plus more for log.

`mxu._vector.tables` describes the curves, and `mxu._vector.functions` is the model.
"""

import functools
from typing import Any

from amaranth import Cat, Const, Module, Mux, Value, signed
from amaranth.lib import data
from amaranth.lib.wiring import In, Out

from mxu._vector import tables
from mxu._vector.tables import (
    CURVE_FRACTION_BITS,
    EXP_SCALE,
    FACTOR_FRACTION_BITS,
    FUNCTIONS,
    LOG_FRACTION_BITS,
    OFFSET_BITS,
    POSITION_BITS,
    SLOPE_GUARD_BITS,
)
from mxu_hw.arithmetic.formats import BIAS, Fp32, width
from mxu_hw.block import add
from mxu_hw.layout import pack
from mxu_hw.pipeline import Pipeline, Pipelined
from mxu_hw.vector.adder import TERM_WIDTH
from mxu_hw.vector.controls import Controls
from mxu_hw.vector.rom import Rom
from mxu_hw.vector.rounder import Tag

_LOG_INTEGER_BITS = 7  # No fp32 value has a logarithm beyond ±89.


class Factors(data.Struct):
    """Two numbers below 2 to multiply, and what becomes of their product.

    With `has_base` the result is `base` plus the product, or less it if `subtract`.
    """

    factor: FACTOR_FRACTION_BITS + 1
    curve: CURVE_FRACTION_BITS + 1
    base: _LOG_INTEGER_BITS + LOG_FRACTION_BITS
    has_base: 1
    subtract: 1
    tag: Tag


class _Segment(data.Struct):
    start: CURVE_FRACTION_BITS + 1
    slope: OFFSET_BITS + SLOPE_GUARD_BITS
    bend: 15


class _Power(data.Struct):
    significand: FACTOR_FRACTION_BITS + 1
    exponent: signed(width(Tag, "exponent"))


class LaneFunctions(Pipelined):
    """From the `term` and `tag` of a `LaneAdder`, the function's `factors` after `latency`."""

    def __init__(self) -> None:
        super().__init__(
            {
                "controls": In(Controls),
                "term": In(signed(TERM_WIDTH)),
                "tag": In(Tag),
                "factors": Out(Factors),
            }
        )
        self._segments = Rom("segments", width(_Segment), _segment_words())
        self._coarse = Rom("coarse", width(_Power), _coarse_words())
        c, position, n = self.controls, self.term[:POSITION_BITS], self.term[POSITION_BITS:]
        self.pipeline = p = Pipeline(
            t=position[:OFFSET_BITS], position=position, x=self.tag, halved=position[-1]
        )

        half = Mux(c.rsqrt, ~self.tag.exponent[0], position[-1])
        function = Cat(c.log | c.rsqrt, c.reciprocal | c.rsqrt)  # Its place in `FUNCTIONS`.
        p.drive(self._segments.address, Cat(position[OFFSET_BITS:-1], half, function))
        p.stage(index=Mux(c.exp, n, self.tag.exponent + p.halved)[: len(n)])

        segment = _Segment(self._segments.word)
        p.stage(start=segment.start, slope=segment.slope, bend=segment.bend)

        p.stage(sag=(p.t * p.bend)[OFFSET_BITS:])

        p.drive(self._coarse.address, Cat(p.index, c.log))
        p.stage(chord=(p.slope - p.sag)[SLOPE_GUARD_BITS : len(p.slope)], has_base=p.index != BIAS)

        fraction = p.position[-width(Fp32, "fraction") :]
        p.stage(
            fall=(p.t * p.chord)[OFFSET_BITS - SLOPE_GUARD_BITS :],
            coarse=self._coarse.word,
            u=Mux(p.halved, -fraction, fraction.shift_left(1))[: len(fraction)],
            tag=_tag(c, p.x, p.has_base),
        )

        power, one = _Power(p.coarse), Const(1 << FACTOR_FRACTION_BITS)
        four_u = p.u.shift_left(len(one) - len(p.u))
        tag = {name: p.tag[name] for name, _ in data.Layout.cast(Tag)}
        p.stage(
            factors=pack(
                Factors,
                factor=Mux(c.exp, power.significand, Mux(c.log, four_u, one)),
                curve=p.start - p.fall,
                base=p.coarse,
                has_base=c.log & p.has_base,
                subtract=p.halved ^ p.tag.sign,
                tag=pack(Tag, **tag | {"exponent": Mux(c.exp, power.exponent, p.tag.exponent)}),
            )
        )
        p.drive(self.factors, p.factors)

    def build(self, m: Module) -> None:
        add(m, "segments", self._segments)
        add(m, "coarse", self._coarse)
        super().build(m)


def _tag(c: data.View, x: Tag, has_base: Value) -> Any:
    """The result's tag, from the argument's. The exponent for exp comes from a table instead."""
    exponent = x.exponent[: width(Fp32, "exponent")]
    inverts = c.reciprocal | c.rsqrt
    out_of_range = c.exp & (exponent > EXP_SCALE)
    nan = x.nan | (c.log | c.rsqrt) & x.sign & ~x.zero
    # A logarithm is as wide as its base, or else a quarter of the product.
    log_exponent = Mux(has_base, BIAS + _LOG_INTEGER_BITS - 2, BIAS - 2)
    inverse_exponent = Mux(c.rsqrt, (3 * BIAS + 1 - exponent) >> 1, 2 * BIAS - exponent)
    return pack(
        Tag,
        exponent=Mux(c.log, log_exponent, inverse_exponent),
        sign=inverts & x.sign | c.log & (exponent < BIAS),
        zero_sign=inverts & x.sign,
        zero=inverts & x.special | out_of_range,
        special=nan | out_of_range & ~x.sign | ~c.exp & x.zero | c.log & x.special,
        nan=nan,
    )


@functools.cache
def _segment_words() -> tuple[int, ...]:
    entries = (segment for function in FUNCTIONS for segment in tables.segments(function))
    return tuple(_Segment.const(segment._asdict()).as_bits() for segment in entries)


@functools.cache
def _coarse_words() -> tuple[int, ...]:
    powers = (_Power.const(power._asdict()).as_bits() for power in tables.powers_of_e())
    return *powers, *tables.logs_of_two()
