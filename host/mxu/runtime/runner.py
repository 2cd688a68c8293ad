"""Running an `Executable`, stage by stage."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any
from weakref import WeakSet

import numpy as np
from numpy.typing import NDArray

from mxu.compiler.program import Program
from mxu.compiler.stages import DeviceStage, Executable, View
from mxu.files.messages import quote
from mxu.ir.scopes import BadIndex
from mxu.ir.tensor import DType, viewed
from mxu.runtime.array import Array, Given, empty, fill, is_row_major, require_own
from mxu.runtime.calls import converted
from mxu.runtime.heap import Allocation
from mxu.runtime.loader import compiled, run, send_weights
from mxu.runtime.session import Session
from mxu.spec.formats import BFLOAT16, BYTES, FP32
from mxu.spec.isa.encoding import encode, instruction_at
from mxu.spec.isa.instructions import (
    Address,
    Begin,
    End,
    Format,
    Get,
    Loop,
    Store,
)
from mxu.spec.isa.registers import Cause
from mxu.spec.isa.walk import Halted
from mxu.support.errors import InputError


class NoRoom(InputError):
    """A model does not fit the device. Nothing has run."""


class Runner:
    """Keeps an executable's weights on the device, from its first call for as long as it lives.

    It joins its `siblings`. If memory is short, they let go of the weights that it does not share.
    """

    def __init__(
        self, session: Session, executable: Executable, siblings: "WeakSet[Runner] | None" = None
    ) -> None:
        self.executable, self._session = executable, session
        self._weights = executable.weights
        self._places: list[Allocation] | None = None
        self._siblings = WeakSet() if siblings is None else siblings
        self._siblings.add(self)
        if executable.needed_bytes > session.memory.size:
            raise self._refusal(f"the device's memory has {session.memory.size:,}")

    def __call__(self, inputs: Sequence[Given]) -> list[Given]:
        """The caller has checked the shapes. What the device computed stays there, as `Array`s.

        A numpy input may have any real dtype, in which it reaches the host's calls.
        """
        session, executable = self._session, self.executable
        values: dict[int, Given] = {**executable.constants, **dict(enumerate(inputs))}
        for n, x in enumerate(inputs):
            if isinstance(x, Array):
                require_own(session, x, f"input {n}")
        with session.call():
            if self._places is None or not all(place.valid for place in self._places):
                self._places = self._load(inputs)
            addresses = Counter(x.address for x in inputs if isinstance(x, Array))
            for stage in executable.stages:
                if isinstance(stage, DeviceStage):
                    given = [values[slot] for slot in stage.inputs]
                    outputs = self._run(stage.program, given, addresses)
                    values |= zip(stage.outputs, outputs, strict=True)
                    continue
                try:
                    results = stage.call(*(_fetched(values, view) for view in stage.arguments))
                except BadIndex as error:
                    raise _blamed(error, stage.layer) from None
                values |= {slot: np.asarray(results[at]) for at, slot in stage.results.items()}
                session.on_host.append(stage.call.name)
        made = {slot for stage in executable.device_stages for slot in stage.outputs}
        return [
            values[y.slot] if y.slot in made else _fetched(values, y) for y in executable.outputs
        ]

    def _load(self, inputs: Sequence[Given]) -> list[Allocation]:
        session = self._session
        room = self.executable.room({n for n, x in enumerate(inputs) if isinstance(x, Array)})
        with suppress(InputError):
            return send_weights(session, self._weights, room)
        # Holding the weights that it shares keeps them on the device while the siblings let go.
        shared = [session.weights.get(x.digest) for x in self._weights]
        for sibling in self._siblings:
            sibling._places = None
        try:
            return send_weights(session, self._weights, room)
        except InputError:
            shared.clear()  # The error's traceback would keep them.
        raise self._refusal(f"too little of the device's {session.memory.size:,} is free")

    def _refusal(self, reason: str) -> NoRoom:
        needed = self.executable.needed_bytes
        return NoRoom(f"this needs {needed:,} bytes, and {reason}; use a smaller model or batch")

    def _run(self, program: Program, given: list[Given], addresses: Counter[int]) -> list[Array]:
        """`addresses` counts those of the call's arguments. One that is passed twice must last."""
        arrays = []
        for n, (x, wanted) in enumerate(zip(given, program.inputs, strict=True)):
            shared = isinstance(x, Array) and addresses[x.address] > 1
            arrays.append(self._sent(x, wanted.dtype, copy=shared and n in program.overwritten))
        return run(self._session, program, arrays, partial(self._explained, program))

    def _explained(self, program: Program, halt: Halted) -> Exception:
        if halt.cause is not Cause.INDEX_RANGE:
            return halt
        error: InputError = self._bad_index(program, halt.pc)
        following = instruction_at(program.code, halt.pc + 1)
        if isinstance(following, Loop) and following.register:
            last, most = error.args
            error = InputError(f"a loop has {last + 1:,.0f} turns, and can have at most {most:,}")
        return _blamed(error, program.layers[program.layer_of[halt.pc]])

    def _bad_index(self, program: Program, pc: int) -> BadIndex:
        """The one at which a `get` has just halted. It is still in the scratchpad."""
        get = instruction_at(program.code, pc)
        assert isinstance(get, Get)
        index = empty(self._session, (), FP32, "an index")
        store = Store(scratchpad=get.index, memory=Address(index.address), words=Format.FP32.words)
        self._session.execute(encode([Begin(), store, End()]))
        return BadIndex(float(index.numpy()), get.bound)

    def _sent(self, x: Given, dtype: DType, *, copy: bool) -> Array:
        """Only the host can make bytes, so an array that must become them goes by way of it."""
        if isinstance(x, Array) and is_row_major(x) and x.dtype == dtype and not copy:
            return x
        if not isinstance(x, Array) or dtype in BYTES:
            return fill(empty(self._session, x.shape, dtype, "an input"), np.asarray(x))
        return compiled(self._session, converted, [x], dtype == BFLOAT16)([x])[0]


def _blamed(error: InputError, layer: str) -> InputError:
    return InputError(f"{error}, in {quote(layer)}" if layer else str(error))


def _fetched(values: dict[int, Given], view: View) -> NDArray[Any]:
    x = values[view.slot]
    flat = np.ravel(x.numpy().astype(np.float32) if isinstance(x, Array) else x)
    return viewed(flat, view.offset, view.axes)
