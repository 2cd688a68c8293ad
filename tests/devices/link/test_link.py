"""The host's connection against the link's RTL, bit by bit on the line, in simulated time."""

import random
import zlib

import pytest
from cobs import cobs

from mxu import InputError, ToolError
from mxu.devices.link.serial_connection import SerialConnection
from mxu.spec import protocol
from mxu.spec.protocol import MOST_DATA, Command, Reply, ReplyCode, Request
from mxu.support.integers import ceil_div
from tests.support.link_rig import BAD_BEAT, BAD_REGISTER, BAUD, IDENTITY, SimulatedBoard

pytestmark = pytest.mark.simulated
long = pytest.mark.long
LINE_RATE = BAUD / 10
MEGABYTE = 1 << 20


@pytest.fixture
def switch_on():
    boards = []

    def make(**options):
        boards.append(SimulatedBoard(**options))
        return boards[-1]

    yield make
    for board in boards:
        board.switch_off()


@pytest.fixture
def board(switch_on):
    return switch_on()


def noise(size):
    return random.Random(size).randbytes(size)


def frame(request, tag=0):
    return protocol.encode(request.header(tag) + request.data)


def start(sequence, value=1):
    return Request(Command.WRITE_REGISTER, sequence, 0x40, value.to_bytes(4, "little"))


def replies(board, line):
    board.send(line)
    return [Reply.parse(each) for each in protocol.Decoder().feed(board.listen(0.01))]


def test_the_greeting_carries_identity_and_status(board):
    board.status = 0xA5
    connection = SerialConnection(board)
    assert (connection.identity, connection.status) == (IDENTITY, 0xA5)
    board.status = 0
    connection.greet()
    assert connection.status == 0


def test_the_greeting_is_frozen(board):
    """This spells it out, with another COBS than ours, so that no change to it can go unseen."""
    header = bytes([0, 1, 2, 3, 4, 5, 6, 7])
    board.status = 9
    board.send(cobs.encode(header + zlib.crc32(header).to_bytes(4, "little")) + b"\0")
    reply = cobs.decode(board.listen(0.003).removesuffix(b"\0"))
    assert reply.startswith(
        header
        + b"MXU:"
        + bytes([protocol.VERSION, 9])
        + (25_000_000).to_bytes(4, "little")
        + (1 << 21).to_bytes(8, "little")
        + b"test-board".ljust(24, b"\0")
        + b"0123456789abcdef".ljust(24, b"\0")
    )
    assert reply[-4:] == zlib.crc32(reply[:-4]).to_bytes(4, "little")


@pytest.mark.parametrize("bus_bits", [64, *(pytest.param(n, marks=long) for n in (32, 256))])
def test_any_address_and_length(switch_on, bus_bits):
    connection = SerialConnection(switch_on(bus_bits=bus_bits))
    dice = random.Random(1)
    base, memory = 0xFF00, bytearray(1024)
    for size in [*range(10), MOST_DATA - 1, MOST_DATA, MOST_DATA + 1, 600]:
        at = dice.randrange(len(memory) - size)
        memory[at : at + size] = data = dice.randbytes(size)
        connection.write(base + at, data)
        assert connection.read(base + at, size) == data
    assert connection.read(base, len(memory)) == memory

    pairs = [(4 * n, dice.getrandbits(32)) for n in range(70)]
    connection.write_registers(pairs)
    assert connection.read_registers(4, 69) == [value for _, value in pairs[1:]]


@pytest.mark.parametrize("byte", [0, 1, 0xFF])
def test_the_extremes_of_cobs(board, byte):
    connection = SerialConnection(board)
    data = bytes([byte]) * 2 * MOST_DATA
    connection.write(0x10101, noise(len(data)))
    connection.write(0x10101, data)
    assert connection.read(0x10101, len(data)) == data


