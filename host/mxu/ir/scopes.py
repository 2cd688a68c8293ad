"""Which loop each node is in. A graph is flat: a loop's body is whatever depends on its counter."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

from mxu.ir.layout import Axis
from mxu.ir.tensor import Kind, Node, Tensor, in_order
from mxu.support.errors import InputError


class BadIndex(InputError):
    """Made from the index, and the size of its axis."""

    def __str__(self) -> str:
        index, size = self.args
        return f"index {index:.10g} is outside an axis of {size:,} items"


class Carry(NamedTuple):
    carried: Node
    initial: Node
    following: Node


def scopes_of(nodes: Sequence[Node], given: Collection[Node] = ()) -> dict[Node, Node | None]:
    """The counter of each node's innermost loop. A piece is where what it is a piece of is."""
    counters: dict[Node, frozenset[Node]] = {}
    for node in nodes:
        operands = () if node in given else node.operands
        found = frozenset[Node]().union(*(counters[x.node] for x in operands))
        if node.op is Kind.COUNTER:
            found |= {node}
        elif node.op is Kind.LOOP:
            found -= {node.operands[0].node}
        counters[node] = found
        counters |= {piece.node: found for piece, *_ in pieces_of(node) if node not in given}
    return {n: max(each, key=lambda x: x.number, default=None) for n, each in counters.items()}


def loops_call_host(outputs: Sequence[Tensor]) -> bool:
    scopes = scopes_of(in_order(outputs))
    return any(counter and node.op is Kind.HOST for node, counter in scopes.items())


def pieces_of(node: Node) -> list[tuple[Tensor, int, Axis]]:
    """The copies that fill a node, each with the offset and factors of its place."""
    if node.op is Kind.ASSEMBLE:
        return [(x, at, axis) for x, (at, axis) in zip(node.operands, node.value, strict=True)]
    if node.op is Kind.UPDATE:
        return [(node.operands[1], node.value.place.offset, node.value.place.factors)]
    return []


def pieces_among(nodes: Iterable[Node]) -> set[Node]:
    """The copies that fill any of these nodes."""
    return {piece.node for node in nodes for piece, *_ in pieces_of(node)}


def positions_of(node: Node) -> list[tuple[Tensor, int, int, int]]:
    """For each index that moves a node: it, the offset for 0, the step, and the indices' count."""
    if node.op not in (Kind.OFFSET, Kind.UPDATE):
        return []
    moves = node.value.shifts if node.op is Kind.UPDATE else [node.value]
    pairs = zip(node.operands[len(node.operands) - len(moves) :], moves, strict=True)
    return [(index, first, step, count) for index, (first, step, count) in pairs]


def carries_of(loop: Node) -> list[Carry]:
    nodes = [x.node for x in loop.operands[1:]]
    count = len(nodes) // len(Carry._fields)
    return [Carry(*nodes[n::count]) for n in range(count)]


def last_turn_of(counter: Node) -> Tensor | None:
    """Unless its loop takes all its turns."""
    return counter.operands[1] if len(counter.operands) > 1 else None


def is_readable(index: Tensor) -> bool:
    """Whether the core can fetch it: it is fp32, and no index but a counter says where it is."""
    node = index.node
    while node.op is Kind.OFFSET and node.operands[1].node.op is Kind.COUNTER:
        node = node.operands[0].node
    return node.op is not Kind.OFFSET and not node.bf16


def checked_index(index: Any, count: int) -> int:
    value = float(index.item())
    if not (0 <= value < count and value.is_integer()):
        raise BadIndex(value, count)
    return int(value)
