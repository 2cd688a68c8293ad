"""The two waves of the fused arithmetic, put together."""

from typing import Any

from amaranth import Module

from mxu import Config
from mxu_hw.arithmetic.normaliser import Normaliser
from mxu_hw.array.enclosure import LoneSumPE
from mxu_hw.array.fused_pe import ScalePE
from mxu_hw.array.grid import Array, Grid
from mxu_hw.block import add
from mxu_hw.delay import past

_RETURN_CYCLES = 1  # For the long wire from the foot of a column back to its head.


class FusedArray(Array):
    """The systolic array of the `fused` arithmetic: two grids, which each row of A crosses in turn.

    The first wave finds each column's scale, which is its largest product's exponent. The second
    adds the products as integers at that scale, and the foot of the column rounds once.

    It takes a slot every cycle and never stalls. `sums[j]` follows after `latency + j` cycles.
    """

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self._scales, pe = self._scale_grid(), self._sum_pe()
        self._lead = pe.lead

        # The second wave sets out so as to meet the scale at the head of the column.
        scale_needed = Grid(config, pe).latency - config.rows - pe.lead
        self._sums = Grid(config, pe, self._scales.latency + _RETURN_CYCLES - scale_needed)
        self.latency = self._sums.latency + Normaliser(config.rows).latency

    def build(self, m: Module) -> None:
        scales = add(m, "scale_grid", self._scales)
        sums = add(m, "sum_grid", self._sums)
        m.d.comb += [scales.slot.eq(self.slot), sums.slot.eq(self.slot)]
        m.d.comb += [north.eq(0) for north in scales.north]

        results = []
        columns = zip(*map(self._by_column, (scales.south, sums.north, sums.south)), strict=True)
        for col, (scale, head, foot) in enumerate(columns):
            m.d.comb += head.scale.eq(past(m, f"scale_{col}", scale, _RETURN_CYCLES))
            normaliser = add(m, f"normaliser_{col}", Normaliser(self.config.rows))
            for field in "scale", "plus_inf", "minus_inf":
                late = past(m, f"foot_{col}_{field}", foot[field], self._lead)
                m.d.comb += normaliser.x[field].eq(late)
            m.d.comb += normaliser.x.partial_sum.eq(foot.partial_sum)
            results.append(normaliser.y)

        for port, result in zip(self.sums, self._staggered(m, results), strict=True):
            m.d.comb += port.eq(result)

    # A subclass may build the grids from something else.

    def _scale_grid(self) -> Grid:
        return Grid(self.config, ScalePE())

    def _sum_pe(self) -> Any:
        return LoneSumPE(self.config.rows)

    def _by_column(self, ports: list[Any]) -> list[Any]:
        """A grid's `north` or `south`, as one value for each column of the array."""
        return ports

    def _staggered(self, m: Module, sums: list[Any]) -> list[Any]:
        """The sums that leave the grid, each a cycle after the one before."""
        return sums
