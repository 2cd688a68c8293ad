"""Arithmetic on whole numbers."""

from numbers import Integral


def ceil_div(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def next_power_of_two(at_least: int) -> int:
    return 1 << (at_least - 1).bit_length()


def is_integer(value: object) -> bool:
    """Python's or numpy's, but no bool."""
    return isinstance(value, Integral) and not isinstance(value, bool)
