"""Integer adders as blocks, for where there are so many that a family's own version pays."""

from typing import Any

from amaranth import Module, Value
from amaranth.lib.wiring import In, Out

from mxu_hw.block import Block
from mxu_hw.pipeline import Pipeline


class Adder(Block):
    """`total` is the low `width` bits of `x + y`, or of `x - y`, in the same cycle."""

    def __init__(self, width: int, *, subtract: bool = False) -> None:
        self.subtract = subtract
        self.variant = f"{width}_subtracting" if subtract else f"{width}"
        super().__init__({"x": In(width), "y": In(width), "total": Out(width)})

    def build(self, m: Module) -> None:
        m.d.comb += self.total.eq(self.x - self.y if self.subtract else self.x + self.y)


def plus(p: Pipeline, name: str, x: Value, y: Value) -> Any:
    """`x + y`, both unsigned."""
    return p.part(name, Adder(len(x + y)), x=x, y=y).total


def minus(p: Pipeline, name: str, x: Value, y: Value) -> Any:
    """`x - y`, as wide as `x`."""
    return p.part(name, Adder(len(x), subtract=True), x=x, y=y).total


def less(p: Pipeline, name: str, x: Value, y: Value) -> Any:
    """`x < y`, both unsigned."""
    return p.part(name, Adder(len(x - y), subtract=True), x=x, y=y).total[-1]
