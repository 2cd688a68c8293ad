"""Passes make a new graph, and leave the old one as it was."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace

from mxu.ir.tensor import Node, Tensor, in_order, layer

Uses = Mapping[Node, Sequence[tuple[Node, Tensor]]]
Rule = Callable[[Node, tuple[Tensor, ...]], Node]
"""Makes what stands for a node, given what stands for its operands."""


def rewritten(outputs: Sequence[Tensor], given: Collection[Node], rule: Rule) -> list[Tensor]:
    """A new graph, with the same constants and the same `given` nodes."""
    new: dict[Node, Node] = {}
    for node in in_order(outputs, given):
        if node in given or not node.operands:
            new[node] = node
        else:
            with layer(node.layer):
                new[node] = rule(node, tuple(replace(x, node=new[x.node]) for x in node.operands))
    return [replace(x, node=new[x.node]) for x in outputs]


def improved(outputs: Sequence[Tensor], better: Callable[[Node], Node | None]) -> list[Tensor]:
    """A new graph. `better` may make, from the old graph's nodes, one that stands for another."""
    new: dict[Node, Node] = {}
    for old in in_order(outputs):
        with layer(old.layer):
            found = better(old) or old
        for node in in_order([found.flat], new):
            if node not in new:
                operands = tuple(replace(x, node=new[x.node]) for x in node.operands)
                new[node] = like(node, operands) if operands else node
        new[old] = new[found]
    return [replace(x, node=new[x.node]) for x in outputs]


def like(node: Node, operands: tuple[Tensor, ...]) -> Node:
    return Node(node.op, node.size, operands, node.dtype, node.value, node.layer)


def private_nodes(outputs: Sequence[Tensor]) -> Uses:
    """Those that have just one use, and are no output."""
    uses, wanted = uses_of(in_order(outputs)), {x.node for x in outputs}
    return {node: found for node, found in uses.items() if len(found) == 1 and node not in wanted}


def uses_of(nodes: Sequence[Node]) -> Uses:
    uses = defaultdict(list)
    for node in nodes:
        for operand in node.operands:
            uses[operand.node].append((node, operand))
    return uses
