"""The rungs in order. Each relies only on those before it, so the first to fail names the cause."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Literal, NamedTuple

from mxu.devices.link.calibration import CalibrationFailed, Eye, calibrate
from mxu.devices.link.connection import Connection
from mxu.devices.link.hold import Hold
from mxu.devices.link.status import Status
from mxu.runtime.device import Device, find_device, open, session_of
from mxu.spec.config import Config
from mxu.spec.isa.registers import Control, Register
from mxu.spec.isa.walk import Halted
from mxu.spec.memory import Memory
from mxu.support.errors import MxuError
from mxu.tools.selftest.arithmetic import check_indexing, check_products, check_vector
from mxu.tools.selftest.fault import REBUILD, Fault
from mxu.tools.selftest.memory import check_memory
from mxu.tools.selftest.pes import check_pes

_SIMULATED_MEMORY = Memory(size=1 << 24)
_GREETINGS = 4


class Result(NamedTuple):
    rung: str
    verdict: Literal["pass", "fail", "skip"]
    detail: str
    pes: tuple[tuple[int, int], ...] = ()
    """The row and column of each PE under suspicion."""
    eyes: tuple[str, ...] = ()
    """A picture of the settings at which each byte lane of a DDR3 reads rightly."""


def climb(name: str, config: Config | None = None, *, full: bool = False) -> Iterator[Result]:
    """Test the device that `mxu.open` calls `name`, up to the first rung that fails."""
    kind = find_device(name).name
    with ExitStack() as stack:
        for result in _rungs(stack, kind, name, config, full):
            yield result
            if result.verdict == "fail":
                return


def _rungs(
    stack: ExitStack, kind: str, name: str, config: Config | None, full: bool
) -> Iterator[Result]:
    is_board, opened, statuses = kind in ("serial", "udp"), [], []

    def link() -> str:
        with _connect(name) as connection:
            for _ in range(_GREETINGS):
                connection.greet()
            statuses.append(Status(connection.status))
        return "the board answers"

    def identity() -> str:
        memory = None if name.partition(":")[2] else _SIMULATED_MEMORY
        opened.append(stack.enter_context(open(name, config, memory=memory)))
        return _describe(opened[0])

    def power_on() -> str:
        if Status.PASSED not in statuses[0]:
            raise Fault(
                "the board failed its power-on test, though all is right now",
                "reset it, and check its power supply if that happens again",
            )
        return "its own test passed"

    no_board = "only a board has one"
    yield attempt("link", link) if is_board else Result("link", "skip", no_board)
    if is_board and Status.DDR3 in statuses[0]:
        yield _calibration(name)
    yield attempt("identity", identity)
    device = opened[0]
    pins = 32 if is_board and Status.X32 in statuses[0] else 16
    yield attempt("memory", lambda: check_memory(session_of(device).target, full, pins))
    yield attempt("PEs", lambda: check_pes(device, full))
    if kind == "model":
        yield Result("vector", "skip", "the model is what it is compared with")
    else:
        yield attempt("vector", lambda: check_vector(device, full))
    if session_of(device).target.version < 2:
        yield Result("indexing", "skip", "the core has version 1 of the instruction set")
    else:
        yield attempt("indexing", lambda: check_indexing(device))
    yield attempt("products", lambda: check_products(device, full))
    yield attempt("power-on", power_on) if is_board else Result("power-on", "skip", no_board)


def _connect(name: str) -> Connection:
    from mxu.link import connect  # Only POSIX systems have the serial port's termios.

    return connect(name if ":" in name else f"{name}:")


def _calibration(name: str) -> Result:
    eyes: list[Eye] = []

    def scan() -> str:
        with _connect(name) as connection:
            # Another host, or a dead one's program, could write over the pattern.
            hold = Hold(connection, piece_bytes=connection.identity.memory_bytes)
            hold.take(lambda: hold.write_registers([(Register.CONTROL.address, Control.ABORT)]))
            try:
                eyes.extend(calibrate(hold))
            except CalibrationFailed as failure:
                eyes.extend(failure.eyes)
                raise
            finally:
                hold.release()
        widths = " and ".join(str(len(eye.widest)) for eye in eyes)
        return f"calibrated, with eyes {widths} delays wide"

    return attempt("DDR3", scan)._replace(eyes=tuple(map(str, eyes)))


def attempt(rung: str, check: Callable[[], str]) -> Result:
    try:
        return Result(rung, "pass", check())
    except Fault as fault:
        return Result(rung, "fail", str(fault), fault.pes)
    except Halted as halt:
        return Result(rung, "fail", f"{halt}; the program is right, so {REBUILD}")
    except MxuError as error:
        return Result(rung, "fail", str(error))


def _describe(device: Device) -> str:
    if not (board := device.identity):
        return f"a {device.config} core"
    clock = f"{board.clock_hz / 1e6:g} MHz"
    return f"{board.board}, build {board.build}: a {device.config} core at {clock}"
