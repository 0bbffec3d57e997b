"""Cutting a long kernel into functions, which LLVM compiles at the same time.

Its time also grows faster than a function's length. A value that another function reads waits in
memory, as it would have for want of registers. No operation changes.
"""

from __future__ import annotations

import collections
import itertools
from collections.abc import Sequence

from jumpylite.physics._compiler.graph import Node
from jumpylite.physics._compiler.operations import HANDED_IN
from jumpylite.physics._compiler.order import Bodies

# In operations. A kernel of up to `_WHOLE` compiles too soon for threads to save much.
_WHOLE, _PART = 12_000, 4000
Run = list[Node]


class Parts:
    """Where a kernel is cut. Blocks that are too long for a part stay in the main function.

    Attributes:
        bodies: those of the blocks, in which a list stands for a call of that part.
    """

    def __init__(self, bodies: Bodies, live: set[Node]) -> None:
        self.bodies: dict[Node | None, Sequence[Node | Run]] = dict(bodies)
        self._live, self._sizes = live, dict[Node | None, int]()
        if len(live) > _WHOLE:
            self._measure(bodies, None)
            self._cut(bodies, None)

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
