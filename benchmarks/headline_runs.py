"""The headline figures that are simulated or modelled, and so need no routing."""

import resource
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

import boards
import models
from headline_results import FLAGSHIP, Figure

import mxu
from mxu import Config
from mxu.spec.boards import PRESETS
from mxu.tools.sweep.workloads import ProductPart
from mxu_fpga.asic import flow
from mxu_fpga.boards import board_named

SIMULATED, SIDE = "ulx3s-85f", 1024
LARGEST = Config(128, 128)
NETWORKS_ON = [
    (FLAGSHIP, "bf16"),
    ("ecpix5-45f", "bf16"),
    ("ulx3s-85f", "bf16"),
    ("ulx3s-85f", "int8"),
    ("ulx3s-45f", "bf16"),
]


def sustained() -> Figure:
    chosen = board_named(SIMULATED)
    cycles, _ = boards.cycles_of(chosen, SIDE)
    gflops = 2 * SIDE**3 * chosen.preset.clock_hz / cycles / 1e9
    return {"board": SIMULATED, "side": SIDE, "cycles": cycles, "gflops": gflops}


def verilog() -> Figure:
    """In a process of its own, which has not loaded what the other figures need."""
    program = (
        "from mxu import Config; from mxu_fpga.blocks import make_block; "
        f"from mxu_hw.verilog import to_verilog; to_verilog(make_block('mxu', {LARGEST!r})[0])"
    )
    subprocess.run([sys.executable, "-c", program], check=True, timeout=3600)
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return {
        "config": asdict(LARGEST),
        "cpu_seconds": used.ru_utime + used.ru_stime,
        "mebibytes": used.ru_maxrss / 1024,
    }


def products() -> Figure:
    """On the model of each board whose memory holds the three matrices."""
    gflops = {}
    for preset in PRESETS:
        if preset.memory_bytes > boards.BYTES_PER_ELEMENT * SIDE**2:
            with mxu.open(f"model:{preset.name}") as device:
                ProductPart(SIDE, SIDE, SIDE).run(device)
                gflops[preset.name] = 2 * SIDE**3 / device.stats.seconds / 1e9
    return {"side": SIDE, "gflops": gflops}


def networks() -> Figure:
    return {"runs": [run for setting in NETWORKS_ON for run in models.on_board(*setting)]}


def tokens() -> Figure:
    from tests.support.language import SMOL, generated

    with mxu.open(f"model:{FLAGSHIP}") as device:
        stats = generated(SMOL, device, weights="int8", dtype="bfloat16").tokens[-1].stats
    rate = 1 / (stats.seconds + stats.link_seconds)
    return {"board": FLAGSHIP, "weights": "int8", "tokens_per_second": rate}


def pod() -> Figure:
    import pods

    alone, together = (pods.product_cycles("timing", shape) for shape in ((1, 1), pods.TORUS))
    array = pods.CONFIG.rows, pods.CONFIG.cols
    return {"side": pods.SIDE, "shape": pods.TORUS, "array": array, "speedup": alone / together}


def chip(liberty: Path) -> Figure:
    config, process = Config(4, 4), flow.Process.read([liberty], power=True)
    gates = flow.synthesize(flow.make_block("array", config), process)
    run = flow.measure(gates, flow.gaussian(config))
    return {
        "library": process.library.name,
        "array": (config.rows, config.cols),
        "picojoules": sum(run.total) / run.macs,
    }


RUNS = {run.__name__: run for run in (sustained, verilog, products, networks, tokens, pod)}
