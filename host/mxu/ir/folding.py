"""Moving vector work into products and inputs. It changes last bits, alike on every core."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mxu.ir.arithmetic import scalar
from mxu.ir.layout import split, varies
from mxu.ir.primitives import constant, elementwise, placeholder, to_bf16
from mxu.ir.rewriting import like, private_nodes, rewritten, uses_of
from mxu.ir.scopes import pieces_among
from mxu.ir.tensor import Kind, Node, Tensor, in_order
from mxu.spec.formats import BFLOAT16, FP32, SMALLEST_NORMAL, is_power_of_two


def folded(outputs: Sequence[Tensor]) -> list[Tensor]:
    return _fold_biases(_with_exact_reciprocals(_fold_attention_scales(outputs)))


def with_rounded_inputs(
    inputs: Sequence[Tensor], outputs: Sequence[Tensor]
) -> tuple[list[Tensor], list[Tensor]]:
    """An input that is only ever rounded to bf16 becomes bf16, and so travels in half the time."""
    uses, wanted = uses_of(in_order(outputs)), {x.node for x in outputs}
    narrow = {
        x.node: placeholder(x.shape, BFLOAT16).node
        for x in inputs
        if x.node.dtype == FP32 and x.node not in wanted and uses[x.node]
        if all(user.rounds_to_bf16 for user, _ in uses[x.node])
    }

    pieces = pieces_among(in_order(outputs))

    def rule(node: Node, operands: tuple[Tensor, ...]) -> Node:
        if (source := narrow.get(operands[0].node)) is None:
            return like(node, operands)
        x = replace(operands[0], node=source)
        return source if x.is_whole and node not in pieces else like(node, (x,))

    new = [replace(x, node=narrow.get(x.node, x.node)) for x in inputs]
    return new, rewritten(outputs, (), rule)


def _fold_attention_scales(outputs: Sequence[Tensor]) -> list[Tensor]:
    """Scale the queries before they are rounded, and not the many more scores of a softmax."""
    uses, wanted = uses_of(in_order(outputs)), {x.node for x in outputs}
    private = private_nodes(outputs)

    def feeds_softmax(node: Node) -> bool:
        users = [user for user, _ in uses[node] if node not in wanted]
        if [user.op for user in users] == [Kind.ADD]:  # The mask.
            users = [user for user, _ in uses[users[0]] if users[0] not in wanted]
        if [user.op for user in users] != [Kind.ROW_MAX, Kind.SUBTRACT]:
            return False
        return [user.op for user, _ in uses[users[1]]] == [Kind.EXP] and users[1] not in wanted

    def rule(node: Node, operands: tuple[Tensor, ...]) -> Node:
        if node.op in (Kind.MULTIPLY, Kind.DIVIDE) and feeds_softmax(node):
            (scores, scale), old = operands, node.operands[0].node
            if _is_bare_product(scores) and scalar(scale) is not None and old in private:
                a, w = scores.node.operands
                rounds = a.node.op is Kind.COPY and not a.node.operands[0].node.bf16
                if rounds and a.node.size < node.size:
                    scaled = elementwise(node.op, a.node.operands[0], scale.slice(0, 0, 1))
                    if scaled.is_whole:
                        return like(scores.node, (replace(a, node=to_bf16(scaled).node), w))
        return like(node, operands)

    return rewritten(outputs, (), rule)


def _with_exact_reciprocals(outputs: Sequence[Tensor]) -> list[Tensor]:
    """Multiplying is quicker than dividing, and for a power of two gives the same bits."""

    def has_normal_reciprocal(x: float) -> bool:
        return float(SMALLEST_NORMAL) < abs(x) < 1 / float(SMALLEST_NORMAL)

    def rule(node: Node, operands: tuple[Tensor, ...]) -> Node:
        divisor = scalar(operands[1]) if node.op is Kind.DIVIDE else None
        if divisor and is_power_of_two(abs(divisor)) and has_normal_reciprocal(divisor):
            reciprocal = constant(np.float32(1 / divisor)).broadcast_to([node.size])
            return Node(Kind.MULTIPLY, node.size, (operands[0], reciprocal))
        return like(node, operands)

    return rewritten(outputs, (), rule)


def _fold_biases(outputs: Sequence[Tensor]) -> list[Tensor]:
    """Turn a product plus one value a column into a product that starts from those values."""
    private = private_nodes(outputs)

    def rule(node: Node, operands: tuple[Tensor, ...]) -> Node:
        for side in (0, 1) if node.op is Kind.ADD else ():
            x, bias, old = operands[side], operands[1 - side], node.operands[side].node
            if _is_bare_product(x) and old in private and not bias.node.bf16:
                a, w = x.node.operands
                axes = split(bias.factors, (*a.shape[:2], w.shape[2]))
                if axes and not varies(axes[1]):
                    return like(x.node, (a, w, replace(bias, axes=axes)))
        return like(node, operands)

    return rewritten(outputs, (), rule)


def _is_bare_product(x: Tensor) -> bool:
    """All of one that starts from nothing."""
    return x.node.op is Kind.MATMUL and len(x.node.operands) == 2 and x.is_whole
