"""The code of a convolution whose rows are max-pooled as they leave the array.

It goes down one strip of the image after another. Bank 2 holds the convolution's last few rows.
The second half of bank 3 holds their maximum, and two rows of the pool for the epilogue.
"""

import math
from typing import Any

from mxu.compiler.buffers import Buffers
from mxu.compiler.chain import Chain
from mxu.compiler.code import Code, Op, operation
from mxu.compiler.fusion import Group
from mxu.compiler.kernel import Indivisible, Kernel
from mxu.compiler.patches import CHANNEL, COL, IMAGE, ROW, Patches
from mxu.compiler.prefetch import prefetched
from mxu.compiler.scratchpad import Cursor, Ring, small_area, usable_words
from mxu.compiler.space import Access, Box, tiled, tiled_with_ends
from mxu.compiler.tiles import Tiler
from mxu.compiler.transfers import Order, laid_out, plain_order, transfer
from mxu.ir.affine import least
from mxu.ir.tensor import Node, Tensor
from mxu.spec.isa.instructions import (
    Address,
    Finish,
    Format,
    Load,
    Matmul,
    Operation,
    Start,
    Vector,
    bank,
)
from mxu.spec.timing.costs import Timing


def plan_pooled_product(group: Group, buffers: Buffers, timing: Timing) -> Kernel | None:
    """None if the epilogue does not go by the pool's rows, or is too large."""
    assert group.product is not None
    patches: Patches = group.product.value
    sizes = patches.pooled[ROW:] if patches.pooled[IMAGE] == 1 else patches.pooled
    if group.by_rows or group.sizes(buffers.pieces) != sizes:
        return None
    chain = Chain(group, sizes, ((len(sizes) - 2,), (len(sizes) - 1,)), buffers)
    tiler = Tiler(chain, small_area(timing.config), timing)
    if tiler.widest(patches.channels) < patches.channels:
        return None
    return _Strips(group.product, tiler, buffers, timing).kernel()


