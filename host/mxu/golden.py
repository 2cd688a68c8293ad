"""The golden model: plain numpy that defines every result bit.

docs/reference/numerics.md states its rules in words.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from mxu.spec.collectives import all_gather, all_reduce, all_to_all, permute, reduce_scatter
from mxu.spec.config import Config, require_config, shown
from mxu.spec.formats import BFLOAT16, FUSED_FRACTION_BITS, Floats, flush, to_bf16, to_fp32
from mxu.spec.isa.instructions import Operation
from mxu.spec.operands import checked, is_bf16
from mxu.spec.precision import LARGEST_BF16, passes_of
from mxu.spec.vector import apply
from mxu.support.errors import InputError

__all__ = [
    "all_gather",
    "all_reduce",
    "all_to_all",
    "matmul",
    "permute",
    "reduce_scatter",
    "vector",
]

_PRODUCTS_AT_ONCE = 1 << 16  # Bounds the temporaries; it has no effect on any result.


def matmul(
    a: ArrayLike,
    w: ArrayLike,
    config: Config,
    c: ArrayLike | None = None,
    *,
    out_dtype: DTypeLike = "float32",
    precision: str = "default",
) -> NDArray[Any]:
    """Y = A·W (+ C), with the bits that every device of this `config` returns.

    A and W round to bf16 and C to fp32. `out_dtype` is float32 or bfloat16. With `precision` "high"
    or "highest", A and W round to fp32 and are multiplied in 3 or 6 passes of bf16.
    """
    require_config(config)
    narrow, passes = is_bf16(out_dtype), passes_of(precision)
    shapes, left, right, addend = checked(a, w, c)
    if passes:
        left = np.concatenate([_terms(left)[term] for term, _ in passes], axis=-1)
        right = np.concatenate([_terms(right)[term] for _, term in passes], axis=-2)

    # Adding to -0 changes nothing, so without C the first tile's sum is the starting point.
    y = np.empty((*shapes.batch, shapes.m, shapes.n), np.float32)
    y[...] = -0.0 if addend is None else to_fp32(addend)
    if y.size:
        left, right = (
            np.broadcast_to(to_bf16(x), shapes.batch + x.shape[-2:]) for x in (left, right)
        )
        for item in np.ndindex(shapes.batch):
            _accumulate(left[item], right[item], y[item], config)
    return (to_bf16(y).astype(BFLOAT16) if narrow else y).reshape(shapes.result)


def vector(operation: Operation, a: ArrayLike, b: ArrayLike | None = None) -> Floats:
    """What the vector unit gives for operands that broadcast together and round to fp32.

    A reduction works along the last axis, which stays, with length 1. `select` gives `a`, whatever
    `b` is. docs/reference/vector.md states the rules.
    """
    if not isinstance(operation, Operation):
        raise InputError(f"operation must be an mxu.isa.Operation, not {shown(operation)}")
    try:
        operands = np.broadcast_arrays(
            *(to_fp32(np.atleast_1d(x)) for x in (a, b) if x is not None)
        )
        shape = operands[0].shape
        y = apply(operation, *(x.reshape(math.prod(shape[:-1]), shape[-1]) for x in operands))
    except (TypeError, ValueError) as error:
        raise InputError(str(error)) from None
    return y.reshape(*shape[:-1], y.shape[-1])


def _accumulate(a: Floats, w: Floats, y: Floats, config: Config) -> None:
    (m, k), n = a.shape, w.shape[1]
    tile_sum = _fused_tile if config.arithmetic == "fused" else _ieee_tile

    # Zeros fill the last tile. An empty K is one tile of zeros.
    padding = -k % config.rows if k else config.rows
    left = np.pad(a, ((0, 0), (0, padding)))
    right = np.pad(w, ((0, padding), (0, 0)))

    height = max(1, _PRODUCTS_AT_ONCE // (config.rows * n))
    with np.errstate(all="ignore"):
        for top in range(0, m, height):
            block = slice(top, top + height)
            for start in range(0, k + padding, config.rows):
                tile = slice(start, start + config.rows)
                y[block] = flush(y[block] + tile_sum(left[block, tile], right[tile]))


def _terms(values: NDArray[Any]) -> list[Floats]:
    """Three finite bf16 terms whose sum is the fp32 value, and then the first with Inf and NaN."""
    x = to_fp32(values)
    rest = np.where(np.isfinite(x), x, np.float32(0))
    terms = [to_bf16(np.clip(rest, -LARGEST_BF16, LARGEST_BF16))]
    for _ in range(2):
        rest = flush(rest - terms[-1])
        terms.append(to_bf16(rest))
    return [*terms, np.where(np.isfinite(x), terms[0], x)]


def _ieee_tile(a: Floats, w: Floats) -> Floats:
    """The textbook float32 loop, which rounds and flushes after every operation."""
    total = np.zeros((a.shape[0], w.shape[1]), np.float32)
    for k in range(a.shape[1]):
        total = flush(total + flush(a[:, k, None] * w[k]))
    return total


def _fused_tile(a: Floats, w: Floats) -> Floats:
    """Align the exact products to the largest exponent sum, add them as integers, round once.

    Arrays are indexed [m, k, n]. The float64 operations are exact, except that adding 0.5 can
    round when a term is far below one half; such a term truncates to zero either way.
    """
    products = a.astype(np.float64)[:, :, None] * w
    exponent_sums = _exponent(a)[:, :, None] + _exponent(w)
    scale = exponent_sums.max(axis=1, where=products != 0, initial=-2 * 126)
    last_place = np.ldexp(1.0, scale - FUSED_FRACTION_BITS)

    aligned = products / last_place[:, None, :]
    terms = np.trunc(aligned + np.copysign(0.5, aligned))  # To nearest, ties away from zero.
    total = terms.sum(axis=1) + 0.0  # A zero sum is +0. Inf and NaN come through by themselves.
    return to_fp32(total * last_place)


def _exponent(x: Floats) -> NDArray[np.int32]:
    """The e for which x is 1.f times 2**e."""
    exponent: NDArray[np.int32] = np.frexp(x)[1] - 1
    return exponent
