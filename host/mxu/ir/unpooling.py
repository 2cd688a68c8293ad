"""The gradients of pooling: handing each window's share back to the items in that window."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from mxu.ir.arithmetic import add, equal, where
from mxu.ir.convolution import Window
from mxu.ir.indexing import pad_or_crop, with_axis
from mxu.ir.primitives import concatenate, constant, pad
from mxu.ir.tensor import Tensor

Share = Callable[[tuple[int, ...]], Tensor]
"""For an item of the window, by its index along each axis, what it gets in each place."""


def to_first_extreme(
    x: Tensor, best: Tensor, shares: Tensor, windows: Sequence[Window], fill: float
) -> Tensor:
    """Each window's share goes to its first item that equals `best`. There is a window an axis."""
    padded, unclaimed = pad(x, [(w.before, w.after) for w in windows], fill), shares

    def share(item: tuple[int, ...]) -> Tensor:
        nonlocal unclaimed
        tap = padded
        for axis, (n, window) in enumerate(zip(item, windows, strict=True)):
            tap = tap.slice(axis, n * window.dilation, shares.shape[axis], window.step)
        found = equal(tap, best)
        claimed, unclaimed = where(found, unclaimed, 0.0), where(found, 0.0, unclaimed)
        return claimed

    return spread(share, x.shape, windows)


def spread(share: Share, shape: Sequence[int], windows: Sequence[Window]) -> Tensor:
    """The sum of the shares that each item of `shape` gets. It asks in row-major order."""

    def along(item: tuple[int, ...]) -> Tensor:
        if (axis := len(item)) == len(windows):
            return share(item)
        parts = [along((*item, n)) for n in range(windows[axis].size)]
        return _interleaved(parts, axis, windows[axis], shape[axis])

    return along(())


def _interleaved(parts: Sequence[Tensor], axis: int, window: Window, size: int) -> Tensor:
    """Items a whole number of steps apart meet, so they are added. The others only take turns."""
    step, most = window.step, (window.reach - 1) // window.step
    shape = list(parts[0].shape)
    shape[axis] += most
    meeting: list[list[Tensor]] = [[] for _ in range(step)]
    for n, part in enumerate(parts):
        ahead, phase = divmod(n * window.dilation, step)
        meeting[phase].append(_padded_along(part, axis, ahead, most - ahead))
    zeros = constant(np.float32(0)).broadcast_to(shape)
    sums = (functools.reduce(add, terms or [zeros]) for terms in meeting)
    y = concatenate([with_axis(total, axis, (shape[axis], 1)) for total in sums], axis + 1)
    shape[axis] *= step
    return _padded_along(y.reshape(shape), axis, -window.before, window.before + size - shape[axis])


def _padded_along(x: Tensor, axis: int, before: int, after: int) -> Tensor:
    return pad_or_crop(x, [(before, after) if n == axis else (0, 0) for n in range(x.ndim)])
