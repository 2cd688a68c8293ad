"""Choosing the blocks of a matrix product from the roofline of the actual core and memory."""

import math
from functools import lru_cache
from typing import NamedTuple

from mxu.compiler.blocks import Blocks, Product, Stationary, candidates
from mxu.compiler.scratchpad import usable_words
from mxu.compiler.space import Sizes
from mxu.compiler.transfers import Order, laid_out, plain_order
from mxu.spec.config import bus_words
from mxu.spec.isa.sizes import ACCESSES_PER_FP32_ROW, matrix_latency
from mxu.spec.timing.costs import Timing
from mxu.support.integers import ceil_div

_STEP_CYCLES = 70  # The sequencer's, for two loads and their registers, with some to spare.
_MATMUL_CYCLES = 14
_BLOCK_CYCLES = 80
_AT_WORK = {1: 1, 2: 1.5, 4: 3.5}  # How many buffers of a ring are busy, on average.
_SLICING_COST = 1.02  # Slices lengthen a program, so they must pay.
_DELAY_WEIGHT = 0.016
_SLOW_TRAFFIC_WEIGHT = 1.0


class _Weights(NamedTuple):
    """What counts beside the busiest resource's cycles.

    Attributes:
        ends: The share of the first loads and the last store that nothing hides.
        traffic, sequencing: Of two equally fast choices, the one that leaves these freer wins.
        few_buffers: The cost of a short ring, with which other loads can starve the array.
    """

    ends: float
    traffic: float
    sequencing: float
    few_buffers: float


_ALONE = _Weights(ends=1, traffic=0.01, sequencing=0.005, few_buffers=1)
_AMONG_OTHERS = _Weights(ends=0.25, traffic=0.03, sequencing=0.1, few_buffers=1.01)


@lru_cache(maxsize=256)
def choose_blocks(product: Product, timing: Timing) -> Blocks | None:
    """None if the epilogue leaves no choice."""
    found = [*candidates(product, timing, pruned=True)] or candidates(product, timing)
    return min(found, key=lambda blocks: _cost(product, blocks, timing), default=None)


def _shapes(sizes: Sizes, extents: Sizes) -> list[tuple[int, int]]:
    """The volume and the count of the whole tiles, and of the ragged ones."""
    shapes = [(1, 1)]
    for size, extent in zip(sizes, extents, strict=True):
        whole, rest = divmod(size, extent)
        pieces = [(extent, whole), (rest, 1)] if rest else [(extent, whole)]
        shapes = [(volume * x, count * n) for volume, count in shapes for x, n in pieces]
    return shapes


@lru_cache(maxsize=1 << 12)
def _moving(
    sizes: Sizes, strides: tuple[int, ...], order: Order, words: int, in_bytes: bool, timing: Timing
) -> tuple[float, int]:
    """The bus's cycles for a block, and its numbers."""
    runs, _, size = laid_out(sizes, strides, order)
    starts = [runs[0].size, *(run.memory_stride for run in runs[1:])]
    beat = bus_words(timing.config) * (2 if in_bytes else 1)
    aligned = not any(words * start % beat for start in starts)
    burst = timing.burst(words * runs[0].size, aligned=aligned, in_bytes=in_bytes)
    return size / runs[0].size * burst, size


