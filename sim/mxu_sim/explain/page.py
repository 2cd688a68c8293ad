"""Turning a trace into one HTML file, with the styles and scripts of `web/` inside it."""

import json
from fractions import Fraction
from importlib import resources
from string import Template
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from mxu.spec.formats import FUSED_FRACTION_BITS, Floats
from mxu_hw.arithmetic.formats import BIAS, PRODUCT_FRACTION_BITS
from mxu_sim.explain import story
from mxu_sim.explain.probes import Probe, fields_of
from mxu_sim.explain.terms import TERMS
from mxu_sim.explain.trace import Trace

_KINDS = "scale", "sum", "ieee"
_STYLES = "page", "array", "panel"
# They share one scope, and each uses only those before it.
_SCRIPTS = "trace", "text", "state", "layout", "array", "matrices", "stages", "panel", "player"


class Source(NamedTuple):
    """Where the matrices came from, which may be any text, and their values before rounding."""

    name: str
    a: ArrayLike
    w: ArrayLike


def page(trace: Trace, source: Source) -> str:
    def read(name: str) -> str:
        return resources.files(__package__).joinpath("web", name).read_text("utf-8")

    content = json.dumps(describe(trace, source), separators=(",", ":"))
    return Template(read("page.html")).substitute(
        css="\n".join(read(f"{name}.css") for name in _STYLES),
        js="\n".join(read(f"{name}.js") for name in _SCRIPTS),
        trace=content.replace("<", r"\u003c"),
    )


def describe(trace: Trace, source: Source) -> dict[str, Any]:
    """All that the scripts know. Numbers are text, since JSON has no NaN."""
    grids = [_grid(trace, kind) for kind in _KINDS if any(x.kind == kind for x in trace.samples)]
    m, k, n = trace.shape
    a, w = trace.a[:m, :k], trace.w[:k, :n]
    return {
        **{name: getattr(trace.config, name) for name in ("rows", "cols", "arithmetic")},
        **dict(zip("mkn", trace.shape, strict=True)),
        **{name: _texts(getattr(trace, name)) for name in ("a", "w", "y", "sums")},
        "source": source.name,
        "rounded": {
            "a": _rounded_inputs(source.a, a),
            "w": _rounded_inputs(source.w, w),
            "y": _rounded_results(a, w, trace.y),
        },
        "bias": BIAS,
        "productFractionBits": PRODUCT_FRACTION_BITS,
        "sumFractionBits": FUSED_FRACTION_BITS,
        "tiles": [tile._asdict() for tile in trace.tiles],
        "latency": trace.latency,
        "cycles": trace.cycles,
        "grids": grids,
        "chapters": [chapter._asdict() for chapter in story.chapters(trace)],
        "events": story.events(trace),
        "terms": TERMS,
    }


def _grid(trace: Trace, kind: str) -> dict[str, Any]:
    probes = sorted((x for x in trace.samples if x.kind == kind), key=lambda x: (x.row, x.col))
    return {
        "kind": kind,
        "title": story.TITLES[kind],
        "depth": probes[0].depth,
        "lead": probes[0].lead,
        "signals": [
            {"name": name, "stage": stage, "fields": [x._asdict() for x in fields_of(signal)]}
            for stage, signals in enumerate(probes[0].stages)
            for name, signal in signals.items()
        ],
        "pes": [_pe(trace, probe) for probe in probes],
    }


def _pe(trace: Trace, probe: Probe) -> dict[str, Any]:
    """`work` has the activation, the weight and `south` for each tile and row of A.

    `bits` has a line for each cycle, with a word for each of the grid's `signals`.
    """
    samples, delay = trace.samples[probe], trace.delay(probe)
    shown = [name for stage in probe.stages for name in stage]

    def work(cycle: int) -> list[str]:
        operands = (probe.operand(samples[cycle], name) for name in ("activation", "weight"))
        return [*map(_text, operands), _text(probe.south(samples, cycle + probe.depth))]

    rows = range(trace.shape[0])
    return {
        "delay": delay,
        "work": [[work(tile.swap + delay + row) for row in rows] for tile in trace.tiles],
        "bits": [" ".join(f"{sample[name]:x}" for name in shown) for sample in samples],
    }


def _rounded_inputs(given: ArrayLike, held: Floats) -> dict[str, str]:
    """A sentence for each value that bf16 could not hold, by "row,column"."""
    values = np.reshape(given, held.shape)
    changed = (values.astype(np.longdouble) != held) & ~np.isnan(held)
    return {f"{i},{j}": f"Rounded to bf16 from {values[i, j]!s}." for i, j in np.argwhere(changed)}


def _rounded_results(a: Floats, w: Floats, y: Floats) -> dict[str, str]:
    """A sentence for each result that is not the exact sum of its products, by "row,column"."""
    notes = {}
    for (i, j), result in np.ndenumerate(y):
        if not np.isfinite([a[i], w[:, j]]).all():
            continue
        pairs = zip(a[i].tolist(), w[:, j].tolist(), strict=True)
        exact = sum(Fraction(x) * Fraction(weight) for x, weight in pairs)
        if not np.isfinite(result):
            notes[f"{i},{j}"] = "A product or a sum was too large for fp32."
        elif error := abs(exact - Fraction(float(result))):
            notes[f"{i},{j}"] = f"Rounded: about {float(error):.2g} from the exact sum."
    return notes


def _texts(x: Any) -> Any:
    return [_texts(row) for row in x] if np.ndim(x) else _text(float(x))


def _text(x: float | None) -> str:
    """Seventeen digits give the script the very same number."""
    return "none" if x is None else f"{x:.17g}"
