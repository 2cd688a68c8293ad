"""StableHLO's look-ups and updates by index, where the device can do them cheaply.

Known indices become slices, and a single window becomes an address. For others the device compares
each index with every place, or else the rows of a large table are looked up by a `Gather`, and
written one at a time.
"""

import functools
import math
from collections.abc import Mapping, Sequence

from mxu.frontends.jax.reductions import Fold, fold_of
from mxu.frontends.jax.stablehlo import Builder, HloOp
from mxu.frontends.refusals import Unsupported
from mxu.ir.arithmetic import add, clamp, equal, multiply, reduce_max, where
from mxu.ir.indexing import choose, gather, iota, moved, with_axis
from mxu.ir.loops import Position, position_of, slice_at, update_at
from mxu.ir.primitives import constant, convert, known, pad
from mxu.ir.reductions import grouped
from mxu.ir.scopes import pieces_of
from mxu.ir.tensor import Kind, Tensor
from mxu.ir.updates import scatter, with_slice
from mxu.spec.formats import BFLOAT16, EXACT_INTEGERS, FP32

Starts = Mapping[int, Tensor]
"""For some of an array's axes, where each window starts: [batch, windows]."""

_MOST_COMPARISONS = 1 << 18
_FEW_PICKS = 4


def _gather(op: HloOp, x: Tensor, indices: Tensor) -> Tensor:
    axes = op["dimension_numbers"]
    starts, order = _starts(
        indices, axes.index_vector_dim, axes.start_indices_batching_dims, axes.start_index_map
    )
    y = _read(op, x, starts, op["slice_sizes"], axes.operand_batching_dims)
    shape = op.result.shape
    outer = [n for n in range(len(shape)) if n not in axes.offset_dims]
    places = [*(outer[n] for n in order), *axes.offset_dims]
    return moved(y.reshape([shape[n] for n in places]), range(len(shape)), places)


def _scatter(op: HloOp, x: Tensor, *rest: Tensor) -> Tensor:
    axes, body = op["scatter_dimension_numbers"], op.regions[0]
    fold = None if body.results == body.arguments[1:] else fold_of(body)
    indices, updates = rest
    indexed, batch = axes.scattered_dims_to_operand_dims, axes.input_batching_dims
    starts, order = _starts(
        indices, axes.index_vector_dim, axes.scatter_indices_batching_dims, indexed
    )
    window = iter(updates.shape[n] for n in axes.update_window_dims)
    sizes = [
        1 if n in (*axes.inserted_window_dims, *batch) else next(window) for n in range(x.ndim)
    ]
    outer = [n for n in range(updates.ndim) if n not in axes.update_window_dims]
    outer = [outer[n] for n in order]
    updates = grouped(updates, [outer[: len(batch)], outer[len(batch) :], axes.update_window_dims])
    return _write(convert(x, op.result.dtype), starts, sizes, batch, updates, fold)


def _dynamic_slice(op: HloOp, x: Tensor, *indices: Tensor) -> Tensor:
    starts = {axis: index.reshape((1, 1)) for axis, index in enumerate(indices)}
    return _read(op, x, starts, op.result.shape, ()).reshape(op.result.shape)


def _dynamic_update_slice(op: HloOp, x: Tensor, update: Tensor, *indices: Tensor) -> Tensor:
    starts = {n: _clamped(at, x.shape[n] - update.shape[n]) for n, at in enumerate(indices)}
    return update_at(convert(x, op.result.dtype), update, _positions(starts))


def _starts(
    indices: Tensor, vector_axis: int, batch: Sequence[int], indexed: Sequence[int]
) -> tuple[Starts, list[int]]:
    """Also gives the order in which the axes of `indices`, less the vector's, were flattened."""
    if not indexed:
        raise Unsupported("with no index")
    if vector_axis == indices.ndim:
        indices = indices.reshape((*indices.shape, 1))
    rest = [n for n in range(indices.ndim) if n not in (*batch, vector_axis)]
    flat = grouped(indices, [batch, rest, [vector_axis]])
    starts = {
        axis: _unpacked(with_axis(flat.slice(2, n, 1), 2, ())) for n, axis in enumerate(indexed)
    }
    return starts, [n - (n > vector_axis) for n in (*batch, *rest)]


def _unpacked(index: Tensor) -> Tensor:
    """JAX concatenates scalar indices, which hides where each came from."""
    for piece, offset, _ in pieces_of(index.node) if index.node.op is Kind.ASSEMBLE else ():
        if piece.size == index.size == 1 and offset == index.offset:
            return piece.node.operands[0].reshape(index.shape)
    return index


def _read(
    op: HloOp, x: Tensor, starts: Starts, sizes: Sequence[int], batch: Sequence[int]
) -> Tensor:
    """The windows, as [batch, windows, items]. One that would overhang moves inwards."""
    outer = next(iter(starts.values())).shape if starts else (1, 1)
    starts = {axis: _clamped(at, x.shape[axis] - sizes[axis]) for axis, at in starts.items()}
    # The compiler decides whether to send a constant table, unless a loop walks through it.
    positions = _positions(starts) if outer == (1, 1) else None
    if positions and (known(x) is None or any(at.may_be_in_loop for at in positions.values())):
        return _window(x, positions, sizes).reshape((1, 1, math.prod(sizes)))
    moving = []
    for axis in (n for n in range(x.ndim) if n not in batch):
        first = _only(starts[axis]) if axis in starts else 0
        if first is None:
            moving.append(axis)
        else:
            x = x.slice(axis, first, sizes[axis])
    for axis in reversed(range(x.ndim)):
        x = x.windows(axis, sizes[axis]) if axis in moving else x
    place = [n + sum(axis < n for axis in moving) for n in range(len(sizes))]
    lead = [[place[n] for n in group] for group in (batch, moving)]
    table = grouped(x, [*lead, [n for n in range(x.ndim) if n not in (*lead[0], *lead[1])]])
    count, places, items = table.shape
    if not moving:
        return table.broadcast_to((*outer, items))
    flat = _flat([starts[axis] for axis in moving], [x.shape[n] for n in lead[1]])
    if known(flat) is None:
        if _is_cheap(count, outer[1], places, items):
            return choose(table, flat.reshape((*outer, 1)), 1)
        if op.result.dtype not in (FP32, BFLOAT16) or table.size > x.node.size:
            raise Unsupported("in a large table")
    return gather(table, [iota(outer, 0), flat], wraps=False)


