"""Computing with a model that has been quantized to 8 bits.

bf16 holds the difference of any two bytes, so the array multiplies the model's own integers, and
their scales come afterwards. Weights stay a byte each.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from mxu.ir import layers
from mxu.ir.arithmetic import add, clamp, divide, multiply, nearest, reduce_sum, subtract
from mxu.ir.guards import LARGEST_INTEGER
from mxu.ir.indexing import with_axis
from mxu.ir.primitives import constant, convert, known, matmul, to_bf16
from mxu.ir.tensor import DType, Kind, Node, Tensor

_WIDEST_LEVEL = 255
_HALF_RANGE = 128


class Quantized(NamedTuple):
    """(`integers` - `zero`) × `scale`. All have one rank, and the last two broadcast."""

    integers: Tensor
    scale: Tensor
    zero: Tensor

    @property
    def levels(self) -> Tensor:
        return self.integers if _is_zero(self.zero) else subtract(self.integers, self.zero)

    @property
    def real(self) -> Tensor:
        """A matrix of constant bytes is not folded, which would make it four times as large."""
        x = self.integers
        if x.node.op is Kind.CONSTANT and x.node.in_bytes and x.ndim > 1 and x.size:
            x = Node(Kind.COPY, x.size, (x.reshape((x.size,)),)).shaped(*x.shape)
        return multiply(self._replace(integers=x).levels, self.scale)

    def moved(self, move: Callable[[Tensor], Tensor]) -> "Quantized":
        return Quantized(*map(move, self))

    def suits_a_sum(self, axes: Iterable[int]) -> bool:
        """It is of bytes, which have one scale and one zero along these axes."""
        sizes = [x.shape[axis] for axis in axes for x in (self.scale, self.zero)]
        return self.integers.node.dtype.itemsize == 1 and set(sizes) <= {1}


def quantize(x: Tensor, scale: Tensor, zero: Tensor, dtype: DType) -> Tensor:
    """To the nearest level, ties to even, or to the end of the type's range."""
    limits = np.iinfo(dtype)
    levels = nearest(divide(x, scale), 1.0)  # What is too large to round is out of range anyway.
    return convert(clamp(add(levels, zero), limits.min, limits.max), dtype)


def scaled_matmul(a: Tensor | Quantized, w: Quantized) -> Tensor:
    """Both must suit a sum along K."""
    if isinstance(a, Quantized):
        return multiply(_matmul(a.levels, _signed(w)), multiply(a.scale, w.scale))
    return multiply(_matmul(a, _signed(w)), w.scale)


def scaled_convolution(
    x: Tensor | Quantized, w: Quantized, windows: layers.Windows, groups: int
) -> Tensor:
    """As `layers.convolution`. `x` has one scale, and `w` at most one for each output."""
    scale = w.scale.reshape((w.scale.size,))
    if isinstance(x, Quantized):
        scale, x = multiply(x.scale.reshape(()), scale), x.levels
    return layers.by_channel(_convolution(x, _signed(w), windows, groups), scale, None)


def exact_matmul(a: Tensor, w: Quantized) -> Tensor:
    """Of levels, with no scales. A sum that might pass 2**24 is cut up, for the guards to see."""
    w, count = _signed(w), a.shape[-1]
    if _is_short(w, (-2,)):
        return _matmul(a, w)
    halves = (0, count // 2), (count // 2, count - count // 2)
    parts = ((a.slice(-1, *x), w._replace(integers=w.integers.slice(-2, *x))) for x in halves)
    return add(*(exact_matmul(*part) for part in parts))


def exact_convolution(x: Tensor, w: Quantized, windows: layers.Windows, groups: int) -> Tensor:
    """As `exact_matmul`."""
    w, count = _signed(w), w.integers.shape[1]
    if count == 1 or _is_short(w, tuple(range(1, x.ndim))):
        return _convolution(x, w, windows, groups)

    def part(start: int, size: int) -> Tensor:
        some = with_axis(x, 1, (groups, count)).slice(2, start, size)
        some = some.reshape((x.shape[0], groups * size, *x.shape[2:]))
        theirs = w._replace(integers=w.integers.slice(1, start, size))
        return exact_convolution(some, theirs, windows, groups)

    return add(part(0, count // 2), part(count // 2, count - count // 2))


def _matmul(a: Tensor, w: Quantized) -> Tensor:
    """Constant weights keep their zero point, whose share of each sum is taken away afterwards."""
    if _is_zero(w.zero) or known(w.integers) is None:
        return matmul(a, w.levels)
    return subtract(matmul(a, w.integers), multiply(reduce_sum(to_bf16(a), [-1]), w.zero))


def _convolution(x: Tensor, w: Quantized, windows: layers.Windows, groups: int) -> Tensor:
    """As `_matmul`. The sums of the windows are a convolution with ones."""
    shape = w.integers.shape
    if _is_zero(w.zero) or known(w.integers) is None or shape[0] == groups:
        return layers.convolution(x, w.levels, None, windows, groups, "default")
    ones = constant(np.ones((groups, *shape[1:]), np.int8))
    y, sums = (
        layers.convolution(x, each, None, windows, groups, "default") for each in (w.integers, ones)
    )
    spread = with_axis(sums, 1, (groups, 1))
    spread = spread.broadcast_to((y.shape[0], groups, shape[0] // groups, *y.shape[2:]))
    return subtract(y, layers.by_channel(spread.reshape(y.shape), w.zero, None))


def _signed(w: Quantized) -> Quantized:
    """Unsigned weights cluster around 128, which would make every sum large before it cancels."""
    values = known(w.integers)
    if values is None or values.dtype != np.uint8 or _is_zero(w.zero):
        return w
    shifted = constant((values ^ _HALF_RANGE).view(np.int8), shared=True)
    return Quantized(shifted, w.scale, subtract(w.zero, _HALF_RANGE))


def _is_short(w: Quantized, summed: tuple[int, ...]) -> bool:
    """Whether fp32 holds every partial sum along these axes, whatever the other operand is."""
    values, zero = known(w.integers), known(w.zero)
    sizes = np.broadcast_to(_WIDEST_LEVEL + 1, w.integers.shape)
    if values is not None and zero is not None:
        sizes = np.abs(values.astype(np.int16)) + np.abs(zero.astype(np.int16))
    return bool(_WIDEST_LEVEL * sizes.sum(summed).max(initial=0) <= LARGEST_INTEGER)


def _is_zero(x: Tensor) -> bool:
    return (values := known(x)) is not None and not values.any()
