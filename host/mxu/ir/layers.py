"""Layers as ONNX and PyTorch both define them. Images here are [batch, channels, *space]."""

import functools
import math
from collections.abc import Sequence

from mxu.ir.arithmetic import add, maximum, multiply, rsqrt, subtract
from mxu.ir.convolution import Window, convolve, image_operands, pool
from mxu.ir.functions import standardize
from mxu.ir.indexing import moved, pad_interior, pad_or_crop, reverse, with_axis
from mxu.ir.primitives import pad
from mxu.ir.reductions import average_pool
from mxu.ir.tensor import Tensor

Windows = Sequence[Window]


def affine(x: Tensor, scale: Tensor | None, bias: Tensor | None) -> Tensor:
    x = x if scale is None else multiply(x, scale)
    return x if bias is None else add(x, bias)


def by_channel(x: Tensor, scale: Tensor | None, bias: Tensor | None) -> Tensor:
    return affine(x, *(v and v.reshape((v.size, *[1] * (x.ndim - 2))) for v in (scale, bias)))


def batch_norm(
    x: Tensor,
    scale: Tensor | None,
    bias: Tensor | None,
    mean: Tensor,
    variance: Tensor,
    epsilon: float,
) -> Tensor:
    factor = affine(rsqrt(add(variance, epsilon)), scale, None)
    return by_channel(x, factor, subtract(bias or 0.0, multiply(mean, factor)))


def standardize_groups(x: Tensor, groups: int, epsilon: float) -> Tensor:
    """Group norm, less its scale and bias. The result is [batch, groups, the rest]."""
    rows = x.reshape((x.shape[0], groups, math.prod(x.shape[1:]) // groups))
    return standardize(rows, [2], epsilon)


def convolution(
    x: Tensor, w: Tensor, bias: Tensor | None, windows: Windows, groups: int, precision: str
) -> Tensor:
    """`w` is [outputs, channels / groups, *window]."""
    x, w = image_operands(_channels_last(x), moved(w, [0, 1], [-1, -2]), groups, precision)
    return _channels_first(affine(convolve(x, w, windows, groups), None, bias))


def transposed_convolution(
    x: Tensor, w: Tensor, bias: Tensor | None, windows: Windows, groups: int, precision: str
) -> Tensor:
    """`w` is [channels, outputs / groups, *window]. A window's padding is cut from the result."""
    w = functools.reduce(reverse, range(2, w.ndim), w)
    w = moved(with_axis(w, 0, (groups, w.shape[0] // groups)), [1, 0, 2], [-3, -2, -1])
    w = w.reshape((*w.shape[:-2], groups * w.shape[-1]))
    x, w = image_operands(_channels_last(x), w, groups, precision)
    x = pad_interior(x, [0, *(v.step - 1 for v in windows), 0])
    widths = [(v.reach - 1 - v.before, v.reach - 1 - v.after) for v in windows]
    plain = [Window(v.size, 1, v.dilation) for v in windows]
    y = convolve(pad_or_crop(x, [(0, 0), *widths, (0, 0)]), w, plain, groups)
    return _channels_first(affine(y, None, bias))


def max_pool(x: Tensor, windows: Windows, ceil_mode: bool) -> Tensor:
    windows = overhanging(x, windows) if ceil_mode else windows
    return _channels_first(pool(_channels_last(x), windows, maximum, -math.inf))


def mean_pool(x: Tensor, windows: Windows, ceil_mode: bool, count_padding: bool) -> Tensor:
    wider, y = overhanging(x, windows) if ceil_mode else windows, _channels_last(x)
    if count_padding and wider != windows:  # The padding counts, and the overhang does not.
        y = pad(y, [(0, 0), *((v.before, v.after) for v in windows), (0, 0)])
        pairs = zip(wider, windows, strict=True)
        wider = [new._replace(before=0, after=new.after - old.after) for new, old in pairs]
        count_padding = False
    return _channels_first(average_pool(y, wider, count_padding=count_padding))


def overhanging(x: Tensor, windows: Windows) -> list[Window]:
    """With `ceil_mode` a last window may hang over the end, unless it starts in the padding."""
    wider = []
    for size, window in zip(x.shape[2:], windows, strict=True):
        spare = window.before + size + window.after - window.reach
        overhang = -spare % window.step
        starts_inside = spare + overhang < window.before + size
        wider.append(window._replace(after=window.after + overhang) if starts_inside else window)
    return wider


def _channels_last(x: Tensor) -> Tensor:
    return moved(x, [1], [-1])


def _channels_first(x: Tensor) -> Tensor:
    return moved(x, [-1], [1])
