"""What a graph means, in plain numpy. It folds constants, and compiled programs must equal it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mxu import golden
from mxu.ir.scopes import (
    carries_of,
    checked_index,
    last_turn_of,
    pieces_of,
    positions_of,
    scopes_of,
)
from mxu.ir.tensor import ELEMENTWISE, REDUCTIONS, Kind, Node, Tensor, in_order, strided
from mxu.spec import vector
from mxu.spec.config import Config
from mxu.spec.formats import Floats, to_bf16, to_fp32
from mxu.spec.isa.instructions import Operation
from mxu.support.integers import ceil_div
from mxu.support.steps import require_each

_FEWEST_CHANNELS = 16  # In a block. Shorter runs would waste the bus.

_RENAMED = {Kind.APPROXIMATE_RECIPROCAL: "RECIPROCAL", Kind.APPROXIMATE_RSQRT: "RSQRT"}
_NAMES = {op: _RENAMED.get(op, op.name) for op in Kind}
VECTOR_OPERATIONS = {
    op: Operation[name] for op, name in _NAMES.items() if name in Operation.__members__
}
"""The vector unit's operation that defines each kind's bits, and that the compiler uses for it."""
require_each(
    [*ELEMENTWISE, *REDUCTIONS],
    VECTOR_OPERATIONS,
    "add an Operation of that name to host/mxu/spec/isa/instructions.py",
)
require_each(
    VECTOR_OPERATIONS,
    {*ELEMENTWISE, *REDUCTIONS},
    "add it to ELEMENTWISE or REDUCTIONS in host/mxu/ir/tensor.py",
)


def evaluate(
    outputs: Sequence[Tensor], given: Mapping[Node, NDArray[Any]], config: Config
) -> list[Floats]:
    values = {node: numbers(node, np.ravel(x)) for node, x in given.items()}
    nodes = in_order(outputs, given)
    scopes, bodies = scopes_of(nodes, given), defaultdict(list)
    for node in nodes:
        if node not in given and node.op not in (Kind.COUNTER, Kind.CARRIED):
            bodies[scopes[node]].append(node)

    def run(body: Sequence[Node]) -> None:
        for node in body:
            if node.op is Kind.LOOP:
                counter, carries = node.operands[0].node, carries_of(node)
                values.update({x.carried: values[x.initial] for x in carries})
                turns = counter.value
                if last := last_turn_of(counter):
                    turns = checked_index(last.of(values[last.node]), turns) + 1
                for turn in range(turns):
                    values[counter] = np.array([turn], np.float32)
                    run(bodies[counter])
                    values.update({x.carried: values[x.following] for x in carries})
            elif node.op is Kind.RESULT:
                values[node] = values[carries_of(node.operands[0].node)[node.value].carried]
            else:
                values[node] = compute(node, [x.of(values[x.node]) for x in node.operands], config)

    run(bodies[None])
    return [output.of(values[output.node]) for output in outputs]


def in_summing_order(a: Any, w: Any, channels: int | None, config: Config) -> tuple[Any, Any]:
    """The operands of a MATMUL, as tensors or arrays, with K in the order in which it is summed.

    A convolution's K is its window's items, each with its `channels`. It is summed over the whole
    window for one block of channels after another, so that only a block need be on chip.
    """
    block = config.rows * ceil_div(_FEWEST_CHANNELS, config.rows)
    if not channels or channels % block:
        return a, w
    (batch, m, k), n = a.shape, w.shape[2]
    blocks = k // channels, channels // block, block
    return (
        a.reshape((batch, m, *blocks)).transpose((0, 1, 3, 2, 4)).reshape(a.shape),
        w.reshape((batch, *blocks, n)).transpose((0, 2, 1, 3, 4)).reshape(w.shape),
    )


def numbers(node: Node, values: NDArray[Any]) -> Floats:
    """Values of any real type, as the device holds them in this node."""
    return (to_bf16 if node.bf16 else to_fp32)(values)


def compute(node: Node, operands: Sequence[Floats], config: Config) -> Floats:
    """One node's flat values. Only a MATMUL depends on `config`."""
    if node.op is Kind.CONSTANT:
        return numbers(node, node.value)
    if node.op is Kind.MATMUL:
        a, w = in_summing_order(operands[0], operands[1], node.value, config)
        return golden.matmul(a, w, config, *operands[2:]).ravel()
    if node.op in (Kind.ASSEMBLE, Kind.UPDATE, Kind.OFFSET):
        positions = positions_of(node)
        indices = zip(operands[len(operands) - len(positions) :], positions, strict=True)
        moved = sum(
            first + step * checked_index(x, count) for x, (_, first, step, count) in indices
        )
        if node.op is Kind.OFFSET:
            return operands[0][moved:][: node.size]
        whole, pieces = np.empty(node.size, np.float32), operands
        if node.op is Kind.UPDATE:
            whole, pieces = operands[0].copy(), operands[1:2]
        for piece, (_, offset, factors) in zip(pieces, pieces_of(node), strict=True):
            place = strided(whole, moved + offset, factors)
            place[...] = piece.reshape(place.shape)
        return whole
    if node.op not in VECTOR_OPERATIONS:
        raise ValueError(f"a value is missing for a node of kind {node.op.name}")
    return arithmetic_of(node, operands)


def arithmetic_of(node: Node, operands: Sequence[Floats]) -> Floats:
    """The flat values of an element-wise node or a reduction."""
    if node.op is Kind.COPY:
        return numbers(node, operands[0].ravel())
    if node.op is Kind.SELECT:
        return np.where(vector.selected(operands[1]), operands[0], operands[2])
    a, *b = operands if node.op in REDUCTIONS else (np.array(x)[None] for x in operands)
    operation = VECTOR_OPERATIONS[node.op]
    return vector.apply(operation, np.ascontiguousarray(a), b[0] if b else None).ravel()
