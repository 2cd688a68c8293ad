"""The link's commands as UDP datagrams, for both the host and the hardware.

A request is `ECHOED`, `ORDER` and, for a write, data. Its reply is `ECHOED` again, any data, and
`TRAILER`. Each ends in its CRC-32, as zlib gives it and little-endian. The fields are big-endian.
Data is padded at both ends to whole 32-bit words of the board's memory.

KNOCK is the only request that needs no key. It changes nothing, and its reply is `DOORPLATE`.
GREET makes its session the board's owner if there is none, if the owner's lease has run out, or
if its address is the owner's session. Every request of the owner renews the lease, and RELEASE
ends it. A write runs only if its sequence number is the next, and only a reset makes that 0 again.

Frozen for all versions: `PORT`, KNOCK, and its reply.
"""

import hashlib
import struct
from dataclasses import dataclass, field
from ipaddress import IPv4Address

from mxu.spec.protocol import CRC_BYTES
from mxu.support.errors import ConfigError

PORT = 28024
DEFAULT_ADDRESS = IPv4Address("169.254.77.1")
"""Link-local, so no router forwards anything to it."""
KEY_BYTES = 16
FINGERPRINT_BYTES = 7
WORD_BYTES = 4
LEASE_SECONDS = 2.0

ECHOED = struct.Struct(">HHII")
"""The command, the size of the data without its padding, a tag, and the session."""
ORDER = struct.Struct(f">{KEY_BYTES}sII")
"""The key, a write's sequence number, and the address."""
TRAILER = struct.Struct(">HHI")
"""The outcome, not zero if the line is slower than a gigabit, and the next write's number."""
DOORPLATE = struct.Struct(f">4sB{FINGERPRINT_BYTES}s")
"""`protocol.MAGIC`, the protocol's version, and the key's fingerprint."""
TENANT = struct.Struct(">4sHxx")
"""The data of a BUSY reply: the owner's IP address, and a count of its requests."""

QUIET = 0x100
"""Added to the command of a write or an empty read that needs no reply if it succeeds."""
WRITES_PER_REPLY = 8
"""A host asks for one at least so often."""
SMALLEST_SESSION = 1 << 16

IP_HEADER_BYTES, UDP_HEADER_BYTES, MTU = 20, 8, 1500
LONGEST_DATAGRAM = MTU - IP_HEADER_BYTES - UDP_HEADER_BYTES
REQUEST_BYTES = ECHOED.size + ORDER.size + CRC_BYTES
REPLY_BYTES = ECHOED.size + TRAILER.size + CRC_BYTES
MOST_DATA = LONGEST_DATAGRAM - REQUEST_BYTES
"""With its padding."""

LINE_OVERHEAD = 8 + 14 + IP_HEADER_BYTES + UDP_HEADER_BYTES + 4 + 12
"""Around a datagram: the preamble, three headers, the frame's CRC, and the gap."""


def fingerprint(key: bytes) -> bytes:
    """Tells keys apart, and gives none away."""
    return hashlib.sha256(b"mxu key " + key).digest()[:FINGERPRINT_BYTES]


@dataclass(frozen=True)
class Station:
    """What is stamped into one board's bitstream."""

    address: IPv4Address
    key: bytes = field(repr=False)

    def __post_init__(self) -> None:
        if len(self.key) != KEY_BYTES:
            raise ConfigError(f"a key has {KEY_BYTES} bytes, not {len(self.key)}")

    @property
    def mac(self) -> bytes:
        """Locally administered, and as unique on its network as the IP address in it."""
        return b"\x02m" + self.address.packed
