"""StableHLO's operators that only make or move numbers."""

import functools

from mxu.frontends.jax.stablehlo import Builder, HloOp
from mxu.frontends.refusals import Unsupported
from mxu.ir import indexing
from mxu.ir.primitives import concatenate, constant
from mxu.ir.reductions import stored_as_read
from mxu.ir.tensor import Tensor


def _constant(op: HloOp) -> Tensor:
    if op["value"] is None:
        raise Unsupported
    return constant(op["value"])


def _broadcast(op: HloOp, x: Tensor) -> Tensor:
    places, shape = op["broadcast_dimensions"], op.result.shape
    axes = dict(zip(places, x.axes, strict=True))
    spread = Tensor(x.node, x.offset, tuple(axes.get(n, ()) for n in range(len(shape))))
    return spread.broadcast_to(shape)


def _slice(op: HloOp, x: Tensor) -> Tensor:
    for axis, count in enumerate(op.result.shape):
        x = x.slice(axis, op["start_indices"][axis], count, op["strides"][axis])
    return x


def _pad(op: HloOp, x: Tensor, fill: Tensor) -> Tensor:
    widths = list(zip(op["edge_padding_low"], op["edge_padding_high"], strict=True))
    spread = indexing.pad_interior(x, op["interior_padding"], fill)
    return indexing.pad_or_crop(spread, widths, fill)


def _transpose(op: HloOp, x: Tensor) -> Tensor:
    """JAX writes the gradient of a product's weights as the transpose of another product."""
    y, maker = x.transpose(op["permutation"]), op.makers[0]
    is_only_use = len(list(op.source.operands[0].uses)) == 1
    return stored_as_read(y) if maker and maker.name.startswith("dot") and is_only_use else y


BUILDERS: dict[str, Builder] = {
    "broadcast_in_dim": _broadcast,
    "concatenate": lambda op, *parts: concatenate(parts, op["dimension"]),
    "constant": _constant,
    "iota": lambda op: indexing.iota(op.result.shape, op["iota_dimension"]),
    "optimization_barrier": lambda op, *operands: list(operands),
    "pad": _pad,
    "reshape": lambda op, x: x.reshape(op.result.shape),
    "reverse": lambda op, x: functools.reduce(indexing.reverse, op["dimensions"], x),
    "slice": _slice,
    "transpose": _transpose,
}
