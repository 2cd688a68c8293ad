"""Model a workload on many designs: cycles, traffic, stalls, energy and, if asked, area.

Each parameter takes a list, and every combination is a point. Results are cached, so the same
command resumes after an interrupt. A point that cannot be built is listed with the reason.

examples:
  mxu sweep layers.csv --array 8,16,32 --bandwidth 4,16,64 -o sweep.csv --plot sweep.png
  mxu sweep bert.onnx --shape input_ids=1,128 --array 16x8,16 --scratchpad-kib 64,256,1024
  mxu sweep layers.csv --array 4,8 --arithmetic fused,ieee --area mxu
  mxu sweep layers.csv --board ulx3s-45f --array 8x10,16x5 --lanes 1,2
  mxu sweep layers.csv --array 16 --pod 1,2x2,4x4 --link-rate 2,8

layers.csv, in SCALE-Sim's format:
  Layer, M, N, K,
  query, 128, 384, 384,
"""

import argparse
import json
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from mxu import Config, InputError, Memory
from mxu.files import check_apart, check_writable, file_of
from mxu.files.messages import about, quote
from mxu.runtime.energy import table_from
from mxu.runtime.figures import check_plot
from mxu.spec.boards import preset_named
from mxu.tools.sweep import plots, tables, workloads
from mxu.tools.sweep.grid import PARAMETERS, POD_PARAMETERS, points_of
from mxu.tools.sweep.run import Record, layer_records, point_records, tasks_of
from mxu.tools.sweep.tasks import Results, complete
from mxu_cli import energy_options, models, options
from mxu_cli.sweep_area import area_task, with_area
from mxu_cli.workers import Workers, processors
from mxu_fpga.blocks import BLOCKS
from mxu_fpga.families import FAMILIES


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("workload", type=Path, metavar="WORKLOAD", help="a CSV of layers, or a model")
    add("-o", "--output", type=Path, metavar="FILE", help="write a CSV with a row for each point")
    add("--layers", type=Path, metavar="FILE", help="and one with a row for each layer of each")
    add("--plot", type=Path, metavar="FILE", help="draw the figures into a .png, .svg or .pdf")
    energy_options.add_plot(parser, "each point, or of a lone point's layers")
    energy_options.add_table(parser)
    add("--board", help="take this board's memory and clock, and its core for what is not swept")
    add("--area", choices=BLOCKS, help="also synthesize this block of each point, which is slow")
    add("--family", choices=FAMILIES, default="ecp5", help="FPGA family of --area (ecp5)")
    add("--jobs", type=options.whole_number(1, 1024), metavar="N", help="processes (one a CPU)")
    models.add_weights(add)
    options.add_json(parser)

    add = parser.add_argument_group("parameters, each a list such as 4,8,16").add_argument
    whole = _each(int, "4,8,16")
    for name, kind, meaning in (
        ("array", _each(_sides, "8,16,32x8"), "rows x cols, or one side of a square (8)"),
        ("rows", whole, "instead of --array, to cross with --cols"),
        ("cols", whole, "instead of --array, to cross with --rows"),
        ("arithmetic", _each(str, "fused,ieee"), "fused or ieee (fused)"),
        ("accumulator-depth", whole, f"rows of accumulators ({Config.accumulator_depth})"),
        ("lanes", whole, "of the vector unit (to suit the array)"),
        ("bus-bits", whole, "width of the AXI4 bus (to suit the array and the bandwidth)"),
        ("scratchpad-kib", whole, "size of the scratchpad (to suit the array)"),
        ("ports", whole, "for links to other cores (0)"),
        ("bandwidth", _each(float, "0.5,4,16"), "bytes a cycle, each way (2 for each column)"),
        ("pod", _each(_torus, "4,2x2,4x4x4"), "shapes of tori to cut each layer up for (none)"),
        ("link-rate", _each(float, "2,8"), "of a pod's links, in bytes a cycle (cols / 2)"),
        ("latency", whole, f"of the memory, in cycles ({Memory.latency})"),
    ):
        add(f"--{name}", type=kind, action="extend", metavar="LIST", help=meaning)

    add = parser.add_argument_group("for an ONNX model, as in mxu compile").add_argument
    for name, pair, metavar, meaning in (
        ("shape", models.named_sizes, "NAME=1,128", "an input's shape, or a dimension's size"),
        ("input", models.named_file, "NAME=FILE", "an example of an input"),
    ):
        add(f"--{name}", type=pair, action="append", default=[], metavar=metavar, help=meaning)
    add("--allow-host", action="store_true", help="leave unsupported operators to the host")


