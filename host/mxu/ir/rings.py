"""The routes of a collective along one ring of a torus, which uses both ways round it.

The ring is along `axis` and has `count` cores. Each core's piece is `length` numbers, and they are
read from the offset `source` and written from `target`.
"""

from collections.abc import Iterator, Mapping, Sequence

from mxu.ir.routes import Block, Hop, Route
from mxu.support.integers import ceil_div

_WAYS = 1, -1  # Up the ring, and down.


def reduce_scatter_routes(
    axis: int, count: int, source: int, target: int, length: int
) -> Iterator[Route]:
    """A piece sets out from the core after its owner, and each core adds its own on the way."""
    for way, (first, size) in _halves(length).items():
        reads = [Block(source + first, length, axis, -way * (n + 1)) for n in range(count)]
        hops = (Hop(read, None, port_of(axis, way)) for read in reads[:-1])
        yield Route(size, (*hops, Hop(reads[-1], Block(target + first), None)))


def all_gather_routes(
    axis: int, count: int, source: int, target: int, length: int
) -> Iterator[Route]:
    """Each core's piece goes round the ring, and every core keeps a copy."""
    for way, (first, size) in _halves(length).items():
        hops = (
            Hop(
                None if n else Block(source + first),
                Block(target + first, length, axis, -way * n),
                port_of(axis, way) if n < count - 1 else None,
            )
            for n in range(count)
        )
        yield Route(size, tuple(hops))


def all_to_all_routes(axis: int, count: int, start: int, length: int) -> Iterator[Route]:
    """Each block goes the shorter way to its core. One for the opposite core goes half each way."""
    for half, (first, size) in _halves(length).items():
        journeys: dict[int, list[Hop]] = {way: [] for way in _WAYS}
        for steps in range(count):
            ways = shortest_ways(steps, count)
            way, hops = ways[_WAYS.index(half) % len(ways)]
            read, write = (Block(start + first, length, axis, turn) for turn in (steps, -steps))
            journeys[way] += journey(read, write, [port_of(axis, way)] * hops)
        yield from (Route(size, tuple(hops)) for hops in journeys.values() if hops)


def journey(read: Block, write: Block, ports: Sequence[int]) -> tuple[Hop, ...]:
    return tuple(
        Hop(None if n else read, write if port is None else None, port)
        for n, port in enumerate([*ports, None])
    )


def shortest_ways(steps: int, count: int) -> list[tuple[int, int]]:
    """The way, and the hops, to the core that is `steps` up a ring."""
    both = [(1, steps), (-1, count - steps)]
    return [(way, hops) for way, hops in both if 2 * hops <= count]


def _halves(length: int) -> Mapping[int, tuple[int, int]]:
    """For each way round a ring: the first of the numbers that it takes, and how many."""
    up = ceil_div(length, 2)
    return {1: (0, up), -1: (up, length - up)}


def port_of(axis: int, way: int) -> int:
    return 2 * axis + _WAYS.index(way)
