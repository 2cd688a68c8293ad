"""Building a design for cocotb on each simulator, and the command that then runs it.

cocotb's own runner sets no time limits, and rebuilds by file dates rather than by content.
"""

import os
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path

from cocotb_tools import config as cocotb_config

from mxu.support.process import run_tool
from mxu_sim.tools import toolchain, verilator

WAVES = {"icarus": "waves.fst", "verilator": "waves.vcd"}
_TIMESCALE = "1ns/1ps"


@dataclass(frozen=True)
class Launch:
    command: list[str]
    environment: dict[str, str]


def prepare(simulator: str, top: str, verilog: str, folder: Path, *, waves: bool) -> Launch:
    """Compile `verilog`. The command is to be run in `folder`."""
    tool = toolchain.require(toolchain.SIMULATORS[simulator])
    environment = {
        name: value for name, value in tool.environment().items() if not name.startswith("COCOTB_")
    }
    environment |= {
        "GPI_USERS": f"{toolchain.libpython()};{cocotb_config.pygpi_entry_point()}",
        "PYGPI_PYTHON_BIN": sys.executable,
        "PYTHONPATH": os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path),
        "COCOTB_TOPLEVEL": top,
        "TOPLEVEL_LANG": "verilog",
    }
    (folder / "design.v").write_text(verilog)
    if simulator == "icarus":
        return Launch(_icarus(tool, top, folder, waves), environment)
    environment["COCOTB_TRUST_INERTIAL_WRITES"] = "1"
    return Launch(_verilator(tool, top, verilog, waves), environment)


def _icarus(tool: toolchain.Tool, top: str, folder: Path, waves: bool) -> list[str]:
    """Icarus compiles in a moment, so nothing is cached."""
    dump = (
        f'initial begin $dumpfile("{WAVES["icarus"]}"); $dumpvars(0, {top}); end' if waves else ""
    )
    (folder / "dump.v").write_text(f"module dump; {dump} endmodule\n")
    (folder / "options.f").write_text(f"+timescale+{_TIMESCALE}\n")
    arguments = f"-g2005 -o design.vvp -s {top} -s dump -f options.f design.v dump.v"
    run_tool(
        [tool.path, *arguments.split()],
        doing=f"compiling {top} with Icarus",
        log=folder / "compile.log",
        cwd=folder,
        env=tool.environment(),
        timeout=4 * 3600,
    )
    library = cocotb_config.lib_entry("vpi", "icarus")
    return [str(tool.path.with_name("vvp")), "-n", "-m", library, "design.vvp", "-fst"]


def _verilator(tool: toolchain.Tool, top: str, verilog: str, waves: bool) -> list[str]:
    main = cocotb_config.share_dir / "lib" / "verilator" / "verilator.cpp"
    libraries = shlex.quote(str(cocotb_config.libs_dir))
    sources = {
        # Only the ports are visible to cocotb, which leaves Verilator free to optimise the rest.
        "ports.vlt": f'`verilator_config\npublic_flat_rw -module "{top}" -var "*"\n',
        "design.v": verilog,
        "main.cpp": main.read_text(),
    }
    flags = ["--vpi", "--timescale", _TIMESCALE]
    if waves:
        flags += ["--trace", "--trace-max-width", "8192"]
    # The VPI cuts off values past 2,048 bits by default, and the widest port has some 4,200.
    flags += ["-CFLAGS", "-DVL_VALUE_STRING_MAX_WORDS=256"]
    flags += ["-LDFLAGS", f"-Wl,-rpath,{libraries} -L{libraries} -lcocotbvpi_verilator"]
    program = verilator.build(tool, top, sources, flags, optimise="-O0")
    tracing = ["--trace", "--trace-file", WAVES["verilator"]] if waves else []
    return [str(program), *tracing]
