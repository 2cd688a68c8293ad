"""What every device offers, and how one is found by name."""

import math
import os
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from importlib import metadata
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from mxu.files import as_path, check_apart, check_writable, writing
from mxu.ir.tensor import DType, Tensor
from mxu.runtime import calls
from mxu.runtime.array import Array, Given, empty, fill, require_own
from mxu.runtime.loader import compiled
from mxu.runtime.session import Session
from mxu.runtime.stats import Stats
from mxu.runtime.target import Target
from mxu.runtime.timeline import TracedRun, as_trace
from mxu.spec.config import Config, require_config, shown
from mxu.spec.formats import BFLOAT16, BYTES, FP32
from mxu.spec.isa.instructions import INSTRUCTION_BYTES
from mxu.spec.isa.verifier import verify
from mxu.spec.memory import Memory
from mxu.spec.operands import broadcasts, dtype_among, is_bf16, product_shapes, real_array
from mxu.spec.precision import passes_of
from mxu.spec.protocol import Identity
from mxu.support.errors import InputError


class Device:
    """A core and its memory. Get one from `mxu.open`. Every device gives the same bits.

    Operands may be numpy arrays, or `Array` objects of this device. The result is an `Array` if any
    operand is one, and otherwise a numpy array. Close the device when done, or use it in a `with`
    statement. It serves one call at a time, so threads that share it take turns.
    """

    def __init__(self, target: Target) -> None:
        self._session = Session(target)

    @property
    def config(self) -> Config:
        """The parameters of its core."""
        return self._session.config

    @property
    def memory(self) -> Memory:
        """The bandwidth, latency and size of its memory."""
        return self._session.memory

    @property
    def identity(self) -> Identity | None:
        """A board's name, build and clock rate. None for the devices `rtl` and `model`."""
        return self._session.target.identity

    @property
    def stats(self) -> Stats:
        """What the last finished call cost. All the calls in an `overlap` count as one."""
        return self._session.stats

    def array(self, x: ArrayLike, dtype: DTypeLike | None = None) -> Array:
        """Send `x` to the device's memory, where it stays for later calls.

        Args:
            x: Real numbers, in anything that `numpy.asarray` takes.
            dtype: "float32" or "bfloat16", to which `x` is rounded; or "int8" or "uint8", which
                take one byte a number and must hold it exactly. Left out, it is float32, unless
                `x` is bfloat16.

        Raises:
            InputError: The memory has no room, or `dtype` cannot hold `x`.
        """
        values = real_array(x, "the array")
        usual = BFLOAT16 if values.dtype == BFLOAT16 else FP32
        held = usual if dtype is None else dtype_among(dtype, (FP32, BFLOAT16, *BYTES), "dtype")
        with self._session.turn(payer="nobody"):
            return fill(empty(self._session, values.shape, held, "the array"), values)

    def matmul(
        self,
        a: ArrayLike,
        w: ArrayLike,
        c: ArrayLike | None = None,
        *,
        out_dtype: DTypeLike = "float32",
        precision: str = "default",
    ) -> Any:
        """Y = A·W (+ C), equal in every bit to `mxu.golden.matmul`.

        The sizes need not suit the array. Vectors and batches behave as in `numpy.matmul`.

        Args:
            a: The activations, M × K. They are rounded to bf16.
            w: The weights, K × N, likewise.
            c: A bias or a matrix to add, which broadcasts to M × N and is rounded to fp32.
            out_dtype: "float32" or "bfloat16".
            precision: "high" and "highest" round A and W only to fp32, split them into bf16 terms,
                and take 3 and 6 passes.
        """
        bf16 = is_bf16(out_dtype)
        rounded = () if passes_of(precision) else ("A", "W")
        given = self._checked(A=a, W=w, C=c)
        shapes = product_shapes(*(x.shape for x in given.values()))
        return self._apply(calls.matmul, given, bf16, shapes, precision, rounded=rounded)

    def softmax(self, x: ArrayLike, *, out_dtype: DTypeLike = "float32") -> Any:
        """exp(x) ÷ Σ exp(x) along the last axis, computed in fp32 by the vector unit."""
        return self._apply(calls.softmax, self._rows(x), is_bf16(out_dtype))

    def layer_norm(
        self,
        x: ArrayLike,
        scale: ArrayLike = 1,
        bias: ArrayLike = 0,
        *,
        epsilon: float = 1e-5,
        out_dtype: DTypeLike = "float32",
    ) -> Any:
        """(x - mean) ÷ √(variance + `epsilon`) × `scale` + `bias`, along the last axis.

        `scale` and `bias` broadcast to `x`.
        """
        if not isinstance(epsilon, Real) or not 0 <= epsilon < math.inf:
            raise InputError(f"epsilon must be a number, 0 or more, not {shown(epsilon)}")
        given = self._rows(x) | self._checked(scale=scale, bias=bias)
        for name in "scale", "bias":
            broadcasts(name, given[name].shape, given["x"].shape)
        return self._apply(calls.layer_norm, given, is_bf16(out_dtype), float(epsilon))

    def gelu(self, x: ArrayLike, *, out_dtype: DTypeLike = "float32") -> Any:
        """x Φ(x) for each element, where Φ is the cumulative normal distribution."""
        return self._apply(calls.gelu, self._checked(x=x), is_bf16(out_dtype))

    def run(self, code: bytes, *, check: bool = True, max_cycles: int | None = None) -> None:
        """Run a program of your own. It may address all of memory; see `Array.address`.

        Args:
            code: From `mxu.isa.assemble` or `mxu.isa.encode`.
            check: First refuse a program that `mxu.isa.verify` finds unsound.
            max_cycles: Abort the program if it runs for longer.

        Raises:
            mxu.isa.Halted: It faulted, or was aborted.
        """
        if not isinstance(code, bytes | bytearray) or not code or len(code) % INSTRUCTION_BYTES:
            raise InputError(
                f"a program is a whole number of {INSTRUCTION_BYTES}-byte instructions"
            )
        if max_cycles is not None and (not isinstance(max_cycles, Integral) or max_cycles < 1):
            raise InputError(f"max_cycles must be a whole number above 0, not {shown(max_cycles)}")
        if check:
            verify(bytes(code), self.config, self.memory.words)
        with self._session.call():
            try:
                # The blank instruction halts a program that lacks its `end`.
                self._session.execute(bytes(code) + bytes(INSTRUCTION_BYTES), max_cycles)
            finally:
                self._session.forget_programs()

    def overlap(self) -> AbstractContextManager[None]:
        """In this `with` block a call only starts its run, so the next one's inputs can travel.

        The next run waits for it, and so does reading one of its results, and the block's end. The
        first of those raises any error of the run, whose results then raise whenever they are used.
        """
        return self._session.overlap()

    def timeline(self, path: str | os.PathLike[str]) -> AbstractContextManager[None]:
        """Record when each instruction runs, in the calls made in this `with` block.

        The file is written at the block's end. It is a trace in the JSON that Perfetto opens.
        """
        return writing_timeline(path, [self])

    def close(self) -> None:
        """Free the device, and with it its arrays. Closing it again does nothing."""
        self._session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _checked(self, **operands: ArrayLike | None) -> dict[str, Given]:
        given: dict[str, Given] = {}
        for name, x in operands.items():
            if isinstance(x, Array):
                require_own(self._session, x, name)
                given[name] = x
            elif x is not None or name != "C":
                given[name] = real_array(x, name)
        return given

    def _rows(self, x: ArrayLike) -> dict[str, Given]:
        given = self._checked(x=x)
        if not given["x"].ndim:
            raise InputError("x must have at least one axis")
        return given

    def _apply(
        self,
        function: Callable[..., Tensor],
        given: dict[str, Given],
        *static: Hashable,
        rounded: Collection[str] = (),
    ) -> Any:
        """Operands that are to be `rounded` travel as bf16. Sending is slow, so it comes last."""
        with (session := self._session).call():
            arrays = {
                name: empty(session, x.shape, _dtype_to_send(x.dtype, name in rounded), name)
                for name, x in given.items()
                if not isinstance(x, Array)
            }
            operands = [x if isinstance(x, Array) else arrays[name] for name, x in given.items()]
            program = compiled(session, function, operands, *static)
            for name, array in arrays.items():
                fill(array, np.asarray(given[name]))
            (y,) = program(operands)
            return y.numpy() if len(arrays) == len(given) else y


