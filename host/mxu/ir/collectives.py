"""A pod's collectives, as exchanges round its rings. `mxu.spec.collectives` gives their meaning.

One that spans several axes has a phase for each. Its numbers are shared among as many *colours*,
which take the axes in different orders, so that every link is busy in every phase.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mxu.ir.arithmetic import equal, where
from mxu.ir.primitives import concatenate, constant, pad, to_bf16, to_fp32
from mxu.ir.rewriting import like, rewritten, uses_of
from mxu.ir.rings import (
    all_gather_routes,
    all_to_all_routes,
    journey,
    port_of,
    reduce_scatter_routes,
    shortest_ways,
)
from mxu.ir.routes import Block, Exchange, Route
from mxu.ir.scopes import pieces_among
from mxu.ir.tensor import Kind, Node, Tensor, in_order, node_for
from mxu.spec.collectives import buckets, colours
from mxu.spec.formats import FP32
from mxu.spec.pod import Link


@dataclass(frozen=True)
class CoreGroup:
    """The cores that differ only along some `axes` of a torus, numbered row-major along those."""

    shape: tuple[int, ...]
    axes: tuple[int, ...]
    link: Link

    def __post_init__(self) -> None:
        object.__setattr__(self, "axes", tuple(n for n in self.axes if self.shape[n] > 1))

    @property
    def sizes(self) -> list[int]:
        return [self.shape[axis] for axis in self.axes]

    @property
    def count(self) -> int:
        return math.prod(self.sizes)

    def colours(self, width: int) -> list[tuple[list[int], slice]]:
        return [x for x in colours(self.shape, self.axes, width) if _width(x[1])]

    def exchange(self, routes: Sequence[Route], combine: Kind | None = None) -> Exchange:
        return Exchange(self.shape, self.link, tuple(x for x in routes if x.length), combine)


class Moves(NamedTuple):
    """Each move's `steps` along each axis. If they are `alike`, there is one, for all cores."""

    steps: tuple[tuple[int, ...], ...]
    alike: bool


def all_reduce(x: Tensor, group: CoreGroup, op: Kind = Kind.ADD) -> Tensor:
    """In fp32."""
    if not group.axes or not x.size:
        return to_fp32(x)
    batch, width = buckets(x.size, group.count)
    flat = pad(to_fp32(x).reshape([x.size]), [(0, batch * group.count * width - x.size)])
    totals = _gathered(_scattered(flat, group, width, op), group, width)
    return totals.slice(0, 0, x.size).reshape(x.shape)


def reduce_scatter(x: Tensor, group: CoreGroup, op: Kind = Kind.ADD) -> Tensor:
    """Of a block for each core along the first axis, which the result lacks. In fp32."""
    if not group.axes or not x.size:
        return to_fp32(x.slice(0, 0, 1).reshape(x.shape[1:]))
    width = x.size // group.count
    return _scattered(_by_colour(to_fp32(x), group), group, width, op).reshape(x.shape[1:])


def all_gather(x: Tensor, group: CoreGroup) -> Tensor:
    """The group's tensors, along a new first axis."""
    shape = group.count, *x.shape
    if not group.axes or not x.size:
        return x.broadcast_to(shape)
    return _by_core(_gathered(x.reshape([x.size]), group, x.size), group).reshape(shape)


