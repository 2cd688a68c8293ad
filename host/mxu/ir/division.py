"""Whole quotients and their remainders, of integers and of floats. All remainders are exact."""

import math

import numpy as np

from mxu.ir.arithmetic import (
    absolute,
    add,
    divide,
    less,
    less_equal,
    multiply,
    nearest,
    negative,
    scalar,
    subtract,
    where,
)
from mxu.ir.composites import floor, is_finite, logical_and, logical_or, sign, truncate
from mxu.ir.primitives import known
from mxu.ir.tensor import Tensor
from mxu.spec.formats import EXACT_INTEGERS, is_power_of_two

_DIGIT_BITS = 22  # Of a quotient, in one step of the long division.
_HIGHEST_EXPONENT, _LOWEST_EXPONENT = 128, -126
_HEADROOM = 2.0**-14  # Scales large operands down, so that no product below overflows.


def quotient(x: Tensor, y: Tensor) -> Tensor:
    """Of whole numbers, exactly, rounded towards zero. It is NaN, for the guards, past 2**24."""
    is_short = less_equal(absolute(x), EXACT_INTEGERS)
    return where(is_short, add(truncate(divide(x, y)), 0.0), math.nan)


def remainder(x: Tensor, y: Tensor, *, whole: bool) -> Tensor:
    """With the sign of `x`, as C's `fmod`. It costs far less if both are known to be `whole`."""
    if whole:
        return subtract(x, multiply(quotient(x, y), y))
    size, divisor = absolute(x), absolute(y)
    if is_power_of_two(scalar(divisor) or 0):
        times = divide(size, divisor)
        rest = multiply(subtract(times, floor(times)), divisor)
        rest = where(is_finite(times), rest, subtract(size, size))
    else:
        rest = _long_division(size, divisor)
    return where(less(size, divisor), x, multiply(rest, sign(x)))


def modulo(x: Tensor, y: Tensor, *, whole: bool) -> Tensor:
    """With the sign of `y`, as Python's `%`."""
    rest = remainder(x, y, whole=whole)
    return subtract(rest, where(_differ_in_sign(rest, y), negative(y), 0.0))


def floor_quotient(x: Tensor, y: Tensor, *, whole: bool) -> Tensor:
    """As Python's `//`, which is not the floor of the rounded quotient: 1 // 0.1 is 9."""
    rest = remainder(x, y, whole=whole)
    if whole:
        return subtract(quotient(x, y), _differ_in_sign(rest, y))
    nearly = subtract(divide(subtract(x, rest), y), _differ_in_sign(rest, y))
    below = floor(nearly)
    return where(y, add(below, less(0.5, subtract(nearly, below))), divide(x, y))


def _differ_in_sign(x: Tensor, y: Tensor) -> Tensor:
    return less(multiply(x, sign(y)), 0.0)


def _long_division(x: Tensor, y: Tensor) -> Tensor:
    """What is left of `x`, where neither is negative.

    Each step takes away the nearest multiple of `y` times a power of two. Its two factors are cut
    in halves, whose four products are exact.
    """
    is_large = logical_or(less(2.0**100, y), logical_and(less(2.0**126, x), less(2.0**-80, y)))
    scale = where(is_large, _HEADROOM, 1.0)
    steps, x, y = _steps(y), multiply(x, scale), multiply(y, scale)
    spread = multiply(y, 2.0**12 + 1)  # Veltkamp's split.
    divisors = [(y, subtract(spread, subtract(spread, y)))]
    for _ in range(steps - 1):
        whole, high = divisors[-1]
        shift = where(less_equal(multiply(whole, 2.0**_DIGIT_BITS), x), 2.0**_DIGIT_BITS, 1.0)
        divisors.append((multiply(whole, shift), multiply(high, shift)))
    for whole, high in reversed(divisors):
        digit, low = nearest(divide(x, whole), 1.0), subtract(whole, high)
        upper = nearest(digit, 2.0 ** (_DIGIT_BITS // 2))
        for half in upper, subtract(digit, upper):
            x = subtract(subtract(x, multiply(half, high)), multiply(half, low))
    return divide(where(less(x, 0.0), add(x, y), x), scale)


def _steps(y: Tensor) -> int:
    """Enough for the quotient of the largest fp32 number."""
    values, lowest = known(y), _LOWEST_EXPONENT
    if values is not None:
        lowest = math.frexp(np.min(values, where=values > 0, initial=1.0))[1] - 1
    return math.ceil((_HIGHEST_EXPONENT - lowest) / _DIGIT_BITS)
