"""Predicting the cycles of a pod's programs."""

from collections import defaultdict
from collections.abc import Iterable
from functools import partial

from mxu.spec.config import Config
from mxu.spec.isa.instructions import Message, Queue
from mxu.spec.isa.lockstep import CoreStep, Delivery, lockstep
from mxu.spec.isa.walk import walk
from mxu.spec.memory import Memory
from mxu.spec.pod import Link, Torus, opposite, payload_flits
from mxu.spec.timing.clock import Clock
from mxu.spec.timing.links import LinkDirection
from mxu.spec.timing.outcome import Outcome


class PodClock:
    """Give it all that `lockstep` yields, for as many cores as have a `traced` flag."""

    def __init__(
        self, torus: Torus, config: Config, memory: Memory, link: Link, traced: Iterable[bool]
    ) -> None:
        self._torus, self._config = torus, config
        self.clocks = [Clock(config, memory, traced=flag) for flag in traced]
        self._directions: dict[tuple[int, int], LinkDirection] = defaultdict(
            partial(LinkDirection, config, link)
        )

    def add(self, event: CoreStep | Delivery) -> None:
        if isinstance(event, CoreStep):
            self.clocks[event.core].add(event.step)
            return
        i = event.send.step.instruction
        assert isinstance(i, Message)
        sender, receiver = self.clocks[event.send.core], self.clocks[event.receive.core]
        ends = (Queue.SEND, i.port), (Queue.RECEIVE, opposite(i.port))
        starts = sender.message_start(*ends[0]), receiver.message_start(*ends[1])
        flits = payload_flits(i.words, i.rows, self._config)
        back = self._directions[event.receive.core, opposite(i.port)]
        sent, received = self._directions[event.send.core, i.port].carry(flits, *starts, back)
        sender.finish_message(*ends[0], sent)
        receiver.finish_message(*ends[1], received)

    def outcomes(self) -> list[Outcome]:
        """Once every program has reached `end`, where each core tells its neighbours so."""
        ends = [clock.idle for clock in self.clocks]
        for core, clock in enumerate(self.clocks):
            for port in self._torus.ports:
                peer = self._torus.neighbour(core, port) % len(ends)
                towards, back = self._directions[peer, opposite(port)], self._directions[core, port]
                _, heard = towards.carry(0, ends[peer], ends[core], back)
                clock.now = max(clock.now, heard)
        return [clock.outcome() for clock in self.clocks]


def time_symmetric(
    code: bytes, torus: Torus, config: Config, memory: Memory, link: Link, *, traced: bool = False
) -> Outcome:
    """One core's counters, if every core of the pod runs this code. The pod's size costs nothing.

    Each `get` finds the index that makes its register greatest.
    """
    clock = PodClock(torus, config, memory, link, [traced])
    for event in lockstep([walk(code, config, memory.words, drains=True)], torus):
        clock.add(event)
    return clock.outcomes()[0]
