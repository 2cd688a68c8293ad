"""First-fit allocation of a range of addresses."""

from bisect import bisect


class FreeList:
    """The holes are kept in order, and two that touch become one."""

    def __init__(self, start: int, size: int) -> None:
        self._holes = [(start, start + size)]

    @property
    def largest(self) -> int:
        return max((stop - start for start, stop in self._holes), default=0)

    def take(self, size: int) -> int | None:
        """The lowest place that has room, now taken; or None."""
        for n, (start, stop) in enumerate(self._holes):
            if stop - start >= size:
                self._holes[n : n + 1] = [(start + size, stop)] if stop - start > size else []
                return start
        return None

    def give(self, start: int, size: int) -> None:
        holes, stop = self._holes, start + size
        first = last = bisect(holes, (start, stop))
        if first and holes[first - 1][1] == start:
            first, start = first - 1, holes[first - 1][0]
        if last < len(holes) and holes[last][0] == stop:
            last, stop = last + 1, holes[last][1]
        holes[first:last] = [(start, stop)]
