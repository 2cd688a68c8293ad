"""An AXI4 slave in front of a ×16 SDR SDRAM."""

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from mxu import ConfigError
from mxu.spec.sdram import Part
from mxu_hw.block import Block, add
from mxu_hw.bus.axi import Response, axi
from mxu_hw.delay import past, taps
from mxu_hw.layout import pack
from mxu_hw.memory.geometry import offset_bits
from mxu_hw.memory.parts import Pads, choose_pads, read_latency
from mxu_hw.memory.rows import BURST_WORDS, RowManager, SdramCommand
from mxu_hw.memory.segments import BANK_BITS, Splitter, rows_of
from mxu_hw.streams import buffered, feeding, fires, offer, track

WORD_BITS = 16
READ_BEATS = 16
_Access = data.StructLayout({"ends_beat": 1, "ends_burst": 1, "outside": 1})


class SdramController(Block):
    """The ports of a controller for any width of chip.

    Bursts are served in the order taken, so one that the master stalls holds up all others,
    though never a refresh. Addresses past the end give DECERR. Bursts wait until
    `initialised`, which follows a reset by about `part.power_up`.

    Every pin comes from or goes into a register. The top level ties CS# low and CKE high, inverts
    the chip's clock, and adds the registers that `pads` describes; by default `choose_pads` picks
    the edge on which they sample, so the top level must follow `self.pads.falling_edge`.
    """

    def __init__(
        self, part: Part, clock_hz: float, bus_bits: int, pads: Pads | None = None
    ) -> None:
        offset_bits(bus_bits)
        if not (11 <= part.row_bits <= 13 and 8 <= part.column_bits <= 10):
            raise ConfigError("an SDRAM has 11 to 13 row bits and 8 to 10 column bits")
        if part.word_bits not in (16, 32):
            raise ConfigError(f"an SDRAM has words of 16 or 32 bits, not {part.word_bits!r}")
        if part.cas_latency not in (2, 3):
            raise ConfigError(f"the CAS latency must be 2 or 3, not {part.cas_latency!r}")
        if not clock_hz > 0:
            raise ConfigError(f"the clock must be positive, not {clock_hz!r} Hz")
        self.part, self.clock_hz, self.bus_bits = part, clock_hz, bus_bits
        self.size_bytes = part.size_bytes
        self.pads = pads or choose_pads(part, clock_hz)
        self.read_latency = read_latency(part, clock_hz, self.pads)
        super().__init__(
            {
                "bus": In(axi(bus_bits)),
                "initialised": Out(1),
                "command": Out(SdramCommand, init=SdramCommand.NOP),
                "bank": Out(BANK_BITS),
                "address": Out(part.row_bits),
                **({"dqm": Out(WORD_BITS // 8, init=0b11)} if part.has_masks else {}),
                "dq_out": Out(part.word_bits),
                "dq_enable": Out(1),
                "dq_in": In(part.word_bits),
            }
        )


class Sdram(SdramController):
    """An AXI4 slave in front of a ×16 SDR SDRAM.

    It moves a word a cycle, with no gap between bursts whose rows can be opened in time. A burst
    that the master stalls holds up the others, but never a refresh. Addresses past the end give
    DECERR, and read as zero.
    """

    def build(self, m: Module) -> None:
        splitter = add(m, "splitter", Splitter(rows_of(self.part), self.bus_bits))
        rows = add(m, "rows", RowManager(self.part, self.clock_hz, self.bus_bits))
        wiring.connect(m, wiring.flipped(self.bus.ar), splitter.ar)
        wiring.connect(m, wiring.flipped(self.bus.aw), splitter.aw)
        wiring.connect(m, splitter.segments, rows.segments)

        # An access takes two cycles. The first issues its command, and the second steps on.
        active, issue, second = Signal(), Signal(), Signal()
        current = Signal(rows.opened.payload.shape(), reset_less=True)
        pair = Signal(exact_log2(self.bus_bits // (BURST_WORDS * WORD_BITS)), reset_less=True)
        ends_beat = Signal(reset_less=True)
        ends_segment = Signal(reset_less=True)
        position = Cat(pair, current.first)
        m.d.sync += [
            second.eq(issue),
            ends_beat.eq(pair.all()),
            ends_segment.eq(pair.all() & (current.first == current.last)),
        ]
        m.d.comb += rows.opened.ready.eq(~active | second & ends_segment)
        with m.If(rows.opened.ready):
            m.d.sync += [active.eq(rows.opened.valid), current.eq(rows.opened.payload), pair.eq(0)]
        with m.Elif(second):
            m.d.sync += position.eq(position + 1)

        access = pack(
            _Access,
            ends_beat=ends_beat,
            ends_burst=ends_segment & current.ends_burst,
            outside=current.outside,
        )
        writes, reads = issue & current.write, issue & ~current.write
        has_room = self._read(m, second & ~current.write, access)
        has_data = self._write(m, writes, second & current.write, Cat(second, pair), access)
        with m.If(~rows.initialised):
            m.d.sync += self.dqm.eq(self.dqm.init)

        # The chip drives the pins until its last word, and a cycle more passes before we do.
        draining = Signal(self.part.cas_latency + BURST_WORDS)
        m.d.sync += draining.eq(Mux(reads, -1, draining >> 1))

        its_turn = active & ~second & ~rows.pause
        m.d.comb += [
            issue.eq(its_turn & Mux(current.write, has_data & ~draining[0], has_room)),
            rows.current.bank.eq(current.bank),
            rows.current.row.eq(current.row),
            rows.moving.eq(active & ~current.outside),
            rows.slot.eq(~active | second),
            rows.accessed.eq(second),
            self.initialised.eq(rows.initialised),
        ]
        with m.If(its_turn):
            m.d.sync += [
                self.command.eq(SdramCommand.NOP),
                self.bank.eq(current.bank),
                self.address.eq(position * BURST_WORDS),
            ]
            with m.If(issue & ~current.outside):
                m.d.sync += self.command.eq(
                    Mux(current.write, SdramCommand.WRITE, SdramCommand.READ)
                )
        with m.Else():
            m.d.sync += [
                self.command.eq(rows.command),
                self.bank.eq(rows.bank),
                self.address.eq(rows.address),
            ]

    def _write(
        self, m: Module, first: Value, second: Value, word: Value, access: data.View
    ) -> Value:
        """Send the words of the W channel. Returns whether a WRITE can be issued."""
        w, b = buffered(m, "written", self.bus.w), self.bus.b
        responses = feeding(m, "responses", b)
        m.d.sync += [
            self.dq_out.eq(w.payload.data.word_select(word, WORD_BITS)),
            self.dq_enable.eq(first | second),
            self.dqm.eq(Mux(first | second, ~w.payload.strb.word_select(word, len(self.dqm)), 0)),
        ]
        m.d.comb += [
            w.ready.eq(second & access.ends_beat),
            responses.valid.eq(second & access.ends_burst),
            responses.payload.resp.eq(Mux(access.outside, Response.DECERR, Response.OKAY)),
        ]
        return w.valid & responses.ready

    def _read(self, m: Module, second: Value, access: data.View) -> Value:
        """Gather words into beats for the R channel. Returns whether a READ's data has a place."""
        r = self.bus.r
        # `second` is high while READ is on `command`. A refresh may come in the middle of a beat.
        latency = self.read_latency + BURST_WORDS
        *_, first_word, second_word, gathered = taps(m, "reading", second, latency, reset=True)
        about = past(m, "about", access, latency)
        words = Signal(self.bus_bits, reset_less=True)
        with m.If(first_word | second_word):
            m.d.sync += words.eq(Cat(words[WORD_BITS:], self.dq_in))
        offer(
            m,
            feeding(m, "beats", r, READ_BEATS),
            gathered & about.ends_beat,
            data=Mux(about.outside, 0, words),
            resp=Mux(about.outside, Response.DECERR, Response.OKAY),
            last=about.ends_burst,
        )

        owed = Signal(range(READ_BEATS + 1))
        delivered = Signal()
        m.d.sync += delivered.eq(fires(r))
        track(m, owed, up=second & access.ends_beat, down=delivered)
        return ~owed[-1]
