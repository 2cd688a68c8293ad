"""Layouts for waveform viewers: of a design's thousands of signals, the useful ones, in groups."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from vcd.gtkw import GTKWSave

_MODULE = re.compile(r"(?ms)^module (\w+)\((.*?)\);(.*?)^endmodule")
_WIRE = re.compile(r"(?m)^ +(?:wire|reg) (?:signed )?(?:\[(\d+):0\] )?(\w+)(?: = .*)?;")
_INSTANCE = re.compile(r"(?m)^ +(mxu\w*) (\w+) \(")
_CHANNEL = re.compile(r"[sm]_axis_[a-z]+|[sm]_axil?_(?:ar|aw|r|w|b)")
_CLOCK = re.compile(r"a?clk|rst|aresetn")

# The end of an instance's path, and the wires to show of it. PEs are those of the first column.
_INSIDE = {
    r"\.sequencer": ["pc", "cause", r"(load|matrix|vector|store)_(valid|ready)"],
    r"\.gate": [r"[a-z]+_(valid|ready)"],
    r"\.array": ["slot", r"sums_\d+"],
    r"\.col_0\.pe_[01](\.sum|\.left)?": ["west", "weight", "north", r"s\d+_\w+", "south"],
}


class Signal(NamedTuple):
    path: str
    width: int


class _Module(NamedTuple):
    ports: list[str]
    widths: dict[str, int]
    instances: list[tuple[str, str]]


def write_layouts(waves: Path, top: str, verilog: str) -> None:
    """Beside `waves`, a .gtkw file for GTKWave and a .sucl file of commands for Surfer."""
    groups = useful_signals(top, verilog)
    with waves.with_suffix(".gtkw").open("w") as file:
        layout = GTKWSave(file)
        layout.dumpfile(str(waves))
        layout.zoom_markers(-15)  # Some tens of cycles.
        layout.signals_width(260)
        for title, signals in groups.items():
            with layout.group(title):
                for path, width in signals:
                    name = f"{path}[{width - 1}:0]" if width > 1 else path
                    layout.trace(name, datafmt="signed" if path.endswith("partial_sum") else "hex")

    commands = []
    for title, signals in groups.items():
        commands += [f"divider_add {title}", *(f"variable_add {path}" for path, _ in signals)]
    waves.with_suffix(".sucl").write_text("".join(f"{command}\n" for command in commands))


def useful_signals(top: str, verilog: str) -> dict[str, list[Signal]]:
    """The ports by channel, and then the way through the design. A group's title is one word."""
    modules = {
        name: _Module(
            re.findall(r"\w+", ports),
            {wire: int(high or 0) + 1 for high, wire in _WIRE.findall(body)},
            _INSTANCE.findall(body),
        )
        for name, ports, body in _MODULE.findall(verilog)
    }
    groups: dict[str, list[Signal]] = defaultdict(list)
    for port in modules[top].ports:
        if channel := _CHANNEL.match(port):
            title = channel[0]
        else:
            title = "clock" if _CLOCK.match(port) else "ports"
        groups[title].append(Signal(f"{top}.{port}", modules[top].widths[port]))

    instances = list(_below(top, top, modules))
    for ending, wanted in _INSIDE.items():
        kinds = {path: module for path, module in instances if re.search(f"{ending}$", path)}
        enclosures = {path.rpartition(".")[0] for path in kinds}
        for path in sorted(kinds.keys() - enclosures):
            widths = modules[kinds[path]].widths
            names = (name for form in wanted for name in widths if re.fullmatch(form, name))
            title = re.findall(r"\w*grid\..*|\w+$", path)[0]
            groups[title] += [Signal(f"{path}.{name}", widths[name]) for name in names]
    return groups


def _below(path: str, module: str, modules: dict[str, _Module]) -> Iterator[tuple[str, str]]:
    for kind, name in modules[module].instances:
        yield f"{path}.{name}", kind
        yield from _below(f"{path}.{name}", kind, modules)
