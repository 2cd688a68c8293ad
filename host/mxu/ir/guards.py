"""The device holds integers as floats. This pass has it check that none ever loses its value.

A front end marks each integer result with a named COPY to its dtype. The pass follows the range of
every node, and computes a flag for each such COPY that it cannot show to be exact.
"""

import functools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from mxu.ir.arithmetic import absolute, less_equal, minimum, reduce_max, reduce_sum, scalar
from mxu.ir.primitives import constant, known, to_fp32
from mxu.ir.reductions import reduce_min
from mxu.ir.rewriting import like, rewritten, uses_of
from mxu.ir.scopes import scopes_of
from mxu.ir.tensor import BOOL, INTEGERS, DType, Kind, Node, Tensor, in_order
from mxu.spec.formats import BFLOAT16, EXACT_INTEGERS

LARGEST_INTEGER = EXACT_INTEGERS - 1
"""A result up to this was not rounded. 2**24 itself may have been, from one more."""
Range = tuple[float, float]

_ANY = -math.inf, math.inf
_CHOOSING = {Kind.COPY, Kind.ASSEMBLE, Kind.MIN, Kind.MAX, Kind.ROW_MAX, Kind.OFFSET}
_SUMMING = {Kind.ADD, Kind.ROW_SUM, Kind.COPY, Kind.ASSEMBLE, Kind.SELECT}
_ARITHMETIC = {Kind.ADD: np.add, Kind.SUBTRACT: np.subtract, Kind.MULTIPLY: np.multiply}


class Guards(NamedTuple):
    """What it takes to check a graph's integers.

    Attributes:
        flags: At most one more output, which is 0 if an integer went wrong.
        names: The operators that it watches.
        inputs: The integer inputs that the device computes with. The host must check those.
    """

    flags: list[Tensor]
    names: list[str]
    inputs: set[Node]


def exact_range(dtype: DType) -> Range:
    return max(np.iinfo(dtype).min, -LARGEST_INTEGER), min(np.iinfo(dtype).max, LARGEST_INTEGER)


def guarded(outputs: Sequence[Tensor]) -> tuple[list[Tensor], Guards]:
    """The same outputs, without the conversions that change no bit, and their guards."""
    nodes = in_order(outputs)
    if not any(node.dtype in INTEGERS for node in nodes if node.op is not Kind.CONSTANT):
        return list(outputs), Guards([], [], set())
    uses, scopes, ranges = uses_of(nodes), scopes_of(nodes), _ranges_of(nodes)
    flags: dict[Node | None, list[Tensor]] = defaultdict(list)  # For each loop's counter.
    names: dict[str, None] = {}
    made: dict[Node, Node] = {}

    def enters_device(node: Node) -> bool:
        """A cast to a float may round."""
        users = (user for user, _ in uses[node] if user.op is not Kind.HOST)
        computing = any(user.dtype in INTEGERS or not _is_cast(user) for user in users)
        return computing and node.dtype in INTEGERS and np.iinfo(node.dtype).max > LARGEST_INTEGER

    def rule(node: Node, operands: tuple[Tensor, ...]) -> Node:
        return made.setdefault(node, watched(node, operands))

    def watched(node: Node, operands: tuple[Tensor, ...]) -> Node:
        if node.op is Kind.LOOP and (inside := flags[node.operands[0].node]):
            loop, flag = _carrying(operands, functools.reduce(minimum, inside))
            flags[scopes[node]].append(flag)
            return loop
        new, source = like(node, operands), operands[0]
        if node.op is Kind.HOST and enters_device(node):
            names[node.value.call.name] = None
            flags[None].append(_within(new.flat, exact_range(node.dtype)))
        if not _is_cast(node):
            return new
        if node.dtype in INTEGERS and _may_overflow(node, ranges):
            names[node.value] = None
            flags[scopes[node]].append(_within(source, exact_range(node.dtype)))
            sums = _partial_sums(node.operands[0], made)
            flags[scopes[node]] += (_within(x, (-LARGEST_INTEGER, LARGEST_INTEGER)) for x in sums)
        return source.node if source.is_buffer and source.node.bf16 == node.bf16 else new

    results = rewritten(outputs, (), rule)
    flag = [functools.reduce(minimum, flags[None])] if flags[None] else []
    inputs = {node for node in nodes if node.op is Kind.INPUT and enters_device(node)}
    return results, Guards(flag, list(names), inputs)


