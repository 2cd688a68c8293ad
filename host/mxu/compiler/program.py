"""What the compiler makes: plain data, which can be run at any addresses."""

import hashlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

from mxu.spec.config import Config
from mxu.spec.formats import BYTES, words_for
from mxu.spec.isa.encoding import fields_of
from mxu.spec.isa.instructions import (
    INSTRUCTION_BYTES,
    MEMORY_ADDRESS_BITS,
    OPCODE_BITS,
    Load,
    Loop,
    Next,
    Store,
)
from mxu.spec.isa.registers import PROGRAM_ALIGNMENT
from mxu.support.integers import ceil_div

_MEMORY_FIELD = next(x for x in fields_of(Load) if x.name == "memory")
_INTERNED = WeakValueDictionary[tuple[str, np.dtype[Any]], NDArray[Any]]()


def opcodes_of(code: bytes) -> NDArray[np.uint8]:
    return np.frombuffer(code, np.uint8)[::INSTRUCTION_BYTES] % np.uint8(1 << OPCODE_BITS)


def aligned(words: int) -> int:
    """Everything in memory takes a whole number of blocks, and at least one."""
    block = PROGRAM_ALIGNMENT // 2
    return max(1, ceil_div(words, block)) * block


class Argument(NamedTuple):
    """An input or output: row-major, of fp32 or bf16. An input may also be of int8 or uint8."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @property
    def words(self) -> int:
        return words_for(math.prod(self.shape), self.dtype)


class Rotation(NamedTuple):
    """On a pod, a transfer's address moves by `step` × ((a coordinate + `turn`) mod `ring`)."""

    pc: int
    axis: int
    turn: int
    ring: int
    step: int


def interned(x: NDArray[Any]) -> tuple[str, NDArray[Any]]:
    """The digest of a flat array, and the one copy of it that this process keeps."""
    digest = hashlib.sha256(x.view(np.uint8).data).hexdigest()
    return digest, _INTERNED.setdefault((digest, x.dtype), x)


class Weights:
    """A constant as the device holds it. Programs share one that has the same `digest`."""

    def __init__(self, words: NDArray[np.uint16], in_bytes: bool = False) -> None:
        self.digest, self.words = interned(words)
        self.in_bytes = in_bytes


@dataclass(frozen=True, eq=False)
class Program:
    """`code` is written as if its segments lay one after another from address 0.

    The segments are each of the weights, a workspace, each input, and each output that does not
    replace an input.

    Attributes:
        layers: The names that the graph's nodes were given.
        layer_of: For each instruction, the index of its layer, or -1.
        segment_of: For each instruction, the segment that it loads or stores, or -1.
        overwritten: The inputs that it writes over.
        replaced: For an output that is made in place, the input whose memory it takes over.
    """

    config: Config
    code: bytes
    weights: tuple[Weights, ...]
    workspace_words: int
    inputs: tuple[Argument, ...]
    outputs: tuple[Argument, ...]
    layers: tuple[str, ...]
    layer_of: NDArray[np.int32]
    segment_of: NDArray[np.int32]
    overwritten: frozenset[int] = frozenset()
    replaced: Mapping[int, int] = field(default_factory=dict)
    rotations: tuple[Rotation, ...] = ()

    @property
    def segment_words(self) -> list[int]:
        own = (x for n, x in enumerate(self.outputs) if n not in self.replaced)
        arguments = (aligned(argument.words) for argument in (*self.inputs, *own))
        return [*(aligned(len(x.words)) for x in self.weights), self.workspace_words, *arguments]

    @property
    def _segments_in_bytes(self) -> list[int]:
        """Their loads' addresses count bytes."""
        kinds = [*(x.in_bytes for x in self.weights), False]
        kinds += (x.dtype in BYTES for x in self.inputs)
        return [n for n, in_bytes in enumerate(kinds) if in_bytes]

    def inputs_stored_before(self, pc: int) -> set[int]:
        """Those that it may have written to when it halts there, in any turn of any loop."""
        opcodes = opcodes_of(self.code)
        depths = np.cumsum(opcodes == Loop.opcode) - np.cumsum(opcodes == Next.opcode)
        end = pc + int(np.argmin(depths[pc:]))
        segments = self.segment_of[:end][opcodes[:end] == Store.opcode]
        return set((segments - len(self.weights) - 1).tolist())

    def linked(self, addresses: Sequence[int], coordinates: Sequence[int] = ()) -> bytes:
        """The code, for segments at these words of memory, on the pod's core at `coordinates`."""
        origins = [*accumulate(self.segment_words[:-1], initial=0)]
        moves = np.subtract(addresses, origins)
        moves[self._segments_in_bytes] *= 2
        moved = np.append(moves, 0)[self.segment_of]
        for pc, axis, turn, ring, step in self.rotations:
            moved[pc] += (coordinates[axis] + turn) % ring * step
        # The address lies within one of an instruction's 64-bit quarters. The sum wraps in it.
        quarter, shift = divmod(_MEMORY_FIELD.offset, 64)
        code = np.frombuffer(self.code, "<i8").reshape(-1, INSTRUCTION_BYTES // 8).copy()
        mask = ((1 << MEMORY_ADDRESS_BITS) - 1) << shift
        address = ((code[:, quarter] & mask) + (moved << shift)) & mask
        code[:, quarter] = (code[:, quarter] & ~mask) | address
        return code.tobytes()
