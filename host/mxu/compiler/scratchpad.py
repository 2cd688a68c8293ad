"""Who has which part of the scratchpad, and the registers that go round rings of buffers.

             first quarter    second quarter   second half
    bank 0   A, which the array reads in every cycle
    bank 1   W
    bank 2   Y                                 the vector unit's side 0
    bank 3   C, small area    C, small area    the vector unit's side 1

A product with a short epilogue does that in the small area, and leaves the two sides to other
kernels, which then run beside it. A kernel that runs beside none may take banks 2 and 3 whole.
"""

import enum
from functools import cache
from typing import NamedTuple

from mxu.spec.config import Config, bank_words
from mxu.spec.isa.instructions import MEMORY_ADDRESS_BITS, Address, Set, bank

CELLS = 512
"""Of a bank."""
LARGEST_BUFFER = 1 << 15
"""In words. Every size and stride of such a buffer fits its field in an instruction."""


class Cursor(enum.IntEnum):
    """The register that holds where a ring's current buffer starts."""

    A = 1
    W = 2
    Y = 3
    FINISHED_Y = 4  # The one that the epilogue reads, while the array fills the next.
    EPILOGUE = 5
    MAP = 6


class Ring(NamedTuple):
    """`slots` buffers, `stride` words apart. Both are powers of two."""

    cursor: Cursor
    start: int
    slots: int
    stride: int

    @classmethod
    def of(cls, cursor: Cursor, start: int, room: int, words: int) -> "Ring":
        """As many as four buffers of `words`."""
        slots = next(n for n in (4, 2, 1) if n * words <= room)
        return cls(cursor, start, slots, room // slots)

    @property
    def address(self) -> Address:
        return Address(self.start, self.cursor if self.slots > 1 else 0)

    def advance(self, by: int = 1) -> list[Set]:
        """Go on to the next buffer, wherever another ring has left the register."""
        return [_advance(self, by)] if self.slots > 1 else []


@cache
def _advance(ring: Ring, by: int) -> Set:
    clear = (1 << MEMORY_ADDRESS_BITS) - 1 - (ring.slots - 1) * ring.stride
    step = Address(by % ring.slots * ring.stride, ring.cursor)
    return Set(register=int(ring.cursor), value=step, clear=clear)


class Area(NamedTuple):
    """Where the vector unit works: `room` words of each buffer of a ring, on one side or two."""

    sides: tuple[Ring, ...]
    room: int


def usable_words(config: Config) -> int:
    """Of a bank."""
    return min(bank_words(config), 4 * LARGEST_BUFFER)


def cell_words(config: Config) -> int:
    """Waits are found as if an instruction touched all of each cell that it touches."""
    return max(1, usable_words(config) // CELLS)


def initial_room(config: Config) -> int:
    """For C, whose ring turns with Y's."""
    return usable_words(config) // 8


def small_area(config: Config) -> Area:
    words = usable_words(config)
    return Area((Ring(Cursor.EPILOGUE, bank(3) + words // 8, 2, words // 4),), words // 8)


def shared_area(config: Config, cursor: Cursor) -> Area:
    words = usable_words(config)
    sides = tuple(Ring(cursor, bank(n) + words // 2, 2, words // 4) for n in (2, 3))
    return Area(sides, words // 4)


def whole_area(config: Config, slots: int) -> Area:
    stride = usable_words(config) // slots
    sides = tuple(Ring(Cursor.MAP, bank(n), slots, stride) for n in (2, 3))
    return Area(sides, min(stride, LARGEST_BUFFER))
