"""Rearranging numbers in ways that one view cannot describe."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mxu.ir.arithmetic import add, equal, less, less_equal, minimum, multiply, reduce_max, where
from mxu.ir.primitives import Operand, concatenate, constant, known, on_host, pad
from mxu.ir.scopes import BadIndex
from mxu.ir.tensor import Kind, Node, Tensor

_MOST_PIECES = 16


@dataclass
class Gather:
    """The `HostCall` for `table[indices]`, with an array of indices for each leading axis.

    If it `wraps`, a negative index counts from the end. The compiler may move it to the core.
    """

    name: str = "gather"
    wraps: bool = True

    def __call__(self, *arguments: NDArray[Any]) -> Sequence[NDArray[Any]]:
        table, *indices = arguments
        return [table[_checked(indices, table.shape, self.wraps)]]


def is_gather(node: Node) -> bool:
    return node.op is Kind.HOST and isinstance(node.value.call, Gather)


def from_start(index: Tensor, size: int) -> Tensor:
    """A negative index counts from the end. One out of range stays as it is, for the message."""
    from_end = minimum(less(index, 0.0), less_equal(-size, index))
    return add(index, multiply(from_end, size))


def iota(shape: Sequence[int], axis: int) -> Tensor:
    """Each item's index along `axis`."""
    counts = np.arange(shape[axis]).reshape(-1, *[1] * (len(shape) - 1 - axis % len(shape)))
    return constant(counts).broadcast_to(shape)


def moved(x: Tensor, source: Sequence[int], destination: Sequence[int]) -> Tensor:
    """As `numpy.moveaxis`."""
    numbered = np.empty(range(x.ndim))  # Axis n has n items, so its shape shows where each went.
    return x.transpose(np.moveaxis(numbered, source, destination).shape)


def with_axis(x: Tensor, axis: int, sizes: Sequence[int]) -> Tensor:
    """Reshape one axis to any number of them."""
    axis %= x.ndim
    return x.reshape((*x.shape[:axis], *sizes, *x.shape[axis + 1 :]))


def tile(x: Tensor, repeats: Sequence[int]) -> Tensor:
    """As `numpy.tile`, with no fewer `repeats` than axes."""
    pairs = list(zip(repeats, (*[1] * (len(repeats) - x.ndim), *x.shape), strict=True))
    spaced = x.reshape([n for _, size in pairs for n in (1, size)])
    spread = spaced.broadcast_to([n for pair in pairs for n in pair])
    return spread.reshape([*map(math.prod, pairs)])


def split_up(x: Tensor, sizes: Sequence[int], axis: int = 0) -> list[Tensor]:
    return [x.slice(axis, *part) for part in zip(accumulate(sizes, initial=0), sizes, strict=False)]


def reverse(x: Tensor, axis: int) -> Tensor:
    """Strides are never negative, so this copies: a long axis in blocks, and then within them."""
    axis, size = axis % x.ndim, x.shape[axis]
    if (values := known(x)) is not None:
        return constant(np.flip(values, axis))
    if size <= _MOST_PIECES:
        return concatenate([x.slice(axis, n, 1) for n in range(size)][::-1] or [x], axis)
    blocks, rest = divmod(size, _MOST_PIECES)
    head = with_axis(x.slice(axis, 0, size - rest), axis, (blocks, _MOST_PIECES))
    shape = (*x.shape[:axis], size - rest, *x.shape[axis + 1 :])
    head = reverse(reverse(head, axis), axis + 1).reshape(shape)
    return concatenate([reverse(x.slice(axis, size - rest, rest), axis), head], axis)


def pad_interior(x: Tensor, gaps: Sequence[int], fill: Operand = 0.0) -> Tensor:
    """Put `gaps[n]` items between neighbours along axis n."""
    for axis, (size, gap) in enumerate(zip(x.shape, gaps, strict=True)):
        if gap and size > 1:
            widths = [(0, gap if n == axis + 1 else 0) for n in range(x.ndim + 1)]
            shape = (*x.shape[:axis], size * (gap + 1), *x.shape[axis + 1 :])
            spread = pad(with_axis(x, axis, (size, 1)), widths, fill).reshape(shape)
            x = spread.slice(axis, 0, shape[axis] - gap)
    return x


