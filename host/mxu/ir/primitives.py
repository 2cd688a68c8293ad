"""Making nodes. Constants are folded here, and each node's order in memory is chosen here."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from mxu.ir.evaluate import arithmetic_of, numbers
from mxu.ir.layout import Axis, Factor, in_step, merged, row_major, varies
from mxu.ir.tensor import (
    BOOL,
    COMPARISONS,
    DType,
    HostCall,
    HostResult,
    Kind,
    Node,
    Place,
    Tensor,
    device_type,
    node_for,
)
from mxu.spec.formats import BFLOAT16, BYTES, FP32

Operand = Tensor | float
LONGEST_ROW = 1024
"""Longer sums go in stages of this many terms, so that no result depends on a memory's size."""


def placeholder(shape: Sequence[int], dtype: DTypeLike = FP32) -> Tensor:
    """An input."""
    return Node(Kind.INPUT, math.prod(shape), dtype=device_type(dtype)).shaped(*shape)


def constant(values: ArrayLike, *, shared: bool = False) -> Tensor:
    """Any real dtype. The host keeps a copy, unless the values never change and can be `shared`."""
    array = np.asarray(values)
    once = array[tuple(slice(None if step else 1) for step in array.strides)]
    flat = np.ravel(once) if shared else np.ravel(np.array(once, order="C"))
    node = Node(Kind.CONSTANT, once.size, dtype=device_type(array.dtype), value=flat)
    return node.shaped(*once.shape).broadcast_to(array.shape)


def known(x: Tensor) -> NDArray[Any] | None:
    """The values of `x`, if it is a constant."""
    return x.of(x.node.value) if x.node.op is Kind.CONSTANT else None


def unrounded(x: Tensor) -> NDArray[Any] | None:
    """The values of a constant, as they were before it was rounded to bf16."""
    earlier = unrounded(x.node.source) if x.node.source else None
    return known(x) if earlier is None else x.of(np.ascontiguousarray(earlier))


def on_host(
    call: HostCall,
    arguments: Sequence[Tensor],
    shapes: Sequence[Sequence[int]],
    dtypes: Sequence[DType] = (),
) -> list[Tensor]:
    """The results of `call`. Arguments that the device computed reach it as float32."""
    results = []
    for n, (shape, dtype) in enumerate(zip(shapes, dtypes or [FP32] * len(shapes), strict=True)):
        value = HostResult(call, n)
        node = Node(Kind.HOST, math.prod(shape), tuple(arguments), device_type(dtype), value)
        results.append(node.shaped(*shape))
    return results


def elementwise(
    op: Kind, *operands: Operand, dtype: DType = FP32, name: str | None = None
) -> Tensor:
    """Operands broadcast as in numpy. What all of them merely repeat is computed only once."""
    tensors = [x if isinstance(x, Tensor) else constant(np.float64(x)) for x in operands]
    shape = np.broadcast_shapes(*(x.shape for x in tensors))
    dtype = BOOL if op in COMPARISONS else dtype
    if not math.prod(shape):
        return constant(np.zeros(shape, dtype))
    flat, axes = _traverse([x.broadcast_to(shape) for x in tensors])
    return Tensor(_make(op, flat[0].size, flat, dtype, name), 0, axes)


def convert(x: Tensor, dtype: DType, operator: str | None = None) -> Tensor:
    """To an integer, `x` must be whole. With an `operator` to blame, `guards` checks its range."""
    return x if x.node.dtype == dtype else elementwise(Kind.COPY, x, dtype=dtype, name=operator)


def to_bf16(x: Tensor) -> Tensor:
    """Round at the source of a view, where the rounding can be part of the work that makes it."""
    node = x.node
    if node.bf16:
        return x
    if 2 * x.size < node.size or not x.size:
        return elementwise(Kind.COPY, x, dtype=BFLOAT16)
    if node.op is not Kind.ASSEMBLE:
        return replace(x, node=_make(Kind.COPY, node.size, (node.flat,), BFLOAT16))
    if "bf16" not in node.users:
        places = (Tensor(node, offset, (factors,)) for offset, factors in node.value)
        sources = (to_bf16(piece.node.operands[0]) for piece in node.operands)
        node.users["bf16"] = assemble(node.size, list(zip(places, sources, strict=True)))
    return replace(x, node=node.users["bf16"])


