"""Delay lines: the skew buffers, and whatever must wait beside a long pipeline."""

from typing import Any

from amaranth import Module, Mux, Signal, Value
from amaranth.hdl import ValueLike
from amaranth.lib.wiring import In, Out

from mxu_hw.block import Block, add
from mxu_hw.ram import Ram

_LONGEST_CHAIN = 7  # Past this many flip-flops a bit, a RAM and its pointers are smaller.


class Delay(Block):
    """`late` is what `early` was `cycles` cycles ago, and means nothing until then."""

    def __init__(self, width: int, cycles: int) -> None:
        self.width, self.cycles = width, cycles
        self.variant = f"{width}x{cycles}"
        super().__init__({"early": In(width), "late": Out(width)})

    def build(self, m: Module) -> None:
        if self.cycles <= _LONGEST_CHAIN:
            m.d.comb += self.late.eq(taps(m, "tap", self.early, self.cycles)[-1])
            return

        # A ring, written one place behind where it is read. A block RAM's output is slow, so the
        # last of the cycles is spent in a register.
        depth = self.cycles - 1
        ring = add(m, "ring", Ram(self.width, depth))
        head = Signal(range(depth))
        tail = Signal(range(depth), init=depth - 1)
        m.d.sync += [head.eq(Mux(head == depth - 1, 0, head + 1)), tail.eq(head)]
        m.d.comb += [
            ring.write.eq(1),
            ring.write_address.eq(tail),
            ring.write_data.eq(self.early),
            ring.read.eq(1),
            ring.read_address.eq(head),
            self.late.eq(taps(m, "out", ring.read_data, 1)[-1]),
        ]


def delayed(m: Module, name: str, value: ValueLike, cycles: int) -> Any:
    """`value`, `cycles` cycles later, with the same shape."""
    if cycles == 0:
        return value
    line = add(m, name, Delay(len(Value.cast(value)), cycles))
    late = Signal(value.shape(), name=f"{name}_out")
    m.d.comb += [line.early.eq(value), Value.cast(late).eq(line.late)]
    return late


def taps(m: Module, name: str, value: ValueLike, cycles: int, *, reset: bool = False) -> list[Any]:
    """A chain of flip-flops: item n is `value` n cycles later. `reset` lets a reset clear it."""
    chain = [value]
    for n in range(1, cycles + 1):
        register = Signal(value.shape(), name=f"{name}_{n}", reset_less=not reset)
        m.d.sync += register.eq(chain[-1])
        chain.append(register)
    return chain
