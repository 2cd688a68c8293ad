"""Starting each step's loads before the step ahead of it is issued.

The sequencer is never more than a queue's depth ahead of a unit. So a load that stands behind a
long run of computing starts only as that run ends, and a slow memory has idled until then.
"""

from collections.abc import Collection, Mapping
from itertools import groupby
from typing import NamedTuple

from mxu.compiler.code import Code, ForLoop, Item, leaves, repeated, with_values
from mxu.compiler.scratchpad import Ring
from mxu.ir.affine import Offset
from mxu.spec.isa.instructions import Load, Set


class _Stages(NamedTuple):
    """Code in three parts: the first step's loads, all between, and the last step's other work."""

    loads: Code
    between: Code
    work: Code


def prefetched(code: Code, rings: Collection[Ring]) -> Code:
    """Only the loads into `rings` move, and no step may store what the next one loads."""
    turning = {int(ring.cursor): ring for ring in rings if ring.slots > 1}
    loads, between, work = _staged(code, turning)
    return loads + between + work


def _staged(code: Code, rings: Mapping[int, Ring]) -> _Stages:
    def kinds(item: Item) -> set[bool]:
        return {_fills(leaf, rings) for leaf in leaves([item])}

    parts: list[_Stages] = []
    for kind, items in groupby(code, kinds):
        run = list(items)
        if len(kind) > 1:
            parts += (_staged_loop(loop, rings) for loop in run if isinstance(loop, ForLoop))
        else:
            parts.append(_Stages(run, [], []) if True in kind else _Stages([], [], run))

    # From the end back, each part is joined to all that is later. Loads pass only one step's work.
    later = _Stages([], [], [])
    for part in reversed(parts):
        if not part.between and not part.work:
            later = later._replace(loads=part.loads + later.loads)
        elif not later.loads and not later.between:
            later = part._replace(work=part.work + later.work)
        else:
            between = part.between + _overtaken(part.work, later.loads, rings) + later.between
            later = _Stages(part.loads, between, later.work)
    return later


def _staged_loop(loop: ForLoop, rings: Mapping[int, Ring]) -> _Stages:
    (loads, between, work), last = _staged(loop.body, rings), loop.counter.count - 1

    def at(code: Code, turn: Offset) -> Code:
        return with_values(code, {loop.counter: turn})

    def rotated(turn: Offset) -> Code:
        return at(between, turn) + _overtaken(at(work, turn), at(loads, turn + 1), rings)

    return _Stages(at(loads, 0), repeated(last, rotated) + at(between, last), at(work, last))


def _overtaken(work: Code, loads: Code, rings: Mapping[int, Ring]) -> Code:
    """The rings that `loads` turn go back for `work`, and then on again."""
    turned = [rings[x.register] for x in loads if isinstance(x, Set)] if work else []
    back = [x for ring in turned for x in ring.advance(-1)]
    on = [x for ring in turned for x in ring.advance()]
    return [*loads, *back, *work, *on]


def _fills(leaf: Item, rings: Mapping[int, Ring]) -> bool:
    if isinstance(leaf, Set):
        return leaf.register in rings
    load = getattr(leaf, "instruction", None)
    return isinstance(load, Load) and load.scratchpad.register in rings