def _dtype_to_send(dtype: DType, rounded: bool) -> DType:
    if dtype in (BFLOAT16, *BYTES):
        return dtype
    return BFLOAT16 if rounded else FP32


def session_of(device: Device) -> Session:
    if not isinstance(device, Device):
        raise InputError(f"device must come from mxu.open, and not be a {type(device).__name__}")
    return device._session


@contextmanager
def recording(device: Device) -> Iterator[list[TracedRun]]:
    """Trace every program that the device runs meanwhile."""
    runs: list[TracedRun] = []
    session = session_of(device)
    session.recorders.append(runs)
    try:
        yield runs
    finally:
        session.recorders = [other for other in session.recorders if other is not runs]


@contextmanager
def writing_timeline(path: str | os.PathLike[str], cores: Sequence[Device]) -> Iterator[None]:
    """Trace the cores meanwhile, and then write the trace, but never over a model of theirs."""

    def check_is_no_model() -> None:
        for core in cores:
            check_apart([target], session_of(core).model_files)

    check_writable(target := as_path(path))
    check_is_no_model()
    with ExitStack() as stack:
        runs = [stack.enter_context(recording(core)) for core in cores]
        yield
    check_is_no_model()  # One may have been read meanwhile.
    with writing(target) as file:
        file.write(as_trace(runs, cores[0].config))


def open(name: str, config: Config | None = None, *, memory: Memory | None = None) -> Device:
    """Open the device called `name`, as in `mxu.open("model", mxu.Config(16, 16))`.

    =============== ===========================================================================
    `name`          The device
    =============== ===========================================================================
    "model"         Software that gives the hardware's bits, and predicts its cycles
    "model:BOARD"   The same with a board's core, memory, clock and link: "model:ulx3s-85f"
    "rtl"           The generated Verilog, which Verilator compiles once for each `config`
    "serial:PORT"   A board on a serial port
    "udp:HOST"      A board on Ethernet
    =============== ===========================================================================

    Args:
        config: The core. Left out, it is `Config()`, or the board's own. A real one must match it.
        memory: What a simulated or modelled core has on its bus.

    Raises:
        ConfigError: The device cannot have this `config` or `memory`.
        ToolError: Verilator is missing or failed, or the board does not answer.
    """
    return Device(open_target(name, config, memory))


def open_target(name: str, config: Config | None, memory: Memory | None) -> Target:
    if config is not None:
        require_config(config)
    target: Target = find_device(name).load()(name.partition(":")[2], config, memory)
    return target


def find_device(name: str) -> metadata.EntryPoint:
    """Devices register as entry points, so that this package imports none of their tools."""
    known = {entry.name: entry for entry in metadata.entry_points(group="mxu.devices")}
    if not isinstance(name, str) or name.partition(":")[0] not in known:
        raise InputError(f"no device is called {shown(name)}; there is: {', '.join(sorted(known))}")
    return known[name.partition(":")[0]]
