"""A product's operand is [batch, rows, cols], and its batch may only repeat some matrices."""

from dataclasses import replace

from mxu.ir.layout import Factor, merged
from mxu.ir.tensor import Tensor


def distinct_matrices(x: Tensor) -> Tensor:
    return replace(x, axes=(merged(f for f in x.axes[0] if f.stride), *x.axes[1:]))


def repeated_like(y: Tensor, x: Tensor) -> Tensor:
    """`y` is row-major, with a matrix for each of `distinct_matrices(x)`. Repeat them alike."""
    batch, stride = [], y.size
    for size, moves in x.axes[0]:
        stride //= size if moves else 1
        batch.append(Factor(size, stride if moves else 0))
    return replace(y, axes=(merged(batch), *y.axes[1:]))
