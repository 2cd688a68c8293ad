"""Checking and rounding what a user passes to `matmul`, the same way for every device."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from mxu.spec.formats import BFLOAT16, FP32, Floats, to_bf16, to_fp32
from mxu.support.errors import InputError

MAX_ELEMENTS = 1 << 28
"""The most values in any one matrix, the result included (1 GiB as fp32), or along one side."""
MAX_AXES = 32
"""As many as numpy broadcasts."""


class Shapes(NamedTuple):
    """Of a product. `result` lacks M if A is a vector, and N if W is."""

    batch: tuple[int, ...]
    m: int
    k: int
    n: int
    result: tuple[int, ...]
    vectors: tuple[bool, bool]

    def aligned(self, c: tuple[int, ...]) -> tuple[int, ...]:
        """A shape that broadcasts to `result`, with the axes that `result` lacks put back."""
        shape = [1] * (len(self.result) - len(c)) + [*c]
        a_is_vector, w_is_vector = self.vectors
        if w_is_vector:
            shape.append(1)
        if a_is_vector:
            shape.insert(-1, 1)
        return tuple(shape)


@dataclass(frozen=True)
class Operands:
    """One Y = A·W (+ C), ready to compute: 2-D and rounded, A and W to bf16 and C to fp32."""

    a: Floats
    w: Floats
    c: Floats | None = None
    bf16_result: bool = False

    @property
    def shape(self) -> tuple[int, int, int]:
        """M, K and N."""
        return self.a.shape[0], self.a.shape[1], self.w.shape[1]


def product_shapes(
    a: tuple[int, ...], w: tuple[int, ...], c: tuple[int, ...] | None = None
) -> Shapes:
    """Vectors, batches and a broadcast C behave as in numpy."""
    for name, shape in ("A", a), ("W", w):
        if not shape:
            raise InputError(f"{name} must be a matrix or a vector, but its shape is ()")
    a_is_vector, w_is_vector = len(a) == 1, len(w) == 1
    m, k = (1, *a) if a_is_vector else a[-2:]
    depth, n = (*w, 1) if w_is_vector else w[-2:]
    if k != depth:
        raise InputError(f"shapes do not match: A {a} has {k} columns, but W {w} has {depth} rows")
    try:
        batch = np.broadcast_shapes(a[:-2], w[:-2])
    except ValueError:
        raise InputError(f"shapes do not match: the batches of A {a} and W {w} differ") from None
    result = batch + (() if a_is_vector else (m,)) + (() if w_is_vector else (n,))
    check_size(math.prod(result), "the result")
    if c is not None:
        broadcasts("C", c, result)
    return Shapes(batch, m, k, n, result, (a_is_vector, w_is_vector))


def broadcasts(name: str, shape: tuple[int, ...], result: tuple[int, ...]) -> None:
    pairs = zip(reversed(shape), reversed(result), strict=False)
    if len(shape) > len(result) or any(size not in (1, wanted) for size, wanted in pairs):
        raise InputError(
            f"shapes do not match: {name} {shape} does not broadcast to the result {result}"
        )


def checked(
    a: ArrayLike, w: ArrayLike, c: ArrayLike | None
) -> tuple[Shapes, NDArray[Any], NDArray[Any], NDArray[Any] | None]:
    """The operands as they were given, but that each has the axes of a matrix."""
    left, right = real_array(a, "A"), real_array(w, "W")
    addend = None if c is None else real_array(c, "C")
    shapes = product_shapes(left.shape, right.shape, None if addend is None else addend.shape)
    return (
        shapes,
        left[None, :] if left.ndim == 1 else left,
        right[:, None] if right.ndim == 1 else right,
        None if addend is None else addend.reshape(shapes.aligned(addend.shape)),
    )


def prepare(a: ArrayLike, w: ArrayLike, c: ArrayLike | None, out_dtype: DTypeLike) -> Operands:
    """Check and round the operands of a single product."""
    bf16_result = is_bf16(out_dtype)
    shapes, left, right, addend = checked(a, w, c)
    if shapes.batch:
        raise InputError(f"give two matrices, not a batch of shape {shapes.batch}")
    initial = None if addend is None else np.broadcast_to(to_fp32(addend), (shapes.m, shapes.n))
    return Operands(to_bf16(left), to_bf16(right), initial, bf16_result)


def real_array(x: object, name: str) -> NDArray[Any]:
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
    if array.ndim > MAX_AXES:
        raise InputError(f"{name} has {array.ndim} axes; the limit is {MAX_AXES}")
    if max(array.shape, default=0) > MAX_ELEMENTS:  # An empty array can still have a huge side.
        raise InputError(f"{name} has shape {array.shape}; the limit is {MAX_ELEMENTS:,} a side")
    if np.ma.is_masked(x):
        raise InputError(f"{name} has masked values; fill them first")
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def check_size(elements: int, name: str) -> None:
    """Refuse a matrix past the size limit, before anything is allocated for it."""
    if elements > MAX_ELEMENTS:
        raise InputError(f"{name} has {elements:,} values; the limit is {MAX_ELEMENTS:,}")


def is_bf16(out_dtype: DTypeLike) -> bool:
    return bool(dtype_among(out_dtype, (FP32, BFLOAT16), "out_dtype") == BFLOAT16)


def dtype_among(given: DTypeLike, choices: Sequence[np.dtype[Any]], name: str) -> np.dtype[Any]:
    try:
        dtype = np.dtype(given)
    except (TypeError, ValueError, SyntaxError):  # numpy parses some strings as Python.
        dtype = np.dtype(object)
    if dtype not in choices:
        *others, last = (choice.name for choice in choices)
        spelt = " ".join(repr(given).split())
        raise InputError(f"{name} must be {', '.join(others)} or {last}, not {spelt}")
    return dtype
