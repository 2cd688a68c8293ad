"""An AXI4 slave in front of LiteDRAM's bank machines."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from mxu.spec.ddr3 import Ddr3Part
from mxu_hw.block import Block, add
from mxu_hw.bus.axi import Response, axi
from mxu_hw.delay import past
from mxu_hw.layout import pack
from mxu_hw.memory.ddr3 import ports
from mxu_hw.memory.ddr3.ports import BUS_BITS, MACHINES, READ_CYCLES, WRITE_CYCLES
from mxu_hw.memory.segments import Splitter
from mxu_hw.ram import RegisteredRam
from mxu_hw.streams import buffered, feeding, fires, forward, new_stream, offer, track

_WRITE_BEATS = 512
_READ_BEATS = 64  # Reads stop when half are taken, since the rest may be on their way.

_Request = data.StructLayout({"write": 1, "lower": 1, "upper": 1, "ends_burst": 1, "outside": 1})
"""`lower` and `upper` say which of its two beats the burst includes."""
_Beat = data.StructLayout({"wanted": 1, "write": 1, "last": 1, "outside": 1})


class Ddr3Bridge(Block):
    """An AXI4 slave in front of LiteDRAM's bank machines.

    It moves a beat a cycle, with no gap between bursts whose rows can be opened in time.

        ar, aw --> splitter --> upcoming --> current --> bank machine --> chip
                                    '--- its first request, early ---^

    Bursts are served in the order taken, and a write is taken only once all its data has come.
    Addresses past the end give DECERR, and so do all while the chip is not `attached`. Such a
    read's data means nothing.
    """

    bus_bits = BUS_BITS

    def __init__(self, part: Ddr3Part) -> None:
        self.part, self.size_bytes = part, part.size_bytes
        super().__init__(
            {"bus": In(axi(BUS_BITS)), "attached": In(1), "dram": Out(ports.requests(part))}
        )

    def build(self, m: Module) -> None:
        splitter = add(m, "splitter", Splitter(ports.rows_of(self.part), BUS_BITS))
        wiring.connect(m, wiring.flipped(self.bus.ar), splitter.ar)
        responses = feeding(m, "responses", self.bus.b)

        # `placed` is the request that has the turn, or that was issued in the last cycle.
        placed = Signal(_Request, reset_less=True)
        beat = _beats_of(m, placed, self.dram.issued)
        self._write(m, splitter.aw, beat)
        has_room = self._read(m, beat)

        dram = self.dram
        upcoming = Signal(splitter.segments.payload.shape(), reset_less=True)
        current = Signal.like(upcoming, name="current")
        held, active = Signal(), Signal()
        # Each says that the segment's next request is in its machine already.
        upcoming_pushed, current_pushed = Signal(reset_less=True), Signal(reset_less=True)
        owner = Signal(MACHINES)

        free = ~owner.any() | dram.issued
        step = Signal()
        ends = current.first[1:] == current.last[1:]
        early = held & ~upcoming_pushed & ~free & active & (upcoming.bank != current.bank)
        early &= ~owner.bit_select(upcoming.bank, 1)
        m.d.comb += [
            step.eq(active & free & Mux(current.write, responses.ready, has_room)),
            dram.turn.eq(Mux(free, step << current.bank, owner)),
            dram.push.eq((step & ~current_pushed) << current.bank | early << upcoming.bank),
            dram.write.eq(Mux(free, current.write, upcoming.write)),
            dram.row.eq(Mux(free, current.row, upcoming.row)),
            dram.column.eq(Mux(free, current.first, upcoming.first)[1:]),
            responses.valid.eq(step & current.write & ends & current.ends_burst),
            responses.payload.resp.eq(Mux(current.outside, Response.DECERR, Response.OKAY)),
        ]
        m.d.sync += owner.eq(dram.turn)
        with m.If(free):
            m.d.sync += placed.eq(
                pack(
                    _Request,
                    write=current.write,
                    lower=~current.first[0],
                    upper=~ends | current.last[0],
                    ends_burst=ends & current.ends_burst,
                    outside=current.outside,
                )
            )

        moves_up = ~active | step & ends
        with m.If(moves_up):
            m.d.sync += [active.eq(held), current.eq(upcoming), current_pushed.eq(upcoming_pushed)]
        with m.Elif(step):
            m.d.sync += [current.first.eq((current.first[1:] + 1) << 1), current_pushed.eq(0)]
        with m.If(early):
            m.d.sync += upcoming_pushed.eq(1)

        m.d.comb += splitter.segments.ready.eq(~held | moves_up)
        with m.If(splitter.segments.ready):
            m.d.sync += [
                held.eq(splitter.segments.valid),
                upcoming.eq(splitter.segments.payload),
                upcoming.outside.eq(splitter.segments.payload.outside | ~self.attached),
                upcoming_pushed.eq(0),
            ]

    def _write(self, m: Module, addresses: Any, beat: Any) -> None:
        w, aw = self.bus.w, self.bus.aw
        whole = Signal(range(_WRITE_BEATS + 1))
        any_whole, arrived = Signal(), Signal()
        track(m, whole, up=arrived, down=fires(aw))
        # The splitter takes an address in every third cycle at most, so this is never too old.
        m.d.sync += [arrived.eq(fires(w) & w.payload.last), any_whole.eq(whole.any())]
        m.d.comb += [
            addresses.valid.eq(aw.valid & any_whole),
            addresses.payload.eq(aw.payload),
            aw.ready.eq(addresses.ready & any_whole),
        ]

        # A WRITE cannot wait for its data, and a `Fifo` may have gaps. So this is a bare ring,
        # whose two cycles of reading are just `WRITE_CYCLES`.
        ring = add(m, "written", RegisteredRam(BUS_BITS + len(w.payload.strb), _WRITE_BEATS))
        head, tail = Signal(range(_WRITE_BEATS)), Signal(range(_WRITE_BEATS))
        stored = Signal(range(_WRITE_BEATS + 1))
        sends = beat.wanted & beat.write
        track(m, stored, up=fires(w), down=sends)
        with m.If(fires(w)):
            m.d.sync += head.eq(head + 1)
        with m.If(sends):
            m.d.sync += tail.eq(tail + 1)
        enabled = past(m, "enabled", sends & ~beat.outside, WRITE_CYCLES)
        m.d.comb += [
            w.ready.eq(~stored[-1]),
            ring.write.eq(fires(w)),
            ring.write_address.eq(head),
            ring.write_data.eq(Cat(w.payload.data, w.payload.strb)),
            ring.read.eq(1),
            ring.read_address.eq(tail),
            self.dram.write_data.eq(ring.read_data[:BUS_BITS]),
            self.dram.write_strobes.eq(Mux(enabled, ring.read_data[BUS_BITS:], 0)),
        ]

    def _read(self, m: Module, beat: Any) -> Value:
        """Returns whether another request's data has a place."""
        r = self.bus.r
        arrives = past(m, "reading", beat.wanted & ~beat.write, READ_CYCLES, reset=True)
        about = past(m, "about", beat, READ_CYCLES)
        beats = new_stream("read", r.payload.shape())
        forward(m, buffered(m, "beats", beats, _READ_BEATS, block_ram=True), r)
        response = Mux(about.outside, Response.DECERR, Response.OKAY)
        offer(m, beats, arrives, data=self.dram.read_data, resp=response, last=about.last)

        stored, delivered = Signal(range(_READ_BEATS)), Signal()
        m.d.sync += delivered.eq(fires(r))
        track(m, stored, up=arrives, down=delivered)
        return ~stored[-1]


def _beats_of(m: Module, request: Any, issued: Value) -> Any:
    """A request's lower beat in the cycle of `issued`, and its upper one in the next."""
    either = {"write": request.write, "outside": request.outside}
    ends_early = request.ends_burst & ~request.upper
    lower = pack(_Beat, wanted=issued & request.lower, last=ends_early, **either)
    upper, beat = Signal(_Beat), Signal(_Beat)
    m.d.sync += upper.eq(
        pack(_Beat, wanted=issued & request.upper, last=request.ends_burst, **either)
    )
    m.d.comb += beat.eq(Mux(upper.wanted, upper, lower))
    return beat
