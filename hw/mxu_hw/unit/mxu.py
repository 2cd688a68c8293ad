"""The matrix unit, put together."""

from typing import Any

from amaranth import Module, Signal
from amaranth.lib.wiring import In, Out, connect, flipped

from mxu import Config
from mxu.spec.config import require_config
from mxu_hw.arithmetic.formats import Bf16, Fp32, lanes
from mxu_hw.array.arrays import make_array
from mxu_hw.block import Block, add
from mxu_hw.unit.accumulators import Accumulators
from mxu_hw.unit.decoder import Decoder
from mxu_hw.unit.gate import Gate
from mxu_hw.unit.input_buffer import InputBuffer
from mxu_hw.unit.ports import Activity, Command, Errors, packets
from mxu_hw.unit.results import ResultQueue


class Mxu(Block):
    """A weight-stationary bf16 matrix unit: Y = A·W (+ C), one row of A a cycle.

    Its parts::

        commands --> decoder --> gate --> array --> accumulators --> queue --> results
        activations, weights ----^  ^                    ^             |
        initial --------------------|--------------------'             |
                                    '--------------- room -------------'

    Each command takes a packet of `activations` (rows of A), a packet of `weights` (up to `rows`
    rows of W) and, if it starts from C, a packet of `initial`. A row's result is offered `latency`
    cycles after the row was accepted, unless earlier results are waiting. Any stream may stall at
    any time, and no output depends combinationally on an input.

    `idle` is high when every accepted command is complete and its results have been taken.
    `errors` holds its bits until a reset. `backlog` makes room for that many more rows of results
    to wait before the array has to. docs/reference/interface.md has the details.

    Attributes:
        latency: Cycles from a row of activations to its result.
        spacing: The least cycles between a row that stores and one that reads the same address.
    """

    module_name = "mxu_unit"
    has_input_buffer = True

    def __init__(self, config: Config, *, backlog: int = 0) -> None:
        require_config(config)
        self.config, self.backlog = config, backlog
        self._array = make_array(config)
        self._accumulators: Any = Accumulators(config, self._array.latency)
        self._queue = ResultQueue(config.cols, self._accumulators.latency, backlog)
        self._flight = self._accumulators.latency + config.cols
        self.spacing = self._accumulators.spacing
        self.latency = Gate.latency + self._accumulators.latency + self._queue.latency
        self.latency += InputBuffer.latency if self.has_input_buffer else 0
        super().__init__(
            {
                "commands": In(packets(Command)),
                "weights": In(packets(lanes(Bf16, config.cols))),
                "activations": In(packets(lanes(Bf16, config.rows))),
                "initial": In(packets(lanes(Fp32, config.cols))),
                "results": Out(packets(lanes(Fp32, config.cols))),
                "idle": Out(1),
                "errors": Out(Errors),
                "activity": Out(Activity),
            }
        )

    def build(self, m: Module) -> None:
        decoder = add(m, "decoder", Decoder(self.config))
        gate = add(m, "gate", Gate(self.config, self.spacing, self._accumulators.c_places))
        array = add(m, "array", self._array)
        accumulators = add(m, "accumulators", self._accumulators)
        queue = add(m, "queue", self._queue)

        connect(m, flipped(self.commands), decoder.commands)
        activations = flipped(self.activations)
        if self.has_input_buffer:
            input_buffer = add(m, "input_buffer", InputBuffer(self.config))
            connect(m, activations, input_buffer.incoming)
            activations = input_buffer.outgoing
        connect(m, activations, gate.activations)
        connect(m, decoder.decoded, gate.decoded)
        connect(m, flipped(self.weights), gate.weights)
        connect(m, queue.results, flipped(self.results))
        m.d.comb += [
            gate.initial.valid.eq(self.initial.valid),
            gate.initial.payload.eq(self.initial.payload.last),
            self.initial.ready.eq(gate.initial.ready),
            array.slot.eq(gate.slot),
            accumulators.tag.eq(gate.tag),
            accumulators.action.eq(gate.action),
            accumulators.c.eq(self.initial.payload.data),
            accumulators.c_head.eq(gate.c_head),
            queue.reserve.eq(gate.action.emit),
            queue.push.eq(accumulators.emit),
            queue.last.eq(accumulators.last),
            gate.room.eq(queue.room),
            self.activity.eq(gate.activity),
        ]
        for col in range(self.config.cols):
            m.d.comb += accumulators.sums[col].eq(array.sums[col])
            m.d.comb += queue.columns[col].eq(accumulators.results[col])

        # A row cannot stall, so the time since the last admission says whether any is under way.
        draining = Signal(range(self._flight + 1))
        with m.If(gate.action.as_value().any()):
            m.d.sync += draining.eq(self._flight)
        with m.Elif(draining.any()):
            m.d.sync += draining.eq(draining - 1)
        downstream = Signal()
        m.d.sync += downstream.eq(
            gate.busy | gate.action.as_value().any() | draining.any() | queue.busy
        )
        m.d.comb += self.idle.eq(~(decoder.decoded.valid | gate.busy | downstream))
        m.d.sync += self.errors.eq(self.errors.as_value() | gate.misuse.as_value())


class BareMxu(Mxu):
    """For the core, whose streams never wait for each other: no row of A is accepted early."""

    module_name = "mxu_bare_unit"
    has_input_buffer = False
