"""Convolution, pooling and resizing. Moving the channels from first to last is only a view."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mxu.frontends.onnx.operators.table import OnnxOp, axis_of, operator
from mxu.frontends.refusals import Unsupported
from mxu.ir import layers
from mxu.ir.arithmetic import add, mean, multiply, reduce_max, subtract
from mxu.ir.composites import power
from mxu.ir.convolution import Window, pool
from mxu.ir.fixed_point import scaled_convolution
from mxu.ir.primitives import constant
from mxu.ir.resampling import picked
from mxu.ir.tensor import Tensor

Ints = Sequence[int]
PADDING = {"auto_pad": ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")}


@operator("Conv", only=PADDING)
def conv(
    op: OnnxOp,
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    windows = windows_of(x, w.shape[2:], strides, dilations, pads, auto_pad)
    image, weights = op.quantized.get(0), op.quantized.get(1)
    if weights and weights.suits_a_sum(range(1, w.ndim)):
        if image and image.suits_a_sum(range(x.ndim)):
            return layers.by_channel(scaled_convolution(image, weights, windows, group), None, bias)
        if op.precision == "default":
            return layers.by_channel(scaled_convolution(x, weights, windows, group), None, bias)
    return layers.convolution(x, w, bias, windows, group, op.precision)


@operator("ConvTranspose", only=PADDING, note="the zeros that a stride inserts count as MACs")
def conv_transpose(
    op: OnnxOp,
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    output_padding: Ints = (),
    output_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    windows = windows_of(x, w.shape[2:], strides, dilations, pads, "NOTSET")
    for n, (size, window) in enumerate(zip(x.shape[2:], windows, strict=True)):
        extra = output_padding[n] if output_padding else 0
        before, after = window.before, window.after
        if output_shape or auto_pad.startswith("SAME"):
            wanted = output_shape[n - len(windows)] if output_shape else size * window.step
            excess = (size - 1) * window.step + extra + window.reach - wanted
            before = max(0, excess // 2 if auto_pad == "SAME_UPPER" else excess - excess // 2)
            after = excess - before
        windows[n] = window._replace(before=before, after=after - extra)
    return layers.transposed_convolution(x, w, bias, windows, group, op.precision)


@operator("MaxPool", only=PADDING, note="without the indices")
def max_pool(
    op: OnnxOp,
    x: Tensor,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = (),
    pads: Ints = (),
    storage_order: int = 0,
    strides: Ints = (),
) -> Tensor:
    if op.outputs > 1:
        raise Unsupported("indices")
    windows = windows_of(x, kernel_shape, strides, dilations, pads, auto_pad)
    return layers.max_pool(x, windows, bool(ceil_mode))


@operator("AveragePool", only=PADDING)
def mean_pool(
    op: OnnxOp,
    x: Tensor,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    windows = windows_of(x, kernel_shape, strides, dilations, pads, auto_pad)
    return layers.mean_pool(x, windows, bool(ceil_mode), bool(count_include_pad))


@operator("GlobalAveragePool")
def global_mean(op: OnnxOp, x: Tensor) -> Tensor:
    return mean(x, range(2, x.ndim))


@operator("GlobalMaxPool")
def global_max(op: OnnxOp, x: Tensor) -> Tensor:
    return reduce_max(x, range(2, x.ndim))


@operator("LRN")
def local_response_norm(
    op: OnnxOp, x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Tensor:
    squares = multiply(x, x).reshape((*x.shape[:2], math.prod(x.shape[2:])))
    sums = pool(squares, [Window(size, 1, 1, (size - 1) // 2, size // 2)], add, 0.0)
    return multiply(x, power(add(multiply(sums, alpha / size), bias), -beta).reshape(x.shape))


_NEAREST: dict[str, Callable[[NDArray[Any]], NDArray[Any]]] = {
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}
_RESIZING = {
    "mode": ("nearest", "linear"),
    "antialias": (0,),
    "keep_aspect_ratio_policy": ("stretch",),
    "coordinate_transformation_mode": (
        "half_pixel",
        "pytorch_half_pixel",
        "align_corners",
        "asymmetric",
    ),
}


@operator("Resize", static={1, 2, 3}, only=_RESIZING)
def resize(
    op: OnnxOp,
    x: Tensor,
    roi: object = None,
    scales: Sequence[float] | None = None,
    sizes: Ints | None = None,
    *,
    antialias: int = 0,
    axes: Ints = (),
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = 0.0,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Tensor:
    if mode == "linear":
        op.require_floats()
    for given, wanted in zip(axes or range(x.ndim), sizes or scales or (), strict=True):
        axis = axis_of(given, x.ndim)
        old = x.shape[axis]
        if wanted == (old if sizes else 1):
            continue
        new = int(wanted if sizes else np.float32(old) * np.float32(wanted))
        at = _places(coordinate_transformation_mode, old, new, None if sizes else wanted)
        at = np.clip(at, 0, old - 1)
        if mode == "nearest":
            old_rule = "ceil" if new < old else "floor"
            nearest = _NEAREST[old_rule if nearest_mode == "opset_10" else nearest_mode]
            x = picked(x, axis, nearest(at))
            continue
        low, high = (picked(x, axis, end(at)) for end in (np.floor, np.ceil))
        part = constant((at % 1).reshape(-1, *[1] * (x.ndim - 1 - axis)))
        x = add(multiply(subtract(high, low), part), low)
    return x


def _places(mode: str, old: int, new: int, scale: float | None) -> NDArray[Any]:
    """Where along the old axis each new item lies.

    From sizes, that is one quotient of whole numbers, so it is whole or a half just when it should
    be. A `scale` has been rounded to fp32, and dividing in fp32 undoes that as onnxruntime does.
    """
    items: NDArray[Any] = np.arange(new, dtype=np.float64 if scale is None else np.float32)
    if new == 1 and mode != "half_pixel":
        return items
    if mode == "align_corners":
        return np.arange(new) * (old - 1) / (new - 1)
    half = 0.0 if mode == "asymmetric" else 0.5
    if scale is None:
        return np.asarray(((items + half) * old - half * new) / new)
    return np.asarray((items + half) / scale - half)


def windows_of(
    x: Tensor, kernel: Ints, strides: Ints, dilations: Ints, pads: Ints, auto_pad: str
) -> list[Window]:
    rank, windows = x.ndim - 2, []
    moves = zip(kernel, strides or [1] * rank, dilations or [1] * rank, strict=True)
    for n, (size, window) in enumerate(zip(x.shape[2:], (Window(*m) for m in moves), strict=True)):
        before, after = (pads[n], pads[n + rank]) if pads and auto_pad == "NOTSET" else (0, 0)
        if auto_pad.startswith("SAME"):
            total = max(0, (size - 1) // window.step * window.step + window.reach - size)
            before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
            after = total - before
        if min(window.size, window.step, window.dilation) < 1 or min(before, after) < 0:
            raise ValueError("a kernel, stride, dilation or padding is too small")
        windows.append(window._replace(before=before, after=after))
    return windows
