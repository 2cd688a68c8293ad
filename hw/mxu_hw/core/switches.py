"""The scratchpad's wide switches, which make up most of its area."""

from collections.abc import Sequence

from amaranth import Module, Mux, Value
from amaranth.lib.wiring import In, Out

from mxu_hw.arithmetic.integers import rotated
from mxu_hw.block import Block, add
from mxu_hw.core.layouts import WORD_BITS
from mxu_hw.delay import taps


def turned(m: Module, name: str, words: Value, distance: Value, *, up: bool) -> Value:
    """`words`, rotated by `distance` of them, two cycles later. Each cycle does half the work."""
    half = len(distance) // 2
    partly = rotated(words, WORD_BITS, distance[:half], up=up)
    rest = taps(m, f"{name}_rest", distance[half:], 1)[1]
    wholly = rotated(taps(m, f"{name}_partly", partly, 1)[1], WORD_BITS << half, rest, up=up)
    return taps(m, name, wholly, 1)[1]


def one_of_four(m: Module, name: str, number: Value, choices: Sequence[Value], width: int) -> Value:
    """The low `width` bits of `choices[number]`, in two four-input LUTs a bit."""
    first = add(m, name, FirstPair(width))
    m.d.comb += [first.number.eq(number), first.even.eq(choices[0]), first.odd.eq(choices[1])]
    return Mux(number[1], first.out & choices[3] | ~first.out & choices[2], first.out)[:width]


class FirstPair(Block):
    """Choice 0 or 1 of four. For the other two, every bit of `out` says which of them it is.

    This is a block of its own because synthesis would otherwise rebuild the usual tree of three.
    """

    def __init__(self, width: int) -> None:
        self.variant = str(width)
        super().__init__({"number": In(2), "even": In(width), "odd": In(width), "out": Out(width)})

    def build(self, m: Module) -> None:
        odd, later = self.number
        chosen = Mux(odd, self.odd, self.even)
        m.d.comb += self.out.eq(Mux(later, odd.replicate(len(self.out)), chosen))
