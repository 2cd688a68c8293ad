"""An AXI4 slave in front of a ×32 SDR SDRAM whose byte masks are tied low."""

from typing import Any

from amaranth import Module, Mux, Signal, Value
from amaranth.lib import data, wiring

from mxu import ConfigError
from mxu.spec.sdram import Part
from mxu_hw.block import add
from mxu_hw.bus.axi import Response
from mxu_hw.delay import past
from mxu_hw.layout import pack
from mxu_hw.memory.parts import Pads
from mxu_hw.memory.rows import RowManager, SdramCommand
from mxu_hw.memory.sdram import READ_BEATS, SdramController
from mxu_hw.memory.segments import Splitter, rows_of
from mxu_hw.streams import buffered, feeding, fires, new_stream, offer, track

_Access = data.StructLayout({"ends_burst": 1, "outside": 1})


class WideSdram(SdramController):
    """An AXI4 slave in front of a ×32 SDR SDRAM with no byte masks.

    It moves a beat a cycle, with a cycle's gap after each segment and for each row command. A burst
    that the master stalls holds up the others, but never a refresh.

    The chip writes whole words only, so for a beat that lacks a byte, the word is read first and
    the two are merged. Addresses past the end give DECERR, and read data that means nothing.
    """

    def __init__(
        self, part: Part, clock_hz: float, bus_bits: int, pads: Pads | None = None
    ) -> None:
        if bus_bits != part.word_bits:
            raise ConfigError(
                f"a ×{part.word_bits} SDRAM needs bus_bits={part.word_bits}, not {bus_bits!r}"
            )
        super().__init__(part, clock_hz, bus_bits, pads)

    def build(self, m: Module) -> None:
        splitter = add(m, "splitter", Splitter(rows_of(self.part), self.bus_bits))
        rows = add(m, "rows", RowManager(self.part, self.clock_hz, self.bus_bits))
        wiring.connect(m, wiring.flipped(self.bus.ar), splitter.ar)
        wiring.connect(m, wiring.flipped(self.bus.aw), splitter.aw)
        wiring.connect(m, splitter.segments, rows.segments)

        active, yielding, accessed = Signal(), Signal(), Signal()
        reads, writes, fetches = Signal(), Signal(), Signal()
        opened = rows.opened.payload
        current = Signal(opened.shape(), reset_less=True)
        following = Signal.like(current.first, reset_less=True)
        ends_segment = Signal(reset_less=True)
        m.d.comb += rows.opened.ready.eq(~active)
        with m.If(~active):
            m.d.sync += [
                active.eq(rows.opened.valid),
                current.eq(opened),
                following.eq(opened.first + 1),
                ends_segment.eq(opened.first == opened.last),
            ]
        with m.Elif(reads | writes):
            m.d.sync += [
                active.eq(~ends_segment),
                current.first.eq(following),
                following.eq(following + 1),
                ends_segment.eq(following == current.last),
            ]

        ends_burst = ends_segment & current.ends_burst
        access = pack(_Access, ends_burst=ends_burst, outside=current.outside)
        has_room = self._read(m, reads, access)
        has_word, lacks_bytes = self._write(m, writes, fetches, access)

        # The chip drives the pins until its last word, and a cycle more passes before we do.
        draining = Signal(self.part.cas_latency + 1)
        its_turn = active & ~yielding & ~rows.pause
        m.d.sync += [
            draining.eq(Mux(reads | fetches, -1, draining >> 1)),
            yielding.eq(rows.wants_slot & active & ~yielding),
            accessed.eq(reads | writes | fetches),
        ]
        m.d.comb += [
            reads.eq(its_turn & ~current.write & has_room),
            writes.eq(its_turn & current.write & has_word & ~draining[0]),
            fetches.eq(its_turn & current.write & lacks_bytes),
            rows.current.bank.eq(current.bank),
            rows.current.row.eq(current.row),
            rows.moving.eq((active | accessed) & ~current.outside),
            rows.slot.eq(~active | yielding),
            rows.accessed.eq(accessed),
            self.initialised.eq(rows.initialised),
        ]
        with m.If(its_turn):
            m.d.sync += [
                self.command.eq(SdramCommand.NOP),
                self.bank.eq(current.bank),
                self.address.eq(current.first),
            ]
            with m.If((reads | fetches) & ~current.outside):
                m.d.sync += self.command.eq(SdramCommand.READ)
            with m.If(writes & ~current.outside):
                m.d.sync += self.command.eq(SdramCommand.WRITE)
        with m.Else():
            m.d.sync += [
                self.command.eq(rows.command),
                self.bank.eq(rows.bank),
                self.address.eq(rows.address),
            ]

    def _write(self, m: Module, writes: Value, fetches: Value, access: Any) -> tuple[Value, Value]:
        """Returns whether a WRITE can be issued, and whether its word must first be read."""
        bus = self.bus.w
        fields = {"data": self.bus_bits, "strb": len(bus.payload.strb), "whole": 1}
        judged = new_stream("judged", data.StructLayout(fields))
        offer(m, judged, bus.valid, data=bus.p.data, strb=bus.p.strb, whole=bus.p.strb.all())
        m.d.comb += bus.ready.eq(judged.ready)
        w = buffered(m, "written", judged)

        fetched, merged = Signal(), Signal()
        arrives = past(m, "fetching", fetches, self.read_latency + 1, reset=True)
        m.d.sync += [
            fetched.eq((fetched | fetches) & ~writes),
            merged.eq((merged | arrives) & ~writes),
            self.dq_enable.eq(writes),
        ]
        for n, enabled in enumerate(w.payload.strb):
            byte = Mux(enabled, w.payload.data.word_select(n, 8), self.dq_in.word_select(n, 8))
            with m.If(~merged):
                m.d.sync += self.dq_out.word_select(n, 8).eq(byte)

        responses = feeding(m, "responses", self.bus.b)
        m.d.comb += w.ready.eq(writes)
        response = Mux(access.outside, Response.DECERR, Response.OKAY)
        offer(m, responses, writes & access.ends_burst, resp=response)
        has_word = w.valid & (w.payload.whole | merged) & responses.ready
        return has_word, w.valid & ~w.payload.whole & ~fetched

    def _read(self, m: Module, reads: Value, access: Any) -> Value:
        """Returns whether a READ's data has a place."""
        r = self.bus.r
        latency = self.read_latency + 1
        about = past(m, "about", access, latency)
        offer(
            m,
            feeding(m, "beats", r, READ_BEATS),
            past(m, "reading", reads, latency, reset=True),
            data=self.dq_in,
            resp=Mux(about.outside, Response.DECERR, Response.OKAY),
            last=about.ends_burst,
        )
        owed, delivered = Signal(range(READ_BEATS + 1)), Signal()
        m.d.sync += delivered.eq(fires(r))
        track(m, owed, up=reads, down=delivered)
        return ~owed[-1]
