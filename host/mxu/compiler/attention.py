"""Two products with work on whole rows between them, as attention has, in one kernel.

A few rows go through both products before the next begin, so what lies between is never stored.
Both Ws stay in bank 1 for each item of the batch, and each Y has a quarter of bank 2.
"""

from bisect import bisect
from collections.abc import Iterator, Sequence

from mxu.compiler.buffers import Buffers
from mxu.compiler.code import Code, DataIndex, operation
from mxu.compiler.fusion import Group
from mxu.compiler.kernel import Indivisible, Kernel
from mxu.compiler.prefetch import prefetched
from mxu.compiler.products import product_operands
from mxu.compiler.scratchpad import (
    LARGEST_BUFFER,
    Area,
    Cursor,
    Ring,
    initial_room,
    shared_area,
    small_area,
    usable_words,
)
from mxu.compiler.space import Access, Box, Dims, even_extent, tiled
from mxu.compiler.tiles import Tiler
from mxu.compiler.transfers import plain_order, transfer
from mxu.ir.affine import terms_of
from mxu.spec.isa.instructions import LONGEST_SIDE, Address, Finish, Load, Matmul, Start, bank
from mxu.spec.timing.costs import Timing
from mxu.support.integers import ceil_div


class _Stage:
    """One product and its epilogue. A `rows` box is of the batch's dimensions, and then M."""

    def __init__(self, group: Group, area: Area, buffers: Buffers, timing: Timing) -> None:
        assert group.product is not None
        chain, (self.a, self.w, *self.c), sizes, dims = product_operands(group, buffers)
        self.chain, self.tiler, self._timing = chain, Tiler(chain, area, timing), timing
        self._layer, (self.m, self.n, self.k) = group.product.layer, dims
        self.outer = sizes[: len(sizes) - len(self.n + self.k)]
        self.depth, self.width = group.product.operands[1].shape[1:]
        self._words = chain.product_words

    @property
    def is_plain(self) -> bool:
        """M, N and K have one stride each, and any C is one row."""
        simple = len(self.m) == len(self.n) == len(self.k) == 1
        fits = max(self.width, self.depth) <= LONGEST_SIDE
        return simple and fits and not any(c.strides[self.m[0]] for c in self.c)

    def takes(self, height: int) -> bool:
        config = self._timing.config
        plan = self.tiler.plan((1,) * self.m[0] + (height, self.width))
        return (
            plan is not None
            and plan.extents[-2] == height
            and height * self.width * self._words <= usable_words(config) // 4
            and height * ceil_div(self.width, config.cols) <= config.accumulator_depth
        )

    def load(self, x: Access, rows: Box, dims: Dims, place: Address) -> Code:
        box = Box((*rows.starts, 0, 0), (*rows.sizes, self.width, self.depth))
        return transfer(Load, x, box, plain_order(dims), (place, 0), self._layer, self._timing)

    def code(self, rows: Box, a: Address, w: Address, y: Address) -> tuple[Code, Address]:
        """And where it leaves its first result, for as long as the epilogue's ring stands still."""
        box = Box((*rows.starts, 0), (*rows.sizes, self.width))
        matmul = Matmul(
            m=rows.sizes[-1],
            k=self.depth,
            n=self.width,
            a=a,
            a_stride=self.depth,
            w=w,
            w_stride=self.width,
            y=y,
            y_stride=self._words * self.width,
            c=Address(bank(3)),
            start=Start.INITIAL if self.c else Start.NOTHING,
            finish=Finish.FP32 if self._words == 2 else Finish.BF16,
        )
        plan = self.tiler.plan(box.sizes)
        assert plan is not None
        epilogue = self.tiler.setup(box, plan) + self.tiler.tiles(box, plan, y)
        result, _ = self.tiler.place(self.chain.stores[0].value, plan, (y, 0))
        return [operation(matmul, {}, self._layer, self._timing), *epilogue], result


def attention_in(
    groups: Sequence[Group], buffers: Buffers, timing: Timing
) -> Iterator[tuple[Group, Group, Kernel]]:
    """Each pair of groups that one kernel can stand for, in the place of the second."""
    making = {group.members[-1]: group for group in groups if group.by_rows and group.product}
    for second in (group for group in groups if not group.by_rows):
        first = second.product and making.get(second.product.operands[0].node)
        if first and (kernel := _plan(first, second, buffers, timing)):
            yield first, second, kernel


def _plan(first: Group, second: Group, buffers: Buffers, timing: Timing) -> Kernel | None:
    """None unless all that `first` makes is the A of `second`, and both fit the scratchpad."""
    between, config = first.members[-1], timing.config
    assert first.product and second.product
    a, _, *c = second.product.operands
    private = [user for user, _ in buffers.uses[between]] == [second.product]
    if c or first.product.value or second.product.value or not private:
        return None
    both = Group(0, first.members + second.members)
    stored = (buffers.is_stored(x, both if x is between else first) for x in first.members)
    if any(stored) or between.size != first.size or not a.is_whole:
        return None
    scores = _Stage(first, shared_area(config, Cursor.MAP), buffers, timing)
    mixing = _Stage(second, small_area(config), buffers, timing)
    if not (scores.is_plain and mixing.is_plain) or scores.outer != mixing.outer:
        return None
    reads = [scores.a, scores.w, *scores.c, *scores.chain.reads]
    writes = [store.access for store in mixing.chain.stores]
    indices = (i for x in reads for i, _ in terms_of(x.offset) if isinstance(i, DataIndex))
    sources = [*(x.buffer for x in reads), *(buffers.locate(i.source.node)[0] for i in indices)]
    if buffers.overwritten.intersection(sources):  # They would be read too late.
        return None

    room, m = min(usable_words(config), LARGEST_BUFFER), scores.m[0]
    w_words = [half.depth * half.width for half in (scores, mixing)]

    def too_tall(height: int) -> bool:
        return 2 * height * scores.depth > room or not (
            scores.takes(height) and mixing.takes(height)
        )

    tallest = bisect(range(1, min(scores.outer[m], LONGEST_SIDE) + 1), False, key=too_tall)
    if 2 * tallest < min(config.rows, scores.outer[m]) or sum(w_words) > room:
        return None
    if 2 * scores.width > initial_room(config):
        return None
    height = even_extent(scores.outer[m], tallest)
    scores.tiler.stores = False
    a_ring = Ring.of(Cursor.A, bank(0), room, height * scores.depth)
    w_ring = Ring.of(Cursor.W, bank(1), room, sum(w_words))
    keys = w_ring.address
    values = keys._replace(offset=keys.offset + w_words[0])

    def some_rows(rows: Box) -> Code:
        code = [
            *a_ring.advance(),
            *scores.load(scores.a, rows, scores.m + scores.k, a_ring.address),
        ]
        scoring, shares = scores.code(rows, a_ring.address, keys, Address(bank(2)))
        return code + scoring + mixing.code(rows, shares, values, Address(bank(2) + room // 4))[0]

    def item(rows: Box) -> Code:
        code = [*w_ring.advance(), *scores.load(scores.w, rows, scores.k + scores.n, keys)]
        code += mixing.load(mixing.w, rows, mixing.k + mixing.n, values)
        for start in scores.c:
            code += scores.load(start, rows, scores.n, Address(bank(3)))
        return code + tiled(rows, [(m, height)], some_rows)

    code = tiled(Box.whole(scores.outer), [(dim, 1) for dim in range(m)], item)
    reads += mixing.w, *mixing.chain.reads
    return Indivisible(prefetched(code, [a_ring, w_ring]), reads, writes, uses_array=True)
