"""Run the cocotb benches on the generated Verilog, and check every bit against the golden model.

examples:
  mxu sim --rows 4 --cols 4 --waves
  mxu sim --sim verilator --arithmetic ieee --seed 7
  mxu sim --bench core --rows 2 --cols 2
  mxu sim --a a.npy --w model.safetensors:dense.weight.T
"""

import argparse
import json
import os
import shlex
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from mxu import Config, InputError
from mxu.files import file_of
from mxu.files.messages import about
from mxu.runtime.stats import utilization
from mxu_cli import options
from mxu_sim.runner.run import BenchResult, run_bench
from mxu_sim.tools.toolchain import SIMULATORS

_BENCHES = ("arithmetic", "array", "mxu")
_CORE_BENCHES = ("vector", "core")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_config(parser)
    parser.add_argument("--sim", choices=SIMULATORS, default="icarus", help="simulator (icarus)")
    parser.add_argument("--seed", type=options.seed, default=1, help="for data and stalls (1)")
    parser.add_argument(
        "--waves", action="store_true", help="record every signal, and lay out the useful ones"
    )
    parser.add_argument(
        "--bench", choices=_BENCHES + _CORE_BENCHES, help="run this bench, not the first three"
    )
    parser.add_argument("--a", metavar="FILE", help="multiply your own A and W instead")
    parser.add_argument("--w", metavar="FILE", help="the W that goes with --a")
    options.add_json(parser)


def run(args: argparse.Namespace) -> int:
    config = options.config_from(args)
    benches, jobs = [args.bench] if args.bench else _BENCHES, []
    if operands := options.own_matrices(args):
        if args.bench:
            raise InputError("give either a bench or your own A and W, not both")
        benches, jobs = ["matrices"], [operands]

    outcomes: list[BenchResult] = []
    for bench in benches:
        folder = Path("build", "sim", f"{options.slug(config)}-{args.sim}", bench)
        for path in (file_of(spec) for spec in (args.a, args.w) if spec):
            if path.resolve().is_relative_to(folder.resolve()):
                raise InputError(about(path, "is in the folder that this run empties; move it"))
        outcomes.append(
            run_bench(
                bench,
                config,
                folder,
                simulator=args.sim,
                seed=args.seed,
                waves=args.waves,
                jobs=jobs,
            )
        )
        if not outcomes[-1].passed:
            break  # What is built from a broken part would fail too, and say less.

    summary = _summarise(args, config, outcomes)
    print(json.dumps(summary, indent=2) if args.json else _as_text(config, summary))
    return 0 if summary["passed"] else 1


def _summarise(
    args: argparse.Namespace, config: Config, outcomes: Sequence[BenchResult]
) -> dict[str, Any]:
    last = outcomes[-1]
    summary: dict[str, Any] = {
        "config": asdict(config),
        "simulator": args.sim,
        "seed": args.seed,
        "passed": last.passed,
        "benches": {
            outcome.bench: {
                "passed": outcome.passed,
                "tests": outcome.tests,
                "compared": outcome.tally.compared,
                "cycles": outcome.tally.cycles,
                "log": str(outcome.log),
                "waves": str(outcome.waves) if outcome.waves else None,
            }
            for outcome in outcomes
        },
    }
    if not last.passed:
        summary |= {"failure": last.tally.failures[0], "replay": _replay(args, last.bench)}
    elif last.tally.product:
        m, k, n = last.tally.product
        cost = {"cycles": last.tally.product_cycles, "macs": m * k * n}
        shape = {"m": m, "k": k, "n": n}
        summary["product"] = shape | cost | {"utilization": utilization(config, **cost)}
    return summary


def _replay(args: argparse.Namespace, bench: str) -> str:
    """The command that repeats a failure with waves on, in the form that the user is using."""
    settings = options.config_flags(args) | {"sim": args.sim, "seed": args.seed}
    settings |= {"bench": bench} if args.a is None else {"a": args.a, "w": args.w}
    if "MAKELEVEL" in os.environ:
        return shlex.join(
            ["make", "sim", *(f"{k.upper()}={v}" for k, v in settings.items()), "WAVES=1"]
        )
    flags = (f"--{name.replace('_', '-')}={value}" for name, value in settings.items())
    return shlex.join(["mxu", "sim", *flags, "--waves"])


def _as_text(config: Config, summary: dict[str, Any]) -> str:
    benches = summary["benches"]
    lines = [
        f"{config}, {config.accumulator_depth} accumulator rows, "
        f"simulated on {summary['simulator']} with seed {summary['seed']}",
        "",
        f"  {'bench':<12}{'tests':>6}{'results compared':>19}{'cycles':>11}",
    ]
    lines += [
        f"  {name:<12}{bench['tests']:>6}{bench['compared']:>19,}{bench['cycles']:>11,}"
        f"   {'pass' if bench['passed'] else 'FAIL'}"
        for name, bench in benches.items()
    ]
    lines.append("")
    if product := summary.get("product"):
        lines.append(
            "  {m}x{k}x{n} with no stalls: {cycles:,} cycles, utilization {utilization:.1%}".format(
                **product
            )
        )
    for waves in (Path(bench["waves"]) for bench in benches.values() if bench["waves"]):
        lines += [
            f"  waves: {waves}",
            f"    gtkwave {waves.with_suffix('.gtkw')}",
            f"    surfer {waves} --command-file {waves.with_suffix('.sucl')}",
        ]
    if summary["passed"]:
        compared = sum(bench["compared"] for bench in benches.values())
        lines.append(f"PASS: all {compared:,} results equal the golden model in every bit")
    else:
        lines += [
            f"FAIL: {summary['failure']}",
            f"log:    {list(benches.values())[-1]['log']}",
            f"replay: {summary['replay']}",
        ]
    return "\n".join(lines)
