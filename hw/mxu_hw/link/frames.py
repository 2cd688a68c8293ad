"""Between the bytes on a line and whole, checked frames: COBS and CRC-32."""

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from mxu.spec.protocol import CRC_BYTES, HEADER_BYTES, LONGEST_FRAME
from mxu_hw.block import Block, add
from mxu_hw.bus.axi import channel
from mxu_hw.layout import pack
from mxu_hw.link.checksum import Checksum
from mxu_hw.ram import RegisteredRam

BYTES = stream.Signature(8)
FRAMES = channel(byte=8, last=1)

_RECEIVE_BYTES = 2048  # One ECP5 block RAM.
_SEND_BYTES = 512  # Two frames.
_SLACK_BITS = 3


class Ring(Block):
    """A queue whose writer may go back, and change or discard what it has not yet `published`.

    `head` is the end of what the writer has reserved. `room` falls some entries before the ring
    is full. An entry comes out every fourth cycle.
    """

    def __init__(self, width: int, depth: int) -> None:
        self.width, self.depth = width, depth
        self.variant = f"{width}x{depth}"
        super().__init__(
            {
                "write": In(1),
                "address": In(range(depth)),
                "entry": In(width),
                "head": In(range(depth)),
                "published": In(range(depth)),
                "room": Out(1),
                "entries": Out(stream.Signature(width)),
            }
        )

    def build(self, m: Module) -> None:
        ram = add(m, "ram", RegisteredRam(self.width, self.depth))
        tail = Signal.like(self.head)
        fetching, fetched = Signal(), Signal()
        fetch = (tail != self.published) & ~fetching & ~fetched & ~self.entries.valid
        used = (self.head - tail)[: len(tail)]
        m.d.comb += [
            ram.write.eq(self.write),
            ram.write_address.eq(self.address),
            ram.write_data.eq(self.entry),
            ram.read.eq(1),
            ram.advance.eq(1),
            ram.read_address.eq(tail),
        ]
        m.d.sync += [fetching.eq(fetch), fetched.eq(fetching)]
        m.d.sync += self.room.eq(~used[_SLACK_BITS:].all())
        with m.If(fetched):
            m.d.sync += [
                tail.eq(tail + 1),
                self.entries.valid.eq(1),
                self.entries.payload.eq(ram.read_data),
            ]
        with m.Elif(self.entries.ready):
            m.d.sync += self.entries.valid.eq(0)


