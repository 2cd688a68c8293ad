"""The link's frames, for both the host and the hardware.

A request is a header and, for a write, data. Its reply is the same header, any data, and a
trailer. On the line, each has its CRC-32 appended, is COBS-encoded, and ends with a zero byte.
Numbers are little-endian.

Frozen for all versions, so that any host can name any board's version: that framing, the size of
the header, `Command.GREET` in its first byte, and the greeting that follows the echoed header.
"""

import enum
import struct
import zlib
from dataclasses import dataclass
from typing import NamedTuple, Self

from mxu.support.errors import ConfigError

VERSION = 1
DEFAULT_BAUD = 3_000_000
MAGIC = b"MXU:"
CRC_BYTES = 4
DELIMITER = b"\0"
LONGEST_FRAME = 254
"""With its CRC. This is the most that COBS encodes at the cost of a single byte."""
REGISTER_BYTES = 4
REGISTER_ADDRESS_BITS = 17
"""On a board with Ethernet. The core's registers are at the bottom."""
SEQUENCES = 256
WINDOW = 64
"""The most requests that a host may have in flight."""
STATUS_BITS = 8

HEADER_FIELDS = {"command": 1, "tag": 2, "argument": 1, "address": 4}
"""The size of each in bytes."""
HEADER_BYTES = sum(HEADER_FIELDS.values())
TRAILER_BYTES = 2
MOST_DATA = LONGEST_FRAME - HEADER_BYTES - TRAILER_BYTES - CRC_BYTES

_NAME_BYTES = 24
_GREETING = struct.Struct(f"<4sBBIQ{_NAME_BYTES}s{_NAME_BYTES}s")
STATUS_OFFSET = len(MAGIC) + 1


class Command(enum.IntEnum):
    """`argument` is a read's size in bytes, and a write's sequence number.

    The board runs a write only if its number is the next. GREET makes that 0.
    """

    GREET = 0
    READ_MEMORY = 1
    WRITE_MEMORY = 2
    READ_REGISTERS = 3
    WRITE_REGISTER = 4
    KNOCK = 0x10
    """On Ethernet only, as is RELEASE: see `mxu.spec.datagrams`."""
    RELEASE = 0x11


class ReplyCode(enum.IntEnum):
    DONE = 0
    OUT_OF_TURN = 1
    """A write that has run already, or that follows one that was lost. It did nothing."""
    BUS_ERROR = 2
    """After a write fails, later ones get this too and do nothing, until the next GREET."""
    NOT_GREETED = 3
    """The board has had no GREET since its reset."""
    MALFORMED = 4
    BUSY = 5
    """On Ethernet only: another host holds the board."""


class Request(NamedTuple):
    command: Command
    argument: int = 0
    address: int = 0
    data: bytes = b""

    def header(self, tag: int) -> bytes:
        """`tag` is the host's to choose. The board only echoes it."""
        values = self._asdict() | {"tag": tag}
        return b"".join(values[name].to_bytes(n, "little") for name, n in HEADER_FIELDS.items())


class Reply(NamedTuple):
    """The trailer is `outcome` and `next_write`, the sequence number that the board awaits."""

    header: bytes
    data: bytes
    outcome: int
    next_write: int

    @classmethod
    def parse(cls, frame: bytes) -> Self | None:
        if len(frame) < HEADER_BYTES + TRAILER_BYTES:
            return None
        return cls(frame[:HEADER_BYTES], frame[HEADER_BYTES:-TRAILER_BYTES], *frame[-2:])


@dataclass(frozen=True, kw_only=True)
class Identity:
    """What a board says of itself. The two names are up to 24 printable ASCII characters.

    Attributes:
        board: The board's name, such as "ulx3s-85f".
        build: Tells one bitstream from another.
        clock_hz: The core's clock rate.
        memory_bytes: The size of its memory.
    """

    board: str
    build: str
    clock_hz: int
    memory_bytes: int

    def __post_init__(self) -> None:
        for name in self.board, self.build:
            if not (name.isascii() and name.isprintable() and len(name) <= _NAME_BYTES):
                raise ConfigError(f"{name!r} is not up to {_NAME_BYTES} printable ASCII characters")
        for number, most in (self.clock_hz, (1 << 32) - 1), (self.memory_bytes, 1 << 32):
            if not (isinstance(number, int) and 0 < number <= most):
                raise ConfigError(f"{number!r} is not an integer from 1 to {most:,}")


class Greeting(NamedTuple):
    version: int
    status: int
    identity: Identity

    def pack(self) -> bytes:
        it = self.identity
        names = it.board.encode(), it.build.encode()
        return _GREETING.pack(
            MAGIC, self.version, self.status, it.clock_hz, it.memory_bytes, *names
        )

    @classmethod
    def parse(cls, frame: bytes, offset: int = HEADER_BYTES) -> Self | None:
        """The greeting in a reply to GREET from a board of any version."""
        try:
            magic, version, status, clock_hz, size, *names = _GREETING.unpack_from(frame, offset)
            board, build = (name.rstrip(b"\0").decode() for name in names)
            identity = Identity(board=board, build=build, clock_hz=clock_hz, memory_bytes=size)
        except (struct.error, ValueError):
            return None
        return cls(version, status, identity) if magic == MAGIC else None


def encode(frame: bytes) -> bytes:
    """The bytes on the line for a frame of up to `LONGEST_FRAME` bytes with its CRC."""
    runs = (frame + _crc(frame)).split(b"\0")
    return b"".join(bytes([len(run) + 1]) + run for run in runs) + DELIMITER


class Decoder:
    """Finds the intact frames in a stream of bytes."""

    def __init__(self) -> None:
        self._partial = b""

    def feed(self, data: bytes) -> list[bytes]:
        *whole, partial = (self._partial + data).split(DELIMITER)
        self._partial = partial[: 2 * LONGEST_FRAME]
        return [frame for frame in map(_decode, whole) if frame]


def _decode(encoded: bytes) -> bytes | None:
    if len(encoded) > LONGEST_FRAME + 1:
        return None
    runs, start = [], 0
    while start < len(encoded):
        runs.append(encoded[start + 1 : start + encoded[start]])
        start += encoded[start]
    checked = b"\0".join(runs)
    frame, crc = checked[:-CRC_BYTES], checked[-CRC_BYTES:]
    return frame if start == len(encoded) and crc == _crc(frame) else None


def _crc(frame: bytes) -> bytes:
    return zlib.crc32(frame).to_bytes(CRC_BYTES, "little")
