"""Two neighbouring PEs that work in step. They see the same activation, so they can share."""

from amaranth import Module
from amaranth.lib import data
from amaranth.lib.wiring import In, Out

from mxu_hw.array.fused_pe import SIGNIFICAND_WIDTH, ScalePE, SumPE
from mxu_hw.array.pe import PE, lane
from mxu_hw.block import Block, add
from mxu_hw.multiplier import DoubleMultiplier


class Pair(Block):
    """Stands in the grid as one PE does, with two of everything that runs down a column.

    Both PEs register the same `west`, and synthesis keeps one of those registers.
    """

    abreast = 2

    def __init__(self, pe: PE) -> None:
        self.left, self.right = pe.copy(), pe.copy()
        self.operand, self.column = pe.operand, pe.column
        self.hop, self.latency = pe.hop, pe.latency
        self.kind = f"{pe.kind}_pair"
        super().__init__(
            {
                "west": In(lane(pe.operand)),
                "east": Out(lane(pe.operand)),
                "next_weight": In(data.ArrayLayout(pe.operand, 2)),
                "north": In(data.ArrayLayout(pe.column, 2)),
                "south": Out(data.ArrayLayout(pe.column, 2)),
            }
        )

    @property
    def module_name(self) -> str:
        return f"mxu_{self.kind}"

    def at_head(self) -> "Pair":
        """What stands for it in the first row."""
        return self.copy()

    def build(self, m: Module) -> None:
        for n, pe in enumerate([add(m, "left", self.left), add(m, "right", self.right)]):
            m.d.comb += [
                pe.west.eq(self.west),
                pe.next_weight.eq(self.next_weight[n]),
                pe.north.eq(self.north[n]),
                self.south[n].eq(pe.south),
            ]
        m.d.comb += self.east.eq(self.right.east)


class ScalePair(Pair):
    """Two `ScalePE`s. A paired array fills its chip, so the first row drops its comparisons."""

    def __init__(self, *, head: bool = False) -> None:
        super().__init__(ScalePE(head=head))
        self.kind += "_head" if head else ""

    def at_head(self) -> Pair:
        return ScalePair(head=True)


class SumPair(Pair):
    """Two `SumPE`s with one multiplier."""

    def __init__(self, rows: int) -> None:
        super().__init__(pe := SumPE(rows, shared=True))
        self.lead = pe.lead

    def build(self, m: Module) -> None:
        super().build(m)
        multiplier = add(m, "multiplier", DoubleMultiplier(SIGNIFICAND_WIDTH))
        m.d.comb += multiplier.x.eq(self.left.factors[0])
        for n, pe in enumerate([self.left, self.right]):
            m.d.comb += [multiplier.y[n].eq(pe.factors[1]), pe.product.eq(multiplier.products[n])]
