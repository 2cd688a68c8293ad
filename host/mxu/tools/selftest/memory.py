"""The memory's rung: data lines, byte masks, address lines and cells. It overwrites them."""

import numpy as np

from mxu.runtime.target import Target, Words
from mxu.support.progress import counting
from mxu.tools.selftest.fault import Fault

_WORD_BITS = 16
_SAMPLES, _SAMPLE_WORDS = 4, 120
_CHUNK_WORDS = 1 << 15
_MASKED_WORDS = 16  # Two beats of the widest bus.


def check_memory(target: Target, full: bool, pins: int = _WORD_BITS) -> str:
    """`pins` is the number of the chip's data lines."""
    words = target.memory.words
    _data_lines(target, pins)
    _byte_masks(target)
    _address_lines(target, words)
    if full:
        starts, length = list(range(0, words, _CHUNK_WORDS)), _CHUNK_WORDS
    else:
        starts = [(words - _SAMPLE_WORDS) * n // (_SAMPLES - 1) for n in range(_SAMPLES)]
        length = _SAMPLE_WORDS
    spans = [(start, min(length, words - start)) for start in starts]
    tested = sum(length for _, length in spans)
    moved = 2 * 2 * 2 * tested  # In bytes: two patterns, each written and read.
    with counting("testing memory", moved, "B") as advance:
        for inverted in 0, 0xFFFF:  # So that every cell holds a 0 and a 1.
            for start, length in spans:
                target.write(start, _noise(start, length) ^ np.uint16(inverted))
                advance(2 * length)
            for start, length in spans:
                _compare(target, start, _noise(start, length) ^ np.uint16(inverted))
                advance(2 * length)
    return f"data, mask and address lines, and {2 * tested:,} of {2 * words:,} bytes"


def _data_lines(target: Target, pins: int) -> None:
    ones = np.array([1 << bit for bit in range(pins)], f"uint{pins}")
    pattern = np.concatenate([ones, ~ones]).view(np.uint16)
    target.write(0, pattern)
    differences = target.read(0, len(pattern)) ^ pattern
    if wrong := int(np.bitwise_or.reduce(differences.view(ones.dtype))):
        lines = [str(bit) for bit in range(pins) if wrong >> bit & 1]
        if len(lines) > pins // 2:
            raise Fault(
                "memory returns nothing like what was written",
                "check that the board has the memory that its description names, "
                "and try a lower --mhz",
            )
        raise Fault(
            f"memory data bit {', '.join(lines)} is wrong",
            "check that pin's soldering, and its place in the board's description",
        )


def _byte_masks(target: Target) -> None:
    """A write of one word must leave the rest of its beat alone."""
    expected = _noise(0, _MASKED_WORDS)
    target.write(0, expected)
    for address in 0, _MASKED_WORDS - 1:
        # A link fills a beat's unused bytes with what it wrote last, so that must be different.
        target.write(_MASKED_WORDS, ~expected)
        expected[address] ^= 0xFFFF
        target.write(address, expected[address : address + 1])
    if (target.read(0, _MASKED_WORDS) != expected).any():
        raise Fault(
            "a write of one word to memory also changes its neighbours",
            "check the byte masks' pins (DQM or DM), and their place in the board's description",
        )


def _address_lines(target: Target, words: int) -> None:
    addresses = [0, *(1 << bit for bit in range((words - 1).bit_length()))]
    for number, address in enumerate(addresses):
        target.write(address, np.array([number], np.uint16))
    for number, address in enumerate(addresses):
        found = int(target.read(address, 1)[0])
        if number < found < len(addresses):
            raise Fault(
                f"memory bytes {2 * address:#x} and {2 * addresses[found]:#x} are the same cell",
                "check the address pins, and that the chip is as large as the description says",
            )
        if found != number:
            raise _bad_cell(address, found, number)


def _compare(target: Target, start: int, expected: Words) -> None:
    found = target.read(start, len(expected))
    if len(wrong := np.flatnonzero(found != expected)):
        raise _bad_cell(start + int(wrong[0]), int(found[wrong[0]]), int(expected[wrong[0]]))


def _bad_cell(address: int, found: int, expected: int) -> Fault:
    return Fault(
        f"memory at byte {2 * address:#x} holds {found:#06x}, not {expected:#06x}",
        "if the place changes from run to run, check the power and try a lower --mhz",
    )


def _noise(start: int, length: int) -> Words:
    return np.random.default_rng(start).integers(0, 1 << _WORD_BITS, length, np.uint16)