def pad_or_crop(x: Tensor, widths: Sequence[tuple[int, int]], fill: Operand = 0.0) -> Tensor:
    """As `pad`, but a negative width takes items away."""
    x = pad(x, [(max(before, 0), max(after, 0)) for before, after in widths], fill)
    for axis, (before, after) in enumerate(widths):
        x = x.slice(axis, max(-before, 0), max(0, x.shape[axis] + min(before, 0) + min(after, 0)))
    return x


def gather(x: Tensor, indices: Sequence[Tensor], *, wraps: bool = True) -> Tensor:
    """`x[*indices]`, as in numpy. Indices known only at run time make it a `Gather`."""
    outer = np.broadcast_shapes(*(index.shape for index in indices))
    leading, rest = x.shape[: len(indices)], x.shape[len(indices) :]
    given = [values for index in indices if (values := known(index)) is not None]
    if not math.prod((*outer, *rest)):
        return constant(np.zeros((*outer, *rest), np.float32))
    if len(given) < len(indices):
        return on_host(Gather(wraps=wraps), [x, *indices], [(*outer, *rest)], [x.node.dtype])[0]
    places = _checked(given, leading, wraps)
    if (values := known(x)) is not None:
        return constant(values[places])
    rows = x.reshape((math.prod(leading), *rest))
    runs = even_runs(np.ravel(np.ravel_multi_index(places, leading, mode="wrap")).tolist())
    return concatenate([rows.slice(0, *run) for run in runs], 0).reshape((*outer, *rest))


def take(x: Tensor, indices: Tensor, axis: int, *, wraps: bool = True) -> Tensor:
    """As `numpy.take`, by `gather`."""
    axis %= x.ndim
    taken = gather(moved(x, [axis], [0]), [indices], wraps=wraps)
    return moved(taken, range(indices.ndim), range(axis, axis + indices.ndim))


def take_along_axis(x: Tensor, indices: Tensor, axis: int, *, wraps: bool = True) -> Tensor:
    """As numpy's, by `gather`."""
    places = [iota(indices.shape, n) for n in range(x.ndim)]
    places[axis] = indices
    return gather(x, places, wraps=wraps)


def choose(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """As `numpy.take_along_axis`, on the device, which reads the whole axis for each index.

    No index is negative or past the end.
    """
    axis %= x.ndim
    options = with_axis(x, axis, (1, x.shape[axis]))
    wanted = with_axis(indices, axis, (indices.shape[axis], 1))
    places = iota([n if at == axis + 1 else 1 for at, n in enumerate(options.shape)], axis + 1)
    chosen = reduce_max(where(equal(wanted, places), options, -math.inf), [axis + 1])
    return with_axis(chosen, axis + 1, ())


def require_inside(index: NDArray[Any], size: int, *, wraps: bool) -> None:
    lowest = -size if wraps else 0
    if (outside := index[~((index >= lowest) & (index < size))]).size:
        raise BadIndex(float(outside[0]), size)


def even_runs(places: Sequence[int]) -> Iterator[tuple[int, int, int]]:
    """Stretches that rise evenly, or stay level: the start, count and step of each."""
    first = 0
    while first < len(places):
        end = first + 1
        step = max(0, places[end] - places[first]) if end < len(places) else 0
        while end < len(places) and places[end] - places[end - 1] == step:
            end += 1
        yield places[first], end - first, step
        first = end


def _checked(
    indices: Sequence[NDArray[Any]], sizes: Sequence[int], wraps: bool
) -> tuple[NDArray[np.intp], ...]:
    for index, size in zip(indices, sizes, strict=False):
        require_inside(index, size, wraps=wraps)
    return tuple(index.astype(np.intp) for index in indices)
