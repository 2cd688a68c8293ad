"""A table of constants."""

from collections.abc import Sequence

from amaranth import Module
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out

from mxu_hw.block import Block
from mxu_hw.ram import address_width


class Rom(Block):
    """`word` is the entry of `contents` at the `address` of the cycle before."""

    def __init__(self, name: str, width: int, contents: Sequence[int]) -> None:
        self.variant, self._contents = name, contents
        super().__init__({"address": In(address_width(len(contents))), "word": Out(width)})

    def build(self, m: Module) -> None:
        m.submodules.cells = cells = Memory(
            shape=len(self.word), depth=len(self._contents), init=self._contents
        )
        reader = cells.read_port()
        m.d.comb += [reader.addr.eq(self.address), self.word.eq(reader.data)]
