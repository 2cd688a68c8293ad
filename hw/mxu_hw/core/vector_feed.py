"""Running a `vector` instruction through the vector datapath."""

from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, stream
from amaranth.lib.wiring import In, Out
from amaranth.utils import ceil_log2

from mxu import Config
from mxu.spec.isa.instructions import BINARY, REDUCTIONS, Format, Operation, Queue, Spread
from mxu.spec.vector import latency
from mxu_hw.arithmetic.integers import at_least, lowest
from mxu_hw.block import Block, add
from mxu_hw.core.layouts import WORD_BITS, among, job, place, stepping
from mxu_hw.core.reader import AHEAD
from mxu_hw.core.scratchpad import write_port
from mxu_hw.delay import past
from mxu_hw.nest import Nest
from mxu_hw.streams import buffered, fires, new_stream, offer, track
from mxu_hw.vector.datapath import VectorDatapath

_CREDIT_LAG = 7  # The cycles that a result holds its place for, beyond the datapath's own.


class VectorFeed(Block):
    """After `start`, moves `lanes` elements a cycle from A and B to Y. Hold `job` until `done`.

    It asks for operands through `a_requests` and `b_requests`, whose `ready` must not depend on
    their `valid`. A `row_sum` reads each row twice. A value that is spread over a row is read once.
    """

    def __init__(self, config: Config) -> None:
        self.lanes = config.lanes
        requests = Out(stream.Signature(place(config)))
        lines = In(stream.Signature(2 * config.lanes * WORD_BITS))
        super().__init__(
            {
                "job": In(job(Queue.VECTOR, config)),
                "start": In(1),
                "done": Out(1),
                "elements": Out(range(config.lanes + 1)),
                **{"a_requests": requests, "a_lines": lines},
                **{"b_requests": requests, "b_lines": lines},
                "y": Out(write_port(config, 2 * config.lanes)),
            }
        )

    def build(self, m: Module) -> None:
        i = self.job
        datapath = add(m, "datapath", VectorDatapath(self.lanes))
        reduces = past(m, "reduces", among(i.operation, REDUCTIONS))
        m.d.comb += [
            datapath.operation.eq(i.operation),
            datapath.to_bf16.eq(i.y_format == Format.BF16),
        ]

        # The datapath cannot stall, so a beat enters only when its result has a place to wait.
        held = max(latency(op, self.lanes) for op in Operation) + _CREDIT_LAG
        depth = 1 << ceil_log2(held)
        reserved = Signal(range(depth + 1))
        beats = self._request(m)
        beat, lines = beats.payload, {"a": self.a_lines, "b": self.b_lines}
        arrived = Cat(line.valid | ~beat[f"reads_{name}"] for name, line in lines.items()).all()
        enters = Signal()
        has_room = ~at_least(reserved, depth)
        m.d.comb += [enters.eq(beats.valid & arrived & has_room), beats.ready.eq(enters)]
        for name, line in lines.items():
            m.d.comb += line.ready.eq(enters & beat[f"reads_{name}"])
            m.d.comb += getattr(datapath, name).eq(self._operand(m, name, line))
        m.d.sync += [
            self.elements.eq(Mux(enters & ~beat.second_pass, beat.live, 0)),
            datapath.valid.eq(enters),
            datapath.live.eq(lowest(beat.live, self.lanes)),
            datapath.last.eq(beat.last),
            datapath.second_pass.eq(beat.second_pass),
        ]

        made = new_stream("made", data.StructLayout({"y": datapath.y.shape(), "write": self.lanes}))
        offer(m, made, datapath.y_valid, y=datapath.y, write=datapath.y_write)
        results = buffered(m, "results", made, depth, block_ram=True)
        freed = past(m, "freed", fires(results), reset=True)
        track(m, reserved, up=enters & (beat.ends_row | ~reduces), down=freed)
        self._write(m, results, reduces)

    def _request(self, m: Module) -> Any:
        """Walk the sources. Returns a stream that says what each beat is."""
        i = self.job
        flags = dict.fromkeys(["reads_a", "reads_b", "last", "second_pass", "ends_row"], 1)
        beats = new_stream("beat", data.StructLayout({"live": range(self.lanes + 1), **flags}))
        ready = beats.ready & self.a_requests.ready & self.b_requests.ready
        passes = Mux(i.operation == Operation.ROW_SUM, 2, 1)
        levels = {"col": (i.cols, self.lanes), "visit": (passes, 1), "row": (i.rows, 1)}
        nest = Nest(m, "source", self.start, ready, steady=True, **levels)

        reads = {}
        for name, used in ("a", 1), ("b", among(i.operation, BINARY)):
            spread, requests = i[f"{name}_spread"], getattr(self, f"{name}_requests")
            each_beat = nest.hold(f"{name}_each_beat", used & (spread == Spread.FULL))
            each_row = nest.hold(f"{name}_each_row", used & (spread == Spread.PER_ROW))
            reads[f"reads_{name}"] = wanted = each_beat | each_row & nest["col"].first
            where = stepping(nest, name, i[name], col=self._step(name), row=i[f"{name}_stride"])
            m.d.comb += [requests.valid.eq(nest.fires & wanted), requests.payload.eq(where)]
        offer(
            m,
            beats,
            nest.fires,
            live=nest["col"].live,
            last=nest["col"].last,
            second_pass=~nest["visit"].first,
            ends_row=nest["col"].last & nest["visit"].last,
            **reads,
        )
        return buffered(m, "beats", beats, AHEAD)

    def _operand(self, m: Module, name: str, line: Any) -> Signal:
        """A register of `lanes` fp32 values, which keeps them when a beat reads nothing new."""
        i, words = self.job, line.payload
        widened = Cat(
            Cat(Const(0, WORD_BITS), words.word_select(n, WORD_BITS)) for n in range(self.lanes)
        )
        values = Mux(i[f"{name}_format"] == Format.BF16, widened, words)
        spread = i[f"{name}_spread"]
        single = Mux(spread == Spread.IMMEDIATE, i.immediate, values[: 2 * WORD_BITS])
        operand = Signal(len(words), name=f"{name}_values", reset_less=True)
        with m.If(line.ready | (spread != Spread.PER_ROW)):
            m.d.sync += operand.eq(Mux(spread == Spread.FULL, values, single.replicate(self.lanes)))
        return operand

    def _write(self, m: Module, results: Any, reduces: Value) -> None:
        i, result = self.job, results.payload
        # The first result is far off, so there is time to work out how many a row has.
        cols = past(m, "y_cols", Mux(reduces, 1, i.cols))
        start = past(m, "started", self.start, 2, reset=True)
        levels = {"col": (cols, self.lanes), "row": (i.rows, 1)}
        nest = Nest(m, "target", start, results.valid & self.y.ready, steady=True, **levels)
        narrow = i.y_format == Format.BF16
        offer(
            m,
            self.y,
            results.valid,
            place=stepping(nest, "y", i.y, col=self._step("y"), row=i.y_stride),
            data=Mux(narrow, Cat(lane[WORD_BITS:] for lane in result.y), result.y),
            mask=Mux(narrow, result.write, Cat(bit.replicate(2) for bit in result.write)),
        )
        m.d.comb += results.ready.eq(self.y.ready)
        m.d.sync += self.done.eq(nest.fires & nest.last)

    def _step(self, name: str) -> Value:
        return Mux(self.job[f"{name}_format"] == Format.BF16, self.lanes, 2 * self.lanes)
