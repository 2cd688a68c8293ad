"""The 4×4 arrays of docs/use/asic.md in a library's cells, and `--power`'s time on a 4×4 unit.

usage: python benchmarks/asic.py LIBERTY
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from mxu import Config
from mxu_fpga.asic import flow, report

ZEROS = 0, 0.5, 1


def arrays(liberty):
    process = flow.Process.read([liberty], power=True)
    print("| Arithmetic | Design | µm² a PE | µm² in all | Period, ns |", end="")
    print(" pJ, Gaussian | Half zeros | All zeros |\n|---|---|" + "--:|" * 6)
    for config in Config(4, 4), Config(4, 4, "ieee"):
        for plain in False, True:
            chip = flow.synthesize(
                flow.make_block("array", config, plain=plain), process, plain=plain
            )
            x = report.as_json(chip, config, "array", Path())
            runs = [flow.measure(chip, flow.gaussian(config, zeros=share)) for share in ZEROS]
            print(
                f"| `{config.arithmetic}` | {'`--inferred`' if plain else 'Low power'} "
                f"| {x['area_per_pe']:,.0f} | {x['total']['area']:,.0f} | {x['period_ns']:.1f} |",
                *(f"{sum(run.total) / run.macs:.1f} |" for run in runs),
                flush=True,
            )


def whole_command(liberty):
    """With no netlist in the cache."""
    flags = "synth --family asic --rows 4 --cols 4 --power --json --liberty"
    command = [Path(sys.executable).with_name("mxu"), *flags.split(), liberty.resolve()]
    with tempfile.TemporaryDirectory() as folder:
        started, fresh = time.monotonic(), os.environ | {"MXU_CACHE_DIR": folder}
        output = subprocess.check_output(command, cwd=folder, env=fresh, timeout=3600)
        seconds, used = time.monotonic() - started, resource.getrusage(resource.RUSAGE_CHILDREN)
    print(report.as_text(json.loads(output)))
    print(f"It took {seconds:.0f} s, and {used.ru_utime + used.ru_stime:.0f} s of CPU.", flush=True)


if __name__ == "__main__":
    (library,) = map(Path, sys.argv[1:])
    whole_command(library)
    arrays(library)
