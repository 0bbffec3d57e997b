"""Which values of a long kernel stay in registers, and which wait in a slot of memory, a *home*.

LLVM would choose too, but it spills more in so long a stretch of code, and only to its stack, where
every address is a long one. Here the value that is needed last makes room. No operation changes.
"""

from __future__ import annotations

import bisect
import collections
import heapq
import itertools
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from typing import Literal

from jumpylite.physics._compiler.graph import Node
from jumpylite.physics._compiler.operations import BLOCKS, HANDED_IN, Op
from jumpylite.physics._compiler.parts import Run

# Values that wait for fewer operations than this have their homes side by side.
_BRIEF = 200
Event = Literal["operation", "start", "end", "call"]  # The start or the end of a branch or a loop.
Value = Node | float
_Step = tuple[Event, Node | None, Sequence[Value]]  # With the values that it reads.


def reads(block: Node, live: Container[Node]) -> tuple[Sequence, Sequence]:
    """What a branch or a loop reads before its body, and at the end of it."""
    if block.op is not Op.LOOP:
        return block.operands[:1], block.operands[1:]
    pairs = [x.operands for x in block.carried if x in live]
    return [first for first, _ in pairs], [*block.operands, *(later for _, later in pairs)]


class Registers:
    """A plan for so many registers. Without `bodies` it is empty, and leaves all to LLVM.

    Attributes:
        redone: what costs no more than reading a home, and so is written wherever it is fetched.
        before, at_end: the values to fetch before a node, and at the end of its body.
        homes: the slot of each value that has one. Values that never wait at once share slots.
    """

    def __init__(
        self, bodies: Mapping[Node | None, Sequence[Node | Run]], live: set[Node], count: int
    ) -> None:
        self._bodies, self._live = bodies, live
        self.redone: set[Node] = set()
        self.before: dict[Node | None, list[Value]] = {}
        self.at_end: dict[Node | None, list[Value]] = {}
        self.homes: dict[Node, int] = {}
        # When each value is made, when it is used, and the last time at which it must still exist.
        self._made: dict[Node, int] = {}
        self._uses: dict[Value, list[int]] = collections.defaultdict(list)
        self._last: dict[Node, int] = {}
        steps = list(self._steps(bodies.get(None, ())))
        self._time(steps)
        self._house(self._fill(steps, count))

    def _steps(self, body: Iterable[Node | Run]) -> Iterator[_Step]:
        for node in body:
            if isinstance(node, list):
                yield from (("call", None, ()), *self._steps(node), ("call", None, ()))
            elif node not in self._live or node.op in HANDED_IN:
                continue
            elif node.op in BLOCKS:
                before, after = map(_values, reads(node, self._live))
                yield "start", node, before
                handed_in = node.carried if node.op is Op.LOOP else node.body[:1]
                for x in handed_in:
                    if x.op in HANDED_IN and x in self._live:
                        yield "operation", x, ()
                yield from self._steps(self._bodies[node])
                yield "end", node, after
            elif node.op is Op.NEG:  # It is a part of the instruction that reads it.
                self.redone.add(node)
            else:
                yield "operation", node, _values(node.operands)

    def _time(self, steps: list[_Step]) -> None:
        """A load can be redone unless its column is written while the value must exist."""
        made, uses, last = self._made, self._uses, self._last
        stores = collections.defaultdict(list)
        loops: list[tuple[int, list[Node]]] = []  # When each began, and the older values it reads.
        for time, (event, node, values) in enumerate(steps):
            for x in values:
                uses[x := _unsigned(x)].append(time)
                if type(x) is not Node:
                    continue
                last[x] = time
                for began, older in loops:
                    if made[x] < began:
                        older.append(x)
                        break
            if node is None or node.op is Op.WHEN:
                continue
            if event == "start":
                loops.append((time, []))
            elif event == "end":
                last.update(dict.fromkeys(loops.pop()[1], time))
            elif node.op is Op.STORE:
                stores[node.detail].append(time)
            else:
                made[node] = last[node] = time
        for node in reversed(made):
            if node.op is Op.LOAD:
                times = stores[node.detail]
                if bisect.bisect(times, made[node]) != bisect.bisect(times, last[node]):
                    continue
            elif node.op is not Op.ROW:
                continue
            self.redone.add(node)
            for x in node.operands:
                if type(x) is Node:
                    last[x] = max(last[x], last[node])

    def _fill(self, steps: list[_Step], count: int) -> set[Node]:
        """Plan what to fetch, and give the values that are fetched from a home."""
        uses, redone, housed = self._uses, self.redone, set[Node]()
        held: dict[Value, int] = {}  # The vectors in registers, with the time of their next use.
        indices: set[Value] = set()  # LLVM keeps these, until a function ends.
        outer: list[tuple[set[Value], set[Value]]] = []  # What a block began with, and has kept.
        for times in uses.values():
            times.reverse()

        def hold(x: Value, time: int) -> None:
            if _is_index(x):
                indices.add(x)
                return
            times = uses[x]
            while times and times[-1] <= time:
                times.pop()
            if times:
                held[x] = times[-1]
            else:
                held.pop(x, None)

        def fetch(x: Value, fetched: list[Value]) -> None:
            if x in held or x in indices or x in fetched:
                return
            if type(x) is Node and x in redone:
                for operand in _values(x.operands):
                    fetch(operand, fetched)
            elif type(x) is Node:
                housed.add(x)
            fetched.append(x)
            for vectors, _ in outer:  # Its new name is not known outside this block.
                vectors.discard(x)
            if _is_index(x):
                indices.add(x)

        for time, (event, node, values) in enumerate(steps):
            if node in redone:
                continue
            fetched: list[Value] = []
            for x in values:
                if x not in held:
                    fetch(x, fetched)
            if fetched:
                (self.at_end if event == "end" else self.before)[node] = fetched
            for x in values:
                hold(_unsigned(x), time)
            if node is None:
                held.clear()
                for kept in (indices, *itertools.chain(*outer)):
                    kept.clear()
            elif event == "start":
                if node.op is not Op.WHEN:
                    held.clear()
                outer.append((set(held), set(indices)))
            elif event == "end":
                vectors, known = outer.pop()
                indices &= known
                for x in held.keys() - vectors:
                    del held[x]
            elif node.op is not Op.STORE:
                if node.op is Op.CALL:
                    held.clear()
                hold(node, time)
            while len(held) > count:
                del held[max(held, key=held.__getitem__)]
        return housed

    def _house(self, values: set[Node]) -> None:
        made, last, start = self._made, self._last, 0
        for brief in (True, False):
            taken, free = list[tuple[int, int]](), list[int]()
            for x in (x for x in made if x in values and (last[x] - made[x] < _BRIEF) == brief):
                while taken and taken[0][0] <= made[x]:
                    heapq.heappush(free, heapq.heappop(taken)[1])
                self.homes[x] = heapq.heappop(free) if free else start + len(taken)
                heapq.heappush(taken, (last[x], self.homes[x]))
            start += len(taken) + len(free)


def _values(operands: Iterable[object]) -> list[Value]:
    """Those that need a register, which zero does not."""
    return [x for x in operands if type(x) is Node or (isinstance(x, float) and x)]


def _unsigned(x: Value) -> Value:
    return x.operands[0] if type(x) is Node and x.op is Op.NEG else x


def _is_index(x: Value) -> bool:
    return type(x) is Node and (x.kind == "index" or x.op is Op.ROW)
