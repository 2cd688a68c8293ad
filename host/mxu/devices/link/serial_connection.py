"""A connection over a line that keeps the order of its bytes, but may lose or change them."""

import secrets

from mxu.devices.link.connection import (
    NO_PROGRESS,
    RESET_IN_USE,
    SILENCE,
    Channel,
    Connection,
    Report,
    Retry,
)
from mxu.devices.link.transfers import BusError, Reads, Transmission, Writes
from mxu.spec import protocol
from mxu.spec.protocol import MOST_DATA, Command, Greeting, Reply, ReplyCode, Request
from mxu.support.errors import ToolError
from mxu.support.progress import waiting

_PROBE_AFTER = 0.04  # Seconds.

# Too long for a frame, so it spoils any that a dead host left unfinished, however nearly whole.
_SPOILER = b"\xff" * (protocol.LONGEST_FRAME + 2)
_PROBE = Request(Command.READ_MEMORY)
_TAGS = 1 << 8 * protocol.HEADER_FIELDS["tag"]


class SerialConnection(Connection):
    def __init__(self, channel: Channel, *, patience: float = 1.0) -> None:
        self._decoder = protocol.Decoder()
        self._tag = self._next_write = 0
        super().__init__(channel, patience=patience)

    def _greet(self) -> Greeting:
        # A random address tells our greeting from those of earlier hosts. Since the line keeps
        # its order, whatever follows it is ours too.
        header = Request(Command.GREET, address=secrets.randbits(32)).header(0)
        channel, name = self._channel, self.name
        limit = SILENCE * self._patience
        deadline = channel.now() + limit
        retry = Retry(channel.now(), _PROBE_AFTER, self._patience)
        channel.send(_SPOILER + protocol.DELIMITER + protocol.encode(header))
        heard = stale = 0
        with waiting(f"waiting for {name}") as tick:
            while (now := channel.now()) < deadline:
                if retry.is_due(now):
                    channel.send(protocol.DELIMITER + protocol.encode(header))
                data = channel.receive(min(retry.due, deadline) - now)
                heard += len(data)
                for frame in self._decoder.feed(data):
                    if frame.startswith(header) and (greeting := Greeting.parse(frame)):
                        self._next_write = 0
                        return greeting
                    # The board first works off what an earlier host left in flight.
                    if frame[0] != Command.GREET and stale < 2 * protocol.WINDOW:
                        stale += 1
                        deadline = channel.now() + limit
                tick()
        if heard:
            raise ToolError(
                f"{name} sent {heard:,} bytes but no mxu greeting; check that it is the board's "
                "port, that an mxu bitstream is loaded, and that ?baud= matches that bitstream"
            )
        raise ToolError(
            f"{name} was silent for {limit:g} s; check that it is the board's port, load an mxu "
            "bitstream with `mxu program`, or give a simulated board more ?patience="
        )

    def _probe(self) -> None:
        self._exchange(Reads([_PROBE]), lambda _: None)

    def _read(self, command: Command, address: int, size: int, report: Report) -> bytes:
        starts = range(0, size, MOST_DATA)
        reads = Reads([Request(command, min(MOST_DATA, size - n), address + n) for n in starts])
        self._run(reads, report)
        return b"".join(reads.data)

    def _write(self, command: Command, spans: list[tuple[int, bytes]], report: Report) -> None:
        requests = [
            Request(command, 0, address + start, data[start : start + MOST_DATA])
            for address, data in spans
            for start in range(0, len(data), MOST_DATA)
        ]
        writes = Writes(requests, self._next_write)
        self._next_write += len(requests)
        self._run(writes, report)

    def _run(self, transfer: Reads | Writes, report: Report) -> None:
        try:
            self._exchange(transfer, report)
        except BusError as error:
            failed = error.request
            size = len(failed.data) or failed.argument
            raise self._bus_error(failed.command, failed.address, size) from None

    def _exchange(self, transfer: Reads | Writes, report: Report) -> None:
        channel = self._channel
        flight: dict[bytes, Transmission | None] = {}  # By header, oldest first. A probe has none.
        heard = progressed = channel.now()
        retry = Retry(heard, _PROBE_AFTER, self._patience)

        def launch(sent: Transmission | None, request: Request) -> bytes:
            self._tag = (self._tag + 1) % _TAGS
            header = request.header(self._tag)
            flight[header] = sent
            return protocol.encode(header + request.data)

        while transfer.done < len(transfer.requests):
            frames = []
            while len(flight) < transfer.window and (upcoming := transfer.take()):
                frames.append(launch(*upcoming))
            # If the last frames were lost, only the reply to a further one can show it.
            if retry.is_due(channel.now()):
                frames += [protocol.DELIMITER, launch(None, _PROBE)]
            channel.send(b"".join(frames))
            self.sent += sum(map(len, frames))

            data = channel.receive(max(0.0, retry.due - channel.now()))
            self.received += len(data)
            now, done = channel.now(), transfer.done
            for reply in map(Reply.parse, self._decoder.feed(data)):
                if reply and reply.header in flight:
                    self._check_outcome(reply)
                    headers = list(flight)
                    earlier = [flight.pop(h) for h in headers[: headers.index(reply.header)]]
                    transfer.settle([t for t in earlier if t], flight.pop(reply.header), reply)
                    retry = Retry(now, _PROBE_AFTER, self._patience)
            heard = now if data else heard
            progressed = now if transfer.done > done else progressed
            self._check_alive(now - heard, now - progressed)
            report(transfer.done / len(transfer.requests))

    def _check_outcome(self, reply: Reply) -> None:
        if reply.outcome == ReplyCode.NOT_GREETED:
            raise self._was_reset(RESET_IN_USE)
        if reply.outcome >= ReplyCode.MALFORMED:
            raise self._misunderstood()

    def _check_alive(self, silent: float, stuck: float) -> None:
        name = self.name
        if silent >= SILENCE * self._patience:
            raise ToolError(
                f"the board on {name} stopped answering for {SILENCE * self._patience:g} s; "
                "check its cable and power, or give a simulated board more ?patience="
            )
        if stuck >= NO_PROGRESS * self._patience:
            raise ToolError(
                f"no frame got through to {name} and back in {NO_PROGRESS * self._patience:g} s; "
                "try another cable, or a bitstream with a lower baud rate"
            )
