"""When sends and receives finish. A message is followed a frame at a time.

scratchpad --> sender's buffer --> cable --> receiver's buffer --> scratchpad
                      ^-- acknowledgements --'       |
                             ^------- credits -------'
"""

from collections import deque

from mxu.spec.config import Config
from mxu.spec.pod import (
    BUFFER_FLITS,
    FLIT_CYCLES,
    FRAME_FLITS,
    HEADER_FLITS,
    TRAILER_FLITS,
    Link,
    flit_cycles,
)

_TO_BUFFER = 12  # From a send's start until its first flit can leave the buffer.
_CROSSING = 4  # From a frame's last flit leaving until it can be read, besides the cable.
_TO_SCRATCHPAD = 3


class LinkDirection:
    """One direction of one link."""

    def __init__(self, config: Config, link: Link) -> None:
        self._flit = flit_cycles(link, config)
        self.flight = link.latency + _CROSSING + self._flit / 2
        self._flits = 0
        self._filled = self._left = self._drained = 0.0  # When each stage is next free.
        # For recent frames: the flits up to their end, and when the sender hears of them.
        self._acknowledged: deque[tuple[int, float, float]] = deque()
        self._credited: deque[tuple[int, float, float]] = deque()

    def carry(
        self, flits: int, sending: float, receiving: float, back: "LinkDirection"
    ) -> tuple[float, float]:
        """Given when the two ends of a message start, returns when they finish.

        A send finishes once its last flit is in the buffer. The last word of a program has 0 flits.
        `back` is the other direction of the link.
        """
        self._filled = max(self._filled, sending + _TO_BUFFER)
        self._drained = max(self._drained, receiving + _TO_SCRATCHPAD)
        # News returns in a trailer, which has a frame before it if that direction is in use too.
        busy = back._flits > 0 and back._left > sending - BUFFER_FLITS * self._flit
        returning = self.flight + (TRAILER_FLITS + busy * FRAME_FLITS / 2) * self._flit
        for first in range(0, max(flits, 1), FRAME_FLITS):
            self._frame(min(FRAME_FLITS, flits - first) + (0 if first else HEADER_FLITS), returning)
        return self._filled, self._drained

    def _frame(self, flits: int, returning: float) -> None:
        self._flits += flits
        trailer, moving = TRAILER_FLITS * self._flit, FLIT_CYCLES * flits
        # An idle link sends bare trailers, and a frame waits for the end of one.
        begin = max(self._left, self._filled + trailer / 2)
        self._filled = max(self._filled + moving, self._room(self._acknowledged, FLIT_CYCLES))
        sent = max(begin + flits * self._flit, self._filled, self._room(self._credited, self._flit))
        self._left = sent + trailer
        arrived = self._left + self.flight
        self._drained = max(self._drained, arrived) + moving
        self._acknowledged.append((self._flits, flits, arrived + returning))
        self._credited.append((self._flits, flits, self._drained + returning - moving))

    def _room(self, freed: deque[tuple[int, float, float]], each: float) -> float:
        """When the newest flit can have entered a buffer, if they enter `each` cycles apart."""
        displaced = self._flits - BUFFER_FLITS
        while freed and freed[0][0] < displaced:
            freed.popleft()
        if displaced <= 0:
            return 0.0
        end, flits, time = freed[0]
        return time + (displaced - end + flits) * each
