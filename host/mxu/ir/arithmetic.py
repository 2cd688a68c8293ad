"""Element-wise functions and reductions, as the graph has them.

Truth values are 1.0 and 0.0. Integers are fp32 numbers, and so are exact up to 2**24.
"""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from mxu.ir.layout import varies
from mxu.ir.primitives import (
    LONGEST_ROW,
    Operand,
    concatenate,
    constant,
    elementwise,
    known,
    reduce,
)
from mxu.ir.tensor import Kind, Tensor

add = partial(elementwise, Kind.ADD)
subtract = partial(elementwise, Kind.SUBTRACT)
minimum = partial(elementwise, Kind.MIN)
less = partial(elementwise, Kind.LESS)
less_equal = partial(elementwise, Kind.LESS_EQUAL)
equal = partial(elementwise, Kind.EQUAL)
exp = partial(elementwise, Kind.EXP)
log = partial(elementwise, Kind.LOG)
sqrt = partial(elementwise, Kind.SQRT)
# These two can be off in the last bit even at a whole number, so they serve only inside functions.
approximate_reciprocal = partial(elementwise, Kind.APPROXIMATE_RECIPROCAL)
approximate_rsqrt = partial(elementwise, Kind.APPROXIMATE_RSQRT)
reduce_sum = partial(reduce, Kind.ROW_SUM)
reduce_max = partial(reduce, Kind.ROW_MAX)


def _skipping(op: Kind, identity: float, x: Operand, y: Operand) -> Tensor:
    for one, other in (y, x), (x, y):
        if isinstance(other, Tensor) and scalar(one) == identity:
            shape = one.shape if isinstance(one, Tensor) else ()
            return other.broadcast_to(np.broadcast_shapes(shape, other.shape))
    return elementwise(op, x, y)


multiply = partial(_skipping, Kind.MULTIPLY, 1)
maximum = partial(_skipping, Kind.MAX, -math.inf)


def divide(x: Operand, y: Operand) -> Tensor:
    """Correctly rounded."""
    return multiply(x, y) if scalar(y) == 1 else elementwise(Kind.DIVIDE, x, y)


def greater(x: Operand, y: Operand) -> Tensor:
    return less(y, x)


def greater_equal(x: Operand, y: Operand) -> Tensor:
    return less_equal(y, x)


def clamp(x: Tensor, low: Operand | None = None, high: Operand | None = None) -> Tensor:
    x = x if low is None else maximum(x, low)
    return x if high is None else minimum(x, high)


def reciprocal(x: Operand) -> Tensor:
    return divide(1.0, x)


def rsqrt(x: Operand) -> Tensor:
    return reciprocal(sqrt(x))


def where(condition: Operand, if_true: Operand, if_false: Operand) -> Tensor:
    return elementwise(Kind.SELECT, if_true, condition, if_false)


def negative(x: Operand) -> Tensor:
    return multiply(x, -1.0)


def absolute(x: Tensor) -> Tensor:
    return maximum(x, negative(x))


def nearest(x: Tensor, unit: float) -> Tensor:
    """The nearest multiple of a power of two, for |x| up to 2**22 of them. The adder rounds."""
    large = 1.5 * 2.0**23 * unit
    return subtract(add(x, large), large)


def polynomial(x: Tensor, coefficients: Sequence[float]) -> Tensor:
    """The highest power's coefficient comes first."""
    total = constant(coefficients[0])
    for coefficient in coefficients[1:]:
        total = add(multiply(total, x), coefficient)
    return total


def mean(x: Tensor, axes: Sequence[int]) -> Tensor:
    """The axes stay, with length 1, as in `reduce_sum` and `reduce_max`.

    The sum and the quotient both round, so copies of one number could miss that number, and a layer
    norm would magnify the difference. So the largest is the mean if its copies have the same sum.
    A variance is spared that pass, since nothing is centred on it.
    """
    total, count = reduce_sum(x, axes), math.prod(x.shape[axis] for axis in axes)
    is_square = x.node.op is Kind.MULTIPLY and len(set(x.node.operands)) == 1
    if is_square or count.bit_count() < 2:
        return divide(total, count)
    largest = reduce_max(x, axes)
    return where(subtract(total, _sum_of_copies(largest, count)), divide(total, count), largest)


def centred(x: Tensor, axes: Sequence[int]) -> Tensor:
    """`x` less its `mean`. Copies of one number give 0, even if their sum overflows."""
    total, count = reduce_sum(x, axes), math.prod(x.shape[axis] for axis in axes)
    largest = reduce_max(x, axes)
    is_level = equal(total, _sum_of_copies(largest, count))
    return subtract(x, where(is_level, largest, divide(total, count)))


def _sum_of_copies(x: Tensor, count: int) -> Tensor:
    """What `reduce_sum` gives for `count` copies of each number, in the same stages."""
    if count <= LONGEST_ROW:
        return multiply(x, count)
    column, (whole, rest) = x.reshape((x.size, 1)), divmod(count, LONGEST_ROW)
    parts = [multiply(column, LONGEST_ROW).broadcast_to((x.size, whole))]
    parts += [multiply(column, rest)] if rest else []
    return reduce_sum(concatenate(parts, 1), [1]).reshape(x.shape)


def scalar(x: Operand) -> float | None:
    """The one value that `x` has everywhere, if it is known."""
    if not isinstance(x, Tensor):
        return x
    values = known(x) if x.size and not varies(x.factors) else None
    return None if values is None else float(values.flat[0])
