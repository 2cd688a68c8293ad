"""Reading the scratchpad ahead of a unit that may stall."""

from typing import Any

from amaranth import Module, Signal
from amaranth.hdl import ValueLike
from amaranth.lib import data

from mxu_hw.core.scratchpad import READ_LATENCY
from mxu_hw.delay import past
from mxu_hw.layout import pack
from mxu_hw.streams import buffered, fires, new_stream, offer, track

AHEAD = 16
"""The lines that may have been asked for and not yet used."""


class Reader:
    """Turns requests to a `read_port` into the stream `lines`, with the words in `data`.

    The `tags` of a request, each given by its shape, come out beside its data. A read starts only
    when its data has a place to land. `ready` comes from two registers.
    """

    def __init__(self, m: Module, name: str, port: Any, **tags: Any) -> None:
        self._m = m
        layout = data.StructLayout({"place": port.request.p.shape(), **tags})
        self._requests = new_stream(f"{name}_request", layout)
        self._wanted = Signal(name=f"{name}_wanted")
        request = buffered(m, f"{name}_requests", self._requests)

        reserved = Signal(range(AHEAD + 1), name=f"{name}_reserved")
        room = ~reserved[-1]
        self.ready = self._requests.ready & room
        m.d.comb += [
            self._requests.valid.eq(self._wanted & room),
            port.request.valid.eq(request.valid),
            port.request.payload.eq(request.p.place),
            request.ready.eq(port.request.ready),
        ]

        landing = new_stream(f"{name}_landing", data.StructLayout({"data": len(port.data), **tags}))
        lands = past(m, f"{name}_lands", fires(request), READ_LATENCY, reset=True)
        late = {t: past(m, f"{name}_{t}", request.p[t], READ_LATENCY) for t in tags}
        offer(m, landing, lands, data=port.data, **late)
        self.lines = buffered(m, f"{name}_lines", landing, AHEAD)
        freed = past(m, f"{name}_freed", fires(self.lines), reset=True)
        track(m, reserved, up=fires(self._requests), down=freed)

    def request(self, valid: ValueLike, place: ValueLike, **tags: ValueLike) -> None:
        payload = pack(self._requests.p.shape(), place=place, **tags)
        self._m.d.comb += [self._wanted.eq(valid), self._requests.payload.eq(payload)]
