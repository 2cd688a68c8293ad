"""The graph: nodes, which compute flat runs of numbers, and tensors, which are views of them."""

import enum
import itertools
import math
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import DTypeLike, NDArray

from mxu.ir.layout import Axis, Factor, length, merged, row_major, split
from mxu.spec.formats import BFLOAT16, BYTES, FP32

DType = np.dtype[Any]
BOOL = np.dtype(bool)
INTEGERS = frozenset(np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8))
DTYPES = frozenset({BOOL, *INTEGERS, BFLOAT16, FP32})


def device_type(dtype: DTypeLike) -> DType:
    """Real numbers of any other type are fp32 in a graph."""
    return np.dtype(dtype) if np.dtype(dtype) in DTYPES else FP32


class Kind(enum.Enum):
    """What a node computes. A comment gives the type of its `value`, which is otherwise None."""

    INPUT = enum.auto()
    CONSTANT = enum.auto()  # A flat array, of any real type.
    HOST = enum.auto()  # `HostResult`

    # Element-wise, of flat operands.
    COPY = enum.auto()  # To the node's dtype. A cast has a str: the user's operator.
    ADD = enum.auto()
    SUBTRACT = enum.auto()
    MULTIPLY = enum.auto()
    DIVIDE = enum.auto()
    MIN = enum.auto()
    MAX = enum.auto()
    LESS = enum.auto()
    LESS_EQUAL = enum.auto()
    EQUAL = enum.auto()
    SELECT = enum.auto()  # Of the value if true, the condition, and the value if false.
    EXP = enum.auto()
    LOG = enum.auto()
    SQRT = enum.auto()
    APPROXIMATE_RECIPROCAL = enum.auto()
    APPROXIMATE_RSQRT = enum.auto()

    # Of [rows, cols].
    ROW_SUM = enum.auto()
    ROW_MAX = enum.auto()

    # Of [batch, m, k] and [batch, k, n], and perhaps starting from [batch, m, n].
    MATMUL = enum.auto()  # For a convolution, an int: the channels in each item of the window.
    ASSEMBLE = enum.auto()  # A `Place` for each operand. These are COPY nodes, its pieces.
    EXCHANGE = enum.auto()  # `routes.Exchange`. Of a flat operand, on every core of a pod.

    # `loops` makes the rest, and `scopes` takes them apart.
    OFFSET = enum.auto()  # `Shift`. Another node's numbers, from where an index says.
    UPDATE = enum.auto()  # `Update`. Of another node, the piece that goes into it, and indices.
    COUNTER = enum.auto()  # An int: the loop's most turns. Of their list, and perhaps its last.
    CARRIED = enum.auto()  # What one turn hands to the next. Its operand is the counter.
    LOOP = enum.auto()  # Its counter; then the carried nodes, their initial and their next values.
    RESULT = enum.auto()  # An int: which of a loop's carried values this is, after the last turn.


COMPARISONS = frozenset({Kind.LESS, Kind.LESS_EQUAL, Kind.EQUAL})
REDUCTIONS = frozenset({Kind.ROW_SUM, Kind.ROW_MAX})
ELEMENTWISE = {
    **dict.fromkeys([Kind.COPY, Kind.EXP, Kind.LOG, Kind.SQRT], 1),
    **dict.fromkeys([Kind.APPROXIMATE_RECIPROCAL, Kind.APPROXIMATE_RSQRT], 1),
    **dict.fromkeys([Kind.ADD, Kind.SUBTRACT, Kind.MULTIPLY, Kind.DIVIDE], 2),
    **dict.fromkeys([Kind.MIN, Kind.MAX, *COMPARISONS], 2),
    Kind.SELECT: 3,
}
"""How many operands each has."""


class HostCall(Protocol):
    """Work that the device cannot do. `name` says what, in the report."""

    @property
    def name(self) -> str: ...

    def __call__(self, *arguments: NDArray[Any]) -> Sequence[NDArray[Any]]: ...


