"""An answer to each exercise in docs/learn/exercises.md."""

import numpy as np
from amaranth import Mux, Signal


def round_to_bf16(bits):
    kept, dropped, half = bits >> 16, bits & 0xFFFF, 0x8000
    rounds_up = dropped > half or (dropped == half and kept % 2 == 1)
    return kept + rounds_up  # A carry out of the fraction raises the exponent, as it should.


def integer_pe(m, pe):
    held = Signal.like(pe.next_weight)
    weight = Mux(pe.swap, pe.next_weight, held)
    m.d.sync += [held.eq(weight), pe.east.eq(pe.west), pe.south.eq(pe.north + pe.west * weight)]


def skew(a):
    m, k = a.shape
    edge = np.zeros((m + k - 1, k), a.dtype)
    for i in range(k):
        edge[i : i + m, i] = a[:, i]
    return edge


def ieee_wins():
    # Beside 1, fused keeps nothing of 2⁻³⁰. ieee has cancelled the ones by the time it gets there.
    return [1, -1, 2**-30, 0]


def program(a, w, c, y):
    return f"""
        begin
        load   scratchpad=bank0 memory={a} words=40
        load   scratchpad=bank1 memory={w} words=24
        load   scratchpad=bank3 memory={c} words=30
        matmul y=bank2 y_stride=6 a=bank0 a_stride=8 w=bank1 w_stride=3 m=5 k=8 n=3
               start=initial c=bank3 c_stride=6 wait_load=0
        vector operation=max y=bank2 a=bank2 b_spread=immediate immediate=0.0 cols=15 wait_matrix=0
        store  scratchpad=bank2 memory={y} words=30 wait_vector=0
        end
    """


def predict_cycles(m, k, n, rows, cols, bytes_per_cycle):
    tiles = (k / rows) * (n / cols)
    array = tiles * max(m, rows)  # The next tile takes `rows` cycles to load, however small m is.
    loads = 2 * (m * k + k * n) / bytes_per_cycle
    stores = 4 * m * n / bytes_per_cycle
    return max(array, loads, stores)


def layer(board, w):
    weights = board.array(w, "bfloat16")
    return lambda x: board.matmul(x, weights)


def split_product(a, w):
    import jax  # The other exercises do without it.

    return jax.lax.psum_scatter(a @ w, "ring", tiled=True)
