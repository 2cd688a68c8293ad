"""A step as a row of integers, for the compiled interpreter."""

import enum

from mxu.devices.model.operand import Operand
from mxu.spec.isa.instructions import (
    BANK_SHIFT,
    BINARY,
    Element,
    Load,
    Matmul,
    Transfer,
    Transpose,
    Vector,
)
from mxu.spec.isa.regions import Region
from mxu.spec.isa.walk import Step

WIDTH = 20
_BLANK = (0,) * WIDTH


class RowKind(enum.Enum):
    """A row's first item. `row_of` writes the rest, and the interpreter unpacks them."""

    LOAD = 0
    LOAD_INT8 = 1
    LOAD_UINT8 = 2
    STORE = 3
    MATMUL = 4
    VECTOR = 5
    TRANSPOSE = 6


_LOADS = {
    Element.WORD: RowKind.LOAD,
    Element.INT8: RowKind.LOAD_INT8,
    Element.UINT8: RowKind.LOAD_UINT8,
}


def row_of(step: Step, bank_words: int) -> tuple[int, ...]:
    _, i, regions = step
    if isinstance(i, Transfer):
        memory, local = regions["memory"], regions["scratchpad"]
        kind = _LOADS[i.element] if isinstance(i, Load) else RowKind.STORE
        row = [kind.value, i.words, i.rows, i.planes, index_of(local.start, bank_words)]
        row += local.stride, local.plane_stride, memory.start, memory.stride, memory.plane_stride
    elif isinstance(i, Vector):
        operands = operands_of(i, regions, bank_words)
        row = [RowKind.VECTOR.value, i.operation.value, i.rows, i.cols, len(operands)]
        row += (field for operand in operands for field in operand)
    elif isinstance(i, Matmul):
        row = [RowKind.MATMUL.value, i.m, i.k, i.n, i.start.value, i.finish.value, i.accumulator]
        for name in "awcy":
            row += _matrix(regions.get(name), bank_words)
    else:
        assert isinstance(i, Transpose)
        row = [RowKind.TRANSPOSE.value, i.rows, i.cols]
        row += *_matrix(regions["a"], bank_words), *_matrix(regions["y"], bank_words)
    return (*row, *_BLANK[len(row) :])


def operands_of(i: Vector, regions: dict[str, Region], bank_words: int) -> list[Operand]:
    """Y, A, and B if it is read."""
    formats = [("y", i.y_format), ("a", i.a_format)]
    if i.operation in BINARY:
        formats.append(("b", i.b_format))
    return [
        Operand(*_matrix(region, bank_words), region.words // number.words, number.words, 0)
        if (region := regions.get(name))
        else Operand(0, 0, 0, 0, i.immediate)
        for name, number in formats
    ]


def index_of(address: int, bank_words: int) -> int:
    """In a scratchpad whose banks lie one after another."""
    number, word = divmod(address, 1 << BANK_SHIFT)
    return number * bank_words + word


def _matrix(region: Region | None, bank_words: int) -> tuple[int, int]:
    return (index_of(region.start, bank_words), region.stride) if region else (0, 0)
