"""All that the page knows of a PE's inside: where it is, which signals it has, what they mean."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from amaranth import Shape, Value, signed
from amaranth.hdl import Fragment
from amaranth.lib import data

from mxu.spec.formats import FUSED_FRACTION_BITS
from mxu_hw.arithmetic.formats import BIAS, Bf16, Fp32, width
from mxu_hw.array.fused_pe import ScalePE, SumPE
from mxu_hw.array.ieee_pe import IeeePE
from mxu_hw.array.pe import PE
from mxu_hw.multiplier import Multiplier

Sample = Mapping[str, int]
"""The bits of a PE's signals in one cycle, by their names."""


class Field(NamedTuple):
    name: str
    width: int
    signed: bool


class Probe:
    """One PE. Its `kind` is "scale" or "sum" for the two fused waves, and otherwise "ieee".

    Attributes:
        depth: Cycles from an activation's being in the PE to its part in `south`.
        lead: Cycles by which a column's scale runs ahead of the partial sum that it is for.
        stages: The signals that the page shows. Those of `stages[n]` belong to the activation
            that was in the PE n cycles before.
        signals: The signals to sample.
    """

    def __init__(self, pe: PE, fragment: Fragment, row: int, col: int) -> None:
        self.lead = pe.lead if isinstance(pe, SumPE) else 0
        self.row, self.col, self.depth, self._pe = row, col, pe.latency - 1, pe
        self.kind = {ScalePE: "scale", SumPE: "sum"}.get(type(pe), "ieee")
        self.stages = _stages(pe, fragment)
        self.signals = {name: x for stage in self.stages for name, x in stage.items()}
        self.signals["south"] = pe.south

    def operand(self, sample: Sample, name: str) -> float | None:
        """The activation or the weight. The scale wave has only its exponent, and None for zero."""
        x = data.Layout.cast(self._pe.operand).from_bits(sample[name])
        if self.kind == "scale":
            return int(x.exponent) - BIAS if x.nonzero else None
        if x.special:
            size = math.inf if x.significand else math.nan
        else:
            size = math.ldexp(x.significand, x.exponent - BIAS - width(Bf16, "fraction"))
        return -size if x.sign else size

    def south(self, samples: Sequence[Sample], cycle: int) -> float | None:
        """The partial sum; or the largest exponent so far, and None if all products were zero."""
        bits = samples[cycle]["south"]
        if self.kind == "scale":
            return bits - 2 * BIAS if bits else None
        if self.kind == "ieee":
            return float(np.uint32(bits).view(np.float32))
        layout = data.Layout.cast(self._pe.column)
        ahead = layout.from_bits(samples[cycle - self.lead]["south"])
        if ahead.plus_inf or ahead.minus_inf:
            return (math.inf if ahead.plus_inf else 0) - (math.inf if ahead.minus_inf else 0)
        last_place = ahead.scale - 2 * BIAS - FUSED_FRACTION_BITS
        return math.ldexp(layout.from_bits(bits).partial_sum, last_place)


def _stages(pe: PE, fragment: Fragment) -> list[dict[str, Any]]:
    stages: list[dict[str, Any]] = [{} for _ in range(pe.latency)]
    stages[0] = {"activation": pe.east.activation, "weight": pe._weight, "swap": pe.east.swap}
    if isinstance(pe, SumPE):
        stages[pe.product_cycles][f"s{pe.product_cycles}_product"] = pe.product
    for part in pe.pipeline._parts.values():
        if isinstance(part, Multiplier):
            stages[part.latency][f"s{part.latency}_product"] = part.product
    for assignment in pe.pipeline.sync:
        register = assignment.lhs
        stage = int(register.name.removeprefix("s").partition("_")[0])
        stages[stage][register.name] = register

    depth = pe.latency - 1
    if isinstance(pe, SumPE):
        for field in "scale", "plus_inf", "minus_inf":
            stages[depth - pe.lead - 1][f"north.{field}"] = pe.north[field]
        stages[depth - 1] |= {"term": _term(fragment), "north.partial_sum": pe.north.partial_sum}
        # The register has no sign of its own. The port that it drives has.
        total = f"s{depth}_partial_sum"
        stages[depth][total] = stages[depth][total].as_signed()
        return stages

    adding = depth - pe.hop
    if isinstance(pe, IeeePE):
        product = f"s{adding}_product"
        stages[adding][product] = Fp32(stages[adding][product])
        stages[depth]["south"] = pe.south
    stages[adding]["north"] = pe.north
    return stages


def _term(fragment: Fragment) -> Any:
    """The shifted product inside a `SumPE`'s adder. Its lowest bit is the adder's carry-in."""
    assignments = fragment.find_subfragment("adder").statements["comb"]
    (term,) = (x.lhs for x in assignments if getattr(x.lhs, "name", "") == "term")
    return data.StructLayout({"carry": 1, "whole": signed(len(term) - 1)})(term)


def probes_in(fragment: Fragment, path: str = "") -> Iterator[Probe]:
    for inner, name, _ in fragment.subfragments:
        if pes := [origin for origin in inner.origins or () if isinstance(origin, PE)]:
            ((col, row),) = re.findall(r"col_(\d+)\.pe_(\d+)(?:\.sum)?$", f"{path}.{name}")
            yield Probe(pes[0], inner, int(row), int(col))
        else:
            yield from probes_in(inner, f"{path}.{name}")


def fields_of(signal: Any) -> list[Field]:
    """From the highest bit down. A plain number is one field with no name."""
    if not isinstance(signal, data.View):
        return [Field("", len(Value.cast(signal)), Value.cast(signal).shape().signed)]
    layout = data.Layout.cast(signal.shape())
    return [Field(str(name), x.width, Shape.cast(x.shape).signed) for name, x in layout][::-1]
