"""A graph for a vector of simulations, with real branches, and with tables and bags in memory."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Generic, Literal

from jumpylite.physics._compiler import numbers
from jumpylite.physics._compiler.flow import (
    Bag,
    Memory,
    Overlay,
    Record,
    Routine,
    Rows,
    Sums,
    Table,
)
from jumpylite.physics._compiler.graph import Graph, Node, kind_of
from jumpylite.physics._compiler.numbers import Index, Mask, Number
from jumpylite.physics._compiler.operations import SPELLED_OUT, Op
from jumpylite.physics._compiler.vec import Vec, leaves, pick, rebuilt, zeros

# Up to so many rows are sooner cleared all at once than asked at each use whether they are new.
_FEW_ROWS = 512


class Region:
    """Rows of memory. Only the columns that something reads are given room, or written.

    Attributes:
        constants: if the region is read-only, its columns.
        stores: for each column, the nodes that write to it.
        increments: for each store that only adds to a number, the load of that number.
    """

    def __init__(
        self, graph: Graph, rows: int, constants: dict[int, Sequence] | None = None
    ) -> None:
        self.graph, self.rows, self.constants = graph, rows, constants
        self.stores: dict[int, list[Node]] = collections.defaultdict(list)
        self.increments: dict[Node, Node] = {}

    def row(self, index: Index) -> Node:
        return self.graph.shared(Op.ROW, self, index)

    def load(self, index: Index, column: int, like: object = 0.0) -> Node:
        return self.graph.node(Op.LOAD, self.row(index), kind=kind_of(like), detail=(self, column))

    def store(self, index: Index, column: int, value: object) -> None:
        node = self.graph.node(Op.STORE, self.row(index), value, detail=(self, column))
        self.stores[column].append(node)

    def fill(self, index: int, column: int, value: object) -> None:
        """The only store to this place. A constant is written once, before all loops."""
        with contextlib.nullcontext() if type(value) is Node else self.graph.at_the_start():
            self.store(index, column, value)

    def add(self, index: Index, column: int, term: Number) -> None:
        before = self.load(index, column)
        self.store(index, column, before + term)
        self.increments[self.stores[column][-1]] = before


class Zeroed(Region):
    """A region that holds zeros when the code starts. The code must leave it so."""


class Frames(Region):
    """A region on the tape, which grows by a row with each `push`. No row has the index 0."""

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph, 0)

    def push(self) -> Node:
        return self.graph.node(Op.PUSH, kind="index", detail=self)


class Lanes(Graph):
    """The `Flow` that becomes machine code, for vectors of at most so many `lanes`."""

    branches = True

    def __init__(self, fused: bool = False, lanes: int = 16, narrow: bool = False) -> None:
        super().__init__(fused)
        self.lanes, self.narrow, self._faults = lanes, narrow, Region(self, 1)

    def shared(self, op: Op, *operands: Any) -> Any:
        if op not in SPELLED_OUT:
            return Graph.shared(self, op, *operands)
        if op in (Op.SIN, Op.COS):
            return (numbers.sine if op is Op.SIN else numbers.cosine)(operands[0], self.narrow)
        x, y = operands
        return numbers.where(y < x if op is Op.MIN else x < y, y, x)

    def when(self, mask: Mask) -> Iterator[None]:
        if isinstance(mask, Node):
            with self.within(self.node(Op.WHEN, mask)):
                yield
        elif mask:
            yield

    def count_up_to(self, count: Index) -> Iterator[Node]:
        with self.within(self.node(Op.EACH, count)):
            yield self.node(Op.POSITION, kind="index")

    def call(self, routine: Routine, wanted: Mask, arguments: Iterable[Number]) -> Rows:
        return _Rows(self, self.node(Op.CALL, wanted, *arguments, kind="index", detail=routine))

    def fail(self, mask: Mask, cause: Number) -> None:
        if not self._faults.stores:
            self._faults.fill(0, 0, 0.0)
        self._faults.store(0, 0, numbers.where(mask, cause, self._faults.load(0, 0)))

    def failure(self) -> Number:
        return self._faults.load(0, 0) if self._faults.stores else 0.0

    def table(self, rows: Sequence[Record]) -> Table[Record]:
        return _Table(self, rows)

    def bag(self, capacity: int, like: Record | None = None) -> Bag[Record]:
        return _Bag(self, capacity, like)

    def sums(self, rows: Iterable[Vec]) -> Sums:
        return _Sums(self, rows)

    def overlay(self, rows: Iterable[Vec]) -> Overlay:
        return _Overlay(self, rows)

    def memory(self, count: int, size: int) -> Memory:
        return _Memory(self, count, size)

    def sparse_memory(self, count: int, size: int) -> Memory:
        return (_SparseMemory if count > _FEW_ROWS else _Memory)(self, count, size)


class _Rows:
    """A lane's results start with the number of its rows."""

    def __init__(self, graph: Lanes, call: Node) -> None:
        self.graph, self.call = graph, call
        self.count: Number = graph.node(Op.RESULT, call, 0, detail=-1)

    def __iter__(self) -> Iterator[tuple[Index, Mask, Vec]]:
        graph, (_, most, width) = self.graph, self.call.detail
        for index in graph.count_up_to(self.call):
            there = self.count > graph.table([float(x) for x in range(most)])[index]
            row = [graph.node(Op.RESULT, self.call, index, detail=x) for x in range(width)]
            yield index, there, pick(there, row, zeros(width))


