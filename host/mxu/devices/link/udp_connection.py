"""A connection over UDP, as `mxu.spec.datagrams` defines."""

import contextlib
import secrets
import struct
import warnings
import zlib
from collections.abc import Callable, Iterator
from itertools import pairwise

from mxu.devices.link.connection import NO_PROGRESS, SILENCE, Connection, Report, Retry
from mxu.devices.link.handshake import DatagramChannel, claim, knock, request
from mxu.devices.link.windows import PROBE, WINDOW, ReadWindow, WriteWindow
from mxu.spec import datagrams
from mxu.spec.datagrams import ECHOED, LINE_OVERHEAD, MOST_DATA, QUIET, TRAILER, WORD_BYTES
from mxu.spec.protocol import CRC_BYTES, Command, Greeting, ReplyCode
from mxu.support.errors import MxuError, ToolError

_PROBE_AFTER = 0.005  # Seconds.
_RENEWALS_PER_LEASE = 4
_WRAP = 1 << 32  # Of tags and sequence numbers.
_END = TRAILER.size + CRC_BYTES
_SEALED = zlib.crc32(struct.pack("<I", zlib.crc32(b"")))  # The CRC of all that ends in its own.

_Order = tuple[int, int, int, int, bytes]
"""A request's command, size, sequence number, address and padded data."""
_Reply = tuple[int, int, int, bytes]
"""Its serial number, outcome, next write's number, and all of it."""
_PROBE: _Order = Command.READ_MEMORY, 0, 0, 0, b""


