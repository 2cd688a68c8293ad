"""Strided index arithmetic, which makes reshape, transpose, slice and broadcast cost nothing.

An axis is a tuple of factors, the outermost first. With more than one, it can be a flattened
transpose, or the rows of a convolution's patches.
"""

import math
from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise
from operator import mul
from typing import NamedTuple


class Factor(NamedTuple):
    size: int
    stride: int


Axis = tuple[Factor, ...]


def length(axis: Iterable[Factor]) -> int:
    return math.prod(factor.size for factor in axis)


def varies(axis: Iterable[Factor]) -> bool:
    """False if all of its items are one number of the node, as along a broadcast."""
    return any(factor.stride for factor in axis)


def merged(factors: Iterable[Factor]) -> Axis:
    """The same indices in the fewest factors. Equal sequences of indices give equal tuples."""
    kept: list[Factor] = []
    for size, stride in factors:
        if kept and kept[-1].stride == size * stride:
            kept[-1] = Factor(kept[-1].size * size, stride)
        elif size != 1:
            kept.append(Factor(size, stride))
    return tuple(kept)


def row_major(shape: Sequence[int]) -> tuple[Axis, ...]:
    axes, stride = [], 1
    for size in reversed(shape):
        axes.append(merged([Factor(size, stride)]))
        stride *= size
    return tuple(reversed(axes))


def split(factors: Iterable[Factor], shape: Sequence[int]) -> tuple[Axis, ...] | None:
    """Deal `factors` out to axes of these lengths, or None if no strides can describe that."""
    left, axes = list(merged(factors)), []
    for wanted in reversed(shape):
        axis: list[Factor] = []
        while wanted > 1:
            size, stride = left.pop()
            taken = min(size, wanted)
            if max(size, wanted) % taken:
                return None
            if taken < size:
                left.append(Factor(size // taken, stride * taken))
            axis.insert(0, Factor(taken, stride))
            wanted //= taken
        axes.append(tuple(axis))
    return tuple(reversed(axes))


def in_step(axes: Sequence[Axis]) -> list[tuple[Factor, ...]] | None:
    """Cut axes of one length at the same places. Each item has a factor of each; None if not."""
    cuts = sorted({1}.union(*(accumulate((f.size for f in reversed(a)), mul) for a in axes)))
    if any(outer % inner for inner, outer in pairwise(cuts)):
        return None
    sizes = [outer // inner for inner, outer in pairwise(cuts)][::-1]
    return list(zip(*([f for (f,) in split(axis, sizes) or ()] for axis in axes), strict=True))
