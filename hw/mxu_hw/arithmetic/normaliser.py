"""The foot of a fused column, where its integer sum becomes fp32."""

from amaranth import Const, signed
from amaranth.lib import data
from amaranth.lib.wiring import In, Out
from amaranth.utils import ceil_log2

from mxu.spec.formats import FUSED_FRACTION_BITS
from mxu_hw.arithmetic.formats import (
    BIAS,
    EXPONENT_SUM_WIDTH,
    PRODUCT_FRACTION_BITS,
    PRODUCT_WIDTH,
    Fp32,
)
from mxu_hw.arithmetic.rounding import round_to_fp32
from mxu_hw.pipeline import Pipeline, Pipelined

TERM_WIDTH = PRODUCT_WIDTH - PRODUCT_FRACTION_BITS + FUSED_FRACTION_BITS
"""The bits in the magnitude of one aligned product."""


def scaled_sum(rows: int) -> data.StructLayout:
    """A fused sum of up to `rows` terms, which cannot overflow.

    `scale` is the largest sum of two biased exponents. NaN is both infinities at once, just as
    when the two meet in a sum.
    """
    return data.StructLayout(
        {
            "partial_sum": signed(TERM_WIDTH + ceil_log2(rows) + 1),
            "scale": EXPONENT_SUM_WIDTH,
            "plus_inf": 1,
            "minus_inf": 1,
        }
    )


class Normaliser(Pipelined):
    """`y` is a column's integer sum `x` as the nearest fp32, ties to even, `latency` cycles later.

    It takes a sum every cycle and never stalls. Overflow gives Inf, and subnormals flush.
    """

    def __init__(self, rows: int) -> None:
        super().__init__({"x": In(scaled_sum(rows)), "y": Out(Fp32)})
        x = self.x
        digits = x.partial_sum[:-1]
        self.pipeline = p = Pipeline(
            digits=digits,
            negative=x.partial_sum[-1],
            sticky=Const(0),
            exponent=x.scale - Const(BIAS - (len(digits) - 2 - FUSED_FRACTION_BITS)),
            sign=x.minus_inf,
            special=x.plus_inf | x.minus_inf,
            nan=x.plus_inf & x.minus_inf,
        )
        round_to_fp32(p)
        p.drive(self.y, p.result)
