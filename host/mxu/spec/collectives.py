"""The golden model of a pod's collectives. docs/use/pods.md is its prose.

Each takes and returns an array whose first axis is the cores, numbered row-major in a torus of
some `shape`. A *group* is the cores that differ only along the chosen `axes` of the torus, numbered
row-major in the order in which those are given. Left out, the axes are all of them.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mxu.spec.config import shown
from mxu.spec.formats import Floats, to_fp32
from mxu.spec.isa.instructions import Operation
from mxu.spec.vector import apply
from mxu.support.errors import InputError
from mxu.support.integers import ceil_div

Axes = int | Sequence[int] | None
_REDUCING = Operation.ADD, Operation.MIN, Operation.MAX
_MOST_BUCKETS, _LEAST_SHARE = 4, 4096


def all_reduce(
    x: ArrayLike, shape: Sequence[int], axes: Axes = None, operation: Operation = Operation.ADD
) -> Floats:
    """Every core gets its group's total, in fp32.

    Args:
        x: Each core's array, stacked along the first axis.
        shape: The pod's.
        axes: A group is the cores that differ only along these axes. Left out, it is all cores.
        operation: How two numbers combine: `Operation.ADD`, `MIN` or `MAX`.
    """
    values, groups = to_fp32(np.asarray(x)), _groups(x, shape, axes)
    count, size = groups[0].size, values[0].size
    number, width = buckets(size, count)
    result = np.empty_like(values)
    for group in groups:
        flat = np.zeros((*group.shape, number * count * width), np.float32)
        flat[..., :size] = values[group].reshape(*group.shape, size)
        totals = []
        for bucket in np.split(flat, number, axis=-1):
            for order, columns in colours(shape, axes, width):
                run = bucket[..., count * columns.start : count * columns.stop]
                totals.append(_reduced(run, order, operation).ravel())
        result[group] = np.concatenate(totals)[:size].reshape(values.shape[1:])
    return result


def reduce_scatter(
    x: ArrayLike, shape: Sequence[int], axes: Axes = None, operation: Operation = Operation.ADD
) -> Floats:
    """Each core has a block for each core of its group, and gets the total of those for itself."""
    values, groups = to_fp32(np.asarray(x)), _groups(x, shape, axes, blocks=True)
    width = values[0, 0].size
    result = np.empty((len(values), width), np.float32)
    for group in groups:
        cores = tuple(range(group.ndim))
        blocks = values[group].reshape(*group.shape, *group.shape, width)
        for order, columns in colours(shape, axes, width):
            owners = (group.ndim + axis for axis in order)
            in_order = blocks[..., columns].transpose(*cores, *owners, -1)
            run = in_order.reshape(*group.shape, in_order.size // group.size)
            result[group.transpose(order), columns] = _reduced(run, order, operation)
    return result.reshape(len(values), *values.shape[2:])


def all_gather(x: ArrayLike, shape: Sequence[int], axes: Axes = None) -> NDArray[Any]:
    """Each core gets the arrays of its whole group, stacked."""
    values, groups = np.asarray(x), _groups(x, shape, axes)
    result = np.empty((len(values), groups[0].size, *values.shape[1:]), values.dtype)
    for group in groups:
        result[group] = values[group.ravel()]
    return result


def all_to_all(x: ArrayLike, shape: Sequence[int], axes: Axes = None) -> NDArray[Any]:
    """Block j of a group's core i becomes block i of its core j."""
    values = np.array(x)
    for group in _groups(x, shape, axes, blocks=True):
        values[group.ravel()] = values[group.ravel()].swapaxes(0, 1)
    return values


def permute(x: ArrayLike, pairs: Iterable[tuple[int, int]]) -> NDArray[Any]:
    """Each pair's first core sends its array to the second. A core that is sent none gets zeros."""
    values = np.asarray(x)
    result = np.zeros_like(values)
    for source, target in checked_pairs(pairs, len(values)):
        result[target] = values[source]
    return result