class HostResult(NamedTuple):
    call: HostCall
    position: int


class Place(NamedTuple):
    """Where in a node a piece goes."""

    offset: int
    factors: Axis


class Shift(NamedTuple):
    """An index below `limit` moves something by `first` + `step` × index numbers."""

    first: int
    step: int
    limit: int


class Update(NamedTuple):
    place: Place
    shifts: tuple[Shift, ...]


_layer: ContextVar[str] = ContextVar("layer", default="")


@contextmanager
def layer(name: str) -> Iterator[None]:
    """Name the nodes made meanwhile, for the report."""
    token = _layer.set(name)
    try:
        yield
    finally:
        _layer.reset(token)


@dataclass(eq=False, repr=False)
class Node:
    """`size` numbers of one of the `DTYPES`. `number` rises along every edge."""

    op: Kind
    size: int
    operands: tuple["Tensor", ...] = ()
    dtype: DType = FP32
    value: Any = None
    layer: str = field(default_factory=_layer.get)
    number: int = field(default_factory=itertools.count().__next__)
    users: dict[Any, Any] = field(default_factory=dict)
    """Nodes made from this one, by their recipe, so that none is made twice."""
    source: "Tensor | None" = None
    """For a constant that was copied from another, and perhaps rounded, that other."""
    is_split: bool = False
    """It holds the bf16 terms of other numbers, which no pass may round further."""

    @property
    def bf16(self) -> bool:
        """The core works on its numbers as bf16, which has every 8-bit integer, not as fp32."""
        return self.dtype.itemsize == 1 or self.dtype == BFLOAT16

    @property
    def words(self) -> int:
        """In each number, in the scratchpad."""
        return 1 if self.bf16 else 2

    @property
    def in_bytes(self) -> bool:
        """It lies in memory as a byte a number. Stores cannot narrow, so it comes from the host."""
        return self.dtype in BYTES and self.op in (Kind.INPUT, Kind.CONSTANT, Kind.HOST)

    @property
    def memory_dtype(self) -> DType:
        if self.in_bytes:
            return self.dtype
        return BFLOAT16 if self.bf16 else FP32

    @property
    def rounds_to_bf16(self) -> bool:
        return self.op is Kind.COPY and self.dtype == BFLOAT16

    @property
    def flat(self) -> "Tensor":
        """All of its numbers, along one axis."""
        return self.shaped(self.size)

    def shaped(self, *shape: int) -> "Tensor":
        return Tensor(self, 0, row_major(shape))


