"""The CRC-32 of Ethernet and zlib, a byte a cycle."""

from amaranth import Cat, Module, Signal, Value
from amaranth.lib.crc.catalog import CRC32_ISO_HDLC
from amaranth.lib.wiring import In, Out

from mxu_hw.block import Block

_BITS = CRC32_ISO_HDLC.crc_width
_CRC = CRC32_ISO_HDLC(data_width=8)
FRESH = _CRC.compute(b"") ^ CRC32_ISO_HDLC.xor_output
"""The remainder of no bytes."""
RESIDUE = _CRC.residue()
"""The remainder of any bytes that end in their CRC."""


class Checksum(Block):
    """The CRC-32 of each `valid` byte since `clear`, a byte a cycle and a cycle late.

    `matches` says that those bytes end in their own CRC.
    """

    def __init__(self) -> None:
        super().__init__(
            {"byte": In(8), "valid": In(1), "clear": In(1), "crc": Out(_BITS), "matches": Out(1)}
        )

    def build(self, m: Module) -> None:
        remainder = Signal(_BITS, init=FRESH)
        leaving = Signal(8)
        m.d.comb += [
            leaving.eq(remainder[:8] ^ self.byte),
            self.crc.eq(remainder ^ CRC32_ISO_HDLC.xor_output),
            self.matches.eq(remainder == RESIDUE),
        ]
        with m.If(self.clear):
            m.d.sync += remainder.eq(remainder.init)
        with m.Elif(self.valid):
            m.d.sync += remainder.eq(remainder[8:] ^ feedback(leaving))


def feedback(leaving: Value) -> Value:
    """A CRC is linear, so each bit that leaves the remainder adds a fixed pattern to the rest."""
    patterns = [_CRC.compute([1 << n]) ^ _CRC.compute([0]) for n in range(8)]
    return Cat(
        Cat(bit for bit, pattern in zip(leaving, patterns, strict=True) if pattern >> n & 1).xor()
        for n in range(_BITS)
    )
