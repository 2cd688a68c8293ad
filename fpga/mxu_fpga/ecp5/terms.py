"""A PE's shifter and adder, arranged so that every LUT uses all four of its inputs.

A shifter costs a LUT a bit for each level, so the levels come in the order that keeps them narrow:

    by 1, and inverting a negative product     17 LUTs
    by 2                                       19
    by 0, 8, 16 or 24                          23, and 3 to fold the value so that one LUT will do
    by 4                                       none: it is inside the adder's own LUTs

Once the product has been inverted, what is shifted in at either end is its sign.
"""

from amaranth import Cat, Module, Mux, Value

from mxu_fpga.ecp5.chains import adding_either, chain, first
from mxu_hw.array.term import ALIGNED_WIDTH, TermAdder
from mxu_hw.pipeline import Pipeline

_NIBBLE, _BYTE, _BYTE_SHIFTS = 4, 8, 4
_FOLD = 2 * _BYTE


def term_adder(block: TermAdder, m: Module) -> None:
    product, distance, negative = block.product, block.distance, block.negative
    p = Pipeline(sign=negative, by_four=distance[2])

    by_one = Mux(distance[0], product, product.shift_left(1))
    by_one = p.wire("by_one", by_one ^ negative.replicate(len(by_one)))
    fill = negative.replicate(2)
    by_two = Mux(distance[1], Cat(by_one, fill), Cat(fill, by_one))

    # No bit of the result has a use for both bit n and bit n + 16 at the same setting of the
    # distance's bit 4, so the low bits can stand in for the high ones.
    overhang = len(by_two) - _FOLD
    folded = Cat(Mux(distance[4], by_two[_FOLD:], by_two[:overhang]), by_two[overhang:])

    # A pair of selects chooses between two bits, or with both alike, a constant: the sign.
    sources = [_sources(bit, len(folded)) for bit in range(ALIGNED_WIDTH - _NIBBLE)]
    selects = {}
    for choices in sources:
        chosen = [_among(distance[3:], shifts) for shifts in choices.values()]
        filled = negative & ~Cat(chosen).any()
        selects[_name(choices)] = Cat(one | filled for one in chosen) if chosen[1:] else chosen[0]
    p.stage(folded=folded, nibbles=Cat(distance[2:] == n for n in (0, 1)), **selects)

    # For each link, a select and the two bits that it chooses between. The top nibble lands in
    # only two places, so it skips the shift by bytes.
    by_bytes = p.wire("by_bytes", Cat(_select(p, choices) for choices in sources))
    top = p.folded[-_NIBBLE:]
    bits = [(p.by_four, low, high) for low, high in zip(by_bytes, by_bytes[_NIBBLE:], strict=False)]
    bits += [(p.nibbles[1], low, high) for low, high in zip(by_bytes[-_NIBBLE:], top, strict=True)]
    bits += [(p.nibbles[0], p.sign, high) for high in top]
    bits += [(1, 1, p.sign)] * (1 + len(block.total) - ALIGNED_WIDTH)

    # The lowest link adds the half to a 1, which makes it the carry into the sum.
    places = zip([1, *block.partial_sum], bits, [None, *block.total], strict=True)
    links = [adding_either(x, select, ys, total) for x, (select, *ys), total in places]
    chain(m, [first(lambda a, b: 0), *links])
    p.build(m)


def _sources(bit: int, width: int) -> dict[int, list[int]]:
    """The folded bits that can land on `bit`, each with the byte shifts at which it does."""
    indices = {
        shift: index
        for shift in range(_BYTE_SHIFTS)
        if 0 <= (index := bit - (ALIGNED_WIDTH - width) + _BYTE * shift) < width
    }
    sources: dict[int, list[int]] = {}
    for shift, index in indices.items():
        stand_in = index >= _FOLD and shift >= _FOLD // _BYTE
        sources.setdefault(index - _FOLD if stand_in else index, []).append(shift)
    return sources


def _among(value: Value, options: list[int]) -> Value:
    return Cat(value == option for option in options).any()


def _name(choices: dict[int, list[int]]) -> str:
    return "bytes_" + "_or_".join("".join(map(str, shifts)) for shifts in choices.values())


def _select(p: Pipeline, choices: dict[int, list[int]]) -> Value:
    select, bits = getattr(p, _name(choices)), Cat(p.folded[index] for index in choices)
    if len(bits) == 1:
        return Mux(select, bits, p.sign)
    return (bits & select).any() | select.all()
