"""The instructions. Encoder, decoder, hardware layouts, assembler and docs all follow from these.

An instruction is 256 bits: the opcode in the lowest six, then its fields in the order written
here, but for the waits for links, which are at the top. A bit that is in no field is zero.
Addresses, strides and lengths count 16-bit words. An fp32 value is two words, the low half first,
and may start at any word.
"""

import enum
from collections.abc import Sequence
from dataclasses import MISSING, dataclass, field
from typing import Any, ClassVar, NamedTuple

from mxu.spec.config import Config
from mxu.support.steps import require_each

VERSION = 2
"""Each version holds all of the one before it, and gives the same bits."""
INSTRUCTION_BYTES = 32
OPCODE_BITS = 6
"""Opcode 0 is illegal, so that blank memory halts."""
REGISTERS = 16
REGISTER_BITS = 4
LOOP_DEPTH = 8
MOST_TURNS = (1 << 16) - 1
_SIDE_BITS = 13
LONGEST_SIDE = (1 << _SIDE_BITS) - 1
"""Of a `matmul`'s operands."""
INDEX_BITS = 24
"""fp32 holds every whole number of so many bits."""
BANK_SHIFT = 22
"""Scratchpad bank n starts at address n << BANK_SHIFT, whatever its size."""
SCRATCHPAD_ADDRESS_BITS = 24
MEMORY_ADDRESS_BITS = 32
FURTHEST_WAIT = 7
PORT_BITS = 3
_WAIT_SEND, _WAIT_RECEIVE = 250, 253  # The bits at which those fields are.


class Queue(enum.IntEnum):
    LOAD = 0
    MATRIX = 1
    VECTOR = 2
    STORE = 3
    SEND = 4
    RECEIVE = 5


LOCAL_QUEUES = Queue.LOAD, Queue.MATRIX, Queue.VECTOR, Queue.STORE
LINK_QUEUES = Queue.SEND, Queue.RECEIVE
"""Only a core with ports has these."""


class Start(enum.Enum):
    """What a matrix product is added to."""

    NOTHING = 0
    ACCUMULATOR = 1
    INITIAL = 2  # The matrix C.


class Finish(enum.Enum):
    """Where a matrix product's totals go."""

    ACCUMULATOR = 0
    FP32 = 1
    BF16 = 2


@enum.unique
class Operation(enum.Enum):
    """What a `vector` instruction computes."""

    COPY = 0
    ADD = 1
    SUBTRACT = 2
    MULTIPLY = 3
    MIN = 4
    MAX = 5
    LESS = 6
    LESS_EQUAL = 7
    EQUAL = 8
    SELECT = 9
    EXP = 10
    LOG = 11
    RECIPROCAL = 12
    RSQRT = 13
    ROW_SUM = 14
    ROW_MAX = 15
    DIVIDE = 16
    SQRT = 17


UNARY = frozenset(
    op for op in Operation if Operation.EXP.value <= op.value <= Operation.RSQRT.value
) | {Operation.COPY, Operation.SQRT}
"""The operations that read only `a`, and give a result for each element."""
BINARY = frozenset(
    op for op in Operation if Operation.ADD.value <= op.value <= Operation.SELECT.value
) | {Operation.DIVIDE}
"""The operations that read `b`."""
REDUCTIONS = frozenset({Operation.ROW_SUM, Operation.ROW_MAX})
require_each(
    Operation,
    UNARY | BINARY | REDUCTIONS,
    "add it to UNARY, BINARY or REDUCTIONS in host/mxu/spec/isa/instructions.py",
)

_LAST_OPERATIONS = {1: Operation.ROW_MAX, 2: Operation.SQRT}
"""Of each version of the instruction set."""
_SINCE = {
    op: version
    for version, last in reversed(_LAST_OPERATIONS.items())
    for op in Operation
    if op.value <= last.value
}
require_each(
    Operation, _SINCE, "give it a version in _LAST_OPERATIONS in host/mxu/spec/isa/instructions.py"
)


class Format(enum.Enum):
    """How a `vector` instruction's operand is stored."""

    FP32 = 0
    BF16 = 1

    @property
    def words(self) -> int:
        """The 16-bit words that one number takes."""
        return 2 if self is Format.FP32 else 1


class Spread(enum.Enum):
    """How a vector operand covers the rows × cols elements."""

    FULL = 0
    PER_ROW = 1  # One value a row. For one value a column, use FULL with a stride of 0.
    IMMEDIATE = 2


