"""The order in which a graph's operations are written: each just before its first use.

The equations compute one quantity for all bodies before they go on to the next, so far more values
are waiting than a processor has registers. LLVM reorders only within a stretch without branches.
No operation changes, so no result does.
"""

from __future__ import annotations

import collections
from collections.abc import Container, Iterable

from jumpylite.physics._compiler.graph import Node
from jumpylite.physics._compiler.operations import ARITHMETIC, BLOCKS, Op

Bodies = dict[Node | None, list[Node]]


def by_first_use(body: list[Node], live: Container[Node]) -> Bodies:
    """The new body of each branch and loop, and under None that of the whole graph.

    Loads and arithmetic move, within the body that they are in. All others keep their
    order.
    """
    bodies: Bodies = {}
    waiting: dict[Node, list[Node]] = {}  # With the body that each is to join.
    loads: dict[object, list[Node]] = collections.defaultdict(list)  # By the column that they read.

    def place(values: Iterable[object]) -> None:
        # A stack, because a chain of operations can be longer than Python's recursion allows.
        stack = [x for x in values if x in waiting][::-1]
        while stack:
            node = stack[-1]
            if type(node) is not Node or node not in waiting:
                stack.pop()
            elif needed := [x for x in node.operands if x in waiting]:
                stack += needed[::-1]
            else:
                waiting.pop(node).append(node)

    def arrange(block: Node | None, nodes: list[Node]) -> None:
        ordered = bodies[block] = []
        for node in nodes:
            if node.op in ARITHMETIC or node.op is Op.LOAD:
                waiting[node] = ordered
                if node.op is Op.LOAD and node in live:
                    loads[node.detail].append(node)
                continue
            if node in live:
                if node.op in BLOCKS:
                    arrange(node, node.body)
                if node.op is Op.LOOP:
                    place(
                        x for carried in node.carried if carried in live for x in carried.operands
                    )
                place(node.operands)
                if node.op is Op.STORE:
                    place(loads.pop(node.detail, ()))
            ordered.append(node)
        # What is first used after a loop has operands that must come before the loop.
        place(node for node in nodes if node in live)

    arrange(None, body)
    return bodies
