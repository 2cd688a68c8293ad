"""A group's vector work, planned once for all its tiles: what is loaded, computed and stored."""

import enum
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from mxu.compiler.buffers import Buffers
from mxu.compiler.fusion import Group
from mxu.compiler.space import Access, Dims, Sizes, strides_along
from mxu.compiler.transfers import Order, plain_order, sliding
from mxu.ir.affine import Offset, least, terms_of
from mxu.ir.evaluate import VECTOR_OPERATIONS, numbers
from mxu.ir.layout import Axis, Factor, length, varies
from mxu.ir.tensor import Kind, Node, Tensor
from mxu.spec.formats import fp32_bits
from mxu.spec.isa.instructions import Operation


class TileShape(enum.Enum):
    """How many numbers a value has in a tile."""

    FULL = enum.auto()
    PER_ROW = enum.auto()
    PER_COL = enum.auto()
    ONE = enum.auto()
    IMMEDIATE = enum.auto()


class WindowLoad(NamedTuple):
    """Shifted views of one node, such as a pool's. Their items are more dimensions of `access`."""

    access: Access
    items: Sizes
    order: Order
    layer: str


@dataclass(eq=False)
class Value:
    """`bits` are an immediate's. One of the views of a `window` is at `item` in it."""

    shape: TileShape
    bf16: bool
    bits: int = 0
    window: WindowLoad | None = None
    item: Sizes = ()

    @property
    def words(self) -> int:
        """In each number."""
        return 1 if self.bf16 else 2


class VectorPass(NamedTuple):
    """With no operation, it transposes."""

    operation: Operation | None
    y: Value
    operands: tuple[Value, ...]
    layer: str


class Move(NamedTuple):
    access: Access
    value: Value
    order: Order
    layer: str


