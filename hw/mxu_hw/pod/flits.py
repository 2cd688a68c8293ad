"""What crosses a link. Frames follow one another without a gap, whether or not they have data.

    DATA × 0 to 65, POINTERS, STATE, CHECK

A pointer counts flits of data since the program started, modulo twice the size of a buffer.
"""

import enum

from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from mxu.spec.config import MOST_PORTS
from mxu.spec.isa.registers import RUN_BITS
from mxu.spec.pod import MOST_CORES

CRC_BITS = 32
WARMEST = 63


class Kind(enum.Enum):
    DATA = 0
    POINTERS = 1
    STATE = 2
    CHECK = 3  # The CRC-32 of the frame's other flits, their kinds included.


def flit(width: int) -> data.StructLayout:
    return data.StructLayout({"data": width, "kind": Kind})


def receipt(depth: int) -> data.StructLayout:
    """What a receiver has to say to the transmitter at the far end.

    It has `received` so many flits intact and in order, and `consumed` so many, which frees their
    places. It flips `asks` to have the rest sent again.
    """
    pointer = range(2 * depth)
    return data.StructLayout({"received": pointer, "consumed": pointer, "asks": 1})


def pointers(depth: int) -> data.StructLayout:
    """The frame's data ends at `sent`. `answers` follows `asks` once the replay has begun.

    The `receipt` is for the other direction.
    """
    return data.StructLayout({"sent": range(2 * depth), "answers": 1, "receipt": receipt(depth)})


class Identity(data.Struct):
    """One end of a cable."""

    core: range(MOST_CORES)
    port: range(MOST_PORTS)


class State(data.Struct):
    """Who sent a frame, and how its program is doing.

    Only a frame of the receiver's own `run` has any effect. `warmth` is `WARMEST` on a core that is
    making progress, and otherwise one less than its warmest neighbour's. So it falls to 0 only when
    no core of a slice is working, and until then it holds off the watchdog.
    """

    identity: Identity
    run: RUN_BITS
    halted: 1
    warmth: range(WARMEST + 1)


def words_out(width: int) -> wiring.Signature:
    """To a link. `last` ends a frame. There is no `ready`: `room` falls well before it is full."""
    return wiring.Signature({"valid": Out(1), "data": Out(width), "last": Out(1), "room": In(1)})


def words(width: int) -> wiring.Signature:
    """A port, as the core's message units see it."""
    return wiring.Signature(
        {"outgoing": Out(words_out(width)), "incoming": In(stream.Signature(width))}
    )


def flits(width: int) -> wiring.Signature:
    """A port, as its link offers it to a cable.

    There is always a flit `leaving`. The cable pulses `take`, never in two cycles running, and
    pulses `arrived` with each flit `arriving`. `sound` pulses for each frame that passes its CRC.
    """
    return wiring.Signature(
        {
            "leaving": Out(flit(width)),
            "take": In(1),
            "arriving": In(flit(width)),
            "arrived": In(1),
            "sound": Out(1),
        }
    )
