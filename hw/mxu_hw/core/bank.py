"""One bank of the scratchpad: a row of RAMs, each a word wide."""

from collections.abc import Callable, Sequence

from amaranth import Cat, Module, Mux, Value
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from mxu_hw.block import Block, add
from mxu_hw.core.layouts import WORD_BITS
from mxu_hw.core.switches import one_of
from mxu_hw.delay import past, taps
from mxu_hw.ram import RegisteredRam

LINE_LATENCY = 3
"""Cycles from a bank's `read_offset` to its whole line. A fold takes one more."""


class Bank(Block):
    """One bank of the scratchpad. It reads a line and writes a line a cycle, and never stalls.

    Word n lives in RAM n % line, so any `line` consecutive words are in different RAMs. A whole
    line comes three cycles after its `read_offset`, and a shorter span after four.

    A read is given in each of `spans`, which are powers of two. `span_4` has the four words from
    `read_offset` on, with word n at place n % 4. It is the line folded in half, and that again:

        RAMs     8  9  10 11 12 5  6  7     a line of 8, read from word 5
        span_4   8  5  6  7
        span_2   6  5

    Data to write comes in the order of the RAMs, a cycle after its offset and mask. No write is
    longer than `longest_write` words. An access wraps at the bank's end.
    """

    def __init__(self, line: int, words: int, spans: Sequence[int], longest_write: int) -> None:
        self.line, self.words, self.spans, self.longest_write = line, words, spans, longest_write
        super().__init__(
            {
                "read_offset": In(range(words)),
                **{f"span_{span}": Out(span * WORD_BITS) for span in spans},
                "write_offset": In(range(words)),
                "write_mask": In(line),
                "write_data": In(line * WORD_BITS),
            }
        )

    def build(self, m: Module) -> None:
        reading = taps(m, "reading", self.read_offset, LINE_LATENCY - 1)
        mask = past(m, "mask", self.write_mask)
        # A write's offset comes early in its cycle and a read's late, so they add at other times.
        read_rows = self._rows(reading[1], max(self.spans), lambda _, value: value)
        write_rows = self._rows(
            self.write_offset,
            self.longest_write,
            lambda name, value: past(m, f"write_{name}", value),
        )

        words = []
        for n in range(self.line):
            ram = add(m, f"ram_{n}", RegisteredRam(WORD_BITS, self.words // self.line))
            m.d.comb += [
                ram.read.eq(1),
                ram.read_address.eq(read_rows[n]),
                ram.write.eq(mask[n]),
                ram.write_address.eq(write_rows[n]),
                ram.write_data.eq(self.write_data.word_select(n, WORD_BITS)),
            ]
            words.append(ram.read_data)

        for span in sorted(self.spans, reverse=True):
            out = getattr(self, f"span_{span}")
            if span == self.line:
                m.d.comb += out.eq(Cat(words))
            else:
                words = _folded(m, words, span, reading[-1])
                m.d.comb += out.eq(past(m, f"fold_{span}", Cat(words)))

    def _rows(
        self, offset: Value, longest: int, stage: Callable[[str, Value], Value]
    ) -> list[Value]:
        """Each RAM's address. Those before the first word's RAM have words of the next row.

        All passes through `stage` after the addition, and before each RAM makes its choice.
        """
        shift, half = exact_log2(self.line), self.line // 2
        row = stage("row", offset[shift:])
        if longest <= half + 1:
            # Such an access reaches the next row only from the upper half of the line, and only
            # in the lower half. So the RAMs of a half can share an address.
            return [stage("lower_row", offset[shift:] + offset[shift - 1])] * half + [row] * half
        following, first = stage("next_row", offset[shift:] + 1), stage("first", offset[:shift])
        return [Mux(first > n, following, row) for n in range(self.line - 1)] + [row]


def _folded(m: Module, words: list[Value], span: int, offset: Value) -> list[Value]:
    """The `span` of `words` from `offset` on, which comes a cycle before them."""
    shift, folded = exact_log2(span), []
    start, lap = offset[:shift], offset[shift : exact_log2(len(words))]
    for n in range(span):
        name = f"fold_{span}_{n}"
        number = past(m, f"{name}_lap", (lap + (start > n))[: len(lap)])
        folded.append(one_of(m, name, number, words[n::span]))
    return folded
