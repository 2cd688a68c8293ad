"""The code of a product: its blocks, their steps along K, and their epilogues."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from mxu.compiler.blocks import Blocks, Initial, Product, Stationary
from mxu.compiler.code import Code, operation, repeated
from mxu.compiler.interleave import interleaved
from mxu.compiler.kernel import PartCode
from mxu.compiler.prefetch import prefetched
from mxu.compiler.scratchpad import Cursor, Ring, usable_words
from mxu.compiler.space import Access, Box, Extents, tiled, tiled_with_ends, tiles_of
from mxu.compiler.tiles import Tiler
from mxu.compiler.transfers import Order, laid_out, plain_order, transfer
from mxu.ir.affine import Offset, least
from mxu.spec.isa.instructions import Address, Finish, Load, Matmul, Set, Start, bank
from mxu.spec.isa.sizes import QUEUE_DEPTH
from mxu.spec.timing.costs import Timing
from mxu.support.integers import ceil_div


class _PartOfK(NamedTuple):
    """`part` of what is `loaded` of A, for a `block` of Y. It may be the `first` or the `last`."""

    block: Box
    loaded: Box
    part: Box
    first: bool
    last: bool


class Contraction:
    """Every `Box` here has the dimensions batch, m, n and k in turn."""

    uses_array = True

    def __init__(
        self,
        operands: list[Access],
        product: Product,
        blocks: Blocks,
        tiler: Tiler,
        layer: str,
        timing: Timing,
    ) -> None:
        self._p, self._blocks, self._tiler = product, blocks, tiler
        self._layer, self._timing, self._whole = layer, timing, Box.whole(product.sizes)
        self._a, self._w = operands[:2]
        self._c = None if product.initial is Initial.NONE else operands[2]
        self._c_is_matrix = product.initial is Initial.MATRIX
        self._w_order = plain_order(product.k + product.n)
        self.reads = operands + tiler.chain.reads
        self.writes = [store.access for store in tiler.chain.stores]
        self.vector_cycles = product.vector_cycles * math.prod(tiler.chain.sizes)

        room = usable_words(timing.config)
        self.shares = len(tiler.area.sides) == 1 and product.y_room < room
        a_words = laid_out(blocks.a, product.a_strides, blocks.a_order).size
        w_words = laid_out(blocks.w, product.w_strides, self._w_order).size
        self._a_ring = Ring.of(Cursor.A, bank(0), room, a_words)
        self._w_ring = Ring.of(Cursor.W, bank(1), room, w_words)
        self._y_ring = Ring(Cursor.Y, bank(2), blocks.y_slots, product.y_room // blocks.y_slots)
        # Where the vector unit has work, a block's epilogue goes in among the next block's steps.
        self._pipelined = bool(tiler.chain.steps) and not self._c_is_matrix

        batch = tuple(range(len(product.sizes) - len(product.m + product.n + product.k)))
        outer, inner = product.m, product.n
        if blocks.stationary is Stationary.W:
            outer, inner = inner, outer
        self._outer = [(dim, blocks.step[dim]) for dim in batch + outer]
        self._inner = [(dim, blocks.step[dim]) for dim in inner]

    def parts(self, most: int) -> list[Box]:
        """A stationary operand would be loaded again for each part of the inner loops."""
        again = self._blocks.stationary is not Stationary.Y and self._timing.memory_is_slow
        cuts, sizes = [], self._p.sizes
        for loops in [self._outer] if again else [self._outer, self._inner]:
            for dim, extent in loops:  # The outermost that has more than one block is cut.
                if sizes[dim] > extent:
                    cuts.append((dim, extent * ceil_div(sizes[dim], extent * most)))
                    break
        return tiles_of(self._whole, cuts)

    def code(self, box: Box) -> PartCode:
        body, last = self._loops(box, [*self._outer, *self._inner], None)
        return PartCode([], body, self._epilogue(last))

    def _loops(self, box: Box, loops: Extents, waiting: Box | None) -> tuple[Code, Box | None]:
        """`waiting` is a slice of Y whose epilogue has yet to run. So is the result's box."""
        code = self._load_stationary(box) if len(loops) == len(self._inner) else []
        if not loops:
            steps, waiting = self._block(box, waiting)
            return code + steps, waiting
        (dim, extent), inner = loops[0], loops[1:]
        if not self._pipelined:
            return code + tiled(box, loops[:1], lambda x: self._loops(x, inner, None)[0]), None
        count, rest = divmod(box.sizes[dim], extent)
        if count:
            steps, first = self._loops(box.part(dim, 0, extent), inner, waiting)
            assert first is not None

            def last_slice(turn: Offset) -> Box:
                return first.part(dim, turn * extent, first.sizes[dim])

            def later(turn: Offset) -> Code:
                part = box.part(dim, (turn + 1) * extent, extent)
                return self._loops(part, inner, last_slice(turn))[0]

            code, waiting = code + steps + repeated(count - 1, later), last_slice(count - 1)
        if rest:
            steps, waiting = self._loops(box.part(dim, count * extent, rest), inner, waiting)
            code += steps
        return code, waiting

    def _block(self, box: Box, waiting: Box | None) -> tuple[Code, Box | None]:
        """Each slice of the block ends with a matmul that fills the next buffer of Y."""
        blocks, timing, slices = self._blocks, self._timing, [Box.whole(box.sizes)]
        if blocks.slice_width:
            widths = [(dim, blocks.slice_width) for dim in self._p.n[-1:]]
            slices = tiles_of(slices[0], [(dim, 1) for dim in blocks.grouped] + widths)
        code, endings = self._along_k(box, slices)
        if timing.memory_is_slow and box.volume(blocks.grouped) >= QUEUE_DEPTH:
            code = prefetched(code, [self._a_ring, self._w_ring])
        for piece, ending in zip(slices, endings, strict=True):
            if blocks.y_slots == 1:
                code = interleaved(code, self._epilogue(waiting), timing) + ending
            elif piece is slices[0]:
                code = interleaved(code + ending, self._epilogue(waiting), timing)
            else:
                code += interleaved(ending, self._epilogue(waiting), timing)
            waiting = box.holding(piece)
            if not self._pipelined:
                code, waiting = code + self._epilogue(waiting), None
            elif blocks.y_slots > 1:
                code.append(Set(register=int(Cursor.FINISHED_Y), value=Address(0, Cursor.Y)))
        return code, waiting

    def _along_k(self, block: Box, slices: Sequence[Box]) -> tuple[Code, list[Code]]:
        """All up to the last step's matmuls; and those, for each slice.

        A load of A serves one step or more, each of which loads its own W. The first step is
        sliced too if C is a matrix.
        """
        p, blocks, endings = self._p, self._blocks, list[Code]()

        def with_a(loaded: Box, first: bool, last: bool) -> Code:
            def with_w(part: Box, begins: bool, ends: bool) -> Code:
                step, code = _PartOfK(block, loaded, part, first and begins, last and ends), Code()
                if blocks.stationary is not Stationary.W:
                    code += self._load(self._w, self._w_ring, loaded.holding(part), self._w_order)
                sliced = step.last or (step.first and self._c_is_matrix)
                for n, piece in enumerate(slices if sliced else [Box.whole(block.sizes)]):
                    # C shares Y's cursor, which must turn just once between two slices.
                    turns = n > 0 or (step.first if self._c else step.last)
                    matmuls = [
                        *(self._y_ring.advance() if turns else []),
                        *self._matmuls(step, piece),
                    ]
                    if step.last:
                        endings.append(matmuls)
                    else:
                        code += matmuls
                return code

            code = Code()
            if blocks.stationary is not Stationary.A:
                code += self._load(self._a, self._a_ring, loaded, blocks.a_order)
            extents = [(dim, blocks.step[dim]) for dim in p.k]
            return code + tiled_with_ends(Box.whole(loaded.sizes), extents, with_w)

        return tiled_with_ends(block, [(dim, blocks.a[dim]) for dim in p.k], with_a), endings

    def _matmuls(self, step: _PartOfK, piece: Box) -> Code:
        """One for each group of rows in `piece` of the block."""
        p, blocks, block, cols = self._p, self._blocks, step.block, self._timing.config.cols
        a_strides = laid_out(step.loaded.sizes, p.a_strides, blocks.a_order).strides
        together = p.m[len(blocks.grouped) :]
        m, n, width = piece.volume(together), piece.volume(p.n), block.volume(p.n)
        column = sum(least(piece.starts[dim]) for dim in p.n)
        w_offset: Offset = column
        if blocks.stationary is Stationary.W:
            w_strides = laid_out(block.sizes, p.w_strides, self._w_order).strides
            starts = step.loaded.holding(step.part).starts
            w_offset += sum(starts[dim] * w_strides[dim] for dim in p.k)

        code = Code()
        fields: dict[str, Any] = {
            "m": m,
            "k": step.part.volume(p.k),
            "n": n,
            "a": self._a_ring.address,
            "w": self._w_ring.address,
            "w_stride": width,
            "a_stride": next((a_strides[d] for d in together[::-1] if piece.sizes[d] > 1), 0),
            "start": Start.NOTHING if step.first else Start.ACCUMULATOR,
            "finish": Finish.ACCUMULATOR,
        }
        if step.first and self._c:
            c = self._y_ring._replace(start=bank(3)).address
            c_stride, c_dims = (2 * n, p.m + p.n) if self._c_is_matrix else (0, p.n)
            fields |= {"start": Start.INITIAL, "c": c, "c_stride": c_stride}
            box, order = block.holding(piece), plain_order(c_dims)
            code += transfer(Load, self._c, box, order, (c, 0), self._layer, self._timing)
        if step.last:
            finish = Finish.FP32 if p.y_words == 2 else Finish.BF16
            fields |= {"finish": finish, "y": self._y_ring.address, "y_stride": p.y_words * n}

        numbering = laid_out(block.sizes, p.a_strides, plain_order(blocks.grouped)).strides
        for within, group in enumerate(tiles_of(piece, [(dim, 1) for dim in blocks.grouped])):
            a_offset = group.distance(a_strides) + step.part.distance(a_strides)
            offsets = {"a": a_offset, "w": w_offset}
            offsets |= {x: within * m * fields[f"{x}_stride"] for x in "cy" if x in fields}
            tiles = least(group.distance(numbering)) * ceil_div(width, cols) + column // cols
            matmul = Matmul(accumulator=tiles * m, **fields)
            code.append(operation(matmul, offsets, self._layer, self._timing))
        return code

    def _load_stationary(self, box: Box) -> Code:
        if self._blocks.stationary is Stationary.A:
            return self._load(self._a, self._a_ring, box, self._blocks.a_order)
        if self._blocks.stationary is Stationary.W:
            return self._load(self._w, self._w_ring, box, self._w_order)
        return []

    def _load(self, x: Access, ring: Ring, box: Box, order: Order) -> Code:
        moves = transfer(Load, x, box, order, (ring.address, 0), self._layer, self._timing)
        return [*ring.advance(), *moves]

    def _epilogue(self, piece: Box | None) -> Code:
        if piece is None:
            return []
        rank = len(self._tiler.chain.sizes)  # K is not among its dimensions.
        box = Box(piece.starts[:rank], piece.sizes[:rank])
        ring = self._y_ring._replace(cursor=Cursor.FINISHED_Y) if self._pipelined else self._y_ring
        return self._tiler.epilogue(box, ring.address)
