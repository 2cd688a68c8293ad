"""Which words an instruction reads and writes."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from mxu.spec.config import Config
from mxu.spec.isa.instructions import (
    BINARY,
    MEMORY_ADDRESS_BITS,
    REDUCTIONS,
    SCRATCHPAD_ADDRESS_BITS,
    Address,
    Element,
    Finish,
    Format,
    Get,
    Load,
    Matmul,
    Message,
    Queued,
    Receive,
    Spread,
    Start,
    Transfer,
    Transpose,
    Vector,
)
from mxu.support.integers import ceil_div


class Region(NamedTuple):
    """`planes` × `rows` runs of `words` consecutive words, in memory or in the scratchpad.

    If it is `in_bytes`, its start, its end, its strides and `words` all count bytes.
    """

    in_memory: bool
    written: bool
    start: int
    words: int
    rows: int = 1
    stride: int = 0
    planes: int = 1
    plane_stride: int = 0
    in_bytes: bool = False

    @property
    def end(self) -> int:
        """One past the last word."""
        last_row = (self.rows - 1) * self.stride + (self.planes - 1) * self.plane_stride
        return self.start + last_row + self.words

    @property
    def end_word(self) -> int:
        """`end` in words, whatever it counts."""
        return ceil_div(self.end, 2) if self.in_bytes else self.end

    def as_bytes(self) -> "Region":
        if self.in_bytes:
            return self
        lengths = "start", "words", "stride", "plane_stride"
        return self._replace(in_bytes=True, **{name: 2 * getattr(self, name) for name in lengths})


def hull(run: Region, axes: Iterable[tuple[int, int]]) -> Region:
    """The words of `run`, repeated along each (count, stride). Two strides stay exact."""
    words, kept = run.words, list[tuple[int, int]]()
    for stride, count in sorted((stride, count) for count, stride in axes if count > 1):
        if not kept and stride <= words:
            words += (count - 1) * stride
        elif kept and stride == kept[-1][0] * kept[-1][1]:
            kept[-1] = kept[-1][0] * count, kept[-1][1]
        else:
            kept.append((count, stride))
    words += sum((count - 1) * stride for count, stride in kept[:-2])
    rows, planes, *_ = [*kept[-2:], (1, 0), (1, 0)]
    return Region(run.in_memory, run.written, run.start, words, *rows, *planes, run.in_bytes)


def index_region(i: Get, registers: Sequence[int]) -> Region:
    start = (i.index.offset + registers[i.index.register]) % (1 << SCRATCHPAD_ADDRESS_BITS)
    return Region(False, False, start, Format.FP32.words)


def regions_of(i: Queued, registers: Sequence[int]) -> dict[str, Region]:
    """The operands that are in use, by the name of their address field."""

    def at(address: Address, bits: int) -> int:
        return (address.offset + registers[address.register]) % (1 << bits)

    def matrix(name: str, rows: int, words: int) -> dict[str, Region]:
        start = at(getattr(i, name), SCRATCHPAD_ADDRESS_BITS)
        return {name: Region(False, name == "y", start, words, rows, getattr(i, f"{name}_stride"))}

    if isinstance(i, Transfer):
        loads = isinstance(i, Load)
        in_bytes = isinstance(i, Load) and i.element is not Element.WORD
        memory = at(i.memory, MEMORY_ADDRESS_BITS), i.words, i.rows, i.memory_stride
        local = at(i.scratchpad, SCRATCHPAD_ADDRESS_BITS), i.words, i.rows, i.scratchpad_stride
        return {
            "memory": Region(True, not loads, *memory, i.planes, i.memory_plane_stride, in_bytes),
            "scratchpad": Region(False, loads, *local, i.planes, i.scratchpad_plane_stride),
        }
    if isinstance(i, Message):
        local = at(i.scratchpad, SCRATCHPAD_ADDRESS_BITS), i.words, i.rows, i.scratchpad_stride
        return {"scratchpad": Region(False, isinstance(i, Receive), *local)}
    if isinstance(i, Transpose):
        return matrix("a", i.rows, i.cols) | matrix("y", i.cols, i.rows)
    if isinstance(i, Matmul):
        found = matrix("a", i.m, i.k) | matrix("w", i.k, i.n)
        if i.start is Start.INITIAL:
            found |= matrix("c", i.m, 2 * i.n)
        if i.finish is not Finish.ACCUMULATOR:
            found |= matrix("y", i.m, 2 * i.n if i.finish is Finish.FP32 else i.n)
        return found

    assert isinstance(i, Vector)
    found = {}
    sources = [("a", i.a_format, i.a_spread)]
    if i.operation in BINARY:
        sources.append(("b", i.b_format, i.b_spread))
    for name, number, spread in sources:
        if spread is not Spread.IMMEDIATE:
            found |= matrix(name, i.rows, number.words * (i.cols if spread is Spread.FULL else 1))
    cols = 1 if i.operation in REDUCTIONS else i.cols
    return found | matrix("y", i.rows, i.y_format.words * cols)


def accumulator_rows(i: Matmul, config: Config) -> range:
    """Element (r, c) of the product is in lane c % cols of row number (c // cols) × m + r here.

    Unless `finish` is `accumulator`, the instruction leaves undefined values in these rows.
    """
    return range(i.accumulator, i.accumulator + i.m * ceil_div(i.n, config.cols))
