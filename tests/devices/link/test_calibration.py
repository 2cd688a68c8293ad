"""Starting and tuning a DDR3: LiteDRAM under Verilator, over a chip whose eyes can be moved."""

import contextlib
import json

import pytest
from litedram.init import get_sdram_phy_init_sequence

from mxu import ToolError
from mxu.devices.link import calibration
from mxu.devices.link.calibration import CalibrationFailed, calibrate, ensure_calibrated
from mxu.devices.link.status import Status
from mxu.spec.boards import CONTROL_BASE
from mxu.spec.ddr3 import DDR3_512MB, Control, State
from mxu.spec.isa.registers import Register
from mxu.tools.selftest import ladder
from tests.support.board_rig import command  # noqa: F401
from tests.support.ddr3_rig import Ddr3Rig, reference_phy
from tests.support.memory_rig import Breach
from tests.support.stand_in import IDENTITY

pytestmark = pytest.mark.simulated
DATA = bytes(range(100, 164))


def eye(*pictures):
    """The model's mask, from the delays of each bitslip."""
    return int("".join(picture.ljust(8, "0") for picture in pictures)[::-1], 2)


@pytest.mark.parametrize(
    ("first", "second", "centres"),
    [
        (eye("111"), eye("", "", "", "00000111"), [(0, 1), (3, 6)]),
        (eye("", "00000001"), eye("11111111"), [(1, 7), (0, 3)]),
        (eye("1001", "", "01101111"), eye("00000011", "11", "00111"), [(2, 5), (2, 3)]),
    ],
    ids=["at the ends", "narrow and wide", "among false ones"],
)
def test_each_lane_ends_in_the_middle_of_its_widest_eye(first, second, centres):
    with Ddr3Rig({"eye0": first, "eye1": second}) as board:
        assert [lane.centre for lane in calibrate(board)] == centres
        board.write(1 << 28, DATA)
        assert board.read(1 << 28, len(DATA)) == DATA


@pytest.mark.long
@pytest.mark.parametrize("setting", range(32))
def test_an_eye_is_found_wherever_it_is(setting):
    with Ddr3Rig({"eye0": 1 << setting, "eye1": 1 << 31 - setting}) as board:
        found = [lane.centre for lane in calibrate(board)]
    assert found == [divmod(setting, 8), divmod(31 - setting, 8)]


def test_a_calibrated_memory_keeps_its_contents():
    with Ddr3Rig() as board:
        ensure_calibrated(board)
        board.write(0, DATA)
        ensure_calibrated(board)
        assert board.read(0, len(DATA)) == DATA


def test_a_calibration_that_was_cut_short_is_done_again(monkeypatch):
    with Ddr3Rig() as board:
        with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
            patch.setattr(calibration, "_settle", lambda *_: 1 / 0)
            calibrate(board)
        ensure_calibrated(board)
        board.write(0, DATA)
        assert board.read(0, len(DATA)) == DATA


@pytest.mark.parametrize(
    ("chip", "message"),
    [
        ({"eye1": 0}, "sent no strobes on byte lane 1; switch the board off and on"),
        ({"stuck_low": 1 << 11}, "DQ11 read wrongly at every setting; check that pin"),
        ({"stuck_low": 0xFF}, "byte lane 0 read wrongly at every setting; switch"),
    ],
)
def test_a_failure_has_its_cause_and_leaves_the_memory_shut(chip, message):
    with Ddr3Rig(chip) as board:
        with pytest.raises(CalibrationFailed, match=message):
            ensure_calibrated(board)
        with pytest.raises(ToolError, match="bus error"):
            board.read(0, 8)


def test_the_model_objects_to_a_missing_step(monkeypatch):
    steps = calibration.initialisation()
    del steps[3][1]
    monkeypatch.setattr(calibration, "initialisation", lambda: steps)
    with Ddr3Rig() as board, pytest.raises(Breach, match="init order"):
        calibrate(board)


def test_the_initialisation_is_litex_s_own():
    from litedram.modules import MT41K256M16

    timings = MT41K256M16(DDR3_512MB.clock_hz, "1:2").timing_settings
    sequence, _ = get_sdram_phy_init_sequence(reference_phy().settings, timings)
    theirs = [(set(flags.split("|")), bank, address) for _, address, bank, flags, _ in sequence]

    pins = {State.OUT_OF_RESET: "RESET_N", State.CLOCK_ENABLE: "CKE", State.TERMINATION: "ODT"}
    ours = []
    power_on, *steps = calibration.initialisation()
    for register, value in (write for step in steps for write in step):
        if register == Control.STATE:
            ours.append(({f"DFII_CONTROL_{pins[flag]}" for flag in State(value)}, 0, 0))
        else:
            low = [pin for bit, pin in enumerate(["WE", "CAS", "RAS"], 19) if not value >> bit & 1]
            flags = {f"DFII_COMMAND_{pin}" for pin in [*low, "CS"]}
            ours.append((flags, value >> 16 & 7, value & 0xFFFF))
    assert power_on == [(Control.STATE, 0)]
    assert ours == theirs


class Greeted(Ddr3Rig):
    """As much of a board as the self-test's first two rungs use."""

    status, identity = Status.SDRAM | Status.DDR3, IDENTITY
    patience, sent, received = 0, 0, 0

    def greet(self):
        pass

    def read_registers(self, address, count):
        if address == Register.PATIENCE.address:
            return [self.patience]
        return super().read_registers(address, count)

    def write_registers(self, pairs):
        self.patience = dict(pairs).get(Register.PATIENCE.address, self.patience)
        super().write_registers(pair for pair in pairs if pair[0] >= CONTROL_BASE)


def test_the_self_test_prints_each_eye_even_if_one_is_shut(command, monkeypatch):
    with Greeted({"eye0": eye("", "0111"), "eye1": 0}) as board:
        monkeypatch.setattr(ladder, "_connect", lambda name: contextlib.nullcontext(board))
        printed = command("selftest", "--device", "serial:nowhere")
        described = command("selftest", "--device", "serial:nowhere", "--json")
    eyes = [
        "lane 0 |........|.=#=....|........|........|",
        "lane 1 |........|........|........|........|",
    ]
    _, verdict, *pictures = printed.stdout.splitlines()
    assert printed.returncode == 1
    assert verdict.startswith("FAIL  DDR3      the board's DDR3 failed its calibration: the chip")
    assert [line.strip() for line in pictures] == eyes
    assert json.loads(described.stdout)["rungs"][-1]["eyes"] == eyes
