"""Turning the fp32 number that a `get` has read into an index."""

from amaranth import Cat, Module, Signal
from amaranth.lib import data
from amaranth.lib.wiring import In, Out

from mxu.spec.isa.instructions import INDEX_BITS
from mxu_hw.arithmetic.formats import BIAS
from mxu_hw.arithmetic.integers import at_least, exceeds, incremented
from mxu_hw.block import Block
from mxu_hw.delay import past

_FP32 = data.StructLayout({"fraction": INDEX_BITS - 1, "exponent": 8, "sign": 1})
NUMBER_BITS = _FP32.size
_INTEGER = BIAS + INDEX_BITS - 1  # The exponent at which the significand is the number itself.


class Index(Block):
    """Turns the fp32 `number` at `start` into an integer, by shifting it one place a cycle.

    `done` pulses within 35 cycles. If the number is whole, not negative and below `bound`, then it
    is `valid` and stays on `index`.
    """

    def __init__(self) -> None:
        super().__init__(
            {
                "start": In(1),
                "number": In(_FP32),
                "bound": In(INDEX_BITS),
                "done": Out(1),
                "valid": Out(1),
                "index": Out(INDEX_BITS),
            }
        )

    def build(self, m: Module) -> None:
        number = past(m, "number", self.number)
        starts = past(m, "starts", self.start, reset=True)
        zero = ~Cat(number.fraction, number.exponent).any()
        in_range = at_least(number.exponent, BIAS) & ~at_least(number.exponent, _INTEGER + 1)

        # The exponents that are in range differ in their low bits.
        exponent = Signal(range(INDEX_BITS))
        shifting = Signal()
        whole = Signal()
        aligned = exponent == _INTEGER % (1 << len(exponent))
        with m.If(starts):
            m.d.sync += [
                self.index.eq(Cat(number.fraction, number.exponent.any())),
                exponent.eq(number.exponent),
                whole.eq(zero | in_range & ~number.sign),
            ]
        with m.Elif(shifting & ~aligned):
            m.d.sync += [
                self.index.eq(self.index[1:]),
                exponent.eq(incremented(exponent)),
                whole.eq(whole & ~self.index[0]),
            ]
        m.d.sync += [
            shifting.eq(starts | shifting & ~aligned),
            self.done.eq(shifting & aligned),
            self.valid.eq(whole & exceeds(self.bound, self.index)),
        ]
