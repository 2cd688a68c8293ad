"""The whole array in each arithmetic: slots in, fp32 tile sums out."""

from amaranth import Module
from amaranth.lib.wiring import In, Out

from mxu import Config
from mxu_hw.arithmetic.formats import Fp32
from mxu_hw.arithmetic.normaliser import Normaliser
from mxu_hw.array.fused_pe import ScalePE, SumPE
from mxu_hw.array.grid import Grid, slot
from mxu_hw.array.ieee_pe import IeeePE
from mxu_hw.block import Block, add
from mxu_hw.delay import delayed, taps

_RETURN_CYCLES = 1  # For the long wire from the foot of a column back to its head.


class Array(Block):
    """Takes a slot every cycle. Its tile sum for column j is `sums[j]` after `latency + j` cycles.

    It never stalls, and holds no state that a reset would need to clear.
    """

    latency: int

    def __init__(self, config: Config) -> None:
        self.config = config
        super().__init__({"slot": In(slot(config)), "sums": Out(Fp32).array(config.cols)})


class IeeeArray(Array):
    """One wave, in which every PE multiplies, adds and rounds."""

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self._grid = Grid(config, IeeePE())
        self.latency = self._grid.latency

    def build(self, m: Module) -> None:
        grid = add(m, "grid", self._grid)
        m.d.comb += grid.slot.eq(self.slot)
        for col in range(self.config.cols):
            m.d.comb += [grid.north[col].eq(0), self.sums[col].eq(grid.south[col])]


class FusedArray(Array):
    """Two waves. The first finds each column's scale; the second adds integers at that scale."""

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self._sum_pe = SumPE(config.rows)
        self._scales = Grid(config, ScalePE())
        self._sums = Grid(config, self._sum_pe)

        # The second wave sets out so as to meet the scale at the head of the column.
        scale_needed = self._sums.latency - config.rows - self._sum_pe.lead
        self._lag = self._scales.latency + _RETURN_CYCLES - scale_needed
        self.latency = self._lag + self._sums.latency + Normaliser(config.rows).latency

    def build(self, m: Module) -> None:
        scales = add(m, "scale_grid", self._scales)
        sums = add(m, "sum_grid", self._sums)
        m.d.comb += scales.slot.eq(self.slot)
        m.d.comb += sums.slot.eq(delayed(m, "wave_lag", self.slot.as_value(), self._lag))

        for col in range(self.config.cols):
            scale = taps(m, f"scale_{col}", scales.south[col], _RETURN_CYCLES)[-1]
            m.d.comb += [scales.north[col].eq(0), sums.north[col].scale.eq(scale)]

            foot = sums.south[col]
            normaliser = add(m, f"normaliser_{col}", Normaliser(self.config.rows))
            for field in "scale", "plus_inf", "minus_inf":
                late = taps(m, f"foot_{col}_{field}", foot[field], self._sum_pe.lead)[-1]
                m.d.comb += normaliser.x[field].eq(late)
            m.d.comb += normaliser.x.partial_sum.eq(foot.partial_sum)
            m.d.comb += self.sums[col].eq(normaliser.y)


def make_array(config: Config) -> Array:
    return FusedArray(config) if config.arithmetic == "fused" else IeeeArray(config)
