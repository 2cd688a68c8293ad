"""The Ethernet link behind the boards' own pads, for `rgmii_bench` under Icarus."""

from xml.etree import ElementTree

from amaranth.lib.wiring import In, Out, connect

from mxu.support.process import run_tool
from mxu_fpga import pads
from mxu_hw.block import Block, add
from mxu_hw.ethernet.firmware import firmware
from mxu_hw.ethernet.link import EthernetLink
from mxu_hw.memory.block_memory import BlockMemory
from mxu_hw.verilog import to_verilog
from mxu_sim.runner import simulators
from mxu_sim.verilated.firmware import LOADED_FIRMWARE, firmware_plusarg
from mxu_sim.verilated.sources import read_source
from tests.support.ethernet_rig import IDENTITY
from tests.support.packets import STATION


class AtThePins(Block):
    def __init__(self):
        widths = {"clk": 1, "ctl": 1, "data": 4}
        super().__init__(
            {f"eth_rx_{name}": In(width) for name, width in widths.items()}
            | {f"eth_tx_{name}": Out(width) for name, width in widths.items()}
        )

    def build(self, m):
        link = add(m, "link", EthernetLink(32, IDENTITY))
        connect(m, link.memory, add(m, "memory", BlockMemory(4096, 32)).bus)
        m.d.comb += link.listening.eq(1)
        pads.rgmii(m, link, self, pads.PhyDelays(received_data=0, transmit_clock=2))


def run(folder):
    """The verdict on each of the bench's tests."""
    top = AtThePins()
    verilog = to_verilog(top, LOADED_FIRMWARE) + read_source("ecp5.v") + read_source("firmware.v")
    launch = simulators.prepare("icarus", top.module_name, verilog, folder, waves=False)
    run_tool(
        [*launch.command, firmware_plusarg(firmware(STATION, IDENTITY), folder)],
        doing="simulating RGMII",
        log=folder / "sim.log",
        cwd=folder,
        env=launch.environment | {"COCOTB_TEST_MODULES": "tests.support.rgmii_bench"},
        timeout=1800,
    )
    return [_verdict(case) for case in ElementTree.parse(folder / "results.xml").iter("testcase")]


def _verdict(case):
    return next((x.tag for x in case if x.tag in ("failure", "error", "skipped")), "pass")
