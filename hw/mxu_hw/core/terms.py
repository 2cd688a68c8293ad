"""An instruction as a few terms, one a cycle, which are range-checked and then become its job."""

import enum
from typing import Any, NamedTuple

from amaranth import Module, Mux, Value
from amaranth.lib import data

from mxu import Config
from mxu.spec.isa.instructions import (
    BANK_SHIFT,
    BINARY,
    LINK_QUEUES,
    MEMORY_ADDRESS_BITS,
    REDUCTIONS,
    REGISTERS,
    Finish,
    Format,
    Get,
    Instruction,
    Load,
    Loop,
    Matmul,
    Operation,
    Queue,
    Receive,
    Send,
    Set,
    Spread,
    Start,
    Store,
    Transpose,
    Vector,
)
from mxu_hw.arithmetic.integers import quotient
from mxu_hw.core.layouts import among, job, place, view
from mxu_hw.delay import past
from mxu_hw.layout import pack

COUNT_BITS = 16
TERMS = {Queue.LOAD: 4, Queue.MATRIX: 5, Queue.VECTOR: 4, Queue.STORE: 4}
TERMS |= dict.fromkeys(LINK_QUEUES, 3)
"""How many make up a job. A message needs only one, and has the rest for its tickets."""


class Space(enum.Enum):
    UNCHECKED = 0
    MEMORY = 1
    SCRATCHPAD = 2
    ACCUMULATORS = 3


class _MatmulModes(data.Struct):
    start: Start
    finish: Finish


class _VectorModes(data.Struct):
    operation: Operation
    y_format: Format
    a_format: Format
    b_format: Format
    a_spread: Spread
    b_spread: Spread


class Term(data.Struct):
    """A region ends at `offset + register + words + (rows - 1) × stride`.

    `words` is `count`, or 1 if `single`; and twice that if `wide`. `rows` that count `from_zero`
    are not lessened by 1. A term that `extends` adds only its product to the one before.
    `mode` is passed on to the job.
    """

    space: Space
    offset: MEMORY_ADDRESS_BITS
    register: range(REGISTERS)
    count: COUNT_BITS
    single: 1
    wide: 1
    rows: COUNT_BITS
    from_zero: 1
    stride: MEMORY_ADDRESS_BITS
    extends: 1
    mode: _MatmulModes.as_shape().size


class Operand(data.Struct):
    """What a job keeps of a `Term`. `address` is the offset plus the register."""

    address: MEMORY_ADDRESS_BITS
    count: COUNT_BITS
    rows: COUNT_BITS
    stride: MEMORY_ADDRESS_BITS
    mode: _MatmulModes.as_shape().size


class Step(NamedTuple):
    """The fields of a `Term` that are not 0, and a name if the sequencer needs its result."""

    term: dict[str, Any]
    name: str = ""


