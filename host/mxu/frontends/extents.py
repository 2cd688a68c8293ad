"""Which items of a padded tensor are real, for every size that its buckets can hold.

A case is one choice of real sizes for the dimensions that have buckets. The last case fills them.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mxu.runtime.compiled import PaddingReaches

Sizes = int | NDArray[Any]
"""One size, or one for each case."""


def require(condition: Any) -> None:
    """Unless it holds in every case, padding might change a result."""
    if not np.all(condition):
        raise PaddingReaches


@dataclass(frozen=True, eq=False)
class Extent:
    """A run of `size` items, of which the first `real` are not padding."""

    size: int
    real: Sizes

    @property
    def is_full(self) -> bool:
        return isinstance(self.real, int)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Extent) and bool(np.all(self.real == other.real))


Axis = tuple[Extent, ...]
"""The runs that were flattened into it, the outermost first. An axis of one item has none."""


def axis_of_sizes(real: Sizes) -> Axis:
    size = int(np.ravel(real)[-1])
    if np.all(real == size):
        return () if size == 1 else (Extent(size, size),)
    require((real >= 1) & (real <= size))
    return (Extent(size, real),)


def is_padded(axis: Axis) -> bool:
    return not all(extent.is_full for extent in axis)


def real_size(axis: Axis) -> Sizes:
    return math.prod(extent.real for extent in axis)


def leading(axis: Axis) -> Sizes:
    """The real size of an axis whose padding must all be at its end."""
    require(len(axis) < 2)
    return real_size(axis)


def broadcast(*shapes: Sequence[Axis]) -> list[Axis]:
    rank, result = max(map(len, shapes)), []
    for axes in zip(*([()] * (rank - len(shape)) + [*shape] for shape in shapes), strict=True):
        result.append(max(axes, key=len))
        require(all(axis in ((), result[-1]) for axis in axes))
    return result


def reshaped(axes: Sequence[Axis], shape: Sequence[int]) -> list[Axis]:
    """Deal the runs out to axes of these padded sizes, keeping the real items in their order."""
    require(all(shape))
    left: list[Extent] = []
    for extent in (extent for axis in axes for extent in axis):
        if left and extent.is_full:
            left[-1] = Extent(left[-1].size * extent.size, left[-1].real * extent.size)
        else:
            left.append(extent)
    result: list[Axis] = []
    for wanted in reversed(shape):
        axis: Axis = ()
        while wanted > 1:
            inner = left.pop()
            if inner.size > wanted:
                require(inner.real % wanted == 0)
                left += axis_of_sizes(inner.real // wanted)
                inner = Extent(wanted, wanted)
            require(wanted % inner.size == 0)
            axis, wanted = (inner, *axis), wanted // inner.size
        result.insert(0, axis)
    return result
