"""The vector queue's two units, which take turns at the scratchpad."""

from amaranth import Module, Mux, Signal
from amaranth.lib.wiring import In, Out

from mxu import Config
from mxu.spec.isa.instructions import Queue
from mxu_hw.block import Block, add
from mxu_hw.core.queues import work
from mxu_hw.core.reader import Reader
from mxu_hw.core.scratchpad import read_port, write_port
from mxu_hw.core.transposer import Transposer
from mxu_hw.core.vector_feed import VectorFeed
from mxu_hw.streams import feeding, fires, forward


class VectorUnit(Block):
    """Runs one `vector` or `transpose` at a time, so that each sees what the last one wrote.

    It waits whenever another unit has the bank that it needs. `elements` adds up to rows × cols of
    each job.
    """

    def __init__(self, config: Config) -> None:
        self.config = config
        words = 2 * config.lanes
        super().__init__(
            {
                "work": In(work(Queue.VECTOR, config)),
                "a": Out(read_port(config, words)),
                "b": Out(read_port(config, words)),
                "y": Out(write_port(config, words)),
                "elements": Out(range(words + 1)),
            }
        )

    def build(self, m: Module) -> None:
        vector_feed = add(m, "vector_feed", VectorFeed(self.config))
        transposer = add(m, "transposer", Transposer(self.config))
        jobs, busy, start = self.work.jobs, Signal(), Signal()
        job = Signal(jobs.payload.shape(), reset_less=True)
        with m.If(~busy):
            m.d.sync += job.eq(jobs.payload)
        m.d.sync += [start.eq(fires(jobs)), busy.eq(Mux(busy, ~self.work.finished, jobs.valid))]
        m.d.comb += [
            jobs.ready.eq(~busy),
            vector_feed.job.eq(job),
            transposer.job.eq(job),
            vector_feed.start.eq(start & ~job.transpose),
            transposer.start.eq(start & job.transpose),
            self.elements.eq(vector_feed.elements | transposer.elements),
        ]

        a, b = Reader(m, "a", self.a), Reader(m, "b", self.b)
        requests = transposer.requests, vector_feed.a_requests
        a.request(
            requests[0].valid | requests[1].valid, Mux(job.transpose, *(r.p for r in requests))
        )
        b.request(vector_feed.b_requests.valid, vector_feed.b_requests.payload)
        forward(m, b.lines, vector_feed.b_lines)
        m.d.comb += [
            transposer.requests.ready.eq(a.ready),
            vector_feed.a_requests.ready.eq(a.ready),
            vector_feed.b_requests.ready.eq(b.ready),
            transposer.rows.valid.eq(a.lines.valid),
            transposer.rows.payload.eq(a.lines.payload),
            vector_feed.a_lines.valid.eq(a.lines.valid),
            vector_feed.a_lines.payload.eq(a.lines.payload),
            a.lines.ready.eq(Mux(job.transpose, transposer.rows.ready, vector_feed.a_lines.ready)),
        ]

        y = feeding(m, "writes", self.y)
        m.d.comb += [
            y.valid.eq(transposer.y.valid | vector_feed.y.valid),
            y.payload.eq(Mux(job.transpose, transposer.y.payload, vector_feed.y.payload)),
            transposer.y.ready.eq(y.ready),
            vector_feed.y.ready.eq(y.ready),
        ]

        # A job is finished once its last write has left that buffer.
        draining = Signal()
        m.d.sync += draining.eq(vector_feed.done | transposer.done | draining & self.y.valid)
        m.d.comb += self.work.finished.eq(draining & ~self.y.valid)
