"""Grids of gated PEs, and the whole array in each arithmetic."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value

from mxu import Config
from mxu_hw.arithmetic.formats import Bf16
from mxu_hw.arithmetic.normaliser import Normaliser
from mxu_hw.array.grid import Array, Column, Grid
from mxu_hw.array.weights import ShadowWeights
from mxu_hw.block import add
from mxu_hw.delay import taps
from mxu_hw.low_power.carry_save import resolved
from mxu_hw.low_power.pes import GatedIeeePE, GatedScalePE, GatedSumPE, take_unless_zero
from mxu_hw.low_power.retimed import Retimed
from mxu_hw.low_power.rings import ring, token


class QueuedWeights(ShadowWeights):
    """`ShadowWeights` in a queue for each column, as short as can be. A bus is 0 between tiles.

    It needs a reset, and a whole tile before each swap.
    """

    latency = 0

    def build(self, m: Module) -> None:
        rows = self.config.rows
        awake = Signal()  # The slot that follows a reset was made before it.
        m.d.sync += awake.eq(1)
        swaps = taps(m, "swap", self.swap & awake, self.start + rows - 1, reset=True)
        playing = taps(m, "playing", Cat(swaps[-rows:]).any(), len(self.buses) - 1, reset=True)

        for n, (weight, bus) in enumerate(zip(self.weights, self.buses, strict=True)):
            # Later tiles go on loading, a row a cycle at most, until the swap reaches this column.
            places = rows + self.start + n
            head = token(m, f"head_{n}", places, self.load.any() & awake)
            tail = token(m, f"tail_{n}", places, playing[n])
            operand = Signal(len(bus), name=f"loaded_{n}")
            m.d.comb += operand.eq(self.operand.of(Bf16(weight)))
            m.d.comb += bus.eq(ring(m, f"queue_{n}", operand, write=head, read=tail))


class GatedColumn(Column):
    """A `Column` whose weight bus keeps its last number while a zero passes."""

    def _bus_below(self, m: Module, name: str, bus: Value) -> Any:
        for n in range(self.pe.hop - 1):
            register = Signal(self.pe.operand, name=f"{name}_{n}", reset_less=True)
            take_unless_zero(m, register, self.pe.operand(bus))
            bus = register.as_value()
        return bus


class GatedGrid(Grid):
    """A `Grid` of gated columns, with queues for its shadow weights. It never stalls."""

    shadow_type = QueuedWeights
    column_type = GatedColumn


class GatedFusedArray(Array):
    """The two waves of a `FusedArray`, with a lower `latency`. It needs a reset."""

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self._scales = GatedGrid(config, GatedScalePE())
        # An activation is in the first PE's register as the scale comes up from the foot.
        self._sums = GatedGrid(config, GatedSumPE(config.rows), self._scales.latency - 1)
        normaliser = Normaliser(config.rows)
        self._normaliser = Retimed(normaliser, (normaliser.latency - 2, normaliser.latency))
        self.latency = self._sums.latency + self._normaliser.latency

    def build(self, m: Module) -> None:
        scales, sums = add(m, "scale_grid", self._scales), add(m, "sum_grid", self._sums)
        m.d.comb += [scales.slot.eq(self.slot), sums.slot.eq(self.slot)]
        for col in range(self.config.cols):
            head, foot = sums.north[col], sums.south[col]
            m.d.comb += [
                scales.north[col].eq(0),
                head.scale.eq(scales.south[col].scale),
                head.live.eq(scales.south[col].live),
            ]

            late = Signal.like(foot, name=f"foot_{col}", reset_less=True)
            m.d.sync += late.eq(foot)
            with m.If(~foot.live):
                m.d.sync += late.scale.eq(late.scale)

            normaliser = add(m, f"normaliser_{col}", self._normaliser.copy())
            m.d.comb += [normaliser.io.x[x].eq(late[x]) for x in ("scale", "plus_inf", "minus_inf")]
            m.d.comb += [
                normaliser.io.x.partial_sum.eq(resolved(foot.partial_sum, foot.carries)),
                normaliser.valid.eq(late.live | late.plus_inf | late.minus_inf),
                self.sums[col].eq(Mux(normaliser.done, normaliser.io.y, 0)),
            ]


class GatedIeeeArray(Array):
    """An `IeeeArray` with a lower `latency`. It needs a reset."""

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self._grid = GatedGrid(config, GatedIeeePE())
        self.latency = self._grid.latency

    def build(self, m: Module) -> None:
        grid = add(m, "grid", self._grid)
        m.d.comb += grid.slot.eq(self.slot)
        for north, south, total in zip(grid.north, grid.south, self.sums, strict=True):
            m.d.comb += [north.eq(0), total.eq(Mux(south.live, south.total, 0))]


def make_gated_array(config: Config) -> Array:
    return GatedIeeeArray(config) if config.arithmetic == "ieee" else GatedFusedArray(config)
