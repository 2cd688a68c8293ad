"""Accumulators that touch a RAM or clock a stage only for a row that needs it."""

from amaranth import Module, Mux, Signal
from amaranth.lib import data
from amaranth.lib.wiring import In, Out
from amaranth.utils import ceil_log2

from mxu import Config
from mxu_hw.arithmetic.adder import Fp32Adder
from mxu_hw.arithmetic.formats import Fp32, lanes, width
from mxu_hw.arithmetic.rounding import Bf16Rounder
from mxu_hw.block import Block, add
from mxu_hw.delay import delayed, taps
from mxu_hw.layout import pack
from mxu_hw.low_power.pes import ADDER_STAGES
from mxu_hw.low_power.retimed import Retimed
from mxu_hw.ram import Ram, address_width
from mxu_hw.unit.accumulators import C_AHEAD
from mxu_hw.unit.tag import Action, tag

# The steps of a row, in cycles from when a column reads its RAMs.
_READ, _CHOOSE, _ADD = range(3)
_FINISH = _ADD + len(ADDER_STAGES)


class GatedAccumulatorColumn(Block):
    """One column's accumulators, its rows of C and its adder, which lie still between rows.

    It takes a row every cycle and never stalls. `tags[n]` and `actions[n]` are those of the row
    that is n cycles past reading the RAMs.
    """

    def __init__(self, config: Config, c_places: int) -> None:
        self.depth, self.c_places = config.accumulator_depth, c_places
        super().__init__(
            {
                "tags": In(data.ArrayLayout(tag(config, c_places), _FINISH + 1)),
                "actions": In(data.ArrayLayout(Action, _FINISH + 1)),
                "c": In(width(Fp32)),
                "c_head": In(address_width(c_places)),
                "c_arrives": In(1),
                "sum": In(Fp32),
                "result": Out(Fp32),
            }
        )

    def build(self, m: Module) -> None:
        stored = add(m, "stored", Ram(width(Fp32), self.depth))
        initial = add(m, "initial", Ram(width(Fp32), self.c_places))
        adder = add(m, "adder", Retimed(Fp32Adder(), ADDER_STAGES))
        rounder = add(m, "rounder", Retimed(Bf16Rounder(), (1,)))
        reading, choosing, finishing = (self.tags[step] for step in (_READ, _CHOOSE, _FINISH))
        real = [action.store | action.emit for action in self.actions]

        # Adding to -0 changes nothing, not even the sign of a zero.
        start = Signal(width(Fp32), reset_less=True)
        with m.If(real[_CHOOSE]):
            otherwise = Mux(choosing.add_initial, initial.read_data, pack(Fp32, sign=1))
            m.d.sync += start.eq(Mux(choosing.add_stored, stored.read_data, otherwise))

        m.d.comb += [
            initial.write.eq(self.c_arrives),
            initial.write_address.eq(self.c_head),
            initial.write_data.eq(self.c),
            initial.read.eq(real[_READ] & reading.add_initial),
            initial.read_address.eq(reading.c_place),
            stored.read.eq(real[_READ] & reading.add_stored),
            stored.read_address.eq(reading.address),
            adder.valid.eq(real[_ADD]),
            adder.io.x.eq(start),
            adder.io.y.eq(self.sum),
            stored.write.eq(self.actions[_FINISH].store),
            stored.write_address.eq(finishing.address),
            stored.write_data.eq(adder.io.total),
            rounder.valid.eq(self.actions[_FINISH].emit),
            rounder.io.x.eq(adder.io.total),
            rounder.io.enable.eq(finishing.to_bf16),
            self.result.eq(rounder.io.y),
        ]


class GatedAccumulators(Block):
    """As `Accumulators`, with a lower `latency`. `c` is written only when `c_arrives`."""

    def __init__(self, config: Config, lead: int) -> None:
        self.config, self.lead = config, lead
        self.latency = lead + len(ADDER_STAGES) + Bf16Rounder().latency
        self.c_places: int = 1 << ceil_log2(lead + config.cols + C_AHEAD)
        super().__init__(
            {
                "tag": In(tag(config, self.c_places)),
                "action": In(Action),
                "c": In(lanes(Fp32, config.cols)),
                "c_head": In(range(self.c_places)),
                "c_arrives": In(1),
                "sums": In(Fp32).array(config.cols),
                "results": Out(Fp32).array(config.cols),
                "emit": Out(1),
                "last": Out(1),
            }
        )

    def build(self, m: Module) -> None:
        wait, walk = self.lead - _ADD, _FINISH + self.config.cols
        tags = taps(m, "tag", delayed(m, "tag_wait", self.tag, wait), walk)
        actions = taps(m, "action", self.action, wait + walk, reset=True)[wait:]
        m.d.comb += [
            self.emit.eq(actions[self.latency - wait].emit),
            self.last.eq(tags[self.latency - wait].last),
        ]
        for col in range(self.config.cols):
            column = add(m, f"column_{col}", GatedAccumulatorColumn(self.config, self.c_places))
            for step in range(_FINISH + 1):
                m.d.comb += column.tags[step].eq(tags[col + step])
                m.d.comb += column.actions[step].eq(actions[col + step])
            m.d.comb += [
                column.c.eq(self.c[col]),
                column.c_head.eq(self.c_head),
                column.c_arrives.eq(self.c_arrives),
                column.sum.eq(self.sums[col]),
                self.results[col].eq(column.result),
            ]
