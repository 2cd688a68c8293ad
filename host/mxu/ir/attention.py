"""Attention to a cache, as a loop that stops at the last key which its masks let through.

Each turn takes a block of keys, and rescales the sums so far by the largest score so far. So the
work follows the tokens in the cache, and not its size.
"""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mxu.ir.arithmetic import (
    add,
    divide,
    exp,
    less,
    less_equal,
    maximum,
    minimum,
    multiply,
    reduce_max,
    reduce_sum,
    scalar,
    subtract,
    where,
)
from mxu.ir.layout import Factor, in_step, merged, varies
from mxu.ir.loops import Position, loop, slice_at
from mxu.ir.primitives import constant, elementwise, matmul
from mxu.ir.rewriting import improved
from mxu.ir.tensor import ELEMENTWISE, Kind, Node, Tensor, in_order
from mxu.ir.views import before_copies, moves_along, operands_of, through, without_repeats
from mxu.spec.isa.instructions import MOST_TURNS

BLOCK = 32
"""Keys in a turn."""
_HIDING = -0.99e9  # Models add -1e9 or less, perhaps rounded to bf16, to the scores that they hide.
_LOWEST = float(np.finfo(np.float32).min)
_FEW_QUERIES = 8
_MOST_STEPS = 64  # Between a product and its softmax.
_BATCH, _QUERIES, _KEYS = range(3)


class _Mask(NamedTuple):
    """A key is hidden where `values` are true, or false, or else as they are added to its score."""

    values: Tensor
    hides_if: bool | None


class _Attention(NamedTuple):
    """`scores` go into the softmax. They come from `product` by way of the element-wise `steps`.

    All those are [batch, queries, keys], and the rest [batch, items, width].
    """

    queries: Tensor
    keys: Tensor
    values: Tensor
    scores: Tensor
    product: Tensor
    steps: dict[Tensor, list[Tensor]]


def with_attention_in_loops(outputs: Sequence[Tensor]) -> list[Tensor]:
    if not any(node.op is Kind.UPDATE for node in in_order(outputs)):
        return list(outputs)
    last_turn = functools.cache(_last_turn)  # Layers share their masks.

    def better(node: Node) -> Node | None:
        if node.op is not Kind.MATMUL or node.value or len(node.operands) > 2:
            return None
        a, w = node.operands
        for shares, values, transposed in (a, w, False), (_transposed(w), _transposed(a), True):
            found = _attention(shares, before_copies(values))
            if found and (masks := [*_masks(found)]):
                last = functools.reduce(minimum, map(last_turn, masks))
                if scalar(last) != shares.shape[_KEYS] // BLOCK - 1:
                    y = _transposed(_looped(found, last)) if transposed else _looped(found, last)
                    return (y if y.is_whole else y.copy()).node
        return None

    return improved(outputs, better)


def _attention(shares: Tensor, values: Tensor) -> _Attention | None:
    if not 2 <= shares.shape[_KEYS] // BLOCK <= MOST_TURNS or not _is_cache(values):
        return None
    if not (scores := _softmax_argument(before_copies(shares))):
        return None
    steps, products = dict[Tensor, list[Tensor]](), dict[Tensor, tuple[Tensor, Tensor]]()

    @functools.cache
    def leads_to_product(x: Tensor, depth: int) -> bool:
        if x.node.op is Kind.MATMUL and (factors := _queries_and_keys(x)):
            products[x] = factors
            return True
        operands = operands_of(x, *ELEMENTWISE) if depth and moves_along(x, _KEYS) else []
        if found := sum(leads_to_product(each, depth - 1) for each in operands):
            steps[x] = operands
        return bool(found)

    if not leads_to_product(scores, _MOST_STEPS) or len(products) > 1:
        return None
    ((product, (queries, keys)),) = products.items()
    return _Attention(queries, keys, values, scores, product, steps)


