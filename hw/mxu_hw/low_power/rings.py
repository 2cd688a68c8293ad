"""Storage in which values stay where they are, and only a token moves.

A shift register clocks every word in every cycle. A ring clocks the one that it writes.
"""

from amaranth import Cat, Const, Module, Signal, Value
from amaranth.hdl import ValueLike

from mxu_hw.delay import Delay, past

# Anything shorter or narrower takes less energy as a shift register.
_SHORTEST_RING, _NARROWEST_RING = 3, 8


def token(m: Module, name: str, places: int, advance: ValueLike) -> Value:
    """One-hot. It moves on a place in each cycle of `advance`, and is 0 in the others."""
    place, now = Signal(places, init=1, name=name), Signal(places, name=f"{name}_now")
    with m.If(advance):
        m.d.sync += place.eq(place.rotate_left(1))
        m.d.comb += now.eq(place)
    return now


def ring(m: Module, name: str, value: Value, *, write: Value, read: Value) -> Value:
    """`value` goes to the word that `write` marks. Returns the word that `read` marks, or 0."""
    words = [Signal(len(value), name=f"{name}_{n}", reset_less=True) for n in range(len(write))]
    for word, written in zip(words, write, strict=True):
        with m.If(written):
            m.d.sync += word.eq(value)
    return Cat((Cat(word[bit] for word in words) & read).any() for bit in range(len(value)))


def delay(block: Delay, m: Module) -> None:
    """Each word is read in the cycle at whose end it is overwritten."""
    if block.cycles < _SHORTEST_RING or block.width < _NARROWEST_RING:
        m.d.comb += block.late.eq(past(m, "tap", block.early, block.cycles))
    else:
        place = token(m, "place", block.cycles, Const(1))
        m.d.comb += block.late.eq(ring(m, "word", block.early, write=place, read=place))
