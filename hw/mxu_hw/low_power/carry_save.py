"""Adding down a column in pieces. A piece's carry waits a cycle, and goes into the next PE.

Short ripples of full adders take half the energy of one adder that is as fast.
"""

from amaranth import Cat, Module, Value
from amaranth.lib.wiring import In, Out

from mxu_hw.block import Block
from mxu_hw.pipeline import Pipeline

PIECE_BITS = 8


class FullAdder(Block):
    """Adds three bits in the same cycle. It is a block so that a library's cell can replace it."""

    def __init__(self) -> None:
        super().__init__({"x": In(1), "y": In(1), "z": In(1), "total": Out(1), "carry": Out(1)})

    def build(self, m: Module) -> None:
        odd = self.x ^ self.y
        m.d.comb += [self.total.eq(odd ^ self.z), self.carry.eq(self.x & self.y | odd & self.z)]


def saved_carries(width: int) -> int:
    return (width - 1) // PIECE_BITS


def add_in_pieces(p: Pipeline, x: Value, y: Value, carries: Value) -> tuple[Value, Value]:
    """`carries` go into each piece, the lowest first. Returns the total and the saved carries."""
    totals, saved, carry = [], [], carries[0]
    for n in range(len(x)):
        if n and n % PIECE_BITS == 0:
            saved.append(carry)
            carry = carries[n // PIECE_BITS]
        adder = p.part(f"bit_{n}", FullAdder(), x=x[n], y=y[n], z=carry)
        totals.append(adder.total)
        carry = adder.carry
    return Cat(totals), Cat(saved)


def resolved(total: Value, saved: Value) -> Value:
    """The plain number, at the foot of the column."""
    places = Cat(carry.shift_left(PIECE_BITS - 1) for carry in saved)
    return (total + places.shift_left(1))[: len(total)]
