"""The golden model: plain numpy that defines every result bit. docs/numerics.md is its prose."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from mxu._config import Config, require_config
from mxu._formats import FUSED_FRACTION_BITS, Floats, flush, to_bf16, to_fp32
from mxu._operands import prepare

__all__ = ["matmul"]

_PRODUCTS_AT_ONCE = 1 << 16  # Bounds the temporaries; it has no effect on any result.


def matmul(
    a: ArrayLike,
    w: ArrayLike,
    config: Config,
    c: ArrayLike | None = None,
    *,
    out_dtype: DTypeLike = "float32",
) -> NDArray[Any]:
    """Y = A·W (+ C), with the bits that every device of this `config` returns.

    A and W round to bf16 and C to fp32. `out_dtype` is float32 or bfloat16.
    """
    require_config(config)
    operands = prepare(a, w, c, out_dtype)
    m, k, n = operands.shape
    tile_sum = _fused_tile if config.arithmetic == "fused" else _ieee_tile

    # Adding to -0 changes nothing, so without C the first tile's sum is the starting point.
    y = np.full((m, n), -0.0, np.float32) if operands.c is None else operands.c.copy()
    if y.size == 0:
        return operands.deliver(y)

    # Zeros fill the last tile. An empty K is one tile of zeros.
    padding = -k % config.rows if k else config.rows
    left = np.pad(operands.a, ((0, 0), (0, padding)))
    right = np.pad(operands.w, ((0, padding), (0, 0)))

    height = max(1, _PRODUCTS_AT_ONCE // (config.rows * n))
    with np.errstate(all="ignore"):
        for top in range(0, m, height):
            block = slice(top, top + height)
            for start in range(0, k + padding, config.rows):
                tile = slice(start, start + config.rows)
                y[block] = flush(y[block] + tile_sum(left[block, tile], right[tile]))
    return operands.deliver(to_bf16(y) if operands.bf16_result else y)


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
