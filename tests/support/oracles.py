"""Scalar references for docs/reference/numerics.md. They share no code with `mxu`.

Values are fp32 bit patterns in Python integers; a bf16 value is a pattern whose low half is zero.
SoftFloat supplies the IEEE operations, with flushing added on top. Exact rationals supply the
fused sum, and a second opinion on rounding.
"""

import math
from collections import Counter
from fractions import Fraction

import numpy as np
import softfloatpy as sf

SIGN = 0x8000_0000
INF = 0x7F80_0000
NAN = 0x7FC0_0000
MIN_NORMAL = 0x0080_0000
FP32, BF16 = 23, 7  # A format is named by its stored fraction bits.
TERM_FRACTION_BITS = 24
TWO = Fraction(2)


def magnitude(x: int) -> int:
    return x & ~SIGN


def flush(x: int) -> int:
    """A subnormal becomes a zero of its sign, and any NaN the canonical one."""
    if magnitude(x) > INF:
        return NAN
    return x & SIGN if magnitude(x) < MIN_NORMAL else x


def exponent(x: int) -> int:
    return (magnitude(x) >> 23) - 127


def value(x: int) -> Fraction:
    """The number that a zero or normal pattern stands for."""
    if magnitude(x) == 0:
        return Fraction(0)
    size = (1 + Fraction(x % 2**23, 2**23)) * TWO ** exponent(x)
    return -size if x & SIGN else size


def round_rational(x: Fraction, fraction_bits: int) -> int:
    """Round to nearest even as IEEE 754 does, with gradual underflow and no flush."""
    if x == 0:
        return 0
    size = abs(x)
    binade = size.numerator.bit_length() - size.denominator.bit_length()
    if size < TWO**binade:
        binade -= 1
    binade = max(binade, -126)
    significand = round(size / TWO ** (binade - fraction_bits))  # A Fraction rounds half to even.
    # The leading one adds itself to the exponent field, and so does a carry out of the rounding.
    pattern = ((binade + 126) << 23) + (significand << (23 - fraction_bits))
    return (SIGN if x < 0 else 0) | min(pattern, INF)


def convert(x, fraction_bits: int) -> int:
    """Round one number of any real type, once, and flush."""
    if isinstance(x, int | np.integer | np.bool_):
        return flush(round_rational(Fraction(int(x)), fraction_bits))
    if not isinstance(x, np.longdouble):
        x = float(x)
    if np.isnan(x):
        return NAN
    sign = SIGN if np.signbit(x) else 0
    if np.isinf(x):
        return sign | INF
    return sign | flush(round_rational(Fraction(*x.as_integer_ratio()), fraction_bits))


def _soft(x: int) -> sf.Float32:
    return sf.Float32.from_bytes(x.to_bytes(4))


def _pattern(x: sf.Float32) -> int:
    return int.from_bytes(x.to_bytes())


def soft_fp32_to_bf16(x: int) -> int:
    return flush(int.from_bytes(sf.f32_to_bf16(_soft(x)).to_bytes()) << 16)


def soft_float64_to_fp32(x: float) -> int:
    return flush(_pattern(sf.f64_to_f32(sf.Float64.from_float(x))))


def soft_integer_to_fp32(x: int) -> int:
    if x < 0:
        return _pattern(sf.i64_to_f32(sf.Int64.from_int(x)))
    return _pattern(sf.ui64_to_f32(sf.UInt64.from_int(x)))


class Reference:
    """One matrix unit, a scalar at a time. `seen` counts the corners that the data reached."""

    def __init__(self, rows: int, arithmetic: str):
        self.rows = rows
        self.tile = {"fused": self.fused_tile, "ieee": self.ieee_tile}[arithmetic]
        self.seen = Counter()

    def matmul(self, a, w, c=None, out_dtype="float32") -> np.ndarray:
        """The result's bit patterns, for 2-D A and W."""
        left = [[convert(x, BF16) for x in row] for row in np.asarray(a)]
        right = [[convert(x, BF16) for x in column] for column in np.asarray(w).T]
        y = np.zeros((len(left), len(right)), np.uint32)
        for i, j in np.ndindex(y.shape):
            start = None if c is None else convert(np.broadcast_to(c, y.shape)[i, j], FP32)
            total = self.dot(left[i], right[j], start)
            y[i, j] = total if out_dtype == "float32" else soft_fp32_to_bf16(total)
        return y if out_dtype == "float32" else (y >> 16).astype(np.uint16)

    def dot(self, a: list[int], w: list[int], total: int | None) -> int:
        pairs = list(zip(a, w, strict=True))
        while not pairs or len(pairs) % self.rows:
            pairs.append((0, 0))
        for start in range(0, len(pairs), self.rows):
            tile = self.tile(pairs[start : start + self.rows])
            total = tile if total is None else self.add(total, tile, "accumulator")
        return total

    def ieee_tile(self, pairs: list[tuple[int, int]]) -> int:
        total = 0
        for a, w in pairs:
            product = self._finish(_pattern(sf.f32_mul(_soft(a), _soft(w))), "product", a, w)
            total = self.add(total, product, "sum")
        return total

    def fused_tile(self, pairs: list[tuple[int, int]]) -> int:
        specials = set()
        for a, w in pairs:
            small, large = sorted((magnitude(a), magnitude(w)))
            if large > INF or (large == INF and small == 0):
                specials.add(NAN)
            elif large == INF:
                specials.add((a ^ w) & SIGN | INF)
        if specials:
            self.seen["special"] += 1
            return specials.pop() if len(specials) == 1 else NAN

        pairs = [(a, w) for a, w in pairs if magnitude(a) and magnitude(w)]
        if not pairs:
            return 0
        unit = TWO ** (max(exponent(a) + exponent(w) for a, w in pairs) - TERM_FRACTION_BITS)
        total = 0
        for a, w in pairs:
            product = value(a) * value(w)
            whole, rest = divmod(abs(product), unit)
            if 2 * rest >= unit:
                whole += 1
            if 2 * rest == unit:
                self.seen["positive term tie" if product > 0 else "negative term tie"] += 1
            total += whole if product > 0 else -whole
        self._note_rounding(total * unit, "sum")
        return self._finish(round_rational(total * unit, FP32), "sum")

    def add(self, x: int, y: int, place: str) -> int:
        if 0 < magnitude(x) < INF and 0 < magnitude(y) < INF:
            self._note_rounding(value(x) + value(y), place)
        return self._finish(_pattern(sf.f32_add(_soft(x), _soft(y))), place, x, y)

    def _note_rounding(self, exact: Fraction, place: str) -> None:
        if exact == 0:
            self.seen[f"{place} cancels"] += 1
        elif (abs(exact.numerator) // math.gcd(exact.numerator, 2**512)).bit_length() == 25:
            self.seen[f"{place} ties"] += 1  # Its odd part is one bit longer than fp32 holds.

    def _finish(self, result: int, place: str, *operands: int) -> int:
        if any(magnitude(x) >= INF for x in operands):
            self.seen["special"] += 1
        elif magnitude(result) == INF:
            self.seen[f"{place} overflows"] += 1
        elif 0 < magnitude(result) < MIN_NORMAL:
            self.seen[f"{place} flushes"] += 1
        return flush(result)
