"""The loops behind `kernel.accumulate`. Importing this compiles them, or loads them from disk.

Every innermost loop runs along a row of W and has no branch that is not a plain choice between two
values, so that LLVM turns it into vector instructions. Nothing uses `fastmath`.
"""

import math
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from mxu.spec.formats import CANONICAL_NAN, FUSED_FRACTION_BITS, SMALLEST_NORMAL, Floats
from mxu.support.native import inlined, native_for

_Words = NDArray[np.uint16]
_Doubles = NDArray[np.float64]

# A tile of W is unpacked _WIDTH columns at a time, and then serves _HEIGHT rows of A.
_WIDTH = 128
_HEIGHT = 256
_GROUP = 4  # Products taken for each visit to a running sum. Zeros fill the last group.
_INT32_TERMS = 1 << (31 - FUSED_FRACTION_BITS - 2)  # So many fused terms cannot overflow.

# Between these magnitudes, float32 holds every product and the inverse of every tile's unit.
_LEAST_ORDINARY = np.float32(2.0**-50)
_MOST_ORDINARY = np.float32(2.0**50)
_LEAST_SCALE = _LEAST_ORDINARY * _LEAST_ORDINARY

_ZERO, _HALF = np.float32(0), np.float32(0.5)
_UNITS = np.float32(1 << FUSED_FRACTION_BITS)
_FLAT = numba.types.Array(numba.uint16, 1, "C", readonly=True)


@inlined
def _flush(x: np.float32) -> Any:
    return math.copysign(_ZERO, x) if abs(x) < SMALLEST_NORMAL else x


@inlined
def _unpack(
    words: _Words, start: int, count: int, values: Floats, powers: Floats, row: int
) -> bool:
    """Fill a row with the values and their powers of two. Returns whether all are ordinary."""
    ordinary = True
    for j in range(count):
        bits = np.uint32(np.uint32(words[np.uintp(start + j)]) << 16)
        power = np.uint32(bits & 0x7F80_0000).view(np.float32)
        values[row, j] = _flush(np.uint32(bits).view(np.float32))
        powers[row, j] = power
        ordinary &= bool((power == 0) | ((power >= _LEAST_ORDINARY) & (power <= _MOST_ORDINARY)))
    return ordinary


@inlined
def _ieee_tile(a: Floats, w: Floats, depth: int, width: int, sums: Floats) -> None:
    for j in range(width):
        sums[j] = 0
    for k in range(depth):
        x = a[0, k]
        for j in range(width):
            sums[j] = _flush(sums[j] + _flush(x * w[k, j]))


@inlined
def _find_scales(a: Floats, w: Floats, groups: int, width: int, scales: Floats) -> None:
    """From the operands' powers of two, the factor that turns a product into units."""
    for j in range(width):
        scales[j] = _LEAST_SCALE
    for group in range(groups):
        k = np.uintp(group * _GROUP)
        for j in range(width):
            scale = scales[j]
            for step in range(_GROUP):
                row = k + np.uintp(step)
                power = a[0, row] * w[row, j]
                scale = power if power > scale else scale
            scales[j] = scale
    for j in range(width):
        scales[j] = _UNITS / scales[j]


@inlined
def _add_terms(
    a: Floats, w: Floats, groups: range, width: int, scales: Floats, counts: NDArray[np.int32]
) -> None:
    """A product has 16 significant bits, so adding a half in float32 never misleads."""
    for j in range(width):
        counts[j] = 0
    for group in groups:
        k = np.uintp(group * _GROUP)
        for j in range(width):
            count = counts[j]
            for step in range(_GROUP):
                row = k + np.uintp(step)
                aligned = a[0, row] * w[row, j] * scales[j]
                count = np.int32(count + np.int32(aligned + math.copysign(_HALF, aligned)))
            counts[j] = count


@inlined
def _fused_tile_of_anything(
    a: Floats,
    a_powers: Floats,
    w: Floats,
    w_powers: Floats,
    depth: int,
    width: int,
    scales: _Doubles,
    totals: _Doubles,
) -> None:
    """The golden model's own float64 steps, which hold any product and carry Inf and NaN."""
    for j in range(width):
        scales[j], totals[j] = 2.0 ** (-2 * 126), 0
    for k in range(depth):
        for j in range(width):
            power = np.float64(a_powers[0, k]) * w_powers[k, j]
            scales[j] = power if (power > scales[j]) & (power < math.inf) else scales[j]
    for j in range(width):
        scales[j] = _UNITS / scales[j]
    for k in range(depth):
        for j in range(width):
            aligned = np.float64(a[0, k]) * w[k, j] * scales[j]
            totals[j] += np.trunc(aligned + math.copysign(0.5, aligned))


@native_for(_FLAT, _FLAT, numba.float32[:, ::1], *[numba.intp] * 4, numba.boolean)
def accumulate(
    a: _Words, w: _Words, y: Floats, a_stride: int, w_stride: int, k: int, rows: int, fused: bool
) -> None:
    m, n = y.shape
    room = rows + _GROUP
    a_values, a_powers = np.empty((1, room), np.float32), np.empty((1, room), np.float32)
    w_values, w_powers = np.empty((room, _WIDTH), np.float32), np.empty((room, _WIDTH), np.float32)
    sums, scales = np.empty(_WIDTH, np.float32), np.empty(_WIDTH, np.float32)
    totals, wide_scales = np.empty(_WIDTH, np.float64), np.empty(_WIDTH, np.float64)
    counts = np.empty(_WIDTH, np.int32)

    for top in range(0, m, _HEIGHT):
        for left in range(0, n, _WIDTH):
            width = min(_WIDTH, n - left)
            for first in range(0, k, rows):
                depth = min(rows, k - first)
                groups = (depth + _GROUP - 1) // _GROUP
                for row in range(depth, max(groups * _GROUP, min(depth + 1, rows))):
                    a_values[0, row] = a_powers[0, row] = 0
                    for j in range(width):
                        w_values[row, j] = w_powers[row, j] = 0
                w_ordinary = True
                for row in range(depth):
                    start = (first + row) * w_stride + left
                    w_ordinary &= _unpack(w, start, width, w_values, w_powers, row)

                for i in range(top, min(top + _HEIGHT, m)):
                    a_ordinary = _unpack(a, i * a_stride + first, depth, a_values, a_powers, 0)
                    if not fused:
                        # One padding product does all that any number can: it turns -0 into +0.
                        _ieee_tile(a_values, w_values, min(depth + 1, rows), width, sums)
                    elif a_ordinary and w_ordinary:
                        _find_scales(a_powers, w_powers, groups, width, scales)
                        for j in range(width):
                            totals[j] = 0
                        for group in range(0, groups, _INT32_TERMS // _GROUP):
                            some = range(group, min(group + _INT32_TERMS // _GROUP, groups))
                            _add_terms(a_values, w_values, some, width, scales, counts)
                            for j in range(width):
                                totals[j] += counts[j]
                        for j in range(width):
                            sums[j] = _flush(np.float32(totals[j]) / scales[j])
                    else:
                        _fused_tile_of_anything(
                            a_values,
                            a_powers,
                            w_values,
                            w_powers,
                            depth,
                            width,
                            wide_scales,
                            totals,
                        )
                        for j in range(width):
                            sums[j] = _flush(np.float32(totals[j] / wide_scales[j]))

                    for j in range(width):
                        column = np.uintp(left + j)
                        total = _flush(_flush(y[i, column]) + sums[j])
                        y[i, column] = total if total == total else CANONICAL_NAN
