"""A record of operations on symbols, simplified as it is written.

Products with zero and one drop out, and an operation that was done before is not done again. That
is what turns the equations for three dimensions into those for two, given a planar model. Nothing
is reordered, so the results are those of the same operations on floats.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal

from jumpylite.physics._compiler.flow import Flow, Memory, State, Turn
from jumpylite.physics._compiler.numbers import Mask, Number, Symbol
from jumpylite.physics._compiler.operations import MASKS, Op
from jumpylite.physics._compiler.vec import leaves, rebuilt

Kind = Literal["number", "mask", "index"]


class Node(Symbol):
    """An operation. A branch or a loop also has a `body`, and a loop what it has `carried`.

    Attributes:
        operands: nodes and constants.
        inside: the branch or loop that it is in.
        detail: whatever else the operation needs, such as a place in memory.
    """

    __slots__ = ("body", "carried", "detail", "graph", "id", "inside", "kind", "op", "operands")
    body: list[Node]
    carried: list[Node]
    detail: Any

    def __init__(self, graph: Graph, op: Op, operands: tuple, kind: Kind = "number") -> None:
        self.graph, self.op, self.operands, self.kind = graph, op, operands, kind
        self.id = graph.count = graph.count + 1
        self.inside: Node | None = graph.block

    def apply(self, operation: Op, *operands: Number) -> Any:
        rule = _RULES.get(operation)
        return rule(self.graph, *operands) if rule else self.graph.shared(operation, *operands)


class Graph(Flow):
    """Records loops as loops. All else of a `Flow` is written out, and branches are always taken.

    With `fused`, a sum with a product in it is rounded once, and so differs from that of floats.
    """

    branches = False

    def __init__(self, fused: bool = False) -> None:
        self.fused, self.count = fused, 0
        self.block: Node | None = None
        self.body: list[Node] = []
        self._known: dict[tuple, Node] = {}
        self._memories: list[Memory] = []

    def node(self, op: Op, *operands: object, kind: Kind = "number", detail: Any = None) -> Node:
        """Append an operation."""
        node = Node(self, op, operands, kind)
        node.detail = detail
        (self.body if self.block is None else self.block.body).append(node)
        return node

    def append(self, node: Node) -> None:
        (self.body if self.block is None else self.block.body).append(node)

    def shared(self, op: Op, *operands: object) -> Node:
        """Append an operation, unless an equal one can be seen from here."""
        node = self._known.get(key := (op, *operands))
        if node is None:
            kind: Kind = "mask" if op in MASKS else "number"
            node = self._known[key] = self.node(op, *operands, kind=kind)
        return node

    @contextlib.contextmanager
    def within(self, block: Node, always_runs: bool = False) -> Iterator[None]:
        """Write into the body of `block`."""
        block.body, seen, self.block = [], len(self._known), block
        yield
        self.block = block.inside
        while not always_runs and len(self._known) > seen:
            self._known.popitem()

    @contextlib.contextmanager
    def at_the_start(self) -> Iterator[None]:
        """Write ahead of all that was written, which cannot be seen from there."""
        block, body, known = self.block, self.body, self._known
        self.block, self.body, self._known = None, [], {}
        yield
        body[:0] = self.body
        self.block, self.body, self._known = block, body, known

    def start_over(self) -> list[Node]:
        """Take out all that was written, to `append` it again with more in between."""
        body, self.body = self.body, []
        self._known.clear()
        return body

    def when(self, mask: Mask) -> Iterator[None]:
        if mask is not False:
            yield

    def memory(self, count: int, size: int) -> Memory:
        self._memories.append(Memory(count, size))
        return self._memories[-1]

    def loop(self, most: Number, state: State) -> Iterator[Turn]:
        if not isinstance(most, Symbol) and most <= 1:
            yield Turn(0.0, state)
            return
        loop = self.node(Op.LOOP, detail=most)
        with self.within(loop, always_runs=True):
            memories = self._memories.copy()
            whole = 0.0, state, tuple(tuple(memory.rows) for memory in memories)
            firsts = leaves(whole)
            loop.carried = [Node(self, Op.CARRIED, (), kind_of(x)) for x in firsts]
            number, state, contents = rebuilt(whole, iter(loop.carried))
            for memory, rows in zip(memories, contents, strict=True):
                memory.rows = list(rows)
            yield (turn := Turn(number, state))
            nexts = leaves((number + 1.0, turn.state, *(tuple(x.rows) for x in memories)))
            for node, first, later in zip(loop.carried, firsts, nexts, strict=True):
                node.operands = first, later
            loop.operands = turn.again, nexts[0] < most

    def needed(
        self, results: Iterable[object], more: Callable[[Node], Iterable[Node]]
    ) -> set[Node]:
        """The nodes that `results` depend on. `more` gives a node's further dependencies."""
        found: set[Node] = set()
        waiting = list(results)
        while waiting:
            node = waiting.pop()
            if type(node) is Node and node not in found:
                found.add(node)
                waiting += (*node.operands, node.inside, *more(node))
        return found


