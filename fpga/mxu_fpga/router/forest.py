"""The trees of all nets, and one pass over them that routes anew what has to move."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mxu.support.native import inlined, native
from mxu_fpga.placer.die import Flags, Integers, Reals
from mxu_fpga.router.fabric import Fabric
from mxu_fpga.router.nets import Nets
from mxu_fpga.router.search import NODE, NONE, Goal, Search, Tree, add, arrival, connect

_LONGEST_BRANCH = 2000


class Forest(NamedTuple):
    """A routing: each net's tree of wires, one after another in `nodes`."""

    nodes: NDArray[Any]
    span: Integers
    """For each net, its root and the end of its tree."""
    leaf: Integers
    """For each sink, its node, or `NONE`."""

    @property
    def delays(self) -> Reals:
        """From its net's source to each sink."""
        return self.nodes["arrival"][self.leaf].astype(float)


def empty(nets: Nets) -> Forest:
    span = np.zeros((len(nets.source), 2), np.int32)
    return Forest(np.zeros(0, NODE), span, np.full(len(nets.sink), NONE, np.int32))


def regrown(
    fabric: Fabric,
    search: Search,
    nets: Nets,
    old: Forest,
    order: Integers,
    urgency: Reals,
    unwanted: Flags,
    pressure: float,
) -> Forest:
    """Route the sinks that are `unwanted`, and those whose way is shared with another net."""
    room = len(old.nodes) + 64 * len(nets.sink) + _LONGEST_BRANCH
    new = Forest(np.empty(room, NODE), np.empty_like(old.span), np.empty_like(old.leaf))
    used = _regrow(fabric, search, nets, old, new, order, urgency, unwanted, pressure)
    return new._replace(nodes=new.nodes[:used].copy())


@native
def _regrow(
    fabric: Fabric,
    search: Search,
    nets: Nets,
    old: Forest,
    new: Forest,
    order: Integers,
    urgency: Reals,
    unwanted: Flags,
    pressure: float,
) -> int:
    moved, end = np.zeros(len(old.nodes), np.int32), 0
    for net in order:
        root, first, last = end, nets.first[net], nets.first[net + 1]
        end, missing = _keep(fabric, nets, old, new, net, unwanted, moved, root)
        if missing:
            for sink in first + np.argsort(-urgency[first:last]):
                if new.leaf[sink] == NONE and end + _LONGEST_BRANCH <= len(new.nodes):
                    goal = Goal(nets.sink[sink], nets.straying[sink], urgency[sink], pressure)
                    new.leaf[sink], end = connect(fabric, search, Tree(new.nodes, root, end), goal)
        for node in range(root, end):
            new.nodes[node]["arrival"] = arrival(fabric, new.nodes, node)
        new.span[net, 0], new.span[net, 1] = root, end
    return end


@inlined
def _keep(
    fabric: Fabric,
    nets: Nets,
    old: Forest,
    new: Forest,
    net: int,
    unwanted: Flags,
    moved: Integers,
    end: int,
) -> tuple[int, int]:
    """Copy the part of a tree that may stay. Returns its end, and how many sinks it lacks."""
    shared, free, kept = 0, 1, 2  # What `moved` says of a node, until it says where the node went.
    root, stop, missing = old.span[net, 0], old.span[net, 1], 0
    for n in range(root, stop):
        wire, parent = fabric.wires[old.nodes[n]["wire"]], old.nodes[n]["parent"]
        wire["users"] -= 1
        moved[n] = shared if wire["users"] or (n > root and moved[parent] == shared) else free
    for sink in range(nets.first[net], nets.first[net + 1]):
        node = old.leaf[sink]
        stays = node != NONE and moved[node] != shared and not unwanted[sink]
        new.leaf[sink] = node if stays else NONE
        missing += not stays
        while stays and node != NONE and moved[node] != kept:
            moved[node], node = kept, old.nodes[node]["parent"]

    first = add(fabric, new.nodes, end, nets.source[net], NONE, 0)
    end += 1
    for n in range(root, stop):
        if n == root:
            moved[n] = first
        elif moved[n] == kept:
            was = old.nodes[n]
            moved[n] = add(fabric, new.nodes, end, was["wire"], moved[was["parent"]], was["timing"])
            end += 1
    for sink in range(nets.first[net], nets.first[net + 1]):
        if new.leaf[sink] != NONE:
            new.leaf[sink] = moved[new.leaf[sink]]
    return end, missing
