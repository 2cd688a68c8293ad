"""A product on a pod, with every number of A, W and Y on just one core at the start and the end.

M is cut along the torus's first axis, N along its second and K along its third. So a core gathers
its block of A along the second and its block of W along the first, and Y is summed along the third.
"""

import numpy as np

from mxu.ir.collectives import CoreGroup, all_gather, reduce_scatter
from mxu.ir.primitives import matmul, pad
from mxu.ir.tensor import Tensor
from mxu.runtime.array import empty
from mxu.runtime.device import Device, session_of
from mxu.runtime.loader import compiled
from mxu.spec.formats import BFLOAT16
from mxu.spec.timing.stalls import STALLS
from mxu.support.errors import InputError
from mxu.support.integers import ceil_div
from mxu.tools.sweep.grid import Design
from mxu.tools.sweep.timing import TimingTarget
from mxu.tools.sweep.workloads import Part, ProductPart


def measure(part: Part, design: Design) -> dict[str, int]:
    """The counters of all cores together, but for the cycles and stalls, which are each core's."""
    assert design.torus and design.link
    if not isinstance(part, ProductPart):
        raise InputError('only a list of layers is cut up for pods; use mxu.jit on a "timing" pod')
    shape = (*design.torus.shape, 1, 1)[:3]
    m, n, k = map(ceil_div, (part.m, part.n, part.k), shape)
    groups = tuple(CoreGroup(shape, (axis,), design.link) for axis in range(len(shape)))
    with Device(TimingTarget(design)) as device:
        session, weights = session_of(device), np.dtype(np.int8) if part.int8 else BFLOAT16
        a = empty(session, (ceil_div(m, shape[1]), k), BFLOAT16, "A")
        w = empty(session, (ceil_div(k, shape[0]), n), weights, "W")
        compiled(session, _product, [a, w], groups, m)([a, w])
        counters = device.stats.counters
    copies = {name: 1 if name in ("cycles", *STALLS) else design.cores for name in counters}
    totals = {name: count * copies[name] for name, count in counters.items()}
    return totals | {"macs": part.m * part.n * part.k}


def _product(groups: tuple[CoreGroup, ...], m: int, a: Tensor, w: Tensor) -> Tensor:
    (x, y, z), k, n = groups, a.shape[1], w.shape[1]
    a = all_gather(a, y).reshape([y.count * a.shape[0], k]).slice(0, 0, m)
    w = all_gather(w, x).reshape([x.count * w.shape[0], n]).slice(0, 0, k)
    rows = ceil_div(m, z.count)
    return reduce_scatter(
        pad(matmul(a, w), [(0, z.count * rows - m), (0, 0)]).reshape([z.count, rows, n]), z
    )
