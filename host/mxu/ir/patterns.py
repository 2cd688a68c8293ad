"""Finding layers that were written out by hand, so that every spelling gets the same few passes."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mxu.ir import functions
from mxu.ir.arithmetic import reciprocal, scalar
from mxu.ir.layout import split, varies
from mxu.ir.primitives import constant, known, to_bf16, unrounded
from mxu.ir.rewriting import Uses, improved, private_nodes
from mxu.ir.tensor import Kind, Node, Tensor, in_order
from mxu.spec.formats import FP32

Function = Callable[[Tensor], Tensor]

_CLOSE = 2.0**-8  # A model's constants may have been rounded to bf16.
_AFFINE = Kind.ADD, Kind.SUBTRACT, Kind.MULTIPLY, Kind.DIVIDE


class ScaledProduct(NamedTuple):
    """`product` × `scale` + `shift`, which are [batch, 1, n]."""

    product: Node
    scale: NDArray[np.float64]
    shift: NDArray[np.float64]


def recognised(outputs: Sequence[Tensor], gelu: Function) -> list[Tensor]:
    """`gelu` is what stands for 0.5 × x × (1 + erf(x / √2))."""
    private = private_nodes(outputs)

    def better(node: Node) -> Node | None:
        if node.op not in _AFFINE:
            return None
        if (x := _gelu_argument(node, private)) and (y := gelu(x)).is_whole:
            return y.node
        return _normalization(node) or _batch_norm(node, private)

    return improved(outputs, better)


def _normalization(node: Node) -> Node | None:
    """A softmax or a norm divides once a row, and then multiplies. Other quotients stay exact."""
    if node.op is not Kind.DIVIDE or (divisor := node.operands[1]).node.size == node.size:
        return None
    x, each = node.operands[0], divisor.node.flat
    is_softmax = _follows(each, Kind.ROW_SUM, Kind.EXP, Kind.SUBTRACT) and (
        each.node.operands[0].node is x.node
        and x.node.operands[0].node.operands[1].node.op is Kind.ROW_MAX
    )
    is_norm = each.node.op is Kind.SQRT and any(
        _follows(mean, Kind.DIVIDE, Kind.ROW_SUM) and 0 < (scalar(epsilon) or 0) < 1
        for mean, epsilon in _both_ways(each.node.operands[0], Kind.ADD)
    )
    if not is_softmax and not is_norm:
        return None
    return Node(Kind.MULTIPLY, node.size, (x, replace(divisor, node=reciprocal(each).node)))


def _batch_norm(node: Node, private: Uses) -> Node | None:
    """A convolution, then a constant scale and shift of each output: the scale joins the weights.

    That happens before they are rounded. Weights that needed no rounding are left exact.
    """
    if any(_affine_step(user) for user, _ in private.get(node, ())):
        return None  # The last step takes them all.
    if not (found := scale_and_shift(node, private)):
        return None
    product, scale, shift = found
    a, w = product.operands
    if not product.value or (scale == 1).all():
        return None
    if (weights := unrounded(w)) is None or (weights == known(w)).all():
        return None
    scaled = to_bf16(constant(weights * scale.astype(np.float32)))
    y = Node(Kind.MATMUL, node.size, (a, scaled), FP32, product.value, product.layer)
    shape = (*a.shape[:2], w.shape[2])
    bias = constant(shift.astype(np.float32)).broadcast_to(shape).reshape([node.size])
    return Node(Kind.ADD, node.size, (y.shaped(node.size), bias), layer=product.layer)


def scale_and_shift(node: Node, private: Uses) -> ScaledProduct | None:
    """If `node` is a product, or one that only finite constants have scaled and shifted since."""
    steps, product = [], node
    while (step := _affine_step(product)) and step[0].node in private:
        steps.append((product.op, step[1]))
        product = step[0].node
    if product.op is not Kind.MATMUL:
        return None
    a, w = product.operands
    shape = (*a.shape[:2], w.shape[2])
    scale, shift = np.ones((shape[0], 1, shape[2])), np.zeros((shape[0], 1, shape[2]))
    for op, operand in reversed(steps):
        axes = split(operand.factors, shape)
        if not axes or varies(axes[1]):
            return None
        values = np.float64(known(replace(operand, axes=axes).slice(1, 0, 1)))
        with np.errstate(all="ignore"):
            if op in (Kind.ADD, Kind.SUBTRACT):
                shift = shift + (values if op is Kind.ADD else -values)
            else:
                factor = values if op is Kind.MULTIPLY else 1 / values
                scale, shift = scale * factor, shift * factor
    return ScaledProduct(product, scale, shift) if np.isfinite([scale, shift]).all() else None


def _affine_step(node: Node) -> tuple[Tensor, Tensor] | None:
    """What a node computes from, and the constant that it adds or scales by."""
    if node.op not in _AFFINE:
        return None
    commutes = node.op in (Kind.ADD, Kind.MULTIPLY)
    for x, other in [node.operands, node.operands[::-1]] if commutes else [node.operands]:
        if x.is_whole and other.node.op is Kind.CONSTANT:
            return x, other
    return None


def _gelu_argument(node: Node, private: Uses) -> Tensor | None:
    """The x of 0.5 × x × (1 + erf(x / √2)), or of erfc's form, however the factors are grouped."""
    for outer, inner in _products(node.flat):
        for factors in [outer, inner], *([outer, *pair] for pair in _products(inner)):
            tensors = [x for x in factors if isinstance(x, Tensor)]
            scale = math.prod(x for x in factors if not isinstance(x, Tensor))
            if len(tensors) == 2 and math.isclose(scale, 0.5, rel_tol=_CLOSE):
                for x, gate in tensors, tensors[::-1]:
                    if gate.node in private and _is_gate(gate, x):
                        return x
    return None


