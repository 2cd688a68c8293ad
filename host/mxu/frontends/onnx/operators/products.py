"""What runs on the array, besides convolution."""

import string
from collections.abc import Sequence

import numpy as np

from mxu.frontends.onnx.operators.table import OnnxOp, operator
from mxu.ir import primitives
from mxu.ir.arithmetic import add, multiply, reduce_sum
from mxu.ir.fixed_point import scaled_matmul
from mxu.ir.indexing import moved, with_axis
from mxu.ir.precision import widened
from mxu.ir.reductions import dot_general
from mxu.ir.tensor import Tensor

Labelled = tuple[Tensor, list[str]]
"""A tensor, and a label for each of its axes."""


@operator("MatMul", note="floats only")
def matmul(op: OnnxOp, a: Tensor, w: Tensor) -> Tensor:
    op.require_floats()
    left, right = op.quantized.get(0), op.quantized.get(1)
    if right and min(a.ndim, w.ndim) > 1 and right.suits_a_sum([-2]):
        if left and left.suits_a_sum([-1]):
            return scaled_matmul(left, right)
        if op.precision == "default":
            return scaled_matmul(a, right)
    return from_matrices(primitives.matmul(*widened(*as_matrices(a, w), op.precision)), a, w)


def as_matrices(a: Tensor, w: Tensor) -> tuple[Tensor, Tensor]:
    """A vector is a row on the left, and a column on the right."""
    left = a.reshape((1, a.size)) if a.ndim == 1 else a
    right = w.reshape((w.size, 1)) if w.ndim == 1 else w
    return left, right


def from_matrices(y: Tensor, a: Tensor, w: Tensor) -> Tensor:
    """Without the axes that `as_matrices` added."""
    rows = [a.shape[-2]] if a.ndim > 1 else []
    cols = [w.shape[-1]] if w.ndim > 1 else []
    return y.reshape((*y.shape[:-2], *rows, *cols))


@operator("Gemm", note="floats only")
def gemm(
    op: OnnxOp,
    a: Tensor,
    w: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    def transposed(x: Tensor) -> Tensor:
        return moved(x, [-1], [-2]) if x.ndim > 1 else x

    quantized = {
        n: x.moved(transposed) if (transA, transB)[n] else x
        for n, x in op.quantized.items()
        if n < 2
    }
    a, w = transposed(a) if transA else a, transposed(w) if transB else w
    y = multiply(matmul(op._replace(quantized=quantized), a, w), alpha)
    return y if c is None or not beta else add(y, multiply(c, beta).broadcast_to(y.shape))


@operator("Einsum", note="floats only; contracted from left to right")
def einsum(op: OnnxOp, *operands: Tensor, equation: str) -> Tensor:
    if len(operands) > 1:
        op.require_floats()
    terms, result = einsum_labels(equation, [x.ndim for x in operands])
    pending = [_diagonal(x, labels) for x, labels in zip(operands, terms, strict=True)]
    sizes = {
        label: np.broadcast_shapes(
            *(x.shape[own.index(label)] for x, own in pending if label in own)
        )
        for label in set().union(*terms)
    }
    pending = [(x.broadcast_to([sizes[label][0] for label in own]), own) for x, own in pending]
    while len(pending) > 1:
        left, right, *rest = pending
        wanted = set(result).union(*(labels for _, labels in rest))
        left, right = _summed(left, wanted | set(right[1])), _summed(right, wanted | set(left[1]))
        pending = [_product(left, right, wanted, op.precision), *rest]
    y, labels = _summed(pending[0], set(result))
    return y.transpose([labels.index(label) for label in result])


def einsum_labels(equation: str, ranks: Sequence[int]) -> tuple[list[list[str]], list[str]]:
    """The axes under an ellipsis are labelled by their distance from its end."""

    def spelt(term: str, hidden: int) -> list[str]:
        before, dots, after = term.partition("...")
        return [*before, *(map(str, range(-hidden, 0)) if dots else ()), *after]

    left, arrow, right = "".join(equation.split()).partition("->")
    hidden = [
        rank - len(term) + len("...") for term, rank in zip(left.split(","), ranks, strict=True)
    ]
    terms = list(map(spelt, left.split(","), hidden))
    if not arrow:
        right = "..." + "".join(sorted(c for c in string.ascii_letters if left.count(c) == 1))
    most = max(sum(len(label) > 1 for label in term) for term in terms)
    return terms, spelt(right, most)


def _diagonal(x: Tensor, labels: list[str]) -> Labelled:
    for label in labels:
        if len(places := [n for n, other in enumerate(labels) if other == label][:2]) == 2:
            square = moved(x, places, [0, 1])
            side = square.shape[0]
            flat = square.reshape((side * side, *square.shape[2:]))
            rest = [other for n, other in enumerate(labels) if n not in places]
            return _diagonal(flat.slice(0, 0, side, side + 1), [label, *rest])
    return x, labels


def _summed(operand: Labelled, kept: set[str]) -> Labelled:
    x, labels = operand
    axes = [n for n, label in enumerate(labels) if label not in kept]
    x = reduce_sum(x, axes)
    for axis in reversed(axes):
        x = with_axis(x, axis, ())
    return x, [label for label in labels if label in kept]


def _product(left: Labelled, right: Labelled, wanted: set[str], precision: str) -> Labelled:
    (a, ours), (w, theirs) = left, right
    batch = [label for label in ours if label in theirs and label in wanted]
    summed = [label for label in ours if label in theirs and label not in wanted]
    contracting, shared = (
        (list(map(ours.index, labels)), list(map(theirs.index, labels)))
        for labels in (summed, batch)
    )
    rest = [label for label in (*ours, *theirs) if label not in (*batch, *summed)]
    return dot_general(a, w, contracting, shared, precision), [*batch, *rest]
