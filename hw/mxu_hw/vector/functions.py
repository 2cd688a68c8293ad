"""exp, log, reciprocal and rsqrt, each brought to the form `factor * curve`, plus more for log.

`mxu.spec.vector.tables` describes the curves, and `mxu.spec.vector.functions` is the model.
"""

import functools
from typing import Any

from amaranth import Cat, Mux, Value, signed
from amaranth.lib import data
from amaranth.lib.wiring import In, Out

from mxu.spec.vector import tables
from mxu.spec.vector.tables import (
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
from mxu_hw.arithmetic.integers import multiplied
from mxu_hw.layout import pack
from mxu_hw.multiplier import Multiplier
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


class _Shape(data.Struct):
    """A segment less its start, which is needed later and so has a ROM of its own."""

    slope: OFFSET_BITS + SLOPE_GUARD_BITS
    bend: 15


class _Power(data.Struct):
    significand: FACTOR_FRACTION_BITS + 1
    exponent: signed(width(Tag, "exponent"))


class LaneFunctions(Pipelined):
    """Looks up exp, log, reciprocal or rsqrt, as two `factors` for the lane's multiplier.

    It takes a `LaneAdder`'s `term` and `tag` every cycle, answers `latency` cycles later, and never
    stalls.

    A quotient or a root has a's significand for its factor. Its `fraction` comes a cycle before.
    """

    def __init__(self) -> None:
        super().__init__(
            {
                "controls": In(Controls),
                "term": In(signed(TERM_WIDTH)),
                "tag": In(Tag),
                "fraction": In(width(Fp32, "fraction")),
                "factors": Out(Factors),
            }
        )
        c, position, n = self.controls, self.term[:POSITION_BITS], self.term[POSITION_BITS:]
        self.pipeline = p = Pipeline(position=position, x=self.tag)

        def segment() -> Value:
            half = Mux(c.rsqrt_curve, ~p.x.exponent[0], p.position[-1])
            # Its place in `FUNCTIONS`.
            function = Cat(c.log | c.rsqrt_curve, c.reciprocal_curve | c.rsqrt_curve)
            return Cat(p.position[OFFSET_BITS:-1], half, function)

        # A ROM is slow, so its word goes into a register with nothing in between.
        shapes = p.part("shapes", Rom("shapes", width(_Shape), _shape_words()), address=segment())
        p.stage(index=Mux(c.exp, n, self.tag.exponent + position[-1])[: len(n)])
        p.stage(slope=_Shape(shapes.word).slope, bend=_Shape(shapes.word).bend)

        sag = multiplied(p, "sag", p.position[:OFFSET_BITS], p.bend)[OFFSET_BITS:]
        p.wait_until(p.depth + Multiplier.latency)
        p.stage(chord=(p.slope - sag)[SLOPE_GUARD_BITS : len(p.slope)])

        # The other two ROMs and their registers take as long as this multiplier.
        fall = multiplied(p, "fall", p.position[:OFFSET_BITS], p.chord)
        starts = Rom("starts", width(Factors, "curve"), _start_words())
        coarse = Rom("coarse", width(_Power), _coarse_words())
        p.part("starts", starts, address=segment())
        p.part("coarse", coarse, address=Cat(p.index, c.log))
        p.stage(has_base=p.index != BIAS)

        fraction, halved = p.position[-width(Fp32, "fraction") :], p.position[-1]
        p.stage(
            start=starts.word,
            coarse=coarse.word,
            u=Mux(halved, -fraction, fraction.shift_left(1))[: len(fraction)],
            halved=halved,
            tag=_tag(c, p.x, p.has_base),
        )

        power = _Power(p.coarse)
        one_or_a = Cat(Mux(c.uses_divider, self.fraction, 0), 1)
        one_or_a, four_u = (x.shift_left(len(power.significand) - len(x)) for x in (one_or_a, p.u))
        tag = {name: p.tag[name] for name, _ in data.Layout.cast(Tag)}
        p.stage(
            factors=pack(
                Factors,
                factor=Mux(c.exp, power.significand, Mux(c.log, four_u, one_or_a)),
                curve=p.start - fall[OFFSET_BITS - SLOPE_GUARD_BITS :],
                base=p.coarse,
                has_base=c.log & p.has_base,
                subtract=p.halved ^ p.tag.sign,
                tag=pack(Tag, **tag | {"exponent": Mux(c.exp, power.exponent, p.tag.exponent)}),
            )
        )
        p.drive(self.factors, p.factors)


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
        zero=inverts & x.special | out_of_range,
        special=nan | out_of_range & ~x.sign | ~c.exp & x.zero | c.log & x.special,
        nan=nan,
    )


def _segments() -> list[tables.Segment]:
    return [segment for function in FUNCTIONS for segment in tables.segments(function)]


def _start_words() -> tuple[int, ...]:
    return tuple(segment.start for segment in _segments())


@functools.cache
def _shape_words() -> tuple[int, ...]:
    return tuple(_Shape.const({"slope": s.slope, "bend": s.bend}).as_bits() for s in _segments())


@functools.cache
def _coarse_words() -> tuple[int, ...]:
    powers = (_Power.const(power._asdict()).as_bits() for power in tables.powers_of_e())
    return *powers, *tables.logs_of_two()
