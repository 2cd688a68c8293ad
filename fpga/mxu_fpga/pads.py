"""The registers and delays between a system and the pins of an SDRAM, or of an Ethernet PHY."""

from typing import Any, NamedTuple

from amaranth import Cat, ClockSignal, Instance, IOPort, Module, Signal, Value
from amaranth.hdl import ValueLike

from mxu_fpga.primitives import bidirectional, double_rate_output, registered
from mxu_hw.system.system import System

_DELAY_STEP_NS = 0.025
_PHY_RESET_SECONDS = 0.01  # What a KSZ9031 needs before it reads its straps.


class PhyDelays(NamedTuple):
    """What the FPGA adds, in ns, so that each side's clock edge falls within its data."""

    received_data: float
    transmit_clock: float


def sdram(m: Module, system: System, top: Any) -> None:
    """`top` has the pins, less those that the board ties and the data, which are made here."""
    # From a register in the pad, the inverted clock has the same delay as the other outputs.
    m.d.comb += top.sdram_clk.eq(double_rate_output(m, "forwarded_clock", ClockSignal(), 0, 1))
    command = Cat(top.sdram_we, top.sdram_cas, top.sdram_ras)
    m.d.comb += [
        command.eq(registered(m, "command", system.command, pad="output", ones=True)),
        top.sdram_ba.eq(registered(m, "bank", system.bank, pad="output")),
        top.sdram_a.eq(registered(m, "address", system.address, pad="output")),
    ]
    if "dqm" in system.signature.members:
        m.d.comb += top.sdram_dqm.eq(registered(m, "dqm", system.dqm, pad="output", ones=True))
    for tied, level in ("sdram_clk_en", 1), ("sdram_cs", 0):
        if tied in top.signature.members:
            m.d.comb += getattr(top, tied).eq(level)

    width, falling = len(system.dq_out), system.pads.falling_edge
    pins, levels = IOPort(width, name="sdram_dq"), Signal(width)
    driven = registered(m, "driven", system.dq_out, pad="output")
    released = (~system.dq_enable).replicate(width)
    released = registered(m, "released", released, pad="output", ones=True)
    bidirectional(m, "dq", pins, driven=driven, released=released, levels=levels)
    word = registered(m, "sampled", levels, pad="input", falling_edge=falling)
    # nextpnr times a pad's register as if on the rising edge, but gets one in the fabric right.
    for stage in range(1, system.pads.input_registers):
        word = registered(m, f"held_{stage}", word, pad=None, falling_edge=falling)
    m.d.comb += system.dq_in.eq(word)


def rgmii(m: Module, system: System, top: Any, delays: PhyDelays) -> None:
    """Both directions run on the PHY's receive clock, which goes back to it as its transmit one."""
    clock = top.eth_rx_clk
    m.d.comb += system.phy_clock.eq(clock)

    rising, falling = Cat(system.rx_data[:4], system.rx_control[0]), Signal(5)
    m.d.comb += Cat(system.rx_data[4:], system.rx_control[1]).eq(falling)
    for n, pin in enumerate(Cat(top.eth_rx_data, top.eth_rx_ctl)):
        late = _delayed(m, f"rx_{n}", pin, delays.received_data)
        m.submodules[f"rx_{n}"] = Instance(
            "IDDRX1F", i_SCLK=clock, i_RST=0, i_D=late, o_Q0=rising[n], o_Q1=falling[n]
        )

    def send(name: str, pin: Value, first: ValueLike, second: ValueLike, delay_ns: float) -> None:
        level = double_rate_output(m, name, clock, first, second)
        m.d.comb += pin.eq(_delayed(m, name, level, delay_ns))

    # The data pass through a delay of no steps, which has the same fixed part as the clock's.
    for n, pin in enumerate(top.eth_tx_data):
        send(f"tx_{n}", pin, system.tx_data[n], system.tx_data[4 + n], 0)
    send("tx_control", top.eth_tx_ctl, system.tx_control[0], system.tx_control[1], 0)
    send("tx_clock", top.eth_tx_clk, 1, 0, delays.transmit_clock)


def phy_reset(m: Module, clock_hz: int) -> Value:
    """High for a while after configuration. The button leaves the PHY, and its link, alone."""
    waited = Signal(round(_PHY_RESET_SECONDS * clock_hz).bit_length() + 1, reset_less=True)
    with m.If(~waited[-1]):
        m.d.sync += waited.eq(waited + 1)
    return ~waited[-1]


def _delayed(m: Module, name: str, level: Value, nanoseconds: float) -> Signal:
    late = Signal(name=f"{name}_late")
    m.submodules[f"{name}_delay"] = Instance(
        "DELAYG",
        p_DEL_MODE="SCLK_ALIGNED",
        p_DEL_VALUE=round(nanoseconds / _DELAY_STEP_NS),
        i_A=level,
        o_Z=late,
    )
    return late
