"""Looking through an element-wise node: its operands, in the shape of some view of it."""

from dataclasses import replace

from mxu.ir.layout import Axis, Factor, merged, varies
from mxu.ir.tensor import Kind, Tensor


def through(x: Tensor, flat: Tensor) -> Tensor | None:
    """The view `x`, taken of `flat` in place of its own node. None if no strides describe it."""
    digits = [*reversed(flat.factors)]  # Of a place in the node, in mixed radix. The lowest first.
    offset, place, highest = flat.offset, x.offset, []
    for size, stride in digits:
        place, digit = divmod(place, size)
        offset += digit * stride
        highest.append(digit)

    def mapped(size: int, step: int) -> Axis | None:
        factors = []
        for n, (radix, stride) in enumerate(digits if step else ()):
            if step % radix == 0:
                step //= radix
                continue
            taken = size if (size - 1) * step < radix else radix // step
            if not taken or size % taken or (taken < size and radix % step):
                return None
            factors.append(Factor(taken, step * stride))
            highest[n] += (taken - 1) * step
            size, step = size // taken, 1
            if size == 1:
                break
        return (Factor(size, 0), *reversed(factors))

    axes = []
    for axis in x.axes:
        parts = [mapped(*factor) for factor in axis]
        if None in parts:
            return None
        axes.append(merged(factor for part in parts for factor in part or ()))
    carries = any(top >= radix for top, (radix, _) in zip(highest, digits, strict=True))
    return None if carries else Tensor(flat.node, offset, tuple(axes))


def operands_of(x: Tensor, *kinds: Kind) -> list[Tensor]:
    """In the shape of `x`. There are none unless it is of these element-wise kinds."""
    found = [through(x, flat) for flat in x.node.operands] if x.node.op in kinds else []
    return [] if None in found else [each for each in found if each]


def before_copies(x: Tensor) -> Tensor:
    """What `x` is a copy of, perhaps rounded."""
    while x.node.value is None and (sources := operands_of(x, Kind.COPY)):
        (x,) = sources
    return x


def moves_along(x: Tensor, axis: int) -> bool:
    return varies(x.axes[axis])


def without_repeats(x: Tensor) -> Tensor:
    return replace(x, axes=tuple(merged(f for f in axis if f.stride) for axis in x.axes))