class Element(enum.Enum):
    """What a load finds in memory. bf16 holds every byte exactly, and a byte of 0 becomes +0."""

    WORD = 0
    INT8 = 1
    UINT8 = 2


class Address(NamedTuple):
    """A constant plus a register, modulo the size of the field. Register 0 is always zero."""

    offset: int = 0
    register: int = 0


def _field(bits: int, doc: str, default: Any = MISSING, *, least: int = 0, gap: int = 0) -> Any:
    """A `gap` of unused bits before it lines it up with the like field of other instructions."""
    return field(default=default, metadata={"bits": bits, "doc": doc, "least": least, "gap": gap})


def _count(doc: str, bits: int = 16, default: Any = MISSING, gap: int = 0) -> Any:
    return _field(bits, doc, default, least=1, gap=gap)


def _scratchpad(doc: str, default: Any = MISSING) -> Any:
    return _field(SCRATCHPAD_ADDRESS_BITS + REGISTER_BITS, doc, default)


def _stride(of: str) -> Any:
    return _field(16, f"From one row of {of} to the next", 0)


def _wait(queue: str) -> Any:
    doc = f"Start only once at most this many earlier {queue} instructions are unfinished"
    return _field(FURTHEST_WAIT.bit_length(), doc, FURTHEST_WAIT)


def _link_wait(queue: str, at: int) -> Any:
    """Its bits are inverted, so that the zeros of an older binary mean the default."""
    wait = _wait(queue)
    doc = f"{wait.metadata['doc']}; stored inverted, and needs ports"
    return field(default=wait.default, metadata={**wait.metadata, "doc": doc, "link_wait": at})


@dataclass(frozen=True, kw_only=True)
class Instruction:
    """The base of every instruction. Fields are given by keyword, and never change."""

    opcode: ClassVar[int]

    @property
    def since(self) -> int:
        """The first version of the instruction set that has this instruction."""
        return 1


@dataclass(frozen=True, kw_only=True)
class Begin(Instruction):
    """Halts as illegal unless the core has this version of the instruction set, or a later one."""

    opcode = 1
    version: int = _field(16, "The version needed; if left out, the lowest that will do", 1)


@dataclass(frozen=True, kw_only=True)
class End(Instruction):
    """Waits for every queue to finish, and then halts."""

    opcode = 2


@dataclass(frozen=True, kw_only=True)
class Loop(Instruction):
    """Repeats the instructions up to the matching `next`. Loops nest 8 deep.

    The number of iterations is `count` plus the register's value when the loop starts, modulo 2³².
    If that is 0 or above 65,535, the core halts at the `loop` with `INDEX_RANGE`.
    """

    opcode = 3
    count: int = _count("How many times", MOST_TURNS.bit_length())
    register: int = _field(REGISTER_BITS, "A register to add to `count`; since version 2", 0)

    @property
    def since(self) -> int:
        return 2 if self.register else 1

    def turns(self, registers: Sequence[int]) -> int:
        """How often the body runs, if the loop opens with these values in the registers."""
        return (self.count + registers[self.register]) % (1 << MEMORY_ADDRESS_BITS)


@dataclass(frozen=True, kw_only=True)
class Next(Instruction):
    """Closes the innermost loop."""

    opcode = 4


@dataclass(frozen=True, kw_only=True)
class Set(Instruction):
    """Sets a 32-bit register to `value`, with the bits of `clear` set to zero.

    Every register is zero when a program starts.
    """

    opcode = 5
    register: int = _count("The register to set", REGISTER_BITS)
    value: Address = _field(MEMORY_ADDRESS_BITS + REGISTER_BITS, "A constant plus a register")
    clear: int = _field(MEMORY_ADDRESS_BITS, "Bits to clear, as for a ring of buffers", 0)


