"""Run an ONNX model, or one that `mxu compile` saved, on a device.

Inputs are named as in `mxu matmul`: FILE, or FILE:TENSOR for one array of several. A saved model
runs on the core and memory that it was saved for, unless flags or a board choose others. Several
outputs need a .npz or .safetensors file.

examples:
  mxu run classifier.onnx --input image=digit.npy
  mxu run classifier.mxu --input image=digit.csv -o scores.csv --device rtl
  mxu run classifier.onnx --input image=digit.npy --device model:ulx3s-85f --report
  mxu run model.onnx --input ids=text.npz:ids --input mask=text.npz:mask -o out.npz \\
      --rows 16 --cols 16 --report --plot roofline.png --timeline trace.json
"""

import argparse
import json
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import mxu
from mxu.files import check_apart, check_output, check_writable, file_of, save_arrays
from mxu.files.messages import about
from mxu.runtime import stored
from mxu.runtime.device import session_of
from mxu.runtime.energy import table_from
from mxu.runtime.figures import check_plot
from mxu.runtime.model import interface_of, model_of, run_model
from mxu.runtime.report import board_costs
from mxu.spec.formats import BFLOAT16
from mxu_cli import energy_options, models, options

_MOST_VALUES_SHOWN = 200


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL", help="an ONNX or compiled file")
    parser.add_argument(
        "-o", "--output", type=Path, metavar="OUT", help="save the outputs rather than show them"
    )
    parser.add_argument("--report", action="store_true", help="each layer's cycles and energy")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="draw the layers' roofline")
    energy_options.add_plot(parser, "each layer")
    energy_options.add_table(parser)
    parser.add_argument(
        "--timeline", type=Path, metavar="FILE", help="write a trace for ui.perfetto.dev"
    )
    models.add_arguments(parser, f"where to run: {options.DEVICES}")


def run(args: argparse.Namespace) -> int:
    if args.output:
        check_output(args.output)
    for path in filter(None, [args.plot, args.energy_plot]):
        check_plot(path)
    if args.timeline:
        check_writable(args.timeline)
    if args.energy_table and not (args.report or args.energy_plot):
        raise mxu.InputError("--energy-table is for --report or --energy-plot")
    table = table_from(args.energy_table)
    saved = stored.read(args.model) if stored.is_stored(args.model) else None
    asked = {
        "--bucket": args.bucket,
        "--precision": args.precision != "default",
        "--weights": args.weights != "bf16",
    }
    for flag, given in asked.items():
        if saved and given:
            raise mxu.InputError(about(args.model, f"is compiled; give {flag} to `mxu compile`"))

    with _open(args, saved) as device, ExitStack() as tracing:
        model = model_of(saved, args.model, device) if saved else models.load_onnx(args, device)
        sources = [*session_of(device).model_files, *(file_of(spec) for _, spec in args.input)]
        sources += filter(None, [args.energy_table])
        check_apart([args.output, args.plot, args.energy_plot, args.timeline], sources)
        if args.output:
            check_output(args.output, model.output_names)
        inputs = models.read_inputs(args, interface_of(model))
        if args.timeline:
            tracing.enter_context(device.timeline(args.timeline))
        reports: list[mxu.Report] = []
        profiled = args.report or args.plot or args.energy_plot
        results = run_model(model, inputs, reports.append if profiled else None)
        report = reports[0].priced(table) if reports else None
        stats = device.stats

    outputs = dict(zip(model.output_names, results, strict=True))
    if args.output:
        save_arrays(args.output, outputs)
    if report and args.plot:
        report.plot(args.plot)
    if report and args.energy_plot:
        report.plot_energy(args.energy_plot)

    if args.json:
        summary = {
            "device": args.device,
            "config": asdict(device.config),
            **asdict(stats),
            "outputs": {n: {"dtype": y.dtype.name, "shape": y.shape} for n, y in outputs.items()},
            "output": str(args.output) if args.output else None,
            "report": asdict(report) if report and args.report else None,
        }
        print(json.dumps(summary, indent=2))
        return 0
    for name, y in outputs.items():
        print(f"{name!r}: {y.dtype.name} {list(y.shape)}" + ("" if args.output else _values(y)))
    if args.output:
        print(f"wrote {args.output}")
    if args.report:
        print(report)
    else:
        on_host = ", ".join(stats.on_host) or "nothing"
        print(
            f"on {args.device} ({device.config}): {stats.cycles:,} cycles, utilization "
            f"{stats.utilization:.2%}, {stats.source}; on the host: {on_host}",
            *board_costs(stats, stats.source),
            sep="\n",
        )
    return 0


def _open(args: argparse.Namespace, saved: stored.Saved | None) -> mxu.Device:
    """A board has a core and a memory of its own."""
    if saved is None or args.device.partition(":")[2]:
        return mxu.open(args.device, options.config_if_given(args))
    return mxu.open(args.device, options.config_from(args, saved.hardware), memory=saved.memory)


def _values(y: NDArray[Any]) -> str:
    plain = y.astype(np.float32) if y.dtype == BFLOAT16 else y
    return f"\n{np.array2string(plain, threshold=_MOST_VALUES_SHOWN)}"
