"""Moving 32-bit words to and from the memory and the registers, for two clients in turn."""

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from mxu.spec.protocol import REGISTER_ADDRESS_BITS
from mxu_hw.block import Block
from mxu_hw.bus.axi import ADDRESS_BITS, axi, axi_lite, failed
from mxu_hw.memory.geometry import offset_bits

BURST_BITS = 10
"""A burst stays within an aligned KiB, so it has at most 256 beats and crosses no 4 KiB."""
_BYTE_BITS, _WORD_BYTES = 2, 4

Burst = data.StructLayout(
    {"first": ADDRESS_BITS, "last": BURST_BITS, "writes": 1, "to_registers": 1}
)
"""The addresses of its first and last bytes. One for the registers has a single word."""

CLIENT = wiring.Signature(
    {
        "asks": Out(1),
        "burst": Out(Burst),
        "words": Out(stream.Signature(32)),
        "strobes": Out(_WORD_BYTES),
        "fetched": In(1),
        "word": In(32),
        "done": In(1),
        "failed": In(1),
    }
)
"""`asks` holds until `done`, with which `failed` is valid. A `fetched` word cannot wait."""


class Mover(Block):
    """Runs two clients' bursts on the memory or the registers, one at a time, and `rare`'s first.

    It reads a word a cycle. It writes a word a cycle, and rests for one after each beat. A bus
    error does not end a burst, but shows as `failed` when it is `done`.
    """

    def __init__(self, bus_bits: int) -> None:
        self.bus_bits, self._offset = bus_bits, offset_bits(bus_bits)
        super().__init__(
            {
                "rare": In(CLIENT),
                "frequent": In(CLIENT),
                "memory": Out(axi(bus_bits)),
                "registers": Out(axi_lite(REGISTER_ADDRESS_BITS)),
            }
        )

    def build(self, m: Module) -> None:
        memory, registers, offset = self.memory, self.registers, self._offset
        burst = Signal(Burst, reset_less=True)
        idle, loading, starting, done = Signal(init=1), Signal(), Signal(), Signal()
        rares_turn = Signal()
        asked = self.rare.asks | self.frequent.asks
        m.d.sync += [idle.eq(idle & ~asked | done), loading.eq(idle & asked), starting.eq(loading)]
        with m.If(idle):
            m.d.sync += rares_turn.eq(self.rare.asks)
        with m.If(loading):
            m.d.sync += burst.eq(Mux(rares_turn, self.rare.burst, self.frequent.burst))

        beats = Signal(8, reset_less=True)
        m.d.sync += beats.eq(burst.last[offset:] - burst.first[offset:BURST_BITS])
        m.d.comb += [memory.ar.payload.len.eq(beats), memory.aw.payload.len.eq(beats)]
        for bus, below, chosen in (
            (memory, offset, ~burst.to_registers),
            (registers, _BYTE_BITS, burst.to_registers),
        ):
            m.d.comb += bus.b.ready.eq(1)
            for channel, wanted in (bus.ar, ~burst.writes), (bus.aw, burst.writes):
                m.d.comb += channel.payload.addr.eq(Cat(Const(0, below), burst.first[below:]))
                m.d.sync += channel.valid.eq(
                    starting & chosen & wanted | channel.valid & ~channel.ready
                )

        # Where the current word lies in its beat, and in the burst.
        lane = Signal(offset - _BYTE_BITS, reset_less=True)
        left = Signal(8, reset_less=True)
        first, last = Signal(reset_less=True), Signal(reset_less=True)
        step = Signal()
        with m.If(starting):
            lowest, highest = burst.first[_BYTE_BITS:BURST_BITS], burst.last[_BYTE_BITS:]
            m.d.sync += [
                lane.eq(Mux(burst.to_registers, 0, lowest)),
                left.eq(highest - lowest),
                first.eq(1),
                last.eq(highest == lowest),
            ]
        with m.Elif(step):
            m.d.sync += [lane.eq(lane + 1), left.eq(left - 1), first.eq(0), last.eq(left == 1)]
        closes = lane.all() | last

        edges = Cat(
            (~first | (burst.first[:_BYTE_BITS] <= n)) & (~last | (burst.last[:_BYTE_BITS] >= n))
            for n in range(_WORD_BYTES)
        )
        taken = self._write(m, burst, starting & burst.writes, rares_turn, lane, last, edges)

        word = Signal(32, reset_less=True)
        fetched, spoiled = memory.r.valid | registers.r.valid, Signal(reset_less=True)
        answers = memory.r, memory.b, registers.r, registers.b
        m.d.comb += [memory.r.ready.eq(closes), registers.r.ready.eq(1), step.eq(taken | fetched)]
        from_memory = memory.r.payload.data.word_select(lane, 32)
        m.d.sync += [
            word.eq(Mux(burst.to_registers, registers.r.payload.data, from_memory)),
            done.eq(fetched & last | memory.b.valid | registers.b.valid),
            spoiled.eq(
                spoiled & ~starting | Cat(a.valid & failed(a.payload.resp) for a in answers).any()
            ),
        ]
        for client, turn in (self.rare, rares_turn), (self.frequent, ~rares_turn):
            m.d.sync += client.fetched.eq(fetched & turn)
            m.d.comb += [
                client.word.eq(word),
                client.done.eq(done & turn),
                client.failed.eq(spoiled),
            ]

    def _write(
        self,
        m: Module,
        burst: data.View,
        begins: Value,
        rares_turn: Value,
        lane: Value,
        last: Value,
        edges: Value,
    ) -> Value:
        """Gather words into beats, and send those. Returns when a word is taken."""
        memory, registers, rare, frequent = self.memory, self.registers, self.rare, self.frequent
        beat = Signal(self.bus_bits, reset_less=True)
        strobes = Signal(self.bus_bits // 8, reset_less=True)
        gathering, ends = Signal(), Signal(reset_less=True)
        taken = gathering & Mux(rares_turn, rare.words.valid, frequent.words.valid)
        full = taken & (lane.all() | last)
        sent = memory.w.valid & memory.w.ready
        m.d.comb += [
            rare.words.ready.eq(gathering & rares_turn),
            frequent.words.ready.eq(gathering & ~rares_turn),
            memory.w.payload.last.eq(ends),
        ]
        m.d.sync += gathering.eq(begins | sent & ~ends | gathering & ~full)
        for bus, chosen in (memory, ~burst.to_registers), (registers, burst.to_registers):
            m.d.comb += [bus.w.payload.data.eq(beat), bus.w.payload.strb.eq(strobes)]
            m.d.sync += bus.w.valid.eq(full & chosen | bus.w.valid & ~bus.w.ready)

        word = Mux(rares_turn, rare.words.payload, frequent.words.payload)
        wanted = edges & Mux(rares_turn, rare.strobes, frequent.strobes)
        with m.If(begins | sent):
            m.d.sync += strobes.eq(0)
        with m.If(gathering):
            m.d.sync += ends.eq(last)
            for n in range(self.bus_bits // 32):
                with m.If(lane == n):
                    m.d.sync += [
                        beat.word_select(n, 32).eq(word),
                        strobes.word_select(n, _WORD_BYTES).eq(wanted),
                    ]
        return taken
