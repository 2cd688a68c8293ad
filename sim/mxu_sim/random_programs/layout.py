"""Where a random program keeps its data: what is safe to read, and where results go.

The program first fills one small arena in each bank. Operands crowd into these, so that
instructions meet and waits matter; one that lies elsewhere is loaded just before its use. Each
result is stored before anything overwrites it, to memory that no other store uses.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

from mxu.spec.config import BANKS, Config, bank_words
from mxu.spec.isa.instructions import (
    BANK_SHIFT,
    INDEX_BITS,
    MEMORY_ADDRESS_BITS,
    MOST_TURNS,
    REGISTERS,
    Address,
    Element,
    Get,
    Instruction,
    Load,
    Loop,
    Next,
    Set,
    Store,
    bank,
)
from mxu.spec.isa.overlap import overlaps
from mxu.spec.isa.regions import Region
from mxu.spec.isa.registers import PAGE_BYTES
from mxu_sim.random_programs.dice import Dice
from mxu_sim.random_programs.places import LONGEST_STRIDE, Cursor, Place, strided

_PAGE_WORDS = PAGE_BYTES // 2


class Layout:
    """Collects a program's instructions, and adds the transfers that its operands need.

    Attributes:
        program: The instructions so far, with no waits.
        turns: How often the instruction that comes next will run.
    """

    def __init__(self, dice: Dice, config: Config, window_words: int, version: int) -> None:
        self._version = version
        self.program: list[Instruction] = []
        self.turns = 1
        self._dice, self._window, self._bank = dice, window_words, bank_words(config)
        wanted = min(max(96, 6 * config.rows * config.cols), 1 << 15)
        self._arena = min(wanted, self._bank, window_words // 4)
        top = self._bank - self._arena
        self._arenas = dice.shuffled([0, top, top, dice.between(0, top)])
        self._registers = dice.shuffled(range(1, REGISTERS))
        self._cursors = [Cursor()]
        self._unstored: list[Place] = []
        self._latest = 0  # The address of the last write, which later operands are drawn to.

        # Stores climb through memory, to `_offset` words past the `_output` register. On the
        # first turn of every open loop, that is word `_position`.
        self._output = self._registers.pop()
        page = dice.between(0, window_words // 2 // _PAGE_WORDS) * _PAGE_WORDS
        self._position = self._offset = max(page - dice.between(1, 40), dice.between(0, 3))
        self._tail = dice.between(1, min(self._arena, 40))
        self._free = window_words - self._tail - self._position

    @property
    def room(self) -> int:
        """The most words that an operand may have."""
        return min(self._arena, self._free // self.turns // 2)

    @property
    def depth(self) -> int:
        return len(self._cursors) - 1

    def fill_arenas(self) -> None:
        for number in self._dice.shuffled(range(BANKS)):
            self._load(Place(Region(False, True, bank(number) + self._arenas[number], self._arena)))

    def finish(self) -> None:
        """Store what is left, and something in the window's very last words."""
        self.store_results()
        last = Region(True, True, self._window - self._tail, self._tail)
        self._transfer(Store, Place(last), self._place((1, 1, self._tail), in_arena=True))

    def source(self, rows: int, words: int, *, writable: bool = False) -> Place:
        """An operand whose every word has been written."""
        shape = 1, rows, words
        if self._dice.chance(0.5):
            return self._place(shape, in_arena=True, written=writable)
        place = self._place(shape, in_arena=self._dice.chance(0.6), written=True)
        self._load(place)
        if writable or self._dice.chance(0.8):
            return place
        return place._replace(region=place.region._replace(stride=0))

    def target(self, rows: int, words: int, sources: Sequence[Place]) -> Place:
        """A place to write that is clear of the sources."""
        while True:  # Three sources leave at least one bank empty.
            place = self._place((1, rows, words), in_arena=self._dice.chance(0.7), written=True)
            if not any(overlaps(place.swept, source.swept) for source in sources):
                return place

    def reserve(self, words: int) -> None:
        """Set memory aside for a result. It must be within `room`."""
        self._free -= words * self.turns

    def define(self, place: Place) -> None:
        """Make sure that a target's words have been written, for an instruction that keeps some."""
        self._load(place)

    def compute(self, instruction: Instruction, y: Place) -> None:
        """Add an instruction whose result has been reserved."""
        self._before_writing(y)
        self.program.append(instruction)
        self._unstored.append(y)

    def copy(self, planes: int, rows: int, words: int) -> None:
        """Move reserved words out to memory, from an arena or straight after their own load."""
        loaded = self._dice.chance(0.7)
        in_arena = not loaded or self._dice.chance(0.5)
        place = self._place((planes, rows, words), in_arena=in_arena, written=loaded)
        if loaded:
            self._load(place)
        self._unstored.append(place)

    def store_results(self, chosen: Callable[[Place], bool] = lambda place: True) -> None:
        waiting, self._unstored = self._unstored, []
        for place in waiting:
            if chosen(place):
                self._store(place)
            else:
                self._unstored.append(place)

    def indexed(self, index_of: Callable[[int], Place], body: Callable[[], None]) -> None:
        """A body with a new cursor that `get` sets. `index_of` puts a number in the scratchpad."""
        dice, register = self._dice, self._registers.pop()
        outer = dice.pick([cursor for cursor in self._cursors if not cursor.from_data])
        first = dice.pick([0, dice.between(-9, 9), dice.bits(MEMORY_ADDRESS_BITS)])
        bound, stride = dice.between(1, 12), dice.between(-9, 9)
        if dice.chance(0.2):  # No operand can follow it, but the core must take the index.
            bound = dice.between(1, (1 << dice.between(1, INDEX_BITS)) - 1)
        index = dice.pick([0, bound - 1, dice.between(0, bound - 1)])
        self._get(register, Address(first, outer.register), index_of(index), bound, stride)
        ends = (first + value + n * stride for value in outer.values for n in (0, bound - 1))
        self._cursors.append(Cursor(register, tuple(ends), from_data=True))
        body()
        self.store_results()
        self._cursors.pop()
        self._registers.insert(0, register)

    def loop(
        self, count: int, body: Callable[[], None], index_of: Callable[[int], Place] | None = None
    ) -> None:
        """Repeat a body, with a new cursor that counts up, down or round a ring.

        With `index_of`, and outside other loops, `get` gives some of the turns.
        """
        dice, outer, register = self._dice, self._dice.pick(self._cursors), self._registers.pop()
        first = dice.pick([0, dice.between(-9, 9), dice.bits(MEMORY_ADDRESS_BITS)])
        step, clear = dice.between(-9, 9), 0
        if dice.chance(0.4) and not outer.from_data:
            step = 1 << dice.between(0, 4)
            clear = step * dice.pick([2, 4])
        values = latest = [first + value for value in outer.values]
        for _ in range(count - 1):
            latest = [value + step & ~clear for value in latest]
            values = values + latest

        index_of = None if self.depth else index_of
        opening = self._opening(count, index_of)
        self._settle()
        self.program += [Set(register=register, value=Address(first, outer.register)), opening]
        self._cursors.append(Cursor(register, tuple(values), outer.from_data))
        self.turns *= count
        before = self._position
        body()
        self._settle()
        self.program += [Set(register=register, value=Address(step, register), clear=clear), Next()]
        self._position = before + count * (self._position - before)
        self.turns //= count
        self._cursors.pop()
        self._registers.insert(0, register)
        if index_of:  # `verify` cannot tell how many turns there were.
            self.program.append(Set(register=self._output, value=Address(self._position)))

    def _opening(self, turns: int, index_of: Callable[[int], Place] | None) -> Loop:
        """A loop of so many turns. Any register that it takes is free again once it has opened."""
        dice, register = self._dice, self._registers[-1]
        if self._version == 1 or not (index_of or dice.chance(0.3)):
            return Loop(count=turns)
        count = dice.pick([1, turns, dice.between(1, MOST_TURNS)])
        if index_of:
            index = dice.between(0, turns - 1)
            self._get(register, Address(turns - count - index), index_of(index), index + 1, 1)
        else:
            self.program.append(Set(register=register, value=Address(turns - count)))
        return Loop(count=count, register=register)

    def _get(self, register: int, value: Address, index: Place, bound: int, stride: int) -> None:
        at, stride = index.fields("index")["index"], stride % (1 << MEMORY_ADDRESS_BITS)
        self.program.append(
            Get(register=register, value=value, index=at, bound=bound, stride=stride)
        )

    def _settle(self) -> None:
        """Leave nothing that depends on which turn this is."""
        self.store_results()
        if self._offset:
            value = Address(self._offset, self._output)
            self.program.append(Set(register=self._output, value=value))
            self._offset = 0

    def _before_writing(self, place: Place) -> None:
        self.store_results(lambda other: overlaps(other.swept, place.swept))
        self._latest = place.region.start

    def _load(self, place: Place) -> None:
        self._before_writing(place)
        dice, near = self._dice, place.region
        widens = self._version > 1 and dice.chance(0.25)
        element = dice.pick([Element.INT8, Element.UINT8]) if widens else Element.WORD
        window, position, page = (n << widens for n in (self._window, self._position, _PAGE_WORDS))
        shape = near.planes, near.rows, near.words
        far, cursor = self._shaped(shape, window, in_memory=True, written=False)
        extent = far.end + cursor.reach
        boundary = dice.between(0, window // page) * page
        anywhere = dice.between(0, window - extent)
        start = dice.pick([anywhere, boundary - dice.between(0, extent), window, position])
        start = min(max(start, 0), window - extent)
        if dice.chance(0.15) and far.end <= position:  # What was stored last.
            start, cursor = position - far.end, self._output_cursor()
        self._transfer(Load, Place(far._replace(start=start), cursor), place, element=element)

    def _store(self, place: Place) -> None:
        near = place.region
        divisors = [d for d in range(2, near.rows + 1) if near.rows % d == 0]
        if near.planes == 1 and divisors and self._dice.chance(0.3):
            planes = self._dice.pick(divisors)
            if (apart := near.rows // planes * near.stride) <= LONGEST_STRIDE:
                near = near._replace(planes=planes, rows=near.rows // planes, plane_stride=apart)
        shape = near.planes, near.rows, near.words
        reserved = math.prod(shape)
        room = reserved + self._free // self.turns // 16
        far = strided(self._dice, shape, room, in_memory=True, written=True)
        cursor = self._output_cursor() if self.depth or self._dice.chance(0.3) else Cursor()
        to = Place(far._replace(start=self._position), cursor)
        self._transfer(Store, to, place._replace(region=near))
        self._free -= (far.end - reserved) * self.turns
        self._position += far.end
        self._offset += far.end

    def _output_cursor(self) -> Cursor:
        return Cursor(self._output, (self._position - self._offset,))

    def _transfer(
        self, kind: type[Load] | type[Store], far: Place, near: Place, **more: Any
    ) -> None:
        region = near.region
        fields = far.fields("memory") | near.fields("scratchpad") | more
        self.program.append(
            kind(**fields, words=region.words, rows=region.rows, planes=region.planes)
        )

    def _place(
        self, shape: tuple[int, int, int], *, in_arena: bool, written: bool = False
    ) -> Place:
        dice, size = self._dice, self._arena if in_arena else self._bank
        region, cursor = self._shaped(shape, size, in_memory=False, written=written)
        number, word = divmod(self._latest, 1 << BANK_SHIFT)
        elsewhere = dice.chance(0.6)
        if elsewhere:
            number = dice.between(0, BANKS - 1)
        lowest = self._arenas[number] if in_arena else 0
        highest = lowest + size - region.end - cursor.reach
        if elsewhere:
            word = highest if dice.chance(0.2) else dice.between(lowest, highest)
        start = bank(number) + min(max(word, lowest), highest)
        return Place(region._replace(start=start), cursor)

    def _shaped(
        self, shape: tuple[int, int, int], size: int, *, in_memory: bool, written: bool
    ) -> tuple[Region, Cursor]:
        """A region at 0, and a cursor that keeps it within `size` words."""
        spare = size - math.prod(shape)
        cursor = self._dice.pick([c for c in self._cursors if c.reach <= spare])
        room = size - cursor.reach
        return strided(self._dice, shape, room, in_memory=in_memory, written=written), cursor
