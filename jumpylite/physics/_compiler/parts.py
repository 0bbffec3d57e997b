"""Cutting a long kernel into functions, which LLVM compiles at the same time.

Its time also grows faster than a function's length. A value that another function reads waits in a
slot of memory, its *home*, as it would have for want of registers. No operation changes.
"""

from __future__ import annotations

import collections
import itertools
from collections.abc import Container, Iterable, Sequence

from jumpylite.physics._compiler.graph import Node
from jumpylite.physics._compiler.operations import BLOCKS, HANDED_IN, Op
from jumpylite.physics._compiler.order import Bodies

# In operations. A kernel of up to `_WHOLE` would run slower if it were cut, by a few percent.
_WHOLE, _PART = 30_000, 4000
_FREE = frozenset({Op.NEG, Op.ROW})
Run = list[Node]


def reads(block: Node, live: Container[Node]) -> tuple[Sequence, Sequence]:
    """What a branch or a loop reads before its body, and at the end of it."""
    if block.op is not Op.LOOP:
        return block.operands[:1], block.operands[1:]
    pairs = [x.operands for x in block.carried if x in live]
    return [first for first, _ in pairs], [*block.operands, *(later for _, later in pairs)]


def is_redone(node: Node) -> bool:
    """Whether it costs no more than reading a home, and so is written again where it is used."""
    return node.op in _FREE or (node.op is Op.LOAD and not node.detail[0].stores)


class Parts:
    """Where a kernel is cut. Blocks that are too long for a part stay in the main function.

    Attributes:
        bodies: those of the blocks, in which a list stands for a call of that part.
        homes: the slot of each value that has one. Values that never wait at once share slots.
    """

    def __init__(self, bodies: Bodies, live: set[Node], taped: bool) -> None:
        self.bodies: dict[Node | None, Sequence[Node | Run]] = dict(bodies)
        self.homes: dict[Node, int] = {}
        self._live, self._sizes = live, dict[Node | None, int]()
        # Reverse mode has its values on the tape already, and homes would only slow it.
        if len(live) > _WHOLE and not taped:
            self._measure(bodies, None)
            self._cut(bodies, None)
            self._house()

    def _measure(self, bodies: Bodies, block: Node | None) -> int:
        sizes = self._sizes
        sizes[block] = 1 + sum(
            self._measure(bodies, x) if x in bodies else x in self._live for x in bodies[block]
        )
        return sizes[block]

    def _cut(self, bodies: Bodies, block: Node | None) -> None:
        def size(node: Node) -> int:
            return self._sizes.get(node, node in self._live)

        def stays(node: Node) -> bool:
            return node.op in HANDED_IN or size(node) > _PART

        body: list[Node | Run] = []
        for staying, group in itertools.groupby(bodies[block], stays):
            nodes = list(group)
            if staying:
                body += nodes
                for node in filter(bodies.__contains__, nodes):
                    self._cut(bodies, node)
            elif total := sum(map(size, nodes)):
                count, before, runs = -(-total // _PART), 0, collections.defaultdict(list)
                for node in filter(size, nodes):
                    runs[before * count // total].append(node)
                    before += size(node)
                body += runs.values()
        self.bodies[block] = body

    def _house(self) -> None:
        """Walk the code in its order, to find when each value is made and when last read."""
        made: dict[Node, tuple[int, int]] = {}  # The time, and the function.
        last: dict[Node, int] = {}
        shared: set[Node] = set()
        loops: list[tuple[int, list[Node]]] = []  # When each began, and the older values it reads.
        clock = itertools.count(1)

        def read(values: Iterable[object], time: int, function: int) -> None:
            for x in values:
                if type(x) is not Node:
                    continue
                (since, maker), last[x] = made[x], time
                if is_redone(x):
                    read(x.operands, time, function)
                    continue
                if maker != function:
                    shared.add(x)
                for began, older in loops:
                    if since < began:
                        older.append(x)
                        break

        def walk(body: Iterable[Node | Run], function: int) -> None:
            for node in body:
                time = next(clock)
                if isinstance(node, list):
                    walk(node, time)
                elif node.op in BLOCKS and node in self._live:
                    before, after = reads(node, self._live)
                    read(before, time, function)
                    loops.append((time := next(clock), []))
                    if node.op is Op.LOOP:
                        made.update(dict.fromkeys(node.carried, (time, function)))
                    walk(self.bodies[node], function)
                    read(after, time := next(clock), function)
                    last.update(dict.fromkeys(loops.pop()[1], time))
                elif node in self._live:
                    read(node.operands, time, function)
                    made[node] = time, function

        walk(self.bodies[None], 0)
        events = [(made[x][0], False, x.id, x) for x in shared]
        events += [(last[x], True, x.id, x) for x in shared]
        free, new = list[int](), itertools.count()
        for _, ends, _, node in sorted(events):
            if ends:
                free.append(self.homes[node])
            else:
                self.homes[node] = free.pop() if free else next(new)
