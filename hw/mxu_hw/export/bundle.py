"""The files that make up an export."""

from importlib import resources

from mxu_hw.core.axi import AxiCore
from mxu_hw.export.comments import commented, docstrings
from mxu_hw.export.datasheet import datasheet
from mxu_hw.export.design import Design
from mxu_hw.export.headers import REGISTERS_HEADER, design_header, registers_header
from mxu_hw.export.netlist import cleaned, prefixed
from mxu_hw.export.vivado import with_interfaces
from mxu_hw.unit.axi import AxiMxu

_DRIVER = "mxu_driver.h", "mxu_driver.c"

_CORE = """\
name: ::{name}:{version}
description: "A bf16 systolic {what}: {config}"

filesets:
  rtl:
    files: [{name}.v]
    file_type: verilogSource-2005

targets:
  default: &default
    filesets: [rtl]
    toplevel: {name}
"""
_LINT = """\
  lint:
    <<: *default
    description: Lint with every warning of Verilator
    flow: lint
    flow_options:
      tool: verilator
      verilator_options: [-Wall]
"""


def files(design: Design) -> dict[str, str]:
    """Each one's text, by its name."""
    name, unit = design.name, design.top.unit
    head, software = design.banner("//"), {}
    if isinstance(design.top, AxiMxu):
        head += f"// A row's result is offered {unit.latency} cycles after the row was accepted.\n"
    elif isinstance(design.top, AxiCore):
        software = driver_files()
    verilog = with_interfaces(cleaned(design.verilog), design.top)
    verilog = commented(verilog, docstrings(design.top, design.natives))
    return {
        f"{name}.v": head + prefixed(verilog, design.prefix),
        f"{name}.md": datasheet(design),
        f"{name}.core": _fusesoc_core(design),
        f"{name}.h": design_header(design),
        **software,
    }


def driver_files() -> dict[str, str]:
    """Those of the C driver, which are the same for every core."""
    folder = resources.files("mxu_hw.export")
    texts = {name: folder.joinpath(name).read_text() for name in _DRIVER}
    return texts | {REGISTERS_HEADER: registers_header()}


def _fusesoc_core(design: Design) -> str:
    kinds: dict[type, str] = {AxiMxu: "matrix unit", AxiCore: "accelerator core"}
    what = kinds.get(type(design.top), "pod's circuit switch")
    config = design.top.unit.config
    text = _CORE.format(name=design.name, version=design.version, what=what, config=config)
    lint = "" if design.cells else _LINT  # Only the vendor has the cells' definitions.
    return f"CAPI=2:\n{design.banner('#')}{text}{lint}"