def test_a_batch_of_registers_takes_one_round_trip(switch_on):
    board = switch_on(latency=0.016)
    connection = SerialConnection(board)
    before = board.now()
    connection.write_registers([(0x60, n) for n in range(20)])
    assert connection.read_registers(0, 60)[0x60 // 4] == 19
    assert board.now() - before < 3 * 0.016


def round_trip(board, size):
    """Write `size` bytes and read them back. Returns the seconds that each took."""
    connection, data = SerialConnection(board), noise(size)
    began = board.now()
    connection.write(0, data)
    written = board.now()
    assert connection.read(0, size) == data
    times = written - began, board.now() - written
    shares = [f"{size / LINE_RATE / time:.1%}" for time in times]
    print(f"{board.faults} faults; writing and reading at {shares} of the line rate")
    return times


def test_latency_is_paid_once_in_a_transfer(switch_on):
    size = 24 * 1024
    assert max(round_trip(switch_on(latency=0.016), size)) < size / (0.93 * LINE_RATE) + 0.018


def test_waiting_replies_leave_at_the_baud_rate(board):
    SerialConnection(board)
    board.send(frame(Request(Command.READ_MEMORY, MOST_DATA)) * 40)
    board.listen(0.0025)
    assert len(board.listen(0.02)) == pytest.approx(0.02 * LINE_RATE, rel=0.001)


@long
def test_a_clean_line_is_nine_tenths_payload(switch_on):
    assert max(round_trip(switch_on(latency=0.016), MEGABYTE)) <= MEGABYTE / (0.9 * LINE_RATE)


@pytest.mark.parametrize("size", [8 * 1024, pytest.param(MEGABYTE, marks=long)])
def test_a_noisy_line_changes_no_byte_and_repeats_no_write(switch_on, size):
    board = switch_on(noise=1e-3, latency=0.002)
    round_trip(board, size)
    assert board.faults > size / 1000
    assert board.beats_written == size // 8


@pytest.mark.parametrize("seed", [1, 2])
def test_register_writes_run_once_and_in_order_through_heavy_noise(switch_on, seed):
    board = switch_on(noise=1e-2, seed=seed)
    connection = SerialConnection(board)
    pairs = [(4 * (n % 7), n) for n in range(300)]
    connection.write_registers(pairs[:280])
    for pair in pairs[280:]:
        connection.write_registers([pair])
    assert board.faults > 100
    assert board.register_writes == pairs


@pytest.mark.parametrize("error", [-0.02, 0.02])
@pytest.mark.parametrize("size", [8 * 1024, pytest.param(64 * 1024, marks=long)])
def test_unbroken_traffic_with_a_baud_error_loses_nothing(switch_on, error, size):
    """The clock is 25 MHz, from which an integer divider would miss 3 Mbaud by 4%."""
    baud = BAUD * (1 + error)
    board = switch_on(baud=baud)
    connection, data = SerialConnection(board), noise(size)
    frames = ceil_div(size, MOST_DATA)
    began, board.sent = board.now(), 0
    connection.write(0, data)
    assert board.now() - began < board.sent * 10 / baud + 0.002
    assert connection.read(0, size) == data
    assert board.sent == size + 2 * frames * len(frame(Request(Command.READ_MEMORY)))


def test_a_stalled_bus_overflows_the_buffer_and_costs_only_a_retry(board):
    connection, data = SerialConnection(board), noise(6000)
    board.stall_buses(0.015)
    connection.write(0, data)
    assert board.sent > 1.3 * len(data)
    assert board.beats_written == len(data) // 8
    assert connection.read(0, len(data)) == data


@pytest.mark.parametrize("missing", [1, 2, 9, 17])
def test_a_frame_that_a_dead_host_left_unfinished_never_runs(board, missing):
    SerialConnection(board)
    board.send(frame(start(0))[:-missing])
    board.listen(0.002)
    SerialConnection(board).write_registers([(0x60, 7)])
    assert board.register_writes == [(0x60, 7)]


def test_a_new_host_ignores_the_replies_to_a_dead_one(board):
    SerialConnection(board).write(0, b"old")
    stale = [Request(Command.GREET), start(0), *[Request(Command.READ_MEMORY, 3)] * 10]
    board.send(b"".join(frame(request, tag) for tag, request in enumerate(stale)))
    board.send(frame(Request(Command.READ_MEMORY, MOST_DATA)) * 10)
    connection = SerialConnection(board)
    connection.write(0, b"new")
    assert connection.read(0, 3) == b"new"


def test_a_connection_works_again_after_ctrl_c(board, monkeypatch):
    connection = SerialConnection(board)

    def interrupt(timeout):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(board, "receive", interrupt)
        connection.write(0, bytes(70 * MOST_DATA))
    connection.write(0, b"after")
    assert connection.read(0, 5) == b"after"


def test_the_board_recovers_from_garbage(board):
    board.send(noise(3000) + b"\x01" * 3000 + bytes(20) + b"\xff" * 600)
    assert SerialConnection(board).identity == IDENTITY
    assert (board.beats_written, board.register_writes) == (0, [])


def test_a_break_costs_no_frame(board):
    SerialConnection(board)
    board.send_break(0.001)
    board.listen(0.0001)
    assert [reply.outcome for reply in replies(board, frame(start(0)))] == [ReplyCode.DONE]


def test_a_frame_of_254_bytes_is_answered(board):
    SerialConnection(board)
    longest = frame(Request(Command.WRITE_MEMORY, data=noise(242)))
    assert len(cobs.decode(longest.strip(b"\0"))) == 254
    assert len(replies(board, longest)) == 1


def test_no_damaged_frame_is_acted_on(board):
    SerialConnection(board)
    good = frame(start(0, 0x01020304))
    flipped = [good[:n] + bytes([good[n] ^ 16]) + good[n + 1 :] for n in range(len(good) - 1)]
    short = protocol.encode(bytes(protocol.HEADER_BYTES - 1))
    overlong = frame(Request(Command.WRITE_MEMORY, data=bytes(243)))
    assert replies(board, b"".join([*flipped, short, overlong])) == []
    assert (board.beats_written, board.register_writes) == (0, [])


def test_writes_run_only_in_turn(board):
    SerialConnection(board)
    answers = replies(board, b"".join(frame(start(n, n)) for n in (0, 0, 2, 1, 2)))
    assert [reply.outcome == ReplyCode.DONE for reply in answers] == [1, 0, 0, 1, 1]
    assert board.register_writes == [(0x40, 0), (0x40, 1), (0x40, 2)]


def test_malformed_requests_are_named(board):
    SerialConnection(board)
    requests = [
        Request(99, data=b"abc"),
        Request(Command.WRITE_MEMORY),
        Request(Command.READ_MEMORY, MOST_DATA + 1),
    ]
    answers = replies(board, b"".join(map(frame, requests)))
    assert [(reply.outcome, reply.next_write) for reply in answers] == [
        (ReplyCode.MALFORMED, 0)
    ] * 3


@pytest.mark.parametrize("reply_lost", [False, True])
def test_no_write_runs_after_one_that_failed(board, monkeypatch, reply_lost):
    connection = SerialConnection(board)
    if reply_lost:
        receive, until = board.receive, board.now() + 0.01
        monkeypatch.setattr(board, "receive", lambda t: receive(t) * (board.now() > until))
    with pytest.raises(ToolError, match=f"bus error for writing registers at {BAD_REGISTER:#x}"):
        connection.write_registers([(0, 1), (BAD_REGISTER, 2), (0x40, 3)])
    connection.write_registers([(4, 4)])
    assert board.register_writes == [(0, 1), (BAD_REGISTER, 2), (4, 4)]


def test_bus_errors_are_reported(board):
    connection = SerialConnection(board)
    for fail in (
        lambda: connection.read(BAD_BEAT - 300, 600),
        lambda: connection.write(BAD_BEAT - 300, bytes(600)),
        lambda: connection.read_registers(BAD_REGISTER - 8, 4),
    ):
        with pytest.raises(ToolError, match="bus error"):
            fail()
        connection.write(1, b"ok")
        assert connection.read(0, 4) == b"\0ok\0"


def test_a_reset_is_noticed(board):
    connection = SerialConnection(board)
    board.reset()
    with pytest.raises(ToolError, match="was reset"):
        connection.write_registers([(0x40, 1)])
    assert board.register_writes == []


def test_a_reset_in_the_middle_of_a_reply_leaves_the_line_idle(board):
    """The harness stops at a byte with no stop bit. Most bits of this reply are 0."""
    for bits in range(4):
        SerialConnection(board)
        board.send(frame(Request(Command.READ_MEMORY, MOST_DATA)))
        board.receive(60 / LINE_RATE + 3 * bits / BAUD)
        board.reset()
        assert len(board.listen(0.003)) < MOST_DATA


@pytest.mark.parametrize("patience", [0.25, 0.5])
def test_patience_scales_the_silence_that_is_borne(board, patience):
    connection = SerialConnection(board, patience=patience)
    board.deaf_host, began = True, board.now()
    with pytest.raises(ToolError, match="stopped answering"):
        connection.write_registers([(0x40, 1)])
    assert 2 <= (board.now() - began) / patience < 2.5
    assert board.register_writes == [(0x40, 1)]


def test_a_board_that_is_a_thousand_times_slower_needs_only_a_little_patience(board, monkeypatch):
    now, receive = board.now, board.receive
    monkeypatch.setattr(board, "now", lambda: 1000 * now())
    monkeypatch.setattr(board, "receive", lambda timeout: receive(timeout / 1000))
    connection, data = SerialConnection(board, patience=10), noise(3000)
    connection.write(0, data)
    assert connection.read(0, len(data)) == data
    assert board.sent < 1.4 * len(data)


def test_a_hopeless_line_is_given_up(board):
    connection = SerialConnection(board, patience=0.1)
    board.noise = 0.08
    with pytest.raises(ToolError, match=r"no frame got through|stopped answering"):
        connection.write(0, noise(MOST_DATA))


def test_bad_arguments_send_nothing(board):
    connection = SerialConnection(board)
    board.sent = 0
    for misuse in (
        lambda: connection.read(-1, 1),
        lambda: connection.read(0, 1.5),
        lambda: connection.write(IDENTITY.memory_bytes - 1, b"ab"),
        lambda: connection.read_registers(2, 1),
        lambda: connection.read_registers(4092, 2),
        lambda: connection.write_registers([(0, 1), (4, 1 << 32)]),
        lambda: connection.close() or connection.read(0, 1),
    ):
        with pytest.raises(InputError):
            misuse()
    assert board.sent == 0


def test_a_reset_behind_a_timeout_is_noticed_once(board):
    connection = SerialConnection(board, patience=0.05)
    board.deaf_host = True
    with pytest.raises(ToolError, match="stopped answering"):
        connection.read(0, 4)
    board.deaf_host = False
    board.reset()
    with pytest.raises(ToolError, match="was reset"):
        connection.read(0, 4)
    connection.write(0, b"anew")
    assert connection.read(0, 4) == b"anew"
