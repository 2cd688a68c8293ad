"""Following the programs of a pod together, in an order in which they could run.

Each core goes in program order, and stops at an instruction until what that waits for has finished.
A message finishes once both of its ends have started, so no buffering is assumed. The hardware
needs less than this, so programs that get to their ends here cannot deadlock there.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from mxu.spec.isa.instructions import End, Message, Queue, Queued, Send
from mxu.spec.isa.reach import name_of
from mxu.spec.isa.registers import Cause
from mxu.spec.isa.sizes import QUEUE_DEPTH
from mxu.spec.isa.walk import Drain, Halted, Step
from mxu.spec.pod import Torus, opposite, port_name


class PodHalted(Halted):
    """The programs of a pod stopped before their ends.

    Attributes:
        core: The one that halted first, by its number in the pod. `cause` and `pc` are its own.
        port: The port at fault, if there is one.
    """

    def __init__(self, cause: Cause, pc: int, detail: str, core: int, port: int | None) -> None:
        super().__init__(cause, pc, detail)
        self.args = cause, pc, detail, core, port
        self.core, self.port = core, port

    def __str__(self) -> str:
        port = "" if self.port is None else f", {port_name(self.port)}"
        return f"core {self.core}{port}: {super().__str__()}"


class CoreStep(NamedTuple):
    """A core takes a step."""

    core: int
    step: Step


class Delivery(NamedTuple):
    """A `send` and its `receive` have both been taken."""

    send: CoreStep
    receive: CoreStep


class _Core:
    """`unfinished` has each link queue's messages from the oldest that is not delivered on."""

    def __init__(self, number: int, steps: Iterator[Step]) -> None:
        self.number, self.steps = number, steps
        self.step: Step | None = None  # The one to take next, if it has been fetched.
        self.ended = False
        self.open: dict[tuple[Queue, int], CoreStep] = {}
        self.unfinished: dict[Queue, deque[CoreStep]] = {
            Queue.SEND: deque(),
            Queue.RECEIVE: deque(),
        }

    def obstacle(self) -> CoreStep | None:
        """A message that must be delivered before the next step is taken."""
        assert self.step
        i = self.step.instruction
        for queue, messages in self.unfinished.items() if self.open else ():
            if isinstance(i, Queued):
                allowed = min(i.waits[queue], QUEUE_DEPTH - (queue is i.queue))
            else:
                allowed = 0 if isinstance(i, End | Drain) else QUEUE_DEPTH
            if len(messages) > allowed:
                return messages[0]
        return self.open.get((i.queue, i.port)) if isinstance(i, Message) else None

    def deliver(self, queue: Queue, port: int) -> CoreStep:
        taken, messages = self.open.pop((queue, port)), self.unfinished[queue]
        while messages and self.open.get((queue, _message(messages[0]).port)) is not messages[0]:
            messages.popleft()
        return taken


def lockstep(programs: Sequence[Iterator[Step]], torus: Torus) -> Iterator[CoreStep | Delivery]:
    """Every step of every core, and each delivery. Raises `PodHalted` where a pod would halt.

    There is a `walk`, with `drains`, for each core. A single one stands for every core of the pod,
    and so receives what it sends itself.
    """
    cores = [_Core(number, steps) for number, steps in enumerate(programs)]
    peers = [
        {port: cores[torus.neighbour(core.number, port) % len(cores)] for port in torus.ports}
        for core in cores
    ]
    runnable = deque(cores)
    while runnable:
        core = runnable.popleft()
        while (step := _next_step(core)) is not None:
            taken, i = CoreStep(core.number, step), step.instruction
            if isinstance(i, Message) and i.port not in torus.ports:
                raise _halt(Cause.LINK_DOWN, taken, f"a {torus} pod has no link there")
            if not isinstance(i, Drain):
                yield taken
            if isinstance(i, Message):
                core.open[i.queue, i.port] = taken
                core.unfinished[i.queue].append(taken)
                peer = peers[core.number][i.port]
                if delivery := _meet(core, peer, i):
                    yield delivery
                    runnable.append(peer)
    _require_ended(cores, peers)


def _next_step(core: _Core) -> Step | None:
    """None if the core has ended, or must wait."""
    if core.ended:
        return None
    try:
        core.step = step = core.step or next(core.steps)
    except Halted as halt:
        raise PodHalted(halt.cause, halt.pc, halt.args[2], core.number, None) from None
    if core.obstacle():
        return None
    core.step, core.ended = None, isinstance(step.instruction, End)
    return step


def _meet(core: _Core, peer: _Core, i: Message) -> Delivery | None:
    other = Queue.RECEIVE if isinstance(i, Send) else Queue.SEND
    if (other, opposite(i.port)) not in peer.open:
        return None
    own, theirs = core.deliver(i.queue, i.port), peer.deliver(other, opposite(i.port))
    send, receive = (own, theirs) if isinstance(i, Send) else (theirs, own)
    if (sent := _shape(send)) != (wanted := _shape(receive)):
        sender = f"{name_of(send.step)} of core {send.core}"
        raise _halt(Cause.MISMATCH, receive, f"it receives {wanted}, and {sender} sends {sent}")
    return Delivery(send, receive)


def _require_ended(cores: Sequence[_Core], peers: Sequence[dict[int, _Core]]) -> None:
    """Of the messages that hold cores up, one with no other end at all is the best clue."""
    found: list[PodHalted] = []
    for core in cores:
        if not core.ended and (taken := core.obstacle()):
            i = _message(taken)
            peer, lacking = peers[core.number][i.port], "receive" if isinstance(i, Send) else "send"
            lacking += f" on {port_name(opposite(i.port))}"
            assert core.step
            if peer.step is None or isinstance(peer.step.instruction, End):
                raise _halt(Cause.MISMATCH, taken, f"the neighbour ends without a {lacking}")
            held = f"instruction {core.step.pc} waits for it"
            stuck = f"the neighbour cannot get past instruction {peer.step.pc} to a {lacking}"
            found.append(_halt(Cause.DEADLOCK, taken, f"{held}, and {stuck}"))
    if found:
        raise found[0]


def _halt(cause: Cause, taken: CoreStep, detail: str) -> PodHalted:
    return PodHalted(cause, taken.step.pc, detail, taken.core, _message(taken).port)


def _message(taken: CoreStep) -> Message:
    assert isinstance(taken.step.instruction, Message)
    return taken.step.instruction


def _shape(taken: CoreStep) -> str:
    return f"{_message(taken).rows:,} x {_message(taken).words:,} words"
