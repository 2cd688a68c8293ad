"""Quotients and roots from the Verilog, under Verilator, against Berkeley SoftFloat."""

import subprocess

import numpy as np
import pytest
import softfloatpy as sf

from mxu.isa import Operation
from mxu.spec.vector import functions
from mxu_hw.vector.datapath import VectorDatapath
from mxu_hw.vector.divider import GUESS_FRACTION_BITS
from mxu_sim.inputs import vector_stimulus
from mxu_sim.tools import verilator
from tests.evidence.blocks import assert_same
from tests.evidence.corners import on_the_core
from tests.evidence.exhaustive import flushed, shown
from tests.support.core_rig import WINDOW, target_of
from tests.support.cores import SMALL
from tests.support.harness import harness_source

ONE = 0x3F80_0000
LEADING_ONE = 1 << 23
PIECE = 1 << 20


def softfloat(operation, a, b):
    def operands(x):
        return map(sf.Float32.from_bytes, flushed(x).astype(">f4").view("V4").tolist())

    if operation is Operation.SQRT:
        results = map(sf.f32_sqrt, operands(a))
    else:
        results = map(sf.f32_div, operands(a), operands(b))
    return flushed(np.frombuffer(b"".join(map(sf.Float32.to_bytes, results)), ">u4").astype("=u4"))


def close_calls(divisors, remainder):
    """For these odd significands b, each a with a × 2ᵏ = b × m + remainder and m of 25 bits.

    An odd remainder makes m odd, which is halfway between two fp32 values. No quotient is closer
    to such a point than those with a remainder of ±1. An even one puts it next to an fp32 value.
    """
    b = inverse = divisors.astype(np.int64)
    for _ in range(4):  # Newton's method for 1 / b modulo 2²⁵, of which three bits start right.
        inverse = inverse * (2 - b * inverse % (1 << 25)) % (1 << 25)
    pairs = []
    for k in 24, 25:
        m = -remainder * inverse % (1 << k) | 1 << 24
        a, rest = np.divmod(b * m + remainder, 1 << k)
        pairs.append(np.stack([a, b])[:, (rest == 0) & (a >> 23 == 1)])
    return (np.hstack(pairs) - LEADING_ONE + ONE).astype(np.uint32)


def quotients(step):
    """Every `step`th of the closest calls; exact quotients; and every kind of value."""
    rng, divisors = np.random.default_rng(0), np.arange(LEADING_ONE + 1, 2 * LEADING_ONE, 2 * step)
    b, whole = rng.integers(1, 1 << 12, (2, PIECE // step)).astype(np.float32)
    anything = vector_stimulus.operands(rng, Operation.DIVIDE, 2 * PIECE // step)
    others = (b * whole, b), anything, *vector_stimulus.corner_rows(Operation.DIVIDE)
    close = [close_calls(divisors, remainder) for remainder in (-1, 1, -2, 2)]
    return np.hstack([*close, *(np.stack(pair).view(np.uint32) for pair in others)])


def radicands(step):
    """Every `step`th significand with an even and an odd exponent, and every bf16."""
    a = np.concatenate(
        [ONE + np.arange(0, 2 * LEADING_ONE, step), np.arange(0, 1 << 16, step) << 16]
    )
    return np.stack([a, a]).astype(np.uint32)


OPERANDS = {Operation.DIVIDE: quotients, Operation.SQRT: radicands}


def test_the_close_calls_are_within_a_millionth_of_an_ulp_of_a_tie():
    a, b = close_calls(np.arange(LEADING_ONE + 1, 2 * LEADING_ONE, 2002), 1).view(np.float32)
    ulps = np.frexp(a.astype(np.float64) / b)[0] * 2**24
    assert len(ulps) > 2000 and np.abs(ulps % 1 - 0.5).max() < 1e-6


def test_every_estimate_is_as_close_as_the_divider_needs():
    """An estimate is a significand, which is below 2, times a curve; cut to 46 places."""
    for first in range(ONE, ONE + 2 * LEADING_ONE, PIECE):
        x = np.arange(first, first + PIECE, dtype=np.uint32).view(np.float32)
        wide = x.astype(np.float64)
        own_significand = 2 * np.frexp(wide)[0]
        for error in (
            2 * (functions.reciprocal(x) - 1 / wide),
            own_significand * (functions.rsqrt(x) - 1 / np.sqrt(wide)),
        ):
            assert np.abs(error).max() + 2.0**-46 < 2.0 ** -(GUESS_FRACTION_BITS + 1)


@pytest.mark.parametrize("operation", list(OPERANDS))
def test_a_sample_on_the_core(rtl, operation):
    target, operands = target_of(rtl(SMALL, 0, WINDOW)), OPERANDS[operation](1021)
    for a, b in np.array_split(operands, 8, axis=1):
        got = on_the_core(target, operation, *np.stack([a, b])[:, None].view(np.float32), "fp32")
        assert_same(got[0], softfloat(operation, a, b), a=a, b=b)


@pytest.mark.long
@pytest.mark.parametrize(
    ("operation", "least"), [(Operation.DIVIDE, 10**7), (Operation.SQRT, 2**24)]
)
def test_every_close_call_and_every_root(operation, least):
    top = VectorDatapath(1)
    sources = {"design.v": verilator.verilog_of(top), "lane.cpp": harness_source("lane.cpp")}
    lane = verilator.build_harness(top.module_name, sources)
    count = 0
    for a, b in shown(np.array_split(OPERANDS[operation](1), 16, axis=1), operation.name.lower()):
        pairs = np.stack([a, b], axis=1).tobytes()
        output = subprocess.check_output([lane, str(operation.value)], input=pairs, timeout=600)
        count += assert_same(np.frombuffer(output, np.uint32), softfloat(operation, a, b), a=a, b=b)
    print(f"{count:,} results agree")
    assert count >= least