class UdpConnection(Connection):
    """It holds the board against other hosts until it is closed, or its process ends.

    `key` is called for the key, and where it came from, once a board has answered.
    """

    slow = False
    """Whether the board's line was slower than a gigabit at the last greeting."""
    _channel: DatagramChannel

    def __init__(
        self, channel: DatagramChannel, key: Callable[[], tuple[bytes, str]], *, patience: float = 1
    ) -> None:
        self._find_key, self._key = key, b""
        self._session = self._next_session = self._next_write = 0
        self._tag = 1  # Greetings and renewals have 0.
        self._window = WINDOW
        super().__init__(channel, patience=patience)

    def close(self) -> None:
        if self._session and not self._closed:
            self._channel.repeat(None, 0)
            with contextlib.suppress(MxuError):  # If it is lost, the lease runs out.
                self._channel.send(request(Command.RELEASE, self._session, self._key))
        super().close()

    def _greet(self) -> Greeting:
        channel = self._channel
        version, mark = knock(channel, self._patience)
        self._check_version(version, "board")
        key, source = self._find_key()
        if datagrams.fingerprint(key) != mark:
            raise ToolError(
                f"the board on {channel.name} has another key than {source}; copy the key of the "
                "user who built its bitstream, or run `mxu bitstream` and `mxu program` again"
            )
        # Each greeting begins a session, which shuts out any write that is still on its way.
        # After an interruption the board may have heard of it already, so it is kept till then.
        lowest = datagrams.SMALLEST_SESSION
        self._next_session = self._next_session or lowest + secrets.randbelow(_WRAP - lowest)
        self._key = key
        greeting, slow, self._next_write = claim(
            channel, key, self._next_session, self._session, self._patience
        )
        self._session, self._next_session = self._next_session, 0
        renewal = request(Command.READ_MEMORY | QUIET, self._session, key)
        channel.repeat(renewal, datagrams.LEASE_SECONDS / _RENEWALS_PER_LEASE)
        self.slow, was_slow = slow, self.slow
        if slow and not was_slow:
            warnings.warn(
                f"the Ethernet of the board on {channel.name} runs at 100 Mbit/s or less, a tenth "
                "of its speed; use a gigabit port, and a cable with all four pairs",
                stacklevel=2,
            )
        return greeting

    def _probe(self) -> None:
        self._read_pieces(Command.READ_MEMORY, [(0, 0)], lambda _: None)

    def _read(self, command: Command, address: int, size: int, report: Report) -> bytes:
        return self._read_pieces(command, _cut(address, size), report)

    def _read_pieces(
        self, command: Command, pieces: list[tuple[int, int]], report: Report
    ) -> bytes:
        window, data = ReadWindow(len(pieces)), [b""] * len(pieces)

        def ask() -> list[_Order]:
            return [(command, pieces[n][1], 0, pieces[n][0], b"") for n in window.take()]

        for serial, outcome, _, datagram in self._replies(window, len(pieces), ask, report):
            if (piece := window.pieces[serial]) != PROBE:
                address, size = pieces[piece]
                if outcome:
                    raise self._bus_error(command, address, size)
                start = ECHOED.size + address % WORD_BYTES
                if len(datagram) < start + size + _END:
                    raise self._misunderstood()
                data[piece] = datagram[start : start + size]
            window.settle(serial)
        return b"".join(data)

    def _write(self, command: Command, spans: list[tuple[int, bytes]], report: Report) -> None:
        pieces = [(*piece, span) for span in spans for piece in _cut(span[0], len(span[1]))]
        window, first = WriteWindow(len(pieces), self._window), self._next_write
        codes = command | QUIET, int(command)

        def offer() -> list[_Order]:
            orders = []
            for piece, answered in window.take():
                address, size, (origin, whole) = pieces[piece]
                data = whole[address - origin : address - origin + size]
                if (address | size) % WORD_BYTES:
                    before, after = address % WORD_BYTES, -(address + size) % WORD_BYTES
                    data = bytes(before) + data + bytes(after)
                orders.append((codes[answered], size, (first + piece) % _WRAP, address, data))
            return orders

        for serial, outcome, next_write, _ in self._replies(window, len(pieces), offer, report):
            ran = (next_write - first) % _WRAP
            if outcome == ReplyCode.BUS_ERROR and 0 < ran <= len(pieces):
                raise self._bus_error(command, *pieces[ran - 1][:2])
            # A probe does not tell of a write that failed, but sending the last again does.
            probed = window.pieces[serial] == PROBE
            window.settle(serial, min(ran, len(pieces) - probed))
        self._next_write, self._window = (first + len(pieces)) % _WRAP, window.size

    def _replies(
        self,
        window: ReadWindow | WriteWindow,
        pieces: int,
        upcoming: Callable[[], list[_Order]],
        report: Report,
    ) -> Iterator[_Reply]:
        """Those to this transfer, until it is done. `upcoming` gives what the window allows.

        Python is the bottleneck at a gigabit, so each turn sends and takes as much as it can.
        """
        channel, first_tag = self._channel, self._tag
        heard = progressed = channel.now()
        retry = Retry(heard, _PROBE_AFTER, self._patience)
        while (done := window.done) < pieces:
            orders = upcoming()
            if not orders and retry.is_due(channel.now()):
                window.pieces.append(PROBE)
                orders = [_PROBE]
            arrived = channel.exchange(self._encode(orders), _PROBE_AFTER * self._patience)
            now = channel.now()
            if replies := self._decode(arrived, first_tag, len(window.pieces)):
                yield from replies
                heard, retry = now, Retry(now, _PROBE_AFTER, self._patience)
                progressed = now if window.done > done else progressed
            self._check_alive(now - heard, now - progressed)
            report(window.done / pieces)

    def _encode(self, orders: list[_Order]) -> list[bytes]:
        session, key = self._session, self._key
        encoded = [
            request(command, session, key, tag % _WRAP, size, sequence, address, data)
            for tag, (command, size, sequence, address, data) in enumerate(orders, self._tag)
        ]
        self._tag += len(orders)
        self.sent += sum(map(len, encoded)) + len(encoded) * LINE_OVERHEAD
        return encoded

    def _decode(self, arrived: list[bytes], first_tag: int, sent: int) -> list[_Reply]:
        replies = []
        for datagram in arrived:
            if len(datagram) < datagrams.REPLY_BYTES or zlib.crc32(datagram) != _SEALED:
                continue
            _, _, tag, session = ECHOED.unpack_from(datagram)
            if session == self._session and (serial := (tag - first_tag) % _WRAP) < sent:
                self.received += len(datagram) + LINE_OVERHEAD
                outcome, _, next_write = TRAILER.unpack_from(datagram, len(datagram) - _END)
                if outcome:
                    self._check_outcome(outcome)
                replies.append((serial, outcome, next_write, datagram))
        return replies

    def _check_outcome(self, outcome: int) -> None:
        if outcome == ReplyCode.NOT_GREETED:
            raise self._was_reset(
                "was reset while in use, or served another host, and has lost its memory; check "
                "its power, and start again"
            )
        if outcome == ReplyCode.BUSY:
            raise self._was_reset(
                "was taken by another host while this one was silent, and has lost its memory; "
                "start again when that host has finished"
            )
        if outcome >= ReplyCode.MALFORMED:
            raise self._misunderstood()

    def _check_alive(self, silent: float, stuck: float) -> None:
        name = self.name
        if silent >= SILENCE * self._patience:
            raise ToolError(
                f"the board on {name} stopped answering for {SILENCE * self._patience:g} s; "
                "check its Ethernet cable and power, or give a simulated board more ?patience="
            )
        if stuck >= NO_PROGRESS * self._patience:
            raise ToolError(
                f"the board on {name} answers, but no data got through in "
                f"{NO_PROGRESS * self._patience:g} s; it needs an MTU of {datagrams.MTU} all the "
                "way, so leave any tunnel, or try another cable"
            )


def _cut(address: int, size: int) -> list[tuple[int, int]]:
    """Addresses and sizes that each fit in a datagram. All but the first begin with a word."""
    second = address - address % WORD_BYTES + MOST_DATA
    bounds = [address, *range(second, address + size, MOST_DATA), address + size]
    return [(start, end - start) for start, end in pairwise(bounds) if end > start]
