"""What `mxu synth --family asic` does. It is imported only then, since it brings numba along."""

import argparse
import json
from pathlib import Path

from mxu import Config, InputError
from mxu.files import load_matrix
from mxu.runtime.energy import table_from
from mxu.spec.operands import Operands, prepare
from mxu.support.cache import locked
from mxu_cli import options
from mxu_fpga.asic import flow, report
from mxu_fpga.asic.export import write_files
from mxu_fpga.asic.netlist import WIRE


def run(args: argparse.Namespace) -> int:
    # Everything that can be refused is, before synthesis takes its time.
    config = options.config_from(args)
    if not args.liberty:
        raise InputError(
            "--family asic needs --liberty FILE; docs/use/asic.md says where open ones are"
        )
    operands = _operands(args, config) if args.power else None
    table = table_from(args.energy_table)
    wire = WIRE if args.wire_ff is None else args.wire_ff / 1000
    process = flow.Process.read(args.liberty, wire, power=args.power)

    block = flow.make_block(args.block, config, plain=args.inferred)
    name = f"{args.block}-{options.slug(config)}-asic" + ("-inferred" if args.inferred else "")
    with locked(folder := Path("build", "synth", name)):
        chip = flow.synthesize(block, process, plain=args.inferred)
        write_files(chip, folder)
    figures = report.as_json(chip, config, args.block, folder)
    if operands:
        figures["power"] = report.power_as_json(chip, flow.measure(chip, operands), table)
    print(json.dumps(figures, indent=2) if args.json else report.as_text(figures))
    return 0


def _operands(args: argparse.Namespace, config: Config) -> Operands:
    if args.block not in flow.POWERED:
        raise InputError("--power is for --block mxu or array, which also give the PEs' share")
    if bool(args.a) != bool(args.w):
        raise InputError("give both --a and --w, or neither")
    if args.a and args.zeros is not None:
        raise InputError("--zeros is for random operands, and not for --a")
    if args.a:
        operands = prepare(load_matrix(args.a), load_matrix(args.w), None, "float32")
    else:
        operands = flow.gaussian(config, zeros=args.zeros or 0, seed=args.seed)
    flow.check_size(operands, config)
    return operands