class FrameReceiver(Block):
    """Gives out each frame, less its CRC, once all of it has arrived and proved intact.

    It drops any other, and any that is shorter than a header or longer than the protocol allows.
    Every zero byte starts it afresh. It takes a byte a cycle while it has room.
    """

    def __init__(self) -> None:
        super().__init__({"line": In(BYTES), "frames": Out(FRAMES)})

    def build(self, m: Module) -> None:
        entry = self.frames.payload.shape()
        ring = add(m, "ring", Ring(entry.size, _RECEIVE_BYTES))
        m.d.comb += [
            self.line.ready.eq(ring.room),
            self.frames.valid.eq(ring.entries.valid),
            self.frames.payload.eq(ring.entries.payload),
            ring.entries.ready.eq(self.frames.ready),
        ]

        # COBS. Each code but the first stands for a zero, and says how far off the next is.
        distance = Signal(8, init=1)
        at_code = distance == 1
        started, decoded, ended = Signal(), Signal(), Signal()
        whole = Signal(reset_less=True)
        byte = Signal(8, reset_less=True)
        m.d.sync += [
            decoded.eq(0),
            ended.eq(0),
            whole.eq(at_code),
            byte.eq(Mux(at_code, 0, self.line.payload)),
        ]
        with m.If(self.line.valid & self.line.ready):
            with m.If(self.line.payload == 0):
                m.d.sync += [ended.eq(1), started.eq(0), distance.eq(1)]
            with m.Else():
                m.d.sync += [
                    decoded.eq(started),
                    started.eq(1),
                    distance.eq(Mux(at_code, self.line.payload, distance - 1)),
                ]

        # Bytes are stored late. At the end, the CRC is still here, behind the frame's last byte.
        check = _checksum(m, byte, decoded, ended)
        recent = Signal(8 * (CRC_BYTES + 1), reset_less=True)
        length = Signal(range(LONGEST_FRAME + 2))
        storing, long_enough, too_long = Signal(), Signal(), Signal()
        m.d.comb += [
            ring.write.eq(ended | decoded),
            ring.address.eq(ring.head),
            ring.entry.eq(pack(entry, byte=recent[:8], last=ended)),
        ]
        with m.If(decoded):
            m.d.sync += [recent.eq(Cat(recent[8:], byte)), length.eq(length + 1)]
            for flag, before in (
                (storing, CRC_BYTES),
                (long_enough, HEADER_BYTES + CRC_BYTES - 1),
                (too_long, LONGEST_FRAME),
            ):
                with m.If(length == before):
                    m.d.sync += flag.eq(1)
        with m.If(ended):
            m.d.sync += [length.eq(0), storing.eq(0), long_enough.eq(0), too_long.eq(0)]
        with m.If(ended | decoded & storing & ~too_long):
            m.d.sync += ring.head.eq(ring.head + 1)

        accepted, rejected = Signal(), Signal()
        intact = check.matches & whole & long_enough & ~too_long
        m.d.sync += [accepted.eq(ended & intact), rejected.eq(ended & ~intact)]
        with m.If(accepted):
            m.d.sync += ring.published.eq(ring.head)
        with m.If(rejected):
            m.d.sync += ring.head.eq(ring.published)


class FrameSender(Block):
    """Appends each frame's CRC, and encodes it. It must then be no longer than `LONGEST_FRAME`.

    It takes a byte a cycle while it has room, and gives `line` one in every four cycles at best.
    """

    def __init__(self) -> None:
        super().__init__({"frames": In(FRAMES), "line": Out(BYTES)})

    def build(self, m: Module) -> None:
        ring = add(m, "ring", Ring(8, _SEND_BYTES))
        wiring.connect(m, ring.entries, wiring.flipped(self.line))

        # After a frame come the CRC's bytes, a zero that closes the last run, and the delimiter.
        ending = Signal(CRC_BYTES + 2)
        source = self.frames
        m.d.comb += source.ready.eq(ring.room & ~ending.any())
        taken = source.valid & source.ready
        check = _checksum(m, source.payload.byte, taken, ending[-1])
        upcoming = Mux(ending.any(), 0, source.payload.byte)
        for n in range(CRC_BYTES):
            upcoming |= Mux(ending[n], check.crc.word_select(n, 8), 0)
        byte = Signal(8, reset_less=True)
        present, delimits = Signal(), Signal()
        m.d.sync += [
            byte.eq(upcoming),
            present.eq(ring.room & (source.valid | ending.any())),
            delimits.eq(ending[-1]),
        ]
        with m.If(ring.room):
            m.d.sync += ending.eq(Cat(taken & source.payload.last, ending))

        # COBS. A place is kept before each run, and filled with its length at the next zero.
        head = Signal.like(ring.head, init=1)
        run = Signal(8, init=1)
        closes = byte == 0
        m.d.comb += [
            ring.head.eq(head),
            ring.write.eq(present),
            ring.address.eq(Mux(closes, ring.published, head)),
            ring.entry.eq(Mux(closes & ~delimits, run, byte)),
        ]
        with m.If(present):
            m.d.sync += [head.eq(head + 1), run.eq(run + 1)]
            with m.If(closes):
                m.d.sync += [ring.published.eq(head), run.eq(1)]


def _checksum(m: Module, byte: Value, valid: Value, clear: Value) -> Checksum:
    check = add(m, "checksum", Checksum())
    m.d.comb += [check.byte.eq(byte), check.valid.eq(valid), check.clear.eq(clear)]
    return check
