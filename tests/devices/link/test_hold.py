"""Two programs on one board, each through a link of its own."""

from types import SimpleNamespace

import numpy as np
import pytest

import mxu
from mxu.devices.link import hold
from mxu.devices.link.connection import WasReset
from mxu.spec.isa.registers import DEFAULT_PATIENCE, Register
from tests.support.board_rig import switch_on

A, W = np.arange(6.0).reshape(2, 3), np.arange(12.0).reshape(3, 4) - 5
TAKEN = "another program has opened the board"
PATIENCE = Register.PATIENCE.address


@pytest.mark.simulated
@pytest.mark.parametrize(
    "order",
    [1, pytest.param(-1, marks=pytest.mark.long)],
    ids=["serial, then udp", "udp, then serial"],
)
def test_the_first_program_gets_errors_until_the_second_has_closed(order):
    with switch_on() as board:
        earlier, later = sorted(board.addresses)[::order]
        with mxu.open(earlier) as first:
            w = first.array(W)
            with mxu.open(later) as second:
                other = second.array(-W)
                for use in w.numpy, lambda: first.array(W):
                    with pytest.raises(mxu.ToolError, match=TAKEN):
                        use()
                assert (other == -W).all()
            with pytest.raises(mxu.ToolError, match=r"lost when .* another program"):
                w.numpy()
            assert (first.matmul(A, W) == A @ W).all()


class Board:
    """One register and a memory, behind a link on which each exchange takes 10 ms.

    Attributes:
        interruptions: By the name of a kind of exchange, what happens just before the next one.
    """

    name, sent, received = "the stand-in", 0, 0

    def __init__(self):
        self.now, self.patience, self.memory = 0.0, DEFAULT_PATIENCE, bytearray(1000)
        self.interruptions = {}

    def sleep(self, seconds):
        self.now += seconds

    def read(self, address, size):
        self._exchange("read")
        return bytes(self.memory[address : address + size])

    def write(self, address, data):
        self._exchange("write")
        self.memory[address : address + len(data)] = data

    def read_registers(self, address, count):
        self._exchange("read_registers")
        return [self.patience]

    def write_registers(self, pairs):
        self._exchange("write_registers")
        self.patience = dict(pairs).get(PATIENCE, self.patience)

    def _exchange(self, kind):
        self.interruptions.pop(kind, lambda: None)()
        self.now += 0.01


@pytest.fixture
def board(monkeypatch):
    board = Board()
    monkeypatch.setattr(hold, "time", SimpleNamespace(time=lambda: board.now, sleep=board.sleep))
    return board


def opened(board):
    taken = hold.Hold(board, piece_bytes=2)
    taken.take(stop=lambda: None)
    return taken


def test_only_a_board_that_was_left_open_keeps_the_next_program_waiting(board):
    opened(board).release()
    opened(board)
    assert board.now < 0.3
    opened(board)
    assert board.now > 1


def test_a_long_upload_ends_before_the_next_program_begins(board):
    first, ready = opened(board), []
    board.sleep(5)

    def open_meanwhile():
        began = board.now
        opened(board)
        ready.append(board.now)
        board.now = began  # The first program goes on while the second waits.

    board.interruptions["write"] = open_meanwhile
    with pytest.raises(mxu.ToolError, match=TAKEN):
        first.write(0, b"\1" * 1000)
    assert board.now < ready[0] and board.memory[-1] == 0


def test_two_that_find_the_board_free_at_once_do_not_both_use_it(board):
    rivals = []
    board.interruptions["write_registers"] = lambda: rivals.append(opened(board))
    opened(board).write(0, b"ab")
    with pytest.raises(mxu.ToolError, match=TAKEN):
        rivals[0].write(0, b"xy")
    assert board.memory[:2] == b"ab"


def test_a_read_that_was_held_up_does_not_give_the_next_programs_bytes(board):
    first = opened(board)
    board.interruptions["read"] = lambda: opened(board).write(0, b"xy")
    with pytest.raises(mxu.ToolError, match=TAKEN):
        first.read(0, 2)


def test_a_write_that_was_held_up_takes_the_board_from_the_next_program_too(board):
    first, others = opened(board), []
    board.interruptions["write"] = lambda: others.append(opened(board))
    with pytest.raises(mxu.ToolError, match=TAKEN):
        first.write(0, b"xy")
    assert not others[0].is_intact()


@pytest.mark.parametrize("is_still_there", [False, True])
def test_a_host_that_left_no_mark_has_had_the_memory_too(board, is_still_there):
    """As one that uses `mxu.link.connect` may, while this one is suspended."""

    def busy():
        raise mxu.ToolError("the board is busy")

    def served_another():
        if is_still_there:
            board.interruptions["read_registers"] = busy
        raise WasReset("the board served another host")

    first = opened(board)
    board.interruptions["read_registers"] = served_another
    if is_still_there:
        with pytest.raises(mxu.ToolError, match="busy"):
            first.is_intact()
    assert not first.is_intact()
    first.take(stop=lambda: None)
    assert first.is_intact()


def test_a_pod_sets_its_patience_and_keeps_the_board(board):
    taken = opened(board)
    taken.write_registers([(PATIENCE, 350_000_000)])
    assert taken.is_intact() and board.patience == pytest.approx(350e6, rel=0.01)
