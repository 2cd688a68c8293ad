"""What each instruction does to the scratchpad, the accumulators and memory."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mxu.devices.model.kernel import VectorKernel, accumulate
from mxu.devices.model.rows import index_of, operands_of, row_of
from mxu.spec import vector
from mxu.spec.config import BANKS, Config, bank_words
from mxu.spec.formats import BFLOAT16, Floats, bf16_bits, from_bf16_bits, to_bf16
from mxu.spec.isa.instructions import (
    BINARY,
    Element,
    Finish,
    Format,
    Load,
    Matmul,
    Operation,
    Spread,
    Start,
    Transfer,
    Transpose,
    Vector,
)
from mxu.spec.isa.regions import Region, accumulator_rows
from mxu.spec.isa.walk import Step

Action = Callable[[NDArray[np.uint16]], None]
"""Takes the window."""

_WORD, _FP32 = np.dtype("<u2"), np.dtype("<f4")
_WIDENED = {  # The word for each byte.
    element: bf16_bits(np.arange(256, dtype=np.uint8).view(dtype).astype(np.float32))
    for element, dtype in {Element.INT8: np.int8, Element.UINT8: np.uint8}.items()
}


class Machine:
    """The state that outlasts a program. Steps take effect whole, one after another.

    That is what the hardware computes for any program that passes `verify`.

    Attributes:
        scratchpad: The words, indexed [bank, word].
        accumulators: The totals, indexed [row, lane].
    """

    def __init__(self, config: Config, kernel: VectorKernel | None = None) -> None:
        """Without a `kernel`, vector instructions always run as `spec.vector` defines them."""
        self.config, self._kernel = config, kernel
        self.scratchpad = np.zeros((BANKS, bank_words(config)), _WORD)
        self.accumulators = np.zeros((config.accumulator_depth, config.cols), np.float32)

    def execute(self, step: Step, window: NDArray[np.uint16]) -> None:
        """Perform one step of `walk`. `window` is flat and contiguous."""
        if step.regions:
            self.action(step)(window)

    def number_at(self, address: int) -> float:
        """The fp32 number at an address of the scratchpad. Give this to `walk`, for `get`."""
        return float(self._matrix(Region(False, False, address, Format.FP32.words), _FP32).item())

    def words(self, region: Region) -> NDArray[np.uint16]:
        """A view of what a message reads or writes."""
        return self._matrix(region)

    def action(self, step: Step) -> Action:
        """What a queued step does, worked out once so that doing it again costs little."""
        _, instruction, regions = step
        if isinstance(instruction, Vector):
            return self._vector(instruction, regions)
        if isinstance(instruction, Matmul):
            return self._matmul(instruction, regions)
        if isinstance(instruction, Transfer):
            local = regions["scratchpad"]
            planes = _planes(local, self.scratchpad, self._index(local.start))
            if isinstance(instruction, Load) and instruction.element in _WIDENED:
                return partial(_widen, planes, regions["memory"], _WIDENED[instruction.element])
            return partial(_transfer, planes, regions["memory"])
        assert isinstance(instruction, Transpose)
        y, transposed = self._matrix(regions["y"]), self._matrix(regions["a"]).T
        return lambda _: np.copyto(y, transposed)

    def batch(self, steps: Sequence[Step]) -> Action:
        """As `action`, for many steps. It is much quicker, once its code has been loaded."""
        from mxu.devices.model import interpreter

        words, fused = self.scratchpad.shape[1], self.config.arithmetic == "fused"
        table = np.array([row_of(step, words) for step in steps], np.int64)
        state = self.scratchpad.ravel(), self.accumulators, self.config.rows, fused
        return partial(interpreter.run, table, *state)

    def _matmul(self, i: Matmul, regions: dict[str, Region]) -> Action:
        rows, cols = accumulator_rows(i, self.config), self.config.cols
        # Indexed [row of the product, tile, lane].
        held = self.accumulators[rows.start : rows.stop].reshape(-1, i.m, cols).swapaxes(0, 1)
        a, w = self._matrix(regions["a"]), self._matrix(regions["w"])
        c = self._matrix(regions["c"], _FP32) if i.start is Start.INITIAL else -0.0
        y = None
        if i.finish is not Finish.ACCUMULATOR:
            y = self._matrix(regions["y"], _FP32 if i.finish is Finish.FP32 else BFLOAT16)
        continues, (whole, rest) = i.start is Start.ACCUMULATOR, divmod(i.n, cols)

        def multiply(_: object) -> None:
            totals = np.empty((i.m, i.n), np.float32)
            totals[:] = held.reshape(i.m, -1)[:, : i.n] if continues else c
            accumulate(a, w, totals, self.config)
            if y is not None:
                y[:] = totals  # They are flushed already, so the cast to bf16 is the core's.
            else:
                held[:, :whole] = totals[:, : whole * cols].reshape(i.m, whole, cols)
                if rest:
                    held[:, whole, :rest] = totals[:, -rest:]

        return multiply

    def _vector(self, i: Vector, regions: dict[str, Region]) -> Action:
        operands = operands_of(i, regions, self.scratchpad.shape[1])
        arguments = self.scratchpad.ravel(), np.array(operands), i.operation.value, i.rows, i.cols
        kernel = self._kernel

        def calculate(_: object) -> None:
            if kernel and kernel.apply:
                kernel.apply(*arguments)
                return
            self._plain_vector(i, regions)
            if kernel:
                kernel.count(i.rows * i.cols)

        return calculate

    def _plain_vector(self, i: Vector, regions: dict[str, Region]) -> None:
        def operand(name: str, number: Format, spread: Spread) -> Floats:
            if spread is Spread.IMMEDIATE:
                values = np.array(i.immediate, np.uint32).view(np.float32)
            elif number is Format.BF16:
                values = from_bf16_bits(self._matrix(regions[name]))
            else:
                values = self._matrix(regions[name], _FP32)
            spread_out = np.empty((i.rows, i.cols), np.float32)
            spread_out[:] = values
            return spread_out

        a = operand("a", i.a_format, i.a_spread)
        b = operand("b", i.b_format, i.b_spread) if i.operation in BINARY else None
        result: NDArray[Any] = vector.apply(i.operation, a, b)
        if i.y_format is Format.BF16:
            y, result = self._matrix(regions["y"]), bf16_bits(to_bf16(result))
        else:
            y = self._matrix(regions["y"], _FP32)
        if i.operation is Operation.SELECT and b is not None:
            np.copyto(y, result, where=vector.selected(b))
        else:
            y[:] = result

    def _matrix(self, region: Region, dtype: np.dtype[Any] = _WORD) -> NDArray[Any]:
        """A view of a region of the scratchpad that has one plane."""
        shape = region.rows, 2 * region.words // dtype.itemsize
        strides = 2 * region.stride, dtype.itemsize
        return np.ndarray(shape, dtype, self.scratchpad, 2 * self._index(region.start), strides)

    def _index(self, address: int) -> int:
        return index_of(address, self.scratchpad.shape[1])


def _transfer(local: NDArray[np.uint16], memory: Region, window: NDArray[np.uint16]) -> None:
    if memory.written:
        _planes(memory, window, memory.start)[:] = local
    else:
        local[:] = _planes(memory, window, memory.start)


def _widen(
    local: NDArray[np.uint16],
    memory: Region,
    widened: NDArray[np.uint16],
    window: NDArray[np.uint16],
) -> None:
    strides = memory.plane_stride, memory.stride, 1
    local[:] = widened[np.ndarray(local.shape, np.uint8, window, memory.start, strides)]


def _planes(region: Region, words: NDArray[np.uint16], first: int) -> NDArray[np.uint16]:
    shape = region.planes, region.rows, region.words
    strides = 2 * region.plane_stride, 2 * region.stride, 2
    return np.ndarray(shape, _WORD, words, 2 * first, strides)
