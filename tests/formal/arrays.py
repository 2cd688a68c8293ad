"""The PEs, and whole arrays of them, against the rules of docs/reference/numerics.md."""

from mxu import Config
from mxu_hw.arithmetic.adder import Fp32Adder
from mxu_hw.arithmetic.formats import width
from mxu_hw.array.arrays import IeeeArray
from mxu_hw.array.enclosure import LoneSumPE
from mxu_hw.array.fused_array import FusedArray
from mxu_hw.array.fused_pe import ScalePE
from mxu_hw.array.ieee_pe import IeeePE
from mxu_hw.array.pairs import PairedArray
from mxu_hw.delay import Delay
from mxu_hw.multiplier import DoubleMultiplier
from tests.formal.circuit import bits, field, number
from tests.formal.floats import EXACT, cover_results
from tests.formal.netlist import Stuck
from tests.formal.solver import Equivalence
from tests.formal.stand_ins import FAMILIES, chain, exclusive_or, two_multipliers

PASSED = "the scale passes down, and infinities are noted"
_ZERO = number(0, 64)


def double_multiplier():
    """The ECP5's two products from one multiplier."""

    def describe(q):
        design = q.add(block := DoubleMultiplier(8))
        x = q.show("x", 8, design.at(block.x, 0))
        q.assume("(or (= x #x00) (bvuge x #x80))")
        actual, expected = [], []
        for n, port in enumerate(block.products):
            y = q.show(f"y{n}", 8, design.at(block.y[n], 0))
            q.assume(f"(or (= {y} #x00) (bvuge {y} #x80))")
            actual.append(design.at(port, block.latency))
            expected.append(f"(bvmul (concat #x00 {x}) (concat #x00 {y}))")
        q.check(EXACT, *(f"(concat {' '.join(pair)})" for pair in (actual, expected)))
        q.cover("the largest", f"(= {actual[0]} {actual[1]} {number(255 * 255, 16)})")
        q.split(f"(= x {number(value, 8)})" for value in range(128, 256))

    return Equivalence(describe, {EXACT: Stuck(r"s\d_floor", 0, bit=0)}, FAMILIES["ecp5"])


def _pe(q, block):
    """Give a PE any bf16 weight `w`, and with it any activation `a`, classified."""
    design = q.add(block)
    q.assume(f"(= #b1 {design.at(block.west, 0, 'swap')})")
    operands = design.at(block.west, 0, "activation"), design.at(block.next_weight, 0)
    for name, operand in zip("aw", operands, strict=True):
        x = f"(operand (widened {q.any(name, 16)}))"
        cleared = f"(or (fp.isZero {x}) (fp.isNaN {x}))"
        fields = {
            "significand": f"(ite {cleared} #x00 {bits(f'(significand {name})', 0, 8)})",
            "exponent": bits(name, 7, 8),
            "sign": bits(name, 15),
            "special": f"(bit (or (fp.isInfinite {x}) (fp.isNaN {x})))",
            "nonzero": f"(bit (not (fp.isZero {x})))",
        }
        for part, _ in block.operand.as_shape():
            q.assume(f"(= {field(operand, block.operand, part)} {fields[part]})")
    return design


def _times_zero(q, a, w):
    """The hardware clears the significand of a zero, and multiplies all the same."""
    products = f"(times {_ZERO} {{}}) (times {{}} {_ZERO}) (times {_ZERO} {_ZERO})"
    q.use(f"(= {products} {_ZERO})", f"(significand {w})", f"(significand {a})")


def _product(a, w):
    return f"(fp.mul RNE (operand (widened {a})) (operand (widened {w})))"


def scale_pe(family):
    def describe(q):
        design = _pe(q, block := ScalePE())
        north = design.at(block.north, block.latency - 1)
        south = design.at(block.south, block.latency)
        q.check(EXACT, south, f"(larger {north} (exponent-sum a w))")
        q.cover("a new scale", f"(distinct {north} {south})")

    return Equivalence(describe, {EXACT: Stuck(r"s\d_nonzero", 1)}, FAMILIES[family])


