"""The Ethernet firmware's ROM as a DP16KD with its output register."""

from amaranth import Cat, ClockSignal, Const, Instance, Module

from mxu_fpga.ecp5.pins import RAM_ADDRESS_PINS, RAM_DATA_PINS, inputs, outputs
from mxu_hw.ethernet.processor import FirmwareRom

_HALVES_PER_INITVAL, _INITVAL_STRIDE = 16, 20


def firmware_rom(block: FirmwareRom, m: Module) -> None:
    """At 36 bits, port B reads on the data pins of both ports."""
    halves = [half for word in block.contents for half in divmod(word, 1 << RAM_DATA_PINS)[::-1]]
    contents = []
    for row, first in enumerate(range(0, len(halves), _HALVES_PER_INITVAL)):
        values = halves[first : first + _HALVES_PER_INITVAL]
        bits = sum(value << n * _INITVAL_STRIDE for n, value in enumerate(values))
        width = _HALVES_PER_INITVAL * _INITVAL_STRIDE
        contents.append(("p", f"INITVAL_{row:02X}", Const(bits, width)))
    address = Cat(Const(0, RAM_ADDRESS_PINS - len(block.address)), block.address)
    m.submodules.cell = Instance(
        "DP16KD",
        *contents,
        *[("p", f"DATA_WIDTH_{port}", len(block.word)) for port in "AB"],
        *[("p", f"REGMODE_{port}", "OUTREG") for port in "AB"],
        *[("i", f"CLK{port}", ClockSignal()) for port in "AB"],
        *[("i", f"CS{port}{n}", 0) for port in "AB" for n in range(3)],
        *[("i", pin, 0) for pin in ("RSTA", "RSTB", "WEB", "CEA")],
        *[("i", pin, 1) for pin in ("OCEA", "OCEB", "WEA", "CEB")],
        *inputs("ADA", Const(0), RAM_ADDRESS_PINS),
        *inputs("ADB", address, RAM_ADDRESS_PINS),
        *inputs("DIA", Const(0), RAM_DATA_PINS),
        *inputs("DIB", Const(0), RAM_DATA_PINS),
        *outputs("DOA", block.word[:RAM_DATA_PINS]),
        *outputs("DOB", block.word[RAM_DATA_PINS:]),
        p_GSR="AUTO",
    )
