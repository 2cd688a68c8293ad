"""An array for a chip that is short of multipliers: neighbouring PEs work in step, and share."""

from typing import Any

from amaranth import Cat, Module, Mux
from amaranth.lib import data

from mxu_hw.adders import plus
from mxu_hw.arithmetic.formats import EXPONENT_SUM_WIDTH, Exponent, Fp32, width
from mxu_hw.array.enclosure import Enclosure
from mxu_hw.array.fused_array import FusedArray
from mxu_hw.array.fused_pe import SIGNIFICAND_WIDTH, ScalePE, SumPE
from mxu_hw.array.grid import Grid
from mxu_hw.array.pe import PE
from mxu_hw.block import Natives, add
from mxu_hw.delay import delayed
from mxu_hw.multiplier import DoubleMultiplier


class Pair(Enclosure):
    """Two copies of `pe` that see the same activation, each with its own weight and column.

    Both register the same `west`, and synthesis keeps one of those registers.
    """

    def __init__(self, pe: PE) -> None:
        self.left, self.right = pe.copy(), pe.copy()
        super().__init__(pe, data.ArrayLayout(pe.operand, 2), data.ArrayLayout(pe.column, 2))
        self.kind += "_pair"

    @property
    def module_name(self) -> str:
        return f"mxu_{self.kind}"

    def build(self, m: Module) -> None:
        for n, pe in enumerate([add(m, "left", self.left), add(m, "right", self.right)]):
            m.d.comb += [
                pe.west.eq(self.west),
                pe.next_weight.eq(self.next_weight[n]),
                pe.north.eq(self.north[n]),
                self.south[n].eq(pe.south),
            ]
        m.d.comb += self.east.eq(self.right.east)


class SumPair(Pair):
    """Two `SumPE`s that share a multiplier: two multiplies and adds a cycle, with no stall."""

    def __init__(self, rows: int) -> None:
        super().__init__(pe := SumPE(rows, DoubleMultiplier.latency))
        self.lead = pe.lead

    def build(self, m: Module) -> None:
        super().build(m)
        multiplier = add(m, "multiplier", DoubleMultiplier(SIGNIFICAND_WIDTH))
        m.d.comb += multiplier.x.eq(self.left.factors[0])
        for n, pe in enumerate([self.left, self.right]):
            m.d.comb += [multiplier.y[n].eq(pe.factors[1]), pe.product.eq(multiplier.products[n])]


class HeadPE(PE):
    """A `ScalePE` for the first row, where north is 0 and so needs no comparison."""

    def __init__(self) -> None:
        super().__init__(Exponent, EXPONENT_SUM_WIDTH)
        p = self.pipeline
        p.stage(
            exponent=plus(p, "exponents", p.a.exponent, p.w.exponent),
            nonzero=p.a.nonzero & p.w.nonzero,
        )
        p.stage(scale=Mux(p.nonzero, p.exponent, 0))
        p.drive(self.south, p.scale)


class PairedArray(FusedArray):
    """Grids of pairs, with half as many columns. At its ports it is a `FusedArray` in every cycle.

    With an odd number of columns, the last pairs have an idle right half.
    """

    def _scale_grid(self) -> Grid:
        return Grid(self.config, Pair(ScalePE()), head=Pair(HeadPE()))

    def _sum_pe(self) -> SumPair:
        return SumPair(self.config.rows)

    def _by_column(self, ports: list[Any]) -> list[Any]:
        return [port[half] for port in ports for half in range(2)][: self.config.cols]

    def _staggered(self, m: Module, sums: list[Any]) -> list[Any]:
        """A wave crosses a pair in one cycle, so its sums are early. They share a delay line."""
        late = []
        for col in range(0, len(sums), 2):
            both = delayed(m, f"sums_{col}", Cat(sums[col : col + 2]), col // 2)
            late.append(both[: width(Fp32)])
            if col + 1 < len(sums):
                late.append(delayed(m, f"sum_{col + 1}", both[width(Fp32) :], 1))
        return late


def _in_pairs(block: FusedArray, m: Module) -> None:
    paired = add(m, "paired", PairedArray(block.config))
    m.d.comb += paired.slot.eq(block.slot)
    m.d.comb += [port.eq(total) for port, total in zip(block.sums, paired.sums, strict=True)]


IN_PAIRS: Natives = {FusedArray: _in_pairs}
"""Builds any design with its fused array in pairs, however small that is."""
