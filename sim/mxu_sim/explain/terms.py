"""The words that the page defines, in the order in which a student meets them."""

TERMS = {
    "PE": "A processing element: one box of the grid. It holds one weight, multiplies each "
    "activation by it, and adds the product to the sum that comes from above.",
    "weight": "A number of the matrix W. It stays in one PE while every row of A goes by.",
    "activation": "A number of the matrix A. It moves one PE to the right in each cycle.",
    "cycle": "One tick of the clock, at which every value moves one step.",
    "systolic": "Moving data from neighbour to neighbour on a regular beat, as a heart pumps.",
    "tile": "A block of W as large as the grid. The grid works with one tile at a time.",
    "bf16": "A 16-bit floating-point format: a sign, 8 bits of exponent and 7 of fraction. It has "
    "the range of fp32, but only two or three decimal digits.",
    "skew": "The delay that each row of PEs has behind the one above. It makes an activation "
    "arrive just in time for the sum that is coming down.",
    "wave": "One row of A on its way across a grid, as a diagonal front. Where there are two "
    "grids, each row crosses both: as wave 1, and then as wave 2.",
    "significand": "The digits of a floating-point number, from 1 to just under 2. In 6 = 1.5 × 2² "
    "it is 1.5. The bits after its leading 1 are called the fraction.",
    "exponent": "The power of two in a floating-point number. In 6 = 1.5 × 2² it is 2.",
    "scale": "The largest exponent among the products that a column adds for one row of A, "
    "counting each as the sum of its two factors' exponents.",
    "pipeline": "Work cut into stages of one cycle each, with registers between them. Each stage "
    "works on a different row of A, so one row finishes in every cycle.",
    "partial sum": "The total of a column's products so far, for one row of A. It moves down.",
    "unit": "What 1 stands for in a partial sum that is kept as an integer: 2 to the power of "
    "the scale less 24.",
    "swap": "The moment at which a PE drops its weight and takes that of the next tile.",
    "padding": "Zeros that fill the part of a tile that lies beyond the edge of W, and the "
    "activations that go with them. They change no result.",
    "fp32": "The usual 32-bit floating-point format, with about seven decimal digits.",
    "accumulator": "A memory and an adder below each column, which add up the sums of several "
    "tiles when W has more rows than the grid.",
    "register": "Bits that keep a value from one tick of the clock to the next.",
    "bias": "127, which is added to an exponent so that it is stored with no sign. A sum of two "
    "stored exponents has it twice: 254.",
    "NaN": "Not a number: what ∞ × 0 and ∞ - ∞ give. Any sum with a NaN in it is NaN.",
}
