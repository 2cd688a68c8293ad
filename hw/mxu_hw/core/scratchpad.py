"""The scratchpad: banks that each read one line and write one line a cycle, at any alignment."""

from collections.abc import Sequence
from functools import reduce
from operator import or_
from typing import Any, NamedTuple

from amaranth import Cat, Const, Module, Mux, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import ceil_log2, exact_log2

from mxu import Config
from mxu.spec.config import BANKS, bank_words, line_words
from mxu_hw.arithmetic.integers import rotated
from mxu_hw.block import Block, add
from mxu_hw.bus.axi import channel
from mxu_hw.core.bank import LINE_LATENCY, Bank
from mxu_hw.core.layouts import WORD_BITS, place
from mxu_hw.core.switches import one_of, turned
from mxu_hw.delay import past
from mxu_hw.streams import fires

READ_LATENCY = LINE_LATENCY + 2


def read_port(config: Config, words: int) -> wiring.Signature:
    """`data` is the words from a place onwards, `READ_LATENCY` cycles after its request fired."""
    return wiring.Signature(
        {"request": Out(stream.Signature(place(config))), "data": In(words * WORD_BITS)}
    )


def write_port(config: Config, words: int) -> stream.Signature:
    """A write is seen by any read whose request fires two cycles or more after it."""
    return channel(place=place(config), data=words * WORD_BITS, mask=words)


class Scratchpad(Block):
    """Joins clients to banks. When two want the same port of a bank, the one listed first wins.

    Each bank serves a read and a write a cycle, and a client that loses is not `ready`. Data comes
    five cycles after its request was taken, and cannot wait.

    `readers` and `writers` give each client's name and its width in words. `conflict` is high when
    a client loses, and `active` when one wins.
    """

    def __init__(self, config: Config, readers: dict[str, int], writers: dict[str, int]) -> None:
        self.config = config
        self._readers, self._writers = readers, writers
        super().__init__(
            {name: In(read_port(config, words)) for name, words in readers.items()}
            | {name: In(write_port(config, words)) for name, words in writers.items()}
            | {"conflict": Out(1), "active": Out(1)}
        )

    def build(self, m: Module) -> None:
        size = line_words(self.config), bank_words(self.config)
        spans = sorted({_span(words) for words in self._readers.values()})
        longest_write = max(self._writers.values())
        banks = [add(m, f"bank_{n}", Bank(*size, spans, longest_write)) for n in range(BANKS)]
        clients = self._reads(m, banks) + self._writes(m, banks)
        m.d.sync += [
            self.conflict.eq(Cat(client.valid & ~client.ready for client in clients).any()),
            self.active.eq(Cat(client.valid for client in clients).any()),
        ]

    def _reads(self, m: Module, banks: Sequence[Bank]) -> list[Any]:
        requests = [getattr(self, name).request for name in self._readers]
        _arbitrate(m, requests, [request.p.bank for request in requests])
        for n, bank in enumerate(banks):
            offset = requests[-1].p.offset
            for request in reversed(requests[:-1]):
                offset = Mux(request.valid & (request.p.bank == n), request.p.offset, offset)
            m.d.comb += bank.read_offset.eq(offset)

        for name in self._readers:
            m.d.comb += getattr(self, name).data.eq(self._answer(m, name, banks))
        return requests

    def _answer(self, m: Module, name: str, banks: Sequence[Bank]) -> Value:
        """Choose the bank first, and then rotate no more words than the client needs."""
        where, span = getattr(self, name).request.payload, _span(self._readers[name])
        whole_line = span == line_words(self.config)
        arrival = LINE_LATENCY if whole_line else LINE_LATENCY + 1
        source = past(m, f"{name}_bank", where.bank, arrival)
        first = past(m, f"{name}_first", where.offset[: exact_log2(span)], arrival + 1)
        choices = [getattr(bank, f"span_{span}") for bank in banks]
        words = past(m, f"{name}_words", one_of(m, f"{name}_choice", source, choices))
        if whole_line:  # It has no fold to wait for, and spends that cycle on rotating.
            return turned(m, f"{name}_words", words, first, up=False)
        return rotated(words, WORD_BITS, first, up=False)

    def _writes(self, m: Module, banks: Sequence[Bank]) -> list[Any]:
        ports = [getattr(self, name) for name in self._writers]
        _arbitrate(m, ports, [port.p.place.bank for port in ports])

        narrowest_first = sorted(self._writers, key=self._writers.__getitem__)
        writes = [self._write(m, name) for name in narrowest_first]
        *narrow, widest = writes
        wide_words = past(m, f"{widest.name}_words", widest.words)
        wide_won = past(m, f"{widest.name}_supplies", widest.won)
        for n, bank in enumerate(banks):
            offsets = [_gated(m, f"{w.name}_offset_{n}", w.offset, w.wins[n]) for w in writes]
            masks = [_gated(m, f"{w.name}_mask_{n}", w.mask, w.wins[n]) for w in writes]
            others = [_gated(m, f"{w.name}_words_{n}", w.words, w.won[n]) for w in narrow]
            # The LUT that joins the narrow clients has inputs to spare for choosing the widest.
            joined = reduce(or_, (_repeated(words, len(wide_words)) for words in others))
            words = Mux(wide_won[n], wide_words, joined)
            m.d.comb += [
                bank.write_offset.eq(reduce(or_, offsets)),
                bank.write_mask.eq(reduce(or_, masks)),
                bank.write_data.eq(_repeated(words, len(bank.write_data))),
            ]
        return ports

    def _write(self, m: Module, name: str) -> "_Write":
        port, line = getattr(self, name), line_words(self.config)
        offset, span = port.p.place.offset, _span(self._writers[name])
        wins = Cat(fires(port) & (port.p.place.bank == n) for n in range(BANKS))
        mask = rotated(port.p.mask | Const(0, line), 1, offset[: exact_log2(line)], up=True)
        padded = port.p.data | Const(0, span * WORD_BITS)
        words = turned(m, f"{name}_words", padded, offset[: exact_log2(span)], up=True)
        return _Write(name, wins, offset, mask, past(m, f"{name}_won", wins), words)


class _Write(NamedTuple):
    """A client's request as it is made, and its `words` a cycle later.

    `wins` and `won` have a bit for each bank, at those two times. `words` is rotated only within
    its own span: repeated along the line, it puts the right word at each RAM in `mask`.
    """

    name: str
    wins: Value
    offset: Value
    mask: Value
    won: Value
    words: Value


def _span(words: int) -> int:
    """At least 2, since a rotation by no bits would leave empty vectors in the Verilog."""
    return max(2, 1 << int(ceil_log2(words)))


def _gated(m: Module, name: str, value: Value, wanted: Value) -> Value:
    """`value` a cycle later, or zero. A flip-flop's reset does that, and an OR can then choose."""
    return past(m, name, Mux(wanted, value, 0))


def _repeated(words: Value, width: int) -> Value:
    return words.replicate(width // len(words))


def _arbitrate(m: Module, clients: Sequence[Any], banks: Sequence[Value]) -> None:
    """A client is `ready` unless one before it wants the same bank."""
    for n, client in enumerate(clients):
        rivals = Cat(clients[k].valid & (banks[k] == banks[n]) for k in range(n))
        m.d.comb += client.ready.eq(~rivals.any())
