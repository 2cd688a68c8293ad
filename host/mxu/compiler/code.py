"""Loop nests of instructions whose addresses are affine in the loops' indices."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from mxu.ir.affine import Index, Offset, least, substituted, terms_of
from mxu.ir.tensor import Node, Tensor
from mxu.spec.isa.instructions import LINK_QUEUES, REGISTERS, Address, Queue, Queued, Set
from mxu.spec.isa.regions import Region, hull, regions_of
from mxu.spec.timing.costs import Timing

_ZEROS = (0,) * REGISTERS


class Work(NamedTuple):
    """The cycles of each queue, and the instructions of the two that compute."""

    load: float = 0
    matrix: float = 0
    vector: float = 0
    store: float = 0
    matmuls: float = 0
    vectors: float = 0
    link: float = 0  # A message counts for its share of the ports that are in use beside it.

    def time(self, timing: Timing) -> float:
        """If all units run side by side."""
        bus = self.load + self.store if timing.half_duplex else max(self.load, self.store)
        return max(bus, self.matrix, self.vector, self.link)


class Op(NamedTuple):
    """An instruction that has no waits yet.

    Attributes:
        offsets: What is still to be added to its addresses, in their units, by the field's name.
        buffer: The node in memory that a transfer's address counts from.
        regions: What it touches when all offsets and registers are zero.
    """

    instruction: Queued
    offsets: Mapping[str, Offset]
    buffer: Node | None
    layer: str
    regions: dict[str, Region]
    work: Work


@dataclass(eq=False)
class DataIndex(Index):
    """One that the core reads from memory, for the sake of some `layer`."""

    source: Tensor
    layer: str


@dataclass(eq=False)
class RingIndex(Index):
    """(The core's coordinate along `axis` + `turn`) mod `count`. It is filled in on linking."""

    axis: int
    turn: int


class Indexing(NamedTuple):
    """Indices that have just been loaded, each to its address, and the registers that they need."""

    addresses: Mapping[DataIndex, Address]
    registers: int


class DataExit(NamedTuple):
    """The number of a loop's last turn, which has just been loaded to `address`.

    `zeroing` writes 0 there after the loop, for a `get` whose only use is that it waits for all.
    """

    last: DataIndex
    address: Address
    zeroing: Op


class ForLoop(NamedTuple):
    """A loop of one turn only groups its body: a tile, which leaves nothing in the scratchpad.

    With `indexing`, it is a kernel whose addresses depend on data. With an `ending`, data says how
    many turns it takes, so it can be neither cut nor unrolled, and its `work` is that of one.
    """

    counter: Index
    body: "Code"
    work: Work
    indexing: Indexing | None = None
    ending: DataExit | None = None


Item = Op | ForLoop | Set
Code = list[Item]


def operation(
    instruction: Queued,
    offsets: Mapping[str, Offset],
    layer: str,
    timing: Timing,
    buffer: Node | None = None,
) -> Op:
    instruction, regions, work = _measured(instruction, timing)
    return Op(instruction, offsets, buffer, layer, regions, work)


@lru_cache(maxsize=1 << 12)
def _measured(instruction: Queued, timing: Timing) -> tuple[Queued, dict[str, Region], Work]:
    regions, queue = regions_of(instruction, _ZEROS), instruction.queue
    cycles = timing.instruction(instruction, regions)
    work = Work(matmuls=queue is Queue.MATRIX, vectors=queue is Queue.VECTOR)
    if queue in LINK_QUEUES:
        return instruction, regions, Work(link=cycles * (queue is Queue.SEND))
    return instruction, regions, work._replace(**{queue.name.lower(): cycles})


def work_of(code: Iterable[Item]) -> Work:
    return Work(*map(sum, zip(*(x.work for x in code if not isinstance(x, Set)), strict=True)))


def looped(counter: Index, body: Code) -> ForLoop:
    return ForLoop(counter, body, Work(*(counter.count * each for each in work_of(body))))


def repeated(count: int, body: Callable[[Offset], Code]) -> Code:
    """`body` is called once, with the counter."""
    if count < 2:
        return body(0) if count else []
    counter = Index(count)
    return [looped(counter, body(counter.value))]


def turns(loop: ForLoop, first: Offset, count: int) -> Code:
    """Some consecutive turns of a loop."""
    if count == loop.counter.count > 1:
        return [loop]
    return repeated(count, lambda n: with_values(loop.body, {loop.counter: first + n}))


def with_values(code: Code, values: Mapping[Index, Offset]) -> Code:
    changed: Code = []
    for item in code:
        if isinstance(item, ForLoop):
            item = item._replace(body=with_values(item.body, values))
        elif isinstance(item, Op) and item.offsets:
            offsets = {name: substituted(x, values) for name, x in item.offsets.items()}
            item = item._replace(offsets=offsets)
        changed.append(item)
    return changed


def leaves(code: Code) -> Iterator[Op | Set]:
    for item in code:
        if isinstance(item, ForLoop):
            yield from leaves(item.body)
        else:
            yield item


def footprint(op: Op, name: str) -> Region:
    """All that an operand touches in any turn of any loop, and perhaps a little more."""
    region, offset = op.regions[name], op.offsets.get(name, 0)
    axes = [(region.rows, region.stride), (region.planes, region.plane_stride)]
    axes += [(index.count, abs(step)) for index, step in terms_of(offset)]
    return hull(region._replace(start=region.start + least(offset)), axes)