def _is_cache(x: Tensor) -> bool:
    node = x.node
    while node.op is Kind.OFFSET:
        node = node.operands[0].node
    return node.op in (Kind.UPDATE, Kind.RESULT) and len(x.axes[1]) == 1


def _softmax_argument(shares: Tensor) -> Tensor | None:
    """Whatever is taken from all of a row, before `exp`, cancels out."""
    if pair := operands_of(shares, Kind.MULTIPLY):
        inverse = before_copies(pair[1])
        terms = operands_of(inverse, Kind.APPROXIMATE_RECIPROCAL, Kind.DIVIDE)
        pair = [pair[0], terms[-1]] if terms and all(scalar(x) == 1 for x in terms[:-1]) else []
    if not (pair := pair or operands_of(shares, Kind.DIVIDE)):
        return None
    powers, total = pair[0], before_copies(pair[1])
    if not any(
        _are_alike(total, reduce_sum(each, [_KEYS]).broadcast_to(shares.shape))
        for each in (powers, before_copies(powers))
    ):
        return None
    if not (exponents := operands_of(before_copies(powers), Kind.EXP)):
        return None
    shifted = operands_of(before_copies(exponents[0]), Kind.SUBTRACT)
    return shifted[0] if shifted and not moves_along(shifted[1], _KEYS) else exponents[0]


def _are_alike(x: Tensor, y: Tensor) -> bool:
    a, b = x.node, y.node
    if (x.offset, x.axes, a.op, a.dtype) != (y.offset, y.axes, b.op, b.dtype):
        return False
    stages = a.op in (Kind.ROW_SUM, Kind.ASSEMBLE, Kind.COPY) and a.value == b.value
    return a is b or (stages and all(map(_are_alike, a.operands, b.operands)))


def _queries_and_keys(product: Tensor) -> tuple[Tensor, Tensor] | None:
    if product.node.value or len(product.node.operands) > 2:
        return None
    a, w = product.node.operands
    starts = [
        (a, 2, (*a.axes[0], *a.axes[1], Factor(w.shape[2], 0))),
        (w, 1, (*w.axes[0], Factor(a.shape[1], 0), *w.axes[2])),
    ]
    found = {}
    for x, summed, factors in starts:
        if first := through(product, replace(x, axes=(merged(factors),))):
            for own, other in (_QUERIES, _KEYS), (_KEYS, _QUERIES):
                if not moves_along(first, other) and (own == _QUERIES or moves_along(first, own)):
                    found[own] = replace(
                        first, axes=(first.axes[0], first.axes[own], x.axes[summed])
                    )
    if len(found) < 2 or not _is_cache(keys := before_copies(found[_KEYS])):
        return None
    return found[_QUERIES], keys


def _masks(found: _Attention) -> Iterator[_Mask]:
    """Going back from the softmax, for as long as no step could bring a hidden score back."""
    x = found.scores
    while x in found.steps:
        operands = found.steps[x]
        own = [each for each in operands if each in found.steps or each == found.product]
        others = [each for each in operands if each not in own]
        if x.node.op is Kind.ADD and others:
            mask = _Mask(others[0], None)
        elif x.node.op is Kind.SELECT and len(own) == 1 and operands[1] in others:
            hides_if = own[0] == operands[2]
            fill = scalar(operands[0 if hides_if else 2])
            if fill is None or not fill <= _HIDING:
                return
            mask = _Mask(operands[1], hides_if)
        elif x.node.op is Kind.COPY:
            mask = None
        else:
            return
        if mask and all(factor.stride for factor in mask.values.axes[_KEYS]):
            yield mask._replace(values=without_repeats(mask.values))
        x = own[0]


