"""What crosses the matrix unit's boundary. docs/interface.md is the user's view of it."""

import enum

from amaranth.hdl import ShapeLike
from amaranth.lib import data, stream


class Start(enum.Enum):
    """What each row's tile sums are added to."""

    NOTHING = 0
    ACCUMULATOR = 1
    INITIAL = 2  # The next beat of the `initial` stream: a row of C.


class Finish(enum.Enum):
    """Where each row's totals go."""

    ACCUMULATOR = 0
    FP32 = 1  # To the `results` stream.
    BF16 = 2  # The same, rounded to bf16, in the upper half of each lane.


class Command(data.Struct):
    """Multiply the next packet of activations by the next tile of weights.

    Row n of the packet uses the accumulators at `address + n`. With `hold_weights`, the following
    command uses this tile too. `reserved` must be zero.
    """

    address: 16
    start: Start
    finish: Finish
    hold_weights: 1
    reserved: 11


class Errors(data.Struct):
    """Misuse seen since the last reset. The unit carries on regardless."""

    command: 1  # Reserved bits or codes. A reserved start adds to nothing; a finish, discards.
    address: 1  # A row past the last accumulator, which then reads as nothing and keeps nothing.
    weights_last: 1  # No `last` on beat number `rows` of a tile, which ends there all the same.
    initial_last: 1  # `last` on a row of C disagrees with `last` on its activations.


def packets(shape: ShapeLike) -> stream.Signature:
    """A stream whose beats have `data`, and `last` on the final beat of a packet."""
    return stream.Signature(data.StructLayout({"data": shape, "last": 1}))
