"""The last rungs: the vector unit against the model, and products against their definition."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from mxu import golden, isa
from mxu.runtime.device import Device, open, session_of
from mxu.spec.formats import fp32_bits
from mxu.spec.isa.instructions import Address, Element, Operation
from mxu.spec.isa.registers import PAGE_BYTES
from mxu.spec.memory import Memory
from mxu.tools.selftest.fault import REBUILD, Fault

Steps = dict[str, isa.Vector | isa.Transpose]

_A, _B, _Y = (Address(isa.bank(number)) for number in range(3))


def check_vector(device: Device, full: bool) -> str:
    config = device.config
    # A bank has at least 64 lines, and a line has room for `lanes` values.
    count = config.lanes * (32 if full else max(2, 16 // config.lanes))
    operands = np.random.default_rng(0).normal(0, 4, (2, count)).astype(np.float32)
    operands[1, ::5] = operands[0, ::5]
    every: Steps = {
        x.name.lower(): isa.Vector(y=_Y, a=_A, b=_B, cols=count, operation=x) for x in Operation
    }
    every["transpose"] = isa.Transpose(y=_Y, y_stride=2, a=_A, a_stride=count, rows=2, cols=count)
    version = session_of(device).target.version
    steps = {name: step for name, step in every.items() if step.since <= version}
    with open("model", config, memory=Memory(size=256 * PAGE_BYTES)) as model:
        wrong = np.argwhere(_results(device, steps, operands) != _results(model, steps, operands))
    if len(wrong):
        name, lane = list(steps)[wrong[0, 0]], wrong[0, 1] % config.lanes
        raise Fault(f"the vector unit's {name} is wrong in lane {lane}", REBUILD)
    found = f"{len(steps)} operations on {count} values"
    if lacking := " and ".join(name for name in every if name not in steps):
        found += (
            f"; the core lacks {lacking}, so build the bitstream again for models that use them"
        )
    return found


def check_indexing(device: Device) -> str:
    """`get` picks a row of a table of bytes, a counted loop repeats, and each load widens."""
    table = np.arange(-128, 128).reshape(8, 32).astype(np.int8)
    row, turns = 5, 2
    given, index = device.array(table, "int8"), device.array(np.array([row, turns]))
    results = device.array(np.zeros((1 + turns + 1, 32)), "bfloat16")
    start = Address(2 * given.address)
    program = [
        isa.Begin(version=2),
        isa.Load(scratchpad=_B, memory=Address(index.address), words=4),
        isa.Get(register=1, value=start, index=_B, bound=len(table), stride=32),
        isa.Get(register=2, index=_B._replace(offset=_B.offset + 2), bound=turns + 1),
        isa.Load(scratchpad=_A, memory=Address(0, 1), words=32, element=Element.INT8),
        isa.Loop(count=1, register=2),
        isa.Store(scratchpad=_A, memory=Address(results.address, 3), words=32, wait_load=0),
        isa.Set(register=3, value=Address(32, 3)),
        isa.Next(),
        isa.End(),
    ]
    device.run(isa.encode(program))
    if not np.array_equal(results.numpy(), [table[row]] * (1 + turns) + [0 * table[row]]):
        raise Fault("a row of bytes that an index chose is wrong", REBUILD)
    return "an index and a count from data, and a load of bytes"


def check_products(device: Device, full: bool) -> str:
    config, rng = device.config, np.random.default_rng(0)
    rounds = 12 if full else 3
    for number in range(rounds):
        tiles = rng.integers(1, 8 if full else 3, 3)
        edges = rng.integers(1, 4, 3)
        m, k, n = tiles * (3, config.rows, config.cols) + edges
        a, w, c = (rng.normal(size=shape) for shape in ((m, k), (k, n), (m, n)))
        addend, out_dtype = [(None, "float32"), (c, "float32"), (None, "bfloat16")][number % 3]
        found = device.matmul(a, w, addend, out_dtype=out_dtype)
        expected = golden.matmul(a, w, config, addend, out_dtype=out_dtype)
        if found.tobytes() != expected.tobytes():
            raise Fault(
                f"a {m}x{k}x{n} product is wrong though every PE is right, which points to the "
                "accumulators or the scratchpad",
                REBUILD,
            )
    return f"{rounds} of random shapes, equal to the golden model in every bit"


def _results(device: Device, steps: Steps, operands: NDArray[np.float32]) -> NDArray[np.uint32]:
    """A row for each of `steps`. A reduction changes only the start of its row."""
    count = operands.shape[1]
    given, results = device.array(operands), device.array(np.zeros((len(steps), count)))
    program = [
        isa.Begin(),
        isa.Load(scratchpad=_A, memory=Address(given.address), words=2 * count),
        isa.Load(scratchpad=_B, memory=Address(given.address + 2 * count), words=2 * count),
    ]
    for row, step in enumerate(steps.values()):
        target = Address(results.address + 2 * count * row)
        program += [
            replace(step, wait_load=0, wait_store=0),
            isa.Store(scratchpad=_Y, memory=target, words=2 * count, wait_vector=0),
        ]
    device.run(isa.encode([*program, isa.End()]))
    return fp32_bits(results.numpy())
