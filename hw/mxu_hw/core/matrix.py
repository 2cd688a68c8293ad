"""The matrix unit between its queue and the scratchpad."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data
from amaranth.lib.wiring import In, Out

from mxu import Config
from mxu.spec.isa.instructions import Queue
from mxu.spec.isa.sizes import ACCESSES_PER_FP32_ROW, QUEUE_DEPTH, result_backlog
from mxu_hw.arithmetic.integers import lowest, times
from mxu_hw.block import Block, add
from mxu_hw.core.layouts import WORD_BITS, stepping
from mxu_hw.core.queues import work
from mxu_hw.core.reader import Reader
from mxu_hw.core.scratchpad import read_port, write_port
from mxu_hw.core.tiler import Tiler
from mxu_hw.delay import past
from mxu_hw.layout import pack
from mxu_hw.nest import Nest
from mxu_hw.streams import buffered, fires, forward, new_stream, offer, track
from mxu_hw.unit.mxu import BareMxu
from mxu_hw.unit.ports import Activity


class Matrix(Block):
    """Streams each `matmul`'s operands into an `Mxu`, with no gap between one and the next.

    C shares the port `w` with the weights. That port and `y` are `cols` words wide, so a row of
    fp32 values moves in two halves. Rows of A enter at one a cycle, and wait when a bank is busy.

    A job is finished when its last row has entered the array and its Y, if any, is written.
    `feeding` is high while a job has rows to come. `macs` adds up to the useful work.
    """

    def __init__(self, config: Config) -> None:
        self.config = config
        super().__init__(
            {
                "work": In(work(Queue.MATRIX, config)),
                "w": Out(read_port(config, config.cols)),
                "a": Out(read_port(config, config.rows)),
                "y": Out(write_port(config, config.cols)),
                "activity": Out(Activity),
                "feeding": Out(1),
                "macs": Out(range(config.rows * config.cols + 1)),
            }
        )

    def build(self, m: Module) -> None:
        tiler = add(m, "tiler", Tiler(self.config))
        unit = add(m, "unit", BareMxu(self.config, backlog=result_backlog(self.config)))
        forward(m, self.work.jobs, tiler.jobs)
        forward(m, tiler.commands, unit.commands)
        self._read_a(m, tiler.a, unit.activations)
        self._read_w_and_c(m, tiler.w, unit.weights, unit.initial)
        self._write_y(m, tiler.y, unit.results, unit.activity.closed)

        open_jobs = Signal(range(QUEUE_DEPTH + 1))
        track(m, open_jobs, up=self.work.taken, down=unit.activity.closed)
        m.d.comb += [self.activity.eq(unit.activity), self.feeding.eq(open_jobs.any())]

    def _read_a(self, m: Module, patches: Any, activations: Any) -> None:
        reader, patch = Reader(m, "a", self.a, last=1), patches.payload
        nest = Nest(m, "a_rows", patches.valid, reader.ready, row=(patch.rows, 1))
        m.d.comb += patches.ready.eq(nest.accepts)
        where = stepping(nest, "place", patch.place, row=patch.stride)
        reader.request(nest.valid, where, last=nest.last)
        forward(m, reader.lines, activations)

        k = past(m, "live_k", Mux(nest.fires, nest.hold("k", patch.k), 0), reset=True)
        n = past(m, "live_n", nest.hold("n", patch.n))
        m.d.sync += self.macs.eq(times(n, k))

    def _read_w_and_c(self, m: Module, patches: Any, weights: Any, initial: Any) -> None:
        patch = patches.payload
        reader = Reader(m, "w", self.w, initial=1, whole=1, copies=len(patch.copies), last=1)
        halves = Mux(patch.initial, ACCESSES_PER_FP32_ROW, 1)
        nest = Nest(m, "w_rows", patches.valid, reader.ready, half=(halves, 1), row=(patch.rows, 1))
        m.d.comb += patches.ready.eq(nest.accepts)
        reader.request(
            nest.valid,
            stepping(nest, "place", patch.place, half=self.config.cols, row=patch.stride),
            initial=nest.hold("initial", patch.initial),
            whole=nest["half"].last,
            copies=nest.hold("copies", patch.copies),
            last=nest.last,
        )

        lines, line = reader.lines, reader.lines.payload
        offer(m, weights, lines.valid & ~line.initial, data=line.data, last=line.last)

        first_half = Signal.like(line.data, reset_less=True)
        with m.If(lines.valid & ~line.whole):
            m.d.sync += first_half.eq(line.data)
        has_row = lines.valid & line.initial & line.whole
        copies = Nest(m, "c_copies", has_row, initial.ready, copy=(line.copies, 1))
        row = copies.hold("row", Cat(first_half, line.data))
        last = copies.last & copies.hold("ends_tile", line.last)
        offer(m, initial, copies.valid, data=row, last=last)
        m.d.comb += lines.ready.eq(Mux(line.initial, copies.accepts | ~line.whole, weights.ready))

    def _write_y(self, m: Module, patches: Any, results: Any, closed: Value) -> None:
        """Every job ends here, and so they finish in order. `closed` pulses for its last row."""
        # The buffer keeps the banks' arbitration away from the array's results.
        members = {"write": self.y.p.shape(), "empty": 1, "ends_job": 1}
        out = new_stream("y", data.StructLayout(members))
        writing = buffered(m, "writing", out)
        m.d.comb += [
            self.y.valid.eq(writing.valid & ~writing.p.empty),
            self.y.payload.eq(writing.p.write),
            writing.ready.eq(self.y.ready | writing.p.empty),
        ]
        m.d.sync += self.work.finished.eq(fires(writing) & writing.p.ends_job)

        patch, cols, supplied = patches.payload, self.config.cols, Signal()
        words, rows = (Mux(patch.empty, 1, length) for length in (patch.words, patch.rows))
        nest = Nest(
            m, "y_rows", patches.valid, supplied & out.ready, half=(words, cols), row=(rows, 1)
        )
        half, empty = nest["half"], nest.hold("empty", patch.empty)
        ends_job = nest.last & nest.hold("ends_job", patch.last)
        closed_jobs = Signal(range(QUEUE_DEPTH + 1))
        track(m, closed_jobs, up=closed, down=nest.fires & ends_job)
        m.d.comb += [
            patches.ready.eq(nest.accepts),
            supplied.eq(Mux(empty, closed_jobs.any(), results.valid)),
            results.ready.eq(nest.valid & half.last & ~empty & out.ready),
        ]

        wide = results.p.data.as_value()
        fp32 = Mux(half.first, wide, wide[cols * WORD_BITS :])
        bf16 = Cat(lane[WORD_BITS:] for lane in results.p.data)
        write = pack(
            self.y.p.shape(),
            place=stepping(nest, "place", patch.place, half=cols, row=patch.stride),
            data=Mux(nest.hold("fp32", patch.fp32), fp32, bf16),
            mask=lowest(half.live, cols),
        )
        offer(m, out, nest.valid & supplied, write=write, empty=empty, ends_job=ends_job)
