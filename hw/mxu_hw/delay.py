"""Delay lines: the skew buffers, and whatever must wait beside a long pipeline."""

from typing import Any

from amaranth import Module, Signal, Value
from amaranth.hdl import ValueLike
from amaranth.lib.wiring import In, Out

from mxu_hw.block import Block, add
from mxu_hw.ram import RegisteredRam

# What a ring is worth in flip-flops: for each bit of its width, and for its two pointers.
_RAM_FLIP_FLOPS, _POINTER_FLIP_FLOPS = 4, 24


class Delay(Block):
    """`late` is what `early` was `cycles` cycles ago, and means nothing until then.

    It takes a value every cycle and never stalls. A short line is flip-flops, and a long one a RAM.
    """

    def __init__(self, width: int, cycles: int) -> None:
        self.width, self.cycles = width, cycles
        self.variant = f"{width}x{cycles}"
        super().__init__({"early": In(width), "late": Out(width)})

    def build(self, m: Module) -> None:
        if (self.cycles - _RAM_FLIP_FLOPS) * self.width <= _POINTER_FLIP_FLOPS:
            m.d.comb += self.late.eq(past(m, "tap", self.early, self.cycles))
            return

        # A ring, read some way behind where it is written. Reading takes the last two cycles.
        behind = self.cycles - 2
        head = Signal(range(behind + 1), init=behind)
        tail = Signal.like(head, init=0)
        ring = add(m, "ring", RegisteredRam(self.width, 1 << len(head)))
        m.d.sync += [head.eq(head + 1), tail.eq(tail + 1)]
        m.d.comb += [
            ring.write.eq(1),
            ring.write_address.eq(head),
            ring.write_data.eq(self.early),
            ring.read.eq(1),
            ring.read_address.eq(tail),
            self.late.eq(ring.read_data),
        ]


def delayed(m: Module, name: str, value: ValueLike, cycles: int) -> Any:
    """`value`, `cycles` cycles later, with the same shape, through a `Delay`."""
    if cycles == 0:
        return value
    line = add(m, name, Delay(len(Value.cast(value)), cycles))
    late = Signal(value.shape(), name=f"{name}_out")
    m.d.comb += [line.early.eq(value), Value.cast(late).eq(line.late)]
    return late


def past(m: Module, name: str, value: ValueLike, cycles: int = 1, *, reset: bool = False) -> Any:
    """`value` as it was `cycles` cycles ago, from the end of a chain of flip-flops."""
    return taps(m, name, value, cycles, reset=reset)[-1]


def taps(m: Module, name: str, value: ValueLike, cycles: int, *, reset: bool = False) -> list[Any]:
    """A chain of flip-flops: item n is `value` n cycles later. `reset` lets a reset clear it."""
    chain = [value]
    for n in range(1, cycles + 1):
        register = Signal(value.shape(), name=f"{name}_{n}", reset_less=not reset)
        m.d.sync += register.eq(chain[-1])
        chain.append(register)
    return chain
