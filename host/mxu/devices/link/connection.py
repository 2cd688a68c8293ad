"""Reading and writing a board's memory and registers, whatever line leads to it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from numbers import Integral
from typing import Protocol, Self

from mxu.devices.link.status import Status
from mxu.spec import protocol
from mxu.spec.boards import CONTROL_BASE
from mxu.spec.isa.registers import ADDRESS_BITS
from mxu.spec.protocol import REGISTER_BYTES, Command, Identity
from mxu.support.errors import InputError, ToolError
from mxu.support.progress import counting

# In seconds, before `patience` scales them.
SILENCE = 2.0
NO_PROGRESS = 5.0
_LONGEST_RETRY = 0.3

_SHOWN_BYTES = 256  # A shorter transfer is over before it could show progress.

Report = Callable[[float], None]
"""Is told what share of a transfer is done."""


RESET_IN_USE = "was reset while in use, and has lost its memory; check its power, and start again"


class WasReset(ToolError):
    """The board has been reset since it was last greeted, or has served another host."""


class Channel(Protocol):
    """The way to and from a board. What is sent may be lost or changed."""

    name: str

    def send(self, data: bytes) -> None:
        """Queue `data`, without waiting."""

    def receive(self, timeout: float) -> bytes:
        """What has arrived, as soon as anything has; or nothing, within `timeout` seconds."""

    def now(self) -> float:
        """The time in seconds, on the clock that `receive` waits by."""

    def close(self) -> None: ...


class Connection(ABC):
    """An open link to a board. Get one from `connect`. A call returns once the board has done it.

    It serves one thread. After any error or interruption, the next call greets the board afresh,
    and raises `WasReset` if there was a reset meanwhile. `patience` scales every timeout. The
    connection owns the channel, and closes it.
    """

    identity: Identity
    status: int
    """As of the last greeting."""
    sent = received = 0
    """Bytes on the line so far, but for greetings."""

    def __init__(self, channel: Channel, *, patience: float = 1.0) -> None:
        self.name, self._channel, self._patience = channel.name, channel, patience
        self._in_step = self._reset_reported = self._closed = False
        try:
            self.greet()
        except BaseException:
            self.close()
            raise

    def read(self, address: int, size: int) -> bytes:
        """`size` bytes of the board's memory, from any byte address."""
        self._check_memory(address, size)
        with self._turn("reading from", int(size)) as report:
            return self._read(Command.READ_MEMORY, int(address), int(size), report)

    def write(self, address: int, data: bytes | bytearray | memoryview) -> None:
        """Put `data` into the board's memory, at any byte address."""
        data = memoryview(data).tobytes()
        self._check_memory(address, len(data))
        with self._turn("writing to", len(data)) as report:
            self._write(Command.WRITE_MEMORY, [(int(address), data)], report)

    def read_registers(self, address: int, count: int) -> list[int]:
        """`count` consecutive registers, from the one at this byte address."""
        self._check_registers(address, count)
        size = int(count) * REGISTER_BYTES
        with self._turn("reading from", size) as report:
            data = self._read(Command.READ_REGISTERS, int(address), size, report)
        starts = range(0, len(data), REGISTER_BYTES)
        return [int.from_bytes(data[n : n + REGISTER_BYTES], "little") for n in starts]

    def write_registers(self, pairs: Iterable[tuple[int, int]]) -> None:
        """Write each (address, value) once, in order. None is written after one that fails."""
        spans: list[tuple[int, bytes]] = []
        for address, value in pairs:
            self._check_registers(address, 1)
            if not _is_natural(value) or int(value) >> 8 * REGISTER_BYTES:
                raise InputError(f"a register holds an unsigned 32-bit integer, not {value!r}")
            spans.append((int(address), int(value).to_bytes(REGISTER_BYTES, "little")))
        with self._turn("writing to", len(spans) * REGISTER_BYTES) as report:
            self._write(Command.WRITE_REGISTER, spans, report)

    def greet(self) -> None:
        """Start afresh with the board, and renew `identity` and `status`."""
        self._check_open()
        self._in_step = False
        greeting = self._greet()
        self._check_version(greeting.version, greeting.identity.board)
        self.identity, self.status = greeting.identity, greeting.status
        self._in_step, self._reset_reported = True, False

    def close(self) -> None:
        """Free the port or the socket. Closing it again does nothing."""
        if not self._closed:
            self._closed = True
            self._channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @abstractmethod
    def _greet(self) -> protocol.Greeting: ...

    @abstractmethod
    def _probe(self) -> None:
        """An empty read."""

    @abstractmethod
    def _read(self, command: Command, address: int, size: int, report: Report) -> bytes: ...

    @abstractmethod
    def _write(self, command: Command, spans: list[tuple[int, bytes]], report: Report) -> None:
        """Each span is an address and its data."""

    @contextmanager
    def _turn(self, doing: str, size: int) -> Iterator[Report]:
        """Get in step with the board, which we then are again only if the block finishes."""
        self._check_open()
        if not self._in_step:
            if not self._reset_reported:
                self._probe()  # Another greeting would hide a reset.
            self.greet()
        self._in_step = False
        if size < _SHOWN_BYTES:
            yield lambda _: None
        else:
            with counting(f"{doing} {self.name}", size, "B") as advance:
                shown = 0

                def report(share: float) -> None:
                    nonlocal shown
                    advance(round(size * share) - shown)
                    shown = round(size * share)

                yield report
        self._in_step = True

    def _check_open(self) -> None:
        if self._closed:
            raise InputError(f"the connection to {self.name} is closed")

    def _check_memory(self, address: int, size: int) -> None:
        _check_natural(address, size)
        if int(address) + int(size) > self.identity.memory_bytes:
            raise InputError(
                f"{size:,} bytes at address {address:#x} do not fit in the {self.identity.board}'s "
                f"{self.identity.memory_bytes:,} bytes of memory; use less data or a larger board"
            )

    def _check_registers(self, address: int, count: int) -> None:
        _check_natural(address, count)
        first, end = int(address), int(address) + int(count) * REGISTER_BYTES
        spaces = [range(1 << ADDRESS_BITS)]
        if Status.DDR3 in Status(self.status):  # Other boards would take these for the core's.
            spaces.append(range(CONTROL_BASE, 2 * CONTROL_BASE))
        if first % REGISTER_BYTES or not any(s.start <= first and end <= s.stop for s in spaces):
            raise InputError(
                f"the core's registers are at multiples of {REGISTER_BYTES} below "
                f"{spaces[0].stop:#x}, so there are not {count} at {address:#x}"
            )

    def _check_version(self, version: int, board: str) -> None:
        if version != protocol.VERSION:
            raise ToolError(
                f"the {board} on {self.name} speaks link protocol {version}, and this mxu "
                f"speaks {protocol.VERSION}; rebuild its bitstream with this mxu, and program it "
                "again"
            )

    def _was_reset(self, what: str) -> WasReset:
        self._reset_reported = True
        return WasReset(f"the board on {self.name} {what}")

    def _misunderstood(self) -> ToolError:
        return ToolError(f"the board on {self.name} did not understand mxu; rebuild its bitstream")

    def _bus_error(self, command: Command, address: int, size: int) -> ToolError:
        start = f"the board on {self.name} gave a bus error for"
        reading = command in (Command.READ_MEMORY, Command.READ_REGISTERS)
        verb = "reading" if reading else "writing"
        if command in (Command.READ_MEMORY, Command.WRITE_MEMORY):
            return ToolError(f"{start} {verb} {size} bytes at {address:#x}; run `mxu selftest`")
        return ToolError(
            f"{start} {verb} registers at {address:#x}; "
            "check the address, and that the core is not busy"
        )


class Retry:
    """When to ask again. The wait doubles, so that a slow board is not flooded."""

    def __init__(self, now: float, first: float, patience: float) -> None:
        self._wait, self._longest = first * patience, _LONGEST_RETRY * patience
        self.due = now + self._wait

    def is_due(self, now: float) -> bool:
        if now < self.due:
            return False
        self._wait = min(2 * self._wait, self._longest)
        self.due = now + self._wait
        return True


def _is_natural(number: object) -> bool:
    return isinstance(number, Integral) and int(number) >= 0


def _check_natural(*numbers: object) -> None:
    for number in numbers:
        if not _is_natural(number):
            raise InputError(f"an address or size must be an integer from 0 up, not {number!r}")