class Chain:
    """The `loads`, `steps` and `stores` of one tile, whatever its size.

    Attributes:
        rows, cols: The dimensions of which a tile may have more than one index.
        product: The value that the array leaves in Y, if the group has a product.
    """

    def __init__(
        self,
        group: Group,
        sizes: Sizes,
        tile: tuple[Dims, Dims],
        buffers: Buffers,
    ) -> None:
        self.sizes, (self.rows, self.cols), self.by_rows = sizes, tile, group.by_rows
        self.steps: list[VectorPass] = []
        self.stores: list[Move] = []
        self.product: Value | None = None
        self._size, self._buffers = group.size, buffers
        self._loads: dict[Access, Move] = {}
        self._values: dict[Node, Value] = {}

        stored = [node for node in group.members if buffers.is_stored(node, group)]
        inside = [x.node for node in group.members for x in node.operands]
        # A result whose only use is to be rounded is written as bf16 in the first place.
        narrow = {
            node.operands[0].node
            for node in group.members
            if node.op is Kind.COPY and node.bf16 and inside.count(node.operands[0].node) == 1
        }.difference(stored)
        for node in group.members:
            self._values[node] = value = self._compute(node, node.bf16 or node in narrow)
            if node in stored:
                self._store(self.access(*buffers.home(node)), value, node.layer)
        self.loads = list(self._loads.values())
        self.reads = [load.access for load in self.loads]
        self.windows: list[WindowLoad] = []

    @property
    def product_words(self) -> int:
        """In each number that the array leaves in Y."""
        return self.product.words if self.product else 2

    @property
    def transposes(self) -> bool:
        return any(step.operation is None for step in self.steps)

    @property
    def passes(self) -> int:
        """How often the vector unit goes over the whole tile."""
        full = (x for x in self.steps if any(v.shape is TileShape.FULL for v in (x.y, *x.operands)))
        return sum(2 if step.operation is Operation.ROW_SUM else 1 for step in full)

    def access(self, node: Node, offset: Offset, axis: Axis) -> Access:
        """An axis that is shorter than the group has one number a row."""
        spread = (*axis, Factor(self._size // length(axis), 0))
        buffer, start = self._buffers.locate(node)
        return Access(buffer, start + offset, strides_along(spread, self.sizes))

    def find_windows(self) -> bool:
        """Let views that overlap share one load. The tile must have one dimension each way."""
        stored = {store.value for store in self.stores}
        alike = defaultdict(list)
        for load in self.loads:
            (buffer, offset, strides), value = load[:2]
            if value.shape is TileShape.FULL and value not in stored and not terms_of(offset):
                alike[buffer, strides].append(load)
        self.windows = [window for loads in alike.values() if (window := self._window(loads))]
        self.loads = [load for load in self.loads if not load.value.window]
        return bool(self.windows)

    def _window(self, loads: list[Move]) -> WindowLoad | None:
        loads = sorted(loads, key=lambda load: least(load.access.offset))
        first, known = loads[0].access, len(self.sizes)
        items = _grid([least(load.access.offset) for load in loads])
        if not items or not self.cols or first.strides[self.cols[0]] != 1:
            return None
        sizes, strides = (*self.sizes, *(f.size for f in items)), first.strides
        strides += tuple(factor.stride for factor in items)
        tile, more = self.rows + self.cols, tuple(range(known, len(sizes)))
        if not (pairs := sliding(sizes, strides, tile, more)):
            return None
        single = plain_order(tuple(dim for dim in tile + more if not any(dim in p for p in pairs)))
        # The columns stay innermost, and the rest go as they lie in memory.
        order = sorted(
            [*pairs, *single],
            key=lambda dims: (self.cols[0] in dims, -min(strides[dim] for dim in dims)),
        )
        window = WindowLoad(
            first._replace(strides=strides), sizes[known:], tuple(order), loads[0].layer
        )
        for n, load in enumerate(loads):
            item = (n // length(items[at + 1 :]) % f.size for at, f in enumerate(items))
            load.value.window, load.value.item = window, tuple(item)
        return window

    def _compute(self, node: Node, bf16: bool) -> Value:
        y = Value(TileShape.FULL if node.size == self._size else TileShape.PER_ROW, bf16)
        if node.op is Kind.MATMUL:
            self.product = y
            return y
        first, *others = node.operands
        # An instruction has room for only one immediate.
        crowded = bool(others) and immediate_of(others[0]) is not None
        operands = (
            self._operand(first, node.layer, loaded=crowded),
            *(self._operand(x, node.layer) for x in others),
        )
        if node.op is Kind.COPY and (operands[0].shape, operands[0].bf16) == (y.shape, bf16):
            return operands[0]
        if node.op is Kind.SELECT:
            self.steps.append(VectorPass(Operation.COPY, y, operands[2:], node.layer))
        self.steps.append(VectorPass(VECTOR_OPERATIONS[node.op], y, operands[:2], node.layer))
        return y

    def _operand(self, x: Tensor, layer: str, *, loaded: bool = False) -> Value:
        if x.node in self._values:
            return self._values[x.node]
        if not loaded and (bits := immediate_of(x)) is not None:
            return Value(TileShape.IMMEDIATE, False, bits)
        access = self.access(x.node, x.offset, x.factors)
        down, across = (any(access.strides[n] for n in dims) for dims in (self.rows, self.cols))
        if across:
            shape = TileShape.FULL if down or not self.rows else TileShape.PER_COL
        else:
            shape = TileShape.PER_ROW if down else TileShape.ONE
        load = Move(access, Value(shape, x.node.bf16), self._order(shape), layer)
        return self._loads.setdefault(access, load).value

    def _store(self, access: Access, value: Value, layer: str) -> None:
        """The transposer turns a tile whose rows lie side by side in memory. It takes only bf16."""
        order, strides = self._order(value.shape), access.strides
        full = value.bf16 and value.shape is TileShape.FULL and self.rows and self.cols
        if full and strides[self.rows[-1]] == 1 != strides[self.cols[-1]]:
            turned, order = Value(TileShape.FULL, True), plain_order(self.cols + self.rows)
            self.steps.append(VectorPass(None, turned, (value,), layer))
            value = turned
        self.stores.append(Move(access, value, order, layer))

    def _order(self, shape: TileShape) -> Order:
        tall, wide = (
            shape in (TileShape.FULL, TileShape.PER_ROW),
            shape in (TileShape.FULL, TileShape.PER_COL),
        )
        return plain_order((self.rows if tall else ()) + (self.cols if wide else ()))


def immediate_of(x: Tensor) -> int | None:
    """The fp32 bits of a constant that is one number everywhere."""
    if x.node.op is not Kind.CONSTANT or not x.size or varies(x.factors):
        return None
    return int(fp32_bits(numbers(x.node, x.node.value[x.offset :][:1]))[0])


def _grid(offsets: Sequence[int]) -> Axis | None:
    """The factors that give these rising offsets from the first, if any do."""
    if len(offsets) == 1:
        return ()
    step, size = offsets[1] - offsets[0], 2
    while size < len(offsets) and offsets[size] == offsets[0] + size * step:
        size += 1
    starts = offsets[::size]
    if [start + n * step for start in starts for n in range(size)] != list(offsets):
        return None
    outer = _grid(starts)
    return None if outer is None else (*outer, Factor(size, step))
