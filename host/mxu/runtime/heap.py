"""Who has which words of a device's memory."""

import weakref
from collections import deque

from mxu.runtime.target import Target
from mxu.support.errors import InputError, ToolError
from mxu.support.free_list import FreeList


class Heap:
    """A target's memory, from one reset to the next."""

    def __init__(self, target: Target) -> None:
        self._target, self._resets = target, target.resets
        self._free = FreeList(0, target.memory.words)
        self._freed: deque[tuple[int, int]] = deque()
        self._taken = 0

    @property
    def valid(self) -> bool:
        return self._resets == self._target.resets

    @property
    def largest(self) -> int:
        return self._free.largest

    @property
    def used_bytes(self) -> int:
        self._reclaim()
        return 2 * self._taken

    def take(self, words: int) -> "Allocation | None":
        self._reclaim()
        if (address := self._free.take(words)) is None:
            return None
        self._taken += words
        return Allocation(self, address, words)

    def give(self, address: int, words: int) -> None:
        """The collector may call this in any thread at any time, so it only leaves a note."""
        self._freed.append((address, words))

    def _reclaim(self) -> None:
        while self._freed:
            address, words = self._freed.popleft()
            self._free.give(address, words)
            self._taken -= words


class Allocation:
    """Words of the device's memory, which are free again once nothing refers to them.

    Attributes:
        failure: What went wrong with the run that was to fill them, if anything did.
    """

    def __init__(self, heap: Heap, address: int, words: int) -> None:
        self._heap, self._address, self._words = heap, address, words
        self._freeing = weakref.finalize(self, heap.give, address, words)
        self.failure: str | None = None

    def handed_over(self) -> "Allocation":
        """The same words with a new owner. This one can no longer be used."""
        successor = Allocation(self._heap, self.address, self._words)
        self._freeing.detach()
        return successor

    def take_back(self, successor: "Allocation") -> None:
        """Undo `handed_over`."""
        successor._freeing.detach()
        self._freeing = weakref.finalize(self, self._heap.give, self._address, self._words)

    @property
    def valid(self) -> bool:
        """False once the board has been reset. Ask within a turn, whose start finds that out."""
        return self._heap.valid

    @property
    def address(self) -> int:
        """Raises `ToolError` unless it is `valid`."""
        if not self.valid:
            raise ToolError(
                "the array was lost when the board was reset, or opened by another program; "
                "send or compute it again"
            )
        if self.failure is not None:
            raise InputError(f"the call that was to compute the array failed: {self.failure}")
        if not self._freeing.alive:
            raise InputError("the array was donated to a call, whose result has taken its place")
        return self._address
