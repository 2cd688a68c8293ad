"""Driving a pod of real cores through their registers, whatever carries them."""

import contextlib
from collections.abc import Sequence
from typing import NamedTuple

from mxu.runtime.driver import Driver, Watch
from mxu.runtime.pod_target import PodTarget
from mxu.runtime.target import Job
from mxu.runtime.wiring import miswired
from mxu.spec.isa.lockstep import PodHalted
from mxu.spec.isa.registers import DEFAULT_PATIENCE, RUN_BITS, Cause, Control, PodRegister, Register
from mxu.spec.pod import Link, Torus, rate_setting
from mxu.spec.timing.outcome import Outcome
from mxu.spec.timing.pod import time_symmetric
from mxu.support.errors import MxuError, ToolError

WIRING_POLLS = 7  # For links to come up, before a cable is blamed.
_ECHOES = Cause.NEIGHBOUR_HALTED, Cause.DEADLOCK  # What a fault elsewhere may look like.


class _Halt(NamedTuple):
    cause: Cause
    pc: int
    core: int


class PodDriver(PodTarget):
    """Before each run it checks that every port hears the neighbour that it should.

    Attributes:
        patience: The cycles after which a silent link, or a slice with no progress, halts.
    """

    patience = DEFAULT_PATIENCE

    def __init__(self, cores: Sequence[Driver], torus: Torus, link: Link) -> None:
        super().__init__(cores, torus, link)
        self._whole = list(cores)

    @property
    def drivers(self) -> list[Driver]:
        return [self._whole[number] for number in self.numbers]

    @property
    def numbers(self) -> list[int]:
        """Of its cores in the whole pod. A slice's errors count them from 0 instead."""
        return [n for core in self.cores for n, each in enumerate(self._whole) if each is core]

    def introduce(self) -> None:
        """Stop the cores, and have each tell its neighbours who it is."""
        rate = rate_setting(self.link, self.config)
        for n, (core, number) in enumerate(zip(self.drivers, self.numbers, strict=True)):
            try:
                core.stop()
                settings = {PodRegister.CORE_NUMBER: number, PodRegister.LINK_RATE: rate}
                core.write_registers([(r.address, value) for r, value in settings.items()])
            except ToolError as error:
                raise ToolError(f"core {n}: {error}") from None

    def _start(self, jobs: Sequence[Job]) -> None:
        cores = self.drivers
        self.introduce()
        for polls in range(WIRING_POLLS):
            if not (fault := next(miswired(cores, self.numbers, self.torus), None)):
                break
            cores[0].pause(polls)
        if fault:
            end, reason = fault
            raise PodHalted(Cause.LINK_DOWN, 0, reason, end.core, end.port)
        settings = [
            (PodRegister.RUN.address, self._new_run()),
            (PodRegister.LINKS.address, sum(1 << port for port in self.torus.ports)),
            (Register.PATIENCE.address, self.patience),
        ]
        try:
            for core, job in zip(cores, jobs, strict=True):
                core.write_registers([*core.set_up(job), *settings])
            self._launch()
        except BaseException:
            self._give_up()
            raise

    def _launch(self) -> None:
        """Start the cores as nearly together as can be."""
        for core in self.drivers:
            core.write_registers([(Register.CONTROL.address, Control.START.value)])

    def _wait(self, jobs: Sequence[Job]) -> list[Outcome]:
        try:
            halts, dead = self._watch(jobs)
        except BaseException:
            self._give_up()
            raise
        if halts:
            raise self._explained(min(halts, key=lambda halt: _distance(halt.cause)), dead)
        if dead:
            number, error = next(iter(dead.items()))
            raise ToolError(f"core {number}: {error}")
        return [
            self._traced(core.outcome(), job) for core, job in zip(self.drivers, jobs, strict=True)
        ]

    def _traced(self, outcome: Outcome, job: Job) -> Outcome:
        """A core that cannot be seen into gets modelled spans, as if all ran its program."""
        if not job.traced or outcome.spans is not None:
            return outcome
        hardware = self.torus, self.config, self.memory, self.link
        return outcome._replace(spans=time_symmetric(job.code, *hardware, traced=True).spans)

    def _watch(self, jobs: Sequence[Job]) -> tuple[list[_Halt], dict[int, ToolError]]:
        """Until each core has ended, halted or stopped answering. The hardware spreads a halt."""
        cores, halts, dead = self.drivers, list[_Halt](), dict[int, ToolError]()
        running = {n: Watch(core, jobs[n]) for n, core in enumerate(cores)}
        polls, traffic = 0, [core.link for core in cores]
        while running:
            cores[min(running)].pause(polls)
            polls += 1
            for n, watch in list(running.items()):
                cores[n].link = traffic[n]  # Polling a busy core keeps nobody waiting.
                try:
                    if halted := watch.poll():
                        del running[n]
                        cause, pc = halted
                        if cause is not Cause.DONE:
                            halts.append(_Halt(cause, pc, n))
                except ToolError as error:
                    del running[n]
                    dead[n] = error
                    cores[n].abandon()
        return halts, dead

    def _explained(self, halt: _Halt, dead: dict[int, ToolError]) -> PodHalted:
        cause, pc, core = halt
        if cause is Cause.NONE:
            return PodHalted(Cause.ABORTED, pc, "the core was reset", core, None)
        (mask,) = self.drivers[core].read_registers(PodRegister.FAULT_PORTS.address, 1)
        ports = [port for port in range(self.config.ports) if mask >> port & 1]
        if not ports or cause not in (*_ECHOES, Cause.MISMATCH, Cause.LINK_DOWN):
            return PodHalted(cause, pc, "", core, None)
        if (port := ports[0]) not in self.torus.ports:
            return PodHalted(cause, pc, f"a {self.torus} pod has no link there", core, port)
        peer = self.torus.neighbour(core, port)
        detail = {
            Cause.MISMATCH: f"core {peer} sent something other than this core was to receive",
            Cause.LINK_DOWN: f"nothing came from core {peer} for {self.patience:,} cycles",
            Cause.DEADLOCK: f"it was waiting for core {peer}",
        }.get(cause, f"core {peer} halted")
        detail += f"; that core is dead ({dead[peer]})" if peer in dead else ""
        return PodHalted(cause, pc, detail, core, port)

    def _new_run(self) -> int:
        """Frames of the last run may still be on their way, and must not pass for this one's."""
        held = {core.read_registers(PodRegister.RUN.address, 1)[0] for core in self.drivers}
        last = (1 << RUN_BITS) - 1  # Runs count from 1 to this, and then start again.
        run = max(held) % last + 1
        for _ in held:  # Step past those that some core has, of which there are no more than this.
            if run in held:
                run = run % last + 1
        return run

    def _give_up(self) -> None:
        for core in self.drivers:
            core.abandon()
            with contextlib.suppress(MxuError):
                core.request_abort()
                core.stop()
                core.write_registers([(PodRegister.LINKS.address, 0)])


def _distance(cause: Cause) -> int:
    """How far a halt is from the fault that began it all. The nearest is the one to report."""
    return len(_ECHOES) - _ECHOES.index(cause) if cause in _ECHOES else 0
