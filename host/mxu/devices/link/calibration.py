"""Starting a board's DDR3 chip, and finding the settings at which each byte lane reads rightly.

Writes need no tuning, and a read always ends, rightly or not. So the scan is one of ordinary reads
of a pattern at address 0, with the controller refreshing the chip meanwhile.
"""

import itertools
import time
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from mxu.spec.boards import CONTROL_BASE
from mxu.spec.ddr3 import (
    BITSLIPS,
    BURST_SEEN,
    CAS_LATENCY,
    CAS_WRITE_LATENCY,
    DELAYS,
    LANES,
    Command,
    Control,
    State,
    Tune,
    command_word,
)
from mxu.spec.protocol import REGISTER_BYTES
from mxu.support.errors import ToolError
from mxu.support.progress import counting

_DLL_RESET, _WRITE_RECOVERY_5 = 1 << 8, 1 << 9
_DRIVE_34_OHMS, _IDLE_60_OHMS, _WRITING_60_OHMS = 1 << 1, 1 << 2, 1 << 9
_LONG_CALIBRATION = 1 << 10
_MODE_REGISTERS = {
    2: CAS_WRITE_LATENCY - 5 << 3 | _WRITING_60_OHMS,
    3: 0,
    1: _DRIVE_34_OHMS | _IDLE_60_OHMS,
    0: CAS_LATENCY - 4 << 4 | _DLL_RESET | _WRITE_RECOVERY_5,
}
_SETTLE_SECONDS = 1e-3  # The longest wait that the standard asks for is half of this.
_SETTLE_WRITES = 16  # A simulated board's time passes only while it works. Each takes 16 cycles.
_ALL_LANES = (1 << LANES) - 1
_PATTERN = np.frombuffer(np.random.default_rng(0).bytes(64), np.uint8).reshape(-1, LANES)

Writes = list[tuple[Control, int]]


class Board(Protocol):
    """As much of a connection as this needs."""

    def read(self, address: int, size: int) -> bytes: ...
    def write(self, address: int, data: bytes) -> None: ...
    def read_registers(self, address: int, count: int) -> list[int]: ...
    def write_registers(self, pairs: Sequence[tuple[int, int]]) -> None: ...


class Setting(NamedTuple):
    bitslip: int
    delay: int


