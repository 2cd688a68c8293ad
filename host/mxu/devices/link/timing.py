"""What a link's exchanges cost on a clean line."""

from dataclasses import dataclass

from mxu.runtime.target import Traffic
from mxu.spec import datagrams, protocol
from mxu.spec.boards import Preset
from mxu.spec.isa.registers import COUNTERS
from mxu.spec.protocol import HEADER_BYTES, REGISTER_BYTES, TRAILER_BYTES
from mxu.support.integers import ceil_div

DRIVER_BYTES_PER_SECOND = 50e6
"""Of payload over Ethernet. The line carries more, so this is what the Python driver is held to."""

_BITS_PER_BYTE = 10  # With its start and stop bits.
_PIECE_SECONDS = 0.2
_LONGEST_PIECE = 2 << 20  # Bytes. Ethernet takes about that long for them at 100 Mbit/s.
_EXCHANGES_PER_POLL = 2  # The status, and the progress.
_STATUS_REGISTERS, _START_REGISTERS = 3, 4


@dataclass(frozen=True, kw_only=True)
class Line:
    """Sizes are in bytes on the line, and times in seconds.

    Attributes:
        request_bytes, reply_bytes: Of a frame with no data.
        writes_per_reply: Of a long transfer.
        pauses: The first between two polls of a busy core, and the longest that it doubles to.
    """

    bytes_per_second: float
    round_trip: float
    most_data: int
    request_bytes: int
    reply_bytes: int
    writes_per_reply: int = 1
    pauses: tuple[float, float]

    def exchange(self, sent: int, received: int) -> Traffic:
        """Both directions run at once, and the window of requests hides all but one round trip."""
        seconds = max(sent, received) / self.bytes_per_second
        return Traffic(sent + received, seconds + self.round_trip if sent else 0.0)

    def reading(self, size: int) -> Traffic:
        frames = ceil_div(size, self.most_data)
        return self.exchange(frames * self.request_bytes, frames * self.reply_bytes + size)

    def writing(self, size: int, each: int | None = None) -> Traffic:
        """A frame carries `each` bytes, or as many as it can."""
        frames = ceil_div(size, each or self.most_data)
        replies = ceil_div(frames, self.writes_per_reply)
        return self.exchange(frames * self.request_bytes + size, replies * self.reply_bytes)

    @property
    def piece_bytes(self) -> int:
        """So many of a long write go between two looks at the hold. They fill whole replies."""
        group = self.most_data * self.writes_per_reply
        wanted = min(_PIECE_SECONDS * self.bytes_per_second, _LONGEST_PIECE)
        return group * ceil_div(round(wanted), group)

    def pause_seconds(self, polls: int) -> float:
        """Before the next poll of a core that has been found busy this many times."""
        first, longest = self.pauses
        return min(first * (1 << min(polls - 1, 16)), longest) if polls else 0.0

    def noticing(self, seconds: float) -> Traffic:
        """From the end of a run that took `seconds` to the poll that finds it over."""
        now, polls = self.round_trip, 0
        while now < seconds:
            polls += 1
            now += _EXCHANGES_PER_POLL * self.round_trip + self.pause_seconds(polls)
        return Traffic(0, now - seconds if polls else 0.0)

    def running(self, seconds: float) -> Traffic:
        """The driver finds the core idle, starts it, finds it done, and reads its counters."""
        status = self.reading(_STATUS_REGISTERS * REGISTER_BYTES)
        start = self.writing(_START_REGISTERS * REGISTER_BYTES, each=REGISTER_BYTES)
        counters = self.reading(2 * len(COUNTERS) * REGISTER_BYTES)
        return status + start + self.noticing(seconds) + status + counters


def serial_line(baud: int) -> Line:
    request = len(protocol.encode(bytes(HEADER_BYTES)))
    return Line(
        bytes_per_second=baud / _BITS_PER_BYTE,
        round_trip=0.002,  # A USB frame, and the shortest latency timer of an FTDI adapter.
        most_data=protocol.MOST_DATA,
        request_bytes=request,
        reply_bytes=request + TRAILER_BYTES,
        pauses=(0.001, 0.05),
    )


_DATAGRAM = datagrams.LINE_OVERHEAD + datagrams.REQUEST_BYTES
ETHERNET = Line(
    bytes_per_second=DRIVER_BYTES_PER_SECOND * (1 + _DATAGRAM / datagrams.MOST_DATA),
    round_trip=0.0002,  # Assumed, for an ordinary network card and its interrupt.
    most_data=datagrams.MOST_DATA,
    request_bytes=_DATAGRAM,
    reply_bytes=datagrams.LINE_OVERHEAD + datagrams.REPLY_BYTES,
    writes_per_reply=datagrams.WRITES_PER_REPLY,
    pauses=(0.0001, 0.002),
)


def line_of(preset: Preset) -> Line:
    """The fastest that the board has."""
    return ETHERNET if preset.ethernet or not preset.baud else serial_line(preset.baud)
