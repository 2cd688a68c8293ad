"""Moving look-ups from the host to the core, where their tables are worth the memory and the wait.

A front end makes every look-up with run-time indices a `Gather` for the host, so that one graph
suits any device. On the core it is a loop that copies a row in each turn. The bits are the same.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mxu.ir.indexing import from_start, is_gather, require_inside
from mxu.ir.loops import Position, loop, slice_at, update_at
from mxu.ir.primitives import constant, convert, known
from mxu.ir.rewriting import improved, uses_of
from mxu.ir.tensor import INTEGERS, Kind, Node, Tensor, in_order
from mxu.spec.formats import BFLOAT16, fp32_bits, to_fp32
from mxu.spec.isa.instructions import INDEX_BITS

_MOST_SHORT_ROWS, _SHORT_ROW = 1 << 12, 16  # A row costs a trip to memory, however short it is.
_SHARE_OF_WEIGHTS = 1 / 8  # By so much may a table lengthen the first call over a slow link,
_CALLS_TO_REPAY = 16  # unless the rows that so many calls would send are as large.
_FREE_BYTES = 1 << 12  # They take about as long as one more exchange.


class Tables(NamedTuple):
    """What decides where tables go, apart from the size of the memory.

    Attributes:
        allowed: If not, all look-ups stay on the host.
        slow_link: What is sent to the device keeps the caller waiting.
        resident: The numbers of the inputs that are on the device already.
        results_stay: Results go to the device even if the host computes them.
    """

    allowed: bool = True
    slow_link: bool = False
    resident: frozenset[int] = frozenset()
    results_stay: bool = False


class LookUp(NamedTuple):
    """A `Gather` node, its table as the device would hold it, and the bytes that this adds."""

    node: Node
    table: Tensor
    added_bytes: int


def worthwhile(
    inputs: Sequence[Tensor], outputs: Sequence[Tensor], tables: Tables, memory_bytes: int
) -> list[LookUp]:
    """The look-ups whose tables fit beside the weights, the smallest first."""
    nodes = in_order(outputs)
    gathers = list(filter(is_gather, nodes))
    if not (gathers and tables.allowed):
        return []
    uses, wanted = uses_of(nodes), {y.node for y in outputs}
    resident = {x.node for n, x in enumerate(inputs) if n in tables.resident}
    read = {x.node for node in nodes if node.op is not Kind.HOST for x in node.operands}
    weights = sum(_bytes(node) for node in read if node.op is Kind.CONSTANT)

    def look_up(node: Node) -> LookUp | None:
        table, users = node.operands[0], [user for user, _ in uses[node]]
        returned = node in wanted and not tables.results_stay
        returned |= any(user.op is Kind.HOST for user in users)
        if table.node.op is Kind.CONSTANT:
            rounded = node not in wanted and all(x.rounds_to_bf16 for x in users)
            if not (held := _held(table.node, exact=returned, rounded=rounded)):
                return None
            held = table.node if table.node in read else held
            table, repaid = replace(table, node=held), _CALLS_TO_REPAY * _bytes(node)
            most = max(_SHARE_OF_WEIGHTS * weights, repaid)
        elif table.node.op in (Kind.INPUT, Kind.HOST) and table.node not in resident:
            if returned or (table.node.dtype in INTEGERS and not table.node.bf16):
                return None  # The device might not hold these exactly.
            most = _bytes(node)  # It would be sent for every call.
        else:
            return LookUp(node, table, 0)
        added = 0 if table.node in read else _bytes(table.node)
        too_slow = tables.slow_link and added > max(most, _FREE_BYTES)
        return None if too_slow else LookUp(node, table, added)

    found = [x for node in gathers if _suits_the_core(node) and (x := look_up(node))]
    found.sort(key=lambda x: x.added_bytes)
    held = {x.node.operands[0].node: x for x in found}  # Look-ups may share a table.
    while found and weights + sum(x.added_bytes for x in held.values()) > memory_bytes:
        held.pop(found.pop().node.operands[0].node, None)
    return found


def on_core(outputs: Sequence[Tensor], look_ups: Collection[LookUp]) -> list[Tensor]:
    tables = {x.node: x.table for x in look_ups}

    def copied(node: Node) -> Node | None:
        if node not in tables:
            return None
        rows = _rows(tables[node], node.operands[1:], wraps=node.value.call.wraps)
        return convert(rows.reshape((node.size,)), node.dtype).node

    return improved(outputs, copied) if tables else list(outputs)


def _rows(table: Tensor, indices: Sequence[Tensor], *, wraps: bool) -> Tensor:
    outer = np.broadcast_shapes(*(index.shape for index in indices))
    count, moving = math.prod(outer), {}
    for axis, index in enumerate(indices):
        size, values = table.shape[axis], known(index)
        if values is not None:
            require_inside(values, size, wraps=wraps)
        if values is not None and values.min() == values.max():
            table = table.slice(axis, int(values.flat[0]) % size, 1)
            continue
        if wraps:
            index = from_start(index, size)
        moving[axis] = index.broadcast_to(outer).reshape((count,))
    if any(not factor.stride for axis in moving for factor in table.axes[axis]):
        table = table.copy()  # The core checks only an index that moves an address.
    items = table.shape[len(indices) :]

    def turn(counter: Tensor, carried: list[Tensor]) -> list[Tensor]:
        row = table
        for axis, index in moving.items():
            row = slice_at(row, axis, Position(slice_at(index, 0, Position(counter), 1)), 1)
        return [update_at(carried[0], row.reshape((1, *items)), {0: Position(counter)})]

    blank = constant(np.zeros((), table.node.dtype)).broadcast_to((count, *items))
    return loop(count, [blank], turn)[0]


def _suits_the_core(node: Node) -> bool:
    table, *indices = node.operands
    items = math.prod(table.shape[len(indices) :])
    addressable = table.size and max(table.shape[: len(indices)]) < 1 << INDEX_BITS
    few = node.size <= _MOST_SHORT_ROWS * items
    return bool(node.size and addressable) and (few or items >= _SHORT_ROW)


def _held(table: Node, *, exact: bool, rounded: bool) -> Node | None:
    """A constant in the narrowest format that gives the same rows, if any does.

    Args:
        exact: The rows go back to the host, which would have had them in their own dtype.
        rounded: They are only ever rounded to bf16.
    """
    values = to_fp32(table.value)
    with np.errstate(invalid="ignore"):
        must_be_exact = exact or table.dtype in INTEGERS
        if must_be_exact and not np.array_equal(values.astype(table.value.dtype), table.value):
            return None
    fits = not (fp32_bits(values) & 0xFFFF).any() and not np.isnan(values).any()
    if table.bf16 or not (fits or rounded):
        return table
    return constant(values.astype(BFLOAT16), shared=True).node


def _bytes(node: Node) -> int:
    return node.size * node.memory_dtype.itemsize