def to_fp32(x: Tensor) -> Tensor:
    return elementwise(Kind.COPY, x) if x.node.bf16 else x


def reduce(op: Kind, x: Tensor, axes: Sequence[int]) -> Tensor:
    """ROW_SUM or ROW_MAX over `axes`, which stay, with length 1."""
    chosen = {axis % x.ndim for axis in axes}
    shape = [1 if n in chosen else size for n, size in enumerate(x.shape)]
    if not x.size:
        return constant(np.full(shape, 0 if op is Kind.ROW_SUM else -np.inf, np.float32))
    count = x.size // math.prod(shape)
    if count == 1:
        return x
    kept = replace(x, axes=tuple(() if n in chosen else a for n, a in enumerate(x.axes)))
    (rows,), result = _traverse([kept])
    across = sorted((f for n in chosen for f in x.axes[n]), key=lambda f: -f.stride)
    matrix = replace(x, axes=(rows.factors, merged(across)))
    if count > LONGEST_ROW:
        whole, rest = divmod(count, LONGEST_ROW)
        parts = matrix.slice(1, 0, count - rest).reshape((rows.size, whole, LONGEST_ROW))
        partial = [reduce(op, parts, [2]).reshape((rows.size, whole))]
        partial += [reduce(op, matrix.slice(1, count - rest, rest), [1])] if rest else []
        totals = reduce(op, concatenate(partial, 1), [1])
        return Tensor((totals if totals.is_whole else totals.copy()).node, 0, result)
    return Tensor(_make(op, rows.size, (matrix,), FP32), 0, result)


def matmul(a: Tensor, w: Tensor, c: Tensor | None = None, channels: int | None = None) -> Tensor:
    """As `numpy.matmul`, for two axes or more, starting from `c`. A and W round to bf16.

    `channels` says that K is the items of a convolution's window, with so many in each.
    """
    batch = np.broadcast_shapes(a.shape[:-2], w.shape[:-2])
    (m, k), n = a.shape[-2:], w.shape[-1]
    if k != w.shape[-2]:
        raise ValueError(f"cannot multiply {a.shape} by {w.shape}")
    if not a.size or not w.size:
        zeros = constant(np.float32(0)).broadcast_to((*batch, m, n))
        return zeros if c is None else elementwise(Kind.ADD, c, zeros)
    count, rows = math.prod(batch), m
    a, w = (_dense(to_bf16(x)).broadcast_to((*batch, *x.shape[-2:])) for x in (a, w))
    if not any(factor.stride for axis in w.axes[:-2] for factor in axis):
        count, rows, w = 1, count * m, replace(w, axes=w.axes[-2:])
    operands: tuple[Tensor, ...] = a.reshape((count, rows, k)), w.reshape((count, k, n))
    if c is not None:
        operands += (to_fp32(c).broadcast_to((*batch, m, n)).reshape((count, rows, n)),)
    return node_for(Kind.MATMUL, count * rows * n, operands, FP32, channels).shaped(*batch, m, n)


def assemble(size: int, pieces: Sequence[tuple[Tensor, Tensor]]) -> Node:
    """A node that its pieces cover once. Each is a place in it, and what goes there."""
    pieces = [(place, source) for place, source in pieces if source.size]
    dtype = BFLOAT16 if all(source.node.bf16 for _, source in pieces) else FP32
    dtypes = {source.node.dtype for _, source in pieces}
    dtype = dtypes.pop() if len(dtypes) == 1 else dtype
    copies, places = [], []
    for place, source in pieces:
        (flat, where), _ = _traverse([source, place], lead=0)
        copies.append(Node(Kind.COPY, flat.size, (flat,), dtype).shaped(flat.size))
        places.append(Place(where.offset, where.factors))
    return Node(Kind.ASSEMBLE, size, tuple(copies), dtype, tuple(places))


def concatenate(parts: Sequence[Tensor], axis: int) -> Tensor:
    shape = list(parts[0].shape)
    shape[axis] = sum(part.shape[axis] for part in parts)
    parts = [part for part in parts if part.size]
    if len(parts) < 2:
        return parts[0] if parts else constant(np.zeros(shape, np.float32))
    if all(part.node.op is Kind.CONSTANT for part in parts):
        return constant(np.concatenate([_values(part) for part in parts], axis))
    whole, pieces, start = placeholder(shape), [], 0
    for part in parts:
        pieces.append((whole.slice(axis, start, part.shape[axis]), part))
        start += part.shape[axis]
    return assemble(whole.size, pieces).shaped(*shape)


