"""An AXI4 slave in block RAM, for boards with no other memory."""

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from mxu import ConfigError
from mxu_hw.block import Block, add
from mxu_hw.bus.axi import ADDRESS_BITS, Response, axi, channel
from mxu_hw.memory.geometry import BOUNDARY_BITS, offset_bits
from mxu_hw.ram import Ram, address_width
from mxu_hw.streams import feeding


class BlockMemory(Block):
    """An AXI4 slave that reads a beat and writes a beat a cycle, with no gap between bursts.

    Read data follows its address by three cycles. Addresses past the end give DECERR, and read
    as zero. A byte that is read while it is being written has no defined value.
    """

    def __init__(self, size_bytes: int, bus_bits: int) -> None:
        offset_bits(bus_bits)
        if not 0 < size_bytes < 1 << ADDRESS_BITS or size_bytes % (1 << BOUNDARY_BITS):
            raise ConfigError(f"a memory's size must be a multiple of 4,096, not {size_bytes!r}")
        self.size_bytes, self.bus_bits = size_bytes, bus_bits
        super().__init__({"bus": In(axi(bus_bits))})

    def build(self, m: Module) -> None:
        r, w, b = self.bus.r, self.bus.w, self.bus.b
        reads = add(m, "reads", BurstWalker(self.size_bytes, self.bus_bits))
        writes = add(m, "writes", BurstWalker(self.size_bytes, self.bus_bits))
        wiring.connect(m, wiring.flipped(self.bus.ar), reads.bursts)
        wiring.connect(m, wiring.flipped(self.bus.aw), writes.bursts)
        source, target = reads.beats.payload, writes.beats.payload

        responses = feeding(m, "responses", b)
        m.d.comb += [
            w.ready.eq(writes.beats.valid & responses.ready),
            writes.beats.ready.eq(w.valid & responses.ready),
            responses.valid.eq(w.valid & w.ready & target.last),
            responses.payload.resp.eq(Mux(target.outside, Response.DECERR, Response.OKAY)),
        ]

        advance = ~r.valid | r.ready
        width = self.bus_bits // 8
        lanes = [add(m, f"lane_{n}", Ram(8, self.size_bytes // width)) for n in range(width)]
        for n, lane in enumerate(lanes):
            m.d.comb += [
                lane.write.eq(w.valid & w.ready & w.payload.strb[n] & ~target.outside),
                lane.write_address.eq(target.index),
                lane.write_data.eq(w.payload.data.word_select(n, 8)),
                lane.read.eq(advance),
                lane.read_address.eq(source.index),
            ]

        # A block RAM's output is slow, so it goes into a register.
        fetched = Signal()
        about = Signal(source.shape(), reset_less=True)
        m.d.comb += reads.beats.ready.eq(advance)
        with m.If(advance):
            m.d.sync += [
                fetched.eq(reads.beats.valid),
                about.eq(source),
                r.valid.eq(fetched),
                r.payload.data.eq(Mux(about.outside, 0, Cat(lane.read_data for lane in lanes))),
                r.payload.resp.eq(Mux(about.outside, Response.DECERR, Response.OKAY)),
                r.payload.last.eq(about.last),
            ]


class BurstWalker(Block):
    """Gives the index in memory of each beat of each burst, one a cycle. `beats` may stall.

    A burst that starts past the memory's end is marked `outside`.
    """

    def __init__(self, size_bytes: int, bus_bits: int) -> None:
        self.size_bytes, self.offset = size_bytes, offset_bits(bus_bits)
        index = address_width(size_bytes >> self.offset)
        super().__init__(
            {
                "bursts": In(axi(bus_bits).members["ar"].signature),
                "beats": Out(channel(index=index, last=1, outside=1)),
            }
        )

    def build(self, m: Module) -> None:
        burst, beat = self.bursts.payload, self.beats.payload
        left = Signal.like(burst.len, reset_less=True)
        m.d.comb += self.bursts.ready.eq(~self.beats.valid | self.beats.ready & beat.last)
        with m.If(self.bursts.ready):
            m.d.sync += [
                self.beats.valid.eq(self.bursts.valid),
                beat.index.eq(burst.addr[self.offset :]),
                beat.last.eq(burst.len == 0),
                beat.outside.eq(burst.addr[BOUNDARY_BITS:] >= self.size_bytes >> BOUNDARY_BITS),
                left.eq(burst.len),
            ]
        with m.Elif(self.beats.ready):
            changing = beat.index[: BOUNDARY_BITS - self.offset]
            m.d.sync += [changing.eq(changing + 1), left.eq(left - 1), beat.last.eq(left == 1)]
