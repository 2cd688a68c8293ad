"""Turning a trace into one HTML file. All arithmetic is done here, and the script only draws."""

import json
from importlib import resources
from string import Template
from typing import Any

import numpy as np

from mxu_sim.explain import story
from mxu_sim.explain.probes import Probe, fields_of
from mxu_sim.explain.trace import Trace

_KINDS = "scale", "sum", "ieee"


def page(trace: Trace, source: str) -> str:
    """`source` says where the matrices came from, and may be any text."""
    files = {
        name: resources.files(__package__).joinpath(f"page.{name}").read_text("utf-8")
        for name in ("html", "css", "js")
    }
    content = json.dumps(describe(trace) | {"source": source}, separators=(",", ":"))
    return Template(files["html"]).substitute(files, trace=content.replace("<", r"\u003c"))


def describe(trace: Trace) -> dict[str, Any]:
    """Numbers are text, since JSON has no NaN."""
    grids = [_grid(trace, kind) for kind in _KINDS if any(x.kind == kind for x in trace.samples)]
    delays = {grid["kind"]: grid["pes"][0]["delay"] for grid in grids}
    cycles = len(grids[0]["pes"][0]["bits"])
    chapters = story.chapters(trace, delays, grids[-1]["depth"], cycles)
    return {
        **{name: getattr(trace.config, name) for name in ("rows", "cols", "arithmetic")},
        **dict(zip("mkn", trace.shape, strict=True)),
        **{name: _texts(getattr(trace, name)) for name in ("a", "w", "y", "sums")},
        "tiles": [tile._asdict() for tile in trace.tiles],
        "latency": trace.latency,
        "cycles": cycles,
        "grids": grids,
        "chapters": [chapter._asdict() for chapter in chapters],
        "events": story.events(trace),
    }


def _grid(trace: Trace, kind: str) -> dict[str, Any]:
    probes = sorted((x for x in trace.samples if x.kind == kind), key=lambda x: (x.row, x.col))
    signals = probes[0].signals.items()
    return {
        "kind": kind,
        "title": story.TITLES[kind],
        "depth": probes[0].depth,
        "lead": probes[0].lead,
        "signals": [
            {"name": name, "fields": [field._asdict() for field in fields_of(signal)]}
            for name, signal in signals
        ],
        "pes": [_pe(trace, probe) for probe in probes],
    }


def _pe(trace: Trace, probe: Probe) -> dict[str, Any]:
    """`work` has the activation, the weight and `south` for each tile and row of A.

    The PE's `delay` behind the array's port is read from the trace: the first swap shows it.
    """
    samples = trace.samples[probe]
    delay = next(n for n, sample in enumerate(samples) if sample["swap"]) - trace.tiles[0].swap

    def work(cycle: int) -> list[str]:
        operands = (probe.operand(samples[cycle], name) for name in ("activation", "weight"))
        return [*map(_text, operands), _text(probe.south(samples, cycle + probe.depth))]

    rows = range(trace.shape[0])
    return {
        "delay": delay,
        "work": [[work(tile.swap + delay + row) for row in rows] for tile in trace.tiles],
        "bits": [" ".join(f"{bits:x}" for bits in sample.values()) for sample in samples],
    }


def _texts(x: Any) -> Any:
    return [_texts(row) for row in x] if np.ndim(x) else _text(float(x))


def _text(x: float | None) -> str:
    """Nine digits tell any two fp32 values apart."""
    return "none" if x is None else f"{x:.9g}"
