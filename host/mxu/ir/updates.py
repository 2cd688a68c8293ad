"""Assigning to slices, to masks and at indices."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mxu.ir.arithmetic import clamp, subtract, where
from mxu.ir.indexing import from_start, gather, iota, moved, require_inside
from mxu.ir.layout import Factor, merged, varies
from mxu.ir.loops import Position, loop, overwritten, slice_at, update_at
from mxu.ir.primitives import constant, convert, known, placeholder
from mxu.ir.reductions import Combine, cumulative
from mxu.ir.tensor import Kind, Tensor, strided
from mxu.spec.formats import FP32


def with_slice(x: Tensor, values: Tensor, axis: int, start: int, step: int = 1) -> Tensor:
    """`x` with `values` at every `step`th item of an axis, from `start`."""
    return _placed(x, placeholder(x.shape).slice(axis, start, values.shape[axis], step), values)


def with_rows_where(x: Tensor, mask: Tensor, rows: Tensor) -> Tensor:
    """`x[mask] = rows`, for a mask of the first axes. It is an error if `rows` are too few."""
    flat, rest = mask.reshape((mask.size,)), x.shape[mask.ndim :]
    places = clamp(subtract(cumulative(flat, 0), 1.0), 0.0)
    spread = gather(rows, [places], wraps=False).reshape(x.shape)
    return where(mask.reshape((*mask.shape, *[1] * len(rest))), spread, x)


def scatter(
    x: Tensor,
    indices: Sequence[Tensor],
    values: Tensor,
    combine: Combine | None = None,
    *,
    wraps: bool = True,
) -> Tensor:
    """`x[*indices] = values`, as in numpy, or `combine` of the old and the new numbers.

    Known indices that step evenly are one store. Any others are a loop on the core, which writes a
    row in each turn: so of two rows for one place the last stays, or both are combined.
    """
    outer, rest = np.broadcast_shapes(*(at.shape for at in indices)), x.shape[len(indices) :]
    if not math.prod((*outer, *rest)):
        return x
    values = values.broadcast_to((*outer, *rest))
    given = [known(index) for index in indices]
    for at, size in zip(given, x.shape, strict=False):
        if at is not None:
            require_inside(at, size, wraps=wraps)
    if all(at is not None for at in given):
        whole = tuple(np.asarray(at).astype(np.intp) for at in given)
        rows = np.ravel_multi_index(whole, x.shape[: len(indices)], mode="wrap")
        if place := _evenly_spaced(x.shape, np.asarray(rows) * math.prod(rest), rest):
            old = x if x.is_buffer else x.copy()
            old = Tensor(old.node, place.offset, place.axes)
            return _placed(x, place, combine(old, values) if combine else values)
    if wraps:
        indices = list(map(from_start, indices, x.shape))
    flat = [index.broadcast_to(outer).reshape((math.prod(outer),)) for index in indices]
    return _row_by_row(x, flat, values.reshape((math.prod(outer), *rest)), combine)


def put(x: Tensor, places: Tensor, values: Tensor, axis: int, *, wraps: bool = True) -> Tensor:
    """`x` with the items of `values` at these `places` of an axis, and in the layout that it had.

    So a cache is updated in place. Places that follow on from a first are one store.
    """
    if not values.size:
        return x
    if (given := known(places)) is not None:
        require_inside(given, x.shape[axis], wraps=wraps)
        if (np.diff(given % x.shape[axis]) == 1).all():
            return with_slice(x, values, axis, int(given[0]) % x.shape[axis])
        y = scatter(moved(x, [axis], [0]), [places], moved(values, [axis], [0]), wraps=wraps)
        return moved(y, [0], [axis])
    places = from_start(places, x.shape[axis]) if wraps else places
    x, values = _alike(x, values)
    if (places.size == 1 or _follow_on(places)) and places.size < x.shape[axis]:
        return update_at(x, values, {axis: Position(places.slice(0, 0, 1))})

    def turn(counter: Tensor, carried: list[Tensor]) -> list[Tensor]:
        place, item = (
            slice_at(y, n, Position(counter), 1) for y, n in ((places, 0), (values, axis))
        )
        return [update_at(carried[0], item, {axis: Position(place)})]

    return loop(places.size, [x], turn)[0]


def _follow_on(places: Tensor) -> bool:
    """Whether they are one number plus a constant range."""
    while places.is_whole and places.node.op is Kind.COPY:
        places = places.node.operands[0]
    is_sum = places.is_whole and places.node.op is Kind.ADD
    for steps, first in (places.node.operands, places.node.operands[::-1]) if is_sum else ():
        if (values := known(steps)) is not None and (np.diff(values) == 1).all():
            return not varies(first.factors)
    return False


def scatter_along_axis(
    x: Tensor,
    indices: Tensor,
    values: Tensor,
    axis: int,
    combine: Combine | None = None,
    *,
    wraps: bool = True,
) -> Tensor:
    """As `numpy.put_along_axis`, by `scatter`."""
    places = [iota(indices.shape, n) for n in range(x.ndim)]
    places[axis] = indices
    return scatter(x, places, values, combine, wraps=wraps)


def _placed(x: Tensor, place: Tensor, values: Tensor) -> Tensor:
    if not values.size:
        return x
    if place.is_whole:
        return values.reshape(x.shape)
    old, new = known(x), known(values)
    if old is None or new is None:
        x, values = _alike(x, values)
        return overwritten(x, place, values)
    flat = old.astype(old.dtype if old.dtype == new.dtype else FP32, order="C").ravel()
    target = strided(flat, place.offset, place.factors)
    target[...] = new.reshape(target.shape)
    return constant(flat.reshape(x.shape))


def _alike(x: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
    """A node may be narrower than its tensor's declared type, as a mask that became floats is."""
    if x.node.dtype == values.node.dtype:
        return x, values
    return convert(x, FP32), convert(values, FP32)


def _evenly_spaced(shape: Sequence[int], starts: NDArray[Any], row: Sequence[int]) -> Tensor | None:
    """The view whose rows begin at `starts`, if strides describe it and no two are the same."""
    first = int(starts.flat[0])
    steps = [
        int(starts.take(1, axis).flat[0]) - first if size > 1 else 1
        for axis, size in enumerate(starts.shape)
    ]
    grid: Sequence[NDArray[Any]] = np.indices(starts.shape, sparse=True)
    even = first + sum(step * items for step, items in zip(steps, grid, strict=True))
    if min(steps, default=1) < 1 or (starts != even).any() or np.unique(starts).size < starts.size:
        return None
    outer = (merged([Factor(*pair)]) for pair in zip(starts.shape, steps, strict=True))
    return Tensor(placeholder(shape).node, first, (*outer, *placeholder(row).axes))


def _row_by_row(
    x: Tensor, indices: Sequence[Tensor], rows: Tensor, combine: Combine | None
) -> Tensor:
    x, rows = (convert(x, FP32), rows) if combine else _alike(x, rows)
    shape = (*[1] * len(indices), *rows.shape[1:])

    def turn(counter: Tensor, carried: list[Tensor]) -> list[Tensor]:
        now = Position(counter)
        positions = {n: Position(slice_at(at, 0, now, 1)) for n, at in enumerate(indices)}
        row = slice_at(rows, 0, now, 1).reshape(shape)
        if combine:
            old = carried[0]
            for axis, position in positions.items():
                old = slice_at(old, axis, position, 1)
            row = combine(old, row)
        return [update_at(carried[0], row, positions)]

    if rows.shape[0] == 1:
        return turn(constant(0), [x])[0]
    return loop(rows.shape[0], [x], turn)[0]