def _write(
    x: Tensor,
    starts: Starts,
    sizes: Sequence[int],
    batch: Sequence[int],
    updates: Tensor,
    fold: Fold | None,
) -> Tensor:
    """`updates` is [batch, windows, items]. A window that would overhang is dropped."""
    count, windows, items = updates.shape
    inside = {axis: _clamped(at, x.shape[axis] - sizes[axis]) for axis, at in starts.items()}
    if count == windows == 1:
        positions = _positions(inside)
        old, new = _window(x, positions, sizes), updates.reshape(sizes)
        new = fold.combine(old, new) if fold else new
        for axis, at in starts.items():
            fits = equal(at, inside[axis]).reshape(())
            new = new if known(fits) else where(fits, new, old)
        return update_at(x, new, positions)

    rest = [n for n in range(x.ndim) if n not in batch]
    moving = [n for n in rest if n in starts and sizes[n] == 1]
    rest = [n for n in rest if n not in moving]
    if partly_written := [n for n in rest if sizes[n] != x.shape[n]]:
        axis = partly_written[0]
        first = _only(starts[axis]) if axis in starts else 0
        if first is None or not 0 <= first <= x.shape[axis] - sizes[axis]:
            raise Unsupported("of part of a row")
        others = {n: at for n, at in starts.items() if n != axis}
        part = _write(x.slice(axis, first, sizes[axis]), others, sizes, batch, updates, fold)
        return with_slice(x, part, axis, first)
    table = grouped(x, [batch, [], moving, rest])
    flat = _flat([starts[n] for n in moving], [x.shape[n] for n in moving])
    for axis, at in starts.items():
        flat = where(equal(at, inside[axis]), flat, -1.0)
    write = _by_comparing if _is_cheap(count, windows, table.shape[2], items) else _by_address
    y = write(table, flat.broadcast_to((count, windows)), updates, fold)
    order = [*batch, *moving, *rest]
    return moved(y.reshape([x.shape[n] for n in order]), range(x.ndim), order)


def _by_comparing(table: Tensor, places: Tensor, updates: Tensor, fold: Fold | None) -> Tensor:
    """`table` is [batch, 1, places, items]. An update for the place -1 is dropped."""
    count, windows, items = updates.shape
    hits = equal(places.reshape((count, windows, 1, 1)), iota((table.shape[2], 1), 0))
    updates = updates.reshape((count, windows, 1, items))
    if fold:
        return fold.combine(table, fold.reduce(where(hits, updates, fold.identity), [1]))
    turn = iota((windows, 1, 1), 0)
    last = reduce_max(where(hits, turn, -1.0), [1])
    written = reduce_max(where(equal(turn, last), updates, -math.inf), [1])
    return where(equal(last, -1.0), table, written)


def _by_address(table: Tensor, places: Tensor, updates: Tensor, fold: Fold | None) -> Tensor:
    """As `_by_comparing`. What is dropped changes nothing, or else goes to a spare last row."""
    rows, batch, given = with_axis(table, 1, ()), iota(places.shape, 0), known(places)
    if given is not None and given.min() >= 0:
        return scatter(rows, [batch, places], updates, fold.combine if fold else None)
    if fold:
        updates = where(
            with_axis(equal(places, -1.0), 1, (places.shape[1], 1)), fold.identity, updates
        )
        return scatter(rows, [batch, places], updates, fold.combine)
    spare = pad(rows, [(0, 0), (0, 1), (0, 0)])
    return scatter(spare, [batch, places], updates).slice(1, 0, rows.shape[1])


def _positions(starts: Starts) -> dict[int, Position]:
    return {axis: position_of(start) for axis, start in starts.items()}


def _window(x: Tensor, positions: Mapping[int, Position], sizes: Sequence[int]) -> Tensor:
    for axis, size in enumerate(sizes):
        x = slice_at(x, axis, positions.get(axis, Position(constant(0))), size)
    return x


def _clamped(index: Tensor, last: int) -> Tensor:
    return clamp(index, 0.0, last) if last else constant(0).broadcast_to(index.shape)


def _only(index: Tensor) -> int | None:
    """The one value that it has everywhere, if that is known."""
    values = known(index)
    return None if values is None or values.min() != values.max() else int(values.flat[0])


def _flat(indices: Sequence[Tensor], sizes: Sequence[int]) -> Tensor:
    if math.prod(sizes) > EXACT_INTEGERS:
        raise Unsupported("over so many places")
    terms = [multiply(index, math.prod(sizes[n + 1 :])) for n, index in enumerate(indices)]
    return functools.reduce(add, terms or [constant(0)])


def _is_cheap(count: int, windows: int, places: int, items: int) -> bool:
    """Picking a few numbers from each row costs little more than making the rows did."""
    few = items == 1 and windows <= _FEW_PICKS
    return few or count * windows * places * items <= _MOST_COMPARISONS


BUILDERS: dict[str, Builder] = {
    "dynamic_slice": _dynamic_slice,
    "dynamic_update_slice": _dynamic_update_slice,
    "gather": _gather,
    "scatter": _scatter,
}
