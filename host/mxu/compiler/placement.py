"""Giving each node that a program loads or stores its place in memory."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

from mxu.compiler.code import Code, Op, leaves
from mxu.compiler.program import aligned
from mxu.ir.tensor import Kind, Node
from mxu.spec.formats import words_for
from mxu.support.free_list import FreeList

_UNBOUNDED = 1 << 62


class Location(NamedTuple):
    """A node's segment, and its address if the segments lie one after another from 0."""

    segment: int
    address: int


Places = Mapping[Node, Location]


class Placement(NamedTuple):
    places: Places
    constants: list[Node]
    workspace_words: int
    words: int


def place(code: Code, arguments: Sequence[Node]) -> Placement:
    """Constants come first, then a workspace that is reused as nodes die, then the `arguments`."""
    first: dict[Node, int] = {}
    last: dict[Node, int] = {}
    for time, item in enumerate(code):
        for op in leaves([item]):
            if isinstance(op, Op) and op.buffer:
                first.setdefault(op.buffer, time)
                last[op.buffer] = time
    inner = first.keys() - set(arguments)

    constants = [node for node in first if node in inner and node.op is Kind.CONSTANT]
    *starts, base = accumulate(map(_words, constants), initial=0)
    places = {node: Location(n, starts[n]) for n, node in enumerate(constants)}
    changes = defaultdict(list)  # By time. Nodes are born before those of the same time die.
    for node in (node for node in first if node in inner and node not in places):
        changes[first[node], False].append(node)
        changes[last[node], True].append(node)
    workspace, end = FreeList(base, _UNBOUNDED), base
    for node in (node for time in sorted(changes) for node in changes[time]):
        if node in places:
            workspace.give(places[node].address, _words(node))
        else:
            places[node] = Location(len(constants), workspace.take(_words(node)) or 0)
            end = max(end, places[node].address + _words(node))

    starts = list(accumulate(map(_words, arguments), initial=end))
    for n, node in enumerate(arguments):
        places[node] = Location(len(constants) + 1 + n, starts[n])
    return Placement(places, constants, end - base, starts[-1])


def _words(node: Node) -> int:
    return aligned(words_for(node.size, node.memory_dtype))
