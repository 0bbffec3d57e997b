"""Reverse mode: after a graph's operations, their transposes in the opposite order.

Each pass through a branch or a loop leaves a row on a tape, with the values that its slopes need.
The row points to that of the pass before, and the row of the block around it points to the last.
The way back follows those pointers, so it need not know why a block ran, or how often.

Within a block a cotangent is a node. Between blocks it waits in memory, as do the cotangents of
memory itself. Whoever takes one from there leaves a zero.
"""

from __future__ import annotations

import collections
import functools
from collections.abc import Sequence
from typing import Any

from jumpylite.physics._compiler.graph import Node, around
from jumpylite.physics._compiler.lanes import Frames, Lanes, Region, Zeroed
from jumpylite.physics._compiler.numbers import Index, Number, Numbers, where
from jumpylite.physics._compiler.operations import BLOCKS, HANDED_IN, Op
from jumpylite.physics._compiler.slopes import active, slopes

# The column of a row that points to the row before. The others have the ids of their nodes.
_EARLIER = 0
Block = Node | None
Pending = dict[Node, Number]


def cotangents(
    graph: Lanes, inputs: Sequence[Node], outputs: Numbers, given: Sequence[Node]
) -> list[Number]:
    """Add to `graph` the cotangents of `inputs`, where those of `outputs` are `given`."""
    forth = graph.start_over()
    tape = _Tape(graph)
    sweep = _Sweep(graph, tape, inputs, outputs)
    graph.node(Op.TURN_BACK)
    pending: Pending = {}
    for output, cotangent in zip(outputs, given, strict=True):
        region, column = cotangent.detail
        sweep.add(pending, output, region.load(0, column))
    sweep.undo(forth, pending)
    found = [sweep.take(pending, x) for x in inputs]

    back = graph.start_over()  # Only now is it known what the way there must record.
    tape.record(forth, None, 0)
    graph.body += back
    return found


class _Tape:
    """The values that the way back asks for.

    Attributes:
        frames: the rows of each block that is undone.
        rows: the row of each block that is being undone, from the outside in.
    """

    def __init__(self, graph: Lanes) -> None:
        self.graph = graph
        self.frames: dict[Block, Region] = {None: Region(graph, 1)}
        self.rows: dict[Block, Index] = {None: 0}
        # The values to record after a node, and at the start of a loop.
        self._after: dict[Node, dict[Node, None]] = collections.defaultdict(dict)
        self._opening: dict[Block, dict[Node, None]] = collections.defaultdict(dict)

    def value(self, node: Any) -> Any:
        """What a node was in the pass that is being undone."""
        if type(node) is not Node:
            return node
        if node.op in (Op.NEG, Op.COPY):
            value = self.value(node.operands[0])
            return -value if node.op is Op.NEG else value
        last = node
        while last.inside not in self.rows:  # It has outlived its loop.
            last = last.inside  # type: ignore[assignment]
        opens = last.op in HANDED_IN
        (self._opening[last.inside] if opens else self._after[last])[node] = None
        frames, row = self.frames[last.inside], self.rows[last.inside]
        if node.kind == "mask":
            return frames.load(row, node.id) > 0.0
        return frames.load(row, node.id, node)

    def record(self, body: list[Node], block: Block, row: Index) -> None:
        """Write `body` again, with what fills the `row` of its block."""
        graph, frames = self.graph, self.frames[block]

        def keep(nodes: dict[Node, None]) -> None:
            for x in nodes:
                frames.store(row, x.id, where(x, 1.0, 0.0) if x.kind == "mask" else x)

        keep(self._opening.get(block, {}))
        for node in body:
            if node in self.frames:
                frames.store(row, node.id, 0)
                graph.append(node)
                inner, own = node.body, self.frames[node]
                assert isinstance(own, Frames)
                with graph.within(node):
                    if node.op is Op.EACH:
                        graph.append(inner.pop(0))  # Its position comes first.
                    own.store(new := own.push(), _EARLIER, frames.load(row, node.id, 0))
                    frames.store(row, node.id, new)
                    self.record(inner, node, new)
            else:
                graph.append(node)
            if node in self._after:
                keep(self._after[node])


class _Sweep:
    """Writes the way back."""

    def __init__(self, graph: Lanes, tape: _Tape, inputs: Sequence[Node], outputs: Numbers) -> None:
        self._graph, self._tape = graph, tape
        self._active, self._inputs = active(inputs, outputs), set(inputs)
        self._shadow = functools.cache(lambda region: Zeroed(graph, region.rows))
        self._waiting, self._carried = Zeroed(graph, 1), Zeroed(graph, 1)
        self._in_place: set[Node] = set()

    def add(self, pending: Pending, node: Number, cotangent: Number) -> None:
        if type(node) is Node and node in self._active:
            pending[node] = pending.get(node, 0.0) + cotangent

    def take(self, pending: Pending, node: Node) -> Number:
        """The whole cotangent of a node, once all its uses are undone."""
        cotangent = pending.pop(node, 0.0)
        if node.id in self._waiting.stores:
            return cotangent + _emptied(self._waiting, 0, node.id)
        return cotangent

    def undo(self, body: list[Node], pending: Pending) -> None:
        for node in reversed(body):
            if node not in self._active or node in self._inputs:
                continue
            if node.op in BLOCKS:
                self._undo_block(node, pending)
            elif node.op is Op.STORE:
                self._undo_store(node, pending)
            elif type(cotangent := self.take(pending, node)) is not Node or node in self._in_place:
                continue
            elif node.op is Op.LOAD:
                self._shadow(node.detail[0]).add(self._index(node), node.detail[1], cotangent)
            else:
                for operand, slope in slopes(node, self._tape.value):
                    if operand in self._active:
                        self.add(pending, operand, slope(cotangent))

    def _index(self, access: Node) -> Index:
        return self._tape.value(access.operands[0].operands[1])

    def _undo_store(self, store: Node, pending: Pending) -> None:
        region, column = store.detail
        shadow, index = self._shadow(region), self._index(store)
        if store in region.increments:  # The number that was added to has the same cotangent.
            self._in_place.add(region.increments[store])
            self.add(pending, store.operands[1], shadow.load(index, column))
        else:
            self.add(pending, store.operands[1], _emptied(shadow, index, column))

    def _undo_block(self, block: Node, outer: Pending) -> None:
        graph, tape = self._graph, self._tape
        carried = []
        if block.op is Op.LOOP:
            carried = [x for x in block.carried if x in self._active]
            self._put_by(outer, [x for x in outer if block in around(x.inside)])
        last = tape.frames[block.inside].load(tape.rows[block.inside], block.id, 0)
        frames = tape.frames[block] = Frames(graph)
        with graph.within(rewind := graph.node(Op.REWIND, last)):
            row = tape.rows[block] = graph.node(Op.POSITION, kind="index")
            pending: Pending = {}
            for node in carried:
                self.add(pending, node.operands[1], self._carried.load(0, node.id))
            self.undo(block.body, pending)
            for node in carried:
                self._carried.store(0, node.id, self.take(pending, node))
            self._put_by(pending, list(pending))
            if block.op is not Op.WHEN:
                rewind.operands += (frames.load(row, _EARLIER, 0),)
        del tape.rows[block]
        for node in carried:
            self.add(outer, node.operands[0], _emptied(self._carried, 0, node.id))

    def _put_by(self, pending: Pending, nodes: list[Node]) -> None:
        for node in nodes:
            self._waiting.add(0, node.id, pending.pop(node))


def _emptied(region: Region, index: Index, column: int) -> Node:
    value = region.load(index, column)
    region.store(index, column, 0.0)
    return value
