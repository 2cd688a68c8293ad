"""A system at the pins of an ECP5."""

import re

from amaranth import Cat, ClockDomain, Module, Signal, Value
from amaranth.lib.wiring import In, Out, connect

from mxu.spec.ddr3 import Ddr3Part
from mxu.spec.sdram import Part
from mxu_fpga import ddr3, headers, pads
from mxu_fpga.board import Board
from mxu_fpga.primitives import dividers, pll
from mxu_hw.block import Block, add
from mxu_hw.crossing import synchronised
from mxu_hw.system.system import System

_INPUTS: tuple[str, ...]
_INPUTS = "oscillator", "button", "rx", "pulled_up", "eth_rx_clk", "eth_rx_ctl", "eth_rx_data"
_INPUTS += ("link_rx",)
_MADE_WITH_THEIR_PADS = re.compile(r"sdram_dq|ddr3_\w+")
_RESET_CYCLES = 64


class Top(Block):
    """Its ports are those of `Board.pins`. `build` is the identity that a host reads.

    The reset is on from configuration until every PLL has been locked, and the button released,
    for 64 cycles in a row.
    """

    def __init__(self, board: Board, build: str) -> None:
        self._board, self._pins = board, board.pins()
        self._dividers = dividers(board.oscillator_hz, board.preset.clock_hz)
        self.system = System(board.preset, build)
        super().__init__(
            {
                port: (In if port in _INPUTS else Out)(len(pins.sites))
                for port, pins in self._pins.items()
                if not _MADE_WITH_THEIR_PADS.fullmatch(port)
            }
        )

    def foreign_verilog(self, *, simulated: bool = False) -> str:
        """The modules that it instantiates and that are not blocks: LiteDRAM's, if any."""
        memory, oscillator_hz = self._board.preset.memory, self._board.oscillator_hz
        if isinstance(memory, Ddr3Part):
            return ddr3.verilog(memory, oscillator_hz, simulated=simulated)
        return ""

    def build(self, m: Module) -> None:
        preset, system = self._board.preset, add(m, "system", self.system)
        locks = []
        if isinstance(preset.memory, Ddr3Part):
            memory = ddr3.attach(m, preset.memory, self.oscillator, system.ddr3_reset)
            m.d.comb += system.ddr3_clock.eq(memory.clock)
            connect(m, system.ddr3_bus, memory.bus)
            connect(m, system.ddr3_control, memory.control)
            locks.append(memory.locked)
        elif isinstance(preset.memory, Part):
            pads.sdram(m, system, self)
        self._clock_and_reset(m, *locks)

        if preset.baud:
            m.d.comb += [system.rx.eq(self.rx), self.tx.eq(system.tx)]
        if preset.config.ports:
            headers.link_pads(m, system, self)
        if self._board.phy_delays:
            pads.rgmii(m, system, self, self._board.phy_delays)
        if "eth_rst" in self._pins:
            self._drive(m, "eth_rst", pads.phy_reset(m, preset.clock_hz))

        lights = system.lights
        # A board's only LED stays lit unless the test has passed. Then it blinks, or shows work.
        shown = {"verdict": ~lights.passed | lights.alive | lights.busy}
        for name in self._board.lights:
            self._drive(m, name, shown[name] if name in shown else lights[name])

    def _drive(self, m: Module, port: str, active: Value) -> None:
        m.d.comb += getattr(self, port).eq(active ^ self._pins[port].active_low)

    def _clock_and_reset(self, m: Module, *other_locks: Value) -> None:
        clock, locked = pll(m, self.oscillator, self._dividers)
        settled = Signal(range(_RESET_CYCLES + 1), reset_less=True)
        reset = Signal(init=1, reset_less=True)
        m.domains.sync = sync = ClockDomain()
        m.d.comb += [sync.clk.eq(clock), sync.rst.eq(reset)]

        locks = synchronised(m, "locks", Cat(locked, *other_locks))
        button = synchronised(m, "button", self.button)
        pressed = (~button if self._pins["button"].active_low else button).any()
        m.d.sync += reset.eq(~settled[-1])
        with m.If(pressed | ~locks.all()):
            m.d.sync += settled.eq(0)
        with m.Elif(~settled[-1]):
            m.d.sync += settled.eq(settled + 1)