def _last_turn(mask: _Mask) -> Tensor:
    """A query that sees no key at all may give them all a share."""
    count = mask.values.shape[_KEYS]
    turns = constant(np.maximum(np.arange(count) - count % BLOCK, 0, dtype=np.float32) // BLOCK)
    if mask.hides_if is None:
        seen = where(less_equal(mask.values, _HIDING), -1.0, turns)
    else:
        seen = where(mask.values, -1.0, turns) if mask.hides_if else where(mask.values, turns, -1.0)
    each = reduce_max(seen, [_KEYS])
    each = where(less(each, 0.0), count // BLOCK - 1, each)
    return reduce_max(each, range(each.ndim)).reshape(())


def _looped(found: _Attention, last: Tensor) -> Tensor:
    """Heads that share their keys and values go through as one, with more queries."""
    cuts = in_step([found.keys.axes[_BATCH], found.values.axes[_BATCH]])
    sizes = [pair[0].size for pair in cuts] if cuts else [found.keys.shape[_BATCH]]
    shared = [n for n, pair in enumerate(cuts or ()) if not varies(pair)]
    apart = [n for n in range(len(sizes)) if n not in shared]
    order = [*apart, *shared, len(sizes), len(sizes) + 1]
    batch = found.keys.shape[_BATCH] // math.prod(sizes[n] for n in shared)

    def grouped(x: Tensor) -> Tensor:
        heads, width = x.reshape((*sizes, *x.shape[1:])).transpose(order), x.shape[2]
        return heads.reshape((batch, x.size // batch // width, width))

    def unrepeated(x: Tensor, side: int) -> Tensor:
        """The keys or the values, once for all the heads that share them."""
        if not cuts:
            return x
        return replace(x, axes=(merged(cuts[n][side] for n in apart), *x.axes[1:]))

    queries = grouped(found.queries)
    keys, values = unrepeated(found.keys, 0), unrepeated(found.values, 1)

    def step(part: Callable[[Tensor, int], Tensor], so_far: Sequence[Tensor]) -> list[Tensor]:
        @functools.cache
        def block_of(x: Tensor) -> Tensor:
            if x == found.product:
                return _scores(queries, part(keys, 1))
            if x in found.steps:
                return elementwise(x.node.op, *map(block_of, found.steps[x]), dtype=x.node.dtype)
            return part(grouped(x), _KEYS)

        scores, (largest, total, mixed) = block_of(found.scores), so_far
        top = maximum(largest, reduce_max(scores, [_KEYS]))
        powers, rescale = exp(subtract(scores, top)), exp(subtract(largest, top))
        total = add(multiply(total, rescale), reduce_sum(powers, [_KEYS]))
        return [top, total, add(multiply(mixed, rescale), matmul(powers, part(values, 1)))]

    turns, odd = divmod(keys.shape[1], BLOCK)
    starts = (_LOWEST, 1), (0, 1), (0, values.shape[2])
    sums = [constant(np.float32(x)).broadcast_to((*queries.shape[:2], n)) for x, n in starts]
    if odd:
        sums = step(lambda x, axis: x.slice(axis, 0, odd), sums)

    def turn(counter: Tensor, so_far: list[Tensor]) -> list[Tensor]:
        def part(x: Tensor, axis: int) -> Tensor:
            at = Position(counter if moves_along(x, axis) else constant(0), odd, BLOCK)
            return slice_at(x, axis, at, BLOCK)

        return step(part, so_far)

    _, total, mixed = loop(turns, sums, turn, last)
    shape = *sizes, found.queries.shape[1], values.shape[2]
    y = divide(mixed, total).reshape([shape[n] for n in order])
    return y.transpose(np.argsort(order).tolist()).reshape((math.prod(sizes), *shape[-2:]))


def _scores(queries: Tensor, keys: Tensor) -> Tensor:
    """Both ways give the same bits. For a few queries, the scores are less to transpose."""
    if queries.shape[1] > _FEW_QUERIES or any(factor.stride == 1 for factor in keys.axes[1]):
        return matmul(queries, _transposed(keys))
    scores = _transposed(matmul(keys, _transposed(queries)))
    return scores if scores.is_whole else scores.copy()


def _transposed(x: Tensor) -> Tensor:
    return x.transpose((0, 2, 1))
