"""Write the hardware as standalone Verilog-2005, with all that it takes to put it in a design.

Beside the Verilog come a page of ports and timing, a FuseSoC core file, a C header, a yosys script
and, for the core, a C driver. The same version and flags always give the same bytes.

examples:
  mxu verilog -o rtl
  mxu verilog --block core --lanes 2 --cells -o rtl
  mxu verilog --block core --ports 4 -o rtl
  mxu verilog --block switch --cores 16 -o rtl
  mxu verilog --rows 16 --cols 16 --family xilinx --prefix big_ -o rtl
"""

import argparse
import re
from pathlib import Path

from mxu import InputError
from mxu.files import write_together
from mxu.files.messages import about, quote
from mxu_cli import options
from mxu_fpga.families import FAMILIES
from mxu_fpga.synthesis import script
from mxu_hw.export.bundle import files
from mxu_hw.export.design import TOPS, Design
from mxu_hw.pod.switch import USUAL_CORES
from mxu_hw.verilog import to_verilog

_LONGEST_PREFIX = 32


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_config(parser)
    parser.add_argument("--block", choices=TOPS, default="mxu", help="what to write (mxu)")
    parser.add_argument(
        "--cores", type=int, metavar="N", help=f"that a switch joins ({USUAL_CORES})"
    )
    parser.add_argument("--family", choices=FAMILIES, default="ecp5", help="of the script (ecp5)")
    parser.add_argument(
        "--cells",
        action="store_true",
        help="instantiate the family's own cells, which is smaller and faster but not portable",
    )
    parser.add_argument(
        "--prefix",
        type=_prefix,
        default="",
        help="put this before each module's name, so that two configurations can share a design",
    )
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="DIR", help="folder")


def run(args: argparse.Namespace) -> int:
    sizes = [] if args.cores is None else [args.cores]
    if sizes and args.block != "switch":
        raise InputError("--cores is for --block switch")
    top, folder = TOPS[args.block](options.config_from(args), *sizes), args.output
    if folder.exists() and not folder.is_dir():
        raise InputError(about(folder, "is not a folder"))
    family = FAMILIES[args.family] if args.cells else FAMILIES[args.family].inferred
    if args.cells and not family.natives:
        raise InputError(f"--cells is for ecp5 only, not {family.name}")
    cells_of = family.name if args.cells else None
    design = Design(top, to_verilog(top, family.natives), args.prefix, cells_of, family.natives)
    commands = "\n".join([*script(top.module_name, family), "stat\n"])
    texts = files(design) | {f"{design.name}.ys": re.sub(r"\b(?=mxu)", args.prefix, commands)}

    folder.mkdir(parents=True, exist_ok=True)
    write_together({folder / name: text.encode() for name, text in texts.items()})
    for name in texts:
        print(f"wrote {folder / name}")
    return 0


def _prefix(text: str) -> str:
    if text and not re.fullmatch(rf"[A-Za-z][A-Za-z0-9_]{{,{_LONGEST_PREFIX - 1}}}", text):
        raise argparse.ArgumentTypeError(
            f"must be up to {_LONGEST_PREFIX} letters, digits and _, starting with a letter, "
            f"not {quote(text)}"
        )
    return text
