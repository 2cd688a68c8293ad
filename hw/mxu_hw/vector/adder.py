"""A lane's front end: one comparator, aligner and adder, which serve all but MULTIPLY."""

from amaranth import Cat, Const, Mux, signed
from amaranth.lib.wiring import In, Out

from mxu.spec.vector.tables import POSITION_BITS
from mxu.spec.vector.terms import TERM_FRACTION_BITS
from mxu_hw.arithmetic.adder import align
from mxu_hw.arithmetic.chains import add_with_carry
from mxu_hw.arithmetic.formats import BIAS, Fp32, width
from mxu_hw.arithmetic.integers import exceeds
from mxu_hw.layout import pack
from mxu_hw.pipeline import Pipeline, Pipelined
from mxu_hw.vector.controls import Controls
from mxu_hw.vector.rounder import Tag

TERM_WIDTH = TERM_FRACTION_BITS + 2
_GUARD_BITS = TERM_FRACTION_BITS + 1 - width(Fp32, "fraction")
_FRACTION_AS_POSITION = TERM_FRACTION_BITS - POSITION_BITS
_DISTANCE_BITS = TERM_WIDTH.bit_length()


class LaneAdder(Pipelined):
    """Keeps one operand whole, aligns another and adds them, `latency` cycles later.

    | Operation                | Whole                | Aligned                                  |
    | ADD, SUBTRACT            | the larger magnitude | the other                                |
    | MIN, MAX                 | the winner           | nothing                                  |
    | a comparison             | 1 or 0               | nothing                                  |
    | COPY, SELECT, ROW_MAX    | a                    | nothing                                  |
    | ROW_SUM, EXP             | nothing              | a, or -a for EXP, at `scale`             |
    | The other functions      | nothing              | a's significand, to look a curve up with |
    | DIVIDE                   | nothing              | b's significand, for the same            |

    In the first four, `total` and `tag` are a result to be rounded. In the others, the result is
    the signed `term`, and `tag` describes `a`. `b` must be +0 unless `controls.uses_b`.

    It takes a pair every cycle and never stalls.
    """

    def __init__(self) -> None:
        super().__init__(
            {
                "controls": In(Controls),
                "a": In(Fp32),
                "b": In(Fp32),
                "scale": In(width(Fp32, "exponent")),
                "total": Out(TERM_WIDTH + 1),
                "term": Out(signed(TERM_WIDTH)),
                "tag": Out(Tag),
            }
        )
        self.pipeline = p = Pipeline(a=self.a, b=self.b)
        a, b, c = self.a, self.b, self.controls

        subtract = c.adds & (a.sign ^ b.sign ^ c.subtract) | c.row_sum & a.sign | c.exp & ~a.sign
        p.stage(
            b_is_larger=exceeds(b.magnitude, a.magnitude),
            identical=a.as_value() == b.as_value(),
            difference=Mux(c.uses_scale, self.scale, b.exponent) - a.exponent,
            subtract=subtract,
            a_is_zero=a.is_zero,
            b_is_zero=b.is_zero,
            nan=a.is_nan | b.is_nan | a.is_special & b.is_special & subtract,
        )

        a, b = p.a, p.b
        a_is_less = p.wire("a_is_less", Mux(a.sign ^ b.sign, a.sign, p.b_is_larger ^ a.sign))
        zeros = p.a_is_zero & p.b_is_zero
        equal = p.identical | zeros
        holds = ~p.nan & Mux(equal, c.true_if_equal, c.true_if_less & a_is_less)
        keep_b = p.wire("keep_b", c.adds & p.b_is_larger | c.max & a_is_less | c.min & ~a_is_less)
        sign = ~c.compares & Mux(keep_b, b.sign ^ c.subtract, a.sign)
        whole = Mux(c.compares | c.makes_term, 0, Mux(keep_b, b.fraction, a.fraction))
        # A root shifts one place further, which leaves room for the exponent's parity.
        fixed_distance = Mux(c.rsqrt_curve, _FRACTION_AS_POSITION + 1, _FRACTION_AS_POSITION)
        p.stage(
            whole=Cat(whole, ~c.makes_term),
            small=Cat(Mux(keep_b | c.makes_term & ~c.divide, a.fraction, b.fraction), 1),
            has_small=~p.a_is_zero & (c.makes_term | c.adds & ~p.b_is_zero),
            distance=Mux(c.adds | c.uses_scale, abs(p.difference), fixed_distance),
            tag=pack(
                Tag,
                exponent=Mux(c.compares, BIAS, Mux(keep_b, b.exponent, a.exponent)),
                sign=sign & ~(c.adds & p.subtract & zeros),
                zero=Mux(c.compares, ~holds, Mux(keep_b, p.b_is_zero, p.a_is_zero)),
                special=~c.compares & (p.nan | Mux(keep_b, b.is_special, a.is_special)),
                nan=~c.compares & p.nan,
            ),
        )

        # What is too far below to reach the last guard bit cannot change a rounding to nearest.
        in_reach = p.has_small & ~p.distance[_DISTANCE_BITS:].any()
        small = Cat(Const(0, _GUARD_BITS), p.small)
        aligned, sticky = align(p, small, Const(0), range(3, _DISTANCE_BITS))
        p.stage(aligned=Mux(in_reach, aligned, 0), sticky=in_reach & sticky)

        aligned, sticky = align(p, p.aligned, p.sticky, range(3))
        addend = Cat(aligned[0] | sticky & c.adds, aligned[1:], 0)
        p.stage(addend=addend ^ p.subtract.replicate(len(addend)))

        # For a term of either sign, adding 1 and dropping the last bit rounds ties away from zero.
        carry = p.subtract | c.makes_term
        p.stage(total=add_with_carry(p.whole.shift_left(_GUARD_BITS), p.addend, carry))

        p.drive(self.total, p.total)
        p.drive(self.term, p.total[1:])
        p.drive(self.tag, p.tag)
