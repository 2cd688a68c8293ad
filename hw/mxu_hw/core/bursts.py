"""Cutting a strided transfer into AXI bursts, and those into pieces for the scratchpad."""

from typing import Any

from amaranth import Const, Module, Mux, Signal, Value
from amaranth.lib import data, stream
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from mxu import Config
from mxu.spec.config import bus_words
from mxu.spec.isa.instructions import Element, Queue
from mxu.spec.isa.sizes import BURST_BEATS, BURSTS_IN_FLIGHT
from mxu_hw.arithmetic.chains import sum_of_either
from mxu_hw.arithmetic.integers import incremented, lowest
from mxu_hw.block import Block
from mxu_hw.bus.axi import ADDRESS_BITS, channel
from mxu_hw.core.layouts import job, place, stepping
from mxu_hw.layout import pack
from mxu_hw.nest import Nest
from mxu_hw.streams import buffered, feeding, fires, new_stream, offer


class Bursts(Block):
    """Offers a burst a cycle for the address channel, and a piece a cycle for the data channel.

        job --> rows --> blocks --> bursts
                           '--> in flight --> pieces

    Everything here counts elements, which are words or bytes. A piece is as many of them as the bus
    has words, aligned in memory: a beat of words, or the lower or `upper` half of a beat of bytes.
    A block is `BURST_BEATS` pieces, aligned likewise, and a row has one burst in each of its
    blocks.

    A piece's `place` is where its first element belongs in the scratchpad, be that one wanted or
    not, and `mask` has the wanted ones. The scratchpad takes any alignment, so the data needs no
    shifting. `last` marks the end of a job. Any of the three streams may stall.
    """

    def __init__(self, queue: Queue, config: Config) -> None:
        self.config, self._loads = config, queue is Queue.LOAD
        self.variant = queue.name
        self._piece_bits = exact_log2(bus_words(config))
        what = {"element": Element, "upper": 1, "ends_beat": 1, "last": 1}
        super().__init__(
            {
                "jobs": In(stream.Signature(job(queue, config))),
                "bursts": Out(channel(addr=ADDRESS_BITS, len=8, last=1)),
                "pieces": Out(channel(place=place(config), mask=bus_words(config), **what)),
            }
        )

    def build(self, m: Module) -> None:
        self._pieces(m, self._blocks(m, self._rows(m)))

    def _rows(self, m: Module) -> Any:
        i = self.jobs.payload
        fields = {"memory": len(i.memory), "place": place(self.config), "length": len(i.words)}
        out = new_stream("row", data.StructLayout({**fields, "element": Element, "last": 1}))
        nest = Nest(m, "rows", self.jobs.valid, out.ready, row=(i.rows, 1), plane=(i.planes, 1))
        m.d.comb += self.jobs.ready.eq(nest.accepts)
        far = {"row": i.memory_stride, "plane": i.memory_plane_stride}
        near = {"row": i.scratchpad_stride, "plane": i.scratchpad_plane_stride}
        offer(
            m,
            out,
            nest.valid,
            memory=nest.address("memory", i.memory, **far),
            place=stepping(nest, "place", i.scratchpad, **near),
            length=nest.hold("length", i.words),
            element=nest.hold("element", i.element) if self._loads else Element.WORD,
            last=nest.last,
        )
        return out

    def _blocks(self, m: Module, rows: Any) -> Any:
        """Offers each block's burst. Returns a stream that says how to cut that into pieces."""
        low, row = self._piece_bits, rows.payload
        block_bits = low + exact_log2(BURST_BEATS)
        address = feeding(m, "burst_buffer", self.bursts)
        fields = {"place": place(self.config), "first": low, "final": low, "element": Element}
        flags = dict.fromkeys(["upper", "begins_row", "last"], 1)
        layout = data.StructLayout({**fields, **flags, "pieces": range(BURST_BEATS + 1)})
        out = new_stream("burst", layout)

        lead, ready = row.memory[:block_bits], address.ready & out.ready
        nest = Nest(m, "blocks", rows.valid, ready, block=(lead + row.length, 1 << block_bits))
        m.d.comb += rows.ready.eq(nest.accepts)
        number = nest.address("number", row.memory[block_bits:], block=1)
        first, final = Mux(nest["block"].first, nest.hold("lead", lead), 0), nest["block"].final
        in_bytes = nest.hold("in_bytes", row.element != Element.WORD)
        last = nest.last & nest.hold("ends_job", row.last)

        def beat(position: Value) -> Value:
            return Mux(in_bytes, position[low + 1 :], position[low:])

        def span(start: Value, end: Value) -> Value:
            return (end - start)[: block_bits - low]

        start = number.shift_left(block_bits) | first
        offer(
            m,
            address,
            nest.valid & out.ready,
            addr=beat(start).shift_left(low + 1),
            len=span(beat(first), beat(final)),
            last=last,
        )
        offer(
            m,
            out,
            nest.valid & address.ready,
            place=nest.hold("place", row.place),
            first=first,
            final=final,
            element=nest.hold("element", row.element),
            upper=first[low],
            begins_row=nest["block"].first,
            last=last,
            pieces=incremented(span(first[low:], final[low:])),
        )
        # A store's burst is out of here once its data is asked for, which is before its answer.
        depth = BURSTS_IN_FLIGHT if self._loads else BURSTS_IN_FLIGHT // 2
        return buffered(m, "in_flight", out, depth, block_ram=self._loads)

    def _pieces(self, m: Module, bursts: Any) -> None:
        words, burst = bus_words(self.config), bursts.payload
        nest = Nest(m, "pieces", bursts.valid, self.pieces.ready, piece=(burst.pieces, 1))
        m.d.comb += bursts.ready.eq(nest.accepts)

        # A row starts `first` words before its place, and runs on from one burst into the next.
        offset = Signal(len(burst.place.offset), name="pieces_offset", reset_less=True)
        new_row = nest.last & burst.begins_row
        step = Mux(new_row, ~(burst.first | Const(0, len(offset))), words)
        starts = [offset, burst.place.offset]
        following = sum_of_either(m, "pieces_adder", step, starts, select=new_row, carry=new_row)
        with m.If(Mux(nest.last, fires(bursts), self.pieces.ready)):
            m.d.sync += offset.eq(following)

        before = nest.hold("before", lowest(burst.first, words))
        until = nest.hold("until", lowest(incremented(burst.final), words))
        upper = nest.address("upper", burst.upper, piece=1)
        offer(
            m,
            self.pieces,
            nest.valid,
            place=pack(
                burst.place.shape(), offset=offset, bank=nest.hold("bank", burst.place.bank)
            ),
            mask=~Mux(nest["piece"].first, before, 0) & ~Mux(nest.last, ~until, 0),
            element=nest.hold("element", burst.element),
            upper=upper,
            ends_beat=nest.hold("in_words", burst.element == Element.WORD) | upper | nest.last,
            last=nest.last & nest.hold("ends_job", burst.last),
        )
