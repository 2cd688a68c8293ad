"""Everything that an SDRAM needs besides reads and writes: start-up, refresh and open rows."""

import math

from amaranth import Array, Module, Signal, Value
from amaranth.lib import data, enum, stream
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from mxu.spec.sdram import Part
from mxu_hw.block import Block
from mxu_hw.memory.segments import BANK_BITS, rows_of, segment

BURST_WORDS = 2
"""Each READ or WRITE moves two words, which leaves every other cycle free for row commands. With
no byte masks it must be one word, and then `RowManager` asks for such a cycle."""

_ALL_BANKS = 1 << 10  # A10, with PRECHARGE.
_CAS_LATENCY_SHIFT = 4  # In the mode register, whose lowest bits are the burst's length as a log.


class SdramCommand(enum.Enum):
    """The levels of RAS#, CAS# and WE#, from the top bit down."""

    LOAD_MODE = 0b000
    REFRESH = 0b001
    PRECHARGE = 0b010
    ACTIVATE = 0b011
    WRITE = 0b100
    READ = 0b101
    NOP = 0b111


class RowManager(Block):
    """Opens each segment's row, while the segment before it is moving data, and passes it on.

    `current` is that earlier segment, if `moving`. `slot` says that it leaves this cycle's
    command free, and `accessed` that it issued one in the last cycle. A refresh does not wait
    for it, since the master could stall it forever: `pause` stops it until its row is open again.
    `command`, `bank` and `address` are combinational.
    """

    def __init__(self, part: Part, clock_hz: float, bus_bits: int) -> None:
        self.part, self.clock_hz = part, clock_hz
        layout = segment(rows_of(part), bus_bits)
        super().__init__(
            {
                "segments": In(stream.Signature(layout)),
                "opened": Out(stream.Signature(layout)),
                "current": In(data.StructLayout({"bank": BANK_BITS, "row": part.row_bits})),
                "moving": In(1),
                "slot": In(1),
                "accessed": In(1),
                "pause": Out(1, init=1),
                "initialised": Out(1),
                "command": Out(SdramCommand, init=SdramCommand.NOP),
                "bank": Out(BANK_BITS),
                "address": Out(part.row_bits),
                **({} if part.has_masks else {"wants_slot": Out(1)}),
            }
        )

    def _cycles(self, nanoseconds: float, fewest: int = 1) -> int:
        return max(fewest, math.ceil(nanoseconds * self.clock_hz / 1e9))

    def build(self, m: Module) -> None:
        part, cycles = self.part, self._cycles
        banks = range(1 << BANK_BITS)

        # Row commands are far enough apart that one set of timers serves all banks.
        precharges, activates, refreshes, loads = (
            Signal(name=name) for name in ("precharges", "activates", "refreshes", "loads")
        )
        between_rows = max(cycles(part.t_rc), cycles(part.t_rrd, part.fewest_cycles))
        may_precharge = _after(m, "may_precharge", (activates, cycles(part.t_ras)))
        may_activate = _after(
            m,
            "may_activate",
            (activates, between_rows),
            (precharges, cycles(part.t_rp)),
            (refreshes, cycles(part.t_rfc)),
            (loads, cycles(part.t_mrd, part.fewest_cycles)),
        )
        # Handing a segment on takes a cycle of tRCD.
        may_access = _after(m, "may_access", (activates, cycles(part.t_rcd) - 1))
        recovery = cycles(part.t_wr, part.fewest_cycles)
        all_recovered = _after(m, "all_recovered", (self.accessed, recovery))
        # `bank_free`, below, takes the last cycle of tWR.
        recovered = Array(
            _after(m, f"recovered_{n}", (self.accessed & (self.current.bank == n), recovery - 1))
            for n in banks
        )
        for strobe, command in (
            (precharges, SdramCommand.PRECHARGE),
            (activates, SdramCommand.ACTIVATE),
            (refreshes, SdramCommand.REFRESH),
            (loads, SdramCommand.LOAD_MODE),
        ):
            with m.If(strobe):
                m.d.comb += self.command.eq(command)

        is_open = Signal(len(banks))
        rows = Array(Signal(part.row_bits, name=f"row_{n}", reset_less=True) for n in banks)
        upcoming = Signal(self.segments.payload.shape(), reset_less=True)
        m.d.comb += [self.opened.payload.eq(upcoming), self.bank.eq(upcoming.bank)]

        # Nothing can come to use the bank while `upcoming` waits, so old news of it is safe.
        bank_free = Signal(reset_less=True)
        in_use = self.moving & (self.current.bank == upcoming.bank)
        m.d.sync += bank_free.eq(recovered[upcoming.bank] & ~in_use)

        # What `upcoming` needs next. A refresh closes every row, so it starts again after one.
        held, unknown, conflicts, closed, ready = (
            Signal(name=name) for name in ("held", "unknown", "conflicts", "closed", "ready")
        )
        with m.If(self.pause):
            m.d.sync += [unknown.eq(held), conflicts.eq(0), closed.eq(0), ready.eq(0)]
        with m.Elif(unknown):
            bank_open = is_open.bit_select(upcoming.bank, 1)
            hit = rows[upcoming.bank] == upcoming.row
            m.d.sync += [
                unknown.eq(0),
                conflicts.eq(~upcoming.outside & bank_open & ~hit),
                closed.eq(~upcoming.outside & ~bank_open),
                ready.eq(upcoming.outside | bank_open & hit),
            ]
        with m.Elif(precharges):
            m.d.sync += [conflicts.eq(0), closed.eq(1)]
        with m.Elif(activates):
            m.d.sync += [closed.eq(0), ready.eq(1)]
        with m.If(closed):
            m.d.sync += rows[upcoming.bank].eq(upcoming.row)

        m.d.comb += [
            self.opened.valid.eq(ready & may_access & ~self.pause),
            self.segments.ready.eq(~held | self.opened.valid & self.opened.ready),
        ]
        with m.If(self.segments.ready):
            m.d.sync += [
                upcoming.eq(self.segments.payload),
                held.eq(self.segments.valid),
                unknown.eq(self.segments.valid),
                ready.eq(0),
            ]

        if not part.has_masks:
            m.d.comb += self.wants_slot.eq(
                closed & may_activate | conflicts & may_precharge & bank_free
            )

        # The same timer counts out the wait at power-up. Its period is a cycle short, which
        # makes up for refreshes that are held back.
        period = math.floor(part.t_refi * self.clock_hz / 1e9) - 1
        timer = Signal(range(-1, period), init=period - 2)
        tick = timer[-1]
        m.d.sync += timer.eq(timer - 1)
        with m.If(tick):
            m.d.sync += timer.eq(timer.init)
        start_ticks = math.ceil(cycles(part.power_up) / period) + 1
        count = Signal(range(max(start_ticks, part.initial_refreshes) + 1), init=start_ticks)

        with m.FSM():
            with m.State("power up"):
                with m.If(tick):
                    m.d.sync += count.eq(count - 1)
                with m.If(count == 0):
                    m.d.sync += count.eq(part.initial_refreshes - 1)
                    m.next = "close all"
            with m.State("close all"):
                m.d.comb += self.address.eq(_ALL_BANKS)
                m.d.sync += is_open.eq(0)
                with m.If(may_precharge & all_recovered & ~self.accessed):
                    m.d.comb += precharges.eq(1)
                    m.next = "refresh"
            with m.State("refresh"), m.If(may_activate):
                m.d.comb += refreshes.eq(1)
                with m.If(self.initialised):
                    m.next = "reopen"
                with m.Else():
                    m.d.sync += count.eq(count - 1)
                    with m.If(count == 0):
                        m.next = "load mode"
            with m.State("load mode"):
                burst_words = BURST_WORDS if part.has_masks else 1
                mode = part.cas_latency << _CAS_LATENCY_SHIFT | exact_log2(burst_words)
                m.d.comb += [self.bank.eq(0), self.address.eq(mode)]
                with m.If(may_activate):
                    m.d.comb += loads.eq(1)
                    m.d.sync += self.initialised.eq(1)
                    m.next = "resume"
            with m.State("reopen"):
                m.d.comb += [self.bank.eq(self.current.bank), self.address.eq(self.current.row)]
                with m.If(~self.moving):
                    m.next = "resume"
                with m.Elif(may_activate):
                    m.d.comb += activates.eq(1)
                    m.d.sync += is_open.eq(1 << self.current.bank)
                    m.next = "resume"
            with m.State("resume"), m.If(may_access):
                m.d.sync += self.pause.eq(0)
                m.next = "serve"
            with m.State("serve"):
                with m.If(closed):
                    m.d.comb += self.address.eq(upcoming.row)
                    with m.If(self.slot & may_activate):
                        m.d.comb += activates.eq(1)
                        m.d.sync += is_open.eq(is_open | 1 << upcoming.bank)
                with m.If(conflicts & self.slot & may_precharge & bank_free):
                    m.d.comb += precharges.eq(1)
                with m.If(tick):
                    m.d.sync += self.pause.eq(1)
                    m.next = "close all"


def _after(m: Module, name: str, *waits: tuple[Value, int]) -> Signal:
    """A register that is high once each event is at least its number of cycles in the past."""
    remaining = Signal(max(1, *(cycles - 1 for _, cycles in waits)), name=f"{name}_wait")
    upcoming = remaining >> 1
    for event, cycles in waits:
        upcoming |= event.replicate(max(0, cycles - 1))
    passed = Signal(name=name)
    m.d.sync += remaining.eq(upcoming)
    m.d.comb += passed.eq(~remaining[0])
    return passed
