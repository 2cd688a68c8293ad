"""Holding a row back until the accumulator that it reads has been written."""

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib.wiring import In, Out

from mxu_hw.block import Block
from mxu_hw.delay import taps


class HazardGuard(Block):
    """Keeps a row that reads an address `spacing` cycles or more behind one that writes it.

    Nothing stalls past admission, so rows reach the accumulators as far apart as they were
    admitted. A row is compared with the recent writers once, as it arrives at the gate; the answer
    then counts down, and `blocked` comes straight from a register.
    """

    def __init__(self, address_width: int, spacing: int) -> None:
        self.spacing = spacing
        super().__init__(
            {
                "arriving": In(1),  # The gate takes a new row, so any row that was there has left.
                "arriving_address": In(address_width),
                "arriving_reads": In(1),
                "gate_address": In(address_width),
                "gate_writes": In(1),
                "blocked": Out(1),
            }
        )

    def build(self, m: Module) -> None:
        history = self.spacing - 2
        addresses = taps(m, "address", self.gate_address, history)
        written = taps(m, "written", self.gate_writes & self.arriving, history, reset=True)
        written[0] = self.gate_writes  # Looked at only when `arriving`.

        # Bit n: a writer is in the way for n + 1 more cycles.
        conflicts = Cat(
            self.arriving_reads & valid & (address == self.arriving_address)
            for valid, address in zip(reversed(written), reversed(addresses), strict=True)
        )
        pending = Signal(len(conflicts), reset_less=True)
        m.d.sync += [
            pending.eq(Mux(self.arriving, conflicts, pending[1:])),
            self.blocked.eq(Mux(self.arriving, conflicts.any(), pending[1:].any())),
        ]
