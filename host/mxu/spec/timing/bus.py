"""When loads, stores and instruction fetches start and finish."""

from collections import deque
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from mxu.spec.config import Config, bus_words
from mxu.spec.controllers import Controller
from mxu.spec.isa.regions import Region
from mxu.spec.isa.registers import PROGRAM_ALIGNMENT
from mxu.spec.isa.sizes import BURST_BEATS, BURSTS_IN_FLIGHT, QUEUE_DEPTH
from mxu.spec.memory import Memory, bytes_per_cycle

# In cycles, besides the memory's latency.
_READ_LEAD, _WRITE_LEAD = 5, 16  # From a transfer's start to its first beat.
_READ_TRAIL = 4  # From a load's last beat to its finish.
_FETCH_LEAD = 4  # From asking for a line of instructions to its first beat.
_READ_ROUND_TRIP, _WRITE_ROUND_TRIP = 6, 16  # For how long a burst counts as under way.

_MORE_READS, _MORE_WRITES = 3, 2  # Bursts that a unit's pipeline holds, besides those in flight.
_TRANSFERS_KEPT = 16  # A fetch may wait behind so many.


@dataclass
class _Use:
    """When a transfer has a half-duplex memory, and how much later it ends than was last told."""

    begin: float
    end: float
    delay: float = 0.0


class Pins:
    """A half-duplex memory. While both directions want it, each has it for a turn."""

    def __init__(self, controller: Controller) -> None:
        self.controller = controller
        self._uses: list[deque[_Use]] = [deque(maxlen=QUEUE_DEPTH) for _ in ("reads", "writes")]
        self._turn_left = [0.0, 0.0]  # When each direction's last transfer ended.
        self._wrote_last = False

    def take(self, writes: bool, start: float, cycles: float) -> float:
        """Returns when the last of `cycles` from `start` on is over. It delays the other side."""
        own, turn = self._uses[writes], self.controller.turn_cycles
        follows_on = bool(own) and start < own[-1].end + 1
        mine, theirs = self._turn_left[writes] if follows_on else 0.0, turn
        now = end = start
        if writes != self._wrote_last and all(use.end <= start for use in self._uses[not writes]):
            cycles += self.controller.turnaround_cycles / 2
        self._wrote_last = writes
        for use in self._uses[not writes]:
            if use.end <= start:
                continue
            work = use.end - max(use.begin, start)
            if use.begin > now + 1:  # The memory is free, and the turn counts from their asking.
                mine, theirs = use.begin - now + turn, turn
            while cycles and work:
                moved = min(cycles, mine)
                cycles, mine = cycles - moved, mine - moved
                end = now = now + moved
                now += self.controller.turnaround_cycles if moved else 0
                if cycles:
                    moved = min(work, theirs)
                    now, work, theirs = now + moved, work - moved, theirs - moved
                    if not theirs:
                        mine = theirs = turn
            use.begin = max(use.begin, now) if work else use.begin
            now = max(now, use.begin) + work
            use.delay, use.end = use.delay + now - use.end, now
        if cycles:
            end, mine = now + cycles, turn
        self._turn_left[writes] = min(mine, turn)
        own.append(_Use(start, end))
        return end

    def delays(self, writes: bool) -> list[float]:
        """Of that direction's last transfers, the newest first, since they were last asked for."""
        delays = [use.delay for use in reversed(self._uses[writes])]
        for use in self._uses[writes]:
            use.delay = 0.0
        return delays


