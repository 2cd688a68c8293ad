"""`model:BOARD` against the virtual board, for the boards with DDR3 or a ×32 SDRAM."""

import pytest

from mxu.tools.sweep.workloads import ProductPart
from mxu_fpga.boards import board_named
from tests.support.board_timing import WORKLOADS, on_board_and_model

FOR_FEW_PES = {
    "small product": ProductPart(63, 95, 97).run,
    "one row": ProductPart(1, 192, 192).run,
    "layer norm": WORKLOADS["layer norm"],
}
CASES = [("ecpix5-85f", name) for name in WORKLOADS]
CASES += [("colorlight-5a-75b", name) for name in FOR_FEW_PES]


@pytest.mark.long
@pytest.mark.parametrize(("board", "name"), CASES)
def test_the_model_is_within_3_percent_of_the_virtual_board(board, name):
    counted, predicted = on_board_and_model(board_named(board), (WORKLOADS | FOR_FEW_PES)[name])
    print(f"{counted.cycles:,} cycles counted; model {predicted.cycles / counted.cycles - 1:+.2%}")
    for exact in "instructions", "macs", "bytes_read", "bytes_written":
        assert predicted.counters[exact] == counted.counters[exact]
    assert predicted.cycles == pytest.approx(counted.cycles, rel=0.03)
