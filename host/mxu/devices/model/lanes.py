"""`spec.vector`, bit for bit, as compiled loops. Importing this compiles them, or loads them."""

import math
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from mxu.devices.model.operand import Operand
from mxu.spec import vector
from mxu.spec.formats import CANONICAL_NAN, SMALLEST_NORMAL, Floats
from mxu.spec.isa.instructions import Operation
from mxu.spec.vector import tables
from mxu.spec.vector.tables import (
    CURVE_FRACTION_BITS,
    EXP_SCALE,
    FACTOR_FRACTION_BITS,
    LOG_FRACTION_BITS,
    MAGNITUDE_BITS,
    OFFSET_BITS,
    POSITION_BITS,
    SLOPE_GUARD_BITS,
)
from mxu.spec.vector.terms import BIAS, FRACTION_BITS, TERM_FRACTION_BITS, Integers
from mxu.support.native import inlined, native_for, widened

_Words = NDArray[np.uint16]

_PRODUCT_FRACTION_BITS = MAGNITUDE_BITS - 2
_SPARE_POSITION_BITS = POSITION_BITS - FRACTION_BITS
_DOUBLE_BIAS, _DOUBLE_FRACTION_BITS = 1023, 52
_EXP, _LOG, _RECIPROCAL, _RSQRT = (
    np.array(tables.segments(Operation[name])) for name in ("EXP", "LOG", "RECIPROCAL", "RSQRT")
)
_POWERS_OF_E, _LOGS_OF_TWO = np.array(tables.powers_of_e()), np.array(tables.logs_of_two())


@inlined
def _bits(x: Any) -> int:
    return widened(np.float32(x).view(np.uint32))


@inlined
def bf16_word(x: Any) -> int:
    """A flushed fp32 number, rounded to nearest even."""
    bits = _bits(x)
    return (bits + 0x7FFF + (bits >> 16 & 1)) >> 16


@inlined
def _exponent(x: Any) -> int:
    return _bits(x) >> FRACTION_BITS & 0xFF


@inlined
def _fraction(x: Any) -> int:
    return _bits(x) & (1 << FRACTION_BITS) - 1


@inlined
def _flush(x: Any) -> Any:
    x = math.copysign(np.float32(0), x) if abs(x) < SMALLEST_NORMAL else x
    return x if x == x else CANONICAL_NAN


@inlined
def _scaled(integer: int, exponent: int) -> Any:
    return integer * np.int64(exponent + _DOUBLE_BIAS << _DOUBLE_FRACTION_BITS).view(np.float64)


@inlined
def _term(x: Any, scale: int) -> int:
    significand = 0 if x == 0 else _fraction(x) | 1 << FRACTION_BITS
    distance = min(max(scale - _exponent(x), 0), 63)
    size = (significand << TERM_FRACTION_BITS - FRACTION_BITS + 1 >> distance) + 1 >> 1
    return -size if x < 0 else size


@inlined
def _curve(segments: Integers, position: int) -> Any:
    n, t = np.uintp(position >> OFFSET_BITS), position & (1 << OFFSET_BITS) - 1
    chord = segments[n, 1] - (t * segments[n, 2] >> OFFSET_BITS) >> SLOPE_GUARD_BITS
    return segments[n, 0] - (t * chord >> OFFSET_BITS - SLOPE_GUARD_BITS)


@inlined
def _product(factor: int, curve: int) -> int:
    return factor * curve >> FACTOR_FRACTION_BITS + CURVE_FRACTION_BITS - _PRODUCT_FRACTION_BITS


@inlined
def _exp(x: Any) -> Any:
    if _exponent(x) > EXP_SCALE:
        return 0.0 if x < 0 else x * math.inf
    argument = _term(-x, EXP_SCALE)
    n, position = argument >> POSITION_BITS & 0xFF, argument & (1 << POSITION_BITS) - 1
    product = _product(_POWERS_OF_E[n, 0], _curve(_EXP, position))
    return _scaled(product, _POWERS_OF_E[n, 1] - BIAS - _PRODUCT_FRACTION_BITS)


@inlined
def _log(x: Any) -> Any:
    if not 0 < x < math.inf:
        return np.log(x)
    fraction = _fraction(x)
    halved = fraction >> FRACTION_BITS - 1 == 1
    biased = _exponent(x) + halved
    size = (1 << FRACTION_BITS) - fraction if halved else 2 * fraction
    factor = size << FACTOR_FRACTION_BITS - FRACTION_BITS + 1
    product = _product(factor, _curve(_LOG, fraction << _SPARE_POSITION_BITS))
    if biased == BIAS:
        return _scaled(-product if halved else product, -MAGNITUDE_BITS)
    below_one, term = biased < BIAS, product >> MAGNITUDE_BITS - LOG_FRACTION_BITS
    total = _LOGS_OF_TWO[biased] + (term if halved == below_one else ~term)
    return _scaled(-total if below_one else total, -LOG_FRACTION_BITS)


@inlined
def _reciprocal(x: Any) -> Any:
    if not 0 < abs(x) < math.inf:
        return 1 / x
    curve = _curve(_RECIPROCAL, _fraction(x) << _SPARE_POSITION_BITS)
    return math.copysign(_scaled(curve, BIAS - _exponent(x) - CURVE_FRACTION_BITS), x)


