"""The load and store units."""

from typing import Any

from amaranth import Cat, Module, Value
from amaranth.lib import data
from amaranth.lib.wiring import In, Out

from mxu import Config
from mxu.spec.config import bus_words
from mxu.spec.isa.instructions import Queue
from mxu.spec.isa.sizes import BURSTS_IN_FLIGHT
from mxu_hw.block import Block, add
from mxu_hw.bus.axi import failed, reads, writes
from mxu_hw.core.bursts import Bursts
from mxu_hw.core.layouts import WORD_BITS
from mxu_hw.core.queues import work
from mxu_hw.core.reader import Reader
from mxu_hw.core.scratchpad import read_port, write_port
from mxu_hw.core.widener import Widener
from mxu_hw.delay import past, taps
from mxu_hw.streams import buffered, fires, forward, new_stream, offer


class Loader(Block):
    """Writes each beat to the scratchpad as it arrives, or if it holds bytes, each half of it.

    It writes a line a cycle, and waits only for the bus. A job is finished with its last write.
    `failed` pulses for a beat that memory answered with an error.
    """

    def __init__(self, config: Config) -> None:
        self.config = config
        super().__init__(
            {
                "work": In(work(Queue.LOAD, config)),
                "bus": Out(reads(config.bus_bits)),
                "scratchpad": Out(write_port(config, bus_words(config))),
                "failed": Out(1),
            }
        )

    def build(self, m: Module) -> None:
        cutter = add(m, "cutter", Bursts(Queue.LOAD, self.config))
        bursts, pieces, r = cutter.bursts, cutter.pieces, self.bus.r
        forward(m, self.work.jobs, cutter.jobs)
        offer(m, self.bus.ar, bursts.valid, addr=bursts.p.addr, len=bursts.p.len)
        m.d.comb += [
            bursts.ready.eq(self.bus.ar.ready),
            pieces.ready.eq(r.valid),
            r.ready.eq(pieces.valid & pieces.p.ends_beat),
        ]

        wideners = [add(m, f"widener_{n}", Widener()) for n in range(bus_words(self.config))]
        for n, widener in enumerate(wideners):
            m.d.comb += [
                widener.element.eq(pieces.p.element),
                widener.word.eq(r.p.data.word_select(n, WORD_BITS)),
                widener.bytes[0].eq(r.p.data.word_select(n, 8)),
                widener.bytes[1].eq(r.p.data.word_select(len(wideners) + n, 8)),
                widener.upper.eq(pieces.p.upper),
            ]

        # Loads always win their bank, so a piece is written as it leaves the wideners. That is
        # before any job can have heard that this one finished.
        latency = wideners[0].latency
        arrives = taps(m, "arrives", fires(pieces), latency, reset=True)
        piece = taps(m, "piece", pieces.payload, latency)
        words = Cat(widener.y for widener in wideners)
        offer(
            m, self.scratchpad, arrives[-1], place=piece[-1].place, data=words, mask=piece[-1].mask
        )
        bad = past(m, "bad", failed(r.p.resp), latency - 1)
        _report(m, self, ends=arrives[-2] & piece[-2].last, fails=arrives[-2] & bad)


class Storer(Block):
    """Copies from the scratchpad to memory, a beat a cycle while the bank and the bus allow.

    A job is finished when memory has answered for all of it. `failed` pulses for a burst that was
    answered with an error.
    """

    def __init__(self, config: Config) -> None:
        self.config = config
        super().__init__(
            {
                "work": In(work(Queue.STORE, config)),
                "bus": Out(writes(config.bus_bits)),
                "scratchpad": Out(read_port(config, bus_words(config))),
                "failed": Out(1),
            }
        )

    def build(self, m: Module) -> None:
        cutter = add(m, "cutter", Bursts(Queue.STORE, self.config))
        bursts, beats, aw, b = cutter.bursts, cutter.pieces, self.bus.aw, self.bus.b
        forward(m, self.work.jobs, cutter.jobs)

        sent = new_stream("sent", data.StructLayout({"last": 1}))
        unanswered = buffered(m, "unanswered", sent, BURSTS_IN_FLIGHT)
        offer(m, aw, bursts.valid & sent.ready, addr=bursts.p.addr, len=bursts.p.len)
        offer(m, sent, bursts.valid & aw.ready, last=bursts.p.last)

        # The bus port counts the beats, and so it is the one to set `last`.
        reader = Reader(m, "beat", self.scratchpad, mask=len(beats.p.mask))
        reader.request(beats.valid, beats.p.place, mask=beats.p.mask)
        line = reader.lines.payload
        strobes = Cat(bit.replicate(2) for bit in line.mask)
        offer(m, self.bus.w, reader.lines.valid, data=line.data, strb=strobes)
        m.d.comb += [
            bursts.ready.eq(aw.ready & sent.ready),
            beats.ready.eq(reader.ready),
            reader.lines.ready.eq(self.bus.w.ready),
            b.ready.eq(1),
            unanswered.ready.eq(b.valid),
        ]
        _report(m, self, ends=b.valid & unanswered.p.last, fails=b.valid & failed(b.p.resp))


def _report(m: Module, unit: Any, *, ends: Value, fails: Value) -> None:
    m.d.sync += [unit.work.finished.eq(ends), unit.failed.eq(fails)]
