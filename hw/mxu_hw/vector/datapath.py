"""The vector unit's arithmetic: its lanes, the reductions across them, and the valid bits."""

from collections import defaultdict
from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib.wiring import In, Out

from mxu.spec.isa.instructions import Operation
from mxu.spec.vector.tables import EXP_SCALE
from mxu_hw.arithmetic import formats
from mxu_hw.arithmetic.formats import Fp32
from mxu_hw.block import Block, add
from mxu_hw.delay import past
from mxu_hw.vector.controls import Controls, decode
from mxu_hw.vector.lane import Lane
from mxu_hw.vector.reductions import RowMaximum, RowTotal


class VectorDatapath(Block):
    """Computes `mxu.golden.vector` on a beat of `lanes` elements a cycle. It never stalls.

    `operation` and `to_bf16` must be set 2 cycles before an instruction's first beat, and held
    until its last result has left. A beat's result leaves `latency(operation)` cycles after it,
    in the lanes of `y_write`, which is 0 unless `y_valid`. `to_bf16` makes each lower half 0.

    `live` is a non-empty prefix of the lanes, and the others may hold anything. A reduction gives
    one result, in lane 0, for the beat that has `last`. ROW_SUM takes each row twice: first to find
    its scale, and then with `second_pass` to add it up.

    One cycle of reset abandons every beat and row under way.
    """

    def __init__(self, lanes: int) -> None:
        if lanes < 1 or lanes.bit_count() != 1:
            raise ValueError(f"lanes must be a power of two, not {lanes}")
        self.lanes = lanes
        self._first_lane = Lane(first=True)
        self._maximum, self._total = RowMaximum(lanes), RowTotal(lanes)
        # The second pass trails the first by at least a cycle, so it can wait one less.
        self._wait_for_scale = self._maximum.latency - 1
        row = formats.lanes(Fp32, lanes)
        super().__init__(
            {
                "operation": In(Operation),
                "to_bf16": In(1),
                "valid": In(1),
                "a": In(row),
                "b": In(row),
                "live": In(lanes),
                "last": In(1),
                "second_pass": In(1),
                "y_valid": Out(1),
                "y": Out(row),
                "y_write": Out(lanes),
            }
        )

    def latency(self, operation: Operation) -> int:
        lane = self._first_lane
        if operation is Operation.ROW_SUM:
            to_terms = self._wait_for_scale + lane.term_latency
            return to_terms + self._total.latency + lane.rounding_latency
        if operation is Operation.ROW_MAX:
            return self._maximum.latency + lane.latency(operation)
        return lane.latency(operation)

    def build(self, m: Module) -> None:
        c = Signal(Controls, name="controls", reset_less=True)
        narrow = Signal(reset_less=True)
        m.d.sync += [c.eq(decode(self.operation)), narrow.eq(self.to_bf16)]

        maximum, total = add(m, "maximum", self._maximum), add(m, "total", self._total)
        to_terms = self._wait_for_scale + self._first_lane.term_latency
        summing = self.valid & c.row_sum & self.second_pass
        scale = maximum.largest.exponent
        m.d.comb += [
            maximum.absolute.eq(c.row_sum),
            maximum.valid.eq(self.valid & c.reduces & ~self.second_pass),
            maximum.last.eq(self.last),
            maximum.live.eq(self.live),
            maximum.x.eq(self.a),
            total.valid.eq(past(m, "summing", summing, to_terms, reset=True)),
            total.last.eq(past(m, "last", self.last, to_terms)),
            total.scale.eq(past(m, "scale", scale, self._first_lane.term_latency)),
            self._first_lane.row_total.eq(total.total),
        ]

        for n in range(self.lanes):
            lane = add(m, f"lane_{n}", Lane(first=False) if n else self._first_lane)
            element = Mux(self.live[n], self.a[n], 0)
            waited = past(m, f"waiting_{n}", element, self._wait_for_scale)
            a = Mux(c.row_sum, waited, self.a[n])
            m.d.comb += [
                lane.controls.eq(c),
                lane.to_bf16.eq(narrow),
                lane.a.eq(Mux(c.row_max, maximum.largest, a) if lane.first else a),
                lane.b.eq(self.b[n]),
                lane.scale.eq(Mux(c.exp, EXP_SCALE, scale)),
                total.terms[n].eq(lane.term),
                self.y[n].eq(lane.y),
            ]

        gives, writes = Signal(), Signal(self.lanes)
        selected = Cat(~c.select | ~Fp32(b).is_zero for b in self.b)
        m.d.comb += [
            gives.eq(self.valid & (~c.reduces | self.last & (self.second_pass | c.row_max))),
            writes.eq(Mux(c.reduces, 1, self.live & selected)),
        ]
        almost_valid = self._almost_out(m, c, gives, reset=True)
        almost_written = self._almost_out(m, c, writes, reset=False)
        m.d.sync += [
            self.y_valid.eq(almost_valid),
            self.y_write.eq(Mux(almost_valid, almost_written, 0)),
        ]

    def _almost_out(self, m: Module, c: Any, value: Signal, *, reset: bool) -> Value:
        """`value`, one cycle before the result of its beat leaves.

        The operation chooses where a value enters the chain and not where it leaves, so nothing
        lingers for a slower operation to find.
        """
        entries: dict[int, Value] = defaultdict(lambda: Const(0))
        for operation in Operation:
            entries[self.latency(operation)] |= c[operation.name.lower()]
        late = Const(0)
        for cycles in range(max(entries), 1, -1):
            register = Signal(
                len(value), name=f"{value.name}_in_{cycles - 1}", reset_less=not reset
            )
            m.d.sync += register.eq(
                Mux(entries[cycles], value, late) if cycles in entries else late
            )
            late = register
        return late