def needs_guard(node: Node) -> bool:
    """Whether it is an integer result whose range `guarded` will not be able to bound."""
    if not _is_cast(node) or node.dtype not in INTEGERS:
        return False
    return _may_overflow(node, _ranges_of(in_order(node.operands)))


def _may_overflow(cast: Node, ranges: Mapping[Node, Range]) -> bool:
    (low, high), limits = _range(cast.operands[0], ranges), np.iinfo(cast.dtype)
    return not limits.min <= low <= high <= limits.max


def _is_cast(node: Node) -> bool:
    return node.op is Kind.COPY and node.value is not None


def _within(x: Tensor, limits: Range) -> Tensor:
    low, high = reduce_min(x, range(x.ndim)), reduce_max(x, range(x.ndim))
    return minimum(less_equal(limits[0], low), less_equal(high, limits[1])).reshape(())


def _partial_sums(total: Tensor, made: Mapping[Node, Node]) -> Iterator[Tensor]:
    """Bounds on those that led to `total`. Terms that cancel could hide one that was too large."""
    pending, seen = [total.node], {total.node}
    while pending:
        node = pending.pop()
        if node.op is Kind.ROW_SUM:
            yield reduce_sum(absolute(made[node].operands[0]), [1])
        elif node.op is Kind.ADD and node is not total.node and scalar(node.operands[1]) != 0:
            yield made[node].shaped(node.size)
        if node.op in _SUMMING and not _is_cast(node):
            terms = dict.fromkeys(x.node for x in node.operands if x.node not in seen)
            pending += terms
            seen.update(terms)


def _carrying(operands: tuple[Tensor, ...], flag: Tensor) -> tuple[Node, Tensor]:
    """A loop that also carries whether `flag` has been set in every turn, and that result."""
    counter, *rest = operands
    count, so_far = len(rest) // 3, Node(Kind.CARRIED, 1, (counter,)).shaped(1)
    added = so_far, constant([1.0]), minimum(so_far, to_fp32(flag))
    parts = (x for n, last in enumerate(added) for x in (*rest[n * count :][:count], last))
    loop = Node(Kind.LOOP, 0, (counter, *parts))
    return loop, Node(Kind.RESULT, 1, (loop.shaped(0),), value=count).shaped()


def _ranges_of(nodes: Sequence[Node]) -> dict[Node, Range]:
    """Of all but constants, which `_range` looks through only if they are needed."""
    ranges: dict[Node, Range] = {}
    for node in nodes:
        if node.op is not Kind.CONSTANT:
            ranges[node] = _range_of(node, ranges)
    return ranges


def _range(x: Tensor, ranges: Mapping[Node, Range]) -> Range:
    if x.node in ranges:
        return ranges[x.node]
    values = known(x.node.flat)
    assert values is not None
    return (float(values.min()), float(values.max())) if values.size else _ANY


def _range_of(node: Node, ranges: Mapping[Node, Range]) -> Range:
    """It holds once the guards have passed. A result that may have been rounded has any value."""
    low, high = _ANY
    if node.dtype in (BOOL, BFLOAT16):
        return (0, 1) if node.dtype == BOOL else _ANY
    if node.op is Kind.COUNTER:
        return 0, node.value - 1
    if node.op in _CHOOSING or node.op is Kind.SELECT:
        skips_second = node.op in (Kind.SELECT, Kind.OFFSET)  # A condition, or an index.
        chosen = node.operands[::2] if skips_second else node.operands
        ends = np.array([_range(x, ranges) for x in chosen] or [_ANY])
        low, high = ends.min(), ends.max()
    elif node.op in _ARITHMETIC:
        a, b = (_range(x, ranges) for x in node.operands)
        with np.errstate(all="ignore"):
            ends = _ARITHMETIC[node.op].outer(np.array(a, float), np.array(b, float))
        keeps_size = b == ((-1, -1) if node.op is Kind.MULTIPLY else (0, 0))
        if keeps_size or np.abs(ends).max() <= LARGEST_INTEGER:
            low, high = ends.min(), ends.max()
    limits = np.iinfo(node.dtype) if node.dtype in INTEGERS else None
    if limits and not limits.min <= low <= high <= limits.max:
        return exact_range(node.dtype) if _is_cast(node) else (limits.min, limits.max)
    return (low, high) if low <= high else _ANY
