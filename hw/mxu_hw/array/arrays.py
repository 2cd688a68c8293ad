"""The whole array in each arithmetic: slots in, fp32 tile sums out."""

from amaranth import Module

from mxu import Config
from mxu_hw.array.fused_array import FusedArray
from mxu_hw.array.grid import Array, Grid
from mxu_hw.array.ieee_pe import IeeePE
from mxu_hw.array.pairs import PairedArray
from mxu_hw.block import add

_MOST_UNPAIRED = 128  # With more PEs than this, the largest ECP5 runs short of multipliers.


class IeeeArray(Array):
    """The systolic array of the `ieee` arithmetic, in which every PE multiplies, adds and rounds.

    It takes a slot every cycle and never stalls. `sums[j]` follows after `latency + j` cycles.
    """

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self._grid = Grid(config, IeeePE())
        self.latency = self._grid.latency

    def build(self, m: Module) -> None:
        grid = add(m, "grid", self._grid)
        m.d.comb += grid.slot.eq(self.slot)
        for col in range(self.config.cols):
            m.d.comb += [grid.north[col].eq(0), self.sums[col].eq(grid.south[col])]


def make_array(config: Config) -> Array:
    if config.arithmetic == "ieee":
        return IeeeArray(config)
    return PairedArray(config) if config.rows * config.cols > _MOST_UNPAIRED else FusedArray(config)
