"""Loops, and reading or updating a tensor at a position that is not known while compiling."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from mxu.ir.primitives import assemble, constant, elementwise, known, placeholder, to_bf16, to_fp32
from mxu.ir.scopes import checked_index, is_readable
from mxu.ir.tensor import ELEMENTWISE, Kind, Node, Shift, Tensor, Update, in_order


@dataclass(frozen=True)
class Position:
    """`start` + `step` × `index` along some axis.

    `index` is one whole number: a constant, a loop's counter, or any other value. The core reads
    the last kind as it runs, and halts at one that is out of range.
    """

    index: Tensor
    start: int = 0
    step: int = 1

    @property
    def may_be_in_loop(self) -> bool:
        return any(node.op is Kind.COUNTER for node in in_order([self.index]))


def loop(
    count: int,
    initial: Sequence[Tensor],
    body: Callable[[Tensor, list[Tensor]], Sequence[Tensor]],
    last: Tensor | None = None,
) -> list[Tensor]:
    """The values after `count` turns of `body`, which takes the counter and the values so far.

    The body may use any earlier tensor. What it computes from those alone is computed once.
    `last` ends the loop early, after the turn of that number. The core reads it as an index.
    """
    if not count:
        return list(initial)
    if last is not None and (fixed := known(last)) is not None:
        count, last = checked_index(fixed, count) + 1, None
    ending = [] if last is None or count == 1 else [_readable(last)]
    counter = Node(Kind.COUNTER, 1, (constant(np.arange(count)), *ending), value=count).shaped()
    carried = [_like(x, Kind.CARRIED, (counter,)) for x in initial]
    following = [
        _flat((to_bf16 if x.node.bf16 else to_fp32)(y.broadcast_to(x.shape)))
        for x, y in zip(carried, body(counter, list(carried)), strict=True)
    ]
    operands = counter, *map(_flat, carried), *map(_flat, initial), *following
    whole = Node(Kind.LOOP, 0, operands).shaped(0)
    return [_like(x, Kind.RESULT, (whole,), n) for n, x in enumerate(initial)]


def position_of(index: Tensor) -> Position:
    """For one whole number. If it moves evenly with a counter, the core need not read it."""
    steps, leaves, pending = set(), set(), [index.node]
    while pending:
        node = pending.pop()
        if node.op not in ELEMENTWISE or node.size > 1:
            leaves.add(node)
        elif node not in steps:
            steps.add(node)
            pending += (x.node for x in node.operands)
    varying = [node for node in leaves if node.op is not Kind.CONSTANT]
    if len(varying) != 1 or (counter := varying[0]).op is not Kind.COUNTER:
        return Position(index)
    turns = {counter: counter.operands[0]}  # Each step's value in all turns, by constant folding.
    for node in in_order([index], leaves):
        if node in steps:
            operands = (turns.get(x.node, x) for x in node.operands)
            turns[node] = elementwise(node.op, *operands, dtype=node.dtype)
    places = np.asarray(known(turns[index.node]), np.int64)
    start, strides = int(places[0]), np.unique(np.diff(places))
    if not strides.any():
        return Position(constant(start))
    if strides.size > 1:
        return Position(index)
    return Position(counter.shaped(), start, int(strides[0]))


def slice_at(x: Tensor, axis: int, position: Position, size: int) -> Tensor:
    """`size` items of an axis, from `position`. It moves nothing."""
    if (start := _known_start(position)) is not None:
        return x.slice(axis, start, size)
    x = x if len(x.axes[axis]) < 2 else x.copy()
    shift = _shift(x, axis, position, size)
    left = x.node.size - shift.first - max(0, shift.step * (shift.limit - 1))
    operands = x.node.flat, _readable(position.index)
    node = Node(Kind.OFFSET, left, operands, x.node.dtype, shift)
    return replace(x.slice(axis, 0, size), node=node)


def update_at(x: Tensor, values: Tensor, positions: Mapping[int, Position]) -> Tensor:
    """`x` with `values` from these positions of some axes, and from 0 of the others.

    If nothing reads `x` afterwards, and the program owns it, only `values` are written.
    """
    if not values.size:
        return x
    if values.shape == x.shape:
        return values
    place, indices, shifts = placeholder(x.shape), [], []
    for axis, size in enumerate(values.shape):
        start = _known_start(positions[axis]) if axis in positions else 0
        if start is None:
            indices.append(_readable(positions[axis].index))
            shifts.append(_shift(place, axis, positions[axis], size))
        place = place.slice(axis, start or 0, size)
    return overwritten(x, place, values, indices, shifts)


def overwritten(
    x: Tensor,
    place: Tensor,
    values: Tensor,
    indices: Sequence[Tensor] = (),
    shifts: Sequence[Shift] = (),
) -> Tensor:
    """`x` with `values` at `place`, a view of any row-major tensor of its shape."""
    values = (to_bf16 if x.node.bf16 else to_fp32)(values)
    base = _flat(x)  # Nodes run in the order in which they are made.
    single = assemble(x.size, [(place, values)])
    update = Update(single.value[0], tuple(shifts))
    return _like(x, Kind.UPDATE, (base, *single.operands, *indices), update)


def _like(x: Tensor, kind: Kind, operands: tuple[Tensor, ...], value: object = None) -> Tensor:
    return Node(kind, math.prod(x.shape), operands, x.node.dtype, value).shaped(*x.shape)


def _flat(x: Tensor) -> Tensor:
    node = (x if x.is_buffer else x.copy()).node
    return node.flat


def _readable(index: Tensor) -> Tensor:
    index = index.reshape(())
    return index if is_readable(index) else elementwise(Kind.COPY, index)


def _known_start(position: Position) -> int | None:
    index = known(position.index)
    return None if index is None else position.start + position.step * int(index.item())


def _shift(x: Tensor, axis: int, position: Position, size: int) -> Shift:
    index, start, step = position.index, position.start, position.step
    room = x.shape[axis] - size
    count = (room - start if step > 0 else start) // abs(step) + 1
    if not 0 <= start <= room or (index.node.op is Kind.COUNTER and index.node.value > count):
        raise ValueError(f"{size} items from there are outside an axis of {x.shape[axis]}")
    # An axis of one item has no stride, but the core checks only an index that moves something.
    stride = x.axes[axis][0].stride if x.axes[axis] else int(index.node.op is not Kind.COUNTER)
    count = index.node.value if index.node.op is Kind.COUNTER else count
    return Shift(start * stride, step * stride, count)
