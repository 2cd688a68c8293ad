"""DP16KD with its output register, which yosys does not infer. It saves 4.6 ns at speed 6."""

from functools import partial

from amaranth import Cat, ClockSignal, Const, Fragment, Instance, Module, Mux, Shape, Signal, Value
from amaranth.hdl import MemoryInstance
from amaranth.lib.memory import Memory

from mxu.support.integers import ceil_div
from mxu_fpga.ecp5.pins import RAM_ADDRESS_PINS, RAM_DATA_PINS, inputs, outputs
from mxu_hw.block import add
from mxu_hw.ram import RegisteredRam

_WIDTH_AT_DEPTH = {512: 36, 1024: 18, 2048: 9, 4096: 4, 8192: 2, 16384: 1}
_BYTE = 9
_LUT_RAM_DEPTH, _LUT_RAM_WIDTH = 16, 4
_DEEPEST_IN_LUTS = 64  # Of the memories that are left to yosys.
_MOST_LUT_RAMS = 8  # A block RAM is thought worth more than this many, at six LUTs each.


def registered_ram(block: RegisteredRam, m: Module, *, worth: int = 0) -> None:
    """It is of LUTs if it is tiny, or if each block RAM that it saves is `worth` its LUT RAMs."""
    lut_rams = ceil_div(block.depth, _LUT_RAM_DEPTH) * ceil_div(block.width, _LUT_RAM_WIDTH)
    if lut_rams <= _MOST_LUT_RAMS or block.depth > max(_WIDTH_AT_DEPTH):
        block.build(m)
        return
    if lut_rams <= worth * _cells(block.width, block.depth):
        _of_luts(block, m)
        return
    lower = 1 << len(block.read_address) - 1
    halves = _cells(block.width, lower) + _cells(block.width, block.depth - lower)
    if halves < _cells(block.width, block.depth):
        _in_two(block, m, lower)
        return
    depth = _cell_depth(block.depth)
    width = _WIDTH_AT_DEPTH[depth]
    for low in range(0, block.width, width):
        m.submodules[f"bits_{low}"] = _cell(block, depth, slice(low, low + width))


THRIFTIER = tuple(partial(registered_ram, worth=worth) for worth in (18, 24, 32, 36))
"""Versions of `registered_ram`. Each builds more of the shallow RAMs from LUTs than the last."""


def cells_in(fragment: Fragment) -> int:
    """The block RAMs that it instantiates, and those that yosys will infer for its memories."""
    if isinstance(fragment, MemoryInstance):
        width, depth = Shape.cast(fragment._data.shape).width, fragment._data.depth
        deepest = max(_WIDTH_AT_DEPTH)
        cells = _cells(width, min(depth, deepest)) * ceil_div(depth, deepest)
        return cells if depth > _DEEPEST_IN_LUTS else 0
    if isinstance(fragment, Instance):
        return int(fragment.type == "DP16KD")
    return sum(cells_in(part) for part, *_ in fragment.subfragments)


def _cell_depth(depth: int) -> int:
    return min(option for option in _WIDTH_AT_DEPTH if option >= depth)


def _cells(width: int, depth: int) -> int:
    return ceil_div(width, _WIDTH_AT_DEPTH[_cell_depth(depth)])


def _of_luts(block: RegisteredRam, m: Module) -> None:
    attributes = {"no_rw_check": 1, "ram_style": "distributed"}
    m.submodules.cells = cells = Memory(
        shape=block.width, depth=block.depth, init=[], attrs=attributes
    )
    writer, reader = cells.write_port(), cells.read_port()
    answer = Signal(block.width, reset_less=True)
    with m.If(block.advance):
        m.d.sync += answer.eq(reader.data)
    m.d.comb += [
        Cat(writer.en, writer.addr, writer.data).eq(
            Cat(block.write, block.write_address, block.write_data)
        ),
        Cat(reader.en, reader.addr).eq(Cat(block.read, block.read_address)),
        block.read_data.eq(answer),
    ]


def _in_two(block: RegisteredRam, m: Module, lower: int) -> None:
    """One RAM for the `lower` addresses and a smaller one for the rest, with a LUT after them."""
    parts = [
        add(m, "lower", RegisteredRam(block.width, lower)),
        add(m, "upper", RegisteredRam(block.width, block.depth - lower)),
    ]
    for n, part in enumerate(parts):
        m.d.comb += part.write.eq(block.write & (block.write_address[-1] == n))
        for port in "write_address", "write_data", "read", "read_address", "advance":
            m.d.comb += getattr(part, port).eq(getattr(block, port))

    asked, answering = Signal(reset_less=True), Signal(reset_less=True)
    with m.If(block.read):
        m.d.sync += asked.eq(block.read_address[-1])
    with m.If(block.advance):
        m.d.sync += answering.eq(asked)
    m.d.comb += block.read_data.eq(Mux(answering, parts[1].read_data, parts[0].read_data))


def _cell(block: RegisteredRam, depth: int, bits: slice) -> Instance:
    """Port A writes and port B reads. At 36 bits, each has the data pins of both."""
    width = _WIDTH_AT_DEPTH[depth]
    written, read = block.write_data[bits], block.read_data[bits]
    if width > RAM_DATA_PINS:
        data_out = [*outputs("DOA", read[:RAM_DATA_PINS]), *outputs("DOB", read[RAM_DATA_PINS:])]
    else:
        data_out = outputs("DOB", read)

    def address(value: Value, below: int) -> Value:
        return Cat(Const(below, RAM_ADDRESS_PINS - (depth - 1).bit_length()), value)

    # With several bytes in a word, the pins below the address say which to write.
    all_bytes = (1 << width // _BYTE) - 1 if width > _BYTE else 0
    return Instance(
        "DP16KD",
        *[("p", f"DATA_WIDTH_{port}", width) for port in "AB"],
        *[("p", f"REGMODE_{port}", "OUTREG") for port in "AB"],
        *[("i", f"CLK{port}", ClockSignal()) for port in "AB"],
        *[("i", f"OCE{port}", block.advance) for port in "AB"],
        *[("i", f"CS{port}{n}", 0) for port in "AB" for n in range(3)],
        *[("i", pin, 0) for pin in ("RSTA", "RSTB", "WEB")],
        *inputs("ADA", address(block.write_address, all_bytes), RAM_ADDRESS_PINS),
        *inputs("ADB", address(block.read_address, 0), RAM_ADDRESS_PINS),
        *inputs("DIA", written[:RAM_DATA_PINS], RAM_DATA_PINS),
        *inputs("DIB", written[RAM_DATA_PINS:], RAM_DATA_PINS),
        *data_out,
        p_GSR="AUTO",
        i_WEA=1,
        i_CEA=block.write,
        i_CEB=block.read,
    )
