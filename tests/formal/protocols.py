"""What it means for a stream to behave, said once for every bench."""

from amaranth import Signal, Value

from mxu_hw.streams import fires

STEADY = "no beat changes while stalled"
COUNTED = "no beat is invented or doubled"
ORDERED = "beats leave in order, unchanged"
PROMPT = "no beat is lost"


def steady(b, stream):
    """A beat that was on offer and not taken is still on offer, unchanged."""
    payload = Value.cast(stream.payload)
    return ~b.past(stream.valid & ~stream.ready) | stream.valid & (payload == b.past(payload))


class Follower:
    """Follows any one of the items that pass through a queue, and so speaks for all of them.

    `picked` is high as that item enters. It is `next` while no other is ahead of it. `inside`
    counts the items in the queue, of which there should be `most` at most. For the lemmas, `value`
    is what the item should leave with.
    """

    def __init__(self, b, name, most, *, enters, leaves):
        self._b, self._name, self.enters = b, name, enters
        self.entered, self.left = entered, left = [
            b.count(f"{name}_{event}", most, up=happens, down=0)
            for event, happens in (("entered", enters), ("left", leaves))
        ]
        self.inside = b.wire(f"{name}_inside", (entered - left)[: len(left)])
        # Items are numbered in a ring that is longer than the queue.
        self.number = number = b.constant(f"{name}_number", len(left))
        self.picked = b.wire(f"{name}_picked", enters & (entered == number))
        self.value = None
        self.following = Signal(name=f"{name}_following")
        self.next = b.wire(f"{name}_next", self.following & (left == number))
        b.m.d.sync += self.following.eq(self.picked | self.following & ~(leaves & self.next))
        self.ahead = b.wire(f"{name}_ahead", (number - left)[: len(left)])
        b.lemma(
            f"{name}: the item followed is inside", self.following == (self.ahead < self.inside)
        )

    def remember(self, value):
        """`value` as it was when the item entered."""
        kept = Signal(len(Value.cast(value)), name=f"{self._name}_kept")
        with self._b.m.If(self.picked):
            self._b.m.d.sync += kept.eq(value)
        return kept


def check_queue(b, name, sink, *, enters, sent, received, most, latency):
    """`sink` offers as `received` each value that was `sent`, in order, and nothing else.

    It holds `most` at most, and while it holds any, offers one within `latency` cycles.
    """
    item = Follower(b, name, most, enters=enters, leaves=fires(sink))
    b.check(STEADY, steady(b, sink))
    b.check(COUNTED, item.inside.any(), when=sink.valid)
    item.value = item.remember(sent)
    b.check(ORDERED, received == item.value, when=sink.valid & item.next)
    b.check(PROMPT, (item.inside <= most) & ~b.lasted(item.inside.any() & ~sink.valid, latency - 1))
    b.cover(f"{name}: the beat followed leaves after a stall", item.next & _resumes(b, sink))
    return item


def ring_lemmas(b, item, ram, *, read, bit=slice(None), settled=1):
    """Relate a `Follower` to a RAM used as a ring, of whose items `read` have been read ahead."""
    head, tail = b.inner(f"{ram}_write_address"), b.inner(f"{ram}_read_address")
    b.lemma(f"{ram}: head", head == item.entered[: len(head)], when=settled)
    b.lemma(f"{ram}: tail", tail == (item.left + read)[: len(tail)])
    b.lemma(f"{ram}: what is read ahead is inside", read <= item.inside)
    b.m.d.comb += b.inner(f"{ram}.peek").eq(item.number)
    watched = item.following & (item.ahead >= read)
    b.lemma(f"{ram}: contents", b.inner(f"{ram}.peeked")[bit] == item.value, when=watched)


def fifo_lemmas(b, item, path, depth, *, read, bit=slice(None)):
    """Likewise for the `Fifo` at `path`."""
    ring_lemmas(b, item, f"{path}ram", read=read, bit=bit)
    tail = b.inner(f"{path}tail")
    b.lemma("the tail's spare bit", tail == (item.left + read)[: len(tail)])
    # Induction finds by itself that this is the design's own count.
    popped = b.inner(f"{path}popped")
    stored = b.count("stored", depth, up=item.enters, down=popped)
    b.lemma("count", (stored + read == item.inside + popped) & (stored <= depth))


def _resumes(b, stream):
    return fires(stream) & b.past(stream.valid & ~stream.ready)