@inlined
def _rsqrt(x: Any) -> Any:
    if not 0 < x < math.inf:
        return 1 / np.sqrt(x)
    exponent = _exponent(x) - BIAS
    position = ((exponent & 1) << FRACTION_BITS | _fraction(x)) << _SPARE_POSITION_BITS - 1
    return _scaled(_curve(_RSQRT, position), -(exponent >> 1) - CURVE_FRACTION_BITS)


@inlined
def _maximum(a: Any, b: Any) -> Any:
    if a == b:  # Of two zeros, the positive one.
        return np.uint32(_bits(a) & _bits(b)).view(np.float32)
    return a if (a > b) | (a != a) else b


@inlined
def _row_max(row: Floats) -> Any:
    largest = row[0]
    for x in row:
        largest = _maximum(largest, x)
    return largest


@inlined
def _row_sum(row: Floats) -> Any:
    scale, total, specials = 0, 0, 0.0
    for x in row:
        scale = max(scale, _exponent(x))
    for x in row:
        total += _term(x, scale)
        specials += 0.0 if abs(x) < math.inf else x
    return _scaled(total, scale - BIAS - TERM_FRACTION_BITS) if specials == 0 else specials


@inlined
def _calculate(operation: int, a: Floats, b: Floats, rows: int, cols: int) -> None:
    """The results replace the start of `a`. A loop for each case lets LLVM vectorize them."""
    each = range(len(a))
    match operation:
        case Operation.COPY.value | Operation.SELECT.value:
            pass
        case Operation.ADD.value:
            for j in each:
                a[j] = a[j] + b[j]
        case Operation.SUBTRACT.value:
            for j in each:
                a[j] = a[j] - b[j]
        case Operation.MULTIPLY.value:
            for j in each:
                a[j] = a[j] * b[j]
        case Operation.DIVIDE.value:
            for j in each:
                a[j] = a[j] / b[j]
        case Operation.MIN.value:
            for j in each:
                a[j] = -_maximum(-a[j], -b[j])
        case Operation.MAX.value:
            for j in each:
                a[j] = _maximum(a[j], b[j])
        case Operation.LESS.value:
            for j in each:
                a[j] = a[j] < b[j]
        case Operation.LESS_EQUAL.value:
            for j in each:
                a[j] = a[j] <= b[j]
        case Operation.EQUAL.value:
            for j in each:
                a[j] = a[j] == b[j]
        case Operation.SQRT.value:
            for j in each:
                a[j] = np.sqrt(a[j])
        case Operation.EXP.value:
            for j in each:
                a[j] = _exp(a[j])
        case Operation.LOG.value:
            for j in each:
                a[j] = _log(a[j])
        case Operation.RECIPROCAL.value:
            for j in each:
                a[j] = _reciprocal(a[j])
        case Operation.RSQRT.value:
            for j in each:
                a[j] = _rsqrt(a[j])
        case Operation.ROW_SUM.value:
            for row in range(rows):
                a[row] = _row_sum(a[row * cols : (row + 1) * cols])
        case Operation.ROW_MAX.value:
            for row in range(rows):
                a[row] = _row_max(a[row * cols : (row + 1) * cols])
        case _:
            raise NotImplementedError(
                "an operation is unfinished: give it a case in _calculate in "
                "host/mxu/devices/model/lanes.py; see CONTRIBUTING.md"
            )


@inlined
def _read(scratchpad: _Words, source: Operand, rows: int, cols: int, values: Floats) -> None:
    for row in range(rows):
        words, line = scratchpad[source.start + row * source.stride :], values[row * cols :]
        if source.cols < cols or not source.words:
            bits = source.immediate
            if source.words:
                bits = widened(words[source.words - 1]) << 16 | (source.words - 1) * words[0]
            x = _flush(np.uint32(bits).view(np.float32))
            for j in range(cols):
                line[j] = x
        elif source.words == 1:
            for j in range(cols):
                line[j] = _flush(np.uint32(np.uint32(words[j]) << 16).view(np.float32))
        else:
            floats = words[: 2 * cols].view(np.float32)
            for j in range(cols):
                line[j] = _flush(floats[j])


@inlined
def _write(scratchpad: _Words, y: Operand, rows: int, values: Floats, mask: Floats) -> None:
    """Wherever `mask` is not zero; everywhere, if it is empty."""
    whole = len(mask) == 0
    for row in range(rows):
        words = scratchpad[y.start + row * y.stride :]
        line, chosen = values[row * y.cols :], mask[row * y.cols :]
        if y.words == 1:
            for j in range(y.cols):
                if whole or chosen[j] != 0:
                    words[j] = bf16_word(_flush(line[j]))
        else:
            floats = words[: 2 * y.cols].view(np.float32)
            for j in range(y.cols):
                if whole or chosen[j] != 0:
                    floats[j] = _flush(line[j])


@inlined
def _operand(fields: Integers) -> Operand:
    return Operand(fields[0], fields[1], fields[2], fields[3], fields[4])


@native_for(numba.uint16[::1], numba.int64[:, ::1], *[numba.intp] * 3, using=vector)
def apply(scratchpad: _Words, operands: Integers, operation: int, rows: int, cols: int) -> None:
    """`operands` has a row of `Operand`'s fields for Y, for A, and for B if it is read."""
    a, b = np.empty(rows * cols, np.float32), np.empty(rows * cols, np.float32)
    for n in range(1, len(operands)):
        _read(scratchpad, _operand(operands[n]), rows, cols, a if n == 1 else b)
    _calculate(operation, a, b, rows, cols)
    mask = b if operation == Operation.SELECT.value else b[:0]
    _write(scratchpad, _operand(operands[0]), rows, a, mask)
