"""Planning a group that has a product: its dimensions, its epilogue's place and its blocks."""

from collections.abc import Sequence
from itertools import accumulate
from operator import mul
from typing import NamedTuple

from mxu.compiler.blocks import Initial, Product
from mxu.compiler.buffers import Buffers
from mxu.compiler.chain import Chain, Move, TileShape
from mxu.compiler.contraction import Contraction
from mxu.compiler.estimate import choose_blocks
from mxu.compiler.fusion import Group
from mxu.compiler.scratchpad import Cursor, shared_area, small_area, usable_words
from mxu.compiler.space import Access, Dims, Sizes, cuts_of, sizes_between, strides_along
from mxu.compiler.tiles import Tiler
from mxu.ir.layout import Factor
from mxu.spec.timing.costs import Timing

_SHORT_EPILOGUE = 0.5  # Of the array's time.
_VECTOR_SLOWDOWN = 1.15  # The vector unit loses its banks to every other unit.


class ProductOperands(NamedTuple):
    """A product's epilogue, and how A, W and any C go along the dimensions batch, m, n and k."""

    chain: Chain
    accesses: list[Access]
    sizes: Sizes
    dims: tuple[Dims, Dims, Dims]


def product_operands(group: Group, buffers: Buffers) -> ProductOperands:
    assert group.product is not None
    sizes = group.sizes(buffers.pieces) or ()
    a, w, *cs = group.product.operands
    depths = sizes_between(cuts_of(a.axes[2]) | cuts_of(w.axes[1])) or ()
    (batch, height, _), width = a.shape, w.shape[2]
    ends = list(accumulate(sizes, mul, initial=1))
    first_m, first_n = ends.index(batch), ends.index(batch * height)
    m, n = tuple(range(first_m, first_n)), tuple(range(first_n, len(sizes)))
    k: Dims = tuple(range(len(sizes), len(sizes) + len(depths)))

    chain = Chain(group, sizes, (m, n), buffers)
    a_axes = *a.axes[0], *a.axes[1], Factor(width, 0)
    w_axes = *w.axes[0], Factor(height, 0), *w.axes[2]
    operands = []
    for x, axes, along_k in (a, a_axes, a.axes[2]), (w, w_axes, w.axes[1]):
        access = chain.access(x.node, x.offset, axes)
        operands.append(access._replace(strides=access.strides + strides_along(along_k, depths)))
    operands += [chain.access(c.node, c.offset, c.factors) for c in cs]
    return ProductOperands(chain, operands, sizes + depths, (m, n, k))


def plan_product(
    group: Group,
    buffers: Buffers,
    timing: Timing,
    *,
    unshared: bool,
    alone: bool,
    feeds_maps: bool,
) -> Contraction | None:
    """None if the epilogue is too large for the scratchpad.

    No map runs beside an `unshared` product. One that is `alone` has no kernel before or after it.
    """
    assert group.product is not None
    config, (a, w, *cs) = timing.config, group.product.operands
    chain, operands, sizes, (m, n, k) = product_operands(group, buffers)
    initial = Initial.NONE
    if cs:
        initial = Initial.MATRIX if any(operands[2].strides[dim] for dim in m) else Initial.ROW

    vector_cycles = _VECTOR_SLOWDOWN * chain.passes / config.lanes
    short = vector_cycles < _SHORT_EPILOGUE * a.shape[2] / (config.rows * config.cols)
    areas = [small_area(config), shared_area(config, Cursor.EPILOGUE)]
    room = usable_words(config)
    for area in areas if short else areas[1:]:
        tiler, stores = Tiler(chain, area, timing), chain.stores
        largest = max(stores, key=lambda x: x.value.shape is TileShape.FULL)
        product = Product(
            sizes,
            m,
            n,
            k,
            operands[0].strides,
            operands[1].strides,
            largest.access.strides + (0,) * len(k),
            largest.order,
            a_in_bytes=operands[0].buffer.in_bytes,
            w_in_bytes=operands[1].buffer.in_bytes,
            y_words=chain.product_words,
            y_room=room if unshared and not chain.steps and not cs else room // 2,
            initial=initial,
            widest=tiler.widest(w.shape[2]),
            by_rows=group.by_rows,
            vector_cycles=vector_cycles,
            loaded_words=_words(chain.loads) + (2 if initial is Initial.MATRIX else 0),
            stored_words=_words(stores),
            alone=alone,
            feeds_maps=feeds_maps,
        )
        if blocks := choose_blocks(product, timing):
            return Contraction(operands, product, blocks, tiler, group.product.layer, timing)
    return None


def _words(moves: Sequence[Move]) -> float:
    """In memory, for each result."""
    full = (x.access.buffer for x in moves if x.value.shape is TileShape.FULL)
    return sum(buffer.memory_dtype.itemsize for buffer in full) / 2
