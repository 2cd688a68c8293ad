"""What the bits in the panel of `mxu explain` must mean, from the manual's numerics alone."""

import math
import re
import struct
from fractions import Fraction

import ml_dtypes
import numpy as np

from tests.support.explain_page import agrees, number


def twos_complement(bits):
    return int(bits, 2) - (int(bits[0]) << len(bits))


def factor(bits):
    """Special, sign, 8 bits of exponent and 8 of significand."""
    exponent, significand = int(bits[2:10], 2), int(bits[10:], 2)
    size = significand * 2.0 ** (exponent - 127 - 7)
    if bits[0] == "1":
        size = math.inf if significand else math.nan
    return -size if bits[1] == "1" else size


def fp32(bits):
    return struct.unpack(">f", int(bits, 2).to_bytes(4, "big"))[0]


def exponent(x):
    """That of a zero is below all others, and that of an infinity is the largest."""
    return -math.inf if x == 0 else math.frexp(x)[1] - 1 if math.isfinite(x) else 128


def exponent_sum(bits):
    return int(bits, 2) - 254 if int(bits, 2) else -math.inf


def same(x, y):
    return x == y or (math.isnan(x) and math.isnan(y))


class Operation:
    """What the PE in `row` does, where `a` and `w` are its column's operands for one row of A."""

    def __init__(self, kind, row_of_a, a, w, row):
        self.row_of_a, self.a, self.w = row_of_a, a[row], w[row]
        products = [x * y for x, y in zip(a, w, strict=True)]
        exponents = [exponent(x) + exponent(y) for x, y in zip(a, w, strict=True)]
        self.product, self.exponent, self.scale = products[row], exponents[row], max(exponents)
        self.ordinary = math.isfinite(self.product) and self.product != 0
        self.unit = 2.0 ** (self.scale - 24)
        if kind == "scale":
            sums = np.maximum.accumulate([-math.inf, *exponents])
        elif kind == "sum":
            terms = [self._aligned(x) for x in products]
            self.term, sums = terms[row], [sum(terms[:n]) for n in range(len(a) + 1)]
        else:
            with np.errstate(invalid="ignore"):
                sums = np.cumsum([0, *products], dtype=np.float32)
        self.north, self.south = float(sums[row]), float(sums[row + 1])

    def _aligned(self, product):
        if not math.isfinite(product) or product == 0:
            return product
        units = math.floor(abs(Fraction(product / self.unit)) + Fraction(1, 2))
        return math.copysign(units * self.unit, product)


def operations(source, kind, row, col, side=4):
    """Those of one PE of a square array, in order."""
    a, w = (x.astype(ml_dtypes.bfloat16).astype(float) for x in (source.a, source.w))
    a = np.pad(a, ((0, 0), (0, -len(w) % side)))
    w = np.pad(w, [(0, -size % side) for size in w.shape])
    return [
        Operation(kind, i, a[i, k : k + side].tolist(), w[k : k + side, n + col].tolist(), row)
        for n in range(0, w.shape[1], side)
        for k in range(0, len(w), side)
        for i in range(len(a))
    ]


def decoded(kind, name, bits, it):
    """What a signal's bits say and what arithmetic says they must, or None if they are unused."""
    operands = {"activation": it.a, "weight": it.w}
    if kind == "scale":
        if name in operands:
            return int(bits[1:], 2) - 127 if bits[0] == "1" else -math.inf, exponent(operands[name])
        if name == "s1_exponent":
            return (exponent_sum(bits), it.exponent) if it.a and it.w else None
        return exponent_sum(bits), {"north": it.north, "s2_scale": it.south}[name]
    if name in operands:
        return factor(bits), operands[name]
    if name in ("north.scale", "s2_scale"):
        return exponent_sum(bits), it.scale
    if name in ("north", "s4_product", "south"):
        return fp32(bits), {"north": it.north, "s4_product": it.product, "south": it.south}[name]
    if name == "term":
        units = twos_complement(bits[:-1]) + int(bits[-1])
        return (units * it.unit, it.term) if math.isfinite(it.term) else None
    if name.endswith("partial_sum"):
        wanted = it.north if name.startswith("north") else it.south
        return (twos_complement(bits) * it.unit, wanted) if math.isfinite(wanted) else None
    if not it.ordinary:
        return None
    whole, size = int(bits, 2), abs(it.product)
    return {
        "s1_exponent": (whole - 254, it.exponent),
        "s2_exponent": (whole - 254, it.exponent),
        "s2_product": (whole / 2**14, size / 2**it.exponent),
        "s2_distance": (min(whole, 32), min(it.scale - it.exponent, 32)),
        "s3_fraction": (1 + whole / 2**15, size / 2 ** exponent(size)),
        "s3_exponent": (twos_complement(bits) - 127, exponent(size)),
    }[name]


def check_card(kind, card, it):
    """Returns the names of the signals whose bits, printed value and arithmetic all agree."""
    assert int(card["row"]) == it.row_of_a
    checked = set()
    for name, signal in card["signals"].items():
        bits = signal["bits"]
        if signal["integer"]:
            is_signed = name.endswith(("partial_sum", "s3_exponent"))
            assert number(signal["integer"]) == (
                twos_complement(bits) if is_signed else int(bits, 2)
            )
        if len(bits) == 1 or (pair := decoded(kind, name, bits, it)) is None:
            continue
        assert same(*pair), (name, card)
        if name != "s2_distance":  # Its integer is its value.
            assert agrees(signal["value"] or "none", pair[0]), (name, card)
        checked.add(name)
    if card["scale"]:
        scale = re.search(r"scale is (\S+),", card["scale"])
        assert number(scale[1] if scale else "none") == it.scale
    return checked


def check_sentences(kind, first, last, it):
    """The arithmetic above a row's bits in the first stage, and in the last."""
    if kind == "scale":
        shown = re.fullmatch(r".* are (\S+) and (\S+)", first["work"]).groups()
        shown += re.fullmatch(r"max\((\S+), (\S+)\) = (\S+)", last["work"]).groups()
        wanted = exponent(it.a), exponent(it.w), it.north, it.exponent, it.south
    else:
        shown = re.fullmatch(r".* is (\S+) × (\S+)", first["work"]).groups()
        parts = re.fullmatch(r"(\S+) \+ (\S+) × (\S+) (=|rounds to) (\S+)", last["work"])
        shown += parts.group(1, 2, 3, 5)
        wanted = it.a, it.w, it.north, it.a, it.w, it.south
        if math.isfinite(it.south):
            exact = Fraction(it.north) + Fraction(it.product) == it.south
            assert (parts[4] == "=") == exact, last
    assert all(map(agrees, shown, wanted)), (first, last)
