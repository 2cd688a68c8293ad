"""LambdaConcept's ECPIX-5, on block RAM alone."""

from amaranth_boards import ecpix5

from mxu import Config
from mxu_fpga.board import Board
from mxu_hw.system.preset import Preset

BOARDS = (
    Board(
        preset=Preset(
            name="ecpix5-45f",
            config=Config(2, 2, lanes=1, bus_bits=32, scratchpad_kib=16),
            clock_hz=50_000_000,
            memory=128 * 1024,
        ),
        platform=ecpix5.ECPIX545Platform,
        lights=(("rgb_led", 0, "b"), ("rgb_led", 1, "b"), ("rgb_led", 2, "g"), ("rgb_led", 3, "r")),
        reset=("rst", 0),
        loader="ecpix5",
    ),
)
