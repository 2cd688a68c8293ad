"""The core's AXI4-Lite registers and counters."""

import enum
from dataclasses import asdict
from typing import NamedTuple

from mxu.spec.config import ARITHMETICS, Config

IDENTITY = int.from_bytes(b"MXU0", "little")
ADDRESS_BITS = 12
PAGE_BYTES = 4096
PROGRAM_ALIGNMENT = 256
COUNTER_BITS = 64
DEFAULT_PATIENCE = 1 << 20
RUN_BITS = 8
ERROR_BITS = 16
DEFAULT_LINK_RATE = 1 << 14
NEIGHBOUR_PORT_SHIFT, NEIGHBOUR_UP_SHIFT = 13, 16


class Cause(enum.IntEnum):
    """Why the core halted. If one instruction has several faults, the lowest number counts."""

    NONE = 0
    DONE = 1
    ILLEGAL_INSTRUCTION = 2
    MEMORY_RANGE = 3
    SCRATCHPAD_RANGE = 4
    ACCUMULATOR_RANGE = 5
    BUS_ERROR = 6
    DEADLOCK = 7
    ABORTED = 8
    INDEX_RANGE = 9
    MISMATCH = 10
    LINK_DOWN = 11
    NEIGHBOUR_HALTED = 12


class Control(enum.IntFlag):
    START = 1
    ABORT = 2


class _Entry(NamedTuple):
    address: int
    access: str
    doc: str


class Register(_Entry, enum.Enum):
    """32 bits each. A "setup" register can be read, and written only while the core is idle."""

    IDENTITY = 0x00, "read", 'The ASCII bytes "MXU0"'
    VERSION = 0x04, "read", "The version of the instruction set and of these registers"
    ROWS = 0x08, "read", "`Config.rows`"
    COLS = 0x0C, "read", "`Config.cols`"
    ARITHMETIC = 0x10, "read", "0 for fused, 1 for ieee"
    ACCUMULATOR_DEPTH = 0x14, "read", "`Config.accumulator_depth`"
    LANES = 0x18, "read", "`Config.lanes`"
    BUS_BITS = 0x1C, "read", "`Config.bus_bits`"
    SCRATCHPAD_KIB = 0x20, "read", "`Config.scratchpad_kib`"
    CONTROL = (
        0x40,
        "write",
        "Bit 0 starts the program, and is refused while busy. Bit 1 aborts it. "
        "A read gives `Config.ports`.",
    )
    BUSY = 0x44, "read", "1 from the start until the core has halted and its bus is quiet"
    CAUSE = 0x48, "read", "Why the core halted; 0 while it runs"
    PC = 0x4C, "read", "The instruction at which it halted, counted from the program's first"
    INTERRUPT_ENABLE = 0x50, "read, write", "Bit 0 lets `INTERRUPT` drive the `irq` output."
    INTERRUPT = 0x54, "read, write", "Bit 0 is set by a halt. Writing 1, or starting, clears it."
    WINDOW_BASE = 0x60, "setup", "The bus address of the window, in bytes; a multiple of 4,096"
    WINDOW_PAGES = 0x64, "setup", "The window's size, in pages of 4,096 bytes; 0 after a reset"
    PROGRAM = 0x68, "setup", "The program's place in the window, in bytes; a multiple of 256"
    PATIENCE = 0x6C, "setup", "Cycles with no progress that count as a deadlock; 0 for never"


class PodRegister(_Entry, enum.Enum):
    """Only a core with ports has these."""

    CORE_NUMBER = 0x80, "setup", "This core's number, which it tells its neighbours; 13 bits"
    RUN = (
        0x84,
        "setup",
        "The run's number, 1 to 255. All cores of a run must have the same, and it must differ "
        "from what each had last time.",
    )
    LINKS = 0x88, "setup", "A bit for each port that the next program uses. A start clears it."
    LINK_RATE = (
        0x8C,
        "setup",
        "How many flits (bus-wide words) each port sends in 65,536 cycles. The rate used is at "
        "least 256, and at most what the cable allows.",
    )
    FAULT_PORTS = 0x90, "read", "A bit for each port that `CAUSE` is about, or that was waiting"


class PortRegister(_Entry, enum.Enum):
    """Each port has these, 16 bytes above those of the port before."""

    NEIGHBOUR = (
        0x200,
        "read",
        "Who sent the last good frame: `CORE_NUMBER` in bits 12:0, and the port in 15:13. Bit 16 "
        "says that the link is up: such a frame came within 256 flits' time.",
    )
    BAD_FRAMES = 0x204, "read", "Frames that failed their CRC since the reset, modulo 65,536"
    REPLAYS = 0x208, "read", "Times that this port sent data again since the reset, modulo 65,536"

    def of(self, port: int) -> int:
        """Its address."""
        return self.address + 16 * port


CONFIG_REGISTERS = tuple(r for r in Register if Register.ROWS.address <= r.address < 0x40)
"""Each is named after the field of `Config` that it holds."""

COUNTERS = {
    "cycles": "From the start to the halt",
    "instructions": "Instructions executed, counting each iteration of a loop",
    "macs": "Useful multiply-accumulates: m × k × n of each `matmul`",
    "vector_elements": "Elements of each `vector` and `transpose`: rows × cols",
    "bytes_read": "Whole bus beats read, instructions included",
    "bytes_written": "Whole bus beats written",
    "matrix_busy": "Cycles in which a row entered the array",
    "stall_empty": "No row entered: the matrix queue had no instruction.",
    "stall_load": "No row entered: the next `matmul` waited for the load queue.",
    "stall_matrix": "No row entered: the next `matmul` waited for an earlier one to finish.",
    "stall_vector": "No row entered: the next `matmul` waited for the vector queue.",
    "stall_store": "No row entered: the next `matmul` waited for the store queue.",
    "stall_operands": "No row entered: a row of A or C was on its way from the scratchpad.",
    "stall_weights": "No row entered: its tile of weights was still loading.",
    "stall_hazard": "No row entered: its accumulator was still being written.",
    "stall_results": "No row entered: the queue of results was full.",
    "fetch_wait": "Cycles in which the sequencer waited for instructions from memory",
    "bus_wait": "Cycles in which a read or write was outstanding and no data moved",
    "bank_conflicts": "Cycles in which a scratchpad access lost its bank to another",
}
"""64 bits each, and cleared by a start. `matrix_busy` and the stalls add up to `cycles`."""
POD_COUNTERS = {
    "stall_send": "No row entered: the next `matmul` waited for the send queue.",
    "stall_receive": "No row entered: the next `matmul` waited for the receive queue.",
    "bytes_sent": "Whole flits of messages sent, without headers, trailers and replays",
    "bytes_received": "Whole flits of messages received",
}
"""Only a core with ports has these."""


def counters_of(config: Config) -> list[str]:
    return [*COUNTERS, *(POD_COUNTERS if config.ports else ())]


def config_values(config: Config) -> dict[Register, int]:
    """What `CONFIG_REGISTERS` hold in a core of this configuration."""
    values = asdict(config) | {"arithmetic": ARITHMETICS.index(config.arithmetic)}
    return {register: values[register.name.lower()] for register in CONFIG_REGISTERS}


def counter_address(name: str) -> int:
    """The address of a counter's low word. Its high word follows."""
    return 0x100 + 8 * [*COUNTERS, *POD_COUNTERS].index(name)
