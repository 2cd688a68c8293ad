"""The `serial` and `udp` devices: a board at the far end of a link."""

import time
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from mxu.devices.link import network, port, timing
from mxu.devices.link.calibration import ensure_calibrated
from mxu.devices.link.connection import Connection, WasReset
from mxu.devices.link.hold import Hold, taken_by_another
from mxu.devices.link.status import VIRTUAL_BUILD, Status
from mxu.runtime.driver import Driver
from mxu.runtime.target import Job, Traffic, Words
from mxu.spec.boards import board_memory
from mxu.spec.config import Config
from mxu.spec.isa.registers import Cause
from mxu.spec.isa.walk import Halted
from mxu.spec.memory import Memory
from mxu.spec.protocol import Identity
from mxu.spec.timing.outcome import Outcome
from mxu.support.errors import ConfigError, ToolError


class BoardTarget(Driver):
    """The board tells its own configuration and memory. A `config`, if given, must match.

    Attributes:
        connection: Its link.
        identity: Its name, build identity, clock and memory size.
        status: Its power-on test's verdict, and its kind of memory.
    """

    identity: Identity
    _was_lost = False

    def __init__(self, address: str, config: Config | None, memory: Memory | None) -> None:
        if memory is not None:
            raise ConfigError("a board has a memory of its own; leave `memory` out")
        self.connection, self._line = self._connect(address)
        self._hold = Hold(self.connection, self._line.piece_bytes)
        try:
            self.identity, self.status = self.connection.identity, Status(self.connection.status)
            self.source = "simulated" if self.identity.build == VIRTUAL_BUILD else "measured"
            self.config = self.identify(config)
            size, clock_hz = self.identity.memory_bytes, self.identity.clock_hz
            self.memory = board_memory(self.config, size, clock_hz, self.status.memory_kind)
            self._hold.take(self.stop)
            self._wake_memory()
        except BaseException:
            self.close()
            raise

    def prepare(self) -> None:
        with self._metered():
            is_intact = self._hold.is_intact()
        if self._was_lost or not is_intact:
            self.resets += 1
            self._was_lost = True
            if self.connection.identity == self.identity:
                self._hold.take(self.stop)
            if self.connection.identity != self.identity or self.identify(None) != self.config:
                raise ToolError("the board now has another bitstream; open it again")
            self.status = Status(self.connection.status)
            self._wake_memory()
            self._was_lost = False
        super().prepare()

    def read(self, address: int, words: int) -> Words:
        with self._metered():
            return np.frombuffer(self._hold.read(2 * address, 2 * words), "<u2").copy()

    def write(self, address: int, words: Words) -> None:
        with self._metered():
            self._hold.write(2 * address, words.astype("<u2").tobytes())

    def read_registers(self, address: int, count: int) -> list[int]:
        with self._metered():
            return self._hold.read_registers(address, count)

    def write_registers(self, pairs: Sequence[tuple[int, int]]) -> None:
        with self._metered():
            self._hold.write_registers(pairs)

    def pause(self, polls: int) -> None:
        time.sleep(self._line.pause_seconds(polls))

    def start(self, job: Job) -> None:
        super().start(job)
        self._started = time.monotonic()

    def finish(self, job: Job, meanwhile: float) -> Outcome:
        waited, began = self.link.seconds, time.monotonic()
        try:
            outcome = super().finish(job, meanwhile)
        except Halted as halt:
            if halt.cause is Cause.ABORTED and job.max_cycles is None:  # So it was not by us.
                raise taken_by_another(self.connection.name) from None
            raise
        on_core = outcome.counters["cycles"] / self.identity.clock_hz
        if self.source == "measured":
            beyond = max(0.0, time.monotonic() - max(began, self._started + on_core))
            self.link = Traffic(self.link.bytes, waited + beyond)
        else:
            self.link += self._line.noticing(on_core - meanwhile)
        return outcome

    def close(self) -> None:
        try:
            self._hold.release()
        finally:
            self.connection.close()

    @abstractmethod
    def _connect(self, address: str) -> tuple[Connection, timing.Line]: ...

    def _wake_memory(self) -> None:
        if Status.DDR3 in self.status:
            ensure_calibrated(self._hold)

    @contextmanager
    def _metered(self) -> Iterator[None]:
        """A virtual board runs slower than life, so its seconds follow from its bytes."""
        (sent, received), began = self._hold.traffic, time.monotonic()
        try:
            yield
        except WasReset:
            self._was_lost = True
            raise
        sent_now, received_now = self._hold.traffic
        cost = self._line.exchange(sent_now - sent, received_now - received)
        measured = Traffic(cost.bytes, time.monotonic() - began)
        self.link += measured if self.source == "measured" else cost


class SerialTarget(BoardTarget):
    def _connect(self, address: str) -> tuple[Connection, timing.Line]:
        _, baud, _ = port.parse_address(address)
        return port.connect(address), timing.serial_line(baud)


class UdpTarget(BoardTarget):
    def _connect(self, address: str) -> tuple[Connection, timing.Line]:
        return network.connect(address), timing.ETHERNET
