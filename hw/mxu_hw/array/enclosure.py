"""PEs together with what serves them, standing in the grid as one PE."""

from amaranth import Module
from amaranth.hdl import ShapeLike

from mxu_hw.array.fused_pe import SIGNIFICAND_WIDTH, SumPE
from mxu_hw.array.pe import PE, grid_ports
from mxu_hw.block import Block, add
from mxu_hw.multiplier import Multiplier


class Enclosure(Block):
    """Has the timing of `pe`, and a PE's ports with these shapes for a `weight` and a `column`."""

    def __init__(self, pe: PE, weight: ShapeLike, column: ShapeLike) -> None:
        self.operand, self.column = pe.operand, column
        self.kind, self.hop, self.latency = pe.kind, pe.hop, pe.latency
        super().__init__(grid_ports(pe.operand, weight, column))


class LoneSumPE(Enclosure):
    """A `SumPE` with a multiplier of its own: one multiply and add a cycle, with no stall."""

    def __init__(self, rows: int) -> None:
        self._pe = pe = SumPE(rows, Multiplier.latency)
        self.lead = pe.lead
        super().__init__(pe, pe.operand, pe.column)

    def build(self, m: Module) -> None:
        pe = add(m, "sum", self._pe)
        multiplier = add(m, "multiplier", Multiplier(SIGNIFICAND_WIDTH, SIGNIFICAND_WIDTH))
        m.d.comb += [
            pe.west.eq(self.west),
            pe.next_weight.eq(self.next_weight),
            pe.north.eq(self.north),
            self.east.eq(pe.east),
            self.south.eq(pe.south),
            multiplier.x.eq(pe.factors[0]),
            multiplier.y.eq(pe.factors[1]),
            pe.product.eq(multiplier.product),
        ]
