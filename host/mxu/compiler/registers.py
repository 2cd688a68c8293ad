"""Turning affine addresses into registers that the loops step.

Addresses that move alike in all the loops around them share a register. None is ever wound back:
later addresses allow for where it was left. A free one is zero, so that a loop starts at once. A
loop for which the core has no registers left, or no more depth, is unrolled. An index from data is
like a counter, but that a `get` adds its multiple, once. A loop whose count comes from data moves
only registers of its own, and leaves the core idle with every ring at its start.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from mxu.compiler.code import (
    Code,
    DataExit,
    DataIndex,
    ForLoop,
    Indexing,
    Op,
    RingIndex,
    leaves,
    repeated,
    turns,
)
from mxu.compiler.scratchpad import Cursor
from mxu.ir.affine import Index, constant_of, terms_of
from mxu.spec.isa.instructions import (
    FURTHEST_WAIT,
    INDEX_BITS,
    LOCAL_QUEUES,
    LOOP_DEPTH,
    MEMORY_ADDRESS_BITS,
    MOST_TURNS,
    REGISTERS,
    Address,
    Get,
    Queue,
    Set,
)
from mxu.support.errors import InputError

MOST_INSTRUCTIONS = 1 << 21


class Motion(NamedTuple):
    """What a register follows: a ring's cursor, or 0, plus multiples of counters and indices."""

    cursor: int
    terms: frozenset[tuple[Index, int]]

    def register(self, held: "dict[Motion, int]") -> int:
        return held[self] if self.terms else self.cursor


@dataclass(eq=False)
class Line:
    """An instruction, each of whose `addresses` is to be added to the one that it has."""

    op: Op
    addresses: dict[str, Address]
    waits: list[int] = field(default_factory=lambda: [FURTHEST_WAIT] * len(Queue))


class Repeat(NamedTuple):
    """A loop. With a `register`, it takes one turn more than that says, and `turns` at most."""

    turns: int
    body: "Lines"
    register: int = 0


class IndexRead(NamedTuple):
    """A `get`, which reads an index from the scratchpad into a register."""

    instruction: Get
    layer: str


Lines = list[Line | Set | IndexRead | Repeat]


def with_registers(code: Code) -> Lines:
    return _Allocator().lines(code, {}, frozenset())


