"""Which nodes have a place of their own in memory, and which lie in another's."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from mxu.compiler.code import DataIndex
from mxu.compiler.fusion import Group
from mxu.ir.affine import Index, Offset
from mxu.ir.layout import Axis
from mxu.ir.rewriting import uses_of
from mxu.ir.scopes import carries_of, pieces_of, positions_of, scopes_of
from mxu.ir.tensor import Kind, Node, Tensor


class Buffers:
    """An update or a loop takes over the buffer that it starts from, if that is dead by then.

    Attributes:
        uses: Of each node.
        scopes: The counter of the loop that each node is in.
        pieces: For each copy that fills part of a node: that node, and where in it.
        counters: The index that stands for each loop's counter.
    """

    def __init__(
        self,
        nodes: Sequence[Node],
        wanted: Collection[Node],
        given: Collection[Node],
        donated: Collection[Node],
    ) -> None:
        own = [node for node in nodes if node not in given]
        self.uses, self.scopes = uses_of(own), scopes_of(nodes, given)
        self.pieces = {x.node: (n, at, axis) for n in own for x, at, axis in pieces_of(n)}
        self.counters = {node: Index(node.value) for node in own if node.op is Kind.COUNTER}
        self._indices: dict[tuple[Tensor, int], DataIndex] = {}
        self._given, self._wanted = given, wanted
        self._kept = {*wanted, *(node for node in given if node not in donated)}
        self._loops = {node.operands[0].node: node for node in own if node.op is Kind.LOOP}
        self._aliases: dict[Node, Node] = {}

    @property
    def overwritten(self) -> set[Node]:
        """The buffers that have been taken over."""
        return set(self._aliases.values())

    def locate(self, node: Node) -> tuple[Node, Offset]:
        """The buffer that holds a node, and how many numbers into it."""
        if node in self._aliases:
            return self.locate(self._aliases[node])
        if node in self._given or node.op not in (Kind.OFFSET, Kind.COUNTER, Kind.RESULT):
            return node, 0
        if node.op is Kind.RESULT:
            return self.locate(carries_of(node.operands[0].node)[node.value].carried)
        buffer, offset = self.locate(node.operands[0].node)
        moved = self._counter(node) if node.op is Kind.COUNTER else self._moved(node)
        return buffer, offset + moved

    def home(self, node: Node) -> tuple[Node, Offset, Axis]:
        """Where a computed node is stored."""
        if node not in self.pieces:
            return node, 0, node.flat.factors
        whole, offset, factors = self.pieces[node]
        moves = whole.op is Kind.UPDATE and whole.operands[1].node is node
        return whole, offset + (self._moved(whole) if moves else 0), factors

    def is_stored(self, node: Node, group: Group) -> bool:
        outside = (user not in group.members for user, _ in self.uses[node])
        return node in self._wanted or node in self.pieces or any(outside)

    def with_copies(self, groups: Sequence[Group]) -> list[Group]:
        """Settle what is done in place. What cannot be, first copies what it starts from."""
        times = {node: n for n, group in enumerate(groups) for node in group.members}
        settled = []
        for group in groups:
            last = group.members[-1]
            whole = self.pieces[last][0] if last in self.pieces else last
            starts = []
            if last.op is Kind.LOOP:
                starts = [(x.carried, x.initial) for x in carries_of(last)]
            elif whole.op is Kind.UPDATE and whole is not last:
                starts = [(whole, whole.operands[0].node)]
            for node, start in starts:
                if self._is_dead(start, whole, times[last], times):
                    self._aliases[node] = self.locate(start)[0]
                else:
                    settled.append(self._copy(start, node, self.scopes[last]))
            settled.append(group)
        return settled

    def ends_of_turn(self, loop: Node) -> list[Group]:
        """The copies that hand each value on to the next turn.

        A value that lies where another is to go is first copied to a spare buffer.
        """
        counter, early, late = loop.operands[0].node, [], []
        buffers = [self.locate(carry.carried)[0] for carry in carries_of(loop)]
        for buffer, (carried, _, following) in zip(buffers, carries_of(loop), strict=True):
            if (source := self.locate(following)[0]) is not buffer:
                if source in buffers:
                    spare = replace(carried, op=Kind.ASSEMBLE, operands=())
                    early.append(self._copy(following, spare, counter))
                    following = spare
                late.append(self._copy(following, carried, counter))
        return early + late

    def _is_dead(self, node: Node, taker: Node, now: int, times: dict[Node, int]) -> bool:
        """Whether all but `taker` have finished with a node, and a next turn makes it anew."""
        scope = self.scopes[taker]

        def time_of(user: Node) -> float:
            if user.op is Kind.OFFSET:
                later = (time_of(each) for each, _ in self.uses[user])
                return max([times[user], *later])
            while (counter := self.scopes[user]) is not scope and counter:
                user = self._loops[counter]
            return times[user]

        users = [user for user, _ in self.uses[node]]
        users.remove(taker)
        if node.op is Kind.CARRIED:  # Its loop names it, but does not read it.
            users.remove(self._loops[node.operands[0].node])
        owned = node not in self._kept and node.op is not Kind.CONSTANT and not node.in_bytes
        return owned and self.scopes[node] is scope and all(time_of(x) < now for x in users)

    def _copy(self, source: Node, target: Node, scope: Node | None) -> Group:
        whole = source.flat
        copy = Node(Kind.COPY, source.size, (whole,), target.dtype, layer=target.layer)
        self.pieces[copy], self.scopes[copy] = (target, 0, whole.factors), scope
        return Group(copy.size, (copy,))

    def _counter(self, counter: Node) -> Offset:
        return self.counters[counter].value if counter.value > 1 else 0

    def _moved(self, node: Node) -> Offset:
        offset: Offset = 0
        for index, first, step, count in positions_of(node):
            if index.node in self.counters:
                offset += first + self._counter(index.node) * step
            else:
                fresh = DataIndex(count, index, node.layer)
                offset += first + self._indices.setdefault((index, count), fresh).value * step
        return offset
