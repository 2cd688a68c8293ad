"""Holding a row back until the accumulator that it reads has been written."""

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import data
from amaranth.lib.wiring import In, Out

from mxu_hw.block import Block
from mxu_hw.delay import taps


class HazardGuard(Block):
    """Keeps a row that reads an address `spacing` cycles or more behind one that writes it.

    Nothing stalls past admission, so rows reach the accumulators as far apart as they were
    admitted. The next row at the gate is either the `following` one of this command or the `first`
    of the next. Which it is becomes known late in the cycle, so both are compared with the recent
    writers. The answer then counts down, and `blocked` is an OR of three registers.
    """

    def __init__(self, address_width: int, spacing: int) -> None:
        self.spacing = spacing
        candidate = data.StructLayout({"address": address_width, "reads": 1, "chosen": 1})
        super().__init__(
            {
                "address": In(address_width),  # Of the row at the gate.
                "writes": In(1),
                "admit": In(1),
                "following": In(candidate),
                "first": In(candidate),
                "blocked": Out(1),
            }
        )

    def build(self, m: Module) -> None:
        history = self.spacing - 2
        addresses = taps(m, "address", self.address, history)
        written = taps(m, "written", self.writes & self.admit, history, reset=True)
        written[0] = self.writes  # If a row is chosen, the one at the gate is leaving.
        writers = list(zip(written, addresses, strict=True))[::-1]

        # Bit n: a writer is in the way for n + 1 more cycles.
        pending = Signal(len(writers))
        sources = {"earlier": (Cat(1), pending[1:])}
        for name, rivals in ("first", writers), ("following", writers[:-1]):
            row = getattr(self, name)
            conflicts = Cat(valid & (address == row.address) for valid, address in rivals)
            sources[name] = row.chosen & row.reads, conflicts

        still_pending, blocked = Cat(), []
        for name, (applies, conflicts) in sources.items():
            still_pending |= Mux(applies, conflicts, 0)
            blocked.append(Signal(name=f"blocked_by_{name}"))
            m.d.sync += blocked[-1].eq(applies & conflicts.any())
        m.d.sync += pending.eq(still_pending)
        m.d.comb += self.blocked.eq(Cat(blocked).any())
