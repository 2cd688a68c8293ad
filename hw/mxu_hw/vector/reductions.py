"""What joins the lanes: a tree and an accumulator for a row's maximum, and again for its sum."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value, signed
from amaranth.lib import data
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from mxu.spec.vector.tables import MAGNITUDE_BITS
from mxu.spec.vector.terms import TERM_FRACTION_BITS
from mxu_hw.arithmetic.formats import Fp32, lanes, width
from mxu_hw.arithmetic.integers import exceeds
from mxu_hw.arithmetic.rounding import repeats_sign
from mxu_hw.block import Block
from mxu_hw.delay import past
from mxu_hw.layout import pack
from mxu_hw.pipeline import Pipeline
from mxu_hw.vector.lane import Term
from mxu_hw.vector.rounder import MOST_SHIFT, Tag, Unrounded

_FIRST_SHIFT = MAGNITUDE_BITS - MOST_SHIFT


class RowMaximum(Block):
    """`largest` is a row's maximum from `latency` cycles after its `last` beat.

    It holds until `latency` cycles after the next row's first beat. With `absolute`, it is the
    largest magnitude. NaN beats everything. Subnormals are left for the caller to flush.

    It takes a beat every cycle and never stalls.
    """

    def __init__(self, count: int) -> None:
        self.count = count
        self.latency: int = exact_log2(count) + 2
        super().__init__(
            {
                "absolute": In(1),
                "valid": In(1),
                "last": In(1),
                "live": In(count),
                "x": In(lanes(Fp32, count)),
                "largest": Out(Fp32),
            }
        )

    def build(self, m: Module) -> None:
        p = Pipeline(live=self.live)
        # Without its sign, NaN compares as larger than Inf.
        elements = [Fp32(x) for x in self.x]
        nodes = [Fp32(Cat(x.magnitude, x.sign & ~x.is_nan & ~self.absolute)) for x in elements]
        nodes = _level(p, nodes)
        while len(nodes) > 1:
            # The live lanes are a prefix, so a subtree is live if its first lane is.
            live = p.live[:: self.count // len(nodes)]
            pairs = zip(nodes[::2], nodes[1::2], live[1::2], strict=True)
            nodes = _level(p, [Fp32(Mux(on & _beats(y, x), y, x)) for x, y, on in pairs])
        p.build(m)

        valid = past(m, "valid", self.valid, p.depth, reset=True)
        starting = Signal(init=1)
        m.d.sync += starting.eq(Mux(valid, past(m, "last", self.last, p.depth), starting))
        best = Signal(Fp32, reset_less=True)
        m.d.sync += best.eq(Mux(valid & (starting | _beats(nodes[0], best)), nodes[0], best))
        m.d.comb += self.largest.eq(best)


class RowTotal(Block):
    """`total` is the sum of a row's terms, in the cycle `latency` after its `last` beat.

    `scale` comes with the terms. A dead lane's term must be zero. A row's first beat must
    not come straight after a `last`, since the cycle between clears the sum. Within a row, it takes
    a beat every cycle and never stalls.
    """

    def __init__(self, count: int) -> None:
        self.latency: int = exact_log2(count) + 2
        super().__init__(
            {
                "valid": In(1),
                "last": In(1),
                "scale": In(width(Fp32, "exponent")),
                "terms": In(data.ArrayLayout(Term, count)),
                "total": Out(Unrounded),
            }
        )

    def build(self, m: Module) -> None:
        p = Pipeline(scale=self.scale)
        nodes = [term.value for term in self.terms]
        infinities = [Cat(term.plus_inf, term.minus_inf) for term in self.terms]
        while len(nodes) > 1:
            nodes = [x + y for x, y in zip(nodes[::2], nodes[1::2], strict=True)]
            infinities = [x | y for x, y in zip(infinities[::2], infinities[1::2], strict=True)]
            registers = _level(p, nodes + infinities)
            nodes, infinities = registers[: len(nodes)], registers[len(nodes) :]

        valid = past(m, "valid", self.valid, p.depth, reset=True)
        ended = Signal(init=1)
        m.d.sync += ended.eq(valid & past(m, "last", self.last, p.depth))
        running = Signal(signed(MAGNITUDE_BITS + 1), reset_less=True)
        seen = Signal(2, name="infinities_seen", reset_less=True)
        with m.If(ended):
            m.d.sync += [running.eq(0), seen.eq(0)]
        with m.Elif(valid):
            m.d.sync += [running.eq(running + nodes[0]), seen.eq(seen | infinities[0])]
        p.stage()

        digits, negative, (plus_inf, minus_inf) = running[:-1], running[-1], seen
        small = p.wire("small", repeats_sign(digits[-_FIRST_SHIFT:], negative))
        point = MAGNITUDE_BITS - 2 - TERM_FRACTION_BITS
        tag = pack(
            Tag,
            exponent=p.scale + Mux(small, point - _FIRST_SHIFT, point),
            sign=minus_inf,
            special=plus_inf | minus_inf,
            nan=plus_inf & minus_inf,
        )
        digits = Mux(small, digits.shift_left(_FIRST_SHIFT), digits)
        p.stage(total=pack(Unrounded, digits=digits, negative=negative, tag=tag))
        p.drive(self.total, p.total)
        p.build(m)


def _beats(x: Fp32, y: Fp32) -> Value:
    """Whether x is the larger, with +0 above -0. Either answer will do if they are the same."""
    return Mux(x.sign ^ y.sign, y.sign, exceeds(x.magnitude, y.magnitude) ^ x.sign)


def _level(p: Pipeline, nodes: list[Any]) -> list[Any]:
    """End a stage by registering one level of a tree."""
    named = {f"node_{n}": node for n, node in enumerate(nodes)}
    p.stage(**named)
    return [getattr(p, name) for name in named]