def buckets(size: int, cores: int) -> tuple[int, int]:
    """Into how many runs an all-reduce cuts an array, and how many numbers of each a core sums.

    The first run can then be on its way while the last is still being computed.
    """
    number = max(1, min(_MOST_BUCKETS, size // (cores * _LEAST_SHARE)))
    return number, ceil_div(size, number * cores)


def colours(shape: Sequence[int], axes: Axes, width: int) -> list[tuple[list[int], slice]]:
    """How a block of `width` numbers is shared out, so that all axes are busy at once.

    Each part is a run of the numbers, and the order in which it takes the `axes`, as positions in
    them. The first goes by the torus's own order, and each later one starts an axis further on.
    """
    chosen = checked_axes(axes, shape)
    by_torus = sorted(range(len(chosen)), key=lambda n: chosen[n])
    rings = [n for n in by_torus if shape[chosen[n]] > 1]
    single = [n for n in by_torus if n not in rings]
    parts = max(len(rings), 1)
    ends = [width * n // parts for n in range(parts + 1)]
    return [(single + rings[n:] + rings[:n], slice(*ends[n : n + 2])) for n in range(parts)]


def checked_axes(axes: Axes, shape: Sequence[int]) -> tuple[int, ...]:
    every = range(len(shape))
    chosen = tuple(every if axes is None else axes if isinstance(axes, Sequence) else [axes])
    if not all(axis in every for axis in chosen) or len({*chosen}) < len(chosen):
        raise InputError(f"{shown(axes)} are not axes of a torus of shape {tuple(shape)}")
    return tuple(map(int, chosen))


def checked_pairs(pairs: Iterable[tuple[int, int]], cores: int) -> list[tuple[int, int]]:
    listed = [tuple(np.ravel(pair)) for pair in pairs]
    if not all(len(pair) == 2 and all(n in range(cores) for n in pair) for pair in listed):
        raise InputError(f"each pair must be two of the cores 0 to {cores - 1}")
    if len({target for _, target in listed}) < len(listed):
        raise InputError("no core can be sent two arrays")
    return [(int(source), int(target)) for source, target in listed]


def require_reducing(operation: Operation) -> Operation:
    if not isinstance(operation, Operation) or operation not in _REDUCING:
        raise InputError(f"operation must be Operation.ADD, MIN or MAX, not {shown(operation)}")
    return operation


def _reduced(x: Floats, order: Sequence[int], operation: Operation) -> Floats:
    """From [*cores, numbers] to each core's share of the totals, with the cores in `order`.

    Along each axis in turn, a core's numbers are cut into a piece for each core of its ring.
    """
    require_reducing(operation)
    x = x.transpose(*order, -1)
    for axis, count in enumerate(x.shape[:-1]):
        length = x.shape[-1] // count
        rest = x.shape[:axis] + x.shape[axis + 1 : -1]
        pieces = np.moveaxis(x, axis, -2).reshape(math.prod(rest), count, count, length)
        totals = [_round_a_ring(pieces[:, :, owner], owner, operation) for owner in range(count)]
        x = np.moveaxis(np.stack(totals, 1).reshape(*rest, count, length), -2, axis)
    return x


def _round_a_ring(piece: Floats, owner: int, operation: Operation) -> Floats:
    """Of [rings, cores, numbers]. The first half goes up the ring to its owner, the rest down."""
    count, halves = piece.shape[1], []
    for half, way in zip(np.array_split(piece, 2, axis=-1), (1, -1), strict=True):
        total = half[:, (owner + way) % count]
        for step in range(2, count + 1) if half.size else ():
            own = half[:, (owner + step * way) % count]
            total = apply(operation, np.ascontiguousarray(total), np.ascontiguousarray(own))
        halves.append(total)
    return np.concatenate(halves, axis=-1)


def _groups(
    x: ArrayLike, shape: Sequence[int], axes: Axes, *, blocks: bool = False
) -> NDArray[np.intp]:
    """The cores' numbers, as [group, *axes]. With `blocks`, `x` must have a group's worth each."""
    chosen = checked_axes(axes, shape)
    sizes = [shape[axis] for axis in chosen]
    wanted = (math.prod(shape), math.prod(sizes)) if blocks else (math.prod(shape),)
    if np.shape(x)[: len(wanted)] != wanted:
        raise InputError(f"the array's shape must start with {wanted}, and is {np.shape(x)}")
    cores = np.arange(math.prod(shape)).reshape(shape)
    return np.moveaxis(cores, chosen, range(-len(chosen), 0)).reshape(-1, *sizes)
