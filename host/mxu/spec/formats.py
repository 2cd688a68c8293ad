"""The two number formats, bf16 and fp32, as the hardware has them: no subnormals, one NaN.

A bf16 value is carried as the float32 that equals it, whose low 16 bits are zero.
"""

import math
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from mxu.support.errors import InputError
from mxu.support.integers import ceil_div

Floats = NDArray[np.float32]

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
FP32 = np.dtype(np.float32)
BYTES = np.dtype(np.int8), np.dtype(np.uint8)
"""Memory may also hold these, which a load widens to bf16. No store makes them."""
CANONICAL_NAN = np.uint32(0x7FC0_0000).view(np.float32)
SMALLEST_NORMAL = np.finfo(np.float32).smallest_normal

EXACT_INTEGERS = 1 << 24
"""fp32 holds every whole number up to this."""
FUSED_FRACTION_BITS = 24
"""Bits that a fused term keeps below 2**e, where e is the largest exponent sum in its tile."""
_AT_ONCE = 1 << 16  # Bounds the temporaries of a conversion.


def flush(x: Floats) -> Floats:
    """Replace subnormals by a zero of their sign, and any NaN by the canonical one."""
    with np.errstate(all="ignore"):
        x = np.where(np.abs(x) < SMALLEST_NORMAL, np.copysign(np.float32(0), x), x)
        return np.where(np.isnan(x), CANONICAL_NAN, x)


def to_fp32(x: NDArray[Any]) -> Floats:
    """Round real numbers of any type once, to nearest even, to fp32; then flush."""
    with np.errstate(all="ignore"):
        return _flushed(_to_float(x).astype(np.float32))


def to_bf16(x: NDArray[Any]) -> Floats:
    """Round real numbers of any type once, to nearest even, to bf16; then flush."""
    with np.errstate(all="ignore"):
        return _flushed(_round_to_odd(_to_float(x)).astype(BFLOAT16).astype(np.float32))


def fp32_bits(x: Floats) -> NDArray[np.uint32]:
    """The bit patterns of fp32 values."""
    return x.view(np.uint32)


def bf16_bits(x: Floats) -> NDArray[np.uint16]:
    """The bit patterns of values that are already bf16."""
    return (fp32_bits(x) >> 16).astype(np.uint16)


def from_bf16_bits(bits: NDArray[np.integer[Any]]) -> Floats:
    """The values of bf16 bit patterns, with subnormals and NaN payloads kept."""
    return (bits.astype(np.uint32) << 16).view(np.float32)


def is_power_of_two(x: float) -> bool:
    """Such as 8 or 1/8."""
    return math.frexp(x)[0] == 0.5


def words_for(count: int, dtype: np.dtype[Any]) -> int:
    """How many words of memory so many numbers take."""
    return ceil_div(count * dtype.itemsize, 2)


def to_words(x: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[np.uint16]:
    """Real numbers of any type, laid out flat as memory holds `dtype`. Only floats are rounded."""
    flat = np.ravel(x)
    words = np.zeros(words_for(flat.size, dtype), "<u2")
    for start in range(0, flat.size, _AT_ONCE):
        part = slice(start, start + _AT_ONCE)
        if dtype in BYTES:
            words.view(dtype)[: flat.size][part] = _to_bytes(flat[part], dtype)
        elif dtype == BFLOAT16:
            words[part] = bf16_bits(to_bf16(flat[part]))
        else:
            words.view("<f4")[part] = to_fp32(flat[part])
    return words


def _flushed(x: Floats) -> Floats:
    """As `flush`, but a large array that needs none, as weights do, is itself the result."""
    if x.size < _AT_ONCE or not (x.flags.c_contiguous or x.flags.f_contiguous):
        return flush(x)
    flat = x.ravel("K")
    parts = (np.abs(flat[start : start + _AT_ONCE]) for start in range(0, x.size, _AT_ONCE))
    return x if all(((part >= SMALLEST_NORMAL) | (part == 0)).all() for part in parts) else flush(x)


def _to_bytes(x: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    with np.errstate(invalid="ignore"):
        narrow = x.astype(dtype)
    if (changed := x[narrow != x]).size:
        raise InputError(f"{dtype} cannot hold {changed[0]}")
    return narrow


def _to_float(x: NDArray[Any]) -> NDArray[Any]:
    """Make integers float64, in such a way that the next rounding is still the only one."""
    if x.dtype.kind not in "iu":
        return x
    if x.dtype.itemsize < 8:
        return x.astype(np.float64)
    # Past 53 bits, the 11 low bits that float64 cannot hold leave their trace in the bit above.
    magnitude = np.abs(x).astype(np.uint64)
    low = np.uint64(0x7FF)
    sticky = (magnitude | ((magnitude & low) + low)) & ~low
    exact = np.where(magnitude < 1 << 53, magnitude, sticky).astype(np.float64)
    signed: NDArray[np.float64] = np.where(x < 0, -exact, exact)
    return signed


def _round_to_odd(x: NDArray[Any]) -> Floats:
    """Narrow to float32, choosing the odd neighbour whenever bits are lost.

    ml_dtypes reaches bf16 through float32, which would round twice. An odd last bit is never
    mistaken for a tie, so after this step the second rounding gives the correct result.
    """
    nearest = x.astype(np.float32)
    if x.dtype.itemsize <= 4:
        return nearest
    truncated = fp32_bits(nearest) - (np.abs(nearest) > np.abs(x)).astype(np.uint32)
    odd: NDArray[np.uint32] = truncated | (nearest != x).astype(np.uint32)
    return odd.view(np.float32)
