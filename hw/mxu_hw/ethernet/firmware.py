"""The processor's program: Ethernet, ARP, IPv4 and ping. `requests` has the link's commands.

It reads each frame once, from front to back, and drops it at the first thing that it does not
like. It checks a frame's length before it reads beyond the 60 bytes that all have.
"""

from mxu.spec.datagrams import IP_HEADER_BYTES, LEASE_SECONDS, MTU, Station
from mxu.spec.protocol import Identity
from mxu_hw.ethernet import variables as v
from mxu_hw.ethernet.headers import (
    AROUND_PACKET,
    DROP,
    IPV4,
    LENGTH,
    PLAIN_IPV4,
    UDP,
    begin_frame,
    begin_packet,
    halves,
    ones_complement_sum,
)
from mxu_hw.ethernet.microcode import TICK_BITS, Action, Assembler, Flag, Operation
from mxu_hw.ethernet.requests import serve

_ARP, _ICMP = 0x0806, 1
_BROADCAST, _MULTICAST_BIT = 0xFFFF, 0x0100
_ARP_FOR_IPV4 = 1, IPV4, 0x0604  # Ethernet's and IP's types, and the sizes of their addresses.
_ARP_REQUEST, _ARP_REPLY, _ARP_PADDING = 1, 2, 20
_FRAGMENT = 0x3FFF  # The flag for more fragments, and the offset of this one.
_ECHO_REQUEST, _ECHO_REPLY, _ICMP_HEADER_BYTES = 0x0800, 0, 8
_BEFORE_ECHOED = 40  # Bytes in the buffer's words, up to the end of the ICMP checksum.


def firmware(station: Station, identity: Identity, *, lease_cycles: int | None = None) -> list[int]:
    """The ROM's words. They hold the key. A lease lasts `LEASE_SECONDS` unless it is given."""
    a = Assembler()
    for register in *v.OWNER, *v.NEXT_WRITE, v.LEASE:
        a.set(register, 0)
    _await_frame(a)
    _ethernet(a, station)
    _ip(a, station)
    cycles = lease_cycles or round(LEASE_SECONDS * identity.clock_hz)
    serve(a, station, identity, min(cycles >> TICK_BITS, 0xFFFF))
    _arp(a, station)
    _ping(a, station)
    return a.words()


def _await_frame(a: Assembler) -> None:
    a.label(DROP)
    a.load(0, Action.SEEK)
    a.label("idle")
    a.jump_if(Flag.TICK, "tick")
    a.label("look")
    a.jump_if(Flag.ARRIVED, "frame")
    a.jump("idle")
    a.label("tick")
    a.load(v.LEASE, Action.CLEAR_TICK)
    a.jump_if_equal(0, "look")
    a.compute(Operation.ADD, -1, store=v.LEASE)
    a.jump("look")


def _ethernet(a: Assembler, station: Station) -> None:
    first, *rest = halves(station.mac)
    a.label("broadcast")
    a.expect(_BROADCAST, _BROADCAST, otherwise=DROP)
    a.take(None, None, None)
    a.expect(_ARP, otherwise=DROP)
    a.jump("arp")

    a.label("frame")
    a.take(v.DESCRIPTOR, None, None)  # The frame begins in the middle of a word.
    a.jump_if_equal(_BROADCAST, "broadcast")
    a.jump_unless_equal(first, DROP)
    a.expect(*rest, otherwise=DROP)
    _take_sender(a)
    a.take()
    a.jump_if_equal(_ARP, "arp")
    a.jump_unless_equal(IPV4, DROP)


def _take_sender(a: Assembler) -> None:
    a.take(v.PEER_MAC[0])
    a.jump_if_any(_MULTICAST_BIT, DROP)
    a.take(*v.PEER_MAC[1:])


def _arp(a: Assembler, station: Station) -> None:
    mac, address = halves(station.mac), halves(station.address.packed)
    a.label("arp")
    a.expect(*_ARP_FOR_IPV4, _ARP_REQUEST, otherwise=DROP)
    _take_sender(a)
    a.take(*v.PEER_IP, None, None, None)
    a.expect(*address, otherwise=DROP)
    begin_frame(a, station, _ARP)
    a.put(*_ARP_FOR_IPV4, _ARP_REPLY, *mac, *address, *v.PEER_MAC, *v.PEER_IP)
    a.put(*halves(bytes(_ARP_PADDING)), then=Action.FINISH)
    a.jump(DROP)


def _ip(a: Assembler, station: Station) -> None:
    """A whole packet for us, with no options and a right checksum. Falls through if it is UDP."""

    def add_to_sum(*, take: bool = False, with_carry: bool = True) -> None:
        a.compute(Operation.ADD, v.SUM, take=take, store=v.SUM, with_carry=with_carry)

    a.take(v.SUM)
    a.mask(0xFF00)
    a.jump_unless_equal(PLAIN_IPV4, DROP)
    a.take(v.PACKET_BYTES)
    add_to_sum(with_carry=False)
    add_to_sum(take=True)  # Its identification.
    a.take()
    a.jump_if_any(_FRAGMENT, DROP)
    add_to_sum()
    a.take(v.PROTOCOL)
    add_to_sum()
    add_to_sum(take=True)  # Its checksum.
    for register in v.PEER_IP:
        a.take(register)
        add_to_sum()
    a.expect(*halves(station.address.packed), otherwise=DROP)
    a.add(ones_complement_sum(halves(station.address.packed)), with_carry=True)
    a.add(0, with_carry=True)
    a.jump_unless_equal(0xFFFF, DROP)
    a.load(v.PROTOCOL)
    a.mask(0xFF)
    a.jump_unless_equal(UDP, "ping")


def _ping(a: Assembler, station: Station) -> None:
    """The reply's checksum follows from the request's, so it is wrong if that was."""
    a.label("ping")
    a.jump_unless_equal(_ICMP, DROP)
    a.expect(_ECHO_REQUEST, otherwise=DROP)
    a.load(v.DESCRIPTOR)
    a.mask(LENGTH)
    a.jump_if_above(MTU + AROUND_PACKET, DROP)
    a.store(v.END)
    a.compute(Operation.ADD, 1 - AROUND_PACKET, store=v.SUM)
    a.load(v.PACKET_BYTES)
    a.jump_if_below(IP_HEADER_BYTES + _ICMP_HEADER_BYTES, DROP)
    a.compute(Operation.XOR, -1)
    a.add(v.SUM)
    a.jump_unless(Flag.CARRY, DROP)  # The packet is longer than its frame.

    begin_packet(a, station, _ICMP)
    a.put(_ECHO_REPLY)
    a.compute(Operation.ADD, _ECHO_REQUEST, take=True)
    a.compute(Operation.ADD, 0, with_carry=True, put=True)
    a.load(v.END)
    a.add(1)  # Two bytes before the frame, less its CRC of four, and three to round up.
    a.mask(~3)
    a.compute(Operation.ADD, -_BEFORE_ECHOED - 4, store=v.END)
    a.label("echo")
    for _ in range(2):
        a.compute(Operation.XOR, 0, take=True, put=True)
    a.load(-4)
    a.compute(Operation.ADD, v.END, store=v.END)
    a.jump_unless_equal(0, "echo")
    a.compute(Operation.XOR, 0, take=True, put=True)
    a.compute(Operation.XOR, 0, take=True, put=True, action=Action.FINISH)
    a.jump(DROP)