class _Allocator:
    def __init__(self) -> None:
        self._drift = [0] * REGISTERS  # How far each is ahead of what it follows.
        self._written = 0

    def lines(self, code: Code, held: dict[Motion, int], counters: frozenset[Index]) -> Lines:
        lines: Lines = []
        for item in code:
            if isinstance(item, ForLoop):
                lines += self._loop(item, held, counters)
            else:
                lines.append(item if isinstance(item, Set) else self._line(item, held, counters))
        return lines

    def _line(self, op: Op, held: dict[Motion, int], counters: frozenset[Index]) -> Line:
        self._written += 1
        if self._written > MOST_INSTRUCTIONS:
            raise InputError(f"the program would have over {MOST_INSTRUCTIONS:,} instructions")
        addresses = {}
        for name, offset in op.offsets.items():
            motion = _motion(op, name, counters)
            moving = [index for index, _ in terms_of(offset) if not isinstance(index, RingIndex)]
            assert len(motion.terms) == len(moving), "a kernel did not list an index"
            register = motion.register(held)
            addresses[name] = Address(constant_of(offset) - self._drift[register], register)
        return Line(op, addresses)

    def _indexed(
        self, body: Code, indexing: Indexing, held: dict[Motion, int], counters: frozenset[Index]
    ) -> Lines:
        free, known = _free(held), counters.union(indexing.addresses)
        inside, gets = dict(held), Lines()
        for op in leaves(body):
            if not isinstance(op, Op) or not op.buffer:
                continue
            outer, motion = _motion(op, "memory", counters), _motion(op, "memory", known)
            if motion == outer or motion in inside:
                continue
            source = held[outer] if outer.terms else 0
            inside[motion] = register = free.pop()
            self._drift[register] = self._drift[source]
            for index, address in indexing.addresses.items():
                if step := dict(motion.terms).get(index):
                    get = Get(
                        register=register,
                        value=Address(0, source),
                        index=address,
                        bound=min(index.count, (1 << INDEX_BITS) - 1),
                        stride=step % (1 << MEMORY_ADDRESS_BITS),
                    )
                    gets.append(IndexRead(get, index.layer))
                    source = register
        taken = (register for motion, register in inside.items() if motion not in held)
        ends = [Set(register=register, value=Address()) for register in taken]
        return [*gets, *self.lines(body, inside, known), *ends]

    def _loop(self, loop: ForLoop, held: dict[Motion, int], counters: frozenset[Index]) -> Lines:
        counter, count = loop.counter, loop.counter.count
        if loop.indexing:
            return self._indexed(loop.body, loop.indexing, held, counters)
        if count == 1:
            return self.lines(loop.body, held, counters)
        if count > MOST_TURNS:
            rounds, rest = divmod(count, MOST_TURNS)
            code = repeated(rounds, lambda n: turns(loop, n * MOST_TURNS, MOST_TURNS))
            return self.lines(code + turns(loop, count - rest, rest), held, counters)

        steps: dict[Motion, set[int]] = defaultdict(set)
        for op in leaves(loop.body):
            if not isinstance(op, Op):
                continue
            for name, offset in op.offsets.items():
                steps[_motion(op, name, counters)].add(dict(terms_of(offset)).get(counter, 0))

        free = _free(held)[_kept_for_indices(loop.body) :]
        inside, moving, copies = dict(held), dict.fromkeys(held.values(), 0), []
        for outer, each in steps.items():
            source = outer.register(held)
            # The first keeps the outer register, so that must be the one that stands still.
            for n, step in enumerate(sorted(each, key=lambda step: (step != 0, step))):
                if not step:
                    continue
                register = source
                if n or not outer.terms or loop.ending:
                    register = free.pop() if free else 0  # 0 stands for having run out.
                    copies.append((register, source))
                inside[Motion(outer.cursor, outer.terms | {(counter, step)})] = register
                moving[register] = step
        depth = sum(not isinstance(index, DataIndex) for index in counters)
        unused = [n for n in _free(held) if n not in moving]
        if loop.ending and (0 in moving or depth == LOOP_DEPTH or not unused):
            raise InputError("a loop with a count from data needs more registers than the core has")
        if 0 in moving or depth == LOOP_DEPTH:
            unrolled = (self.lines(turns(loop, n, 1), held, counters) for n in range(count))
            return [line for lines in unrolled for line in lines]

        for register, source in copies:
            self._drift[register] = self._drift[source]
        before = list(self._drift)
        body = self.lines(loop.body, inside, counters | {counter})
        for register, step in moving.items():
            if change := step + before[register] - self._drift[register]:
                value = Address(change % (1 << MEMORY_ADDRESS_BITS), register)
                body.append(Set(register=register, value=value))
            self._drift[register] = before[register] + count * step
        starts = [Set(register=new, value=Address(0, source)) for new, source in copies if source]
        ends: Lines = [Set(register=n, value=Address()) for n, _ in copies]
        if loop.ending:
            return [*starts, *_counted(loop.ending, body, ends, unused[0])]
        return [*starts, Repeat(count, body), *ends]


def _counted(ending: DataExit, body: Lines, ends: Lines, register: int) -> Lines:
    """The loop takes its count as it opens, so the `register` is free again within.

    By the last `get` no register shows how many turns it took, so `model` can repeat what follows.
    """
    last, address, zeroing = ending
    count, wait = (Get(register=register, index=address, bound=n) for n in (last.count, 1))
    return [
        IndexRead(count, last.layer),
        Repeat(last.count, [Set(register=register, value=Address()), *body], register),
        *ends,
        *(Set(register=int(cursor), value=Address()) for cursor in Cursor),
        Line(zeroing, {}, [0 if queue in LOCAL_QUEUES else FURTHEST_WAIT for queue in Queue]),
        IndexRead(wait, last.layer),
    ]


def _free(held: dict[Motion, int]) -> list[int]:
    return [n for n in range(max(Cursor) + 1, REGISTERS) if n not in held.values()]


def _kept_for_indices(code: Code) -> int:
    return max((_needs(item) for item in code if isinstance(item, ForLoop)), default=0)


def _needs(loop: ForLoop) -> int:
    """The registers that it cannot do without, as unrolling would not help."""
    if loop.indexing:
        return loop.indexing.registers
    within = _kept_for_indices(loop.body)
    if not loop.ending:
        return within
    offsets = (x for op in leaves(loop.body) if isinstance(op, Op) for x in op.offsets.values())
    inner = {x.counter for x in _loops_in(loop.body)}
    terms = (frozenset(term for term in terms_of(x) if term[0] not in inner) for x in offsets)
    return max(within, 1) + len({each for each in terms if loop.counter in dict(each)})


def _loops_in(code: Code) -> Iterator[ForLoop]:
    for item in code:
        if isinstance(item, ForLoop):
            yield item
            yield from _loops_in(item.body)


def _motion(op: Op, name: str, counters: frozenset[Index]) -> Motion:
    terms = (term for term in terms_of(op.offsets[name]) if term[0] in counters)
    return Motion(getattr(op.instruction, name).register, frozenset(terms))
