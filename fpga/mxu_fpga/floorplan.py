"""Where each PE's multiplier sits on the LFE5U-85F.

Left alone, the placer puts some multipliers half a chip away from their PE. Pinned in the order of
the grid, they act as anchors around which it lays out the rest.
"""

# The device has three bands of thirteen DSP blocks, and each block has four multipliers.
_BAND_Y = (10, 34, 58)
_BLOCK_X = (4, 13, 22, 31, 40, 49, 58, 69, 78, 87, 96, 105, 114)
_IN_BLOCK = (0, 1, 4, 5)

_BANDS = [
    [f"X{x + offset}/Y{y}/MULT18_{offset}" for x in _BLOCK_X for offset in _IN_BLOCK]
    for y in _BAND_Y
]
_BAND_LENGTH = len(_BANDS[0])


def multiplier_sites(rows: int, cols: int) -> dict[tuple[int, int], str]:
    """The site for each (row, col), for a grid that has no more PEs than there are sites.

    A column's partial sums are its widest and slowest wires, so each column lies along a band.
    Columns stack across the bands, turning back at the edges, so that neighbours stay neighbours.
    """
    stacks = -(-cols // len(_BANDS))
    if stacks * rows > _BAND_LENGTH:
        # Whole columns do not fit. One line winds through all the bands instead.
        line = [site for n, band in enumerate(_BANDS) for site in band[:: -1 if n % 2 else 1]]
        return {(row, col): line[col * rows + row] for row in range(rows) for col in range(cols)}

    pitch = min(_BAND_LENGTH // stacks, 2 * rows)  # Room beside a column for its accumulator.
    margin = (_BAND_LENGTH - (stacks - 1) * pitch - rows) // 2
    sites = {}
    for col in range(cols):
        stack, step = divmod(col, len(_BANDS))
        band = _BANDS[-1 - step if stack % 2 else step]
        for row in range(rows):
            sites[row, col] = band[margin + stack * pitch + row]
    return sites
