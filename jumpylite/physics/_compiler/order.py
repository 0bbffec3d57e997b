"""The order in which a graph's operations are written: each just before its first use.

The equations compute one quantity for all bodies before they go on to the next, so far more values
are waiting than a processor has registers. LLVM reorders only within a stretch without branches.
No operation changes, so no result does.
"""

from __future__ import annotations

import collections
import itertools
from collections.abc import Container, Iterable

from jumpylite.physics._compiler.graph import Node
from jumpylite.physics._compiler.operations import ARITHMETIC, BLOCKS, Op

Bodies = dict[Node | None, list[Node]]
# In cycles: from one operation to the next, until a result, and how far a processor looks ahead.
_PACE, _WAIT, _AHEAD = 0.6, 4.0, 30.0
_WAITS = {Op.DIV: 14.0, Op.SQRT: 20.0, Op.NEG: 0.0, Op.ROW: 0.0, Op.LOAD: 0.0, Op.LESS: 2.0}
_WAITS |= dict.fromkeys((Op.ABS, Op.WHERE, Op.AND, Op.OR, Op.XOR), 1.0)
_MOVABLE = ARITHMETIC | {Op.ROW, Op.LOAD, Op.STORE}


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


def interleaved(body: list[Node], live: Container[Node]) -> list[Node]:
    """Put off the end of each long chain, so that the next operations fill its waits."""
    ordered: list[Node] = []
    for movable, group in itertools.groupby(filter(live.__contains__, body), _is_movable):
        nodes, done, turns = list(group), dict[object, float](), dict[Node, float]()
        for place, node in enumerate(nodes if movable else ()):
            start = now = place * _PACE
            for x in node.operands:
                if type(x) is Node and x in done and done[x] > start:
                    start = done[x]
            if node.op is Op.LOAD or node.op is Op.STORE:  # Those of a column keep their order.
                start = done[node.detail] = max(start, done.get(node.detail, 0.0))
            done[node], turns[node] = start + _WAITS.get(node.op, _WAIT), max(now, start - _AHEAD)
        ordered += sorted(nodes, key=turns.__getitem__) if movable else nodes
    return ordered


def _is_movable(node: Node) -> bool:
    return node.op in _MOVABLE