def _is_gate(gate: Tensor, x: Tensor) -> bool:
    for erf, one in _both_ways(gate, Kind.ADD):
        if scalar(one) == 1 and _applies(erf, functions.erf, x, math.sqrt(0.5)):
            return True
    return _applies(gate, functions.erfc, x, -math.sqrt(0.5))


def _applies(y: Tensor, function: Function, x: Tensor, scale: float) -> bool:
    """Whether `y` is `function` of `scale` × `x`. erf and erfc both end by choosing a formula."""
    if y.node.op is not Kind.SELECT or not y.is_whole:
        return False

    def recipe(result: Tensor, argument: Tensor) -> list[object]:
        nodes = in_order([result], [argument.node])
        return [(n.op, scalar(n.flat), len(n.operands)) for n in nodes]

    return any(
        math.isclose(_ratio(u, x), scale, rel_tol=_CLOSE) and recipe(y, u) == recipe(function(u), u)
        for part in y.node.operands[:2]
        for u in part.node.operands[:1]
    )


def _ratio(y: Tensor, x: Tensor, depth: int = 2) -> float:
    """The constant by which `x` was scaled to give `y`, in at most so many steps, or else NaN."""
    for inner, scale in _products(y) if depth and y != x else ():
        if isinstance(inner, Tensor) and not isinstance(scale, Tensor):
            return scale * _ratio(inner, x, depth - 1)
    return 1.0 if y == x else math.nan


def _products(y: Tensor | float) -> Iterator[tuple[Tensor | float, Tensor | float]]:
    """Each way to read `y` as a product of two factors. One that is a known scalar is a float."""
    if not isinstance(y, Tensor):
        return
    for pair in _both_ways(y, Kind.MULTIPLY):
        a, b = (x if (value := scalar(x)) is None else value for x in pair)
        yield a, b
    if y.node.op is Kind.DIVIDE and y.is_whole and (divisor := scalar(y.node.operands[1])):
        yield y.node.operands[0], 1 / divisor
        yield 1 / divisor, y.node.operands[0]


def _both_ways(y: Tensor, op: Kind) -> list[tuple[Tensor, ...]]:
    return [y.node.operands, y.node.operands[::-1]] if y.node.op is op and y.is_whole else []


def _follows(y: Tensor, *ops: Kind) -> bool:
    """Whether these made `y`, its first operand, that one's first, and so on."""
    return not ops or (y.node.op is ops[0] and _follows(y.node.operands[0], *ops[1:]))
