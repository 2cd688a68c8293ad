"""Operators that only rearrange, select or count."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mxu.frontends.onnx.operators.table import OnnxOp, axis_of, operator
from mxu.ir import indexing, updates
from mxu.ir.arithmetic import add, equal, less, maximum, minimum, multiply, where
from mxu.ir.composites import truncate
from mxu.ir.fixed_point import Quantized
from mxu.ir.indexing import iota, pad_or_crop, reverse, take, with_axis
from mxu.ir.primitives import concatenate, constant
from mxu.ir.selection import top_k
from mxu.ir.tensor import Tensor
from mxu.spec.operands import check_size
from mxu.support.integers import ceil_div

Ints = Sequence[int]
_LOOK_UP = (
    "run-time indices are [looked up](../internals/compiler.md#look-ups) on the core or the host"
)
_COMBINATIONS = {"none": None, "add": add, "mul": multiply, "max": maximum, "min": minimum}


@operator("Shape", folds=False)
def shape_of(op: OnnxOp, x: Tensor, *, start: int = 0, end: int | None = None) -> NDArray[Any]:
    return np.array(x.shape[start:end], np.int64)


@operator("Size", folds=False)
def size_of(op: OnnxOp, x: Tensor) -> NDArray[Any]:
    return np.array(x.size, np.int64)


@operator("ConstantOfShape", static={0}, folds=False)
def filled(op: OnnxOp, shape: Ints, *, value: NDArray[Any] | None = None) -> NDArray[Any]:
    return np.broadcast_to(np.float32(0) if value is None else value.reshape(()), shape)


@operator("Range", static={0, 1, 2}, folds=False)
def steps(op: OnnxOp, *bounds: float, stash_type: int = 1) -> NDArray[Any]:
    start, limit, step = (np.ravel(bound)[0] for bound in bounds)
    count = max(0, math.ceil((limit - start) / step))
    check_size(count, "the range")
    return np.asarray(start + step * np.arange(count)).astype(op.dtype)


@operator("Reshape", static={1})
def reshape(op: OnnxOp, x: Tensor, shape: Ints, *, allowzero: int = 0) -> Tensor:
    sizes = [x.shape[n] if not size and not allowzero else size for n, size in enumerate(shape)]
    return x.reshape(_stand_in(x).reshape(sizes).shape)


@operator("Flatten")
def flatten(op: OnnxOp, x: Tensor, *, axis: int = 1) -> Tensor:
    return x.reshape((math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@operator("Squeeze", static={1})
def squeeze(op: OnnxOp, x: Tensor, axes: Ints | int | None = None) -> Tensor:
    return x.reshape(_stand_in(x).squeeze(None if axes is None else _tuple(axes)).shape)


@operator("Unsqueeze", static={1})
def unsqueeze(op: OnnxOp, x: Tensor, axes: Ints | int) -> Tensor:
    return x.reshape(np.expand_dims(_stand_in(x), _tuple(axes)).shape)


@operator("Transpose")
def transpose(op: OnnxOp, x: Tensor, *, perm: Ints = ()) -> Tensor | Quantized:
    order = perm or range(x.ndim)[::-1]
    if 0 in op.quantized:
        return op.quantized[0].moved(lambda each: each.transpose(order))
    return x.transpose(order)


@operator("Expand", static={1})
def expand(op: OnnxOp, x: Tensor, shape: Ints) -> Tensor:
    return x.broadcast_to(np.broadcast_shapes(x.shape, shape))


@operator("Tile", static={1})
def tile(op: OnnxOp, x: Tensor, repeats: Ints) -> Tensor:
    return indexing.tile(x, repeats)


@operator("Concat")
def concat(op: OnnxOp, *parts: Tensor, axis: int) -> Tensor:
    return concatenate(parts, axis_of(axis, parts[0].ndim))


@operator("Split", static={1})
def split_up(
    op: OnnxOp, x: Tensor, split: Ints | None = None, *, axis: int = 0, num_outputs: int = 0
) -> list[Tensor]:
    size = x.shape[axis_of(axis, x.ndim)]
    each = ceil_div(size, op.outputs)
    counts = split or [max(0, min(each, size - n * each)) for n in range(op.outputs)]
    return indexing.split_up(x, counts, axis)


@operator("Slice", static={1, 2, 3, 4})
def sliced(
    op: OnnxOp,
    x: Tensor,
    starts: Ints,
    ends: Ints,
    axes: Ints | None = None,
    steps: Ints | None = None,
) -> Tensor:
    count = len(starts)
    for axis, *bounds in zip(axes or range(count), starts, ends, steps or [1] * count, strict=True):
        size = x.shape[axis_of(axis, x.ndim)]
        start, end, step = bounds
        items = range(size)[max(start, -size) : end : step]  # Even backwards, a start is clamped.
        rising = items if step > 0 else items[::-1]
        x = x.slice(axis, max(rising.start, 0), len(items), rising.step if len(items) > 1 else 1)
        x = x if step > 0 else reverse(x, axis)
    return x


@operator("Pad", static={1, 3}, only={"mode": ("constant", "reflect", "edge", "wrap")})
def padded(
    op: OnnxOp,
    x: Tensor,
    pads: Ints,
    fill: Tensor | None = None,
    axes: Ints | None = None,
    *,
    mode: Any = "constant",
) -> Tensor:
    widths, half = [(0, 0)] * x.ndim, len(pads) // 2
    for axis, before, after in zip(axes or range(x.ndim), pads[:half], pads[half:], strict=True):
        widths[axis_of(axis, x.ndim)] = before, after
    if mode == "constant":
        return pad_or_crop(x, widths, fill.reshape(()) if fill and fill.size else 0.0)
    x = pad_or_crop(x, [(min(before, 0), min(after, 0)) for before, after in widths])
    for axis, width in enumerate(widths):
        if max(width) > 0:
            places = np.pad(np.arange(x.shape[axis]), np.maximum(width, 0), mode)
            x = take(x, constant(places), axis)
    return x


@operator("Gather", note=_LOOK_UP, exact_integers=False)
def gather(op: OnnxOp, x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor | Quantized:
    table, axis = op.quantized.get(0), axis_of(axis, x.ndim)
    if table and table.suits_a_sum(range(x.ndim)):  # Only the rows that are wanted become floats.
        rows = take(table.integers, indices, axis)
        return Quantized(rows, *(each.reshape([1] * rows.ndim) for each in table[1:]))
    return take(x, indices, axis)


@operator("GatherElements", note=_LOOK_UP, exact_integers=False)
def gather_elements(op: OnnxOp, x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return indexing.take_along_axis(x, indices, axis_of(axis, x.ndim))


@operator("GatherND", note=_LOOK_UP, exact_integers=False)
def gather_nd(op: OnnxOp, x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    batch = (iota(indices.shape[:-1], n) for n in range(batch_dims))
    return indexing.gather(x, [*batch, *_columns(indices)])


@operator("ScatterElements", only={"reduction": tuple(_COMBINATIONS)})
def scatter_elements(
    op: OnnxOp,
    x: Tensor,
    indices: Tensor,
    values: Tensor,
    *,
    axis: int = 0,
    reduction: str = "none",
) -> Tensor:
    axis = axis_of(axis, x.ndim)
    return updates.scatter_along_axis(x, indices, values, axis, _COMBINATIONS[reduction])


@operator("ScatterND", only={"reduction": tuple(_COMBINATIONS)})
def scatter_nd(
    op: OnnxOp, x: Tensor, indices: Tensor, values: Tensor, *, reduction: str = "none"
) -> Tensor:
    return updates.scatter(x, _columns(indices), values, _COMBINATIONS[reduction])


@operator("TopK", static={1}, note="always sorted")
def best_few(
    op: OnnxOp, x: Tensor, k: Ints, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> list[Tensor]:
    return top_k(x, _tuple(k)[0], axis_of(axis, x.ndim), largest=bool(largest))


@operator("OneHot", static={1})
def one_hot(op: OnnxOp, indices: Tensor, depth: Any, values: Tensor, *, axis: int = -1) -> Tensor:
    count, axis = int(np.ravel(depth)[0]), axis_of(axis, indices.ndim + 1)
    places = truncate(indices).reshape(np.expand_dims(_stand_in(indices), axis).shape)
    places = where(less(places, 0.0), add(places, count), places)
    hot = equal(places, iota([count if n == axis else 1 for n in range(places.ndim)], axis))
    return where(hot, values.slice(0, 1, 1), values.slice(0, 0, 1))


@operator("Trilu", static={1})
def triangle(op: OnnxOp, x: Tensor, k: int | Ints | None = None, *, upper: int = 1) -> Tensor:
    kept = (np.triu if upper else np.tril)(np.ones(x.shape[-2:], bool), _tuple(k or 0)[0])
    return where(constant(kept), x, 0.0)


@operator("DepthToSpace")
def depth_to_space(op: OnnxOp, x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    (batch, depth, height, width), b = x.shape, blocksize
    if mode == "DCR":
        blocks = with_axis(x, 1, (b, b, depth // b**2)).transpose([0, 3, 4, 1, 5, 2])
    else:
        blocks = with_axis(x, 1, (depth // b**2, b, b)).transpose([0, 1, 4, 2, 5, 3])
    return blocks.reshape((batch, depth // b**2, height * b, width * b))


@operator("SpaceToDepth")
def space_to_depth(op: OnnxOp, x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    (batch, depth, height, width), b = x.shape, blocksize
    blocks = x.reshape((batch, depth, height // b, b, width // b, b))
    blocks = blocks.transpose([0, 3, 5, 1, 2, 4] if mode == "DCR" else [0, 1, 3, 5, 2, 4])
    return blocks.reshape((batch, depth * b**2, height // b, width // b))


def _columns(indices: Tensor) -> list[Tensor]:
    return [with_axis(indices.slice(-1, n, 1), -1, ()) for n in range(indices.shape[-1])]


def _stand_in(x: Tensor) -> NDArray[Any]:
    """An array of the same shape that takes no memory, so that numpy can work out a new shape."""
    return np.broadcast_to(False, x.shape)


def _tuple(values: Ints | int) -> tuple[int, ...]:
    return (values,) if isinstance(values, int) else tuple(values)
