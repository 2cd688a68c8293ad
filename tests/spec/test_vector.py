"""The vector model against references that share no code with it."""

from collections import Counter

import numpy as np
import pytest
import softfloatpy as sf

from mxu import InputError, golden
from mxu.spec.isa.instructions import REDUCTIONS, Operation
from mxu.spec.vector import apply, selected
from mxu.support.steps import require_each
from mxu_sim.inputs import vector_stimulus
from tests.support import oracles
from tests.support.oracles import INF, NAN, SIGN
from tests.support.paths import ROOT
from tests.support.vector_errors import BOUNDS, REFERENCES, errors, sweep
from tests.support.vector_oracles import bits, flushed, row_sum

ONE = 0x3F80_0000


def floats(*patterns):
    return np.array([patterns], np.uint32).view(np.float32)


def soft(x):
    return sf.Float32.from_bytes(x.to_bytes(4))


def rounded(function):
    return lambda x, y: oracles.flush(int.from_bytes(function(soft(x), soft(y)).to_bytes()))


def truth(function):
    return lambda x, y: ONE * function(soft(x), soft(y))


def extreme(choose, *values):
    """IEEE 754's minimum or maximum."""
    return NAN if NAN in values else choose(values, key=lambda x: -x + SIGN - 1 if x & SIGN else x)


ELEMENTWISE = {
    Operation.COPY: lambda x, y: x,
    Operation.SELECT: lambda x, y: x,
    Operation.ADD: rounded(sf.f32_add),
    Operation.SUBTRACT: rounded(sf.f32_sub),
    Operation.MULTIPLY: rounded(sf.f32_mul),
    Operation.DIVIDE: rounded(sf.f32_div),
    Operation.SQRT: rounded(lambda x, y: sf.f32_sqrt(x)),
    Operation.MIN: lambda x, y: extreme(min, x, y),
    Operation.MAX: lambda x, y: extreme(max, x, y),
    Operation.LESS: truth(sf.f32_lt),
    Operation.LESS_EQUAL: truth(sf.f32_le),
    Operation.EQUAL: truth(sf.f32_eq),
}


def rows_for(operation, count, longest):
    random = vector_stimulus.rows(np.random.default_rng(1), operation, count, longest)
    return random + vector_stimulus.corner_rows(operation)


def test_every_operation_has_a_reference():
    checked = {*ELEMENTWISE, *BOUNDS, *REDUCTIONS}
    require_each(Operation, checked, "give it a reference in tests/spec/test_vector.py")


def test_the_manual_has_every_operation():
    page = (ROOT / "docs/reference/vector.md").read_text()
    named = [operation for operation in Operation if f"`{operation.name.lower()}`" in page]
    require_each(Operation, named, "give it a row in docs/reference/vector.md")


@pytest.mark.parametrize("operation", ELEMENTWISE)
def test_exact_operations_match_softfloat(operation):
    for a, b in rows_for(operation, 10_000, 2000):
        expected = list(map(ELEMENTWISE[operation], flushed(a), flushed(b)))
        assert bits(apply(operation, a[None], b[None])) == expected


def test_select_writes_wherever_b_is_not_zero_once_flushed():
    b = floats(0, SIGN, 1, SIGN | 0x7F_FFFF, 0x80_0000, SIGN | ONE, INF, INF + 1)
    assert selected(b).tolist() == [[False] * 4 + [True] * 4]


def test_reductions_match_exact_rationals():
    seen = Counter()
    for a, _ in rows_for(Operation.ROW_SUM, 6000, 12):
        assert bits(apply(Operation.ROW_SUM, a[None], None)) == [row_sum(flushed(a), seen)]
        assert bits(apply(Operation.ROW_MAX, a[None], None)) == [extreme(max, *flushed(a))]
    assert min(seen[corner] for corner in ("tie", "overflow", "flush")) > 0


def test_each_row_of_a_large_strided_matrix_is_reduced_alone():
    a = np.random.default_rng(2).integers(-1000, 1000, (100, 700)).astype(np.float32).T
    exact = a.astype(np.int64)
    assert np.array_equal(apply(Operation.ROW_SUM, a, None), exact.sum(axis=1, keepdims=True))
    assert np.array_equal(apply(Operation.ROW_MAX, a, None), exact.max(axis=1, keepdims=True))


def test_the_golden_model_takes_any_real_operands():
    assert golden.vector(Operation.DIVIDE, [183, 91.5], 61).tolist() == [3, 1.5]
    assert golden.vector(Operation.ROW_SUM, np.ones((2, 1, 5))).tolist() == [[[5]], [[5]]]
    for bad in ("sqrt", 4), (Operation.DIVIDE, 1), (Operation.ADD, [1, 2], [1, 2, 3]):
        with pytest.raises(InputError):
            golden.vector(*bad)


def test_a_binary_operation_needs_a_matching_b():
    for b in None, floats(0, 0):
        with pytest.raises(ValueError, match="second operand"):
            apply(Operation.ADD, floats(0), b)


@pytest.mark.parametrize("function", BOUNDS)
def test_functions_keep_their_bounds_on_a_sample(function):
    rng = np.random.default_rng(3)
    raw = rng.integers(1 << 32, size=200_000, dtype=np.uint32).view(np.float32)
    for x in raw, vector_stimulus.operands(rng, function, 200_000)[0], *sweep(function, 1021):
        assert errors(function, x).max() <= BOUNDS[function]


@pytest.mark.long
@pytest.mark.parametrize("function", BOUNDS)
def test_functions_keep_their_bounds_everywhere(function):
    assert max(errors(function, x).max() for x in sweep(function)) <= BOUNDS[function]


@pytest.mark.parametrize(
    ("x", "exp", "log", "reciprocal", "rsqrt"),
    [
        (0, ONE, SIGN | INF, INF, INF),
        (SIGN, ONE, SIGN | INF, SIGN | INF, SIGN | INF),
        (0x7F_FFFF, ONE, SIGN | INF, INF, INF),
        (SIGN | 1, ONE, SIGN | INF, SIGN | INF, SIGN | INF),
        (INF, INF, INF, 0, 0),
        (SIGN | INF, 0, NAN, SIGN, NAN),
        (SIGN | INF - 1, 0, NAN, SIGN, NAN),
        (SIGN | INF + 1, NAN, NAN, NAN, NAN),
    ],
)
def test_special_arguments(x, exp, log, reciprocal, rsqrt):
    got = [bits(apply(function, floats(x), None))[0] for function in REFERENCES]
    assert got == [exp, log, reciprocal, rsqrt]


def test_results_that_must_be_exact():
    twos = np.ldexp(np.float32(1), np.arange(-126, 127))[None]
    assert bits(apply(Operation.RECIPROCAL, -twos, None)) == bits(-twos[:, ::-1])
    assert bits(apply(Operation.RSQRT, twos[:, ::2], None)) == bits(twos[:, 63:190][:, ::-1])
    assert bits(apply(Operation.LOG, floats(ONE), None)) == [0]


def test_exp_overflows_and_flushes_where_the_true_value_does():
    steps = np.arange(-50, 50)
    for edge in np.log(2.0**128), np.log(2.0**-126):
        x = floats(*(np.float32(edge).view(np.uint32) + steps))
        y, true = apply(Operation.EXP, x, None), np.exp(x.astype(np.float64))
        assert np.array_equal(y == np.inf, true >= 2.0**128)
        assert np.array_equal(y == 0, true < 2.0**-126)
