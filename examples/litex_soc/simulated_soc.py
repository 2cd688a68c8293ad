"""A LiteX SoC with the core in it, under Verilator, and the building of firmware for it.

It has LiteX's usual VexRiscv, with a 4 KiB write-through data cache, and behind that the usual
8 KiB write-back L2 cache. The memory is a model of the ULX3S's 32 MiB, 16-bit SDRAM. The firmware
is the ROM, which the simulator reads as it starts, so one simulator runs any firmware.
"""

import logging
import re
import shutil
import subprocess
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from mxu import ToolError
from mxu.support.process import run_tool
from mxu_sim.tools import toolchain, verilator

HERE = Path(__file__).parent
GCC, OBJCOPY = "riscv64-unknown-elf-gcc", "riscv64-unknown-elf-objcopy"
CLOCK_HZ = 50_000_000
ROM_BYTES, SRAM_BYTES = 256 << 10, 32 << 10
MOST_CYCLES, MOST_SECONDS = 5_000_000, 1800


def missing():
    """What to install first, if anything."""
    if not all(map(find_spec, ["litex", "litedram", "pythondata_cpu_vexriscv", "onnx"])):
        return (
            "LiteX, VexRiscv or ONNX is missing; in the checkout run: pip install -e '.[soc,onnx]'"
        )
    if not shutil.which(GCC):
        return f"{GCC} is missing; on Debian, run: sudo apt-get install gcc-riscv64-unknown-elf"
    return None


def described(rtl):
    """The SoC. On a board, its target in litex-boards does all of this but the last step."""
    from accelerator import add_mxu
    from litedram.modules import MT48LC16M16
    from litedram.phy.model import SDRAMPHYModel
    from litex.build.generic_platform import Pins, Subsignal
    from litex.build.io import CRG
    from litex.build.sim import SimPlatform
    from litex.soc.integration.soc_core import SoCCore

    logging.disable(logging.INFO)  # LiteX narrates every step.
    serial = [
        Subsignal(f"{end}_{name}", Pins(bits))
        for end in ("source", "sink")
        for name, bits in (("valid", 1), ("ready", 1), ("data", 8))
    ]
    platform = SimPlatform("SIM", [("sys_clk", 0, Pins(1)), ("serial", 0, *serial)])
    soc = SoCCore(
        platform,
        CLOCK_HZ,
        cpu_type="vexriscv",
        uart_name="sim",
        integrated_rom_size=ROM_BYTES,
        integrated_sram_size=SRAM_BYTES,
        timer_uptime=True,
    )
    soc.crg = CRG(platform.request("sys_clk"))
    chip = MT48LC16M16(CLOCK_HZ, "1:1")
    soc.sdrphy = SDRAMPHYModel(chip, data_width=16, clk_freq=CLOCK_HZ)
    soc.add_sdram("sdram", phy=soc.sdrphy, module=chip)
    add_mxu(soc, rtl)
    return soc


class SimulatedSoc:
    """`rtl` is the folder that `mxu verilog` wrote, and `folder` gets all that is built."""

    def __init__(self, rtl, folder):
        from litex.soc.integration import export

        self.rtl, self.folder, self.soc = rtl, folder, described(rtl)
        soc = self.soc
        soc.finalize()
        top = soc.platform.get_verilog(soc.get_fragment(), name="soc", regular_comb=False)
        (folder / "generated").mkdir(exist_ok=True)
        for name, text in {
            "generated/mem.h": export.get_mem_header(soc.mem_regions),
            "generated/soc.h": export.get_soc_header(soc.constants),
            "generated/csr.h": export.get_csr_header(soc.csr_regions, soc.constants),
            "generated/regions.ld": export.get_linker_regions(soc.mem_regions),
            **top.data_files,
        }.items():
            (folder / name).write_text(text)

        paths = [HERE / "harness.cpp", *(Path(source[0]) for source in soc.platform.sources)]
        texts = {"soc.v": top.main_source} | {path.name: path.read_text() for path in paths}
        # The simulator is kept for as long as these stay the same, and LiteX's comments are dated.
        sources = {name: re.sub(r"(?m)^//.*\n", "", text) for name, text in texts.items()}
        self.simulator = verilator.build(toolchain.require(toolchain.VERILATOR), "soc", sources)

    def run(self, main, *flags):
        """Compile the C file `main` with the driver and no C library. Returns what it prints."""
        self._compile(main, flags)
        done = subprocess.run(
            [self.simulator, str(MOST_CYCLES)],
            cwd=self.folder,
            capture_output=True,
            text=True,
            timeout=MOST_SECONDS,
        )
        if done.returncode:
            raise ToolError(f"{done.stdout}the firmware did not end in {MOST_CYCLES:,} cycles")
        return done.stdout

    def _compile(self, main, flags):
        import litex.soc

        litex_soc, firmware = Path(litex.soc.__path__[0]), HERE / "firmware"
        cpu, software = litex_soc / "cores/cpu/vexriscv", litex_soc / "software"
        includes = [self.folder, self.rtl, firmware, cpu, software / "include"]
        sources = [cpu / "crt0.S", software / "libbase/system.c", self.rtl / "mxu_driver.c"]
        sources += [firmware / "mxu_litex.c", main]
        gcc = [GCC, *self.soc.cpu.gcc_flags.split(), "-O2", "-Wall", "-ffreestanding", "-nostdlib"]
        gcc += [*flags, *(f"-I{path}" for path in includes), "-T", firmware / "rom.ld", *sources]
        for command in [*gcc, "-o", "rom.elf"], [OBJCOPY, "-O", "binary", "rom.elf", "rom.bin"]:
            run_tool(
                list(map(str, command)),
                doing="compiling the firmware",
                cwd=self.folder,
                log=self.folder / "firmware.log",
                timeout=MOST_SECONDS,
            )
        words = np.frombuffer((self.folder / "rom.bin").read_bytes(), "<u4")
        np.savetxt(self.folder / "soc_rom.init", words, "%08x")
