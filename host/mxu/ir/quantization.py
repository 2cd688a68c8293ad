"""Rounding weights to int8: a product's with a scale for each output, a table's for each row."""

import copy
import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mxu.ir.arithmetic import multiply
from mxu.ir.batches import distinct_matrices, repeated_like
from mxu.ir.indexing import is_gather
from mxu.ir.loops import Position, slice_at
from mxu.ir.patterns import scale_and_shift
from mxu.ir.primitives import constant, convert, on_host, unrounded
from mxu.ir.rewriting import improved, private_nodes
from mxu.ir.tensor import Kind, Node, Tensor, in_order
from mxu.spec.formats import FP32, SMALLEST_NORMAL, to_fp32
from mxu.support.errors import InputError

_A, _W = 0, 1  # Among a product's operands.
_LARGEST_INT8 = 127
_SHORTEST_ROW = 32  # A narrower table is no embedding, and its scales would undo the saving.
_ROUND_TRIP = 2.0**-22  # A quotient and a product each round once.


class Rounded(NamedTuple):
    """What stands for some weights. With no `scales`, int8 held them as they were."""

    integers: Tensor
    scales: Tensor | None


def quantized(outputs: Sequence[Tensor]) -> list[Tensor]:
    """A product's scales cost one vector pass, which also takes any constant scale that follows.

    A constant bias, divided by the scales, is where the product starts from.
    """
    private = private_nodes(outputs)
    rounded, rounded_table = functools.cache(_rounded), functools.cache(_rounded_table)

    def better(node: Node) -> Node | None:
        if is_gather(node):
            table = rounded_table(node.operands[0], len(node.operands) - 1)
            return table and _looked_up(node, table)
        if not (found := scale_and_shift(node, private)):
            return None
        product, scale, shift = found
        if (side := _side_of_weights(product)) is None:
            return None
        operands = list(product.operands)
        shape = (*operands[0].shape[:2], operands[1].shape[2])
        operands[side], scales = rounded(operands[side], side, product.layer)
        if node is not product:
            if scales is None or not (folded := _folded(scales, scale, shift)):
                return None
            scales, start = folded
            if shift.any():
                operands.append(start.broadcast_to(shape))
        y = Node(Kind.MATMUL, node.size, tuple(operands), FP32, product.value, product.layer)
        if scales is None:
            return y
        each = scales.broadcast_to(shape).reshape([node.size])
        return Node(Kind.MULTIPLY, node.size, (y.shaped(node.size), each), layer=product.layer)

    return improved(outputs, better)


def has_int8_weights(outputs: Sequence[Tensor]) -> bool:
    return any(
        x.op is Kind.CONSTANT and x.in_bytes
        for node in in_order(outputs)
        if node.op is Kind.MATMUL or is_gather(node)
        for x in map(_origin, node.operands[:2])
    )


def multiplied_inputs(outputs: Sequence[Tensor]) -> set[Node]:
    """Inputs of floats that a product takes as they are, and with no constant: perhaps weights."""
    products = (node for node in in_order(outputs) if node.op is Kind.MATMUL)
    found = set()
    for origins in ([_origin(x) for x in node.operands[:2]] for node in products):
        if not any(x.op is Kind.CONSTANT or x.in_bytes for x in origins):
            found |= {x for x in origins if x.op is Kind.INPUT}
    return found


def _side_of_weights(product: Node) -> int | None:
    """W if it is constant; or else A, unless that is a convolution's image."""
    for side in [_W] if product.value else [_W, _A]:
        x = distinct_matrices(product.operands[side])
        offsets = [node for node in _path(x) if node.op is Kind.OFFSET]
        if (source := _origin(x)).op is Kind.CONSTANT and len(offsets) < 2:
            choices = offsets[0].value.limit if offsets else 1
            is_plain = not source.is_split and not source.in_bytes
            return side if is_plain and choices * x.size <= source.size else None
    return None


