"""A core, its memory and its links to a host, put together."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from amaranth import Module, Mux, ResetSignal, Signal
from amaranth.lib import data
from amaranth.lib.wiring import In, Member, Out, connect

from mxu import ConfigError
from mxu.devices.link.status import Status
from mxu.spec import protocol
from mxu.spec.boards import Preset
from mxu.spec.ddr3 import BYTES_PER_CYCLE, Ddr3Part
from mxu.spec.protocol import Greeting, Identity
from mxu.spec.sdram import Part
from mxu_hw.block import Block, add
from mxu_hw.bus.arbiter import Arbiter
from mxu_hw.bus.axi import axi, join
from mxu_hw.bus.control import CONTROL, RegisterSplitter
from mxu_hw.bus.crossing import cross
from mxu_hw.core.core import Core
from mxu_hw.core.pinned import LINK_PINS, PinnedCore
from mxu_hw.crossing import Crossing
from mxu_hw.ethernet.link import EthernetLink
from mxu_hw.link.link import Link
from mxu_hw.link.uart import Uart
from mxu_hw.memory.block_memory import BlockMemory
from mxu_hw.memory.controllers import sdram_controller
from mxu_hw.memory.parts import choose_pads
from mxu_hw.reset import add_with_late_reset
from mxu_hw.streams import feeding, forward
from mxu_hw.system.power_on import PowerOnTest

Lights = data.StructLayout({"alive": 1, "busy": 1, "passed": 1, "failed": 1})
_PHY_PORTS = "phy_clock", "rx_data", "rx_control", "tx_data", "tx_control"
_DDR3_BUS_BITS = 8 * BYTES_PER_CYCLE


class System(Block):
    """All that a board holds but its FPGA's primitives: a core, its memory and the host's links.

    `build` is the identity that a host reads. A host is served once the power-on test has ended.

        rx, tx <--> UART <--+--> link <--> registers of the core, and of a DDR3's controller
           power-on test <--'   ^  '--> arbiter <--> core
            Ethernet's PHY <----'          '--> block RAM, SDRAM, or a DDR3's controller

    Its ports follow the preset. An SDRAM adds its controller's pins, and `pads` says what must be
    put on them. Ethernet adds the PHY's, which are on `phy_clock`. A DDR3's controller is outside:
    `ddr3_bus`, `ddr3_control` and `ddr3_reset` lead to it, and are on its `ddr3_clock`. A core with
    ports adds `link_tx` and `link_rx`.

    `lights.alive` blinks about once a second, and is lit from the reset on.
    """

    def __init__(self, preset: Preset, build: str) -> None:
        self.preset = preset
        self.identity = Identity(
            board=preset.name,
            build=build,
            clock_hz=preset.clock_hz,
            memory_bytes=preset.memory_bytes,
        )
        bus_bits, memory = preset.config.bus_bits, preset.memory
        ports: dict[str, Member] = {"lights": Out(Lights)}

        self._uart = Uart(preset.clock_hz, preset.baud) if preset.baud else None
        if self._uart:
            ports |= {"rx": In(1, init=1), "tx": Out(1, init=1)}
        self._link = (EthernetLink if preset.ethernet else Link)(bus_bits, self.identity)
        if preset.ethernet:
            ports |= {name: self._link.signature.members[name] for name in _PHY_PORTS}

        self._core = (PinnedCore if preset.config.ports else Core)(preset.config)
        if preset.config.ports:
            ports |= {name: self._core.signature.members[name] for name in LINK_PINS}

        self._memory: Block | None = None
        if isinstance(memory, Ddr3Part):
            if not preset.ethernet:
                raise ConfigError("only a link with Ethernet reaches a DDR3's controller")
            if bus_bits != _DDR3_BUS_BITS:
                raise ConfigError(f"bus_bits must be {_DDR3_BUS_BITS} for a DDR3, not {bus_bits}")
            ports |= {"ddr3_clock": In(1), "ddr3_reset": Out(1)}
            ports |= {"ddr3_bus": Out(axi(bus_bits)), "ddr3_control": Out(CONTROL)}
        elif isinstance(memory, Part):
            pads = choose_pads(memory, preset.clock_hz)
            # A second register on the falling edge keeps the half-cycle path away from the pad.
            self.pads = replace(pads, input_registers=1 + pads.falling_edge)
            self._memory = sdram_controller(memory, preset.clock_hz, bus_bits, self.pads)
            ports |= _pins_of(self._memory)
        else:
            self._memory = BlockMemory(memory, bus_bits)
        super().__init__(ports)

    def build(self, m: Module) -> None:
        config, kind = self.preset.config, Status(self.preset.memory_kind)
        greeting = Greeting(protocol.VERSION, kind, self.identity)
        test = add(m, "test", PowerOnTest(config, greeting))

        # After the test the link starts afresh, so a host can still tell that there was a reset.
        serving = Signal()
        m.d.sync += serving.eq(test.done)
        link = add_with_late_reset(m, "link", self._link, also=test.done & ~serving)
        self._share_line(m, link, test, serving)
        if self.preset.ethernet:
            self._bring_out(m, link, _PHY_PORTS)
            m.d.comb += link.listening.eq(serving)

        core = add_with_late_reset(m, "core", self._core)
        self._bring_out(m, core, LINK_PINS if config.ports else ())
        arbiter = add_with_late_reset(m, "arbiter", Arbiter(config.bus_bits))
        connect(m, link.memory, arbiter.link)
        connect(m, core.memory, arbiter.core)
        if self._memory is None:
            self._reach_ddr3(m, arbiter.memory, link.registers, core.registers)
        else:
            memory = add_with_late_reset(m, "memory", self._memory)
            connect(m, arbiter.memory, memory.bus)
            self._bring_out(m, memory, _pins_of(memory))
            join(m, link.registers, core.registers)

        m.d.comb += [
            test.core_busy.eq(self.lights.busy),
            link.status.eq(Mux(self.lights.passed, kind | Status.PASSED, kind)),
        ]
        beat = Signal(range(self.preset.clock_hz))
        m.d.sync += [
            beat.eq(beat + 1),
            self.lights.alive.eq(~beat[-1]),
            self.lights.busy.eq(core.busy),
            self.lights.passed.eq(test.done & ~test.failed),
            self.lights.failed.eq(test.done & test.failed),
        ]

    def _share_line(self, m: Module, link: Any, test: PowerOnTest, serving: Signal) -> None:
        """The link's bytes are the power-on test's, and then the UART's if there is one."""
        received = feeding(m, "received", link.received)
        with m.If(~serving):
            forward(m, test.requests, received)
            forward(m, link.transmit, test.replies)
        if self._uart:
            uart = add(m, "uart", self._uart)
            self._bring_out(m, uart, ("rx", "tx"))
            with m.If(serving):
                forward(m, uart.received, received)
                forward(m, link.transmit, uart.transmit)
            with m.Else():
                m.d.comb += uart.received.ready.eq(1)

    def _reach_ddr3(self, m: Module, memory: Any, registers: Any, core_registers: Any) -> None:
        splitter = add_with_late_reset(m, "splitter", RegisterSplitter())
        connect(m, registers, splitter.link)
        connect(m, splitter.core, core_registers)
        crossing = Crossing(m, "ddr3", self.ddr3_clock)
        cross(m, crossing, "ddr3_bus", memory, self.ddr3_bus)
        cross(m, crossing, "ddr3_control", splitter.control, self.ddr3_control)
        m.d.comb += self.ddr3_reset.eq(ResetSignal("ddr3"))

    def _bring_out(self, m: Module, block: Block, names: Iterable[str]) -> None:
        for name in names:
            outer, inner = getattr(self, name), getattr(block, name)
            is_input = block.signature.members[name].flow == In
            m.d.comb += inner.eq(outer) if is_input else outer.eq(inner)


def _pins_of(memory: Block) -> dict[str, Member]:
    return {name: member for name, member in memory.signature.members.items() if name != "bus"}
