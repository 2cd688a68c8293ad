"""The part of the firmware that begins a reply, and what its other parts share."""

import struct
from collections.abc import Iterable

from mxu.spec.datagrams import Station
from mxu.spec.protocol import CRC_BYTES
from mxu_hw.ethernet import variables as v
from mxu_hw.ethernet.mac import DELIMITER, ETHERNET_HEADER_BYTES, PREAMBLE, Descriptor
from mxu_hw.ethernet.microcode import Assembler, Flag, Operation

DROP = "drop"
"""The label at which the firmware is done with a frame."""
IPV4, UDP = 0x0800, 17
AROUND_PACKET = ETHERNET_HEADER_BYTES + CRC_BYTES
LENGTH, SEALED, SLOW = (
    int(Descriptor.const({name: (1 << Descriptor[name].width) - 1}).as_bits())
    for name in ("length", "sealed", "slow")
)
"""Masks for `variables.DESCRIPTOR`."""
PLAIN_IPV4 = 0x4500
"""How a header of version 4 with no options begins."""
_DO_NOT_FRAGMENT, _TIME_TO_LIVE = 0x4000, 64


def halves(data: bytes) -> list[int]:
    return [half for (half,) in struct.iter_unpack(">H", data)]


def ones_complement_sum(values: Iterable[int]) -> int:
    return (sum(values) - 1) % 0xFFFF + 1


def begin_frame(a: Assembler, station: Station, ethertype: int) -> None:
    a.wait(Flag.ROOM, until=True)
    a.put(PREAMBLE << 8 | DELIMITER, *v.PEER_MAC, *halves(station.mac), ethertype)


def begin_packet(a: Assembler, station: Station, protocol: int) -> None:
    """Of `variables.PACKET_BYTES`, as far as the end of its IP header."""
    fixed = 0, _DO_NOT_FRAGMENT, _TIME_TO_LIVE << 8 | protocol
    address = halves(station.address.packed)
    begin_frame(a, station, IPV4)
    a.put(PLAIN_IPV4, v.PACKET_BYTES, *fixed)
    a.load(ones_complement_sum([PLAIN_IPV4, *fixed, *address]))
    a.add(v.PACKET_BYTES)
    for half in v.PEER_IP:
        a.add(half, with_carry=True)
    for _ in range(2):  # Adding the carry can carry again.
        a.add(0, with_carry=True)
    a.compute(Operation.XOR, -1, put=True)
    a.put(*address, *v.PEER_IP)
