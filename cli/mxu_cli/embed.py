"""Turn a saved model into a C header, for firmware that drives the core itself.

The header defines a `struct mxu_model` for the driver that `mxu verilog --block core` writes, and
the shape of each input and output. The model must run wholly on the core, and have at most 64 MiB
of weights and code. It is compiled for the core that it was saved for, unless flags choose another.

examples:
  mxu embed classifier.mxu -o classifier.h
  mxu embed classifier.mxu -o firmware/weights.h --name digits --rows 4 --cols 4
"""

import argparse
import re
from pathlib import Path

from mxu import InputError
from mxu.files import check_apart, check_writable, writing
from mxu.files.messages import naming, quote
from mxu.runtime import stored
from mxu.runtime.stored.embedded import as_c_header, standalone
from mxu.spec.memory import settled
from mxu_cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL", help="a saved model")
    parser.add_argument(
        "-o", "--output", type=Path, required=True, metavar="FILE", help="the header to write"
    )
    parser.add_argument("--name", help="NAME_model is the struct's name (the header's own name)")
    options.add_config(parser, "as saved")


def run(args: argparse.Namespace) -> int:
    check_writable(args.output)
    check_apart([args.output], [args.model])
    name = re.sub(r"[-. ]", "_", args.output.stem) if args.name is None else args.name
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name):
        raise InputError(f"{quote(name)} cannot start a name in C; give another with --name")
    saved = stored.read(args.model)
    config = options.config_from(args, saved.hardware)
    with naming(args.model, "embed"):
        saved.require_suited(config)
        executable = standalone(saved.source, config, settled(saved.memory, config))
        lines = as_c_header(saved.source, executable, f"{name}_model")
    with writing(args.output) as file:
        file.writelines(f"{line}\n".encode() for line in lines)
    print(f"wrote {args.output}: {name}_model, for {config}")
    return 0