class _Strips:
    """A `Box` here is of the pool's outputs, unless it is called `under` them."""

    def __init__(self, product: Node, tiler: Tiler, buffers: Buffers, timing: Timing) -> None:
        def access(x: Tensor, strides: tuple[int, ...]) -> Access:
            buffer, start = buffers.locate(x.node)
            return Access(buffer, start + x.offset, strides)

        self._p: Patches = product.value
        self._tiler, self._timing, self._layer = tiler, timing, product.layer
        (a, w, *initial), p, chain = product.operands, self._p, tiler.chain
        self._a, self._w = access(a, p.a_strides), access(w, p.w_strides)
        self._c = [access(c, (0, 0, 0, c.axes[2][0].stride)) for c in initial]
        self._format = Format.BF16 if chain.product and chain.product.bf16 else Format.FP32
        self._pixel = p.channels * self._format.words
        self._room = usable_words(timing.config)
        a_words = laid_out(p.largest, p.a_strides, p.a_order).size
        self._a_ring = Ring.of(Cursor.A, bank(0), self._room, a_words)

    def kernel(self) -> Kernel:
        p, under = self._p, Box.whole(self._p.sizes)
        code = self._load(self._w, under, p.w_order, Address(bank(1)))
        for c in self._c:
            code += self._load(c, under, plain_order((CHANNEL,)), Address(bank(3)))

        def strip(box: Box, *_: bool) -> Code:
            patches = tiled_with_ends(box, [(ROW, p.tall)], lambda x, *_: self._patch(x))
            return prefetched(patches, [self._a_ring])

        def image(box: Box) -> Code:
            return tiled_with_ends(box, [(COL, p.wide)], strip)

        code += tiled(Box.whole(p.pooled), [(IMAGE, 1)], image)
        chain = self._tiler.chain
        reads, writes = [self._a, self._w, *self._c, *chain.reads], [x.access for x in chain.stores]
        return Indivisible(code, reads, writes, uses_array=True)

    def _patch(self, box: Box) -> Code:
        """In a loop, every turn is like the first, since only the outermost windows are cut."""
        p = self._p
        top, left = least(box.starts[ROW]), least(box.starts[COL])
        outputs = range(top, top + box.sizes[ROW])
        done = p.down.reads(top - 1).stop if top else p.down.reads(0).start
        rows = range(done, p.down.reads(outputs[-1]).stop)
        cols = range(p.across.reads(left).start, p.across.reads(left + box.sizes[COL] - 1).stop)
        row = box.starts[ROW] * p.down.step + (rows.start - top * p.down.step)
        col = box.starts[COL] * p.across.step + (cols.start - left * p.across.step)
        under = Box.whole(p.sizes).part(IMAGE, box.starts[IMAGE], 1)
        under = under.part(ROW, row, len(rows)).part(COL, col, len(cols))

        code = Code()
        if rows:
            code += self._a_ring.advance()
            code += self._load(self._a, under, p.a_order, self._a_ring.address)
        for n, output in enumerate(outputs):
            needed = p.down.reads(output)
            code += (self._convolve(under, x - rows.start, x) for x in range(done, needed.stop))
            done, pooled = needed.stop, self._pooled_row(n)
            code += self._down(needed, len(cols))
            code += self._across(range(left, left + box.sizes[COL]), cols, pooled)
            code += self._epilogue(box.part(ROW, n, 1), Address(pooled))
        return code

    def _convolve(self, under: Box, within: int, row: int) -> Op:
        p = self._p
        strides = laid_out(under.sizes, p.a_strides, p.a_order).strides
        matmul = Matmul(
            m=under.sizes[COL],
            k=math.prod(p.sizes[CHANNEL + 1 :]),
            n=p.channels,
            a=self._a_ring.address,
            a_stride=strides[COL],
            w=Address(bank(1)),
            w_stride=p.channels,
            y=Address(self._row(row)),
            y_stride=self._pixel,
            c=Address(bank(3)),
            start=Start.INITIAL if self._c else Start.NOTHING,
            finish=Finish.FP32 if self._format is Format.FP32 else Finish.BF16,
        )
        return operation(matmul, {"a": within * strides[ROW]}, self._layer, self._timing)

    def _down(self, rows: range, pixels: int) -> Code:
        """The maximum of these rows of the convolution."""
        shape = {"rows": 1, "cols": pixels * self._p.channels}
        first, *rest = map(self._row, rows)
        code = [self._maximum(self._column_maxima, first, None, **shape)]
        return [
            *code,
            *(self._maximum(self._column_maxima, x, self._column_maxima, **shape) for x in rest),
        ]

    def _across(self, outputs: range, cols: range, y: int) -> Code:
        """It starts from an item of the window that every output has."""
        slide, code = self._p.across, Code()
        first = slide.always_inside[0]
        for item in sorted(range(slide.width), key=lambda item: item != first):
            places = {n: x * slide.step - slide.before + item for n, x in enumerate(outputs)}
            if having := [n for n, place in places.items() if place in cols]:
                a = self._column_maxima + (places[having[0]] - cols.start) * self._pixel
                at = y + having[0] * self._pixel
                shape = {"rows": len(having), "cols": self._p.channels}
                strides = {"a_stride": slide.step * self._pixel, "y_stride": self._pixel}
                code.append(self._maximum(at, a, None if item == first else at, **shape, **strides))
        return code

    def _maximum(self, y: int, a: int, b: int | None, **fields: Any) -> Op:
        """With no `b`, a copy."""
        fields |= {"y": Address(y), "a": Address(a), "operation": Operation.COPY}
        fields |= dict.fromkeys(["y_format", "a_format"], self._format)
        if b is not None:
            fields |= {"b": Address(b), "b_stride": fields.get("y_stride", 0)}
            fields |= {"b_format": self._format, "operation": Operation.MAX}
        return operation(Vector(**fields), {}, self._layer, self._timing)

    def _epilogue(self, row: Box, y: Address) -> Code:
        rank = len(self._tiler.chain.sizes)  # With one image, that is not among its dimensions.
        return self._tiler.epilogue(Box(row.starts[-rank:], row.sizes[-rank:]), y)

    def _row(self, row: int) -> int:
        return bank(2) + row % self._p.y_slots * (self._room // self._p.y_slots)

    @property
    def _column_maxima(self) -> int:
        return bank(3) + self._room // 2

    def _pooled_row(self, n: int) -> int:
        """Rows take turns in the last two eighths of bank 3."""
        return bank(3) + self._room * (6 + n % 2) // 8

    def _load(self, x: Access, under: Box, order: Order, place: Address) -> Code:
        return transfer(Load, x, under, order, (place, 0), self._layer, self._timing)
