"""Giving a chain's values their places in the scratchpad, and writing the code of its tiles."""

import math
from bisect import bisect
from collections.abc import Sequence
from operator import mul
from typing import Any, NamedTuple

from mxu.compiler.chain import Chain, Move, TileShape, Value, VectorPass, WindowLoad
from mxu.compiler.code import Code, Op, looped, operation
from mxu.compiler.scratchpad import LARGEST_BUFFER, Area
from mxu.compiler.slots import Slot, assign_slots
from mxu.compiler.space import Box, Sizes, largest_tile, tiled
from mxu.compiler.transfers import Layout, laid_out, transfer
from mxu.ir.affine import Index, Offset
from mxu.spec.isa.instructions import (
    REDUCTIONS,
    Address,
    Format,
    Load,
    Operation,
    Spread,
    Store,
    Transpose,
    Vector,
)
from mxu.spec.timing.costs import Timing

_ROWS_TO_SHARE = 8  # A tile is narrowed until so many rows share what it loads for its columns.


class Plan(NamedTuple):
    """The `extents` of a tile in each dimension. The `hoisted` loads are done once for all."""

    extents: Sizes
    addresses: dict[Slot, Address]
    hoisted: list[Move]


class Tiler:
    """Unless it `stores`, a tile's results stay in the scratchpad, for another kernel to take."""

    stores = True

    def __init__(self, chain: Chain, area: Area, timing: Timing) -> None:
        self.chain, self.area, self._timing = chain, area, timing
        self._windows = {
            x: Slot(0, TileShape.FULL, x.access.buffer.words, True, x) for x in chain.windows
        }
        self._slots = assign_slots(chain, len(area.sides))
        self._plans: dict[Sizes, Plan | None] = {}

    def widest(self, most: int, height: int = 1) -> int:
        """How many columns fit, of a tile with so many rows."""

        def too_wide(width: int) -> bool:
            return self._addresses(height, width, []) is None

        return bisect(range(1, min(most, LARGEST_BUFFER) + 1), False, key=too_wide)

    def plan(self, sizes: Sizes, *, may_narrow: bool = False) -> Plan | None:
        """For a box of these sizes. None if not even one row fits."""
        if sizes not in self._plans:
            self._plans[sizes] = self._plan(sizes, may_narrow)
        return self._plans[sizes]

    def setup(self, box: Box, plan: Plan) -> Code:
        return [item for load in plan.hoisted for item in self._move(Load, load, box, plan)]

    def tiles(self, box: Box, plan: Plan, y: Address | None = None) -> Code:
        """`y` is where the array has left this box of the product, one row after another."""
        chain = self.chain
        dims = chain.rows + chain.cols
        outer = [dim for dim in range(len(plan.extents)) if dim not in dims]
        dense = [box.volume(dims[n + 1 :]) for n in range(len(dims))]

        def tile(part: Box) -> Code:
            steps = zip(dims, dense, strict=True)
            within: Offset = sum(part.starts[dim] * stride for dim, stride in steps)
            code = self._tile(box.holding(part), plan, y or Address(), within)
            return [looped(Index(1), code)]

        extents = [(dim, plan.extents[dim]) for dim in (*outer, *dims)]
        return tiled(Box.whole(box.sizes), extents, tile)

    def epilogue(self, box: Box, y: Address) -> Code:
        """All the code for a box of a product that is known to fit. `y` is as for `tiles`."""
        plan = self.plan(box.sizes)
        assert plan is not None
        return self.setup(box, plan) + self.tiles(box, plan, y)

    def _plan(self, sizes: Sizes, may_narrow: bool) -> Plan | None:
        chain = self.chain
        tall, wide = (tuple(sizes[dim] for dim in dims) for dims in (chain.rows, chain.cols))
        height, width = math.prod(tall), math.prod(wide)
        if may_narrow:
            shares = self._windows or any(x.value.shape is TileShape.PER_COL for x in chain.loads)
            wanted = _ROWS_TO_SHARE if shares else 1
            if chain.transposes:
                wanted = math.isqrt(self.widest(LARGEST_BUFFER))
            widest = self.widest(width, min(height, max(wanted, 1))) or self.widest(width)
            wide = largest_tile(wide, widest, self._timing.config.lanes)

        moving = [
            dim for dim in range(len(chain.sizes)) if dim not in chain.cols and sizes[dim] > 1
        ]
        hoisted = [
            load
            for load in chain.loads
            if math.prod(wide) == width
            and load.value.shape in (TileShape.PER_COL, TileShape.ONE)
            and not any(load.access.strides[dim] for dim in moving)
        ]

        def too_tall(rows: int) -> bool:
            return self._addresses(rows, math.prod(wide), hoisted) is None

        if not (tallest := bisect(range(1, min(height, LARGEST_BUFFER) + 1), False, key=too_tall)):
            return None
        tall = largest_tile(tall, tallest)
        found = dict(zip(chain.rows + chain.cols, tall + wide, strict=True))
        addresses = self._addresses(math.prod(tall), math.prod(wide), hoisted)
        assert addresses is not None
        return Plan(tuple(found.get(n, 1) for n in range(len(chain.sizes))), addresses, hoisted)

    def _addresses(
        self, height: int, width: int, hoisted: Sequence[Move]
    ) -> dict[Slot, Address] | None:
        """What moves comes first in each buffer of the ring. The rest takes what room is left."""
        sides, room = self.area
        still = {self._slots[load.value] for load in hoisted}
        counts = {
            TileShape.FULL: height * width,
            TileShape.PER_ROW: height,
            TileShape.PER_COL: width,
        }
        used, addresses = [[0] * ring.slots for ring in sides], {}
        slots = dict.fromkeys([*self._windows.values(), *self._slots.values()])
        for slot in sorted(slots, key=lambda slot: not slot.moved or slot in still):
            words = slot.words * counts.get(slot.shape, 1)
            if slot.window:
                words = slot.words * self._window_layout(slot.window, height, width).size
            ring, ends = sides[slot.side % len(sides)], used[slot.side % len(sides)]
            if slot.moved and slot not in still:
                addresses[slot] = ring.address._replace(offset=ring.start + ends[0])
                ends[:] = [end + words for end in ends]
            else:
                turn = ends.index(min(ends))
                addresses[slot] = Address(ring.start + turn * ring.stride + ends[turn])
                ends[turn] += words
        return addresses if max(map(max, used)) <= room else None

    def _window_layout(self, window: WindowLoad, height: int, width: int) -> Layout:
        chain = self.chain
        tile = dict.fromkeys(chain.rows, height) | dict.fromkeys(chain.cols, width)
        sizes = tuple(tile.get(dim, 1) for dim in range(len(chain.sizes)))
        return laid_out(sizes + window.items, window.access.strides, window.order)

    def _tile(self, box: Box, plan: Plan, y: Address, within: Offset) -> Code:
        chain, code = self.chain, Code()
        product = (y, within * chain.product_words)
        if any(address.register for address in plan.addresses.values()):
            code += self.area.sides[0].advance()
        for (access, items, order, layer), slot in self._windows.items():
            more = Box(box.starts[: len(chain.sizes)] + (0,) * len(items), box.sizes + items)
            code += transfer(
                Load, access, more, order, (plan.addresses[slot], 0), layer, self._timing
            )
        for load in chain.loads:
            if load not in plan.hoisted:
                code += self._move(Load, load, box, plan)
        steps = (step for step in chain.steps if not self._is_idle(step))
        code += (self._step(step, box, plan, product) for step in steps)
        for store in chain.stores if self.stores else ():
            code += self._move(Store, store, box, plan, product)
        return code

    def _is_idle(self, step: VectorPass) -> bool:
        """A copy onto itself, as when a selection starts from a value that it then replaces."""
        x, y = step.operands[0], step.y
        in_place = x.bf16 == y.bf16 and self._slots.get(x) is self._slots[y]
        return step.operation is Operation.COPY and in_place

    def place(
        self, x: Value, plan: Plan, product: tuple[Address, Offset]
    ) -> tuple[Address, Offset]:
        if x is self.chain.product:
            return product
        return plan.addresses[self._windows[x.window] if x.window else self._slots[x]], 0

    def _move(
        self,
        kind: type[Load | Store],
        move: Move,
        box: Box,
        plan: Plan,
        product: tuple[Address, Offset] = (Address(), 0),
    ) -> Code:
        place = self.place(move.value, plan, product)
        return transfer(kind, move.access, box, move.order, place, move.layer, self._timing)

    def _step(self, step: VectorPass, box: Box, plan: Plan, product: tuple[Address, Offset]) -> Op:
        """Where every operand is dense, the rows are joined into one, which wastes no lanes."""
        chain = self.chain
        height, width = box.volume(chain.rows), box.volume(chain.cols)
        named = dict(zip("yab", (step.y, *step.operands), strict=False))
        shapes = {x.shape for x in named.values()} - {TileShape.IMMEDIATE, TileShape.ONE}
        flat = len(shapes) == 1 and step.operation not in (None, *REDUCTIONS)
        flat &= not any(x.window for x in named.values())
        fields: dict[str, Any] = {"rows": height, "cols": width}
        if flat:
            fields = {"rows": 1, "cols": height * (width if TileShape.FULL in shapes else 1)}
        offsets = {}
        for name, x in named.items():
            number = Format.BF16 if x.bf16 else Format.FP32
            if x.shape is TileShape.IMMEDIATE:
                fields |= {f"{name}_spread": Spread.IMMEDIATE, "immediate": x.bits}
                continue
            fields[name], offsets[name] = self.place(x, plan, product)
            stride = {TileShape.FULL: width, TileShape.PER_ROW: 1}.get(x.shape, 0)
            if x.window:
                strides = self._window_layout(x.window, height, width).strides
                offsets[name] = number.words * sum(map(mul, x.item, strides[len(chain.sizes) :]))
                stride = sum(strides[dim] for dim in chain.rows)
            fields[f"{name}_stride"] = stride * number.words
            if step.operation is not None:
                fields[f"{name}_format"] = number
            if name != "y" and (
                x.shape is TileShape.ONE or (x.shape is TileShape.PER_ROW and not flat)
            ):
                fields[f"{name}_spread"] = Spread.PER_ROW
        if step.operation is None:
            fields["y_stride"] = height
            return operation(Transpose(**fields), offsets, step.layer, self._timing)
        instruction = Vector(operation=step.operation, **fields)
        return operation(instruction, offsets, step.layer, self._timing)
