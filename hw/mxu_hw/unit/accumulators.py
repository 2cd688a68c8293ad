"""The fp32 accumulators under the array."""

from amaranth import Module, Mux, Signal
from amaranth.lib import data
from amaranth.lib.wiring import In, Out
from amaranth.utils import ceil_log2

from mxu import Config
from mxu_hw.arithmetic.adder import Fp32Adder
from mxu_hw.arithmetic.formats import Fp32, lanes, width
from mxu_hw.arithmetic.rounding import Bf16Rounder
from mxu_hw.block import Block, add
from mxu_hw.delay import delayed, past, taps
from mxu_hw.layout import pack
from mxu_hw.ram import RegisteredRam, address_width
from mxu_hw.unit.tag import Action, tag

_READ_CYCLES = 2
_FETCH_CYCLES = _READ_CYCLES + 1  # And one to choose what the sum is added to.
C_AHEAD = 3  # The places of rows of C that wait at the gate, and the one that is being written.


def _steps(depth: int, c_places: int) -> data.StructLayout:
    """What a column does in one cycle. Each stage of it works on a different row."""
    return data.StructLayout(
        {
            "read_address": address_width(depth),
            "c_place": address_width(c_places),
            "add_stored": 1,
            "add_nothing": 1,
            "write_address": address_width(depth),
            "store": 1,
            "to_bf16": 1,
        }
    )


class AccumulatorColumn(Block):
    """One column's accumulators, its rows of C and its adder.

    It does what `west` says a cycle later, and passes that on to the `east`. So no control signal
    reaches further than the next column. `c` is written to place `c_head` in every cycle.
    """

    def __init__(self, depth: int, c_places: int) -> None:
        self.depth, self.c_places = depth, c_places
        super().__init__(
            {
                "west": In(_steps(depth, c_places)),
                "east": Out(_steps(depth, c_places)),
                "c": In(width(Fp32)),
                "c_head": In(address_width(c_places)),
                "sum": In(Fp32),
                "result": Out(Fp32),
            }
        )

    def build(self, m: Module) -> None:
        stored = add(m, "stored", RegisteredRam(width(Fp32), self.depth))
        initial = add(m, "initial", RegisteredRam(width(Fp32), self.c_places))
        adder, rounder = add(m, "adder", Fp32Adder()), add(m, "rounder", Bf16Rounder())
        now = past(m, "steps", self.west)

        # Adding to -0 changes nothing, not even the sign of a zero.
        start = Signal(width(Fp32), reset_less=True)
        fetched = Mux(now.add_stored, stored.read_data, initial.read_data)
        m.d.sync += start.eq(Mux(now.add_nothing, pack(Fp32, sign=1), fetched))

        m.d.comb += [
            self.east.eq(now),
            initial.write.eq(1),
            initial.write_address.eq(self.c_head),
            initial.write_data.eq(self.c),
            initial.read.eq(1),
            initial.read_address.eq(now.c_place),
            stored.read.eq(1),
            stored.read_address.eq(now.read_address),
            adder.x.eq(start),
            adder.y.eq(self.sum),
            stored.write.eq(now.store),
            stored.write_address.eq(now.write_address),
            stored.write_data.eq(adder.total),
            rounder.x.eq(adder.total),
            rounder.enable.eq(now.to_bf16),
            self.result.eq(rounder.y),
        ]


class Accumulators(Block):
    """Adds each tile sum to nothing, to a stored row or to C; then stores the total or emits it.

    The columns stay skewed as the array left them, one cycle apart, and the tag walks along
    beside them. Counting from a row's `tag` and `action`, `sums[j]` comes `lead + j` cycles
    later, and `results[j]` leaves after `latency + j`. `emit` and `last` leave with column 0.

    `c` is written to place `c_head` in every cycle, and waits there for the tag that names it.
    It takes a row every cycle and never stalls. A row that reads an address must come `spacing`
    cycles or more after one that writes it.
    """

    def __init__(self, config: Config, lead: int) -> None:
        self.config, self.lead = config, lead
        self._add_cycles = Fp32Adder().latency
        self.spacing = _FETCH_CYCLES + self._add_cycles + 1
        self.latency = lead + self._add_cycles + Bf16Rounder().latency
        self.c_places: int = 1 << ceil_log2(lead + config.cols + C_AHEAD)
        super().__init__(
            {
                "tag": In(tag(config, self.c_places)),
                "action": In(Action),
                "c": In(lanes(Fp32, config.cols)),
                "c_head": In(range(self.c_places)),
                "sums": In(Fp32).array(config.cols),
                "results": Out(Fp32).array(config.cols),
                "emit": Out(1),
                "last": Out(1),
            }
        )

    def build(self, m: Module) -> None:
        shape = self.config.accumulator_depth, self.c_places
        # Column 0 must be told of a fetch after `wait` cycles. The other steps count from then.
        wait = self.lead - _FETCH_CYCLES - 1
        store = _FETCH_CYCLES + self._add_cycles

        first = delayed(m, "tag_wait", self.tag, wait)
        tags = taps(m, "tag", first, self.latency - wait)
        actions = taps(m, "action", self.action, self.latency, reset=True)
        m.d.comb += [self.emit.eq(actions[-1].emit), self.last.eq(tags[-1].last)]

        choosing = tags[_READ_CYCLES]
        steps = pack(
            _steps(*shape),
            read_address=first.address,
            c_place=first.c_place,
            add_stored=choosing.add_stored,
            add_nothing=~choosing.add_stored & ~choosing.add_initial,
            write_address=tags[store].address,
            store=actions[wait + store].store,
            to_bf16=tags[store].to_bf16,
        )
        for col in range(self.config.cols):
            column = add(m, f"column_{col}", AccumulatorColumn(*shape))
            m.d.comb += [
                column.west.eq(steps),
                column.c.eq(self.c[col]),
                column.c_head.eq(self.c_head),
                column.sum.eq(self.sums[col]),
                self.results[col].eq(column.result),
            ]
            steps = column.east