def _is_uniform(column: Sequence) -> bool:
    return all(value is column[0] or value == column[0] for value in column)


class _Table(Generic[Record]):
    """A column that is the same in all rows takes no memory, and one of constants is shared."""

    def __init__(self, graph: Lanes, rows: Sequence[Record]) -> None:
        self.graph, self.rows = graph, rows
        self.columns = list(zip(*map(leaves, rows), strict=True))
        constants: dict[int, Sequence] = {}
        fixed, written = Region(graph, len(rows), constants), Region(graph, len(rows))
        self.homes: dict[int, Region] = {}
        for column, values in enumerate(self.columns):
            if _is_uniform(values):
                continue
            if any(type(value) is Node for value in values):
                self.homes[column] = written
                for row, value in enumerate(values):
                    written.fill(row, column, value)
            else:
                self.homes[column], constants[column] = fixed, values

    def __getitem__(self, index: Index) -> Record:
        if isinstance(index, int):
            return self.rows[index]
        values = [
            self.homes[column].load(index, column, first) if column in self.homes else first
            for column, (first, *_) in enumerate(self.columns)
        ]
        return rebuilt(self.rows[0], iter(values))

    def __iter__(self) -> Iterator[Record]:
        if len(self.rows) < 2:
            return iter(self.rows)
        return map(self.__getitem__, self.graph.count_up_to(len(self.rows)))


class _Bag(Generic[Record]):
    """A column that is given one and the same constant wherever it is filled stays a constant."""

    def __init__(self, graph: Lanes, capacity: int, like: Record | None) -> None:
        self.graph, self.like = graph, like
        self.records, self.size = Region(graph, capacity), Region(graph, 1)
        self.size.store(0, 0, 0)
        self.constants: dict[int, object] = {}

    def append(self, record: Record) -> None:
        values, size = dict(enumerate(leaves(record))), self.size.load(0, 0, 0)
        if self.like is None:
            self.like, self.constants = record, values
        self.constants = {
            column: value
            for column, value in self.constants.items()
            if type(value) is not Node and value == values[column]
        }
        for column, value in values.items():
            self.records.store(size, column, value)
        self.size.store(0, 0, size + 1)

    def __iter__(self) -> Iterator[Record]:
        if self.like is not None:
            yield from map(self._record, self.graph.count_up_to(self.size.load(0, 0, 0)))

    def __getitem__(self, last: Literal[-1]) -> Record:
        return self._record(self.size.load(0, 0, 0) + last)

    def __setitem__(self, last: Literal[-1], record: Record) -> None:
        self.size.store(0, 0, self.size.load(0, 0, 0) + last)
        self.append(record)

    def _record(self, index: Index) -> Record:
        values = [
            self.constants[i] if i in self.constants else self.records.load(index, i, like)
            for i, like in enumerate(leaves(self.like))
        ]
        return rebuilt(self.like, iter(values))