def _cost(p: Product, blocks: Blocks, timing: Timing) -> float:
    """In cycles: mostly the busiest resource's, and those at either end."""
    # The array's cycles, and how many blocks there are down M, across N and along K.
    config, step, room = timing.config, blocks.step, usable_words(timing.config)
    m, n, k = (math.prod(p.of(dims)) for dims in (p.m, p.n, p.k))
    height, width, depth = (math.prod(p.of(dims, step)) for dims in (p.m, p.n, p.k))
    together = p.m[len(blocks.grouped) :]
    tall, wide, deep = (_shapes(p.of(dims), p.of(dims, step)) for dims in (together, p.n, p.k))
    groups, batch = math.prod(p.of(blocks.grouped)), math.prod(p.sizes) // (m * n * k)
    passes = groups * sum(x * y * timing.product(h, 1, w) for h, x in tall for w, y in wide)
    computing = passes * sum(count * ceil_div(size, config.rows) for size, count in deep)
    down = sum(count for _, count in _shapes(p.of(p.m), p.of(p.m, step)))
    across, along = (sum(count for _, count in shapes) for shapes in (wide, deep))
    tiles = down * across

    # The bus's cycles. An operand that is not stationary is loaded again for each block.
    a_load, a_size = _moving(blocks.a, p.a_strides, blocks.a_order, 1, p.a_in_bytes, timing)
    w_load, w_size = _moving(blocks.w, p.w_strides, plain_order(p.k + p.n), 1, p.w_in_bytes, timing)
    a_loading = a_load * m * k / math.prod(p.of(p.m + p.k, blocks.a))
    w_loading = w_load * n * k / w_size
    a_loading *= 1 if blocks.stationary is Stationary.A else across
    w_loading *= 1 if blocks.stationary is Stationary.W else down
    leaving = list(step)
    for dim in blocks.grouped if blocks.slice_width else ():
        leaving[dim] = 1
    if 0 < blocks.slice_width < width:
        leaving[p.n[-1]] = blocks.slice_width
    y_store, y_size = _moving(tuple(leaving), p.y_strides, p.y_order, p.y_words, False, timing)
    storing, residuals = (
        y_store * m * n / y_size * words / p.y_words for words in (p.stored_words, p.loaded_words)
    )
    loading = a_loading + w_loading + residuals
    # The vector unit's cycles, and the sequencer's.
    vector = p.vector_cycles * (m * n + _BLOCK_CYCLES * config.lanes * m * n / y_size / 2)
    matmuls = tiles * math.prod(p.of(blocks.grouped, step))
    sequencing = along * (_STEP_CYCLES * tiles + _MATMUL_CYCLES * matmuls)
    sequencing += _BLOCK_CYCLES * m * n // y_size

    # An operand with a single buffer is loaded while the array waits.
    waiting = a_loading * (2 * a_size > room) + w_loading * (2 * w_size > room)
    streamed = [(a_size, Stationary.A), (w_size, Stationary.W)]
    slots = min(4 if 4 * size <= room else 2 for size, x in streamed if x is not blocks.stationary)
    handing_over = tiles * along * (timing.round_trip + matrix_latency(config))
    writing = passes * (ACCESSES_PER_FP32_ROW if p.y_words == 2 else 1)
    last_step, draining = computing * depth / k, max(vector, storing, residuals)
    if timing.half_duplex:
        loading, draining = loading + storing, max(vector, storing + residuals)
    first, last = (a_load + w_load) / batch, (writing + draining) * y_size / (m * n) / batch
    ringed = (computing + a_loading + w_loading + handing_over) / _AT_WORK[slots]
    # What may be the limit, each with the cycles before it can start and after it has ended.
    resources = [
        (computing + waiting, first + last),
        (loading, last_step / tiles / batch + last),
        (draining, first + computing / tiles / batch),
        (sequencing, first + last),
        (ringed, 0),
    ]
    if blocks.slice_width:  # The array waits for all but the last two slices to leave.
        stalled = draining * max(0, 1 - 2 * y_size / (height * width))
        feeding = max(computing - last_step, (a_loading + w_loading) * (1 - depth / k))
        resources.append((feeding + max(last_step, stalled) + waiting, first + last))
    else:  # A buffer of Y is held from a block's last step until it has left.
        held = last_step + writing + vector + storing + handing_over / along
        resources.append((held / _AT_WORK[blocks.y_slots], first))

    weights = _ALONE if p.alone else _AMONG_OTHERS
    busiest = max(busy + ends * weights.ends for busy, ends in resources)
    busiest *= _SLICING_COST if blocks.slice_width else 1
    short_rings = (slots < 4) + (blocks.y_slots == 1 and p.loaded_words > 0)
    busiest *= weights.few_buffers**short_rings
    # A map on whole rows, such as a layer norm, starts early if a half of them is done first.
    delay = _DELAY_WEIGHT * computing if p.feeds_maps and down * batch in (1, 3) else 0
    traffic = loading * (_SLOW_TRAFFIC_WEIGHT if timing.memory_is_slow else weights.traffic)
    return busiest + delay + traffic + weights.sequencing * sequencing