def sum_pe(rows, family):
    def describe(q):
        design = _pe(q, block := LoneSumPE(rows))
        end, size = block.latency, width(block.column, "partial_sum")

        def through(name, leaves):
            return design.at(block.north, leaves - 1, name), design.at(block.south, leaves, name)

        scale, passed = through("scale", end - block.lead)
        q.check(PASSED, passed, scale)
        for name, sign in ("plus_inf", "#b0"), ("minus_inf", "#b1"):
            above, below = through(name, end - block.lead)
            q.check(PASSED, below, f"(bvor {above} (bit (infinite a w {sign})))")

        # The first wave has found a scale that is large enough. Beside an infinity, no sum matters.
        q.assume(f"(bvuge {scale} (exponent-sum a w))")
        above, below = through("partial_sum", end)
        total = f"(bvadd {above} {bits(f'(term a w {scale})', 0, size)})"
        q.check(EXACT, below, f"(ite (or (infinite a w #b0) (infinite a w #b1)) {below} {total})")
        _times_zero(q, "a", "w")
        q.cover("a term of -1", f"(= (term a w {scale}) {number(-1, 40)})")

    faults = {EXACT: Stuck(r"s\d_distance", 0, bit=4), PASSED: Stuck(r"s\d_zero", 0)}
    return Equivalence(describe, faults, FAMILIES[family], opaque=True)


def ieee_pe():
    def describe(q):
        design = _pe(q, block := IeeePE())
        north = design.at(block.north, block.latency - block.hop)
        south = design.at(block.south, block.latency)
        q.check_float(EXACT, f"(bvxor {north} {south})", _product("a", "w"))
        cover_results(q, _product("a", "w"))

    return Equivalence(describe, {EXACT: Stuck(r"s\d_zero", 0)}, {Fp32Adder: exclusive_or})


def _tile_sums(q, block):
    """Load any tile, a row a cycle, and swap it in with any activations. Other tiles may abut.

    Returns the activations, the weights and the sum of each column.
    """
    design, rows = q.add(block), block.config.rows
    first, swap = 1, 1 + rows

    def slot(cycle, *path):
        return design.at(block.slot, cycle, *path)

    for k in range(rows):
        q.assume(f"(= {slot(first + k, 'load')} {number(1 << k, rows)})")
    q.assume(f"(= {slot(swap, 'swap')} #b1)")
    for cycle in range(swap + block.latency + block.config.cols):
        for later in range(cycle + 1, cycle + rows):
            q.assume(f"(= #b0 (bvand {slot(cycle, 'swap')} {slot(later, 'swap')}))")

    a = [q.show(f"a{k}", 16, slot(swap, "activations", k)) for k in range(rows)]
    for j, port in enumerate(block.sums):
        w = [q.show(f"w{k}{j}", 16, slot(first + k, "weights", j)) for k in range(rows)]
        yield list(zip(a, w, strict=True)), design.at(port, swap + block.latency + j)


def fused(rows, cols, paired=False):
    def describe(q):
        for pairs, y in _tile_sums(q, (PairedArray if paired else FusedArray)(Config(rows, cols))):
            scale, total, plus, minus = number(0, 9), number(0, 40), "false", "false"
            for a, w in pairs:
                scale = f"(larger {scale} (exponent-sum {a} {w}))"
                plus = f"(or {plus} (infinite {a} {w} #b0))"
                minus = f"(or {minus} (infinite {a} {w} #b1))"
                _times_zero(q, a, w)
            for a, w in pairs:
                total = f"(bvadd {total} (term {a} {w} {scale}))"
            result = f"(fused-sum {total} {scale} {plus} {minus})"
            q.check_float(EXACT, y, result)
        cover_results(q, result)

    stand_ins = {Delay: chain, DoubleMultiplier: two_multipliers}
    return Equivalence(describe, {EXACT: Stuck("bank", 0)}, stand_ins, opaque=True)


def ieee(cols):
    def describe(q):
        for [(a, w)], y in _tile_sums(q, IeeeArray(Config(1, cols, "ieee"))):
            q.check_float(EXACT, y, f"(fp.add RNE (_ +zero 8 24) (flush {_product(a, w)}))")
        cover_results(q, _product(a, w))

    return Equivalence(describe, {EXACT: Stuck("bank", 0)}, {Delay: chain})
