"""The second buffer of weights, which waits in RAMs at the head of the grid."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib.wiring import In, Out
from amaranth.utils import ceil_log2

from mxu import Config
from mxu.support.integers import ceil_div
from mxu_hw.arithmetic.formats import Bf16, lanes, width
from mxu_hw.block import Block, add
from mxu_hw.delay import delayed, past, taps
from mxu_hw.ram import RegisteredRam


class ShadowWeights(Block):
    """Stores each tile as it is loaded, and plays it back, a row a cycle, after its `swap`.

    A swap descends the grid a row at a time too, so each PE finds its own weight on the column's
    bus just as it is told to take one, and needs no second register.

    The inputs are a slot's fields. A row of weights, as `operand`s, is cut into buses of
    `bus_width`. `buses[n]` has its part of row r `latency + start + n + r` cycles after the swap.
    """

    latency = 3

    def __init__(self, config: Config, operand: Any, bus_width: int, start: int) -> None:
        self.config, self.operand, self.start = config, operand, start
        self.variant = operand.__name__
        super().__init__(
            {
                "weights": In(lanes(Bf16, config.cols)),
                "load": In(config.rows),
                "swap": In(1),
                "buses": Out(bus_width).array(ceil_div(config.cols * width(operand), bus_width)),
            }
        )

    def build(self, m: Module) -> None:
        rows = self.config.rows

        # Later tiles are loaded while the last column has yet to read this one, so tiles take
        # turns in a ring of banks. Any bank will do to begin with.
        banks = 2 + (self.start + len(self.buses) - 1) // rows
        bank = Signal(ceil_log2(banks))
        awake = Signal()  # The slot that follows a reset may be unknown to a simulator.
        m.d.sync += [awake.eq(1), bank.eq(bank + (self.swap & awake))]

        write = past(m, "write", self.load.any())
        write_row = Cat()  # Verilog has no empty vector.
        if rows > 1:
            write_row = Signal(ceil_log2(rows), reset_less=True)
        for n, bit in enumerate(write_row):
            m.d.sync += bit.eq(Cat(self.load[row] for row in range(rows) if row >> n & 1).any())

        playing = Signal(len(write_row) + len(bank), reset_less=True)
        read_row, read_bank = playing[: len(write_row)], playing[len(write_row) :]
        m.d.sync += playing.eq(
            Mux(self.swap, bank.shift_left(len(read_row)), Cat((read_row + 1)[:-1], read_bank))
        )
        late = delayed(m, "start", playing, self.start)
        addresses = taps(m, "address", late, len(self.buses) - 1)

        operands = Cat(self.operand.of(Bf16(weight)) for weight in self.weights)
        for n, (bus, address) in enumerate(zip(self.buses, addresses, strict=True)):
            loaded = operands[n * len(bus) :][: len(bus)]
            ram = add(m, f"ram_{n}", RegisteredRam(len(bus), 1 << len(playing)))
            m.d.comb += [
                ram.write.eq(write),
                ram.write_address.eq(Cat(write_row, bank)),
                ram.write_data.eq(past(m, f"loaded_{n}", loaded)),
                ram.read.eq(1),
                ram.read_address.eq(address),
                bus.eq(ram.read_data),
            ]
