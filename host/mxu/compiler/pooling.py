"""Finding max pools that can be taken on chip, as their convolution's rows leave the array.

The pair becomes one MATMUL of the pool's size, whose value is a `Patches`. What stood between them
never reverses an order, so it follows the pool instead, and no bit of a result changes.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import product

import numpy as np

from mxu.compiler.patches import Patches, Slide, choose_patches
from mxu.ir.layout import Factor, merged, split, varies
from mxu.ir.primitives import known
from mxu.ir.rewriting import like, rewritten, uses_of
from mxu.ir.scopes import pieces_of
from mxu.ir.tensor import Kind, Node, Tensor, in_order
from mxu.spec.formats import FP32, SMALLEST_NORMAL, to_fp32
from mxu.spec.timing.costs import Timing


def with_pools_on_chip(
    outputs: Sequence[Tensor], given: Collection[Node], timing: Timing
) -> list[Tensor]:
    """`outputs` are legalized. With a fast memory, a pool is better hidden behind a product."""
    nodes = [node for node in in_order(outputs, given) if node not in given]
    uses, wanted = uses_of(nodes), {x.node for x in outputs}
    readers = {node: len(uses[node]) for node in nodes if node not in wanted}
    matcher = _Matcher(readers, timing)
    found = {node: match for node in nodes if timing.memory_is_slow and (match := matcher(node))}
    new: dict[Node, tuple[Tensor, ...]] = {}

    def rule(node: Node, operands: tuple[Tensor, ...]) -> Node:
        new[node] = operands
        if node not in found:
            return like(node, operands)
        (convolution, *steps), patches = found[node]
        y = Node(Kind.MATMUL, node.size, new[convolution], FP32, patches, convolution.layer)
        for step in steps:
            (x,) = (x for x in step.operands if x.node.op is Kind.CONSTANT)
            _, channels = split(x.factors, (x.size // patches.channels, patches.channels)) or ()
            spread = merged([Factor(node.size // patches.channels, 0), *channels])
            both = y.shaped(node.size), replace(x, axes=(spread,))
            y = Node(step.op, node.size, both, FP32, layer=step.layer)
        return y

    return rewritten(outputs, given, rule) if found else list(outputs)


class _Matcher:
    """`readers` counts the uses of each node that need not be stored for its own sake."""

    def __init__(self, readers: dict[Node, int], timing: Timing) -> None:
        self._readers, self._timing = readers, timing

    def __call__(self, root: Node) -> tuple[list[Node], Patches] | None:
        """If `root` ends such a pool: the convolution with the steps after it, and its plan."""
        taps = self._taps(root) if root.op is Kind.MAX and root.dtype == FP32 else []
        if len({(x.node, x.factors) for x in taps}) != 1:
            return None
        image = taps[0].node
        if self._readers.get(image) != len(taps) or not (inside := self._inside(image)):
            return None
        source, place = inside
        if not (steps := self._steps(source)):
            return None
        slides = _slides(steps[0], place, taps)
        patches = slides and choose_patches(steps[0].operands, *slides, self._timing)
        if not patches or not all(_keeps_order(step, patches.channels) for step in steps[1:]):
            return None
        return steps, patches

    def _is_private(self, x: Tensor) -> bool:
        return x.is_whole and x.node.dtype == FP32 and self._readers.get(x.node) == 1

    def _taps(self, root: Node) -> list[Tensor]:
        """All that a tree of MAX nodes compares."""
        taps, pending = [], list(root.operands)
        while pending:
            if (x := pending.pop()).node.op is Kind.MAX and self._is_private(x):
                pending += x.node.operands
            else:
                taps.append(x)
        return taps

    def _inside(self, image: Node) -> tuple[Node, Tensor] | None:
        """What `image` holds within any border of -inf, and where."""
        if image.op is not Kind.ASSEMBLE:
            return image, image.flat
        inside = [
            (source, Tensor(image, offset, (factors,)))
            for piece, offset, factors in pieces_of(image)
            for source in piece.node.operands
            if (fill := known(source)) is None or not np.all(fill == -np.inf)
        ]
        if len(inside) != 1 or not self._is_private(inside[0][0]):
            return None
        return inside[0][0].node, inside[0][1]

    def _steps(self, node: Node) -> list[Node] | None:
        """From a product up to `node`, if each has a constant as its other operand."""
        steps = [node]
        while steps[0].op in (Kind.MAX, Kind.MIN, Kind.ADD, Kind.MULTIPLY) and node.dtype == FP32:
            varying = [x for x in steps[0].operands if x.node.op is not Kind.CONSTANT]
            if len(varying) != 1 or not self._is_private(varying[0]):
                return None
            steps.insert(0, varying[0].node)
        return steps if steps[0].op is Kind.MATMUL else None


def _keeps_order(step: Node, channels: int) -> bool:
    """Whether it treats all pixels alike, and makes no NaN and no smaller result of a larger."""
    (x,) = (x for x in step.operands if x.node.op is Kind.CONSTANT)
    axes = split(x.factors, (x.size // channels, channels))
    if not axes or varies(axes[0]):
        return False
    values = to_fp32(replace(x, axes=axes[1:]).of(x.node.value))
    least = SMALLEST_NORMAL if step.op is Kind.MULTIPLY else -np.inf
    return bool(np.all(np.isfinite(values) & (values >= least)))


def _slides(convolution: Node, place: Tensor, taps: Sequence[Tensor]) -> tuple[Slide, Slide] | None:
    """Down and across, if the taps are a window that moves over each channel of each image."""
    a, w, *_ = convolution.operands
    if a.shape[0] != 1 or len(a.axes[1]) not in (2, 3) or len(taps[0].factors) < 3:
        return None
    (height, _), (width, _), channels = *a.axes[1][-2:], w.shape[2]
    images, across = a.shape[1] // (height * width), taps[0].factors[-2].size
    down = taps[0].size // (images * across * channels)
    if min(down, channels) < 2 or taps[0].size != images * down * across * channels:
        return None
    stored = _strides(place, (images, height, width, channels))
    read = _strides(taps[0], (images, down, across, channels))
    if not stored or not read or (*stored[2:], read[0], read[3]) != (channels, 1, stored[0], 1):
        return None

    # Offsets become rows and columns of the padded image, in which both views must stay.
    pitch, area = stored[1], stored[0] or place.node.size
    (step_down, row), (step_across, col) = divmod(read[1], pitch), divmod(read[2], channels)
    offsets = sorted(x.offset for x in taps)
    tall, wide = divmod(offsets[-1] - offsets[0], pitch)
    rows, cols = range(tall + 1), range(wide // channels + 1)
    if (
        row
        or col
        or offsets != [offsets[0] + r * pitch + c * channels for r, c in product(rows, cols)]
    ):
        return None
    (top, left), (first_row, first_col) = divmod(place.offset, pitch), divmod(offsets[0], pitch)
    ends = [
        (left + width * channels, pitch),
        (first_col + ((across - 1) * step_across + len(cols)) * channels, pitch),
        ((top + height) * pitch, area),
        ((first_row + (down - 1) * step_down + len(rows)) * pitch, area),
    ]
    if (left - first_col) % channels or any(end > limit for end, limit in ends):
        return None
    slides = (
        Slide(height, down, len(rows), step_down, top - first_row),
        Slide(width, across, len(cols), step_across, (left - first_col) // channels),
    )
    return slides if all(slide.is_plain for slide in slides) else None


def _strides(x: Tensor, shape: Sequence[int]) -> list[int] | None:
    axes = split(x.factors, shape)
    if not axes or any(len(axis) > 1 for axis in axes):
        return None
    return [axis[0].stride if axis else 0 for axis in axes]
