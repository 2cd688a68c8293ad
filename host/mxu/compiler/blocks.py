"""The ways to cut a matrix product into blocks that fit the scratchpad and the accumulators."""

import enum
import math
from collections.abc import Iterator
from typing import NamedTuple

from mxu.compiler.scratchpad import LARGEST_BUFFER, initial_room, usable_words
from mxu.compiler.space import Dims, Sizes, even_extent, largest_tile
from mxu.compiler.transfers import Layout, Order, laid_out, plain_order, sliding
from mxu.spec.config import bus_words
from mxu.spec.isa.instructions import LONGEST_SIDE
from mxu.spec.isa.sizes import BURST_BEATS
from mxu.spec.timing.costs import Timing
from mxu.support.integers import ceil_div

_MOST_GROUPS = 16
_SMALLEST, _SMALLEST_ALONE = 4, 32  # Blocks are tried down to the largest, divided by this.
_NARROWER, _SHORTER = 0.8, 0.75  # From one width, or one height, that is tried to the next.
_DEPTHS_TRIED = 3  # Each is half of the one before.


class Stationary(enum.Enum):
    """A block of Y always stays in the accumulators while K goes by. All of K of a block of A, or
    of W, may stay in the scratchpad too, while the other operand goes by."""

    Y = enum.auto()
    A = enum.auto()
    W = enum.auto()


class Initial(enum.Enum):
    """What C is, from which a product starts. It is fp32."""

    NONE = enum.auto()
    ROW = enum.auto()  # The same for every row of Y, as a bias is.
    MATRIX = enum.auto()


class Product(NamedTuple):
    """All that the choice depends on. Strides are of the dimensions batch, m, n and k in turn.

    Attributes:
        a_in_bytes, w_in_bytes: Memory holds it as a byte a number, and not as bf16.
        y_words: In each result, as the array writes it.
        widest: The most columns that the epilogue takes at once.
        vector_cycles, loaded_words, stored_words: The epilogue's, for each result.
        alone: Nothing else runs while its first blocks load and its last one leaves.
        feeds_maps: Other kernels wait for whole rows of it.
    """

    sizes: Sizes
    m: Dims
    n: Dims
    k: Dims
    a_strides: tuple[int, ...]
    w_strides: tuple[int, ...]
    y_strides: tuple[int, ...]
    y_order: Order
    a_in_bytes: bool
    w_in_bytes: bool
    y_words: int
    y_room: int
    initial: Initial
    widest: int
    by_rows: bool
    vector_cycles: float
    loaded_words: float
    stored_words: float
    alone: bool
    feeds_maps: bool

    def of(self, dims: Dims, sizes: Sizes | None = None) -> Sizes:
        return tuple((sizes or self.sizes)[dim] for dim in dims)


class Blocks(NamedTuple):
    """Each `Sizes` has every dimension. A step's K is a multiple of `rows`, so no result changes.

    Attributes:
        step: What the array takes at once: the block of Y, and a part of K.
        a, w: What one load brings of each.
        grouped: Dimensions of M whose every index needs a matmul of its own.
        slice_width: If the block is too large for Y's room, the columns that leave together.
    """

    stationary: Stationary
    step: Sizes
    a: Sizes
    w: Sizes
    a_order: Order
    grouped: Dims
    slice_width: int
    y_slots: int


