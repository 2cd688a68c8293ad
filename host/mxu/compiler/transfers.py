"""How a block of an operand lies in the scratchpad, and moving it there or back."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from mxu.compiler.code import Code, operation, repeated
from mxu.compiler.space import Access, Box, Dims, Sizes
from mxu.ir.affine import Offset
from mxu.spec.isa.instructions import Address, Element, Load, Store
from mxu.spec.timing.costs import Timing

Order = tuple[Dims, ...]
"""A block's axes, the outermost first. Each is one dimension, or two that slide over the same
numbers, as a window's items and its places do. Those numbers are held only once."""


class Run(NamedTuple):
    """Numbers that are evenly spaced on both sides of a transfer."""

    size: int
    memory_stride: int
    scratchpad_stride: int


class Layout(NamedTuple):
    """`strides` has one for each dimension, in the scratchpad. All counts are of numbers."""

    runs: tuple[Run, ...]
    strides: tuple[int, ...]
    size: int


def plain_order(dims: Dims) -> Order:
    """The order in which each dimension is an axis of its own."""
    return tuple((dim,) for dim in dims)


def laid_out(sizes: Sizes, strides: Sequence[int], order: Order) -> Layout:
    """Its runs come innermost first, and one that just continues the last is made part of that."""
    runs, dense, size = [Run(1, 1, 1)], [0] * len(sizes), 1
    for dims in reversed(order):
        stride, length = min(strides[dim] for dim in dims), 1
        for dim in dims:
            step = strides[dim] // stride if stride else 1
            dense[dim] = step * size
            length += step * (sizes[dim] - 1)
        if stride == runs[-1].size * runs[-1].memory_stride:
            runs[-1] = runs[-1]._replace(size=runs[-1].size * length)
        elif length > 1:
            runs.append(Run(length, stride, size))
        size *= length
    return Layout(tuple(runs), tuple(dense), size)


def sliding(sizes: Sizes, strides: Sequence[int], places: Dims, items: Dims) -> list[Dims]:
    """The pairs, of one of `places` and one of `items`, that go over the same numbers."""
    pairs: list[Dims] = []
    for place in places:
        for item in items:
            finer, coarser = sorted((strides[place], strides[item]))
            if finer and coarser % finer == 0 and not any({place, item} & {*p} for p in pairs):
                together = laid_out(sizes, strides, ((place, item),)).size
                if together < sizes[place] * sizes[item]:
                    pairs.append((place, item))
    return pairs


def transfer(
    kind: type[Load | Store],
    x: Access,
    box: Box,
    order: Order,
    place: tuple[Address, Offset],
    layer: str,
    timing: Timing,
) -> Code:
    """Move the dimensions in `order`. `place` is an address in the scratchpad, and words more.

    An address in memory counts bytes if the buffer is of bytes, so it takes the same steps as bf16.
    """
    words = x.buffer.words
    inner, *outer = laid_out(box.sizes, x.strides, order).runs
    # An instruction has two strides. They take the longest runs, and loops take the rest.
    outer.sort(key=lambda run: -run.size)
    strided, unused = sorted(outer[:2], key=lambda run: run.memory_stride), Run(1, 0, 0)
    line, plane, *_ = *strided, unused, unused
    instruction = kind(
        scratchpad=place[0],
        scratchpad_stride=words * line.scratchpad_stride,
        scratchpad_plane_stride=words * plane.scratchpad_stride,
        memory=Address(),
        memory_stride=words * line.memory_stride,
        memory_plane_stride=words * plane.memory_stride,
        words=words * inner.size,
        rows=line.size,
        planes=plane.size,
    )
    if isinstance(instruction, Load) and x.buffer.in_bytes:
        instruction = replace(instruction, element=Element[x.buffer.dtype.name.upper()])

    def moves(runs: list[Run], memory: Offset, scratchpad: Offset) -> Code:
        if not runs:
            offsets = {"memory": words * memory, "scratchpad": place[1] + words * scratchpad}
            return [operation(instruction, offsets, layer, timing, x.buffer)]
        (size, memory_stride, scratchpad_stride), *inner_runs = runs

        def turn(n: Offset) -> Code:
            return moves(inner_runs, memory + n * memory_stride, scratchpad + n * scratchpad_stride)

        return repeated(size, turn)

    return moves(outer[2:], x.offset + box.distance(x.strides), 0)
