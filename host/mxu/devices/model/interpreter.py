"""`Machine`'s steps, many in one call, from the rows of a table that `rows.row_of` makes.

Importing this compiles it, or loads it from disk.
"""

import numba
import numpy as np
from numpy.typing import NDArray

from mxu.devices.model.compiled import accumulate
from mxu.devices.model.lanes import apply, bf16_word
from mxu.devices.model.operand import Operand
from mxu.devices.model.rows import RowKind
from mxu.spec import vector
from mxu.spec.formats import Floats
from mxu.spec.isa.instructions import Finish, Start
from mxu.spec.vector.terms import Integers
from mxu.support.native import inlined, native_for

_Words = NDArray[np.uint16]
_FIELDS = len(Operand._fields)


@inlined
def _copy(target: _Words, to: int, source: _Words, start: int, count: int) -> None:
    for j in range(count):
        target[np.uintp(to + j)] = source[np.uintp(start + j)]


@inlined
def _transfer(row: Integers, scratchpad: _Words, window: _Words) -> None:
    kind, words, rows, planes = row[0], row[1], row[2], row[3]
    local, local_stride, local_plane_stride = row[4], row[5], row[6]
    memory, memory_stride, memory_plane_stride = row[7], row[8], row[9]
    data, sign = window.view(np.uint8), np.int32(128 if kind == RowKind.LOAD_INT8.value else 0)
    for plane in range(planes):
        for line in range(rows):
            in_scratchpad = local + line * local_stride + plane * local_plane_stride
            in_memory = memory + line * memory_stride + plane * memory_plane_stride
            if kind == RowKind.LOAD.value:
                _copy(scratchpad, in_scratchpad, window, in_memory, words)
            elif kind == RowKind.STORE.value:
                _copy(window, in_memory, scratchpad, in_scratchpad, words)
            else:
                for j in range(words):
                    number = np.int32((np.int32(data[np.uintp(in_memory + j)]) ^ sign) - sign)
                    bf16 = np.float32(number).view(np.uint32) >> 16
                    scratchpad[np.uintp(in_scratchpad + j)] = bf16


@inlined
def _transpose(row: Integers, scratchpad: _Words) -> None:
    rows, cols, a, a_stride, y, y_stride = row[1], row[2], row[3], row[4], row[5], row[6]
    for line in range(rows):
        for j in range(cols):
            scratchpad[y + j * y_stride + line] = scratchpad[a + line * a_stride + j]


@inlined
def _start(row: Integers, scratchpad: _Words, held: Floats, totals: Floats) -> None:
    (m, n), cols = totals.shape, held.shape[1]
    start, accumulator, c_start, c_stride = row[4], row[6], row[11], row[12]
    for i in range(m):
        if start == Start.ACCUMULATOR.value:
            for first in range(0, n, cols):
                line = accumulator + first // cols * m + i
                for j in range(min(cols, n - first)):
                    totals[i, np.uintp(first + j)] = held[line, j]
        elif start == Start.INITIAL.value:
            c = scratchpad[c_start + i * c_stride :][: 2 * n].view(np.float32)
            for j in range(n):
                totals[i, j] = c[j]
        else:
            for j in range(n):
                totals[i, j] = -0.0


@inlined
def _finish(row: Integers, scratchpad: _Words, held: Floats, totals: Floats) -> None:
    (m, n), cols = totals.shape, held.shape[1]
    finish, accumulator, y_start, y_stride = row[5], row[6], row[13], row[14]
    for i in range(m):
        words = scratchpad[y_start + i * y_stride :]
        if finish == Finish.ACCUMULATOR.value:
            for first in range(0, n, cols):
                line = accumulator + first // cols * m + i
                for j in range(min(cols, n - first)):
                    held[line, j] = totals[i, np.uintp(first + j)]
        elif finish == Finish.FP32.value:
            y = words[: 2 * n].view(np.float32)
            for j in range(n):
                y[j] = totals[i, j]
        else:
            for j in range(n):
                words[j] = bf16_word(totals[i, j])


@native_for(
    numba.int64[:, ::1],
    numba.uint16[::1],
    numba.float32[:, ::1],
    numba.intp,
    numba.boolean,
    numba.uint16[::1],
    using=vector,
)
def run(
    table: Integers, scratchpad: _Words, held: Floats, rows: int, fused: bool, window: _Words
) -> None:
    for number in range(len(table)):
        row = table[number]
        if row[0] == RowKind.MATMUL.value:
            m, k, n = row[1], row[2], row[3]
            a, a_stride, w, w_stride = row[7], row[8], row[9], row[10]
            totals = np.empty((m, n), np.float32)
            _start(row, scratchpad, held, totals)
            accumulate(scratchpad[a:], scratchpad[w:], totals, a_stride, w_stride, k, rows, fused)
            _finish(row, scratchpad, held, totals)
        elif row[0] == RowKind.VECTOR.value:
            operation, height, width, count = row[1], row[2], row[3], row[4]
            operands = row[5 : 5 + count * _FIELDS].reshape(count, _FIELDS)
            apply(scratchpad, operands, operation, height, width)
        elif row[0] == RowKind.TRANSPOSE.value:
            _transpose(row, scratchpad)
        else:
            _transfer(row, scratchpad, window)
