"""Building a value of a `lib.data` layout from named fields."""

from typing import Any

from amaranth import Cat, Const, Value
from amaranth.hdl import ShapeLike, ValueLike
from amaranth.lib import data


def pack(shape: ShapeLike, **fields: ValueLike) -> Any:
    """A `shape` with these fields, each cut or extended to its width. The others are zero."""
    layout = data.Layout.cast(shape)
    parts = []
    for name, field in layout:
        value = Value.cast(fields.pop(name, 0))
        if len(value) < field.width:
            value = value | Const(0, field.width)
        parts.append(value[: field.width])
    if fields:
        raise TypeError(f"{shape!r} has no field {next(iter(fields))!r}")
    return shape(Cat(parts))
