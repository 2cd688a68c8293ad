"""What both memories assume of their bus."""

from amaranth.utils import exact_log2

from mxu import ConfigError

BOUNDARY_BITS = 12
"""No AXI burst crosses 4 KiB, so only these bits of its address ever change."""

_BUS_WIDTHS = (32, 64, 128, 256, 512, 1024)


def offset_bits(bus_bits: int) -> int:
    """The bits of an address that select a byte within a beat."""
    if bus_bits not in _BUS_WIDTHS:
        raise ConfigError(f"bus_bits must be a power of two from 32 to 1024, not {bus_bits!r}")
    return int(exact_log2(bus_bits // 8))
