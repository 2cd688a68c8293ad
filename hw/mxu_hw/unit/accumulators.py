"""The fp32 accumulators under the array."""

from amaranth import Cat, Const, Module, Mux, Signal
from amaranth.lib.wiring import In, Out

from mxu import Config
from mxu_hw.arithmetic.adder import Fp32Adder
from mxu_hw.arithmetic.formats import Bf16, Fp32, lanes, width
from mxu_hw.arithmetic.rounding import Bf16Rounder
from mxu_hw.block import Block, add
from mxu_hw.delay import delayed, taps
from mxu_hw.layout import pack
from mxu_hw.ram import Ram
from mxu_hw.unit.ticket import Action, ticket

_FETCH_CYCLES = 2  # One in the RAM, one to choose what the sum is added to.


class Accumulators(Block):
    """Adds each tile sum to nothing, to a stored row or to C; then stores the total or emits it.

    The columns stay skewed as the array left them, one cycle apart, and the ticket walks along
    beside them. Counting from a row's `ticket` and `action`, its `addend` comes a cycle earlier,
    `sums[j]` comes `lead + j` cycles later, and `results[j]` leaves after `latency + j`. `emit`
    and `last` leave with column 0.

    A row that reads an address must come `spacing` cycles or more after one that writes it.
    """

    def __init__(self, config: Config, lead: int) -> None:
        self.config, self.lead = config, lead
        self._add_cycles = Fp32Adder().latency
        self._round_cycles = Bf16Rounder().latency
        self.spacing = _FETCH_CYCLES + self._add_cycles + 1
        self.latency = lead + self._add_cycles + self._round_cycles + 1
        super().__init__(
            {
                "ticket": In(ticket(config)),
                "action": In(Action),
                "addend": In(lanes(Fp32, config.cols)),
                "sums": In(Fp32).array(config.cols),
                "results": Out(Fp32).array(config.cols),
                "emit": Out(1),
                "last": Out(1),
            }
        )

    def build(self, m: Module) -> None:
        cols = self.config.cols
        # When each step happens in column 0, in cycles from the fetch.
        choose = _FETCH_CYCLES - 1
        store = _FETCH_CYCLES + self._add_cycles
        narrow = store + self._round_cycles

        fetch = self.lead - _FETCH_CYCLES
        tickets = taps(m, "ticket", delayed(m, "ticket_wait", self.ticket, fetch), narrow + cols)
        stores = taps(m, "store", self.action.store, fetch + store + cols - 1, reset=True)[fetch:]
        m.d.comb += [
            self.emit.eq(taps(m, "emit", self.action.emit, self.latency, reset=True)[-1]),
            self.last.eq(tickets[narrow + 1].last),
        ]

        for col in range(cols):
            ram = add(m, f"ram_{col}", Ram(width(Fp32), self.config.accumulator_depth))
            adder = add(m, f"adder_{col}", Fp32Adder())
            rounder = add(m, f"rounder_{col}", Bf16Rounder())
            now = tickets[col:]

            # Adding to -0 changes nothing, not even the sign of a zero.
            initial = delayed(m, f"initial_wait_{col}", self.addend[col], self.lead + col)
            otherwise = Mux(now[choose].add_initial, initial, pack(Fp32, sign=1))
            start = Signal(width(Fp32), name=f"start_{col}", reset_less=True)
            m.d.sync += start.eq(Mux(now[choose].add_stored, ram.read_data, otherwise))

            m.d.comb += [
                ram.read.eq(1),
                ram.read_address.eq(now[0].address),
                adder.x.eq(start),
                adder.y.eq(self.sums[col]),
                ram.write.eq(stores[col + store]),
                ram.write_address.eq(now[store].address),
                ram.write_data.eq(adder.total),
                rounder.x.eq(adder.total),
            ]

            wide = delayed(m, f"unrounded_{col}", adder.total.as_value(), rounder.latency)
            short = Cat(Const(0, width(Fp32) - width(Bf16)), rounder.y)
            result = Signal(width(Fp32), name=f"result_{col}", reset_less=True)
            m.d.sync += result.eq(Mux(now[narrow].to_bf16, short, wide))
            m.d.comb += self.results[col].eq(result)
