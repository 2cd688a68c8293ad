"""The scratchpad: banks that each read one line and write one line a cycle, at any alignment."""

from collections.abc import Sequence
from functools import reduce
from operator import or_
from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from mxu import Config
from mxu._config import BANKS, bank_words, line_words
from mxu_hw.arithmetic.integers import rotated
from mxu_hw.block import Block, add
from mxu_hw.bus.axi import channel
from mxu_hw.core.layouts import WORD_BITS, place
from mxu_hw.delay import taps
from mxu_hw.ram import Ram
from mxu_hw.streams import fires

READ_LATENCY = 4


def read_port(config: Config, words: int) -> wiring.Signature:
    """`data` is the words from a place onwards, `READ_LATENCY` cycles after its request fired."""
    return wiring.Signature(
        {"request": Out(stream.Signature(place(config))), "data": In(words * WORD_BITS)}
    )


def write_port(config: Config, words: int) -> stream.Signature:
    """A write is seen by any read whose request fires two cycles or more after it."""
    return channel(place=place(config), data=words * WORD_BITS, mask=words)


class Bank(Block):
    """Word n lives in RAM n % line, so any `line` consecutive words are in different RAMs.

    Every input is registered here. Data to write comes in the order of the RAMs; data read is
    turned so that the word asked for comes first. An access wraps at the bank's end.
    """

    def __init__(self, line: int, words: int) -> None:
        self.line, self.words = line, words
        super().__init__(
            {
                "read_offset": In(range(words)),
                "read_data": Out(line * WORD_BITS),
                "write_offset": In(range(words)),
                "write_mask": In(line),
                "write_data": In(line * WORD_BITS),
            }
        )

    def build(self, m: Module) -> None:
        shift = exact_log2(self.line)
        reading = taps(m, "reading", self.read_offset, READ_LATENCY - 1)
        writing = taps(m, "writing", self.write_offset, 1)[1]
        mask = taps(m, "mask", self.write_mask, 1, reset=True)[1]
        incoming = taps(m, "incoming", self.write_data, 1)[1]

        def addresses(offset: Value) -> list[Value]:
            row, following = offset[shift:], offset[shift:] + 1
            return [Mux(offset[:shift] > lane, following, row) for lane in range(self.line)]

        rams = [
            add(m, f"ram_{lane}", Ram(WORD_BITS, self.words // self.line))
            for lane in range(self.line)
        ]
        ports = zip(rams, addresses(reading[1]), addresses(writing), strict=True)
        for lane, (ram, read_address, write_address) in enumerate(ports):
            m.d.comb += [
                ram.read.eq(1),
                ram.read_address.eq(read_address),
                ram.write.eq(mask[lane]),
                ram.write_address.eq(write_address),
                ram.write_data.eq(incoming.word_select(lane, WORD_BITS)),
            ]
        line = taps(m, "line", Cat(ram.read_data for ram in rams), 1)[1]
        turned = rotated(line, WORD_BITS, reading[-1][:shift], up=False)
        m.d.comb += self.read_data.eq(taps(m, "turned", turned, 1)[1])


class Scratchpad(Block):
    """Joins clients to banks. When two want the same port of a bank, the one listed first wins.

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
        banks = [add(m, f"bank_{n}", Bank(*size)) for n in range(BANKS)]
        clients = self._reads(m, banks) + self._writes(m, banks)
        m.d.sync += [
            self.conflict.eq(Cat(client.valid & ~client.ready for client in clients).any()),
            self.active.eq(Cat(client.valid for client in clients).any()),
        ]

    def _reads(self, m: Module, banks: Sequence[Bank]) -> list[Any]:
        requests = [getattr(self, name).request for name in self._readers]
        wants = _arbitrate(m, requests, [request.p.bank for request in requests])
        for n, bank in enumerate(banks):
            offset = requests[-1].p.offset
            for request, wanted in reversed([*zip(requests, wants, strict=True)][:-1]):
                offset = Mux(wanted[n], request.p.offset, offset)
            m.d.comb += bank.read_offset.eq(offset)

        for name, request in zip(self._readers, requests, strict=True):
            source = taps(m, f"{name}_bank", request.p.bank, READ_LATENCY)[-1]
            lines = [bank.read_data for bank in banks]
            for bit in source:
                lines = [Mux(bit, *pair) for pair in zip(lines[1::2], lines[::2], strict=True)]
            m.d.comb += getattr(self, name).data.eq(lines[0])
        return requests

    def _writes(self, m: Module, banks: Sequence[Bank]) -> list[Any]:
        line = line_words(self.config)
        ports = [getattr(self, name) for name in self._writers]
        _arbitrate(m, ports, [port.p.place.bank for port in ports])

        granted = []  # For each client, a cycle later: a bit for each bank, and what to write.
        for name, port in zip(self._writers, ports, strict=True):
            offset = port.p.place.offset
            lane = offset[: exact_log2(line)]
            mask = rotated(port.p.mask | Const(0, line), 1, lane, up=True)
            words = rotated(port.p.data | Const(0, line * WORD_BITS), WORD_BITS, lane, up=True)
            won = taps(m, f"{name}_won", _one_hot(fires(port), port.p.place.bank), 1, reset=True)
            granted.append((won[1], taps(m, f"{name}_write", Cat(offset, mask, words), 1)[1]))
        for n, bank in enumerate(banks):
            chosen = reduce(or_, (Mux(won[n], write, 0) for won, write in granted))
            m.d.comb += Cat(bank.write_offset, bank.write_mask, bank.write_data).eq(chosen)
        return ports


def _arbitrate(m: Module, clients: Sequence[Any], banks: Sequence[Value]) -> list[Value]:
    """Drive each client's `ready`. Returns the banks that each one wants, as masks."""
    wants: list[Value] = []
    for client, bank in zip(clients, banks, strict=True):
        taken = Signal(BANKS, name=f"{client.ready.name}_taken")
        m.d.comb += taken.eq(reduce(or_, wants, Const(0)))
        m.d.comb += client.ready.eq(~(taken & _one_hot(Const(1), bank)).any())
        wants.append(_one_hot(client.valid, bank))
    return wants


def _one_hot(valid: Value, bank: Value) -> Value:
    return Cat(valid & (bank == n) for n in range(BANKS))
