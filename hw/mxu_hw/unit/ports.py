"""What crosses the matrix unit's boundary. docs/reference/interface.md is the user's view of it."""

from amaranth.hdl import ShapeLike
from amaranth.lib import data, stream

from mxu.spec.isa.instructions import Finish, Start


class Command(data.Struct):
    """Multiply the next packet of activations by the next tile of weights.

    Row n of the packet uses the accumulators at `address + n`. With `hold_weights`, the following
    command uses this tile too. `reserved` must be zero. A bf16 result is in the upper half of its
    lane.
    """

    address: 16
    start: Start
    finish: Finish
    hold_weights: 1
    reserved: 11


class Errors(data.Struct):
    """Misuse seen since the last reset, a bit for each kind. The unit carries on regardless.

    The fields are `command`, `address`, `weights_last` and `initial_last`.
    """

    command: 1  # Reserved bits or codes. A reserved start adds to nothing; a finish, discards.
    address: 1  # A row past the last accumulator, which then reads as nothing and keeps nothing.
    weights_last: 1  # No `last` on beat number `rows` of a tile, which ends there all the same.
    initial_last: 1  # `last` on a row of C disagrees with `last` on its activations.


class Activity(data.Struct):
    """What happened at the array's gate in the last cycle."""

    admitted: 1
    closed: 1  # The row admitted was the last one of a command that had `last`.
    lacks_weights: 1  # This and the next two are reasons why a row that was there had to wait.
    hazard: 1
    lacks_room: 1


def packets(shape: ShapeLike) -> stream.Signature:
    """A stream whose beats have `data`, and `last` on the final beat of a packet."""
    return stream.Signature(data.StructLayout({"data": shape, "last": 1}))
