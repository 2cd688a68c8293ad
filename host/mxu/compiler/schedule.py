"""Putting kernels in order, with the vector unit's work hidden behind the array's where it can be.

A kernel is cut into a few parts, however large it is. The array takes one part of a product after
another, and beside each goes as much of the maps that are ready as there is time for.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate, takewhile

from mxu.compiler.code import Code, Op, footprint, leaves, work_of
from mxu.compiler.exchanges import Exchanges
from mxu.compiler.interleave import interleaved, split, until, vector_weight
from mxu.compiler.kernel import Kernel, PartCode
from mxu.compiler.prefetch import prefetched
from mxu.compiler.scratchpad import Cursor
from mxu.compiler.space import Box
from mxu.ir.tensor import Node
from mxu.spec.isa.instructions import Load, Matmul, Set
from mxu.spec.isa.overlap import overlaps
from mxu.spec.isa.regions import Region
from mxu.spec.timing.costs import Timing
from mxu.support.progress import counting

LONG_MAP_CYCLES = 4000
"""A map that is worth hiding, so that it and the kernels `NEARBY` are cut into parts."""
NEARBY = 6
_PARTS = 4
_KERNELS_AHEAD = 12  # Looking further would keep too much alive in memory.
_KERNELS_A_PRODUCT = 2  # What a product counts as, in that distance, on a pod.
_CUT_SLACK = 0.05  # Of a map. A cut may be so far off, if that leaves a turn of a loop whole.
_VECTOR_SHARE = 0.9  # Of a product's time. The vector unit loses its banks to every other unit.


@dataclass(eq=False)
class Part:
    """`after` has the parts that must come first and have not yet."""

    kernel: Kernel
    box: Box
    position: int
    after: set["Part"] = field(default_factory=set)
    followers: list["Part"] = field(default_factory=list)
    rank: tuple[int, int] | None = None
    rest: PartCode | None = None

    @property
    def code(self) -> PartCode:
        """What is left of it."""
        self.rest = self.rest or self.kernel.code(self.box)
        return self.rest


def schedule(kernels: Sequence[Kernel], timing: Timing) -> Code:
    """`kernels` are in an order in which they could run."""
    return ListScheduler(_parts(kernels, timing), timing).run()


class ListScheduler:
    def __init__(self, parts: list[Part], timing: Timing) -> None:
        self._timing, self._left = timing, dict.fromkeys(parts)
        self._ready = [part for part in parts if not part.after]
        self._code: Code = []
        self._last: Part | None = None  # The last product's part, and its tail, which is unwritten.
        self._tail: Code = []

    def run(self) -> Code:
        with counting("compiling", len(self._left), "parts") as advance:
            while left := len(self._left):
                if products := self._candidates(array=True):
                    # One that needs the last would wait for the array to drain.
                    waiting = self._last.followers if self._last else []
                    self._product(min(products, key=lambda part: part in waiting))
                else:
                    part = self._most_wanted_map()
                    setup, body, _, rings = part.code
                    if self._timing.memory_is_slow:
                        body = prefetched(body, rings)
                    self._code += self._tail + setup + body
                    self._tail = []
                    self._finish(part)
                advance(left - len(self._left))
        return self._code + self._tail

    def _candidates(self, *, array: bool) -> list[Part]:
        limit = next(iter(self._left)).position + _KERNELS_AHEAD if self._left else 0
        found = (x for x in self._ready if x.kernel.uses_array == array and x.position < limit)
        return sorted(found, key=_rank)

    def _most_wanted_map(self) -> Part:
        """The array is idle, so take one that its next part waits for."""
        first = next(iter(self._left))
        near = takewhile(lambda x: x.position < first.position + _KERNELS_AHEAD, self._left)
        part = min((x for x in near if x.kernel.uses_array), key=_rank, default=first)
        while part.after:
            part = min(part.after, key=_rank)
        return part

    def _product(self, part: Part) -> None:
        """The last tail, and then maps, go beside it up to its first finished block."""
        timing, body, tail = self._timing, part.code.body, self._tail
        head, rest = until(body, _Obstacle(tail)) if tail else ([], body)
        self._code += interleaved(head, tail + self._maps(head, tail), timing)
        self._code += interleaved(rest, self._maps(rest, []) if part.kernel.shares else [], timing)
        self._last, self._tail = part, part.code.tail
        self._finish(part)

    def _maps(self, beside: Code, before: Code) -> Code:
        """Take as many tiles as `beside` leaves the vector unit time for."""
        work, code = work_of(beside), Code()
        # An epilogue counts twice: it waits its turn behind the maps, and the array waits for it.
        time = _VECTOR_SHARE * work.time(self._timing) - 2 * work.vector - work_of(before).vector
        while time > 0:
            ready = (x for x in self._candidates(array=False) if x.kernel.shares)
            if not (part := next(ready, None)):
                break
            setup, body, *_ = part.code
            needed = work_of(body).time(self._timing)
            taken, rest = split(body, time / needed, vector_weight, _CUT_SLACK, whole_tiles=True)
            code += setup + taken if taken else []
            if rest:
                part.rest = part.code._replace(body=rest)
                break
            time -= needed
            self._finish(part)
        return code

    def _finish(self, part: Part) -> None:
        del self._left[part]
        self._ready.remove(part)
        for follower in part.followers:
            follower.after.remove(part)
            if not follower.after:
                self._ready.append(follower)


def _rank(part: Part) -> tuple[int, ...]:
    return part.rank or ()


class _Obstacle:
    """Tells an instruction of a product that may not come before the end of the last one's tail."""

    def __init__(self, tail: Code) -> None:
        moves = (x for x in leaves(tail) if isinstance(x, Op) and x.buffer)
        self._stored = [(x.buffer, footprint(x, "memory")) for x in moves]

    def __call__(self, x: Op | Set) -> bool:
        if isinstance(x, Set):
            return x.register > Cursor.Y
        if isinstance(x.instruction, Load):
            stored = [y for buffer, y in self._stored if buffer is x.buffer and y.written]
            return any(overlaps(footprint(x, "memory"), y) for y in stored)
        return not isinstance(x.instruction, Matmul) or "y" in x.regions


