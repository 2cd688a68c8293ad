"""The virtual board: a board's top level under Verilator, behind a pseudo-terminal or a socket."""

import os
import select
import socket
import subprocess
import tempfile
import termios
import tty
from collections.abc import Collection, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self
from urllib.parse import quote

import numpy as np
from numpy.typing import NDArray

from mxu import ToolError
from mxu.devices.link.keys import station_for
from mxu.devices.link.status import VIRTUAL_BUILD
from mxu.spec.boards import Preset
from mxu.spec.datagrams import PORT
from mxu.spec.ddr3 import Ddr3Part
from mxu.spec.protocol import Identity
from mxu.spec.sdram import Part
from mxu_hw.ethernet.firmware import firmware
from mxu_hw.memory.parts import choose_pads
from mxu_hw.system.system import Lights
from mxu_sim.tools import verilator
from mxu_sim.verilated.bench import bench
from mxu_sim.verilated.cells import cells
from mxu_sim.verilated.firmware import firmware_plusarg
from mxu_sim.verilated.sources import read_sources

PATIENCE = 20
"""In the address. It leaves room for a busy machine, and for a netlist."""
_POWER_ON_SECONDS = 1800
_LEASE_CYCLES = 1 << 17  # Some seconds of simulation.
_LOOPBACK = "127.0.0.1"


def build_board(
    preset: Preset, verilog: str, active_low: Collection[str], *, netlist: bool = False
) -> Path:
    """A simulator of the module `mxu_top`, of whose ports those named are `active_low`."""
    ddr3 = isinstance(preset.memory, Ddr3Part)
    sources = read_sources("board.cpp", "sdram.h", "uart.h", "rgmii.h", "network.h", "headers.h")
    sources |= read_sources("ecp5.v", "firmware.v")
    if netlist:
        sources |= read_sources("ecp5_cells.v")
    if ddr3:
        sources |= read_sources("ddr3.v", "ddr3.h", "ddr3.cpp")
    sources |= {"design.v": verilog, "bench.v": bench(preset, verilog, active_low)}
    return verilator.build_harness("mxu_board", sources, {"DDR3": int(ddr3)})


class VirtualBoard:
    """A board that has been switched on and has tested itself. Close it to unplug it.

    Its Ethernet is a socket on loopback, with a key of its own that lasts as long as it does.

    Attributes:
        addresses: For `mxu.open`: one for each of its links, the fastest first.
        passed: Its pass light is on, and not its fail light.
    """

    def __init__(self, program: Path, preset: Preset, plusargs: Sequence[str] = ()) -> None:
        self._memory, self._held = preset.memory, ExitStack()
        self._process: subprocess.Popen[str] | None = None
        self._line = -1
        self._socket: socket.socket | None = None
        self.addresses: list[str] = []
        try:
            network = self._open_network(preset) if preset.ethernet else [""]
            if preset.baud:
                self._open_line()
            self._descriptors = self._line, self._socket.fileno() if self._socket else -1
            settings = *self._descriptors, preset.clock_hz, preset.baud or 0, *_chip(preset)
            self._command = [str(program), *map(str, settings), *network, *plusargs]
            self.switch_on()
        except BaseException:
            self.close()
            raise

    @property
    def address(self) -> str:
        return self.addresses[0]

    def switch_on(self) -> None:
        """Behind the same port, and with nothing left in its memory."""
        self.switch_off()
        if self._line >= 0:
            termios.tcflush(self._line, termios.TCIFLUSH)
        with suppress(BlockingIOError):
            while self._socket:
                self._socket.recv(1)
        self._process = subprocess.Popen(
            self._command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            pass_fds=[descriptor for descriptor in self._descriptors if descriptor >= 0],
            process_group=0,
            text=True,
        )
        lights = self._next_lights(_POWER_ON_SECONDS)
        if lights is None:
            raise ToolError(f"the virtual board lit no verdict in {_POWER_ON_SECONDS} s")
        shown = Lights.from_bits(lights)
        self.passed = bool(shown.passed and not shown.failed)

    def switch_off(self) -> None:
        """The port stays, as it does when only the FPGA loses power."""
        if self._process:
            with self._process:  # Leaving closes the pipes, and reaps.
                self._process.kill()
            self._process = None

    def preload(self, address: int, words: NDArray[np.uint16]) -> None:
        """Put words into the memory chip at once, where the link would simulate for minutes."""
        assert self._process and self._process.stdin and not isinstance(self._memory, int)
        placed = cells(self._memory, address, words)
        with open(self._process.stdin.fileno(), "wb", closefd=False) as pipe:
            pipe.write(np.uint32(len(placed)).tobytes() + placed.tobytes())
        if self._next_lights(_POWER_ON_SECONDS) is None:
            raise ToolError("the virtual board did not take the words to preload")

    def watch(self, seconds: float) -> None:
        """Wait. Raises `ToolError` if the simulation ends, as it does when a chip is misused."""
        self._next_lights(seconds)

    def close(self) -> None:
        self.switch_off()
        self._held.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _open_line(self) -> None:
        # Holding the host's end open too keeps the line alive between one host and the next.
        self._line, port = os.openpty()
        for descriptor in self._line, port:
            self._held.callback(os.close, descriptor)
        tty.setraw(port)
        os.set_blocking(self._line, False)
        self.addresses.append(f"serial:{os.ttyname(port)}?patience={PATIENCE}")

    def _open_network(self, preset: Preset) -> list[str]:
        """Returns the simulator's arguments."""
        folder = Path(self._held.enter_context(tempfile.TemporaryDirectory(prefix="mxu-board-")))
        station = station_for(None, folder / "key")
        identity = Identity(
            board=preset.name,
            build=VIRTUAL_BUILD,
            clock_hz=preset.clock_hz,
            memory_bytes=preset.memory_bytes,
        )
        words = firmware(station, identity, lease_cycles=_LEASE_CYCLES)
        self._socket = self._held.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        self._socket.bind((_LOOPBACK, 0))
        self._socket.setblocking(False)
        options = f"key={quote(str(folder / 'key'))}&patience={PATIENCE}"
        self.addresses.append(f"udp:{_LOOPBACK}:{self._socket.getsockname()[1]}?{options}")
        on_the_line = station.mac + station.address.packed + PORT.to_bytes(2)
        return [on_the_line.hex(), firmware_plusarg(words, folder)]

    def _next_lights(self, seconds: float) -> int | None:
        assert self._process and self._process.stdout and self._process.stderr
        if not select.select([self._process.stdout], [], [], seconds)[0]:
            return None
        if line := self._process.stdout.readline():
            return int(line)
        complaint = self._process.stderr.readline().strip() or "its simulator ended"
        raise ToolError(f"the virtual board stopped: {complaint}")


def _chip(preset: Preset) -> list[int]:
    """A DDR3's clock; and an SDRAM's bits of data, row and column, and its sampling edge."""
    part = preset.memory
    if isinstance(part, Part):
        falling_edge = choose_pads(part, preset.clock_hz).falling_edge
        return [0, part.word_bits, part.row_bits, part.column_bits, int(falling_edge)]
    return [part.clock_hz if isinstance(part, Ddr3Part) else 0, 0, 0, 0, 0]
