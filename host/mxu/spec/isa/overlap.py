"""Whether regions share a word, decided exactly and without listing their words."""

from functools import lru_cache
from math import gcd

from mxu.spec.isa.regions import Region
from mxu.support.integers import ceil_div

_Axis = tuple[int, int]  # A stride, and the most times that it can be taken.


def overlaps(a: Region, b: Region) -> bool:
    """Whether some word is in both regions."""
    if a.in_memory != b.in_memory:
        return False
    if a.in_bytes != b.in_bytes:
        a, b = a.as_bytes(), b.as_bytes()
    # A shared word is so far from the first of `a`, and so far from the last of `b`. The two
    # distances add up to the gap between those ends, and each is made of its region's strides.
    gap = b.end - 1 - a.start
    if gap < 0 or b.start >= a.end:
        return False
    return _can_cover(gap, a.words + b.words - 2, _axes(a) + _axes(b))


def overlaps_itself(region: Region) -> bool:
    """Whether some word is in two of the region's rows."""
    if region.rows > 1 and region.stride < region.words:
        return True
    if region.planes == 1:
        return False
    others = region._replace(start=region.start + region.plane_stride, planes=region.planes - 1)
    return overlaps(region._replace(planes=1), others)


def _axes(region: Region) -> tuple[_Axis, ...]:
    return (region.stride, region.rows - 1), (region.plane_stride, region.planes - 1)


@lru_cache(maxsize=1 << 12)
def _can_cover(gap: int, slack: int, axes: tuple[_Axis, ...]) -> bool:
    """Whether some strides, and up to `slack` single words, add up to `gap`."""
    kept: list[_Axis] = []
    for stride, most in sorted(axis for axis in axes if all(axis)):
        finer, times = kept[-1] if kept else (0, 0)
        if stride <= slack + 1:
            slack += stride * most
        elif finer and stride % finer == 0 and stride <= finer * (times + 1):
            kept[-1] = finer, times + stride // finer * most
        else:
            kept.append((stride, most))
    return _search(gap, slack, kept)


def _search(gap: int, slack: int, axes: list[_Axis]) -> bool:
    if not axes:
        return 0 <= gap <= slack
    if gap % gcd(*(stride for stride, _ in axes)) > slack:
        return False
    reach = slack + sum(stride * most for stride, most in axes)

    def choices(axis: _Axis) -> range:
        stride, most = axis
        others = reach - stride * most
        return range(max(0, ceil_div(gap - others, stride)), min(most, gap // stride) + 1)

    tightest = min(axes, key=lambda axis: len(choices(axis)))
    rest = list(axes)
    rest.remove(tightest)
    return any(_search(gap - times * tightest[0], slack, rest) for times in choices(tightest))