def step_depths(sizes: Sizes, most: int, rows: int) -> Sizes | None:
    """The largest part of K, up to `most`, with which every step starts at a multiple of `rows`."""
    for n, size in enumerate(sizes):
        inner = math.prod(sizes[n + 1 :])
        unit = rows // math.gcd(rows, inner)
        if most // inner >= min(unit, size) and not (n and size * inner % rows):
            return (1,) * n + (even_extent(size, most // inner, unit),) + sizes[n + 1 :]
    return None if sizes else ()


def candidates(p: Product, timing: Timing, *, pruned: bool = False) -> Iterator[Blocks]:
    """If `pruned`, very small blocks are left out."""
    config, room = timing.config, usable_words(timing.config)
    widest = min(config.cols * config.accumulator_depth, LONGEST_SIDE, room // 2)
    if p.initial is not Initial.NONE:
        widest = min(widest, initial_room(config) // 2)
    widths = _shrinking(p.of(p.n), widest, config.cols, _NARROWER)
    if timing.memory_is_slow and math.prod(p.of(p.m)) < config.rows // 2:
        # The array has time to spare, so W's rows may as well fill whole beats of the bus.
        widths += _shrinking(p.of(p.n), widest, BURST_BEATS * bus_words(config), _NARROWER)
    orders, batch = _orders(p), (1,) * (len(p.sizes) - len(p.m + p.n + p.k))
    results = min(math.prod(p.of(p.m + p.n)), p.y_room // p.y_words, widest)
    fewest = results // (_SMALLEST_ALONE if p.alone else _SMALLEST) if pruned else 1
    for wide in [x for x in widths if x == p.of(p.n)] if p.by_rows else widths:
        tallest = config.accumulator_depth // ceil_div(math.prod(wide), config.cols)
        for order in orders:
            for heights in _heights(p, order, timing):
                for tall in _shrinking(heights, min(tallest, LONGEST_SIDE), 1, _SHORTER):
                    if math.prod(tall + wide) >= fewest:
                        yield from _with_block(p, batch + tall + wide, order, timing)


def _heights(p: Product, order: Order, timing: Timing) -> Iterator[Sizes]:
    """What a block's rows are cut from. Windows share the most in a patch that is nearly square."""
    heights = p.of(p.m)
    yield heights
    if timing.memory_is_slow and len(heights) > 1 and any(len(dims) > 1 for dims in order):
        while (half := ceil_div(heights[-1], 2)) >= max(2, timing.config.rows * 3 // 4):
            heights = (*heights[:-1], half)
            yield heights


def _orders(p: Product) -> list[Order]:
    """The ways to lay A out: as a matrix, or with a convolution's windows sharing their numbers."""
    orders, pairs = [plain_order(p.m + p.k)], sliding(p.sizes, p.a_strides, p.m, p.k)
    for count in range(1, len(pairs) + 1):
        pair_of = {dim: pair for pair in pairs[:count] for dim in pair}
        first = min(item for _, item in pairs[:count])
        before = plain_order(tuple(dim for dim in p.k if dim < first))
        # A pair stands where its dimension of M would, or else where its dimension of K would.
        for skipped in [p.k, p.m] if count < len(pairs) else [p.k]:
            dims = [dim for dim in p.m + p.k if (dim,) not in before]
            kept = (dim for dim in dims if dim not in pair_of or dim not in skipped)
            orders.append(before + tuple(pair_of.get(dim, (dim,)) for dim in kept))
    return orders


def _with_block(p: Product, block: Sizes, order: Order, timing: Timing) -> Iterator[Blocks]:
    """The choices that have this block of Y: what is stationary, and how deep a step is."""
    config, room = timing.config, usable_words(timing.config)
    height, width = math.prod(p.of(p.m, block)), math.prod(p.of(p.n, block))
    depths, half = p.of(p.k), min(room // 2, LARGEST_BUFFER)
    windows = [dim for dims in order if len(dims) > 1 for dim in dims if dim in p.k]
    grouped, run, a_depths = Dims(), half // height, None
    if windows:
        a_depths = tuple(p.sizes[dim] if dim >= min(windows) else 1 for dim in p.k)
        layout = laid_out(block + a_depths, p.a_strides, order)
        grouped = _beyond_one_stride(p.m, block, layout, None)
        run = math.prod(a_depths[len(_beyond_one_stride(p.k, block + a_depths, layout, 1)) :])
        if (
            layout.size > min(room, LARGEST_BUFFER)
            or math.prod(p.of(grouped, block)) > _MOST_GROUPS
        ):
            return
    if not (leaving := _leaving(p, block, grouped, timing)):
        return

    everything = block + depths
    stays = {
        Stationary.Y: True,
        Stationary.A: width < math.prod(p.of(p.n))
        and laid_out(everything, p.a_strides, order).size <= min(room, LARGEST_BUFFER),
        Stationary.W: height < math.prod(p.of(p.m))
        and width * math.prod(depths) <= min(room, LARGEST_BUFFER),
    }
    for stationary in filter(stays.get, stays):
        most = min(LONGEST_SIDE, math.prod(depths))
        if windows or stationary is not Stationary.A:
            most = min(most, run)
        if stationary is not Stationary.W:
            most = min(most, half // width)
        found = (step_depths(depths, most >> n, config.rows) for n in range(_DEPTHS_TRIED))
        for step in dict.fromkeys(block + x for x in found if x is not None):
            a = block + a_depths if a_depths else step
            a = everything if stationary is Stationary.A else a
            w = everything if stationary is Stationary.W else step
            yield Blocks(stationary, step, a, w, order, grouped, *leaving)


def _beyond_one_stride(dims: Dims, sizes: Sizes, layout: Layout, stride: int | None) -> Dims:
    """Those outside the inner ones that go on evenly, from `stride` if it is given."""
    for n, dim in reversed(list(enumerate(dims))):
        if sizes[dim] > 1:
            if stride not in (None, layout.strides[dim]):
                return dims[: n + 1]
            stride = layout.strides[dim] * sizes[dim]
    return ()


def _leaving(p: Product, block: Sizes, grouped: Dims, timing: Timing) -> tuple[int, int] | None:
    """The slices' width, or 0 if the block leaves whole; and Y's buffers. None if it cannot."""
    height, width = math.prod(p.of(p.m, block)), math.prod(p.of(p.n, block))
    most = [min(p.y_room // slots, LARGEST_BUFFER) // p.y_words for slots in (1, 2)]
    if p.initial is Initial.MATRIX:
        most = [min(each, initial_room(timing.config) // 2) for each in most]
    if width <= p.widest and height * width <= most[0]:
        # C's ring has only two buffers.
        if p.initial is Initial.NONE and 2 * height * width <= most[1]:
            return 0, 4
        return 0, 2 if height * width <= most[1] else 1
    fit = min(most[1] * math.prod(p.of(grouped, block)) // height, p.widest)
    if fit >= width:
        return width, 2
    if p.by_rows or fit < timing.config.cols or width > block[p.n[-1]]:
        return None
    return even_extent(width, fit, timing.config.cols), 2


def _shrinking(sizes: Sizes, most: int, step: int, ratio: float) -> list[Sizes]:
    """Tiles of `sizes`, from one of `most` points down, each about `ratio` times the last."""
    found = [largest_tile(sizes, most, step)]
    while (most := int(math.prod(found[-1]) * ratio)) >= 1:
        found.append(largest_tile(sizes, most, step))
        if most <= step:
            break
    return found
