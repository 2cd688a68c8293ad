"""Kernels that move numbers between the cores of a pod, and sum them on the way.

A *round* takes a few messages' worth of each route through all its hops. While one message is on
the link, the others are loaded, added to or stored. Each send is followed by its receive, and all
cores run the same code, so no core can wait for one that waits for it.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import count, pairwise, zip_longest
from typing import NamedTuple

from mxu.compiler.buffers import Buffers
from mxu.compiler.code import Code, Op, RingIndex, Work, looped, operation, repeated, work_of
from mxu.compiler.fusion import Group, computes
from mxu.compiler.kernel import PartCode
from mxu.compiler.scratchpad import cell_words, usable_words
from mxu.compiler.space import Access, Box, tiles_of
from mxu.ir.affine import Index, Offset
from mxu.ir.evaluate import VECTOR_OPERATIONS
from mxu.ir.routes import Block, Route
from mxu.ir.tensor import Kind, Node
from mxu.spec.config import BANKS, bus_words
from mxu.spec.isa.instructions import Address, Load, Receive, Send, Store, Vector, bank
from mxu.spec.pod import BUFFER_FLITS, opposite
from mxu.spec.timing.costs import Timing
from mxu.support.errors import InputError
from mxu.support.integers import ceil_div

_MESSAGE_FLITS = BUFFER_FLITS
_IN_FLIGHT = 2  # Messages of one route that are under way at once.
_HOPS = 16  # That each of those takes in a round. The links idle a little between rounds.
_BUFFERS = _IN_FLIGHT + 1  # Of one route on each side: for what travels, and for what is added.


class _Stream(NamedTuple):
    """A route of some node, the numbers in each message and round, and where its buffers start."""

    node: Node
    route: Route
    message: int
    round: int
    travelling: tuple[int, ...]
    own: tuple[int, ...]


class Exchanges:
    """Of `nodes` that use different ports. If it `shares`, it keeps out of a product's way."""

    uses_array = False

    def __init__(
        self, nodes: Sequence[Node], buffers: Buffers, timing: Timing, *, shares: bool
    ) -> None:
        timing = replace(timing, link=nodes[0].value.link)
        self._buffers, self._timing, self.shares = buffers, timing, shares
        self._streams = _streams(nodes, timing, shares=shares)
        self._ports = sum(len(node.value.ports) for node in nodes)
        rounds = max(ceil_div(x.route.length, x.round) for x in self._streams)
        self._whole = Box.whole((nodes[0].value.batch, rounds))
        self.reads, self.writes = self._accesses(Load), self._accesses(Store)
        self.vector_cycles = work_of(self.code(self._whole).body).time(timing)

    def parts(self, most: int) -> list[Box]:
        dim = 0 if self._whole.sizes[0] > 1 else 1
        return tiles_of(self._whole, [(dim, ceil_div(self._whole.sizes[dim], most))])

    def code(self, box: Box) -> PartCode:
        (first_part, start), (parts, rounds) = box
        assert isinstance(start, int)
        body = repeated(parts, lambda n: self._rounds(first_part + n, start, start + rounds))
        return PartCode([], body, [])

    def _rounds(self, part: Offset, start: int, end: int) -> Code:
        """Those in which some route has less to move stand outside the loops."""
        ragged = {x.route.length // x.round + more for x in self._streams for more in (0, 1)}
        code: Code = []
        for first, last in pairwise(sorted({start, end, *(n for n in ragged if start < n < end)})):
            code += repeated(last - first, partial(self._round, part, first))
        return code

    def _round(self, part: Offset, like: int, later: Offset) -> Code:
        """One so much `later` than round `like`, in which each route has as much to move."""
        free = {x: (deque(x.travelling), deque(x.own)) for x in self._streams}
        lanes = [
            self._messages(x, slot, x.route.length - like * x.round, (part, like + later), *free[x])
            for slot in range(_IN_FLIGHT)
            for x in self._streams
        ]
        body = [op for steps in zip_longest(*lanes, fillvalue=[]) for step in steps for op in step]
        return [looped(Index(1), body)]

    def _messages(
        self,
        stream: _Stream,
        slot: int,
        left: int,
        when: tuple[Offset, Offset],
        travelling: deque[int],
        own: deque[int],
    ) -> Iterator[Code]:
        """One message after another through all its hops, cut after each send and its receive."""
        node, code = stream.node, Code()
        for start in range(0, min(left, stream.round), stream.message)[slot::_IN_FLIGHT]:
            size, arriving = min(stream.message, left - start), None
            move = partial(self._transfer, stream, Box((*when, start), (1, 1, size)))
            for hop in stream.route.hops:
                here = travelling.popleft() if arriving is None else arriving
                if hop.read and arriving is None:
                    code.append(move(Load, hop.read, here))
                elif hop.read:
                    own.rotate()
                    code.append(move(Load, hop.read, own[0]))
                    code.append(self._combination(node, here, own[0], size))
                if hop.write:
                    code.append(move(Store, hop.write, here))
                arriving = None if hop.port is None else travelling.popleft()
                travelling.append(here)
                if hop.port is not None and arriving is not None:
                    send = self._message(Send, node, hop.port, here, size)
                    receive = self._message(Receive, node, opposite(hop.port), arriving, size)
                    yield [*code, looped(Index(1), [send, receive])]
                    code = []
        yield code

    def _combination(self, node: Node, total: int, own: int, size: int) -> Op:
        y, combine = Address(total), VECTOR_OPERATIONS[node.value.combine]
        instruction = Vector(operation=combine, y=y, a=y, b=Address(own), cols=size)
        return operation(instruction, {}, node.layer, self._timing)

    def _message(
        self, kind: type[Send | Receive], node: Node, port: int, place: int, size: int
    ) -> Op:
        instruction = kind(port=port, scratchpad=Address(place), words=node.words * size)
        op = operation(instruction, {}, node.layer, self._timing)
        return op._replace(work=Work(link=op.work.link / self._ports))

    def _transfer(
        self, stream: _Stream, box: Box, kind: type[Load | Store], block: Block, place: int
    ) -> Op:
        node, x = stream.node, self._access(kind, stream, block)
        words = node.words * box.sizes[-1]
        instruction = kind(scratchpad=Address(place), memory=Address(), words=words)
        offsets = {"memory": node.words * (x.offset + box.distance(x.strides))}
        return operation(instruction, offsets, node.layer, self._timing, x.buffer)

    def _access(self, kind: type[Load | Store], stream: _Stream, block: Block) -> Access:
        node, exchange = stream.node, stream.node.value
        x = node.operands[0] if kind is Load else node.flat
        buffer, start = self._buffers.locate(x.node)
        turn = RingIndex(exchange.shape[block.axis], block.axis, block.turn)
        offset = start + x.offset + block.start + turn.value * block.stride
        return Access(buffer, offset, (x.size // exchange.batch, stream.round, 1))

    def _accesses(self, kind: type[Load | Store]) -> list[Access]:
        accesses = []
        for x in self._streams:
            blocks = (hop.read if kind is Load else hop.write for hop in x.route.hops)
            distinct = dict.fromkeys(block._replace(turn=0) for block in blocks if block)
            for buffer, offset, (part, step, _) in map(partial(self._access, kind, x), distinct):
                # It is cut by parts or by rounds, and touches all of each.
                step, numbers = (0, x.route.length) if x.node.value.batch > 1 else (step, step)
                accesses.append(Access(buffer, offset + Index(numbers).value, (part, step)))
        return accesses


def side_by_side(body: Sequence[Group], buffers: Buffers) -> dict[Group, list[Node]]:
    """For the last of some exchanges that can run at once, all of them.

    They use different ports, and between them are only maps that do not meet the earlier ones.
    """
    found: dict[Group, list[Node]] = {}
    last = None  # The exchange that could still be put off.
    for group in body:
        held: list[Node] = found[last] if last else []
        users = {user for node in held for user, _ in buffers.uses[node]}
        meets = any(x in users or not computes(x) or x in buffers.pieces for x in group.members)
        if (node := group.members[0]).op is Kind.EXCHANGE:
            clash = (
                x.value.ports & node.value.ports or x.value.batch != node.value.batch for x in held
            )
            apart = node not in users and not any(clash)
            found[group] = [*found.pop(last), node] if last and apart else [node]
            last = group
        elif meets or group.product:
            last = None
    return found


def _streams(nodes: Sequence[Node], timing: Timing, *, shares: bool) -> list[_Stream]:
    """Each route gets room in two banks. Its messages are as much shorter as it is."""
    config, routes = timing.config, [(x, route) for x in nodes for route in x.value.routes]
    banks, words = (2, 3) if shares else range(BANKS), usable_words(config)
    first = words // 2 if shares else 0
    slots = _BUFFERS * ceil_div(2 * len(routes), len(banks))
    flit = bus_words(config)
    room = min((words - first) // slots, _MESSAGE_FLITS * flit)
    step = flit if room >= flit else 2
    apart = max(step, cell_words(config))  # Or a receive might be made to wait for its own send.
    if not (room := room // apart * apart):
        raise InputError(
            f"a scratchpad of {config.scratchpad_kib} KiB is too small for {len(routes)} messages "
            "at once; use a larger one"
        )
    longest = max(node.words * route.length for node, route in routes)
    messages = _IN_FLIGHT * ceil_div(longest, _IN_FLIGHT * room)
    hops = 1 if shares else _HOPS  # Only whole rounds can go beside a product.
    in_round = _IN_FLIGHT * ceil_div(hops, max(len(route.hops) for _, route in routes))
    free = {n: count(bank(n) + first, room) for n in banks}
    streams = []
    for n, (node, route) in enumerate(routes):
        size = ceil_div(node.words * route.length, messages * step) * step
        sides = (banks[(n + half * len(banks) // 2) % len(banks)] for half in (0, 1))
        travelling, own = (tuple(next(free[x]) for _ in range(_BUFFERS)) for x in sides)
        message = size // node.words
        streams.append(
            _Stream(node, route, message, min(in_round * message, route.length), travelling, own)
        )
    return streams
