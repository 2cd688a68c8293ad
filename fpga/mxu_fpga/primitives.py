"""The ECP5's PLL and the registers in its pads."""

from typing import NamedTuple

from amaranth import ClockSignal, Instance, IOPort, Module, Signal, Value
from amaranth.hdl import ValueLike

from mxu import ConfigError

_DETECTOR_HZ = 10e6, 400e6
_VCO_HZ = 400e6, 800e6
_MOST_FEEDBACK, _MOST_DIVISION = 80, 128


class Dividers(NamedTuple):
    """The PLL gives its input × `feedback` ÷ `reference`, from a VCO `output` times as fast."""

    reference: int
    feedback: int
    output: int


def dividers(input_hz: int, output_hz: int) -> Dividers:
    """Exact, with the phase detector as fast as can be and the VCO near the middle of its range."""
    output = min(round(sum(_VCO_HZ) / 2 / output_hz), _MOST_DIVISION)
    for reference in range(1, int(input_hz // _DETECTOR_HZ[0]) + 1):
        feedback, rest = divmod(output_hz * reference, input_hz)
        if (
            not rest
            and feedback <= _MOST_FEEDBACK
            and input_hz / reference <= _DETECTOR_HZ[1]
            and _VCO_HZ[0] <= output_hz * output <= _VCO_HZ[1]
        ):
            return Dividers(reference, feedback, output)
    raise ConfigError(
        f"the PLL cannot make {output_hz / 1e6:g} MHz from {input_hz / 1e6:g} MHz; choose a "
        "multiple of the oscillator, or of a whole fraction of it that is 10 MHz or more"
    )


def pll(m: Module, source: Value, chosen: Dividers) -> tuple[Signal, Signal]:
    """Returns the clock, and an asynchronous signal that says that it is stable."""
    clock, locked = Signal(), Signal()
    idle = "RST STDBY PHASESEL0 PHASESEL1 PLLWAKESYNC ENCLKOP"
    m.submodules.pll = Instance(
        "EHXPLLL",
        *[("i", port, 0) for port in idle.split()],
        *[("i", port, 1) for port in ("PHASEDIR", "PHASESTEP", "PHASELOADREG")],
        # The loop filter and the phase are as Project Trellis's ecppll sets them.
        a_ICP_CURRENT="12",
        a_LPF_RESISTOR="8",
        a_MFG_ENABLE_FILTEROPAMP="1",
        a_MFG_GMCREF_SEL="2",
        p_CLKI_DIV=chosen.reference,
        p_CLKFB_DIV=chosen.feedback,
        p_CLKOP_DIV=chosen.output,
        p_CLKOP_CPHASE=chosen.output // 2 - 1,
        p_CLKOP_ENABLE="ENABLED",
        p_FEEDBK_PATH="CLKOP",
        i_CLKI=source,
        i_CLKFB=clock,
        o_CLKOP=clock,
        o_LOCK=locked,
    )
    return clock, locked


def registered(
    m: Module,
    name: str,
    value: ValueLike,
    *,
    pad: str | None,
    ones: bool = False,
    falling_edge: bool = False,
) -> Signal:
    """`value` a cycle later, from registers that power up as zeros or `ones` and have no reset.

    They are in the "input" or the "output" side of a `pad`, or with None in the fabric.
    """
    result = Signal(len(Value.cast(value)), name=name)
    for bit, source in enumerate(Value.cast(value)):
        m.submodules[f"{name}_{bit}"] = Instance(
            "TRELLIS_FF",
            *([("a", "syn_useioff", 1), ("a", "ioff_dir", pad)] if pad else []),
            a_keep=1,
            p_CLKMUX="INV" if falling_edge else "CLK",
            p_CEMUX="1",
            p_REGSET="SET" if ones else "RESET",
            i_CLK=ClockSignal(),
            i_LSR=0,
            i_DI=source,
            o_Q=result[bit],
        )
    return result


def bidirectional(
    m: Module, name: str, pins: IOPort, *, driven: Value, released: Value, levels: Value
) -> None:
    """Pads that show `driven` unless they are `released`, and whose `levels` can be read."""
    for bit in range(len(pins)):
        m.submodules[f"{name}_{bit}"] = Instance(
            "TRELLIS_IO",
            p_DIR="BIDIR",
            io_B=pins[bit],
            i_I=driven[bit],
            i_T=released[bit],
            o_O=levels[bit],
        )


def double_rate_output(
    m: Module, name: str, clock: Value, first: ValueLike, second: ValueLike
) -> Signal:
    """For a pad: `first` while `clock` is high, and `second` while it is low."""
    level = Signal(name=f"{name}_level")
    m.submodules[name] = Instance(
        "ODDRX1F", i_SCLK=clock, i_RST=0, i_D0=first, i_D1=second, o_Q=level
    )
    return level
