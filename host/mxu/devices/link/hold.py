"""One program at a time on a board, whose two links know nothing of each other.

The program that opened it last leaves a random mark in the low bits of `PATIENCE`, the only wide
register that no run sets. Seeing its own mark gives a program a short lease. One that replaces a
mark waits for that lease to run out, so the two never use the memory at the same time.
"""

import secrets
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

from mxu.devices.link.connection import RESET_IN_USE, Connection, WasReset
from mxu.spec.isa.registers import DEFAULT_PATIENCE, Control, Register
from mxu.support.errors import MxuError, ToolError
from mxu.support.progress import counting

_LEASE_SECONDS = 1.0
_REGISTER = Register.PATIENCE.address
_MARKS = DEFAULT_PATIENCE  # So a mark at most doubles the time to notice a deadlock.
_RESET, _RELEASED, _SPOILT, _FIRST_MARK = range(4)
_SPOILING_TRIES = 3  # The register stays locked until an aborted run's bus is quiet.


class Hold:
    """A connection's reads and writes, which raise `WasReset` once the board is another's.

    Until `take`, they are not checked. `piece_bytes` cross the line in a small part of a lease.
    """

    def __init__(self, connection: Connection, piece_bytes: int) -> None:
        self._connection, self._piece_bytes = connection, piece_bytes
        self._mark: int | None = None
        self._is_checked = self._is_answering = self._was_lost = False
        self._taken_at = self._seen_at = self._lease = 0.0
        self._renewals_sent = self._renewals_received = 0

    @property
    def traffic(self) -> tuple[int, int]:
        """Bytes sent and received so far, but for renewals, whose number depends on the clock."""
        line = self._connection
        return line.sent - self._renewals_sent, line.received - self._renewals_received

    def take(self, stop: Callable[[], None]) -> None:
        """From whoever has the board. `stop` ends any run, as the register is locked during one."""
        asked_at, found = time.time(), self._read_mark()
        is_free = found in (_RESET, _RELEASED, self._mark)
        self._mark = found
        while self._mark == found:
            self._mark = _FIRST_MARK + secrets.randbelow(_MARKS - _FIRST_MARK)
        self._is_checked = self._was_lost = False
        try:
            stop()
            self._write_mark(self._mark)
        finally:
            self._is_checked, self._lease, self._taken_at = True, 0.0, time.time()
        # A rival may have found it free too, but no lease is longer than its holder has had it.
        rivals_lease = abs(self._taken_at - asked_at) if is_free else _LEASE_SECONDS
        time.sleep(min(rivals_lease, _LEASE_SECONDS))
        self._renew()
        stop()

    def is_intact(self) -> bool:
        """Whether the board has been ours since `take`. Raises while another program has it."""
        try:
            found = self._read_mark()
        except WasReset:
            self._was_lost = True  # A host with raw access leaves the mark as it was.
            found = self._read_mark()
        if found != self._mark and found >= _FIRST_MARK:
            raise self._lost(found)
        return found == self._mark and not self._was_lost

    def release(self) -> None:
        """This only spares the next program its wait, so a silent board is not asked again."""
        if self._is_answering and self._seen_at > self._taken_at:
            with suppress(MxuError):
                if self._read_mark() == self._mark:
                    self._write_mark(_RELEASED)
        self._mark = None

    def read(self, address: int, size: int) -> bytes:
        with self._leased(writes=False):
            return self._connection.read(address, size)

    def write(self, address: int, data: bytes) -> None:
        if len(data) <= self._piece_bytes:
            with self._leased(writes=True):
                self._connection.write(address, data)
            return
        with counting(f"writing to {self._connection.name}", len(data), "B") as advance:
            for start in range(0, len(data), self._piece_bytes):
                self.write(address + start, piece := data[start : start + self._piece_bytes])
                advance(len(piece))

    def read_registers(self, address: int, count: int) -> list[int]:
        with self._leased(writes=False):
            return self._connection.read_registers(address, count)

    def write_registers(self, pairs: Sequence[tuple[int, int]]) -> None:
        """A patience keeps the mark in its low bits."""
        marked = [(at, self._marked(value) if at == _REGISTER else value) for at, value in pairs]
        with self._leased(writes=True):
            self._connection.write_registers(marked)

    @contextmanager
    def _leased(self, *, writes: bool) -> Iterator[None]:
        if self._is_checked and self._age() >= self._lease / 2:
            self._renew()
        self._is_answering = False
        yield
        self._is_answering = True
        if self._is_checked and self._age() >= self._lease:
            self._renew(after_write=writes)

    def _age(self) -> float:
        """By the wall clock, since the monotonic one stands still while the computer sleeps."""
        return abs(time.time() - self._seen_at)

    def _renew(self, *, after_write: bool = False) -> None:
        """A write that outlasted the lease may have hit the next program, which must learn that."""
        line = self._connection
        sent, received = line.sent, line.received
        found = self._read_mark()
        self._renewals_sent += line.sent - sent
        self._renewals_received += line.received - received
        if found != self._mark:
            if after_write and found >= _FIRST_MARK:
                self._spoil()
            raise self._lost(found)

    def _spoil(self) -> None:
        abort = Register.CONTROL.address, Control.ABORT.value
        for _ in range(_SPOILING_TRIES):
            with suppress(ToolError):
                self._connection.write_registers([abort, (_REGISTER, DEFAULT_PATIENCE + _SPOILT)])
                return

    def _read_mark(self) -> int:
        """Finding our own begins a new lease, from the moment of asking."""
        asked_at, self._lease, self._is_answering = time.time(), 0.0, False
        (patience,) = self._connection.read_registers(_REGISTER, 1)
        self._is_answering = True
        if (found := patience % _MARKS) == self._mark:
            self._seen_at, self._lease = asked_at, min(asked_at - self._taken_at, _LEASE_SECONDS)
        return found

    def _write_mark(self, mark: int) -> None:
        self._connection.write_registers([(_REGISTER, DEFAULT_PATIENCE + mark)])

    def _marked(self, patience: int) -> int:
        return max(patience // _MARKS, 1) * _MARKS + (self._mark or _RESET)

    def _lost(self, found: int) -> WasReset:
        name = self._connection.name
        if found == _RESET:
            return WasReset(f"the board on {name} {RESET_IN_USE}")
        return taken_by_another(name)


def taken_by_another(name: str) -> WasReset:
    return WasReset(
        f"another program has opened the board on {name}, and what this one kept there is lost; "
        "start again when that one has closed it, or open the board again to take it back"
    )