def _rounded(x: Tensor, side: int, layer: str) -> Rounded:
    """One layer of a stack that a loop walks through stays one layer of a stack."""
    weights = _choices(distinct_matrices(x))
    if not np.isfinite(weights).all():
        where = f"the weights of {layer!r}" if layer else "some weights"
        raise InputError(f'{where} are not all finite, so int8 cannot hold them; use "bf16"')
    integers, scales = _to_int8(weights, (-2 if side == _W else -1,))

    def placed(values: NDArray[Any]) -> Tensor:
        y = constant(values)
        for node in _path(x):
            if node.op is Kind.OFFSET:
                y = slice_at(y, 0, Position(node.operands[1]), 1)
        return repeated_like(y.reshape(y.shape[1:]), x)

    return Rounded(placed(integers), None if scales is None else placed(scales))


def _rounded_table(table: Tensor, indexed: int) -> Rounded | None:
    """Its first axes are `indexed`. A table with infinities may well be a mask, and is left."""
    is_embedding = table.node.op is Kind.CONSTANT and table.node.dtype.kind not in "biu"
    if not is_embedding or math.prod(table.shape[indexed:]) < _SHORTEST_ROW:
        return None
    if not 0 < table.size <= table.node.size or not np.isfinite(rows := _choices(table)[0]).all():
        return None
    integers, scales = _to_int8(rows, tuple(range(indexed, table.ndim)))
    return Rounded(constant(integers), None if scales is None else constant(scales))


def _looked_up(node: Node, table: Rounded) -> Node:
    indices = node.operands[1:]
    count = node.size // math.prod(table.integers.shape[len(indices) :])

    def rows_of(x: Tensor) -> Tensor:
        shape = count, math.prod(x.shape[len(indices) :])
        return on_host(copy.copy(node.value.call), [x, *indices], [shape], [x.node.dtype])[0]

    rows = rows_of(table.integers)
    rows = rows if table.scales is None else multiply(rows, rows_of(table.scales))
    return convert(rows, node.dtype).node


def _to_int8(
    weights: NDArray[np.float32], axes: tuple[int, ...]
) -> tuple[NDArray[np.int8], NDArray[np.float32] | None]:
    """The numbers along `axes` share a scale, which makes the largest ±127."""
    largest = np.abs(weights).max(axes, keepdims=True)
    if largest.max() <= _LARGEST_INT8 and (weights == np.rint(weights)).all():
        return weights.astype(np.int8), None
    scales = np.where(largest, np.maximum(largest / _LARGEST_INT8, SMALLEST_NORMAL), 1).astype(FP32)
    return np.rint(weights / scales.astype(np.float64)).astype(np.int8), scales


def _folded(
    scales: Tensor, scale: NDArray[Any], shift: NDArray[Any]
) -> tuple[Tensor, Tensor] | None:
    """The scales times `scale`, and the start that they turn into `shift`, if fp32 holds both."""
    if (own := unrounded(scales)) is None or own.shape[1] > 1:
        return None
    with np.errstate(all="ignore"):
        total = to_fp32(own * scale)
        start = to_fp32(shift / total)
        comes_back = np.allclose(start * total, shift, rtol=_ROUND_TRIP, atol=SMALLEST_NORMAL)
    return (constant(total), constant(start)) if comes_back else None


def _path(x: Tensor) -> list[Node]:
    """Its node, and those that this only copies, rounds or is an offset into."""
    nodes = [x.node]
    while nodes[-1].op in (Kind.COPY, Kind.OFFSET):
        nodes.append(nodes[-1].operands[0].node)
    return nodes


def _origin(x: Tensor) -> Node:
    return _path(x)[-1]


def _choices(x: Tensor) -> NDArray[np.float32]:
    """What a view of constants may be: one array, or one for each value of its offset's index."""
    node = x.node
    if node.op is Kind.CONSTANT:
        return to_fp32(np.asarray(unrounded(x)))[None]
    earlier = list(_choices(node.operands[0]))
    if node.op is Kind.OFFSET:
        first, step, limit = node.value
        earlier = [earlier[0][first + step * n :] for n in range(limit)]
    return np.stack([x.of(np.ascontiguousarray(flat)) for flat in earlier])