class Channel:
    """One direction of the bus. Both directions of a half-duplex memory have the same `pins`.

    Attributes:
        accepts: When the unit can take its next transfer.
        beats: All that have been moved.
        moving: The last transfer's accesses to the scratchpad, and from when to when they move.
    """

    def __init__(self, config: Config, memory: Memory, pins: Pins | None, *, writes: bool) -> None:
        self._pins, self._writes = pins, writes
        self.accepts = 0.0
        self.beats = 0
        self.moving = 0, 0.0, 0.0
        self._words = bus_words(config)
        self._beat_cycles = 2 * self._words / bytes_per_cycle(memory, config)
        self._latency = memory.latency
        # The cycles from a transfer's start to its first beat, and from its last to its finish.
        response = max(1, memory.latency - (pins.controller.posted_cycles if pins else 0))
        if writes:
            self._lead, self._trail = _WRITE_LEAD, response + 1
        else:
            self._lead, self._trail = memory.latency + _READ_LEAD, _READ_TRAIL
        # How many bursts can be under way, and for how long each keeps its place.
        self._ahead = BURSTS_IN_FLIGHT + (_MORE_WRITES if writes else _MORE_READS)
        self._round_trip = memory.latency + (_WRITE_ROUND_TRIP if writes else _READ_ROUND_TRIP)
        self._free = 0.0
        self._recent: deque[tuple[float, float, float]] = deque(maxlen=_TRANSFERS_KEPT)

    def transfer(self, region: Region, start: float) -> float:
        """Returns when it finishes."""
        beats, pieces, bursts = count_beats(region, self._words)
        self.beats += beats
        rounds, rest = divmod(bursts - 1, self._ahead)
        busy = beats * self._beat_cycles
        if self._pins:
            busy = self._at_a_chip(self._pins.controller, region, bursts)
        cycles = max(busy, pieces, rounds * self._round_trip + rest + 1)
        # An idle memory has its first beat ready at once.
        first = start + self._lead + 1 - self._beat_cycles
        if self._writes and self._pins and self._pins.controller.gathers:
            first += beats / bursts * self._beat_cycles
        first = max(first, self._free)
        if self._pins:
            shared_end = self._pins.take(self._writes, first, busy)
            cycles = max(cycles, shared_end - first)
        end = first + cycles
        queued = min(1, self._ahead / bursts) * cycles
        self.accepts = max(start + bursts, end - queued - self._lead)
        self._recent.append((start, end, self._ahead * cycles / bursts))
        self._free, self.moving = end, (pieces, end - cycles, end)
        return end - 1 + self._trail

    def give_way(self) -> list[float]:
        """How much the other direction has just delayed the last transfers, the newest first."""
        delays = self._pins.delays(self._writes) if self._pins else []
        self._free += delays[0] if delays else 0
        return delays

    def fetch(self, asked: float) -> float:
        """Returns when a line of instructions has arrived, behind the bursts in flight."""
        beats = PROGRAM_ALIGNMENT // (2 * self._words)
        self.beats += beats
        begins = asked + self._latency + _FETCH_LEAD - self._beat_cycles
        for start, end, in_flight in self._recent:
            if start < asked:
                begins = max(begins, min(end, max(asked, start + self._lead) + in_flight))
        cycles = beats * self._beat_cycles
        self._free = self._free + cycles if self._free > begins else begins + cycles
        return begins + cycles

    def _at_a_chip(self, controller: Controller, region: Region, bursts: int) -> float:
        """How long a transfer has a half-duplex memory.

        Short bursts cannot hide the controller's own work. A step to the next row or plane opens a
        new page as often, on average, as its length is a share of a page.
        """
        beats_each = max(1, controller.access_bytes // (2 * self._words))
        accesses, _, _ = count_beats(region, beats_each * self._words)
        moving = accesses * beats_each * self._beat_cycles
        each = max(moving / bursts + controller.gap_cycles, controller.burst_cycles)

        page = controller.page_bytes // (1 if region.in_bytes else 2)
        to_next_plane = abs(region.plane_stride - (region.rows - 1) * region.stride)
        changes = region.planes * (region.rows - 1) * min(1, region.stride / page)
        changes += (region.planes - 1) * min(1, to_next_plane / page)
        in_a_page = each * bursts / max(changes, 1)
        unhidden = controller.opening_cycles - each, controller.page_cycles - in_a_page
        cycles = bursts * each + changes * max(controller.change_cycles, *unhidden)
        cycles += controller.change_cycles  # The transfer before was in another page.
        if self._writes and controller.ragged_cycles:
            rows = region.rows * region.planes
            unwritten = accesses * beats_each * self._words - rows * region.words
            cycles += min(unwritten, 2 * rows) * controller.ragged_cycles  # A row has two ends.
        return cycles


def count_beats(region: Region, words: int) -> tuple[int, int, int]:
    """The beats of `words` words that a region of memory touches, their pieces, and their bursts.

    A piece is one access to the scratchpad: a beat of words, or half a beat of bytes.
    """
    block = BURST_BEATS * words
    offsets = region.start % block, region.stride % block, region.plane_stride % block
    units = words * (2 if region.in_bytes else 1), words, block
    return _count(*offsets, region.words, region.rows, region.planes, units)


@lru_cache(maxsize=1 << 12)
def _count(
    start: int,
    stride: int,
    plane_stride: int,
    length: int,
    rows: int,
    planes: int,
    units: tuple[int, int, int],
) -> tuple[int, int, int]:
    block = units[-1]
    in_plane = np.bincount((start + stride * np.arange(rows)) % block, minlength=block)
    plane_starts = np.bincount(plane_stride * np.arange(planes) % block)
    # How many rows start at each element of a block.
    starts = sum(n * np.roll(in_plane, shift) for shift, n in enumerate(plane_starts) if n)
    first = np.arange(block)
    beats, pieces, bursts = (
        int(np.dot(starts, (first % unit + length - 1) // unit + 1)) for unit in units
    )
    return beats, pieces, bursts
