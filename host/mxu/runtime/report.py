"""Where a model's cycles and energy go, layer by layer."""

import json
import os
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import InitVar, asdict, dataclass, replace
from pathlib import Path

import numpy as np

from mxu.compiler.program import Program
from mxu.files import as_path, check_apart
from mxu.files.messages import printable
from mxu.runtime.actions import Actions, idling, repeated
from mxu.runtime.array import Array, Given, read_ahead, require_own
from mxu.runtime.device import Device, recording, session_of
from mxu.runtime.energy import Energy, EnergyTable, TableLike, joules, table_from
from mxu.runtime.energy_plot import draw_energy
from mxu.runtime.layer import Layer
from mxu.runtime.roofline import draw
from mxu.runtime.runner import Runner
from mxu.runtime.stats import Stats, utilization
from mxu.runtime.timeline import Run, Span
from mxu.spec.config import Config
from mxu.spec.isa.instructions import Matmul, Message, Queue, Transfer
from mxu.spec.memory import HalfDuplexMemory, bytes_per_cycle
from mxu.support.errors import InputError
from mxu.support.integers import ceil_div

# On a cycle; the weakest first.
_CLAIMS = Queue.RECEIVE, Queue.SEND, Queue.STORE, Queue.LOAD, Queue.VECTOR, Queue.MATRIX
_UNITS = {
    "matrix": "array",
    "vector": "vector",
    "load": "memory",
    "store": "memory",
    "send": "links",
}
_UNNAMED = "(unnamed)"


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
            for row, cell in zip(
                rows, ["bytes sent", *(f"{n:,}" for n in [*sent, sum(sent)])], strict=True
            ):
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
        energy = _energy(layers, self.link_bytes, table)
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
    line = "weights: {int8:,} bytes of int8, and {floats:,} of floats".format_map(weight_bytes)
    return [line] * bool(weight_bytes["int8"])


def board_costs(x: Stats | Report, source: str) -> list[str]:
    """A line on what a call takes on a board, or no line if the device is none."""
    if x.seconds is None:
        return []
    return [
        f"{x.seconds:,.6f} s on the core, and {x.link_seconds:,.3f} s for {x.link_bytes:,} bytes "
        f"on the link; {x.memory_bytes:,} bytes of memory in use ({source})"
    ]


def profiled(device: Device, runner: Runner, inputs: Sequence[Given]) -> tuple[list[Given], Report]:
    """Run once, for both the outputs and the report."""
    session = session_of(device)
    if session.overlaps:
        raise InputError("a report is of one call alone; ask for it outside `device.overlap()`")
    with session.turn(), recording(device) as runs:
        for n, x in enumerate(inputs):
            if isinstance(x, Array):
                require_own(session, x, f"input {n}")
        # Sent afresh, no input needs a program of its own to convert it.
        outputs = runner([x.numpy() if isinstance(x, Array) else x for x in inputs])
        for y in outputs:
            if isinstance(y, Array):
                read_ahead(y)  # The report covers the wait for them.
        stats = session.stats

    totals: dict[str, Counter[str]] = defaultdict(Counter)
    for (program, *_), run in zip(runner.executable.device_stages, runs, strict=True):
        for name, total in zip(program.layers, _totals(program, run), strict=True):
            totals[printable(name) or _UNNAMED].update(total)
    moved = sum(total["load bytes"] + total["store bytes"] for total in totals.values())
    on_bus = sum(stats.counters.get(name, 0) for name in ("bytes_read", "bytes_written"))
    actions = {
        name: _actions(x, session.config, on_bus / max(moved, 1)) for name, x in totals.items()
    }
    table = EnergyTable()
    layers = tuple(
        Layer(
            name=name,
            cycles=total["cycles"],
            macs=total["macs"],
            utilization=utilization(session.config, total["cycles"], total["macs"]),
            bytes_moved=total["load bytes"] + total["store bytes"],
            bytes_stored=total["store bytes"],
            bytes_sent=total["send bytes"],
            limit=_UNITS[max(_UNITS, key=total.__getitem__)],
            energy=table.energy(actions[name]),
            actions=actions[name],
        )
        for name, total in totals.items()
        if any(total.values())
    )
    return outputs, Report(
        config=session.config,
        source=runs[0].source if runs else session.target.source,
        cycles=stats.cycles,
        macs=stats.macs,
        utilization=stats.utilization,
        bytes_moved=moved,
        bytes_per_cycle=bytes_per_cycle(session.memory, session.config),
        layers=layers,
        on_host=stats.on_host,
        seconds=stats.seconds,
        link_bytes=stats.link_bytes,
        link_seconds=stats.link_seconds,
        memory_bytes=stats.memory_bytes,
        totals_source=stats.source,
        half_duplex=isinstance(session.memory, HalfDuplexMemory),
        weight_bytes=runner.executable.weight_bytes,
        energy=_energy(layers, stats.link_bytes, table),
        model_files=session.model_files,
    )


