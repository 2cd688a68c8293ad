"""The whole array in each arithmetic: slots in, fp32 tile sums out."""

from amaranth import Cat, Module
from amaranth.lib.wiring import In, Out

from mxu import Config
from mxu_hw.arithmetic.formats import Fp32, width
from mxu_hw.arithmetic.normaliser import Normaliser
from mxu_hw.array.fused_pe import ScalePE, SumPE
from mxu_hw.array.grid import Grid, slot
from mxu_hw.array.ieee_pe import IeeePE
from mxu_hw.array.pairs import ScalePair, SumPair
from mxu_hw.block import Block, add
from mxu_hw.delay import delayed, taps

_RETURN_CYCLES = 1  # For the long wire from the foot of a column back to its head.
_MOST_UNPAIRED = 128  # With more PEs than this, the largest ECP5 runs short of multipliers.


class Array(Block):
    """Takes a slot every cycle. Its tile sum for column j is `sums[j]` after `latency + j` cycles.

    It never stalls, and on hardware it works from any state, with or without a reset.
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
    """Two waves. The first finds each column's scale; the second adds integers at that scale.

    If `paired`, two columns share their multipliers. That changes nothing at the ports.
    """

    def __init__(self, config: Config, *, paired: bool) -> None:
        super().__init__(config)
        self._sum_pe = SumPair(config.rows) if paired else SumPE(config.rows)
        self._scales = Grid(config, ScalePair() if paired else ScalePE())

        # The second wave sets out so as to meet the scale at the head of the column.
        scale_needed = Grid(config, self._sum_pe).latency - config.rows - self._sum_pe.lead
        start = self._scales.latency + _RETURN_CYCLES - scale_needed
        self._sums = Grid(config, self._sum_pe, start)
        self.latency = self._sums.latency + Normaliser(config.rows).latency

    def build(self, m: Module) -> None:
        scales = add(m, "scale_grid", self._scales)
        sums = add(m, "sum_grid", self._sums)
        m.d.comb += [scales.slot.eq(self.slot), sums.slot.eq(self.slot)]

        results = []
        for col in range(self.config.cols):
            scale = taps(m, f"scale_{col}", scales.south[col], _RETURN_CYCLES)[-1]
            m.d.comb += [scales.north[col].eq(0), sums.north[col].scale.eq(scale)]

            foot = sums.south[col]
            normaliser = add(m, f"normaliser_{col}", Normaliser(self.config.rows))
            for field in "scale", "plus_inf", "minus_inf":
                late = taps(m, f"foot_{col}_{field}", foot[field], self._sum_pe.lead)[-1]
                m.d.comb += normaliser.x[field].eq(late)
            m.d.comb += normaliser.x.partial_sum.eq(foot.partial_sum)
            results.append(normaliser.y)

        # A wave crosses a pair in one cycle, so its sums are early. They wait in one delay line.
        abreast = self._sum_pe.abreast
        for col in range(0, self.config.cols, abreast):
            late = delayed(
                m, f"sums_{col}", Cat(results[col : col + abreast]), col - col // abreast
            )
            for n, port in enumerate(self.sums[col : col + abreast]):
                m.d.comb += port.eq(
                    delayed(m, f"sum_{col + n}", late.word_select(n, width(Fp32)), n)
                )


def make_array(config: Config) -> Array:
    if config.arithmetic == "ieee":
        return IeeeArray(config)
    return FusedArray(config, paired=config.rows * config.cols > _MOST_UNPAIRED)