def steps_of(m: Module, config: Config, bits: Value) -> dict[tuple[type[Instruction], ...], Any]:
    """`regions_of` as wires: the `Step`s of each kind, in the order in which faults are reported.

    They are valid from the cycle after `bits` is.
    """
    t, mm, v, tr = (view(kind, bits) for kind in (Load, Matmul, Vector, Transpose))
    loop, get = view(Loop, bits), view(Get, bits)

    def decoded(name: str, value: Value) -> Value:
        return past(m, name, value)

    def matrix(i: Any, name: str, rows: Value, count: Value, used: Any = 1, **how: Any) -> Step:
        space = Space.MEMORY if name == "memory" else Space.SCRATCHPAD
        sizes = {"count": count, "rows": rows, "stride": i[f"{name}_stride"]}
        return Step({"space": Mux(used, space, 0), **_at(i[name]), **sizes, **how})

    def planes(space: Space, stride: Value) -> Step:
        return Step({"space": space, "rows": t.planes, "stride": stride, "extends": 1})

    def elements(name: str, single: Value, used: Any) -> Step:
        wide = v[f"{name}_format"][0] == Format.FP32
        return matrix(v, name, v.rows, v.cols, used, single=single, wide=wide)

    def source(name: str, used: Any = 1) -> Step:
        spread = v[f"{name}_spread"]
        used = decoded(f"reads_{name}", used & (spread != Spread.IMMEDIATE))
        return elements(name, spread != Spread.FULL, used)

    def modes(layout: Any, i: Any) -> Value:
        return pack(layout, **{name: i[name] for name, _ in layout.as_shape()}).as_value()

    rounded_up = past(m, "rounded_up", mm.n + (config.cols - 1))
    tiles = quotient(rounded_up, config.cols, lambda half, x: past(m, f"tiles_{half}", x))
    tiles = past(m, "tiles", tiles[: len(mm.n)])  # In time for the fifth term.
    sums = {"offset": mm.accumulator, "count": mm.m, "rows": tiles, "stride": mm.m}
    emits = mm.finish != Finish.ACCUMULATOR
    steps: dict[tuple[type[Instruction], ...], Any] = {
        (Set,): [Step(_at(view(Set, bits).value), "value")],
        (Loop,): [Step({"offset": loop.count, "register": loop.register}, "turns")],
        (Get,): [
            Step({"space": Space.SCRATCHPAD, **_at(get.index), "single": 1, "wide": 1}, "index")
        ],
        (Load, Store): [
            matrix(t, "memory", t.rows, t.words, mode=t.element),
            planes(Space.MEMORY, t.memory_plane_stride),
            matrix(t, "scratchpad", t.rows, t.words),
            planes(Space.SCRATCHPAD, t.scratchpad_plane_stride),
        ],
        (Matmul,): [
            matrix(mm, "a", mm.m, mm.k),
            matrix(mm, "w", mm.k, mm.n),
            matrix(mm, "c", mm.m, mm.n, mm.start == Start.INITIAL, wide=1),
            matrix(mm, "y", mm.m, mm.n, emits, wide=mm.finish == Finish.FP32),
            Step({"space": Space.ACCUMULATORS, **sums, "mode": modes(_MatmulModes, mm)}),
        ],
        (Vector,): [
            source("a"),
            elements("y", decoded("reduces", among(v.operation, REDUCTIONS)), 1),
            source("b", among(v.operation, BINARY)),
            Step({"offset": v.immediate, "count": modes(_VectorModes, v)}),
        ],
        (Transpose,): [
            matrix(tr, "a", tr.rows, tr.cols, mode=1),
            matrix(tr, "y", tr.cols, tr.rows),
        ],
    }
    if config.ports:
        i = view(Send, bits)
        steps[Send, Receive] = [matrix(i, "scratchpad", i.rows, i.words, mode=i.port)]
    return steps


def product_steps(bits: Value, index: Value) -> list[Step]:
    """A `get`'s `value + stride × index`, with the index in two pieces."""
    get = view(Get, bits)
    low, high = index[:COUNT_BITS], index[COUNT_BITS:]
    shifted = get.stride.shift_left(COUNT_BITS)[: len(get.stride)]
    return [
        Step({**_at(get.value), "rows": low, "stride": get.stride, "from_zero": 1}),
        Step({"rows": high, "stride": shifted, "from_zero": 1, "extends": 1}, "product"),
    ]


def job_of(queue: Queue, config: Config, operands: list[Any]) -> Any:
    """The job that the terms of `steps_of` make. A `transpose` has zeros for its last two."""

    def matrix(name: str, operand: Any) -> dict[str, Any]:
        return {name: place_of(config, operand.address), f"{name}_stride": operand.stride}

    def modes(layout: Any, bits: Value) -> dict[str, Any]:
        return {name: layout(bits[: layout.as_shape().size])[name] for name, _ in layout.as_shape()}

    if queue is Queue.MATRIX:
        a, w, c, y, sums = operands
        fields = matrix("a", a) | matrix("w", w) | matrix("c", c) | matrix("y", y)
        fields |= {"m": a.rows, "k": a.count, "n": w.count, "accumulator": sums.address}
        fields |= modes(_MatmulModes, sums.mode)
    elif queue is Queue.VECTOR:
        a, y, b, rest = operands
        fields = matrix("a", a) | matrix("y", y) | matrix("b", b) | modes(_VectorModes, rest.count)
        fields |= {"rows": a.rows, "cols": a.count, "transpose": a.mode, "immediate": rest.address}
    elif queue in LINK_QUEUES:
        near = operands[0]
        fields = matrix("scratchpad", near)
        fields |= {"port": near.mode, "words": near.count, "rows": near.rows}
    else:
        far, far_planes, near, near_planes = operands
        fields = matrix("scratchpad", near) | {
            "scratchpad_plane_stride": near_planes.stride,
            "memory": far.address,
            "memory_stride": far.stride,
            "memory_plane_stride": far_planes.stride,
            "words": far.count,
            "rows": far.rows,
            "planes": far_planes.rows,
        }
        if queue is Queue.LOAD:
            fields["element"] = far.mode
    return pack(job(queue, config), **fields)


def place_of(config: Config, address: Value) -> Any:
    return pack(place(config), offset=address, bank=address[BANK_SHIFT:])


def _at(address: Any) -> dict[str, Any]:
    return {"offset": address.offset, "register": address.register}