def all_to_all(x: Tensor, group: CoreGroup) -> Tensor:
    """Of a block for each core along the first axis. The result has one from each."""
    if not group.axes or not x.size:
        return x
    flat, found = _by_colour(x, group), group.colours(x.size // group.count)
    for phase in range(len(group.axes)):
        routes, turned = list[Route](), []
        for order, columns in found:
            axis, start = group.axes[order[phase]], group.count * columns.start
            length = group.count * _width(columns) // group.shape[axis]
            routes += all_to_all_routes(axis, group.shape[axis], start, length)
        flat = _exchanged(flat, flat.size, group.exchange(routes))
        for order, columns in found:  # The next axis comes first, and after the last, the first.
            run = flat.slice(0, group.count * columns.start, group.count * _width(columns))
            count = group.sizes[order[phase]]
            blocks = run.reshape([count, group.count // count, _width(columns)])
            turned.append(blocks.transpose([1, 0, 2]).reshape([run.size]))
        flat = concatenate(turned, 0)
    return _by_core(flat, group).reshape(x.shape)


def moves_of(
    pairs: Sequence[tuple[int, int]], shape: tuple[int, ...]
) -> tuple[Moves, NDArray[Any]]:
    """The moves from each pair's first core to its second, and which of them each core takes.

    A core that is sent nothing takes -1.
    """
    numbers: dict[tuple[int, ...], int] = {}
    chosen = np.full(math.prod(shape), -1, np.int32)
    for source, target in pairs:
        steps = np.subtract(np.unravel_index(target, shape), np.unravel_index(source, shape))
        chosen[target] = numbers.setdefault(tuple(map(int, steps % shape)), len(numbers))
    return Moves(tuple(numbers), len(numbers) == 1 and not chosen.any()), chosen


def permute(x: Tensor, group: CoreGroup, moves: Moves, chosen: Tensor) -> Tensor:
    """All cores make every move, and each keeps the one that it has `chosen`."""
    if moves.alike:
        return _shifted(x, group, moves.steps[0])
    y = constant(np.float32(0)).broadcast_to(x.shape)
    for number, steps in enumerate(moves.steps):
        y = where(equal(chosen, number), _shifted(x, group, steps), y)
    return to_bf16(y) if x.node.bf16 else y


def _shifted(x: Tensor, group: CoreGroup, steps: Sequence[int]) -> Tensor:
    """Every core's tensor goes so many steps along each axis, by all the shortest ways."""
    ways = {
        axis: shortest_ways(step, count)
        for axis, (step, count) in enumerate(zip(steps, group.shape, strict=True))
        if step
    }
    if not ways or not x.size:
        return x
    axes, paths = list(ways), []
    for first in range(len(axes)):
        for choice in range(max(map(len, ways.values()))):
            legs = ((n, *ways[n][choice % len(ways[n])]) for n in axes[first:] + axes[:first])
            paths.append([port_of(axis, way) for axis, way, hops in legs for _ in range(hops)])
    routes = []
    for n, ports in enumerate(paths):
        start, end = (x.size * k // len(paths) for k in (n, n + 1))
        routes.append(Route(end - start, journey(Block(start), Block(start), ports)))
    return _exchanged(x, x.size, group.exchange(routes)).reshape(x.shape)


def rounded_before_sending(outputs: Sequence[Tensor]) -> list[Tensor]:
    """What is moved only to be rounded to bf16 is rounded first, which halves the links' work."""
    nodes, wanted = in_order(outputs), {x.node for x in outputs}
    uses, narrow = uses_of(nodes), set[Node]()
    for node in reversed(nodes):
        moves = node.op is Kind.EXCHANGE and not node.value.combine and node.dtype == FP32
        rounded = (x in narrow or x.rounds_to_bf16 for x, _ in uses[node])
        if moves and node not in wanted and all(rounded):
            narrow.add(node)
    if not narrow:
        return list(outputs)
    pieces = pieces_among(nodes)

    def rule(node: Node, operands: tuple[Tensor, ...]) -> Node:
        if node in narrow:
            return _exchanged(to_bf16(operands[0]), node.size, node.value).node
        is_done = node.operands[0].node in narrow and operands[0].is_whole and node not in pieces
        return operands[0].node if is_done else like(node, operands)

    return rewritten(outputs, (), rule)


def _scattered(flat: Tensor, group: CoreGroup, width: int, op: Kind) -> Tensor:
    """From each colour's blocks, one colour after another, to this core's `width` totals.

    `flat` may have several such runs, and then so has the result.
    """
    batch = flat.size // (group.count * width)
    sources = {columns.start: group.count * columns.start for _, columns in group.colours(width)}
    for phase in range(len(group.axes)):
        routes, size = list[Route](), 0
        for order, columns in group.colours(width):
            axis = group.axes[order[phase]]
            length = _width(columns) * math.prod(group.sizes[n] for n in order[phase + 1 :])
            routes += reduce_scatter_routes(
                axis, group.shape[axis], sources[columns.start], size, length
            )
            sources[columns.start] = size
            size += length
        flat = _exchanged(flat, batch * size, group.exchange(routes, op)._replace(batch=batch))
    return flat


def _gathered(flat: Tensor, group: CoreGroup, width: int) -> Tensor:
    """The way back from `_scattered`."""
    batch = flat.size // width
    sources = {columns.start: columns.start for _, columns in group.colours(width)}
    for phase in reversed(range(len(group.axes))):
        routes, size = list[Route](), 0
        for order, columns in group.colours(width):
            axis = group.axes[order[phase]]
            length = _width(columns) * math.prod(group.sizes[n] for n in order[phase + 1 :])
            routes += all_gather_routes(
                axis, group.shape[axis], sources[columns.start], size, length
            )
            sources[columns.start] = size
            size += length * group.shape[axis]
        flat = _exchanged(flat, batch * size, group.exchange(routes)._replace(batch=batch))
    return flat


def _by_colour(x: Tensor, group: CoreGroup) -> Tensor:
    """Flat, with each colour's columns of all blocks together, and its first axis outermost."""
    blocks = x.reshape([*group.sizes, x.size // group.count])
    runs = []
    for order, columns in group.colours(blocks.shape[-1]):
        run = blocks.slice(-1, columns.start, _width(columns)).transpose([*order, -1])
        runs.append(run.reshape([run.size]))
    return concatenate(runs, 0)


def _by_core(flat: Tensor, group: CoreGroup) -> Tensor:
    """The way back from `_by_colour`."""
    parts = []
    for order, columns in group.colours(flat.size // group.count):
        run = flat.slice(0, group.count * columns.start, group.count * _width(columns))
        blocks = run.reshape([*(group.sizes[n] for n in order), _width(columns)])
        parts.append(blocks.transpose([*map(order.index, range(len(order))), -1]))
    return concatenate(parts, len(group.axes))


def _width(columns: slice) -> int:
    return int(columns.stop - columns.start)


def _exchanged(x: Tensor, size: int, exchange: Exchange) -> Tensor:
    """It reads `x` in row-major order."""
    source = replace(x, axes=(x.factors,))
    is_plain = x.node.flat.is_buffer and not x.node.in_bytes
    if not is_plain or any(factor.stride != 1 for factor in x.factors):
        source = source.copy()
    return node_for(Kind.EXCHANGE, size, (source,), x.node.dtype, exchange).shaped(size)
