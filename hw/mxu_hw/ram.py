"""The one kind of RAM that the design uses, which every FPGA family and RAM compiler has."""

from amaranth import Module
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out
from amaranth.utils import ceil_log2

from mxu_hw.block import Block


class Ram(Block):
    """A write port, and a read port that answers a cycle later and holds while `read` is low.

    Nothing relies on its contents at power-on, nor on what is read from an address in the cycle
    when it is written. `no_rw_check` tells yosys so, which saves a bypass around each RAM.
    """

    def __init__(self, width: int, depth: int) -> None:
        self.width, self.depth = width, max(depth, 2)
        self.variant = f"{width}x{depth}"
        address = address_width(depth)
        super().__init__(
            {
                "write": In(1),
                "write_address": In(address),
                "write_data": In(width),
                "read": In(1),
                "read_address": In(address),
                "read_data": Out(width),
            }
        )

    def build(self, m: Module) -> None:
        m.submodules.cells = cells = Memory(
            shape=self.width, depth=self.depth, init=[], attrs={"no_rw_check": 1}
        )
        writer, reader = cells.write_port(), cells.read_port()
        m.d.comb += [
            writer.en.eq(self.write),
            writer.addr.eq(self.write_address),
            writer.data.eq(self.write_data),
            reader.en.eq(self.read),
            reader.addr.eq(self.read_address),
            self.read_data.eq(reader.data),
        ]


def address_width(depth: int) -> int:
    """At least one bit, since Verilog has no empty vector."""
    return max(1, int(ceil_log2(depth)))