class _Sums(Sums):
    """A column to which nothing is added takes no memory."""

    def __init__(self, graph: Lanes, rows: Iterable[Vec]) -> None:
        super().__init__(rows)
        self.region = Region(graph, len(self.rows))
        self.changed: set[int] = set()
        for row, values in enumerate(self.rows):
            for column, value in enumerate(values):
                self.region.store(row, column, value)

    def add(self, index: Index, terms: Vec) -> None:
        for column, term in enumerate(terms):
            if type(term) is Node or term:
                self.changed.add(column)
                self.region.add(index, column, term)

    def __getitem__(self, index: int) -> Vec:
        return Vec(
            self.region.load(index, column) if column in self.changed else value
            for column, value in enumerate(self.rows[index])
        )


class _Overlay(Overlay):
    """Each row has a place for its first value and one for its sum, and notes which is current."""

    def __init__(self, graph: Lanes, rows: Iterable[Vec]) -> None:
        super().__init__(rows)
        count = len(self.rows)
        self.region, self.current = Region(graph, 2 * count), Region(graph, count)
        self.sum_places = graph.table(range(count, 2 * count))
        self.changed: list[int] = []
        for row, values in enumerate(self.rows):
            for column, value in enumerate(values):
                self.region.fill(row, column, value)

    def start_over(self) -> None:
        for row in range(len(self.rows)):
            self.current.store(row, 0, row)

    def add(self, index: Index, terms: Vec) -> None:
        columns = [column for column, term in enumerate(terms) if type(term) is Node or term]
        assert self.changed in ([], columns)
        self.changed = columns
        source, target = self.current.load(index, 0, 0), self.sum_places[index]
        for column in columns:
            self.region.store(target, column, self.region.load(source, column) + terms[column])
        self.current.store(index, 0, target)

    def __getitem__(self, index: int) -> Vec:
        place = self.current.load(index, 0, 0)
        return Vec(
            self.region.load(place, column) if column in self.changed else value
            for column, value in enumerate(self.firsts[index])
        )

    def first(self, index: int) -> Vec:
        # What is in memory anyway is read from there, so that LLVM need not keep a second copy.
        return Vec(
            self.region.load(index, column) if type(x) is Node and column in self.changed else x
            for column, x in enumerate(self.firsts[index])
        )


class _Memory(Memory):
    def __init__(self, graph: Lanes, count: int, size: int) -> None:
        self.region, self.size = Region(graph, count), size
        for index in graph.count_up_to(count) if count > 1 else range(count):
            self[index] = zeros(size)

    def __getitem__(self, index: Index) -> Vec:
        return Vec(self.region.load(index, column) for column in range(self.size))

    def __setitem__(self, index: Index, values: Vec) -> None:
        for column, value in enumerate(values):
            self.region.store(index, column, value)

    def add(self, index: Index, terms: Vec) -> None:
        for column, term in enumerate(terms):
            if type(term) is Node or term:
                self.region.add(index, column, term)


class _SparseMemory(_Memory):
    """Each row is cleared when it is first used."""

    add = Memory.add

    def __init__(self, graph: Lanes, count: int, size: int) -> None:
        self.region, self.size = Region(graph, count), size

    def _clear_if_new(self, index: Index) -> None:
        graph = self.region.graph
        for _ in graph.when(graph.node(Op.FIRST, index, kind="mask", detail=self.region)):
            super().__setitem__(index, zeros(self.size))

    def __getitem__(self, index: Index) -> Vec:
        self._clear_if_new(index)
        return super().__getitem__(index)

    def __setitem__(self, index: Index, values: Vec) -> None:
        self._clear_if_new(index)
        super().__setitem__(index, values)
