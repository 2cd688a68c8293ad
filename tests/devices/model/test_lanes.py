"""The compiled vector kernel against `spec.vector`, in every bit."""

import itertools

import numpy as np
import pytest

from mxu import Config
from mxu.devices.model.kernel import VectorKernel
from mxu.devices.model.machine import Machine
from mxu.devices.model.operand import Operand
from mxu.spec.isa.encoding import encode
from mxu.spec.isa.instructions import (
    BINARY,
    REDUCTIONS,
    Address,
    End,
    Format,
    Operation,
    Spread,
    Vector,
    bank,
)
from mxu.spec.isa.walk import walk
from mxu_sim.inputs import vector_stimulus
from mxu_sim.random_programs.programs import random_memory, random_program

CONFIG = Config(4, 3, scratchpad_kib=1024)
PLACES = {name: Address(bank(n) + 1) for n, name in enumerate("aby")}
MOST = 60_000


@pytest.fixture
def machines():
    kernel = VectorKernel()
    kernel.load()
    return Machine(CONFIG), Machine(CONFIG, kernel)


def compare(machines, operation, a, b, **fields):
    instruction = Vector(**PLACES, **{"cols": len(a), "operation": operation} | fields)
    step, _ = walk(encode([instruction, End()]), CONFIG, 0)
    for machine in machines:
        for number, values in enumerate((a, b)):
            machine.scratchpad[number, 1:][: 2 * len(a)] = np.array(values).view(np.uint16)
        machine.execute(step, None)
    plain, compiled = (machine.scratchpad[2] for machine in machines)
    assert np.array_equal(compiled, plain), instruction


@pytest.mark.parametrize("y_format", Format)
@pytest.mark.parametrize("operation", Operation)
def test_every_operation(machines, operation, y_format):
    rng = np.random.default_rng(operation.value)
    rows = [*vector_stimulus.corner_rows(operation), vector_stimulus.operands(rng, operation, MOST)]
    if operation in REDUCTIONS:
        rows += vector_stimulus.rows(rng, operation, 4000, 40)
    for a, b in rows:
        compare(machines, operation, a, b, y_format=y_format)


@pytest.mark.parametrize("operation", [Operation.SUBTRACT, Operation.SELECT, Operation.ROW_SUM])
def test_every_form_of_operand(machines, operation):
    rng = np.random.default_rng(0)
    names = "y_format", "a_format", "b_format", "a_spread", "b_spread", "cols", "b_stride"
    for form in itertools.product(Format, Format, Format, Spread, Spread, (1, 19), (0, 41)):
        a, b = vector_stimulus.operands(rng, operation, 100)
        shape = {"rows": 3, "a_stride": 39, "y_stride": 43, "immediate": int(rng.integers(1 << 32))}
        compare(machines, operation, a, b, **shape, **dict(zip(names, form, strict=True)))


def test_an_operation_with_no_case_is_no_copy():
    kernel = VectorKernel()
    kernel.load()
    operands = np.array([Operand(0, 0, 1, 2, 0)] * 2, np.int64)
    with pytest.raises(NotImplementedError, match="give it a case in _calculate"):
        kernel.apply(np.zeros(2, np.uint16), operands, len(Operation), 1, 1)


@pytest.mark.parametrize("seed", range(10))
def test_random_programs(machines, seed):
    rng = np.random.default_rng(seed)
    code, before = random_program(rng, CONFIG, 8192, size=30), random_memory(rng, 8192)
    windows = before.copy(), before.copy()
    for step in walk(code, CONFIG, len(before), machines[0].number_at):
        for machine, window in zip(machines, windows, strict=True):
            machine.execute(step, window)
    np.testing.assert_array_equal(*windows)


@pytest.mark.long
@pytest.mark.parametrize("operation", [x for x in Operation if x not in BINARY | REDUCTIONS])
def test_one_in_101_of_all_arguments(machines, operation):
    for first in range(0, 1 << 32, 101 * MOST):
        a = np.arange(first, first + 101 * MOST, 101).astype(np.uint32).view(np.float32)
        compare(machines, operation, a, a)
