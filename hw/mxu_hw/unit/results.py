"""The queue that lets results wait for the outside world while the array never does."""

from amaranth import Cat, Module, Signal
from amaranth.lib.wiring import In, Out
from amaranth.utils import ceil_log2

from mxu_hw.arithmetic.formats import Fp32, lanes
from mxu_hw.block import Block, add
from mxu_hw.delay import taps
from mxu_hw.ram import Ram
from mxu_hw.unit.ports import packets

_ROOM_LAG = 3  # Rows that may be admitted before a fall of `room` has taken effect.


class ResultQueue(Block):
    """A FIFO whose places are reserved ahead, and which straightens skewed rows as it goes.

    Pulse `reserve` in the cycle after admitting a row that will emit, and admit one only while
    there is `room`. Its `push` and `last` come `lead` cycles after `reserve`, and `columns[j]`
    j cycles after those. Each column has a RAM of its own, written at that column's time and read
    with all the others, so no deskew buffer is needed.

    It is deep enough that `room` stays high for as long as `results` is ready, and for `backlog`
    rows longer.
    """

    def __init__(self, cols: int, lead: int, backlog: int) -> None:
        self.cols = cols
        self.latency = cols + 2  # From `push` to `results`.
        self.depth = 1 << ceil_log2(lead + cols + 2 * _ROOM_LAG + backlog)
        super().__init__(
            {
                "reserve": In(1),
                "room": Out(1),
                "push": In(1),
                "last": In(1),
                "columns": In(Fp32).array(cols),
                "results": Out(packets(lanes(Fp32, cols))),
                "busy": Out(1),
            }
        )

    def build(self, m: Module) -> None:
        head = Signal(range(self.depth))
        tail = Signal(range(self.depth))
        m.d.sync += head.eq(head + self.push)
        heads = taps(m, "head", head, self.cols - 1, reset=True)

        # Two registers lie between the RAMs and the port, and move together.
        advance = Signal()
        fetched = Signal()
        popped = Signal()
        offered = Signal(self.results.payload.shape(), reset_less=True)
        pop = advance & (tail != heads[-1])
        m.d.comb += [advance.eq(self.results.ready | ~self.results.valid)]
        m.d.sync += [tail.eq(tail + pop), popped.eq(pop)]

        words = []
        for col, column in enumerate(self.columns):
            word = Cat(self.last, column) if col == 0 else column.as_value()
            ram = add(m, f"ram_{col}", Ram(len(word), self.depth))
            m.d.comb += [
                ram.write.eq(1),  # The place at the head is free until a push moves the head on.
                ram.write_address.eq(heads[col]),
                ram.write_data.eq(word),
                ram.read.eq(advance),
                ram.read_address.eq(tail),
            ]
            words.append(ram.read_data)
        read = Cat(words)
        with m.If(advance):
            m.d.sync += [
                fetched.eq(pop),
                self.results.valid.eq(fetched),
                offered.last.eq(read[0]),
                offered.data.eq(read[1:]),
            ]
        m.d.comb += self.results.payload.eq(offered)

        reserved = Signal(range(self.depth))
        m.d.sync += [
            reserved.eq(reserved + self.reserve - popped),
            self.room.eq(reserved < self.depth - _ROOM_LAG),
        ]
        m.d.comb += self.busy.eq(reserved.any() | fetched | self.results.valid)