def around(block: Node | None) -> list[Node]:
    """A branch or a loop, and those that it is in, from the inside out."""
    return [] if block is None else [block, *around(block.inside)]


def kind_of(value: object) -> Kind:
    if isinstance(value, Node):
        return value.kind
    return "mask" if type(value) is bool else "index" if type(value) is int else "number"


# The rules. A sign is kept outermost, where it is free and hides no repeat.


def _unsigned(x: Any) -> tuple[Any, bool]:
    if type(x) is not Node:
        return (-x, True) if x < 0 else (x, False)
    return (x.operands[0], True) if x.op is Op.NEG else (x, False)


def _signed(graph: Graph, x: Any, negative: bool) -> Any:
    return _neg(graph, x) if negative else x


def _neg(graph: Graph, x: Any) -> Any:
    if type(x) is not Node:
        return -x
    return x.operands[0] if x.op is Op.NEG else graph.shared(Op.NEG, x)


def _mul(graph: Graph, a: Node, b: Any) -> Any:
    if type(b) is not Node and b == 0:
        return 0.0
    (a, a_negative), (b, b_negative) = _unsigned(a), _unsigned(b)
    if type(b) is Node:
        product = graph.shared(Op.MUL, a, b) if a.id < b.id else graph.shared(Op.MUL, b, a)
    else:
        product = a if b == 1 else graph.shared(Op.MUL, a, b)
    return _signed(graph, product, a_negative != b_negative)


def _add(graph: Graph, x: Any, y: Any) -> Any:
    if type(x) is not Node:
        x, y = y, x
    if type(y) is not Node and y == 0:
        return x
    if x.kind == "index":
        return graph.node(Op.NEXT, x, y, kind="index")
    (a, negative), (b, b_negative) = _unsigned(x), _unsigned(y)
    differ = negative != b_negative
    if a is b and differ:
        return 0.0
    # The later product comes first, or else the later operand.
    if type(b) is Node and (b.op is Op.MUL, b.id) > (a.op is Op.MUL, a.id):
        a, b, negative = b, a, b_negative
    if graph.fused and a.op is Op.MUL:
        result = graph.shared(Op.FMA, *a.operands, _signed(graph, b, differ))
    else:
        result = graph.shared(Op.SUB if differ else Op.ADD, a, b)
    return _signed(graph, result, negative)


def _where(graph: Graph, mask: Node, x: Any, y: Any) -> Any:
    return x if x is y or x == y else graph.shared(Op.WHERE, mask, x, y)


def _and(graph: Graph, a: Node, b: Mask) -> Mask:
    return b if b is False else a if b is True else graph.shared(Op.AND, a, b)


def _or(graph: Graph, a: Node, b: Mask) -> Mask:
    return b if b is True else a if b is False else graph.shared(Op.OR, a, b)


_RULES: dict[Op, Callable[..., Any]] = {
    Op.ADD: _add,
    Op.MUL: _mul,
    Op.NEG: _neg,
    Op.ABS: lambda graph, x: graph.shared(Op.ABS, _unsigned(x)[0]),
    Op.WHERE: _where,
    Op.AND: _and,
    Op.OR: _or,
}
