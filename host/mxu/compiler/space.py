"""A kernel's iteration space: numbered dimensions, along which every operand has one stride."""

import math
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate, pairwise
from operator import mul
from typing import NamedTuple

from mxu.compiler.code import Code, repeated
from mxu.ir.affine import Offset, least, terms_of
from mxu.ir.layout import Axis, split
from mxu.ir.tensor import Node
from mxu.spec.isa.regions import Region, hull
from mxu.support.integers import ceil_div

Dims = tuple[int, ...]
"""The numbers of some dimensions, the outermost first."""
Sizes = tuple[int, ...]
Extents = Sequence[tuple[int, int]]
"""Some dimensions, the outermost first, each with a tile's size along it."""


class Box(NamedTuple):
    """A range of each dimension."""

    starts: tuple[Offset, ...]
    sizes: Sizes

    @classmethod
    def whole(cls, sizes: Sizes) -> "Box":
        return cls((0,) * len(sizes), sizes)

    def part(self, dim: int, skipped: Offset, size: int) -> "Box":
        starts, sizes = list(self.starts), list(self.sizes)
        starts[dim], sizes[dim] = starts[dim] + skipped, size
        return Box(tuple(starts), tuple(sizes))

    def holding(self, part: "Box") -> "Box":
        """`part`, which counts from the start of this box."""
        return Box(tuple(a + b for a, b in zip(self.starts, part.starts, strict=True)), part.sizes)

    def volume(self, dims: Dims) -> int:
        return math.prod(self.sizes[dim] for dim in dims)

    def distance(self, strides: Sequence[int]) -> Offset:
        return sum(start * stride for start, stride in zip(self.starts, strides, strict=False))


class Access(NamedTuple):
    """How a kernel walks through a node in memory. The offset and strides count numbers."""

    buffer: Node
    offset: Offset
    strides: tuple[int, ...]

    def footprint(self, box: Box, *, written: bool) -> Region:
        """In words."""
        first, words = self.offset + box.distance(self.strides), self.buffer.words
        axes = [*zip(box.sizes, self.strides, strict=False)]
        axes += [(index.count, abs(step)) for index, step in terms_of(first)]
        run = Region(True, written, words * least(first), words)
        return hull(run, [(count, words * stride) for count, stride in axes])


def cuts_of(axis: Axis, scale: int = 1) -> set[int]:
    """At which multiples of the flat index the strides change."""
    return set(accumulate((factor.size for factor in reversed(axis)), mul, initial=scale))


def sizes_between(cuts: Iterable[int]) -> Sizes | None:
    """The dimensions that these cuts make, or None if they cannot all be made at once."""
    pairs = list(pairwise(sorted(set(cuts))))[::-1]
    if any(outer % inner for inner, outer in pairs):
        return None
    return tuple(int(outer // inner) for inner, outer in pairs)


def strides_along(axis: Axis, sizes: Sizes) -> tuple[int, ...]:
    """`sizes` must cut the axis wherever its strides change."""
    factors = split(axis, sizes)
    assert factors is not None
    return tuple(factor.stride for (factor,) in factors)


def even_extent(length: int, most: int, step: int = 1) -> int:
    """The smallest multiple of `step` that cuts `length` into as few pieces as `most` can."""
    if length <= most:
        return length
    step = step if step <= most else 1
    pieces = ceil_div(length, most // step * step)
    return ceil_div(length, pieces * step) * step


def largest_tile(sizes: Sizes, most: int, step: int = 1) -> Sizes:
    """A tile of at most `most` points: whole inner dimensions, and an even part of the next."""
    extents = []
    for size in reversed(sizes):
        extents.append(even_extent(size, max(most, 1), step))
        most = most // size
        step //= math.gcd(step, size)
    return tuple(reversed(extents))


def tiled(box: Box, extents: Extents, body: Callable[[Box], Code]) -> Code:
    """Loops over the tiles of `box`."""
    if not extents:
        return body(box)
    (dim, extent), inner = extents[0], extents[1:]
    count, rest = divmod(box.sizes[dim], extent)
    code = repeated(count, lambda n: tiled(box.part(dim, n * extent, extent), inner, body))
    return code + (tiled(box.part(dim, count * extent, rest), inner, body) if rest else [])


def tiled_with_ends(
    box: Box,
    extents: Extents,
    body: Callable[[Box, bool, bool], Code],
    first: bool = True,
    last: bool = True,
) -> Code:
    """As `tiled`, but the very first tile and the very last stand outside loops, and are told."""
    if not extents:
        return body(box, first, last)
    (dim, extent), inner = extents[0], extents[1:]
    size = box.sizes[dim]
    if size <= extent:
        return tiled_with_ends(box, inner, body, first, last)
    start = extent if first else 0
    end = (size - 1) // extent * extent if last else size
    code = tiled_with_ends(box.part(dim, 0, extent), inner, body, True, False) if first else []
    middle = box.part(dim, start, end - start)
    code += tiled(middle, extents, lambda part: body(part, False, False))
    if last:
        code += tiled_with_ends(box.part(dim, end, size - end), inner, body, first=False)
    return code


def tiles_of(box: Box, extents: Extents) -> list[Box]:
    """The tiles that `tiled` visits."""
    boxes = [box]
    for dim, extent in extents:
        size = box.sizes[dim]
        starts = range(0, size, extent)
        boxes = [x.part(dim, start, min(extent, size - start)) for x in boxes for start in starts]
    return boxes
