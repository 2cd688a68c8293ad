"""Where a model's cycles and energy go, layer by layer."""

import json
import os
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import InitVar, asdict, dataclass, replace
from pathlib import Path

from mxu.files import as_path, check_apart
from mxu.runtime.actions import Actions
from mxu.runtime.energy import Energy, EnergyTable, TableLike, joules, table_from
from mxu.runtime.energy_plot import draw_energy
from mxu.runtime.layer import Layer
from mxu.runtime.roofline import draw
from mxu.runtime.stats import Stats
from mxu.spec.config import Config


@dataclass(frozen=True, kw_only=True)
class Report:
    """What one run of a model cost, layer by layer. Print it for a table.

    Get one from `Model.profile` or `JitFunction.profile`. The layers' cycles add up to the total.

    Attributes:
        config: The core that it ran on.
        source: What the layers' cycles are: "modelled" or "simulated".
        cycles: Of the whole run.
        macs: Useful multiply-accumulates.
        utilization: `macs` ÷ (rows × cols × `cycles`).
        bytes_moved: Loaded from memory and stored to it.
        bytes_per_cycle: What the memory can move in each direction, unless it is `half_duplex`.
        layers: A `Layer` for each.
        on_host: The operators that ran on the host, whose time is not counted.
        seconds, link_bytes, link_seconds, memory_bytes: As in `Stats`, with the outputs read back.
        totals_source: What those and the total of the cycles are; on a board, "measured".
        half_duplex: Loads and stores share `bytes_per_cycle`.
        weight_bytes: What the constants take on the device, as "int8" and as "floats".
        energy: Modelled: that of the layers, and of the `link_bytes`.
        model_files: What the device's models were read from, which a plot may not replace.
    """

    config: Config
    source: str
    cycles: int
    macs: int
    utilization: float
    bytes_moved: int
    bytes_per_cycle: float
    layers: tuple[Layer, ...]
    on_host: tuple[str, ...]
    seconds: float | None
    link_bytes: int
    link_seconds: float
    memory_bytes: int
    totals_source: str
    half_duplex: bool
    weight_bytes: Mapping[str, int]
    energy: Energy
    model_files: InitVar[Collection[Path]] = ()

    def __post_init__(self, model_files: Collection[Path]) -> None:
        vars(self)["_model_files"] = model_files  # No field, since it is no part of the figures.

    def __str__(self) -> str:
        def figures(x: Layer | Report) -> list[str]:
            share = x.cycles / self.cycles if self.cycles else 0
            counts = f"{x.cycles:,}", f"{share:.1%}", f"{x.macs:,}"
            return [*counts, f"{x.utilization:.1%}", f"{x.bytes_moved:,}", joules(x.energy.total)]

        rows = [
            ["layer", "cycles", "share", "MACs", "utilization", "bytes moved", "energy", "limit"],
            *([x.name, *figures(x), x.limit] for x in self.layers),
            ["total", *figures(self), ""],
        ]
        if any(sent := [x.bytes_sent for x in self.layers]):
            column = ["bytes sent", *(f"{n:,}" for n in [*sent, sum(sent)])]
            for row, cell in zip(rows, column, strict=True):
                row.insert(-2, cell)
        first, *widths, _ = (max(map(len, column)) for column in zip(*rows, strict=True))
        lines = [
            "  ".join([name.ljust(first), *map(str.rjust, numbers, widths), limit]).rstrip()
            for name, *numbers, limit in rows
        ]
        where = f"{self.config}, {self.bytes_per_cycle:g} bytes a cycle, {self.source}"
        lines.append(f"{where}; on the host: {', '.join(self.on_host) or 'nothing'}")
        lines.append(f"energy, modelled for a chip: {self.energy}")
        lines += int8_weights(self.weight_bytes)
        return "\n".join(lines + board_costs(self, self.totals_source))

    def to_json(self) -> str:
        """All of its figures, the layers' included, as JSON text."""
        return json.dumps(asdict(self), indent=2)

    def priced(self, table: TableLike) -> "Report":
        """The same run with other energies: an `EnergyTable`, or the file that holds one."""
        table = table_from(table)
        layers = tuple(replace(x, energy=table.energy(x.actions)) for x in self.layers)
        energy = total_energy(layers, self.link_bytes, table)
        return replace(self, layers=layers, energy=energy, model_files=vars(self)["_model_files"])

    def plot_energy(self, path: str | os.PathLike[str]) -> None:
        """Draw each layer's energy into a file, as `plot` does."""
        check_apart([file := as_path(path)], vars(self)["_model_files"])
        bars = [(x.name, x.energy) for x in self.layers]
        draw_energy(file, f"{self.config}, modelled\n{self.energy}", bars)

    def plot(self, path: str | os.PathLike[str]) -> None:
        """Draw the roofline into a .png, .svg or .pdf file. It needs the extra "plot"."""
        check_apart([file := as_path(path)], vars(self)["_model_files"])
        figures = f"{self.cycles:,} cycles, utilization {self.utilization:.1%} ({self.source})"
        roofs = self.config.rows * self.config.cols, self.bytes_per_cycle
        draw(file, f"{self.config}: {figures}", self.layers, *roofs, self.half_duplex)


def int8_weights(weight_bytes: Mapping[str, int]) -> list[str]:
    """A line on the weights, or no line if none is of int8."""
    int8, floats = weight_bytes["int8"], weight_bytes["floats"]
    return [f"weights: {int8:,} bytes of int8, and {floats:,} of floats"] if int8 else []


def board_costs(x: Stats | Report, source: str) -> list[str]:
    """A line on what a call takes on a board, or no line if the device is none."""
    if x.seconds is None:
        return []
    return [
        f"{x.seconds:,.6f} s on the core, and {x.link_seconds:,.3f} s for {x.link_bytes:,} bytes "
        f"on the link; {x.memory_bytes:,} bytes of memory in use ({source})"
    ]


def total_energy(layers: Sequence[Layer], link_bytes: int, table: EnergyTable) -> Energy:
    """Of the layers, and of so many bytes on the link to the host."""
    actions: Actions = Counter(link_byte=link_bytes)
    for layer in layers:
        actions.update(layer.actions)
    return table.energy(actions)
