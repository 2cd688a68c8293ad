"""Mapping a block to an FPGA family with yosys, and adding up its area."""

import json
import shutil
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

from mxu.support.cache import cached, digest
from mxu_fpga import parts, yowasp
from mxu_fpga.blocks import part_of
from mxu_fpga.families import Area, Family
from mxu_hw.block import Block
from mxu_hw.verilog import to_verilog

NETLIST = "netlist.json"
_PART = "part.il"
# Each cell would list the source line of every instance above it.
_FLATTEN = "setattr -unset src", "flatten -noscopeinfo", "opt_clean -purge"

# Each distinct module is mapped once, however many copies there are. That keeps the run short and
# the area of each part exact. These are inlined first, because they shrink in their surroundings.
_INLINED = (
    "t:mxu_ram_* t:mxu_delay_* t:mxu_*fifo_* t:mxu_skid_* t:mxu_weight_loader t:mxu_hazard_guard "
    "t:mxu_registered_ram_* t:mxu_multiplier_* t:mxu_adder_* mxu_*_pe mxu_*_pair"
)


def script(top: str, family: Family) -> list[str]:
    """The yosys commands that map the file `top`.v."""
    return [
        'logger -werror "Driver-driver conflict"',  # yosys would go on, with a wrong netlist.
        f"read_verilog {top}.v",
        f"hierarchy -top {top}",  # The family checks it, once it has read its own primitives.
        "proc",
        f"flatten -noscopeinfo {_INLINED}",
        "opt_clean -purge",  # Every later pass is slowed by wires that are only second names.
        f"{family.synth} -top {top}",
    ]


def synthesize(
    top: Block, family: Family, folder: Path, *, flatten: bool = False, foreign: str = ""
) -> None:
    """Leave the Verilog, the script, the log and the mapped `NETLIST` in `folder`.

    `foreign` is the Verilog of the modules that `top` instantiates and that are not blocks.
    """
    name, verilog = top.module_name, to_verilog(top, family.natives)
    (folder / NETLIST).unlink(missing_ok=True)
    commands = script(name, family)
    if flatten:
        below = parts.cut(verilog, name)
        verilog = below.pop(name) if len(below) > 1 else verilog
        for part in sorted(below.keys() - {name}):
            shutil.copyfile(_mapped_part(part, below[part], family), folder / f"{part}.il")
            commands.append(f"read_rtlil {part}.il")
        commands += _FLATTEN
    _run(name, verilog + foreign, [*commands, f"write_json {NETLIST}"], family, folder)
    if family.trim:
        netlist = json.loads((folder / NETLIST).read_text())
        for module in netlist["modules"].values():
            family.trim(module)
        (folder / NETLIST).write_text(json.dumps(netlist))


def _mapped_part(name: str, verilog: str, family: Family) -> Path:
    """As one module. It is cached, so another board, seed or clock maps only what differs."""
    commands = [
        *script(name, family),
        *_FLATTEN,
        f"select {name}",
        f"write_rtlil -selected {_PART}",
    ]
    key = digest([verilog, *commands, yowasp.version(yowasp.YOSYS)])
    folder = cached("mapped", f"{name}-{key}", lambda at: _run(name, verilog, commands, family, at))
    return folder / _PART


def _run(name: str, verilog: str, commands: list[str], family: Family, folder: Path) -> None:
    (folder / f"{name}.v").write_text(verilog)
    doing = f"synthesizing {name} for {family.name}"
    yowasp.yosys("\n".join(commands), folder, doing=doing, file="synth.ys")


def area_by_part(folder: Path, top: Block, family: Family) -> dict[str, Area]:
    """The area of each part of the netlist in `folder`."""
    modules: dict[str, Any] = json.loads((folder / NETLIST).read_text())["modules"]
    own_area: dict[str, Area] = {}
    children: dict[str, dict[str, str]] = {}
    for name, module in modules.items():
        if name.startswith("mxu"):
            types = {instance: cell["type"] for instance, cell in module["cells"].items()}
            children[name] = {i: kind for i, kind in types.items() if kind.startswith("mxu")}
            leaves = Counter(kind for i, kind in types.items() if i not in children[name])
            own_area[name] = sum((family.cost(kind) * n for kind, n in leaves.items()), Area())

    areas: dict[str, Area] = defaultdict(Area)

    def visit(module: str, path: str) -> None:
        areas[part_of(path)] += own_area[module]
        for instance, kind in children[module].items():
            visit(kind, f"{path}{instance}.")

    visit(top.module_name, "")
    return {part: area for part, area in areas.items() if area != Area()}
