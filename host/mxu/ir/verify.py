"""Checking that a graph is well formed. It may have come from a file, so nothing is trusted.

The time and memory that this takes follow the number of nodes, and not their sizes.
"""

import math
import secrets
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain

import numpy as np

from mxu.ir.layout import Axis, Factor, length
from mxu.ir.routes import Exchange
from mxu.ir.scopes import carries_of, is_readable, pieces_of, positions_of
from mxu.ir.tensor import (
    BOOL,
    COMPARISONS,
    DTYPES,
    ELEMENTWISE,
    REDUCTIONS,
    HostResult,
    Kind,
    Node,
    Place,
    Shift,
    Tensor,
    Update,
    in_order,
)
from mxu.spec.formats import FP32
from mxu.spec.isa.instructions import MOST_TURNS
from mxu.spec.operands import MAX_ELEMENTS
from mxu.support.errors import InputError

_MOST_NUMBERS = 1 << 48  # Far past any memory. Placement refuses the rest, and says what they need.
MOST_AXES = 63  # numpy's limit, less the one that `strided` adds.
_DEEPEST_LOOP = 32
_PRIME = 2**127 - 1


def verify(inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
    """Raise an `InputError` unless the compiler and the evaluator can take this graph."""
    given = {x.node for x in inputs}
    _require(len(given) == len(inputs), "an input is listed twice")
    nodes = in_order([*inputs, *outputs])
    for n, node in enumerate(nodes):
        try:
            _require((node.op is Kind.INPUT) == (node in given), "an input is not listed")
            _require(node.dtype in DTYPES, "a dtype is unknown")
            _require(_are_counts(node.size), f"a size is out of range: {node.size:,} numbers")
            for x in node.operands:
                _require(x.node.number < node.number, "a node comes before its operand")
                _require((x.node.op is Kind.LOOP) == (node.op is Kind.RESULT), "a loop is misread")
                _check_view(x, on_host=node.op is Kind.HOST)
            _require(_suits_its_kind(node), "a node's operands, dtype or value do not suit it")
            _check_places(node)
        except InputError as error:
            raise InputError(f"{error} (node {n}, {node.op.name.lower()})") from None
    for x in *inputs, *outputs:
        _check_view(x, on_host=x.node.op in (Kind.CONSTANT, Kind.HOST))
        _require(x.node.op is not Kind.LOOP, "an output is a whole loop")
    _require(all(x.is_whole for x in inputs), "an input is only part of its node")
    uses = Counter(x.node for x in chain(outputs, *(node.operands for node in nodes)))
    pieces = (x.node for node in nodes for x, *_ in pieces_of(node))
    _require(all(uses[piece] == 1 for piece in pieces), "a piece has a second use")
    _check_loops(nodes, outputs)


def _check_view(x: Tensor, on_host: bool) -> None:
    """What the host reads it also copies, so there a broadcast counts in full."""
    factors = list(chain(*x.axes))
    _require(max(x.ndim, len(factors)) <= MOST_AXES, "a view has too many axes")
    _require(is_within(x.offset, factors, x.node.size), "a view reaches outside its node")
    most = max(x.node.size, MAX_ELEMENTS) if on_host else _MOST_NUMBERS
    _require(math.prod(filter(None, x.shape)) <= most, "a view is too large")


def _suits_its_kind(node: Node) -> bool:
    op, operands, value, flat = node.op, node.operands, node.value, (node.size,)
    shapes = [x.shape for x in operands]
    if op is Kind.COPY:
        return shapes == [flat] and isinstance(value, str | None)
    if op in ELEMENTWISE:
        dtype = BOOL if op in COMPARISONS else FP32
        return shapes == [flat] * ELEMENTWISE[op] and node.dtype == dtype and value is None
    if op in REDUCTIONS:
        is_matrix = (
            list(map(len, shapes)) == [2] and 0 < shapes[0][0] == node.size < operands[0].size
        )
        return is_matrix and node.dtype == FP32 and value is None
    match op, operands:
        case Kind.INPUT, ():
            return value is None
        case Kind.CONSTANT, ():
            is_flat = isinstance(value, np.ndarray) and value.shape == flat
            return is_flat and value.dtype.kind not in "OSUMm"
        case Kind.HOST, _:
            return isinstance(value, HostResult) and _are_counts(value.position)
        case Kind.MATMUL, (a, w, *initial) if a.ndim == w.ndim == 3:
            (batch, m, k), n = a.shape, w.shape[2]
            agree = shapes[1:] == [(batch, k, n), (batch, m, n)][: 1 + len(initial)]
            in_items = value is None or (_are_counts(value) and value > 0 and k % value == 0)
            typed = a.node.bf16 and w.node.bf16 and not any(c.node.bf16 for c in initial)
            fills = a.size > 0 and 0 < node.size == batch * m * n
            return agree and in_items and typed and fills and node.dtype == FP32
        case Kind.ASSEMBLE, _ if type(value) is tuple and len(value) == len(operands):
            return all(isinstance(place, Place) for place in value)
        case Kind.EXCHANGE, (x,) if isinstance(value, Exchange):
            in_a_run = x.ndim == 1 and all(factor.stride == 1 for factor in x.factors)
            return in_a_run and x.node.bf16 == node.bf16 and value.fits(x.size, node.size)
        case Kind.OFFSET, (x, _) if isinstance(value, Shift):
            return _is_all_of(x) and x.node.bf16 == node.bf16 and shapes[1] == ()
        case Kind.UPDATE, (x, piece, *_) if isinstance(value, Update):
            has_indices = shapes[2:] == [()] * len(value.shifts)
            in_turn = x.node.number < piece.node.number  # It may be copied just before that.
            return _are_alike(node, x.node) and _is_buffer(x) and has_indices and in_turn
        case Kind.COUNTER, (x, *last) if x.node.op is Kind.CONSTANT and _is_all_of(x):
            ends_early = shapes[1:] == [()] and is_readable(last[0]) and 1 < x.size <= MOST_TURNS
            if last and not ends_early:
                return False
            counts = _are_counts(value) and 0 < value == x.size and node.size == 1 and not node.bf16
            return counts and not x.node.bf16 and np.array_equal(x.node.value, np.arange(value))
        case Kind.CARRIED, (counter,):
            return counter.node.op is Kind.COUNTER and value is None
        case Kind.LOOP, (counter, *rest) if len(rest) % 3 == 0 and all(map(_is_buffer, rest)):
            alike = all(_are_alike(*carry) for carry in carries_of(node))
            return counter.node.op is Kind.COUNTER and alike and not node.size and value is None
        case Kind.RESULT, (loop,) if _are_counts(value) and value < len(loop.node.operands) // 3:
            return _are_alike(node, carries_of(loop.node)[value].carried)
    return False


def _check_places(node: Node) -> None:
    """Whatever its indices are, a node's pieces and an offset's numbers stay inside."""
    lowest = highest = 0
    for index, first, step, limit in positions_of(node):
        whole = isinstance(step, int | np.integer) and _are_counts(first, abs(step), limit)
        _require(whole and limit > 0, "an index has no range")
        _require(index.node.op is not Kind.CONSTANT, "an index is a constant")
        _require(is_readable(index), "an index is not fp32, or lies where another says")
        is_early = all(index.node.number < x.node.number for x, *_ in pieces_of(node))
        _require(is_early, "an index comes after the piece that it moves")
        counts_past = index.node.op is Kind.COUNTER and index.node.value > limit
        _require(not counts_past, "a counter passes its index's range")
        lowest += first + min(0, step * (limit - 1))
        highest += first + max(0, step * (limit - 1))
    _require(lowest >= 0, "an index reaches outside a node")
    if node.op is Kind.OFFSET:
        _require(highest + node.size <= node.operands[0].size, "an index reaches outside a node")
    for piece, offset, factors in pieces_of(node):
        inside = len(factors) <= MOST_AXES and is_within(offset, factors, node.size - highest)
        _require(inside and all(f.stride for f in factors), "a piece reaches outside its node")
        is_copy = piece.node.op is Kind.COPY and piece.node.bf16 == node.bf16 and _is_all_of(piece)
        _require(is_copy and 0 < piece.size == length(factors), "a piece does not suit its place")
    if node.op is Kind.ASSEMBLE:
        _require(_cover(node.value, node.size), "the pieces do not cover their node once")


def _cover(places: Iterable[Place], size: int) -> bool:
    """They do just if x**n, summed over their numbers n, is the polynomial that the whole gives.

    So the two are compared at a random x, modulo a prime far larger than their degree.
    """
    x = 2 + secrets.randbelow(_PRIME - 2)

    def total(offset: int, factors: Axis) -> int:
        product = pow(x, offset, _PRIME)
        for count, stride in factors:  # Each is a geometric series.
            ratio = pow(x, stride, _PRIME)
            product *= (pow(ratio, count, _PRIME) - 1) * pow(ratio - 1, -1, _PRIME)
        return product % _PRIME

    return sum(total(*place) for place in places) % _PRIME == total(0, (Factor(size, 1),))


def _check_loops(nodes: Sequence[Node], outputs: Sequence[Tensor]) -> None:
    inside: dict[Node, frozenset[Node]] = {}  # The counters on which each node depends.
    carried: dict[Node, set[Node]] = {}  # For each counter whose loop is still open.
    for node in nodes:
        counters = frozenset[Node]().union(*(inside[x.node] for x in node.operands))
        _require(all(x in carried for x in counters), "a value is used after its loop")
        _require(len(counters) <= _DEEPEST_LOOP, "its loops are nested too deeply")
        _require(node.op is not Kind.HOST or not counters, "a loop calls the host")
        if node.op is Kind.COUNTER:
            counters, carried[node] = counters | {node}, set()
        elif node.op is Kind.CARRIED:
            carried[node.operands[0].node].add(node)
        elif node.op is Kind.LOOP:
            own, carries = node.operands[0].node, carries_of(node)
            listed = Counter(carry.carried for carry in carries)
            _require(listed == Counter(carried.pop(own)), "a loop does not list what it carries")
            counters -= {own}
            starts_outside = all(own not in inside[carry.initial] for carry in carries)
            nested = starts_outside and all(outer.number < own.number for outer in counters)
            _require(nested, "its loops are not nested")
        inside[node] = counters
    _require(not any(inside[x.node] for x in outputs), "a value is used after its loop")


def is_within(offset: int, factors: Sequence[Factor], size: int) -> bool:
    if not _are_counts(offset, *chain(*factors)):
        return False
    return not length(factors) or offset + sum((n - 1) * stride for n, stride in factors) < size


def _are_counts(*numbers: object) -> bool:
    return all(isinstance(n, int | np.integer) and 0 <= n <= _MOST_NUMBERS for n in numbers)


def _is_all_of(x: Tensor) -> bool:
    return x.ndim == 1 and x.is_whole


def _is_buffer(x: Tensor) -> bool:
    return x.ndim == 1 and x.is_buffer


def _are_alike(*nodes: Node) -> bool:
    return len({(node.size, node.bf16) for node in nodes}) == 1


def _require(condition: object, otherwise: str) -> None:
    if not condition:
        raise InputError(f"the graph is not valid: {otherwise}")
