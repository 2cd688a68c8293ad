"""Checking and rounding what a user passes to `matmul`, the same way for every device."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from mxu._errors import InputError
from mxu._formats import BFLOAT16, Floats, to_bf16, to_fp32

MAX_ELEMENTS = 1 << 28
"""The most values in any one matrix, the result included (1 GiB as fp32), or along one side."""


@dataclass(frozen=True)
class Operands:
    """Y = A·W (+ C), ready to compute: 2-D and rounded, A and W to bf16 and C to fp32."""

    a: Floats
    w: Floats
    c: Floats | None = None
    bf16_result: bool = False
    result_shape: tuple[int, ...] | None = None
    """The shape that the user expects, if a vector was passed; else None."""

    @property
    def shape(self) -> tuple[int, int, int]:
        """M, K and N."""
        return self.a.shape[0], self.a.shape[1], self.w.shape[1]

    def deliver(self, y: Floats) -> NDArray[Any]:
        """Give the finished M by N result the shape and type that were asked for."""
        if self.result_shape is not None:
            y = y.reshape(self.result_shape)
        return y.astype(BFLOAT16) if self.bf16_result else y


def prepare(a: ArrayLike, w: ArrayLike, c: ArrayLike | None, out_dtype: DTypeLike) -> Operands:
    """Check the operands and round them. Vectors and a broadcast C behave as in numpy."""
    bf16_result = _is_bf16(out_dtype)
    left, right = real_array(a, "A"), real_array(w, "W")
    for name, x in ("A", left), ("W", right):
        if x.ndim not in (1, 2):
            raise InputError(f"{name} must be a matrix or a vector, but its shape is {x.shape}")
    if left.shape[-1] != right.shape[0]:
        raise InputError(
            f"shapes do not match: A {left.shape} has {left.shape[-1]} columns, "
            f"but W {right.shape} has {right.shape[0]} rows"
        )
    shape = left.shape[:-1] + right.shape[1:]
    left = left[None, :] if left.ndim == 1 else left
    right = right[:, None] if right.ndim == 1 else right
    m, n = left.shape[0], right.shape[1]
    check_size(m * n, "the result")

    initial = None
    if c is not None:
        addend = real_array(c, "C")
        try:
            np.broadcast_to(addend, shape)
        except ValueError:
            raise InputError(
                f"shapes do not match: C {addend.shape} does not broadcast to the result {shape}"
            ) from None
        initial = np.broadcast_to(to_fp32(np.atleast_1d(addend)), shape or (1,)).reshape(m, n)
    vector_shape = None if len(shape) == 2 else shape
    return Operands(to_bf16(left), to_bf16(right), initial, bf16_result, vector_shape)


def real_array(x: ArrayLike, name: str) -> NDArray[Any]:
    """`x` as an array of real numbers in native byte order, with no value changed."""
    try:
        array = np.asarray(x)
    except (ValueError, TypeError):
        raise InputError(f"{name} is not a rectangular array of numbers") from None
    if array.dtype.kind == "c":
        raise InputError(f"{name} is complex; only real numbers can be multiplied")
    if array.dtype.kind in "SUT":
        raise InputError(f"{name} holds text, not numbers")
    if array.dtype.kind in "OMm" or not np.can_cast(array.dtype, np.float64, "same_kind"):
        raise InputError(f"{name} holds {array.dtype} values, not real numbers")
    check_size(array.size, name)
    if max(array.shape, default=0) > MAX_ELEMENTS:  # An empty array can still have a huge side.
        raise InputError(f"{name} has shape {array.shape}; the limit is {MAX_ELEMENTS:,} a side")
    if np.ma.is_masked(x):
        raise InputError(f"{name} has masked values; fill them first")
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def check_size(elements: int, name: str) -> None:
    """Refuse a matrix past the size limit, before anything is allocated for it."""
    if elements > MAX_ELEMENTS:
        raise InputError(f"{name} has {elements:,} values; the limit is {MAX_ELEMENTS:,}")


def _is_bf16(out_dtype: DTypeLike) -> bool:
    try:
        dtype = np.dtype(out_dtype)
    except (TypeError, ValueError, SyntaxError):  # numpy parses some strings as Python.
        dtype = np.dtype(object)
    if dtype not in (np.dtype(np.float32), BFLOAT16):
        given = " ".join(repr(out_dtype).split())
        raise InputError(f"out_dtype must be float32 or bfloat16, not {given}")
    return bool(dtype == BFLOAT16)
