"""Rewriting a graph into a form that the kernels can take. No bit of a result changes."""

from collections.abc import Collection, Sequence

from mxu.compiler.blocks import step_depths
from mxu.compiler.scratchpad import LARGEST_BUFFER, usable_words
from mxu.compiler.space import cuts_of, sizes_between
from mxu.ir.batches import distinct_matrices, repeated_like
from mxu.ir.evaluate import VECTOR_OPERATIONS, in_summing_order
from mxu.ir.layout import Axis, length
from mxu.ir.primitives import assemble, placeholder
from mxu.ir.rewriting import like, rewritten
from mxu.ir.scopes import pieces_of
from mxu.ir.tensor import Kind, Node, Tensor, in_order
from mxu.spec.config import Config


def legalized(outputs: Sequence[Tensor], given: Collection[Node], config: Config) -> list[Tensor]:
    """Copy the operands whose strides no loop nest can follow, and those that the array cannot."""
    places = {
        piece.node: factors
        for node in in_order(outputs, given)
        for piece, _, factors in pieces_of(node)
    }

    def rule(node: Node, operands: tuple[Tensor, ...]) -> Node:
        if node.op is Kind.MATMUL:
            product = like(node, _product_operands(node, operands, config))
            product.value = None
            return product
        if node.op in VECTOR_OPERATIONS:
            cuts, fitting = cuts_of(places.get(node, ())), []
            for x in operands:
                x = x if _agree(cuts, x.factors) else _copy(x)
                cuts |= cuts_of(x.factors)
                fitting.append(x)
            operands = tuple(fitting)
        return like(node, operands)

    return rewritten(outputs, given, rule)


def dense_copy(x: Tensor) -> Tensor:
    """`x` in a node of its own. The copy reads in its source's order, so it can join its work."""
    node = assemble(x.size, [(placeholder(x.shape), x)])
    node.dtype = x.node.dtype
    return node.shaped(*x.shape)


def _product_operands(
    node: Node, operands: tuple[Tensor, ...], config: Config
) -> tuple[Tensor, ...]:
    a, w, *initial = operands
    a, w = in_summing_order(a, w, node.value, config)
    a, w = (_copy(x) if _is_transposed(x) else x for x in (a, w))
    if not _agree(cuts_of(a.axes[0]), w.axes[0]):
        a, w = (_copy(x, whole=True) if len(x.axes[0]) > 1 else x for x in (a, w))
    deepest = min(usable_words(config) // 2, LARGEST_BUFFER) // max(config.rows, config.cols)
    depths = sizes_between(cuts_of(a.axes[2]) | cuts_of(w.axes[1]))
    if depths is None or step_depths(depths, deepest, config.rows) is None:
        a = _copy(a, whole=True) if len(a.axes[2]) > 1 else a
        w = _copy(w, whole=True) if len(w.axes[1]) > 1 else w
    if not initial:
        return a, w
    (c,) = initial
    along = cuts_of(a.axes[0]) | cuts_of(w.axes[0]), cuts_of(a.axes[1]), cuts_of(w.axes[2])
    return a, w, c if all(map(_agree, along, c.axes)) else _copy(c, whole=True)


def _copy(x: Tensor, *, whole: bool = False) -> Tensor:
    """Row-major. Unless `whole`, a product's operand is not repeated along its batch."""
    if whole or x.ndim != 3:
        return dense_copy(x)
    return repeated_like(dense_copy(distinct_matrices(x)), x)


def _agree(cuts: set[int], axis: Axis) -> bool:
    return sizes_between(cuts | cuts_of(axis)) is not None


def _is_transposed(x: Tensor) -> bool:
    """Its columns lie side by side in memory, and its rows do not."""
    _, rows, cols = x.axes
    return length(rows) > 1 < length(cols) and rows[-1].stride == 1 != cols[-1].stride