def _is_long_map(kernel: Kernel, timing: Timing) -> bool:
    """A product has no time to spare for a map that mostly waits for a slow memory."""
    if kernel.uses_array or kernel.vector_cycles < LONG_MAP_CYCLES:
        return False
    work = work_of(kernel.code(kernel.parts(1)[0]).body)
    return not timing.memory_is_slow or max(work.vector, work.link) > work.load + work.store


def _parts(kernels: Sequence[Kernel], timing: Timing) -> list[Part]:
    long = {kernel for kernel in kernels if _is_long_map(kernel, timing)}
    # Each collective makes many small kernels, so on a pod only products count towards a distance.
    on_pod = any(isinstance(kernel, Exchanges) for kernel in kernels)
    steps = (_KERNELS_A_PRODUCT * kernel.uses_array if on_pod else 1 for kernel in kernels)
    placed = list(zip(accumulate(steps, initial=0), kernels, strict=False))
    long_at = {n for n, kernel in placed if kernel in long}
    products_at = {n for n, kernel in placed if kernel.uses_array}
    parts: list[Part] = []
    touched: dict[tuple[Node, bool], list[tuple[Region, Part]]] = defaultdict(list)
    for n, kernel in placed:
        nearby = range(n - NEARBY, n + NEARBY + 1)
        cut = kernel in long or (kernel.uses_array and not long_at.isdisjoint(nearby))
        cut &= not products_at.isdisjoint(nearby)
        own = [Part(kernel, box, n) for box in kernel.parts(_PARTS if cut else 1)]
        accesses = [
            (x.buffer, x.footprint(part.box, written=written), part)
            for written, each in ((False, kernel.reads), (True, kernel.writes))
            for x in each
            for part in own
        ]
        for buffer, region, part in accesses:
            rivals = touched[buffer, True] + (touched[buffer, False] if region.written else [])
            for other, earlier in rivals:
                if earlier not in part.after and overlaps(region, other):
                    part.after.add(earlier)
                    earlier.followers.append(part)
        for buffer, region, part in accesses:
            touched[buffer, region.written].append((region, part))
        parts += own

    _give_ranks(parts, [part for part in parts if part.kernel in long])
    return parts


def _give_ranks(parts: list[Part], roots: list[Part]) -> None:
    """What each of the long maps in `roots` needs goes first, so the rest can run beside it."""
    order = {part: n for n, part in enumerate(parts)}
    for number, root in enumerate([*roots, None]):
        pending = [root] if root else list(parts)
        while pending:
            if (part := pending.pop()).rank is None:
                part.rank = number, order[part]
                pending += part.after
