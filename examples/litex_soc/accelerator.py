"""Adds an exported mxu core to any LiteX SoC that has SDRAM. It imports nothing from mxu.

    soc = BaseSoC(...)  # As in the board's target in litex-boards
    add_mxu(soc, "rtl")  # The folder that `mxu verilog --block core -o rtl` wrote

The registers go on the SoC's bus, as the region `mxu`. The core reaches memory through a LiteDRAM
port of its own, so it never waits for that bus, and never sees what is in the CPU's caches.
"""

import re
from pathlib import Path

from litedram.frontend.axi import LiteDRAMAXI2Native
from litex.gen import LiteXModule
from litex.soc.integration.soc import SoCRegion
from litex.soc.interconnect.axi import AXIInterface, AXILiteInterface
from litex.soc.interconnect.csr_eventmanager import EventManager, EventSourceLevel
from migen import ClockSignal, Instance, ResetSignal

REGISTER_BYTES = 0x1000

# The signals of each channel that the core has, besides `valid` and `ready`.
LITE = {"aw": "addr", "w": "data strb", "b": "resp", "ar": "addr", "r": "data resp"}
BURST = "id addr len size burst lock cache prot"
FULL = {"aw": BURST, "w": "data strb last", "b": "id resp", "ar": BURST, "r": "id data resp last"}


class MxuCore(LiteXModule):
    """The module `mxu_core`, in the `sys` clock domain."""

    def __init__(self, bus_bits):
        self.registers = AXILiteInterface()
        self.memory = AXIInterface(data_width=bus_bits)
        self.ev = EventManager()
        self.ev.halted = EventSourceLevel()
        self.ev.finalize()
        self.specials += Instance(
            "mxu_core",
            i_aclk=ClockSignal(),
            i_aresetn=~ResetSignal(),
            o_irq=self.ev.halted.trigger,
            **wires("s_axil", self.registers, LITE, driven=("b", "r")),
            **wires("m_axi", self.memory, FULL, driven=("aw", "w", "ar")),
        )


def wires(prefix, bus, channels, driven):
    """An AXI bus as arguments of `Instance`. The core is the source of the `driven` channels."""
    found = {}
    for name, signals in channels.items():
        channel = getattr(bus, name)
        along, against = "oi" if name in driven else "io"
        for signal in [*signals.split(), "valid"]:
            found[f"{along}_{prefix}_{name}{signal}"] = getattr(channel, signal)
        found[f"{against}_{prefix}_{name}ready"] = channel.ready
    return found


def add_mxu(soc, rtl):
    header = Path(rtl, "mxu_core.h").read_text()
    bus_bits = int(re.search(r"MXU_CORE_BUS_BITS (\d+)", header)[1])
    dram_bits = soc.sdram.crossbar.controller.data_width
    if bus_bits < dram_bits:  # A bus that is narrower would waste most of each access.
        raise ValueError(f"this SDRAM moves {dram_bits} bits at once; use --bus-bits {dram_bits}")

    soc.platform.add_source(str(Path(rtl, "mxu_core.v")))
    soc.mxu = core = MxuCore(bus_bits)
    soc.bus.add_slave("mxu", core.registers, SoCRegion(size=REGISTER_BYTES, cached=False))
    soc.irq.add("mxu")
    soc.mxu_bridge = LiteDRAMAXI2Native(
        core.memory,
        soc.sdram.crossbar.get_port(data_width=bus_bits),
        base_address=soc.bus.regions["main_ram"].origin,
    )
