"""What each `Operation` computes. docs/reference/vector.md states the same rules in words."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mxu.spec.formats import Floats, flush, to_fp32
from mxu.spec.isa.instructions import BINARY, REDUCTIONS, Operation
from mxu.spec.vector import functions
from mxu.spec.vector.terms import BIAS, TERM_FRACTION_BITS, exponents, terms
from mxu.support.steps import require_each

_BLOCK = 1 << 14  # Elements worked on at once, so that the temporaries stay in cache.


def apply(operation: Operation, a: Floats, b: Floats | None = None) -> Floats:
    """The results for [rows, cols] operands: as many, or [rows, 1] from a reduction.

    `b` is read only by the `BINARY` operations. SELECT gives `a`, to be written where `selected`.
    """
    operands = [a]
    if operation in BINARY:
        if b is None or b.shape != a.shape:
            raise ValueError(f"{operation.name} needs a second operand of shape {a.shape}")
        operands.append(b)
    rows, cols = a.shape
    y = np.empty((rows, 1 if operation in REDUCTIONS else cols), np.float32)
    step = max(1, _BLOCK // max(1, cols))
    with np.errstate(all="ignore"):
        for first in range(0, rows, step):
            block = slice(first, first + step)
            y[block] = to_fp32(_RULES[operation](*(flush(x[block]) for x in operands)))
    return y


def selected(b: Floats) -> NDArray[np.bool_]:
    """Where SELECT writes: wherever `b` is neither zero nor subnormal."""
    chosen: NDArray[np.bool_] = exponents(b) != 0
    return chosen


def _maximum(a: Floats, b: Floats) -> Floats:
    """numpy propagates NaN, but may give either of two zeros."""
    return np.where(a == b, np.where(np.signbit(a), b, a), np.maximum(a, b))


def _row_max(a: Floats) -> Floats:
    largest = a.max(axis=1, keepdims=True)
    all_negative = np.signbit(a).all(axis=1, keepdims=True)
    y: Floats = np.where(all_negative, -np.abs(largest), np.abs(largest))
    return y


def _row_sum(a: Floats) -> NDArray[np.float64]:
    scale = exponents(a).max(axis=1, keepdims=True)
    total = terms(a, scale).sum(axis=1, keepdims=True).astype(np.float64)
    exact = np.ldexp(total, (scale - BIAS - TERM_FRACTION_BITS).astype(np.int32))
    specials = np.where(np.isfinite(a), 0, a).sum(axis=1, keepdims=True)
    y: NDArray[np.float64] = np.where(specials == 0, exact, specials)
    return y


_RULES: dict[Operation, Callable[..., NDArray[Any]]] = {
    Operation.COPY: lambda a: a,
    Operation.ADD: np.add,
    Operation.SUBTRACT: np.subtract,
    Operation.MULTIPLY: np.multiply,
    Operation.MIN: lambda a, b: -_maximum(-a, -b),
    Operation.MAX: _maximum,
    Operation.LESS: np.less,
    Operation.LESS_EQUAL: np.less_equal,
    Operation.EQUAL: np.equal,
    Operation.SELECT: lambda a, b: a,
    Operation.EXP: functions.exp,
    Operation.LOG: functions.log,
    Operation.RECIPROCAL: functions.reciprocal,
    Operation.RSQRT: functions.rsqrt,
    Operation.ROW_SUM: _row_sum,
    Operation.ROW_MAX: _row_max,
    Operation.DIVIDE: np.divide,
    Operation.SQRT: np.sqrt,
}
require_each(Operation, _RULES, "define it in _RULES in host/mxu/spec/vector/operations.py")
