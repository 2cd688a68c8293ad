"""Copy this file, fill in your answers, and run: python examples/exercises/check.py YOUR_COPY.py

docs/learn/exercises.md sets the tasks, and gives hints.
"""


def round_to_bf16(bits):
    """1. The 16 bits of the bf16 that is nearest to the fp32 with these 32. A tie goes to even."""
    raise NotImplementedError


def integer_pe(m, pe):
    """2. Add to the Amaranth module `m` the logic of a PE for integers.

    Its inputs are pe.west, pe.north, pe.swap and pe.next_weight. Its outputs are pe.east and
    pe.south, and both are registers.
    """
    raise NotImplementedError


def skew(a):
    """3. What enters the grid's left edge: a row for each cycle, and a column for each PE there."""
    raise NotImplementedError


def ieee_wins():
    """4. Four bf16 numbers whose exact sum `ieee` gives, and `fused` does not."""
    raise NotImplementedError


def program(a, w, c, y):
    """5. The text of a program for Y = max(A·W + C, 0). The arguments are addresses in memory.

    A is 5 × 8 and W is 8 × 3, in bf16. C and Y are 5 × 3, in fp32.
    """
    raise NotImplementedError


def predict_cycles(m, k, n, rows, cols, bytes_per_cycle):
    """6. Predict the cycles of an m × k by k × n product, to within 15%."""
    raise NotImplementedError


def layer(board, w):
    """7. A function that gives x·W for one vector x, with at most 10 kB on the link each time."""
    raise NotImplementedError


def split_product(a, w):
    """8. What each core of a ring called "ring" runs, to get its own quarter of the rows of A·W.

    It has a quarter of the columns of A, and the matching quarter of the rows of W.
    """
    raise NotImplementedError