def _actions(total: Counter[str], config: Config, overhead: float) -> dict[str, int]:
    """The bus's `overhead`, of instructions and partly used beats, is shared out evenly."""
    on_bus = Counter(dram_byte=round(overhead * (total["load bytes"] + total["store bytes"])))
    actions = total + idling(total["cycles"], config) + on_bus
    return {name: actions[name] for name in asdict(EnergyTable()) if actions[name]}


def _energy(layers: Sequence[Layer], link_bytes: int, table: EnergyTable) -> Energy:
    actions: Actions = Counter(link_byte=link_bytes)
    for layer in layers:
        actions.update(layer.actions)
    return table.energy(actions)


def _totals(program: Program, run: Run) -> list[Counter[str]]:
    """For each layer: its cycles, MACs, bytes and actions, and how long each queue is busy."""
    totals: list[Counter[str]] = [Counter() for _ in program.layers]
    claims = []
    for queue in _CLAIMS:
        for step, start, finish in _in_turn(run.spans.get(queue, []), program.config):
            layer, i = program.layer_of[step.pc], step.instruction
            claims.append((start, finish, layer))
            totals[layer][queue.name.lower()] += finish - start
            if isinstance(i, Matmul):
                totals[layer]["macs"] += i.m * i.k * i.n
            elif isinstance(i, Transfer | Message):
                totals[layer][f"{queue.name.lower()} bytes"] += i.bytes_moved
        steps = [span.step for span in run.spans.get(queue, [])]
        instructions = {step.pc: step.instruction for step in steps}
        for pc, times in Counter(step.pc for step in steps).items():
            totals[program.layer_of[pc]].update(repeated(instructions[pc], times, program.config))
    for layer, cycles in _shares(claims, run.cycles):
        totals[layer]["cycles"] = cycles
    return totals


def _in_turn(spans: Sequence[Span], config: Config) -> Iterator[Span]:
    """One queue's spans without their overlaps, the last first.

    A matmul enters the array while the one before is still leaving it, so each is given at least
    the cycles in which it feeds the array. Otherwise a layer could show over 100%.
    """
    taken = spans[-1].finish if spans else 0
    for n, (step, start, finish) in reversed(list(enumerate(spans))):
        i, finish = step.instruction, min(finish, taken)
        rows = 0
        if isinstance(i, Matmul):
            rows = ceil_div(i.k, config.rows) * ceil_div(i.n, config.cols) * i.m
        taken = max(0, min(max(start, spans[n - 1].finish if n else 0), finish - rows))
        yield Span(step, taken, finish)


def _shares(claims: Sequence[tuple[int, int, int]], cycles: int) -> Iterator[tuple[int, int]]:
    """Later claims win. An idle cycle goes to the layer that the core is waiting to start."""
    if not claims:
        yield 0, cycles
        return
    table = np.array(claims)
    times = np.minimum(table[:, :2], cycles)  # A board's count can be below the model's spans.
    edges = np.unique([0, cycles, *times.ravel()])
    owner = np.full(len(edges) - 1, -1)
    for (first, last), layer in zip(np.searchsorted(edges, times), table[:, 2], strict=True):
        owner[first:last] = layer
    busy = np.flatnonzero(owner >= 0)
    following = np.minimum(np.searchsorted(busy, np.arange(len(owner))), len(busy) - 1)
    yield from enumerate(map(int, np.bincount(owner[busy[following]], np.diff(edges))))
