"""An adder with a shifter's last level inside it, where an FPGA's adder has LUT inputs to spare."""

from typing import Any

from amaranth import Cat, Module, Mux, Value
from amaranth.lib.wiring import In, Out

from mxu_hw.block import Block
from mxu_hw.pipeline import Pipeline


class AdderOfEither(Block):
    """`total` is the low `width` bits of `x + ys[select] + carry`, in the same cycle."""

    def __init__(self, width: int) -> None:
        self.variant = str(width)
        super().__init__(
            {
                "x": In(width),
                "ys": In(width).array(2),
                "select": In(1),
                "carry": In(1),
                "total": Out(width),
            }
        )

    def build(self, m: Module) -> None:
        y = Mux(self.select, self.ys[1], self.ys[0])
        m.d.comb += self.total.eq(add_with_carry(self.x, y, self.carry))


def plus_either(p: Pipeline, name: str, ys: list[Value], **inputs: Value) -> Any:
    """The `total` of an `AdderOfEither` that is as wide as its `ys`."""
    adder = p.part(name, AdderOfEither(len(ys[0])), **inputs)
    for port, y in zip(adder.ys, ys, strict=True):
        p.drive(port, y)
    return adder.total


def add_with_carry(x: Value, y: Value, carry: Value) -> Value:
    """`x + y + carry`, as wide as `y`, written so that synthesis makes one carry chain of it."""
    return (Cat(1, x) + Cat(carry, y))[1 : len(y) + 1]
