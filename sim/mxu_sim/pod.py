"""The `rtl` pod: one Verilated core, as many times as the torus has places, and the switches."""

import struct
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from mxu import Config, ConfigError, InputError, Memory
from mxu.devices.model.pod import with_ports
from mxu.runtime.pod_driver import PodDriver
from mxu.runtime.target import Job
from mxu.spec.isa.registers import Control, Register
from mxu.spec.memory import settled
from mxu.spec.pod import Link, Torus, settled_link
from mxu_hw.core.axi import AxiCore
from mxu_hw.pod.switch import MOST_SWITCHED, USUAL_CORES, FlatSwitch
from mxu_sim.device import RtlTarget, unnamed_file
from mxu_sim.tools import verilator
from mxu_sim.verilated.pipe import Kind, Simulator, core_macros
from mxu_sim.verilated.sources import read_sources

_CABLE = struct.Struct("<2IdQ")
_MILLION = 1_000_000


class CableTrouble(NamedTuple):
    """Ways for one direction of a cable to misbehave.

    Attributes:
        delay: Cycles to add to the link's latency.
        jitter: Each flit is held for up to so many cycles more, at random.
        corrupted: The share of flits that have bits flipped, or are lost or doubled.
    """

    delay: int = 0
    jitter: int = 0
    corrupted: float = 0.0
    cut: bool = False


class RtlPod(PodDriver):
    """Its cables and clocks are perfect until they are told otherwise."""

    def __init__(
        self,
        address: str,
        torus: Torus,
        config: Config | None = None,
        memory: Memory | None = None,
        link: Link | None = None,
    ) -> None:
        if address:
            raise InputError("the rtl device takes no address")
        config = with_ports("", torus, config)
        torus.require_fit(config)
        if torus.cores > MOST_SWITCHED:
            raise ConfigError(f"an rtl pod has at most {MOST_SWITCHED} cores, not {torus.cores}")
        link = settled_link(link, config)
        self._simulation = _Simulation(torus.cores, config, settled(memory, config), link)
        super().__init__(self._simulation.cores, torus, link)

    def trouble_cable(self, core: int, port: int, trouble: CableTrouble) -> None:
        """For what this core sends on this port, from now on."""
        self._simulation.set_cable(self._rtl_cores[core].simulator, port, trouble)

    def slow_clock(self, core: int, share: float) -> None:
        """The core misses this share of its clock's edges, at random. With 1, it is dead."""
        self._rtl_cores[core].simulator.ask(Kind.CLOCK, round(share * _MILLION))

    def introduce(self) -> None:
        numbers = self.numbers
        for n, core in enumerate(self._rtl_cores):
            for port in self.torus.ports[::2]:
                core.simulator.ask(Kind.CONNECT, port // 2, numbers[self.torus.neighbour(n, port)])
        super().introduce()

    def close(self) -> None:
        if not self._is_slice:
            self._simulation.close()

    def _start(self, jobs: Sequence[Job]) -> None:
        self._tracing = [job.traced for job in jobs]
        super()._start(jobs)

    def _launch(self) -> None:
        simulators = [core.simulator for core in self._rtl_cores]
        with self._simulation.writing:
            for simulator, traced in zip(simulators, self._tracing, strict=True):
                simulator.ask(Kind.ARM, traced)
            before = simulators[0].cycle
            simulators[0].write(Register.CONTROL.address, Control.START.value)
        for simulator in simulators[1:]:
            simulator.started = simulator.cycle + simulators[0].cycle - before

    @property
    def _rtl_cores(self) -> list["_Core"]:
        return [self._simulation.cores[number] for number in self.numbers]


class _Simulation:
    """The process that all of a pod's slices share. If it dies, the next call starts another."""

    def __init__(self, count: int, config: Config, memory: Memory, link: Link) -> None:
        self.config, self.memory, self._link = config, memory, link
        self._program = build_pod(config, USUAL_CORES if count <= USUAL_CORES else MOST_SWITCHED)
        self.file = unnamed_file()
        self.file.truncate(count * memory.size)
        self.writing = threading.RLock()  # While some cores are armed, no other may be written.
        self._simulators: list[Simulator] = []
        self.cores = [_Core(self, number) for number in range(count)]

    def simulator(self, number: int) -> Simulator:
        with self.writing:
            if not (self._simulators and self._simulators[0].stop.alive):
                count = len(self.cores)
                first = Simulator(self._program, self.file.fileno(), self.memory.size, count)
                self._simulators = [first, *map(first.of_core, range(1, count))]
                for core in self.cores:
                    core.power_on()
                    for port in range(self.config.ports):
                        self.set_cable(core.simulator, port, CableTrouble())
            return self._simulators[number]

    def set_cable(self, simulator: Simulator, port: int, trouble: CableTrouble) -> None:
        if port not in range(self.config.ports):
            raise InputError(f"the cores have no port {port}")
        delay, *others = trouble
        simulator.ask(Kind.CABLE, port, more=_CABLE.pack(self._link.latency + delay, *others))

    def close(self) -> None:
        if self._simulators:
            self._simulators[0].stop()
        self.file.close()


class _Core(RtlTarget):
    def __init__(self, simulation: _Simulation, number: int) -> None:
        self._simulation, self._number = simulation, number
        self.config, self.memory = simulation.config, simulation.memory
        self._file, self._offset = simulation.file, number * simulation.memory.size

    @property
    def simulator(self) -> Simulator:
        return self._simulation.simulator(self._number)

    def write_registers(self, pairs: Sequence[tuple[int, int]]) -> None:
        with self._simulation.writing:
            super().write_registers(pairs)

    def close(self) -> None:
        """The pod closes the simulation."""


def build_pod(config: Config, places: int) -> Path:
    """The simulator of any pod of these cores whose switches have so many places."""
    switch = FlatSwitch(config, places)
    sources = {"design.v": verilator.verilog_of(AxiCore(config))}
    sources |= verilator.translated(switch.module_name, "Vswitch", verilator.verilog_of(switch))
    sources |= read_sources("pod.cpp", "core_rig.h", "axi_memory.h")
    sources["wiring.h"] = f"#define PORTS {config.ports}\n" + "".join(
        f"#define {name}(X) {' '.join(f'X({n})' for n in range(count))}\n"
        for name, count in (("EACH_PORT", config.ports), ("EACH_PLACE", places))
    )
    return verilator.build_harness(AxiCore.module_name, sources, core_macros(config))
