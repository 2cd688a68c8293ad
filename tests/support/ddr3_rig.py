"""LiteDRAM over its model, behind the arbiter: first for a host, and then for two masters."""

import functools
import json
import subprocess
from types import SimpleNamespace

from amaranth import ResetSignal
from amaranth.lib import wiring
from amaranth.lib.wiring import In

from mxu import ToolError
from mxu.devices.link.calibration import calibrate
from mxu.spec.boards import CONTROL_BASE
from mxu.spec.ddr3 import DDR3_512MB
from mxu_fpga import ddr3
from mxu_fpga.ddr3 import pads
from mxu_hw.block import Block, add
from mxu_hw.bus.arbiter import Arbiter
from mxu_hw.bus.axi import axi
from mxu_hw.bus.control import CONTROL
from mxu_hw.verilog import to_verilog
from mxu_sim.tools import verilator
from mxu_sim.verilated.sources import read_source, read_sources
from tests.support.harness import harness_source
from tests.support.memory_rig import Breach

BEAT = 8


class SharedDdr3(Block):
    def __init__(self):
        super().__init__({"core": In(axi(64)), "link": In(axi(64)), "control": In(CONTROL)})

    def build(self, m):
        arbiter = add(m, "arbiter", Arbiter(64))
        memory = ddr3.attach(m, DDR3_512MB, 0, ResetSignal())
        wiring.connect(m, wiring.flipped(self.core), arbiter.core)
        wiring.connect(m, wiring.flipped(self.link), arbiter.link)
        wiring.connect(m, wiring.flipped(self.control), memory.control)
        wiring.connect(m, arbiter.memory, memory.bus)


@functools.cache
def program():
    top, sources = SharedDdr3(), read_sources("ddr3.v", "ddr3.h", "ecp5.v")
    clock = f"{top.module_name}.clk"
    sources["ddr3.v"] = sources["ddr3.v"].replace("mxu_board.memory_clock", clock)
    sources["design.v"] = to_verilog(top) + ddr3.verilog(DDR3_512MB, 100_000_000, simulated=True)
    sources["ddr3_host.h"] = harness_source("ddr3_host.h")
    # One file compiles sooner than two.
    sources["memory.cpp"] = harness_source("memory.cpp") + read_source("ddr3.cpp")
    macros = {"BUS_BITS": 64, "SIZE_BYTES": f"{DDR3_512MB.size_bytes}u", "WITH_DDR3": None}
    return verilator.build_harness(top.module_name, sources, macros, optimise="-O0")


class Ddr3Rig:
    """Has a connection's reads and writes. `chip` has figures of the model, or its eyes."""

    def __init__(self, chip=None, **settings):
        arguments = [f"+ddr3_{name}={value}" for name, value in (chip or {}).items()]
        arguments += [f"{name}={value}" for name, value in settings.items()]
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        self._process = subprocess.Popen([program(), *arguments], text=True, **pipes)

    def read(self, address, size):
        beats = (self._ask("load", address + n) for n in range(0, size, BEAT))
        return b"".join(beat.to_bytes(BEAT, "little") for beat in beats)

    def write(self, address, data):
        for n in range(0, len(data), BEAT):
            self._ask("store", address + n, int.from_bytes(data[n : n + BEAT], "little"))

    def read_registers(self, address, count):
        return [self._ask("read", (address - CONTROL_BASE) // 4 + n) for n in range(count)]

    def write_registers(self, pairs):
        for address, value in pairs:
            self._ask("write", (address - CONTROL_BASE) // 4, value)

    def run_masters(self):
        counts, complaint = self._process.communicate("\n", timeout=600)
        if self._process.returncode:
            raise Breach(complaint.strip())
        return SimpleNamespace(**json.loads(counts))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with self._process:
            self._process.kill()

    def _ask(self, *words):
        print(*words, file=self._process.stdin, flush=True)
        if not (answer := self._process.stdout.readline()):
            raise Breach(self._process.stderr.read().strip())
        value, response = map(int, answer.split())
        if response:
            raise ToolError("bus error")
        return value


def run(chip=None, **settings):
    """Calibrate, and then run the masters of memory.cpp with these settings."""
    with Ddr3Rig(chip, **settings) as rig:
        calibrate(rig)
        return rig.run_masters()


def reference_phy():
    """LiteDRAM's PHY with the settings that it picks for itself."""
    from litedram.phy import ECP5DDRPHY
    from migen import Signal

    widths = pads.outputs(DDR3_512MB) | pads.BIDIRECTIONAL
    pins = SimpleNamespace(**{name: Signal(width) for name, width in widths.items()})
    return ECP5DDRPHY(pins, DDR3_512MB.clock_hz)