@dataclass(frozen=True)
class Tensor:
    """Its methods are numpy's, and move no data unless strides cannot describe the result."""

    node: Node
    offset: int
    axes: tuple[Axis, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(length, self.axes))

    @property
    def ndim(self) -> int:
        return len(self.axes)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def factors(self) -> Axis:
        """All axes as one."""
        return merged(itertools.chain(*self.axes))

    @property
    def is_whole(self) -> bool:
        """It is all of its node, in the node's own order."""
        return not self.offset and self.factors == merged([Factor(self.node.size, 1)])

    @property
    def is_buffer(self) -> bool:
        """It is all of a node that holds numbers of its own, and so could be written over."""
        return self.is_whole and self.node.op not in (Kind.OFFSET, Kind.COUNTER)

    def of(self, values: NDArray[Any]) -> NDArray[Any]:
        """This view of the node's flat `values`."""
        return viewed(values, self.offset, self.axes)

    def copy(self) -> "Tensor":
        """The same numbers in a node of their own, in row-major order."""
        flat = replace(self, axes=(self.factors,))
        return node_for(Kind.COPY, self.size, (flat,), self.node.dtype).shaped(*self.shape)

    def reshape(self, shape: Sequence[int]) -> "Tensor":
        if math.prod(shape) != self.size:
            raise ValueError(f"cannot reshape {self.shape} to {tuple(shape)}")
        axes = split(self.factors, shape) if self.size else row_major(shape)
        return self.copy().reshape(shape) if axes is None else replace(self, axes=axes)

    def transpose(self, order: Sequence[int]) -> "Tensor":
        if sorted(axis % self.ndim for axis in order) != list(range(self.ndim)):
            raise ValueError(f"{tuple(order)} is no order of {self.ndim} axes")
        return replace(self, axes=tuple(self.axes[axis] for axis in order))

    def broadcast_to(self, shape: Sequence[int]) -> "Tensor":
        if np.broadcast_shapes(self.shape, shape) != tuple(shape):
            raise ValueError(f"cannot broadcast {self.shape} to {tuple(shape)}")
        axes = ((),) * (len(shape) - self.ndim) + self.axes
        spread = (axis or merged([Factor(n, 0)]) for axis, n in zip(axes, shape, strict=True))
        return replace(self, axes=tuple(spread))

    def slice(self, axis: int, start: int, count: int, step: int = 1) -> "Tensor":
        """`count` items of one axis, from `start`. Neither `start` nor `step` is negative."""
        return self._select(axis % self.ndim, start, [(count, step)])

    def windows(self, axis: int, size: int, step: int = 1, dilation: int = 1) -> "Tensor":
        """Replace an axis by two: each place where a window fits, and the items in that window."""
        places = max(0, (self.shape[axis] - (size - 1) * dilation - 1) // step + 1)
        return self._select(axis % self.ndim, 0, [(places, step), (size, dilation)])

    def _select(self, axis: int, start: int, runs: list[tuple[int, int]]) -> "Tensor":
        if runs == [(self.shape[axis], 1)] and not start:
            return self
        last = start + sum((count - 1) * step for count, step in runs)
        if all(count for count, _ in runs) and not 0 <= start <= last < self.shape[axis]:
            raise ValueError(f"items {start} to {last} are outside an axis of {self.shape[axis]}")
        if len(self.axes[axis]) > 1:
            return self.copy()._select(axis, start, runs)
        stride = self.axes[axis][0].stride if self.axes[axis] else 0
        new = (merged([Factor(count, step * stride)]) for count, step in runs)
        axes = (*self.axes[:axis], *new, *self.axes[axis + 1 :])
        return Tensor(self.node, self.offset + start * stride, axes)


def node_for(
    op: Kind, size: int, operands: tuple[Tensor, ...], dtype: DType, value: Any = None
) -> Node:
    """A new node, or the one that already computes just this."""
    known: dict[Any, Node] = max((x.node for x in operands), key=lambda node: node.number).users
    recipe = op, operands, dtype, value
    if recipe not in known:
        known[recipe] = Node(op, size, operands, dtype, value)
    return known[recipe]


def viewed(values: NDArray[Any], offset: int, axes: Sequence[Axis]) -> NDArray[Any]:
    shape = tuple(map(length, axes))
    if not math.prod(shape):
        return np.zeros(shape, values.dtype)
    if values.dtype == BFLOAT16:  # numpy copies its own types several times as fast.
        return np.asarray(viewed(values.view(np.uint16), offset, axes).view(BFLOAT16))
    return strided(values, offset, itertools.chain(*axes)).reshape(shape)


def strided(values: NDArray[Any], offset: int, factors: Iterable[Factor]) -> NDArray[Any]:
    """A view of the flat, contiguous `values` with an axis for each factor."""
    sizes, strides = zip(Factor(1, 0), *factors, strict=True)
    raw = values[offset:].view(f"V{values.itemsize}")  # as_strided does not know bf16.
    return as_strided(raw, sizes, [values.itemsize * s for s in strides]).view(values.dtype)


def in_order(outputs: Iterable[Tensor], given: Container[Node] = ()) -> list[Node]:
    """Every node that `outputs` need, operands first. It looks no further back than `given`."""
    found = set()
    pending = [output.node for output in outputs]
    while pending:
        if (node := pending.pop()) not in found:
            found.add(node)
            if node not in given:
                pending += (operand.node for operand in node.operands)
    return sorted(found, key=lambda node: node.number)
