"""One lane of the vector unit.

                    ┌─ term                      row_total ─┐
    a, b ─┬─ adder ─┼───────────────────────────────────────┼─ rounder ─ y
          │         └─ functions ─┬─ multiplier ─┬──────────┤
          └───────────────────────┴──────────────┴─ divider ┘

The operation is static, so each takes only the blocks that it needs, and has its own latency.
"""

from amaranth import Module, Mux, Signal, signed
from amaranth.lib import data
from amaranth.lib.wiring import In, Out

from mxu.spec.isa.instructions import Operation
from mxu.spec.vector.tables import CORRECTED, FUNCTIONS, MAGNITUDE_BITS
from mxu.support.steps import require_each
from mxu_hw.arithmetic.formats import Fp32, width
from mxu_hw.block import Block, add
from mxu_hw.layout import pack
from mxu_hw.vector.adder import TERM_WIDTH, LaneAdder
from mxu_hw.vector.controls import Controls
from mxu_hw.vector.divider import LaneDivider
from mxu_hw.vector.functions import LaneFunctions
from mxu_hw.vector.multiplier import LaneMultiplier, left_aligned
from mxu_hw.vector.rounder import LaneRounder, Unrounded

_ADDER_ONLY = {
    *(Operation.COPY, Operation.SELECT, Operation.ADD, Operation.SUBTRACT),
    *(Operation.MIN, Operation.MAX, Operation.LESS, Operation.LESS_EQUAL, Operation.EQUAL),
    *(Operation.ROW_SUM, Operation.ROW_MAX),
}
# An operation with no logic of its own would pass for a copy.
require_each(
    Operation,
    {*_ADDER_ONLY, Operation.MULTIPLY, *FUNCTIONS, *CORRECTED},
    "build its logic, and name its path through the lane in hw/mxu_hw/vector/lane.py",
)


class Term(data.Struct):
    """An element of a row sum, at the row's scale. NaN is both infinities at once."""

    value: signed(TERM_WIDTH)
    plus_inf: 1
    minus_inf: 1


class Lane(Block):
    """`y` is the operation on `a` and `b`, `latency(operation)` cycles later.

    For ROW_MAX it copies `a`. For ROW_SUM, `term` is `a` at `scale` after `term_latency` cycles,
    and the `first` lane rounds `row_total` in `rounding_latency` cycles.
    """

    def __init__(self, first: bool) -> None:
        self.first, self.variant = first, "first" * first
        self._adder, self._functions = LaneAdder(), LaneFunctions()
        self._multiplier, self._rounder = LaneMultiplier(), LaneRounder(first)
        to_factors = self._adder.latency + self._functions.latency
        self._divider = LaneDivider(to_factors - 1, to_factors + self._multiplier.latency)
        self.term_latency = 1 + self._adder.latency
        self.rounding_latency = self._rounder.latency
        super().__init__(
            {
                "controls": In(Controls),
                "to_bf16": In(1),
                "a": In(Fp32),
                "b": In(Fp32),
                "scale": In(width(Fp32, "exponent")),
                "term": Out(Term),
                "y": Out(Fp32),
            }
            | ({"row_total": In(Unrounded)} if first else {})
        )

    def latency(self, operation: Operation) -> int:
        if operation in CORRECTED:
            return 1 + self._divider.latency + self.rounding_latency
        path = [self._multiplier if operation is Operation.MULTIPLY else self._adder]
        if operation in FUNCTIONS:
            path += [self._functions, self._multiplier]
        return 1 + sum(block.latency for block in path) + self.rounding_latency

    def build(self, m: Module) -> None:
        adder = add(m, "adder", self._adder)
        functions = add(m, "functions", self._functions)
        multiplier = add(m, "multiplier", self._multiplier)
        divider = add(m, "divider", self._divider)
        rounder = add(m, "rounder", self._rounder)
        c = self.controls

        a = Signal(Fp32, name="held_a", reset_less=True)
        b = Signal(Fp32, name="held_b", reset_less=True)
        scale = Signal.like(self.scale, name="held_scale", reset_less=True)
        m.d.sync += [a.eq(self.a), b.eq(Mux(c.uses_b, self.b, 0)), scale.eq(self.scale)]

        tag = adder.tag
        total = pack(Unrounded, digits=left_aligned(adder.total, MAGNITUDE_BITS), tag=tag)
        total = Mux(c.row_sum, self.row_total, total) if self.first else total
        m.d.comb += [
            *(block.controls.eq(c) for block in (adder, functions, multiplier, divider)),
            adder.a.eq(a),
            adder.b.eq(b),
            adder.scale.eq(scale),
            functions.term.eq(adder.term),
            functions.tag.eq(tag),
            functions.fraction.eq(divider.fraction),
            multiplier.a.eq(a),
            multiplier.b.eq(b),
            multiplier.factors.eq(functions.factors),
            divider.a.eq(a),
            divider.b.eq(b),
            divider.estimate.eq(multiplier.y.digits),
            rounder.to_bf16.eq(self.to_bf16),
            rounder.x.eq(Mux(c.uses_divider, divider.y, Mux(c.uses_product, multiplier.y, total))),
            self.y.eq(rounder.y),
            self.term.value.eq(adder.term),
            self.term.plus_inf.eq(tag.nan | tag.special & ~tag.sign),
            self.term.minus_inf.eq(tag.nan | tag.special & tag.sign),
        ]
