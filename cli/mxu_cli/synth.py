"""Map the hardware to an FPGA or to standard cells, and report its area, clock or energy.

examples:
  mxu synth --rows 4 --cols 4 --family ice40
  mxu synth --block pe --arithmetic ieee
  mxu synth --pnr --seed 2
  mxu synth --family asic --liberty cells.lib --rows 4 --cols 4 --power
  mxu synth --family asic --liberty cells.lib --block array --power --a a.npy --w w.npy
"""

import argparse
import json
import re
from collections.abc import Callable
from pathlib import Path

from mxu import InputError
from mxu_cli import energy_options, options
from mxu_fpga import flow, report
from mxu_fpga.blocks import BLOCKS
from mxu_fpga.families import FAMILIES

_ASIC, _ARRAY = "asic", "array"
_FOR_POWER = "a", "w", "zeros", "energy_table"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_config(parser)
    parser.add_argument(
        "--block",
        choices=[*BLOCKS, _ARRAY],
        default="mxu",
        help="what to build; array is only for --family asic (mxu)",
    )
    parser.add_argument(
        "--family",
        choices=[*FAMILIES, _ASIC],
        default="ecp5",
        help="an FPGA family, or asic (ecp5)",
    )
    parser.add_argument("--pnr", action="store_true", help="also place and route, on an ECP5")
    parser.add_argument(
        "--mhz", type=options.megahertz, default=100, help="target clock of --pnr (100)"
    )
    parser.add_argument("--seed", type=options.seed, default=1, help="of --pnr or --power (1)")
    options.add_inferred(parser)
    options.add_json(parser)

    add = parser.add_argument_group("for --family asic").add_argument
    add("--liberty", type=Path, action="append", metavar="FILE", help="the cells; may be repeated")
    add(
        "--wire-ff",
        type=_up_to(100),
        metavar="FF",
        help="wire for each pin that a net drives (2.4)",
    )
    add("--power", action="store_true", help="simulate the gates on a product, for its energy")
    add("--a", metavar="FILE", help="your own A for --power, instead of Gaussian numbers")
    add("--w", metavar="FILE", help="the W that goes with --a")
    add("--zeros", type=_up_to(1), metavar="SHARE", help="of the Gaussian A, from 0 to 1 (0)")
    energy_options.add_table(parser)


def run(args: argparse.Namespace) -> int:
    _check_flags(args)
    if args.family == _ASIC:
        from mxu_cli import synth_asic

        return synth_asic.run(args)
    config, family = options.config_from(args), FAMILIES[args.family]
    name = f"{args.block}-{options.slug(config)}-{family.name}"
    if args.inferred:
        family, name = family.inferred, f"{name}-inferred"
    if args.pnr:
        folder = Path("build", "pnr", f"{name}-seed{args.seed}")
        result = flow.pnr(config, args.block, family, folder, target_mhz=args.mhz, seed=args.seed)
    else:
        result = flow.synth(config, args.block, family, Path("build", "synth", name))
    print(json.dumps(report.as_json(result), indent=2) if args.json else report.as_text(result))
    return 0


def _check_flags(args: argparse.Namespace) -> None:
    """None may be ignored."""
    asic = args.family == _ASIC
    for name, needs, has in (
        *((name, "--family asic", asic) for name in ("liberty", "wire_ff", "power")),
        *((name, "--power", args.power) for name in _FOR_POWER),
        ("pnr", "an FPGA", not asic),
    ):
        if (value := getattr(args, name)) is not None and value is not False and not has:
            raise InputError(f"--{name.replace('_', '-')} is for {needs}")
    if args.block == _ARRAY and not asic:
        raise InputError("--block array is for --family asic")


def _up_to(most: int) -> Callable[[str], float]:
    """An argparse type."""

    def parse(text: str) -> float:
        if not re.fullmatch(r"[0-9]*\.?[0-9]+", text) or float(text) > most:
            raise argparse.ArgumentTypeError(f"must be a number from 0 to {most}, not {text!r}")
        return float(text)

    return parse