@dataclass(frozen=True, kw_only=True)
class Get(Instruction):
    """Waits for every queue to finish, then sets a register to `value` + `stride` × an index.

    The index is an fp32 number in the scratchpad, at any word. It must be whole, at least 0 and
    below `bound`. -0 counts as 0. Any other number, subnormals, infinities and NaNs included, halts
    the core at the `get` with `INDEX_RANGE`. If its two words are not both in their bank, the cause
    is `SCRATCHPAD_RANGE`. The sum is modulo 2³², so a stride can count down. Both addresses use the
    registers as they were before. No later instruction starts until the index has been read. Since
    version 2.
    """

    opcode = 6
    register: int = _count("The register to set", REGISTER_BITS)
    value: Address = _field(
        MEMORY_ADDRESS_BITS + REGISTER_BITS, "A constant plus a register", Address()
    )
    index: Address = _field(
        SCRATCHPAD_ADDRESS_BITS + REGISTER_BITS, "Where the index is in the scratchpad", gap=16
    )
    bound: int = _count("The index must be below this", INDEX_BITS)
    stride: int = _field(MEMORY_ADDRESS_BITS, "What each step of the index adds", 1)

    @property
    def since(self) -> int:
        return 2


@dataclass(frozen=True, kw_only=True)
class Queued(Instruction):
    """An instruction that runs from one of the queues, each of which finishes in order."""

    queue: ClassVar[Queue]
    wait_load: int = _wait("load")
    wait_matrix: int = _wait("matrix")
    wait_vector: int = _wait("vector")
    wait_store: int = _wait("store")

    @property
    def waits(self) -> tuple[int, ...]:
        """In the order of `Queue`."""
        return self.wait_load, self.wait_matrix, self.wait_vector, self.wait_store, *self.link_waits

    @property
    def link_waits(self) -> tuple[int, int]:
        """Its waits for the send queue and for the receive queue."""
        raise NotImplementedError

    @property
    def ports_needed(self) -> int:
        """A core with fewer halts at this instruction as illegal."""
        return int(min(self.link_waits) < FURTHEST_WAIT)

    @property
    def since(self) -> int:
        return 2 if self.ports_needed else 1


@dataclass(frozen=True, kw_only=True)
class _WithLinkWaits(Queued):
    """Has room for a wait for each of the link queues, as all but `matmul` do."""

    wait_send: int = _link_wait("send", _WAIT_SEND)
    wait_receive: int = _link_wait("receive", _WAIT_RECEIVE)

    @property
    def link_waits(self) -> tuple[int, int]:
        return self.wait_send, self.wait_receive


@dataclass(frozen=True, kw_only=True)
class Transfer(_WithLinkWaits):
    scratchpad: Address = _scratchpad("The first word in the scratchpad")
    scratchpad_stride: int = _stride("the scratchpad")
    scratchpad_plane_stride: int = _field(16, "From one plane in the scratchpad to the next", 0)
    memory: Address = _field(
        MEMORY_ADDRESS_BITS + REGISTER_BITS, "The first word in memory, from the window's base"
    )
    memory_stride: int = _field(MEMORY_ADDRESS_BITS, "From one row in memory to the next", 0)
    memory_plane_stride: int = _field(
        MEMORY_ADDRESS_BITS, "From one plane in memory to the next", 0
    )
    words: int = _count("Words in a row")
    rows: int = _count("Rows in a plane", default=1)
    planes: int = _count("Planes", default=1)

    @property
    def bytes_moved(self) -> int:
        """To or from memory."""
        in_bytes = isinstance(self, Load) and self.element is not Element.WORD
        return (1 if in_bytes else 2) * self.words * self.rows * self.planes


@dataclass(frozen=True, kw_only=True)
class Load(Transfer):
    """Copies planes of rows of words from memory to the scratchpad.

    If `element` is a byte, `memory` and its two strides count bytes, and any of them may be odd. A
    row is then `words` bytes long in memory, and each byte becomes one bf16 word. Byte 2n is the
    low half of word n. The last byte must be inside the window.
    """

    opcode = 8
    queue = Queue.LOAD
    element: Element = _field(2, "What memory holds", Element.WORD)

    @property
    def since(self) -> int:
        return super().since if self.element is Element.WORD else 2


@dataclass(frozen=True, kw_only=True)
class Store(Transfer):
    """Copies planes of rows of words from the scratchpad to memory."""

    opcode = 9
    queue = Queue.STORE


