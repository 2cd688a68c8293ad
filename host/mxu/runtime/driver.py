"""Driving a real core through its registers, whatever carries them."""

import contextlib
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import asdict

from mxu.runtime.target import Job, Target
from mxu.spec.config import ARITHMETICS, Config
from mxu.spec.isa.encoding import version_needed
from mxu.spec.isa.instructions import VERSION
from mxu.spec.isa.registers import (
    CONFIG_REGISTERS,
    IDENTITY,
    PAGE_BYTES,
    Cause,
    Control,
    Register,
    counter_address,
    counters_of,
)
from mxu.spec.isa.walk import Halted
from mxu.spec.timing.outcome import Outcome
from mxu.support.errors import ConfigError, MxuError, ToolError

_STILL_POLLS = 200  # With no change in a busy core's counters, before it is given up for dead.


class Driver(Target):
    """A subclass provides the memory, the registers, and a way to let time pass."""

    _abandoned = False  # A program was started, and nobody will see it end.

    @abstractmethod
    def read_registers(self, address: int, count: int) -> list[int]: ...

    @abstractmethod
    def write_registers(self, pairs: Sequence[tuple[int, int]]) -> None:
        """Addresses and values, in order."""

    @abstractmethod
    def pause(self, polls: int) -> None:
        """Let the core get on. It has been found busy this many times in a row."""

    def identify(self, expected: Config | None) -> Config:
        """The core's own configuration, which must be the `expected` one if that is given."""
        identity, version, *values = self.read_registers(0, 2 + len(CONFIG_REGISTERS))
        if identity != IDENTITY:
            raise ToolError(f"the device is no mxu core: its identity reads {identity:#010x}")
        if not 1 <= version <= VERSION:
            raise ToolError(
                f"the core has version {version} of the instruction set, and this driver "
                f"{VERSION}; build the hardware again with this version of mxu"
            )
        self.version = version
        found = dict(zip(CONFIG_REGISTERS, values, strict=True))
        fields = {register.name.lower(): value for register, value in found.items()}
        arithmetic = ARITHMETICS[fields.pop("arithmetic") % len(ARITHMETICS)]
        (ports,) = self.read_registers(Register.CONTROL.address, 1)
        config = Config(arithmetic=arithmetic, ports=ports, **fields)
        if expected is not None and expected != config:
            names = [
                name for name, value in asdict(config).items() if getattr(expected, name) != value
            ]
            has, wanted = (
                ", ".join(f"{name}={getattr(c, name)}" for name in names)
                for c in (config, expected)
            )
            raise ConfigError(f"the device has {has}, not {wanted}; leave the config out to use it")
        return config

    def stop(self) -> None:
        """Abort any program that is running, as one may be if the host before this one died."""
        if self.progress()[0]:
            self._abort()

    def request_abort(self) -> None:
        """Tell the core to abort, and do not wait for it."""
        self._set(CONTROL=Control.ABORT)

    def prepare(self) -> None:
        # Its results' memory is free again, and it would write over whatever is put there.
        if self._abandoned:
            self.stop()
            self._abandoned = False

    def execute(self, job: Job) -> Outcome:
        self.start(job)
        return self.finish(job, 0.0)

    def start(self, job: Job) -> None:
        self._abandoned = True
        self.write_registers([*self.set_up(job), (Register.CONTROL.address, Control.START.value)])
        self._abandoned = False

    def set_up(self, job: Job) -> list[tuple[int, int]]:
        """Make ready for a run. Returns the registers to write before it is started."""
        if self.version < VERSION and (needed := version_needed(job.code)) > self.version:
            raise ToolError(
                f"the program needs version {needed} of the instruction set, and the core has "
                f"version {self.version}; build the hardware again with this version of mxu"
            )
        self.stop()
        return [
            (Register.WINDOW_BASE.address, 0),
            (Register.WINDOW_PAGES.address, self.memory.size // PAGE_BYTES),
            (Register.PROGRAM.address, 2 * job.address),
        ]

    def abandon(self) -> None:
        self._abandoned = True

    def finish(self, job: Job, meanwhile: float) -> Outcome:
        self._abandoned = True
        try:
            cause, pc = self._wait(job)
        except KeyboardInterrupt:
            with contextlib.suppress(MxuError):
                self.request_abort()
            raise
        self._abandoned = False
        if cause is not Cause.DONE:
            raise Halted(cause, pc)
        return self.outcome()

    def outcome(self) -> Outcome:
        """Of the program that has just ended."""
        return Outcome(self.counters())

    def counters(self, count: int | None = None) -> dict[str, int]:
        """The first `count` of them, or all."""
        names = counters_of(self.config)[:count]
        halves = self.read_registers(counter_address(names[0]), 2 * len(names))
        pairs = zip(names, halves[::2], halves[1::2], strict=True)
        return {name: high << 32 | low for name, low, high in pairs}

    def _wait(self, job: Job) -> tuple[Cause, int]:
        watch, link, polls = Watch(self, job), self.link, 0
        while True:
            self.link = link  # Polling a busy core keeps nobody waiting.
            self.pause(polls)
            if halt := watch.poll():
                return halt
            polls += 1

    def _abort(self) -> None:
        self.request_abort()
        for polls in range(_STILL_POLLS):
            self.pause(polls)
            if not self.progress()[0]:
                return
        raise ToolError("the core's memory bus does not answer; reset the device")

    def progress(self) -> tuple[bool, Cause, int]:
        """`BUSY`, `CAUSE` and `PC`."""
        busy, cause, pc = self.read_registers(Register.BUSY.address, 3)
        if cause not in list(Cause):
            raise ToolError(f"the core reports cause {cause}, which is unknown; reset the device")
        return bool(busy), Cause(cause), pc

    def _set(self, **values: int) -> None:
        """Write registers by name."""
        self.write_registers([(Register[name].address, int(v)) for name, v in values.items()])


class Watch:
    """Follows one core's run: it reports progress, and aborts a run that is past its limit."""

    def __init__(self, core: Driver, job: Job) -> None:
        self._core, self._job = core, job
        self._seen = {"cycles": 0, "instructions": 0}
        self._still_polls = 0

    def poll(self) -> tuple[Cause, int] | None:
        """The cause and the pc, once the core has halted."""
        busy, cause, pc = self._core.progress()
        if not busy or cause is Cause.DEADLOCK:  # A bus that never answers keeps it busy.
            return cause, pc
        now = self._core.counters(len(self._seen))
        self._job.advance(now["instructions"] - self._seen["instructions"])
        self._still_polls = self._still_polls + 1 if now == self._seen else 0
        self._seen = now
        if self._still_polls > _STILL_POLLS:
            raise ToolError("the core is busy but has stopped counting; reset the device")
        if self._job.max_cycles is not None and now["cycles"] > self._job.max_cycles:
            self._core.request_abort()
        return None
