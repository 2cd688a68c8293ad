"""The ECP5's large cells have a port for each bit."""

from amaranth import Value

RAM_ADDRESS_PINS, RAM_DATA_PINS = 14, 18
"""On each of a DP16KD's two ports."""


def inputs(name: str, value: Value, count: int) -> list[tuple[str, str, Value | int]]:
    """For an `Instance`: `value` on the pins `name`0 and up, and zeros on the rest of `count`."""
    return [("i", f"{name}{n}", value[n] if n < len(value) else 0) for n in range(count)]


def outputs(name: str, value: Value) -> list[tuple[str, str, Value]]:
    return [("o", f"{name}{n}", bit) for n, bit in enumerate(value)]
