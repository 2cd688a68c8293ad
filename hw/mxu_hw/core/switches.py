"""The scratchpad's wide switches, which make up most of its area."""

from collections.abc import Sequence

from amaranth import Module, Mux, Value
from amaranth.lib.wiring import In, Out

from mxu_hw.arithmetic.integers import rotated
from mxu_hw.block import Block, add
from mxu_hw.core.layouts import WORD_BITS
from mxu_hw.delay import past


def turned(m: Module, name: str, words: Value, distance: Value, *, up: bool) -> Value:
    """`words`, rotated by `distance` of them, a cycle later. A register halves the work."""
    half = len(distance) // 2
    partly = rotated(words, WORD_BITS, distance[:half], up=up)
    rest = past(m, f"{name}_rest", distance[half:])
    return rotated(past(m, f"{name}_partly", partly), WORD_BITS << half, rest, up=up)


def one_of(m: Module, name: str, number: Value, choices: Sequence[Value]) -> Value:
    """`choices[number]`, of a power of two of them. Each four take two four-input LUTs a bit."""
    if len(choices) == 1:
        return choices[0]
    if len(choices) == 2:
        return Mux(number, choices[1], choices[0])
    fours = []
    for n in range(0, len(choices), 4):
        even, odd, later_even, later_odd = choices[n : n + 4]
        first = add(m, f"{name}_{len(choices)}_{n}", FirstPair(len(even)))
        m.d.comb += [first.number.eq(number), first.even.eq(even), first.odd.eq(odd)]
        fours.append(Mux(number[1], first.out & later_odd | ~first.out & later_even, first.out))
    return one_of(m, name, number[2:], fours)


class FirstPair(Block):
    """The first half of a four-way multiplexer that takes two LUTs a bit. It has no register.

    For a `number` of 0 or 1, `out` is `even` or `odd`. For 2 it is all zeros and for 3 all ones,
    which steers the second half.

    This is a block of its own because synthesis would otherwise rebuild the usual tree of three.
    """

    def __init__(self, width: int) -> None:
        self.variant = str(width)
        super().__init__({"number": In(2), "even": In(width), "odd": In(width), "out": Out(width)})

    def build(self, m: Module) -> None:
        odd, later = self.number
        chosen = Mux(odd, self.odd, self.even)
        m.d.comb += self.out.eq(Mux(later, odd.replicate(len(self.out)), chosen))