def pad(x: Tensor, widths: Sequence[tuple[int, int]], fill: Operand = 0.0) -> Tensor:
    """Add `widths[n]` items before and after axis n. None is negative."""
    if not any(before or after for before, after in widths):
        return x
    border = fill if isinstance(fill, Tensor) else constant(np.float64(fill))
    if x.node.bf16 and (value := known(border)) is not None and value == value.astype(BFLOAT16):
        border = to_bf16(border)
    shape = [size + sum(width) for size, width in zip(x.shape, widths, strict=True)]
    inside, pieces = placeholder(shape), []
    for axis, (before, after) in enumerate(widths):
        for start, count in (0, before), (shape[axis] - after, after):
            place = inside.slice(axis, start, count)
            pieces.append((place, border.broadcast_to(place.shape)))
        inside = inside.slice(axis, before, x.shape[axis])
    return assemble(math.prod(shape), [*pieces, (inside, x)]).shaped(*shape)


def _make(
    op: Kind, size: int, operands: tuple[Tensor, ...], dtype: DType, name: str | None = None
) -> Node:
    node = node_for(op, size, operands, dtype, name)
    if node.op is Kind.CONSTANT or any(x.node.op is not Kind.CONSTANT for x in operands):
        return node
    source = operands[0].node.value
    rounds = dtype == BFLOAT16 and source.dtype in (FP32, BFLOAT16)
    if op is Kind.COPY and (rounds or dtype == source.dtype in BYTES):
        values, node.source = operands[0].of(source), operands[0]  # Weights: keep this quick.
    else:
        values = arithmetic_of(node, [_values(operand) for operand in operands])
    node.is_split = any(x.node.is_split for x in operands)
    with np.errstate(invalid="ignore"):
        node.op, node.operands, node.value = Kind.CONSTANT, (), values.astype(dtype)
    return node


def _values(x: Tensor) -> NDArray[np.float32]:
    return numbers(x.node, np.atleast_1d(x.of(x.node.value))).reshape(x.shape)


def _dense(x: Tensor) -> Tensor:
    """A constant matrix is stored as it will be read, so that the device need not transpose it."""
    if x.node.op is not Kind.CONSTANT or x.is_whole or x.size > x.node.size:
        return x
    flat = replace(x, axes=(x.factors,))
    return _make(Kind.COPY, x.size, (flat,), x.node.memory_dtype).shaped(*x.shape)


def _traverse(
    tensors: Sequence[Tensor], lead: int | None = None
) -> tuple[tuple[Tensor, ...], tuple[Axis, ...]]:
    """Choose an order in which to visit tensors of one shape: that of the `lead` one's memory.

    Returns them flattened in that order, and the axes of a result that is stored in it. So a
    transpose passes through element-wise work, and a chain keeps the layout of the product that
    feeds it. Left out, the lead is the latest operand that is not a broadcast.
    """
    cut = [in_step(axes) for axes in zip(*(x.axes for x in tensors), strict=True)]
    if None in cut:
        return tuple(replace(x, axes=(x.factors,)) for x in tensors), row_major(tensors[0].shape)
    steps = [(axis, factors) for axis, found in enumerate(cut) for factors in found or ()]
    moving = [n for n, (_, factors) in enumerate(steps) if varies(factors)]

    def rank(which: int) -> tuple[bool, bool, int]:
        node, full = tensors[which].node, all(steps[n][1][which].stride for n in moving)
        return full, node.op is not Kind.CONSTANT, node.number

    first = max(range(len(tensors)), key=rank) if lead is None else lead
    if rank(first)[0]:
        moving.sort(key=lambda n: -steps[n][1][first].stride)
    flat = [merged(steps[n][1][which] for n in moving) for which in range(len(tensors))]

    stored = dict(zip(moving, row_major([steps[n][1][0].size for n in moving]), strict=True))
    axes: list[list[Factor]] = [[] for _ in cut]
    for n, (axis, factors) in enumerate(steps):
        axes[axis] += stored.get(n, [Factor(factors[0].size, 0)])
    flattened = (replace(x, axes=(axis,)) for x, axis in zip(tensors, flat, strict=True))
    return tuple(flattened), tuple(map(merged, axes))