@dataclass(frozen=True, kw_only=True)
class Matmul(Queued):
    """Multiplies two matrices in the scratchpad, A·W.

    `start` says what the product is added to, and `finish` where the totals go.
    """

    opcode = 10
    queue = Queue.MATRIX
    y: Address = _scratchpad("Y, m by n; unused if `finish` is `accumulator`", Address())
    y_stride: int = _stride("Y")
    a: Address = _scratchpad("A, m by k, bf16")
    a_stride: int = _stride("A")
    w: Address = _scratchpad("W, k by n, bf16")
    w_stride: int = _stride("W")
    c: Address = _scratchpad("C, m by n, fp32; used only if `start` is `initial`", Address())
    c_stride: int = _stride("C")
    m: int = _count("Rows of A", _SIDE_BITS)
    k: int = _count("Columns of A", _SIDE_BITS)
    n: int = _count("Columns of W", _SIDE_BITS)
    start: Start = _field(2, "What the product is added to", Start.NOTHING)
    finish: Finish = _field(2, "Where the totals go", Finish.FP32)
    accumulator: int = _field(16, "The first of the m × ⌈n / cols⌉ accumulator rows used", 0)
    wait_link: int = _link_wait("send, and this many earlier receive,", _WAIT_RECEIVE)

    @property
    def link_waits(self) -> tuple[int, int]:
        return self.wait_link, self.wait_link


@dataclass(frozen=True, kw_only=True)
class Vector(_WithLinkWaits):
    """Computes Y from A and B in fp32, element by element or a row at a time."""

    opcode = 11
    queue = Queue.VECTOR
    y: Address = _scratchpad("Y, rows by cols; one value a row for `row_sum` and `row_max`")
    y_stride: int = _stride("Y")
    a: Address = _scratchpad("A; unused if it is the immediate", Address())
    a_stride: int = _stride("A")
    b: Address = _scratchpad(
        "B; unused if it is the immediate or the operation has none", Address()
    )
    b_stride: int = _stride("B")
    rows: int = _count("Rows", default=1)
    cols: int = _count("Elements in a row")
    operation: Operation = _field(6, "What to compute")
    y_format: Format = _field(2, "Y's format; bf16 rounds to nearest even", Format.FP32)
    a_format: Format = _field(2, "A's format", Format.FP32)
    b_format: Format = _field(2, "B's format", Format.FP32)
    a_spread: Spread = _field(2, "How A covers the elements", Spread.FULL)
    b_spread: Spread = _field(2, "How B covers the elements", Spread.FULL)
    immediate: int = _field(32, "The bits of an fp32 constant", 0)

    @property
    def since(self) -> int:
        return max(_SINCE[self.operation], super().since)


@dataclass(frozen=True, kw_only=True)
class Transpose(_WithLinkWaits):
    """Writes the transpose of a matrix of 16-bit words."""

    opcode = 12
    queue = Queue.VECTOR
    y: Address = _scratchpad("Y, cols by rows")
    y_stride: int = _stride("Y")
    a: Address = _scratchpad("A, rows by cols")
    a_stride: int = _stride("A")
    rows: int = _count("Rows of A")
    cols: int = _count("Columns of A")


@dataclass(frozen=True, kw_only=True)
class Message(_WithLinkWaits):
    """Its fields lie where a `Transfer` has the like."""

    scratchpad: Address = _scratchpad("The first word in the scratchpad")
    scratchpad_stride: int = _stride("the scratchpad")
    port: int = _field(PORT_BITS, "2a leads up axis a, and 2a + 1 down; below `ports`", gap=16)
    words: int = _count("Words in a row", gap=97)
    rows: int = _count("Rows", default=1)

    @property
    def ports_needed(self) -> int:
        return self.port + 1

    @property
    def bytes_moved(self) -> int:
        return 2 * self.words * self.rows


@dataclass(frozen=True, kw_only=True)
class Send(Message):
    """Copies rows of words from the scratchpad to the neighbour on a port.

    It has finished once the scratchpad has been read, which may have to wait for the neighbour's
    `receive`. Since version 2.
    """

    opcode = 32
    queue = Queue.SEND


@dataclass(frozen=True, kw_only=True)
class Receive(Message):
    """Copies the next message from the neighbour on a port to the scratchpad.

    Unless that was sent with the same `words` and `rows`, the core halts with `MISMATCH`. Since
    version 2.
    """

    opcode = 33
    queue = Queue.RECEIVE


LOCAL_INSTRUCTIONS = Begin, End, Loop, Next, Set, Get, Load, Store, Matmul, Vector, Transpose
"""Those that a core with no ports has."""
INSTRUCTIONS = *LOCAL_INSTRUCTIONS, Send, Receive


def queues_of(config: Config) -> tuple[Queue, ...]:
    return tuple(Queue) if config.ports else LOCAL_QUEUES


def bank(number: int) -> int:
    """The address of a scratchpad bank's first word."""
    return number << BANK_SHIFT
