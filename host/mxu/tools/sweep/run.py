"""A sweep from end to end: points, tasks, and a row of figures for each point."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor
from typing import Any

from numpy.typing import ArrayLike

from mxu.files import as_path
from mxu.files.messages import about, quote
from mxu.runtime.energy import KINDS, Energy, EnergyTable, TableLike, table_from
from mxu.runtime.stats import utilization
from mxu.spec.boards import preset_named
from mxu.spec.config import shown
from mxu.spec.timing.stalls import STALLS
from mxu.support.errors import InputError
from mxu.tools.sweep import pods, workloads
from mxu.tools.sweep.grid import Design, Point, points_of
from mxu.tools.sweep.tasks import Results, Task, complete
from mxu.tools.sweep.timing import SCRATCHPAD_BYTES, TILE
from mxu.tools.sweep.traffic import OPERANDS
from mxu.tools.sweep.workloads import ModelFile, Workload, WorkloadLayer

Record = dict[str, Any]
JOULES = {kind: f"{kind}_joules" for kind in KINDS}
_TRAFFIC = *(f"{operand}_bytes_read" for operand in OPERANDS), *SCRATCHPAD_BYTES
_TILE = "tile_m", "tile_k", "tile_n"
FIGURES = (
    *("cycles", "macs", "utilization", "bytes_read", "bytes_written"),
    *("memory_reuse", "array_reuse", *_TRAFFIC, *STALLS, *_TILE, "joules", *JOULES.values()),
    "source",
)
_ON_A_BOARD = "seconds", "gflops"
MOST_RUNS = 200_000


def sweep(
    workload: str | os.PathLike[str],
    grid: Mapping[str, Any],
    *,
    executor: Executor | None = None,
    by_layer: bool = False,
    shapes: Mapping[str, int | Sequence[int]] | None = None,
    inputs: Mapping[str, ArrayLike] | None = None,
    allow_host: bool = False,
    board: str | None = None,
    weights: str = "bf16",
    energy_table: TableLike = None,
) -> list[dict[str, Any]]:
    """Model a workload on every combination of the grid's values, and give a row for each.

    Results are cached one by one, so a sweep that was interrupted resumes. The row of a point that
    cannot be built or run has its reason under "error", and None for its figures.

    Args:
        workload: An ONNX or compiled model, or a CSV of layers in one of SCALE-Sim's formats.
        grid: Values by name, as in {"array": [8, (16, 8)], "bandwidth": [4, 16]}. The names are
            `Config` fields, "array" for rows and cols together, "bandwidth" in bytes a cycle,
            "latency", and for a CSV "pod", as in [(2, 2), (4, 4)], and "link_rate".
        executor: Any `concurrent.futures` executor. Without one, this process does the work.
        by_layer: A row for each layer of a CSV at each point.
        shapes: A model's open shapes, as for `Model.save`.
        inputs: Examples of a model's inputs, which stand for their shapes.
        allow_host, weights: As for `load_onnx`.
        board: Such as "ulx3s-85f". Every point has its memory, and its core where the grid says
            nothing. The rows then have "seconds" and "gflops" at its clock.
        energy_table: An `EnergyTable`, or the file that holds one.
    """
    path, table = as_path(workload), table_from(energy_table)
    if executor is not None and not hasattr(executor, "submit"):
        raise InputError(f"executor must be one of concurrent.futures, not {shown(executor)}")
    if not workloads.is_shape_list(path):
        model = ModelFile.read(path).given(shapes or {}, inputs or {}, bool(allow_host), weights)
        work = workloads.whole_model(model)
    elif shapes or inputs:
        raise InputError(about(path, "is a list of shapes, and takes no others"))
    else:
        work = workloads.shape_list(path, weights)
    points = points_of(grid, work.hardware, None if board is None else preset_named(board))
    results = complete(tasks_of(work, points), executor)
    return list((layer_records if by_layer else point_records)(work, points, results, table))


def tasks_of(work: Workload, points: Sequence[Point]) -> list[Task]:
    distinct = {layer.part: layer for layer in work.layers}.values()
    if (runs := len(distinct) * len(points)) > MOST_RUNS:
        raise InputError(f"the sweep has {runs:,} runs of a shape; the limit is {MOST_RUNS:,}")
    return [_task(layer, point.design) for point in points if point.design for layer in distinct]


def point_records(
    work: Workload, points: Sequence[Point], results: Results, table: EnergyTable
) -> Iterator[Record]:
    for point in points:
        yield point.parameters | _figures(point, work.layers, results, table)


def layer_records(
    work: Workload, points: Sequence[Point], results: Results, table: EnergyTable
) -> Iterator[Record]:
    for point in points:
        for layer in work.layers:
            shape = {name: getattr(layer.part, name, None) for name in "mnk"}
            which = {"layer": layer.name, **shape, "repeats": layer.repeats}
            yield point.parameters | which | _figures(point, [layer], results, table)


def energy_of(record: Record) -> Energy:
    return Energy(**{kind: record[name] for kind, name in JOULES.items()})


def _main_tile(total: Counter[str]) -> Record:
    """The shape of the `matmul` instructions that do the most work."""
    tiles = [name for name in total if name.startswith(TILE)]
    if not tiles:
        return dict.fromkeys(_TILE)
    sides = max(tiles, key=total.__getitem__).removeprefix(TILE).split()
    return dict(zip(_TILE, map(int, sides), strict=True))


def _task(layer: WorkloadLayer, design: Design) -> Task:
    measure = pods.measure if design.torus else workloads.measure
    return Task(measure, (layer.part, design), f"{layer.part.identity} on {design}")


def _figures(
    point: Point, layers: Sequence[WorkloadLayer], results: Results, table: EnergyTable
) -> Record:
    """Of the layers, run one after another."""
    nothing: Record = dict.fromkeys(FIGURES + _ON_A_BOARD if point.clock_hz else FIGURES)
    if "pod" in point.parameters:
        nothing["bytes_sent"] = None
    if point.design is None:
        return nothing | {"error": point.error}
    total: Counter[str] = Counter()
    for layer in layers:
        counters = results.by_key[_task(layer, point.design).key]
        if isinstance(counters, str):
            where = f"layer {quote(layer.name)}: " if len(layers) > 1 else ""
            return nothing | {"error": where + counters}
        total.update({name: count * layer.repeats for name, count in counters.items()})
    core_cycles = point.design.cores * total["cycles"]
    flops = uses = 2 * total["macs"]  # Each is two operations, on two operands.
    fed = (total["a_scratchpad_bytes"] + total["w_scratchpad_bytes"]) / 2
    energy, timed = table.energy(total), {}
    if point.clock_hz:
        seconds = total["cycles"] / point.clock_hz
        timed = {"seconds": seconds, "gflops": flops / seconds / 1e9 if flops else 0}
    return {
        "cycles": total["cycles"],
        "macs": total["macs"],
        "utilization": utilization(point.design.config, core_cycles, total["macs"]),
        "bytes_read": total["bytes_read"],
        "bytes_written": total["bytes_written"],
        "memory_reuse": uses / (total["bytes_read"] / 2) if uses else 0,
        "array_reuse": uses / fed if uses else 0,
        **{name: total[name] for name in (*_TRAFFIC, *STALLS)},
        **_main_tile(total),
        "joules": energy.total,
        **{name: getattr(energy, kind) for kind, name in JOULES.items()},
        "source": "modelled",
        **timed,
        **({"bytes_sent": total["bytes_sent"]} if point.design.torus else {}),
        "error": None,
    }
