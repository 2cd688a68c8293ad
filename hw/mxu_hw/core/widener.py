"""Turning bytes into bf16 numbers as they are loaded."""

from amaranth import Array, Cat, Const, Mux, Value
from amaranth.lib.wiring import In, Out

from mxu.spec.isa.instructions import Element
from mxu_hw.arithmetic.formats import BIAS, Bf16
from mxu_hw.core.layouts import WORD_BITS
from mxu_hw.layout import pack
from mxu_hw.pipeline import Pipeline, Pipelined

_BYTE_BITS = 8


class Widener(Pipelined):
    """Makes one word of a piece: `word` as it is, or one of the `bytes` as bf16, which is exact.

    `upper` says which byte. It makes a word every cycle, three cycles late, and never stalls.

    The path that `element` does not choose carries zero, so an OR joins the two, and a flip-flop's
    reset does the choosing.
    """

    def __init__(self) -> None:
        super().__init__(
            {
                "element": In(Element),
                "word": In(WORD_BITS),
                "bytes": In(_BYTE_BITS).array(2),
                "upper": In(1),
                "y": Out(WORD_BITS),
            }
        )
        self.pipeline = p = Pipeline()
        widens = self.element != Element.WORD
        p.stage(
            word=Mux(widens, 0, self.word),
            byte=Mux(widens, Mux(self.upper, self.bytes[1], self.bytes[0]), 0),
            signed=self.element == Element.INT8,
        )

        # Negating flips every bit above the lowest 1.
        negative = p.signed & p.byte[-1]
        magnitude = Cat(bit ^ (negative & p.byte[:n].any()) for n, bit in enumerate(p.byte))
        digits, by_four = _shifted(magnitude, 4)
        p.stage(negative=negative, digits=digits, by_four=by_four)

        digits, by_two = _shifted(p.digits, 2)
        digits, by_one = _shifted(digits, 1)
        exponents = Array(Const(BIAS + place, 8) for place in reversed(range(_BYTE_BITS)))
        exponent = Mux(digits[-1], exponents[Cat(by_one, by_two, p.by_four)], 0)
        number = pack(Bf16, sign=p.negative, exponent=exponent, fraction=digits[:-1])
        p.stage(y=p.word | number.as_value())
        p.drive(self.y, p.y)


def _shifted(digits: Value, places: int) -> tuple[Value, Value]:
    """`digits`, moved up if that loses only zeros; and whether it was."""
    moves = ~digits[-places:].any()
    return Mux(moves, digits.shift_left(places), digits)[: len(digits)], moves
