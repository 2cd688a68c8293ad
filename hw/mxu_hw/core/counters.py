"""The performance counters."""

from functools import reduce
from operator import or_

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from mxu import Config
from mxu.spec.isa.registers import counters_of
from mxu_hw.arithmetic.chains import add_with_carry, sum_or_load
from mxu_hw.arithmetic.integers import incremented
from mxu_hw.block import Block, add
from mxu_hw.bus.axi import LITE_BITS
from mxu_hw.delay import past
from mxu_hw.ram import RegisteredRam

_IN_BEATS = "bytes_read", "bytes_written", "bytes_sent", "bytes_received"


def counter_words(config: Config) -> int:
    """Each counter's low word, and then its high word."""
    return 2 * len(counters_of(config))


def events(config: Config) -> data.StructLayout:
    """What each counter gains in one cycle. Those of bytes count whole beats."""
    most = {"macs": config.rows * config.cols, "vector_elements": 2 * config.lanes}
    most |= dict.fromkeys(["bytes_sent", "bytes_received"], config.ports // 2)
    return data.StructLayout({name: range(most.get(name, 1) + 1) for name in counters_of(config)})


class Counters(Block):
    """Adds up `events` since the last `clear`, in a fraction of the area of plain counters.

    The totals live in a RAM, and share one adder a word at a time. Each counter has only a few
    bits of its own, which count until its turn comes round. `total` shows word `number`, as it
    stood at most three cycles ago.
    """

    def __init__(self, config: Config) -> None:
        self.config = config
        super().__init__(
            {
                "events": In(events(config)),
                "clear": In(1),
                "number": Out(range(counter_words(config))),
                "total": Out(LITE_BITS),
            }
        )

    def build(self, m: Module) -> None:
        names, words = counters_of(self.config), counter_words(self.config)
        turn = Signal(range(words))
        token = Signal(words, init=1)  # `turn`, one-hot.
        first_round = Signal(init=1)
        m.d.sync += [
            turn.eq(Mux(self.clear | token[-1], 0, incremented(turn))),
            token.eq(Mux(self.clear, 1, token.rotate_left(1))),
            first_round.eq(self.clear | first_round & ~token[-1]),
        ]

        # A counter hands over what it has gained just as its low word comes out of the RAM.
        recent = [self._recent(m, name, token[2 * n + 1]) for n, name in enumerate(names)]
        gained = past(m, "gained", reduce(or_, recent))
        ram = add(m, "totals", RegisteredRam(LITE_BITS, words))
        carry = Signal(reset_less=True)
        summed = add_with_carry(gained, ram.read_data | Const(0, LITE_BITS + 1), carry)
        afresh = past(m, "first_round", first_round, 2)
        m.d.sync += Cat(self.total, carry).eq(Mux(afresh, gained, summed))
        m.d.comb += [
            self.number.eq(past(m, "turn", turn, 3, reset=True)),
            ram.read.eq(1),
            ram.read_address.eq(turn),
            ram.write.eq(1),
            ram.write_address.eq(self.number),
            ram.write_data.eq(self.total),
        ]

    def _recent(self, m: Module, name: str, its_turn: Value) -> Value:
        """In its turn, what a counter has gained since the last; otherwise 0."""
        gain = self.events[name]
        own = Signal(len(gain) + counter_words(self.config).bit_length(), name=f"recent_{name}")
        following = sum_or_load(m, f"add_{name}", own, gain, load=its_turn, value=gain)
        m.d.sync += own.eq(Mux(self.clear, 0, following))
        scale = exact_log2(self.config.bus_bits // 8) if name in _IN_BEATS else 0
        return Mux(its_turn, own, 0).shift_left(scale)
