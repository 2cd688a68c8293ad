"""Whole frames, waiting for the processor or for the line. Each buffer holds two of full size."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import stream
from amaranth.lib.wiring import In, Out

from mxu_hw.block import Block, add
from mxu_hw.ethernet.mac import ARRIVING, LEAVING, Descriptor
from mxu_hw.layout import pack
from mxu_hw.ram import RegisteredRam
from mxu_hw.streams import forward, new_stream

DEPTH = 1024
_SLACK_BITS = 3
_BLOCK_BITS, _BLOCKS_PER_FRAME = 7, 3  # A frame has at most 379 words.


class ReceiveBuffer(Block):
    """Keeps each good frame that fits, behind its `Descriptor`, and drops any other.

    A frame is read by halves of a word, which `take` steps through, or by `words`, whose first
    byte is the lowest. `seek` drops the rest of it. Once the next has `arrived`, `half` is that
    one's descriptor. A reader must not go beyond the length given there.
    """

    def __init__(self) -> None:
        super().__init__(
            {
                "arriving": In(ARRIVING),
                "arrived": Out(1),
                "half": Out(16),
                "take": In(1),
                "seek": In(1),
                "words": Out(stream.Signature(32)),
            }
        )

    def build(self, m: Module) -> None:
        entry = self.arriving.payload
        ring = _Ring(m, entry.shape())
        room, overflowed = Signal(), Signal()
        m.d.sync += room.eq(~ring.used[_SLACK_BITS:].all())

        # The descriptor comes last, and goes into the place of the blank word that came first.
        m.d.comb += self.arriving.ready.eq(1)
        ring.write(self.arriving.valid, Mux(entry.describes, ring.published, ring.head), entry)
        with m.If(self.arriving.valid):
            with m.If(entry.describes):
                m.d.sync += overflowed.eq(0)
                with m.If(Descriptor(entry.word[: Descriptor.size]).good & ~overflowed):
                    m.d.sync += ring.published.eq(ring.head)
                with m.Else():
                    m.d.sync += ring.head.eq(ring.published)
            with m.Elif(room):
                m.d.sync += ring.head.eq(ring.head + 1)
            with m.Else():
                m.d.sync += overflowed.eq(1)

        oldest = ring.oldest
        word, describes = oldest.payload.word, oldest.payload.describes
        second, seeking = Signal(), Signal()
        m.d.comb += [
            self.half.eq(Mux(second, word[:16], word[16:])),
            self.words.valid.eq(oldest.valid),
            self.words.payload.eq(_byte_swapped(word)),
            oldest.ready.eq(seeking & ~describes | self.take & second | self.words.ready),
        ]
        m.d.sync += [
            self.arrived.eq(oldest.valid & describes),
            seeking.eq(self.seek | seeking & ~(oldest.valid & describes)),
            second.eq(self.seek | second ^ self.take),
        ]


class SendBuffer(Block):
    """Collects a frame from halves that are `put`, and from whole words, and then lets it leave.

    A `word` has its first byte lowest. The words after `seal` are sealed, and `finish` comes with
    the last half. Neither can wait, so a frame is begun only when there is `room` for any.
    """

    def __init__(self) -> None:
        super().__init__(
            {
                "room": Out(1),
                "half": In(16),
                "put": In(1),
                "seal": In(1),
                "finish": In(1),
                "word": In(32),
                "put_word": In(1),
                "leaving": Out(LEAVING),
            }
        )

    def build(self, m: Module) -> None:
        layout = self.leaving.payload.shape()
        ring = _Ring(m, layout)
        forward(m, ring.oldest, self.leaving)
        blocks = DEPTH >> _BLOCK_BITS
        m.d.sync += self.room.eq(ring.used[_BLOCK_BITS:] < blocks - _BLOCKS_PER_FRAME)

        first_half = Signal(16, reset_less=True)
        second, sealed, finished = Signal(), Signal(), Signal()
        with m.If(self.put):
            m.d.sync += [first_half.eq(self.half), second.eq(~second)]
        word = Mux(self.put_word, _byte_swapped(self.word), Cat(self.half, first_half))
        writes = self.put_word | self.put & second
        ring.write(writes, ring.head, pack(layout, word=word, sealed=sealed, last=self.finish))
        m.d.sync += [sealed.eq(self.seal | sealed & ~self.finish), finished.eq(self.finish)]
        with m.If(writes):
            m.d.sync += ring.head.eq(ring.head + 1)
        with m.If(finished):
            m.d.sync += ring.published.eq(ring.head)


class _Ring:
    """Entries come out of `oldest`, one a cycle, as far as `published`. Its owner moves `head`."""

    def __init__(self, m: Module, layout: Any) -> None:
        self._m, self._ram = m, add(m, "ram", RegisteredRam(layout.size, DEPTH))
        self.head, self.published, tail = (
            Signal(range(DEPTH), name=name) for name in ("head", "published", "tail")
        )
        self.used = (self.head - tail)[: len(tail)]
        self.oldest = oldest = new_stream("oldest", layout)

        # `stored` lags, which gives a write time to land. `following` is always one past `tail`.
        following = Signal(range(DEPTH), init=1)
        stored, halfway = Signal(), Signal()
        advance = oldest.ready | ~oldest.valid
        m.d.comb += [
            self._ram.read.eq(advance),
            self._ram.advance.eq(advance),
            self._ram.read_address.eq(tail),
            oldest.payload.eq(self._ram.read_data),
        ]
        m.d.sync += stored.eq(tail != self.published)
        with m.If(advance):
            m.d.sync += [halfway.eq(stored), oldest.valid.eq(halfway)]
            with m.If(stored):
                m.d.sync += [
                    tail.eq(following),
                    following.eq(following + 1),
                    stored.eq(following != self.published),
                ]

    def write(self, enable: Value, address: Value, entry: Any) -> None:
        """A block RAM may be far away, so this takes a cycle longer."""
        ram = self._ram
        for port, value in (
            (ram.write, enable),
            (ram.write_address, address),
            (ram.write_data, entry),
        ):
            register = Signal(len(port), name=f"next_{port.name}", reset_less=True)
            self._m.d.sync += register.eq(value)
            self._m.d.comb += port.eq(register)


def _byte_swapped(word: Value) -> Value:
    return Cat(word.word_select(n, 8) for n in reversed(range(4)))
