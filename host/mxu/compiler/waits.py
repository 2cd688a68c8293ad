"""Finding each instruction's waits, without going through every turn of every loop.

An instruction can meet only the last few of each queue. Those, and the rings' cursors, are all the
state there is, so a loop is followed only until they repeat. Each operand is taken as all that it
touches in any turn, which is exact for a ring's buffers and cautious for memory.
"""

from typing import NamedTuple

from mxu.compiler.code import Op, footprint
from mxu.compiler.placement import Places
from mxu.compiler.registers import IndexRead, Line, Lines, Repeat
from mxu.compiler.scratchpad import CELLS, Cursor, cell_words
from mxu.ir.affine import least, most
from mxu.spec.config import Config
from mxu.spec.isa.instructions import BANK_SHIFT, FURTHEST_WAIT, Queue, Set
from mxu.spec.isa.overlap import overlaps
from mxu.spec.isa.regions import Region


class _Span(NamedTuple):
    """Words of the scratchpad, which start so far after where a ring's cursor stands."""

    cursor: int
    start: int
    words: int
    written: bool


class _Touch(NamedTuple):
    """A bit for each cell of the scratchpad that is read, and written; and a region of memory."""

    read: int
    written: int
    memory: Region | None


class _State(NamedTuple):
    cursors: tuple[int, ...]
    recent: tuple[tuple[_Touch, ...], ...]
    """Of each queue, the latest first."""


def set_waits(lines: Lines, places: Places, config: Config) -> None:
    _Tracker(places, config).follow(lines, _State((0,) * (max(Cursor) + 1), ((),) * len(Queue)))


class _Tracker:
    def __init__(self, places: Places, config: Config) -> None:
        self._places, self._cell = places, cell_words(config)
        self._operands: dict[Line, tuple[list[_Span], Region | None]] = {}
        self._after: dict[tuple[int, _State], _State] = {}

    def follow(self, lines: Lines, state: _State) -> _State:
        cursors, recent = list(state.cursors), list(state.recent)
        for line in lines:
            if isinstance(line, Repeat):
                state = self._repeat(line, _State(tuple(cursors), tuple(recent)))
                cursors, recent = list(state.cursors), list(state.recent)
            elif isinstance(line, IndexRead):  # It waits for everything.
                recent = [()] * len(Queue)
            elif isinstance(line, Set):
                if line.register < len(cursors):
                    total = line.value.offset + cursors[line.value.register]
                    cursors[line.register] = total & ~line.clear
            else:
                queue, touch = line.op.instruction.queue, self._touch(line, cursors)
                for other, earlier in enumerate(recent):
                    if other != queue or queue in (Queue.MATRIX, Queue.RECEIVE):
                        wait, products = line.waits[other], other == queue == Queue.MATRIX
                        line.waits[other] = _wait(touch, earlier[:wait], products, wait)
                recent[queue] = (touch, *recent[queue][: FURTHEST_WAIT - 1])
        return _State(tuple(cursors), tuple(recent))

    def _repeat(self, loop: Repeat, state: _State) -> _State:
        states: dict[_State, int] = {}
        for turn in range(loop.turns):
            if (first := states.setdefault(state, turn)) < turn:
                return list(states)[first + (loop.turns - turn) % (turn - first)]
            if (key := (id(loop), state)) not in self._after:
                self._after[key] = self.follow(loop.body, state)
            state = self._after[key]
        return state

    def _touch(self, line: Line, cursors: list[int]) -> _Touch:
        if line not in self._operands:
            op, memory = line.op, None
            spans = [_span(op, name) for name in op.regions if name != "memory"]
            if op.buffer and not op.buffer.in_bytes:  # Nothing ever writes over bytes.
                memory = footprint(op, "memory")
                memory = memory._replace(start=memory.start + self._places[op.buffer].address)
            self._operands[line] = spans, memory
        spans, memory = self._operands[line]
        cells = [0, 0]
        for cursor, start, words, written in spans:
            bank, first = divmod(start + cursors[cursor], 1 << BANK_SHIFT)
            span = (2 << (first + words - 1) // self._cell) - (1 << first // self._cell)
            cells[written] |= span << bank * CELLS
        return _Touch(cells[0], cells[1], memory)


def _span(op: Op, name: str) -> _Span:
    region, offset = op.regions[name], op.offsets.get(name, 0)
    first, end = region.start + least(offset), region.end + most(offset)
    return _Span(getattr(op.instruction, name).register, first, end - first, region.written)


def _wait(later: _Touch, earlier: tuple[_Touch, ...], products: bool, otherwise: int) -> int:
    """Among `products`, only a read can overtake a write."""
    read, written, memory = later
    written = 0 if products else written
    for wait, (was_read, was_written, other) in enumerate(earlier):
        if (read | written) & was_written or written & was_read:
            return wait
        if memory and other and overlaps(memory, other):
            return wait
    return otherwise
