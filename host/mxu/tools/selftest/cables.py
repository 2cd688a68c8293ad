"""The rungs of a pod: which cables there are, and whether they carry data cleanly."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import product

import numpy as np

from mxu.devices.link.pod import BoardPod
from mxu.runtime.device import open_target
from mxu.runtime.pod_driver import WIRING_POLLS, PodDriver
from mxu.runtime.target import Job
from mxu.runtime.wiring import End, heard, miswired
from mxu.spec.config import Config, bank_words
from mxu.spec.isa.assembly import assemble
from mxu.spec.isa.registers import ERROR_BITS, PortRegister
from mxu.spec.pod import Link, Torus, opposite
from mxu.tools.selftest.fault import Fault
from mxu.tools.selftest.ladder import Result, attempt
from mxu.tools.selftest.topology import find_torus

_WORDS, _PASSES, _FULL_PASSES = 128, 4, 2048
_PROGRAM = 1024  # Its place in memory, after the data.
_SLOWER = "shorten it, give it more grounds, or lower the links' rate"


def climb_pod(
    names: Sequence[str],
    torus: Torus | None = None,
    config: Config | None = None,
    link: Link | None = None,
    *,
    full: bool = False,
) -> Iterator[Result]:
    """Test the cables between boards, up to the first rung that fails.

    Messages number the boards as `names` does. Without a `torus`, any will do, in any order.
    """
    with ExitStack() as stack:
        pods = []

        def boards() -> str:
            targets = []
            for name in names:
                targets.append(open_target(name, config, None))
                stack.callback(targets[-1].close)
            pods.append(BoardPod(targets, torus or Torus((len(names),)), link))
            return f"{len(names)} boards, each with {pods[0].config.ports} ports"

        yield attempt("boards", boards)
        if pods:
            yield from check_cables(pods[0], any_torus=torus is None, full=full)


def check_cables(pod: PodDriver, *, any_torus: bool, full: bool = False) -> Iterator[Result]:
    found = []

    def wiring() -> str:
        cables = _listen(pod)
        if not any_torus and (fault := next(miswired(pod.drivers, pod.numbers, pod.torus), None)):
            end, reason = fault
            raise Fault(f"{end}: {reason}", "leave the shape out to see what the cables make")
        torus, order = find_torus(cables, len(pod.cores)) if any_torus else (pod.torus, None)
        found.append(pod.part(order, torus) if order else pod)
        places = ", ".join(map(str, found[0].numbers))
        return f"a torus of shape {torus}, whose cores are boards {places} in that order"

    yield attempt("wiring", wiring)
    if found:
        yield attempt("cables", lambda: _exercise(found[0], _FULL_PASSES if full else _PASSES))


def _listen(pod: PodDriver) -> dict[End, End]:
    """What each port hears, once its link has had time to come up."""
    pod.introduce()
    before = _bad_frames(pod)
    for polls in range(WIRING_POLLS):
        pod.drivers[0].pause(polls)
    hears = {end: heard(pod.drivers[end.core], end.port) for end in before}
    for end, count in _bad_frames(pod).items():
        if hears[end] is None and count != before[end]:
            raise Fault(
                f"the cable at {end} is noisy: frames come, and none is whole",
                f"check the order of its wires, or {_SLOWER}",
            )
    return {near: far for near, far in hears.items() if far}


def _exercise(pod: PodDriver, passes: int) -> str:
    """Random words go round and round, over every link at once."""
    ports, size = pod.torus.ports, min(_WORDS, bank_words(pod.config) // pod.config.ports)
    places = [(port, f"+{n * size} words={size}") for n, port in enumerate(ports)]
    lines = ["begin", f"load scratchpad=bank0 memory=0 words={size * len(ports)}"]
    lines.append(f"loop count={passes // 2}")
    for source, sink in (0, 1), (1, 0):
        waits = "wait_load=0 wait_send=0 wait_receive=0"
        for n, (port, place) in enumerate(places):
            lines.append(f"send port={port} scratchpad=bank{source}{place} {'' if n else waits}")
        for port, place in places:
            where = f"scratchpad=bank{sink}{place}"
            lines.append(f"receive port={opposite(port)} {where} wait_send={len(ports)}")
    lines += ["next", f"store scratchpad=bank0 memory=0 words={size * len(ports)} wait_receive=0"]
    code = assemble("\n".join([*lines, "end"]))

    shape = *pod.torus.shape, len(ports), size
    data = np.random.default_rng(0).integers(0, 1 << 16, shape, np.uint16)
    for core, own in zip(pod.cores, data.reshape(len(pod.cores), -1), strict=True):
        core.write(0, own)
        core.write(_PROGRAM, np.frombuffer(code, np.uint16))
    before = _bad_frames(pod)
    try:
        pod.execute([Job(_PROGRAM, code)] * len(pod.cores))
    finally:  # Noise may be why it halted.
        for end, count in _bad_frames(pod).items():
            if (bad := (count - before[end]) % (1 << ERROR_BITS)) and end.port in ports:
                near = End(pod.numbers[end.core], end.port)
                raise Fault(f"the cable at {near} is noisy: {bad:,} frames were damaged", _SLOWER)

    got = np.reshape([core.read(0, size * len(ports)) for core in pod.cores], shape)
    for n, port in enumerate(ports):
        expected = np.roll(data[..., n, :], -passes if port % 2 else passes, port // 2)
        if not np.array_equal(got[..., n, :], expected):
            raise Fault(f"words sent on port {port} came back wrong", "test each board by itself")
    links = len(pod.cores) * len(ports) // 2
    return f"{links} cables each carried {2 * size * passes:,} bytes both ways, with no bad frame"


def _bad_frames(pod: PodDriver) -> dict[End, int]:
    return {
        End(n, port): core.read_registers(PortRegister.BAD_FRAMES.of(port), 1)[0]
        for (n, core), port in product(enumerate(pod.drivers), range(pod.config.ports))
    }
