"""Making streams, and the buffers that go between them."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.hdl import ShapeLike, ValueLike
from amaranth.lib import stream
from amaranth.lib.wiring import In, Out

from mxu_hw.block import Block, add
from mxu_hw.layout import pack
from mxu_hw.ram import Ram, RegisteredRam


class Fifo(Block):
    """Holds `depth` items, a power of two, and one more on offer. An item takes two cycles.

    From a depth of 4 up, it moves an item a cycle. `incoming.ready` is low while it is full.
    A place is free two cycles after its item left it, so `outgoing.ready` has little to drive.
    """

    def __init__(self, width: int, depth: int) -> None:
        if depth.bit_count() != 1:
            raise ValueError(f"depth must be a power of two, not {depth}")
        self.width, self.depth = width, depth
        self.variant = f"{width}x{depth}"
        items = stream.Signature(width)
        super().__init__({"incoming": In(items), "outgoing": Out(items)})

    def build(self, m: Module) -> None:
        # The pointers have a spare bit, which tells a full RAM from an empty one.
        head, tail = Signal(range(2 * self.depth)), Signal(range(2 * self.depth))
        stored, popped = Signal(range(self.depth + 1)), Signal()
        advance = self.outgoing.ready | ~self.outgoing.valid
        ram, upcoming = self._storage(m, advance, reads=head != tail)
        push, pop = fires(self.incoming), advance & (head != tail)
        m.d.comb += [
            self.incoming.ready.eq(~stored[-1]),
            ram.write.eq(push),
            ram.write_address.eq(head[:-1]),
            ram.write_data.eq(self.incoming.payload),
            ram.read.eq(advance),
            ram.read_address.eq(tail[:-1]),
            self.outgoing.payload.eq(ram.read_data),
        ]
        track(m, stored, up=push, down=popped)
        m.d.sync += [popped.eq(pop), self.outgoing.valid.eq(~advance | upcoming)]
        with m.If(push):
            m.d.sync += head.eq(head + 1)
        with m.If(pop):
            m.d.sync += tail.eq(tail + 1)

    def _storage(self, m: Module, advance: Value, reads: Value) -> tuple[Any, Value]:
        """The RAM, and whether its next output will be an item."""
        return add(m, "ram", Ram(self.width, self.depth)), reads


class BlockRamFifo(Fifo):
    """A `Fifo` in block RAM, which is slow to read: an item takes three cycles.

    It holds `depth` items and two more. `incoming.ready` is low while it is full.
    """

    def _storage(self, m: Module, advance: Value, reads: Value) -> tuple[Any, Value]:
        ram, halfway = add(m, "ram", RegisteredRam(self.width, self.depth)), Signal()
        m.d.comb += ram.advance.eq(advance)
        with m.If(advance):
            m.d.sync += halfway.eq(reads)
        return ram, halfway


class Skid(Block):
    """A skid buffer: passes an item a cycle, one cycle late, with a register on every output.

    If `outgoing` stalls, it takes one more item, and then lowers `incoming.ready`.
    """

    def __init__(self, width: int) -> None:
        self.width = width
        self.variant = str(width)
        items = stream.Signature(width)
        super().__init__({"incoming": In(items), "outgoing": Out(items)})

    def build(self, m: Module) -> None:
        # `waiting` steers every bit of the payload, so its inverse has a register of its own.
        waiting, vacant = Signal(), Signal(init=1)
        parked = Signal(self.width, reset_less=True)
        offered = Signal(self.width, reset_less=True)
        stalled = self.outgoing.valid & ~self.outgoing.ready
        upcoming = ~vacant | self.incoming.valid
        m.d.comb += [self.incoming.ready.eq(vacant), self.outgoing.payload.eq(offered)]
        m.d.sync += [
            self.outgoing.valid.eq(stalled | upcoming),
            waiting.eq(stalled & upcoming),
            vacant.eq(~(stalled & upcoming)),
        ]
        with m.If(~waiting):
            m.d.sync += parked.eq(self.incoming.payload)
        with m.If(~stalled):
            m.d.sync += offered.eq(Mux(waiting, parked, self.incoming.payload))


def new_stream(name: str, shape: ShapeLike) -> Any:
    return stream.Signature(shape).create(path=(name,))


def fires(channel: Any) -> Value:
    """An item moves in this cycle."""
    return channel.valid & channel.ready


def offer(m: Module, channel: Any, valid: ValueLike, /, **fields: ValueLike) -> None:
    """Drive a stream's `valid`, and these fields of its payload. The other fields are zero."""
    m.d.comb += [channel.valid.eq(valid), channel.payload.eq(pack(channel.p.shape(), **fields))]


def forward(m: Module, source: Any, sink: Any) -> None:
    """Join two streams of the same width, be they ports or inner wires."""
    m.d.comb += [
        sink.valid.eq(source.valid),
        sink.payload.eq(source.payload),
        source.ready.eq(sink.ready),
    ]


def registered(m: Module, name: str, source: Any) -> Any:
    """`source` a cycle later. Unlike a `Skid` it takes no multiplexer, but `ready` runs through."""
    out = new_stream(name, source.payload.shape())
    held = Signal(len(Value.cast(source.payload)), name=f"{name}_held", reset_less=True)
    m.d.comb += [source.ready.eq(out.ready | ~out.valid), out.payload.eq(held)]
    with m.If(source.ready):
        m.d.sync += [out.valid.eq(source.valid), held.eq(source.payload)]
    return out


def buffered(
    m: Module, name: str, source: Any, depth: int | None = None, *, block_ram: bool = False
) -> Any:
    """`source` after a `Fifo` of this depth, or with no depth, after a `Skid`."""
    width = len(Value.cast(source.payload))
    kind = BlockRamFifo if block_ram else Fifo
    buffer = add(m, name, Skid(width) if depth is None else kind(width, depth))
    out = new_stream(name, source.payload.shape())
    forward(m, source, buffer.incoming)
    forward(m, buffer.outgoing, out)
    return out


def feeding(m: Module, name: str, sink: Any, depth: int | None = None) -> Any:
    """A new stream that reaches `sink` through a buffer, as in `buffered`."""
    source = new_stream(f"to_{name}", sink.payload.shape())
    forward(m, buffered(m, name, source, depth), sink)
    return source


def track(m: Module, level: Signal, *, up: Value, down: Value) -> None:
    """Count things that come and go. `up` and `down` may be late: they enter no carry chain."""
    # A bit flips if all below it are 1 on the way up, or 0 on the way down.
    flips = Cat(Mux(up, level[:n].all(), ~level[:n].any()) for n in range(len(level)))
    with m.If(up != down):
        m.d.sync += level.eq(level ^ flips)
