"""The functions of neural networks. docs/reference/operators.md gives their measured errors."""

import math

from mxu.ir.arithmetic import (
    absolute,
    add,
    approximate_reciprocal,
    approximate_rsqrt,
    centred,
    divide,
    exp,
    less,
    maximum,
    mean,
    minimum,
    multiply,
    negative,
    polynomial,
    reduce_max,
    reduce_sum,
    subtract,
    where,
)
from mxu.ir.tensor import Tensor

# Minimax fits, highest power first. With t = 1 / (a + 3), the normal distribution's tail past a is
# t × exp(_TAIL(t) - a² / 2). With (a, b, c) = _LOGIT, Φ(x) is nearly
# 1 / (1 + exp(x × (b / (x² + c) - a))).
_TAIL = (
    *(-430.194179, 631.112937, -326.47291, 59.6011729),
    *(-4.92478298, 4.07309449, 2.97764576, -0.918576467),
)
_NEAR_ZERO = 2.0**-7  # Below this, tanh and erf are nearer to their tangents than to a formula.
_TAIL_ENDS = 14.0  # Past here, the tail is below the smallest fp32.
_LOGIT = 8.53294281, 648.046409, 93.4038562


def softmax(x: Tensor, axis: int = -1) -> Tensor:
    powers = exp(subtract(x, reduce_max(x, [axis])))
    return multiply(powers, approximate_reciprocal(reduce_sum(powers, [axis])))


def standardize(x: Tensor, axes: list[int], epsilon: float) -> Tensor:
    """Layer norm, less its scale and bias. A row whose variance overflows gives NaN, and not 0."""
    y = centred(x, axes)
    variance = add(mean(multiply(y, y), axes), epsilon)
    return multiply(y, approximate_rsqrt(add(variance, subtract(variance, variance))))


def rms_normalize(x: Tensor, axes: list[int], epsilon: float) -> Tensor:
    return multiply(x, approximate_rsqrt(add(mean(multiply(x, x), axes), epsilon)))


def sigmoid(x: Tensor) -> Tensor:
    return approximate_reciprocal(add(exp(negative(x)), 1.0))


def tanh(x: Tensor) -> Tensor:
    """Near zero the formula would cancel, and x itself is closer."""
    formula = add(multiply(approximate_reciprocal(add(exp(multiply(x, 2.0)), 1.0)), -2.0), 1.0)
    return where(less(absolute(x), _NEAR_ZERO), x, formula)


def erfc(x: Tensor) -> Tensor:
    tail = multiply(_tail(minimum(multiply(absolute(x), math.sqrt(2)), _TAIL_ENDS)), 2.0)
    return where(less(x, 0.0), subtract(2.0, tail), tail)


def erf(x: Tensor) -> Tensor:
    slope = multiply(x, 2 / math.sqrt(math.pi))
    return where(less(absolute(x), _NEAR_ZERO), slope, subtract(1.0, erfc(x)))


def gelu(x: Tensor) -> Tensor:
    """x Φ(x), with a small relative error even far into the negative tail."""
    size = minimum(absolute(x), _TAIL_ENDS)
    return subtract(maximum(x, 0.0), multiply(size, _tail(size)))


def quick_gelu(x: Tensor) -> Tensor:
    """x Φ(x) to within 0.000033, in a third of the operations of `gelu`."""
    a, b, c = _LOGIT
    # b x / (x² + c) - a x. A square would read both its operands from one bank, in two cycles.
    odds = exp(subtract(divide(b, add(divide(c, x), x)), multiply(x, a)))
    return divide(x, add(odds, 1.0))


def tanh_gelu(x: Tensor) -> Tensor:
    """GELU's older approximation. (1 + tanh(u)) / 2 is sigmoid(2u)."""
    gain = 2 * math.sqrt(2 / math.pi)
    slope = polynomial(multiply(x, x), [0.044715 * gain, gain])
    return multiply(sigmoid(multiply(slope, x)), x)


def _tail(a: Tensor) -> Tensor:
    t = approximate_reciprocal(add(a, 3.0))
    return multiply(t, exp(add(polynomial(t, _TAIL), multiply(multiply(a, -0.5), a))))