def run(args: argparse.Namespace) -> int:
    for path in filter(None, [args.output, args.layers]):
        check_writable(path)
    for path in filter(None, [args.plot, args.energy_plot]):
        check_plot(path)
    work, table = _workload(args), table_from(args.energy_table)
    sources = [*work.files, *(file_of(spec) for _, spec in args.input)]
    check_apart(_outputs(args), [*sources, *filter(None, [args.energy_table])])
    names = "array", *PARAMETERS, *POD_PARAMETERS
    grid = {name: values for name in names if (values := getattr(args, name))}
    points = points_of(
        grid, work.hardware, None if args.board is None else preset_named(args.board)
    )

    areas = [area_task(point, args.area, args.family) for point in points] if args.area else []
    tasks = [*tasks_of(work, points), *filter(None, areas)]
    if (jobs := min(args.jobs or processors(), len(tasks))) > 1:
        with Workers(jobs) as workers:
            results = complete(tasks, workers)
    else:
        results = complete(tasks, None)

    records = list(point_records(work, points, results, table))
    if all(record["error"] for record in records):
        first = records[0]["error"]
        raise InputError(f"no point ran; the first: {first}" if len(records) > 1 else first)
    if areas:
        source = f"{args.area} synthesized for {args.family}"
        records = [with_area(*pair, results, source) for pair in zip(records, areas, strict=True)]
    if args.output:
        tables.write_csv(args.output, records)
    if args.layers:
        tables.write_csv(args.layers, list(layer_records(work, points, results, table)))
    title = f"{args.workload.name}, modelled"
    if args.plot:
        plots.draw(args.plot, title, records, list(grid))
    if args.energy_plot:
        bars = records if len(points) > 1 else list(layer_records(work, points, results, table))
        plots.draw_energies(args.energy_plot, title, bars, list(grid))
    print(json.dumps(records, indent=2) if args.json else _as_text(args, records, [*grid], results))
    return 0


def _outputs(args: argparse.Namespace) -> list[Path]:
    return [path for path in (args.output, args.layers, args.plot, args.energy_plot) if path]


def _workload(args: argparse.Namespace) -> workloads.Workload:
    if workloads.is_shape_list(args.workload):
        if args.shape or args.input:
            raise InputError(about(args.workload, "is no model, and takes no --shape or --input"))
        return workloads.shape_list(args.workload, args.weights)
    if args.layers:
        raise InputError("--layers is for a CSV of layers; for a model's, use mxu run --report")
    model = workloads.ModelFile.read(args.workload)
    shapes = models.by_name(args.shape, "--shape")
    inputs = models.read_inputs(args, model.interface)
    return workloads.whole_model(model.given(shapes, inputs, args.allow_host, args.weights))


def _as_text(
    args: argparse.Namespace, records: Sequence[Record], swept: Sequence[str], results: Results
) -> str:
    source = "modelled with int8 weights" if args.weights == "int8" else "modelled"
    if args.area:
        source += f"; area: {args.area} synthesized for {args.family}"
    failed = sum(bool(record["error"]) for record in records)
    lines = [
        tables.as_text(records, swept),
        f"{source}; {results.cached:,} of {len(results.by_key):,} runs were cached"
        + (f"; {failed:,} of {len(records):,} points failed" if failed else ""),
        *(f"wrote {path}" for path in _outputs(args)),
    ]
    return "\n".join(lines)


def _each(parse: Callable[[str], Any], example: str) -> Callable[[str], list[Any]]:
    """An argparse type."""

    def parse_list(text: str) -> list[Any]:
        try:
            values = [parse(item) for item in text.replace(",", " ").split()]
        except ValueError:
            values = []
        if not values or any(isinstance(x, float) and not math.isfinite(x) for x in values):
            raise argparse.ArgumentTypeError(f"must be like {example}, not {quote(text)}")
        return values

    return parse_list


def _torus(text: str) -> tuple[int, ...]:
    return tuple(map(int, text.lower().replace("×", "x").split("x")))


def _sides(text: str) -> tuple[int, int]:
    rows, times, cols = text.lower().replace("×", "x").partition("x")
    return int(rows), int(cols if times else rows)
