"""What every processing element has: two weights, and a place in the grid."""

from typing import Any

from amaranth import Module, Signal
from amaranth.hdl import ShapeLike
from amaranth.lib import data
from amaranth.lib.wiring import In, Out

from mxu_hw.pipeline import Pipeline, Pipelined


def lane(operand: ShapeLike) -> data.StructLayout:
    """What travels from west to east: an activation, and the orders for the weights."""
    return data.StructLayout({"activation": operand, "swap": 1, "load": 1})


class PE(Pipelined):
    """One cell of a weight-stationary grid. A subclass adds the arithmetic.

                        north   next_weight
                          |       |
                       +--v-------v--+
                west ->|   weight    |-> east     one cycle later
                       +--+----------+
                          v
                        south                     `hop` cycles later

    `load` takes the column's `next_weight` as the shadow weight. `swap` puts the shadow weight to
    use, starting with the activation that it travels with. In one cycle, both may be done.

    The subclass's pipeline starts from `p.a` and `p.w`, a cycle after `west`, and ends at `south`.
    """

    hop = 1

    def __init__(self, operand: Any, column: ShapeLike) -> None:
        self.operand, self.column = operand, column
        super().__init__(
            {
                "west": In(lane(operand)),
                "east": Out(lane(operand)),
                "next_weight": In(operand),
                "north": In(column),
                "south": Out(column),
            }
        )
        self._passing = Signal(lane(operand), name="passing", reset_less=True)
        self._weight = Signal(operand, name="weight", reset_less=True)
        self.pipeline = Pipeline(a=self._passing.activation, w=self._weight)

    @property
    def latency(self) -> int:
        """Cycles from `west` to `south`."""
        return 1 + self.pipeline.depth

    def build(self, m: Module) -> None:
        super().build(m)
        m.d.sync += self._passing.eq(self.west)
        m.d.comb += self.east.eq(self._passing)

        shadow_weight = Signal(self.operand, reset_less=True)
        with m.If(self.west.load):
            m.d.sync += shadow_weight.eq(self.next_weight)
        with m.If(self.west.swap):
            m.d.sync += self._weight.eq(shadow_weight)
