"""Merging two loop nests into one, so that the array and the vector unit work side by side.

The sequencer runs only a queue's depth ahead, so the two must alternate every few instructions.
Each keeps its own order, and both get through their work at the same rate. Loops stay loops.
"""

from collections.abc import Callable
from itertools import accumulate
from typing import TypeGuard

from mxu.compiler.code import Code, ForLoop, Item, Op, Work, leaves, repeated, turns, work_of
from mxu.spec.isa.instructions import Send, Set
from mxu.spec.timing.costs import Timing

Weight = Callable[[Work], float]

_MATMULS_AT_ONCE = 2
_VECTORS_AT_ONCE = 5
_NEGLIGIBLE = 0.02  # Of a merge. Smaller pieces just follow one another, which bounds the code.
_MOST_COPIES = 4
_TRANSFER_DISCOUNT = 16  # So many cycles of a map's loads and stores weigh as one of its computing.
_STRETCH = 1.5  # Light work is spread over so many times its own length, and no further.


def array_weight(work: Work) -> float:
    return work.matrix


def vector_weight(work: Work) -> float:
    return work.vector + (work.load + work.store) / _TRANSFER_DISCOUNT + work.link


def interleaved(products: Code, vectors: Code, timing: Timing) -> Code:
    """Neither may depend on the other."""
    ours, theirs = work_of(products), work_of(vectors)
    if not vectors or not ours.matmuls:
        return vectors + products
    spare = max(ours.time(timing) - ours.vector, 1)
    share = max(_STRETCH * theirs.time(timing) / spare, 1 / ours.matmuls)
    share = max(share, 1) if theirs.link else share  # Each hop must wait for the one before.
    head, rest = split(products, share, array_weight, max(share / 4, 0.5 / ours.matmuls))
    return _merged(head, vectors, 1) + rest


def split(
    code: Code, share: float, weight: Weight, slack: float, *, whole_tiles: bool = False
) -> tuple[Code, Code]:
    """Cut after `share` of the weight, give or take `slack` of it if that leaves a turn whole."""
    total = weight(work_of(code))
    if share >= 1 - slack:
        return code, []
    return _cut(code, share * total, weight, slack * total, whole_tiles)


def until(code: Code, stops: Callable[[Op | Set], bool]) -> tuple[Code, Code]:
    """Cut before the first instruction that `stops`, or earlier."""
    for n, item in enumerate(code):
        if any(map(stops, leaves([item]))):
            if not isinstance(item, ForLoop) or item.counter.count == 1:
                return code[:n], code[n:]
            head, rest = until(turns(item, 0, 1), stops)
            return code[:n] + head, rest + turns(item, 1, item.counter.count - 1) + code[n + 1 :]
    return code, []


def _cut(
    code: Code, wanted: float, weight: Weight, slack: float, whole_tiles: bool
) -> tuple[Code, Code]:
    for n, item in enumerate(code):
        size = _weight_of(item, weight)
        if wanted <= slack and wanted <= size / 2:
            return code[:n], code[n:]
        if size <= wanted + slack:
            wanted -= size
            continue
        if not _can_open(item) or (whole_tiles and item.counter.count == 1):
            end = n + 1 if wanted > size / 2 else n
            return code[:end], code[end:]
        count = item.counter.count
        each = size / count
        if abs((nearest := round(wanted / each)) * each - wanted) <= slack and count > 1:
            head, rest = turns(item, 0, nearest), turns(item, nearest, count - nearest)
        else:
            before = int(wanted / each)
            head, rest = _cut(turns(item, before, 1), wanted % each, weight, slack, whole_tiles)
            head = turns(item, 0, before) + head
            rest += turns(item, before + 1, count - before - 1)
        return code[:n] + head, rest + code[n + 1 :]
    return code, []


def _merged(products: Code, vectors: Code, importance: float) -> Code:
    ours, theirs = work_of(products), work_of(vectors)
    few = theirs.vectors <= _VECTORS_AT_ONCE and theirs.load + theirs.store <= 2 * theirs.vector
    few &= not theirs.link
    most = 1 if ours.vectors else _MATMULS_AT_ONCE  # An epilogue must not wait, as it holds Y.
    if ours.matmuls <= most or few or not vectors or importance < _NEGLIGIBLE:
        return products + vectors
    sides, weights = [_opened(products), _opened(vectors)], (array_weight, vector_weight)
    if len(sides[1]) == 1 and not _can_open(sides[1][0]):
        return products + vectors
    if len(sides[0]) == len(sides[1]) == 1:
        (x,), (y,) = sides
        assert isinstance(x, ForLoop) and isinstance(y, ForLoop)
        return _zipped(x, y, importance)

    # Halve the side that has several items, and cut the other at the same time.
    side = int(len(sides[0]) == 1)
    code, other = sides[side], sides[1 - side]
    *times, total = accumulate(_weight_of(item, weights[side]) for item in code)
    end = 1 + min(range(len(times)), key=lambda n: abs(2 * times[n] - total))
    share, slack = times[end - 1] / total, max(_NEGLIGIBLE, 0.5 / ours.matmuls)
    halves = [(code[:end], code[end:]), split(other, share, weights[1 - side], slack)]
    (x_head, x_rest), (y_head, y_rest) = halves[side], halves[1 - side]
    head = _merged(x_head, y_head, importance * share)
    return head + _merged(x_rest, y_rest, importance * (1 - share))


def _zipped(x: ForLoop, y: ForLoop, importance: float) -> Code:
    """One loop whose every turn takes a few turns of each, and then what is left of them."""
    x_count, y_count = x.counter.count, y.counter.count
    fewer = min(x_count, y_count)

    def plan(copies: int) -> tuple[float, int, int, int]:
        x_step, y_step = (max(1, round(n * copies / fewer)) for n in (x_count, y_count))
        count = min(x_count // x_step, y_count // y_step)
        drift = abs(count * (x_step / x_count - y_step / y_count))
        return drift + _NEGLIGIBLE * copies, count, x_step, y_step

    _, count, x_step, y_step = min(map(plan, range(1, min(fewer // 2, _MOST_COPIES) + 1)))
    share = count * x_step / x_count
    together = repeated(
        count,
        lambda n: _merged(
            turns(x, n * x_step, x_step), turns(y, n * y_step, y_step), importance * share
        ),
    )
    x_rest = turns(x, count * x_step, x_count - count * x_step)
    y_rest = turns(y, count * y_step, y_count - count * y_step)
    return together + _merged(x_rest, y_rest, importance * (1 - share))


def _opened(code: Code) -> Code:
    while len(code) == 1 and _can_open(code[0]) and code[0].counter.count == 1:
        code = code[0].body
    return code


def _can_open(item: Item) -> TypeGuard[ForLoop]:
    """What came between a send and its receive might wait for the send, and the pod would hang."""
    first = item.body[0] if isinstance(item, ForLoop) and item.body else None
    return first is not None and not (isinstance(first, Op) and isinstance(first.instruction, Send))


def _weight_of(item: Item, weight: Weight) -> float:
    return 0 if isinstance(item, Set) else weight(item.work)
