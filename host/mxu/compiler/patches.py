"""Cutting a convolution that is pooled on chip into patches. W stays in the scratchpad."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from mxu.compiler.scratchpad import LARGEST_BUFFER, initial_room, usable_words
from mxu.compiler.space import Sizes, cuts_of, sizes_between, strides_along
from mxu.compiler.transfers import Order, laid_out, plain_order, sliding
from mxu.ir.layout import split
from mxu.ir.tensor import Tensor
from mxu.spec.isa.instructions import LONGEST_SIDE
from mxu.spec.timing.costs import Timing
from mxu.support.integers import ceil_div

IMAGE, ROW, COL, CHANNEL = range(4)
"""The dimensions of a convolution's results. Those of K follow."""
_TALLEST, _WIDEST = 8, 32  # In outputs. A patch's rows are unrolled.


class Slide(NamedTuple):
    """A window of `width` items gives `outputs` along `size` items, from `before` the first."""

    size: int
    outputs: int
    width: int
    step: int
    before: int

    def reads(self, output: int) -> range:
        first = output * self.step - self.before
        return range(max(first, 0), min(first + self.width, self.size))

    @property
    def is_plain(self) -> bool:
        """No item is skipped, and only the two outermost windows reach into the padding."""
        inner = (self.reads(n) for n in (1, self.outputs - 2) if 0 < n < self.outputs - 1)
        whole = all(len(items) == self.width for items in inner)
        return whole and 0 < self.step <= self.width and bool(self.always_inside)

    @property
    def always_inside(self) -> range:
        """The items of the window that are never padding."""
        last = (self.outputs - 1) * self.step - self.before
        return range(max(self.before, 0), min(self.width, self.size - last))


class Patches(NamedTuple):
    """A patch is `tall` × `wide` of the pool's outputs. Its A is loaded at once, in `a_order`."""

    down: Slide
    across: Slide
    sizes: Sizes
    a_strides: tuple[int, ...]
    w_strides: tuple[int, ...]
    a_order: Order
    tall: int
    wide: int

    @property
    def channels(self) -> int:
        return self.sizes[CHANNEL]

    @property
    def pooled(self) -> Sizes:
        return self.sizes[IMAGE], self.down.outputs, self.across.outputs, self.channels

    @property
    def columns(self) -> int:
        """Of the convolution, under a patch. Those under two patches are computed twice."""
        return (self.wide - 1) * self.across.step + self.across.width

    @property
    def y_slots(self) -> int:
        """Rows of the convolution take turns in these, so each patch starts with the same one."""
        return self.tall * self.down.step

    @property
    def largest(self) -> Sizes:
        """The first patch of a strip has no rows left over from another."""
        rows = self.y_slots - self.down.step + self.down.width
        return 1, rows, self.columns, *self.sizes[CHANNEL:]

    @property
    def w_order(self) -> Order:
        return plain_order((*range(CHANNEL + 1, len(self.sizes)), CHANNEL))


def choose_patches(
    operands: Sequence[Tensor], down: Slide, across: Slide, timing: Timing
) -> Patches | None:
    """None if nothing fits, or if a trip through memory would be as fast."""
    a, w, *initial = operands
    (_, m, k), n = a.shape, w.shape[2]
    room = usable_words(timing.config)
    if max(k, n) > LONGEST_SIDE or k * n > min(room, LARGEST_BUFFER):
        return None
    if any(len(x.axes[2]) > 1 for x in (w, *initial)) or 2 * n > initial_room(timing.config):
        return None
    if any(factor.stride for c in initial for factor in c.axes[1]):
        return None
    depths = sizes_between(cuts_of(a.axes[2]) | cuts_of(w.axes[1])) or ()
    pixels = m // (down.size * across.size), down.size, across.size
    places = (axis[0].stride if axis else 0 for axis in split(a.axes[1], pixels) or ())
    a_strides = *places, 0, *strides_along(a.axes[2], depths)
    w_strides = 0, 0, 0, w.axes[2][0].stride, *strides_along(w.axes[1], depths)
    smallest = Patches(down, across, (*pixels, n, *depths), a_strides, w_strides, (), 1, 1)
    best = min(_fitting(smallest, timing), key=lambda x: _cycles(x, timing), default=None)
    apart = timing.product(m, k, n) + timing.burst(2 * m * n, aligned=True)
    return best if best and _cycles(best, timing) < apart else None


def _fitting(p: Patches, timing: Timing) -> Iterator[Patches]:
    config = timing.config
    room = min(usable_words(config), LARGEST_BUFFER)
    k = tuple(range(CHANNEL + 1, len(p.sizes)))
    orders = [plain_order((ROW, COL, *k))]
    if k and sliding(p.sizes, p.a_strides, (ROW,), k[:1]) and p.a_strides[ROW] >= p.a_strides[k[0]]:
        orders.append(((COL,), (ROW, k[0]), *plain_order(k[1:])))
    # The array makes the next output's rows while the vector unit reads this one's.
    for tall in range(1 + ceil_div(p.down.width, p.down.step), _TALLEST + 1):
        for wide in range(1, min(p.across.outputs, _WIDEST) + 1):
            for order in orders:
                x = p._replace(a_order=order, tall=tall, wide=wide)
                row = 2 * x.columns * x.channels
                if (
                    max(x.y_slots, 4) * row <= room
                    and 8 * 2 * wide * x.channels <= room
                    and 2 * laid_out(x.largest, x.a_strides, order).size <= room
                    and x.columns * ceil_div(x.channels, config.cols) <= config.accumulator_depth
                ):
                    yield x


def _cycles(p: Patches, timing: Timing) -> float:
    """Of the array, or of the bus."""
    k = math.prod(p.sizes[CHANNEL + 1 :])
    strips = p.sizes[IMAGE] * ceil_div(p.across.outputs, p.wide)
    computing = p.down.size * timing.product(p.columns, k, p.channels)
    runs, _, size = laid_out(p.largest, p.a_strides, p.a_order)
    patch = size / runs[0].size * timing.burst(runs[0].size, aligned=False)
    loading = patch * p.down.size / p.y_slots
    storing = p.down.outputs * timing.burst(2 * p.wide * p.channels, aligned=True)
    return strips * max(computing, loading + storing)