class Eye(NamedTuple):
    """What the scan of one lane found.

    Attributes:
        wrong_pins: For each setting at which the PHY found the strobes, the lane's pins that
            ever read wrongly, a bit for each.
    """

    lane: int
    wrong_pins: dict[Setting, int]

    def is_open(self, bitslip: int, delay: int) -> bool:
        return self.wrong_pins.get(Setting(bitslip, delay)) == 0

    @property
    def widest(self) -> list[Setting]:
        """The longest run of delays that work with one bitslip; of equals, the first."""
        runs: list[list[Setting]] = [[]]
        for bitslip, delay in itertools.product(range(BITSLIPS), range(DELAYS)):
            if delay == 0 or not self.is_open(bitslip, delay):
                runs.append([])
            if self.is_open(bitslip, delay):
                runs[-1].append(Setting(bitslip, delay))
        return max(runs, key=len)

    @property
    def centre(self) -> Setting | None:
        widest = self.widest
        return widest[(len(widest) - 1) // 2] if widest else None

    def __str__(self) -> str:
        """The delays of each bitslip in turn: `.` fails, `=` works, and `#` is in use."""

        def mark(bitslip: int, delay: int) -> str:
            return "#" if (bitslip, delay) == self.centre else ".="[self.is_open(bitslip, delay)]

        slips = ("".join(mark(slip, delay) for delay in range(DELAYS)) for slip in range(BITSLIPS))
        return f"lane {self.lane} |{'|'.join(slips)}|"


class CalibrationFailed(ToolError):
    def __init__(self, finding: str, cure: str, eyes: Sequence[Eye]) -> None:
        super().__init__(f"the board's DDR3 failed its calibration: {finding}; {cure}")
        self.eyes = eyes


def ensure_calibrated(board: Board) -> None:
    """Does nothing, and so keeps the memory's contents, if that was done since the last reset."""
    if not _status(board) & State.CALIBRATED:
        calibrate(board)


def calibrate(board: Board) -> list[Eye]:
    """Start a board's DDR3, and find the timing at which each byte lane reads correctly.

    Returns each lane's eye: the settings that worked. The core must be idle, and the memory's
    contents are lost. After `CalibrationFailed`, every access to memory gets a bus error.
    """
    if not _status(board) & State.ATTACHED:  # Else it runs, and there is no pin to reset it by.
        for writes in initialisation():
            _write(board, writes + [(Control.SELECT, 0)] * _SETTLE_WRITES)
            time.sleep(_SETTLE_SECONDS)
    _write(board, [(Control.STATE, State.ATTACHED)])
    board.write(0, _PATTERN.tobytes())
    eyes = _scan(board)
    try:
        _settle(board, eyes)
    except CalibrationFailed:
        _write(board, [(Control.STATE, 0)])
        raise
    _write(board, [(Control.STATE, State.ATTACHED | State.CALIBRATED)])
    return eyes


def initialisation() -> list[Writes]:
    """JEDEC's sequence, in steps after each of which the chip needs time."""
    awake = State.OUT_OF_RESET | State.TERMINATION
    modes = [command_word(Command.LOAD_MODE, *register) for register in _MODE_REGISTERS.items()]
    impedance = command_word(Command.CALIBRATE_IMPEDANCE, 0, _LONG_CALIBRATION)
    return [
        [(Control.STATE, 0)],
        [(Control.STATE, awake)],
        [(Control.STATE, awake | State.CLOCK_ENABLE)],
        [(Control.COMMAND, mode) for mode in modes],
        [(Control.COMMAND, impedance)],
    ]


def _scan(board: Board) -> list[Eye]:
    """Both lanes at once."""
    eyes = [Eye(lane, {}) for lane in range(LANES)]
    step = Tune.FIRST_BITSLIP | Tune.FIRST_DELAY
    with counting("calibrating the DDR3", BITSLIPS * DELAYS, "settings") as advance:
        for bitslip, delay in itertools.product(range(BITSLIPS), range(DELAYS)):
            _write(board, _tuning(_ALL_LANES, [step]))
            for eye, wrong_pins in zip(eyes, _try(board), strict=True):
                if wrong_pins is not None:
                    eye.wrong_pins[Setting(bitslip, delay)] = wrong_pins
            step = Tune.NEXT_DELAY if delay < DELAYS - 1 else Tune.FIRST_DELAY | Tune.NEXT_BITSLIP
            advance(1)
    return eyes


def _settle(board: Board, eyes: Sequence[Eye]) -> None:
    """Put each lane in the middle of its eye."""
    for eye in eyes:
        if not (centre := eye.centre):
            raise CalibrationFailed(*_diagnose(eye), eyes)
        steps = [Tune.FIRST_BITSLIP | Tune.FIRST_DELAY]
        steps += [Tune.NEXT_BITSLIP] * centre.bitslip + [Tune.NEXT_DELAY] * centre.delay
        _write(board, _tuning(1 << eye.lane, steps))
    _write(board, _tuning(_ALL_LANES, []))  # A pause that both end at once puts them in step.
    for eye, wrong_pins in zip(eyes, _try(board), strict=True):
        if wrong_pins != 0:
            raise CalibrationFailed(
                f"byte lane {eye.lane} read wrongly at a setting that had just worked",
                "check the board's power supply, and switch it off and on",
                eyes,
            )


def _tuning(lanes: int, steps: Sequence[Tune]) -> Writes:
    tunes = [(Control.TUNE, int(step)) for step in steps]
    return [
        (Control.SELECT, lanes),
        *tunes,
        (Control.SELECT, 0),
        (Control.TUNE, Tune.FORGET_BURSTS),
    ]


def _try(board: Board) -> list[int | None]:
    """Each lane's wrong pins, or None if it found no strobes."""
    found = np.frombuffer(board.read(0, _PATTERN.size), np.uint8).reshape(_PATTERN.shape)
    wrong_pins = np.bitwise_or.reduce(found ^ _PATTERN)
    seen = _status(board) >> BURST_SEEN
    return [int(wrong_pins[lane]) if seen >> lane & 1 else None for lane in range(LANES)]


def _diagnose(eye: Eye) -> tuple[str, str]:
    if not eye.wrong_pins:
        return (
            f"the chip sent no strobes on byte lane {eye.lane}",
            "switch the board off and on, and check that the bitstream is for this board",
        )
    fewest = min(eye.wrong_pins.values(), key=int.bit_count)
    pins = [f"DQ{8 * eye.lane + pin}" for pin in range(8) if fewest >> pin & 1]
    if len(pins) <= 2:
        return (
            f"{' and '.join(pins)} read wrongly at every setting",
            "check that pin's soldering, and its place in the board's description",
        )
    return (
        f"byte lane {eye.lane} read wrongly at every setting",
        "switch the board off and on; if that fails, build the bitstream with another --seed",
    )


def _status(board: Board) -> int:
    return board.read_registers(CONTROL_BASE, 1)[0]


def _write(board: Board, writes: Writes) -> None:
    board.write_registers([(CONTROL_BASE + REGISTER_BYTES * at, int(x)) for at, x in writes])
