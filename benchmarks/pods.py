"""The figures of docs/use/pods.md, for pods of 16x16 cores with the default memory.

usage: python benchmarks/pods.py [--pod model]
"""

import argparse
import math
import sys
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import PartitionSpec as P

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "examples"))

import data_parallel
import fashion_mnist

import mxu
from mxu.spec.pod import payload_rate

CONFIG = mxu.Config(16, 16)
SIDE, TORUS = 2048, (4, 4)


def mapped(function, pod, names, in_specs, out_specs):
    specs = {"in_specs": in_specs, "out_specs": out_specs, "check_vma": False}
    return mxu.jit(jax.shard_map(function, mesh=pod.mesh(names), **specs), device=pod)


def all_reduce() -> None:
    print("| Torus | Link, bytes a cycle | Of the payload bound | Of line rate |")
    print("|---|--:|--:|--:|")
    x = jax.ShapeDtypeStruct((3 << 19,), np.float32)
    for shape, rates in ((4,), [8]), ((4, 4), [8, 4]), ((4, 4, 4), [8, 4, 2]):
        for rate in rates:
            link = mxu.Link(bytes_per_cycle=rate)
            with mxu.open_pod("timing", shape, CONFIG, link=link) as pod:
                mapped(lambda x: jax.lax.psum(x, "all"), pod, "all", P(), P())(x)
                sent = 2 * 4 * x.size * (1 - 1 / pod.size) / (2 * len(shape)) / pod.stats.cycles
                shares = f"{sent / payload_rate(link, CONFIG):.1%} | {sent / rate:.1%}"
            print(f"| {'×'.join(map(str, shape))} | {rate} | {shares} |", flush=True)


def product_cycles(name: str, shape: tuple[int, int]) -> int:
    """Each core starts with an equal block of A and of W, and ends with one of Y."""

    def gathered(a, w):
        a, w = (
            jax.lax.all_gather(a, "y", axis=1, tiled=True),
            jax.lax.all_gather(w, "x", tiled=True),
        )
        return jnp.matmul(a, w, preferred_element_type=np.float32)

    x = np.ones((SIDE, SIDE), jnp.bfloat16)
    with mxu.open_pod(name, shape, CONFIG) as pod:
        mapped(gathered, pod, ("x", "y"), P("x", "y"), P("x", "y"))(x, x)
        return pod.stats.cycles


def product(name: str) -> None:
    alone, together = product_cycles(name, (1, 1)), product_cycles(name, TORUS)
    print(f"{SIDE}³: {alone:,} cycles on one core, {together:,} on {TORUS}")
    print(f"  {speedup(alone, together)}")


def training_step(name: str, shape: tuple[int, ...]) -> int:
    with mxu.open_pod(name, shape, CONFIG) as pod:
        batch, weights = fashion_mnist.BATCH * pod.size, fashion_mnist.initial()
        images, labels = np.broadcast_to(np.uint8(1), (batch, 784)), np.zeros(batch, np.int32)
        data_parallel.on_pod(pod)(weights, weights, images, labels, 0.1)
        return pod.stats.cycles


def training(name: str) -> None:
    alone = training_step(name, (1,))
    print(f"a training step of 512 images a core: {alone:,} cycles on one core")
    for shape in (4,), (2, 2), (16, 16, 16):
        start, cores = time.process_time(), math.prod(shape)
        cycles = training_step(name if cores == 4 else "timing", shape)
        cost = f"worked out in {time.process_time() - start:.1f} s of CPU"
        print(f"  {cycles:,} on {shape}: {speedup(cores * alone, cycles)}; {cost}", flush=True)


def speedup(before: int, after: int) -> str:
    return f"{before / after:,.2f} times the throughput"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--pod", choices=["timing", "model"], default="timing")
    args = parser.parse_args()
    all_reduce()
    product(args.pod)
    training(args.pod)


if __name__ == "__main__":
    main()
