"""Branches, loops and storage for the equations.

This class is their plain Python meaning, for one simulation. A compiler overrides it to run several
simulations side by side, a lane for each. All lanes then enter a branch if one needs it, and go
round a loop until the last is done. So the equations keep one rule: work that a lane did not ask
for must leave its results as they were, to the bit.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Literal, NamedTuple, Protocol, TypeVar

from jumpylite.physics._compiler.numbers import Index, Mask, Number
from jumpylite.physics._compiler.vec import Vec, zeros

# A record is a number, an index, or a tuple of records. An `int` is always an index.
Record = TypeVar("Record")
State = tuple[Any, ...]  # Of records and masks.
Row = TypeVar("Row", covariant=True)


class Table(Protocol[Row]):
    """Records of one shape, to loop over or to look up."""

    def __iter__(self) -> Iterator[Row]: ...
    def __getitem__(self, index: Index, /) -> Row: ...


class Bag(Protocol[Record]):
    """Records of one shape, gathered as the code runs. The last can be read and replaced."""

    def __iter__(self) -> Iterator[Record]: ...
    def append(self, record: Record, /) -> None: ...
    def __getitem__(self, last: Literal[-1], /) -> Record: ...
    def __setitem__(self, last: Literal[-1], record: Record, /) -> None: ...


class Sums:
    """Vectors to add to. It is how a result leaves a branch, or a loop over a table or a bag.

    Read a sum only after the last addition to it.
    """

    def __init__(self, rows: Iterable[Vec]) -> None:
        self.rows = list(rows)

    def add(self, index: Index, terms: Vec) -> None:
        assert isinstance(index, int)
        self.rows[index] += terms

    def __getitem__(self, index: int) -> Vec:
        return self.rows[index]


class Overlay(Sums):
    """Sums that go back to their first values in each round of a loop, at no cost for a copy.

    Every addition must have its zeros in the same places.
    """

    def __init__(self, rows: Iterable[Vec]) -> None:
        self.firsts = list(rows)
        self.rows = self.firsts.copy()

    def start_over(self) -> None:
        """Forget what was added."""
        self.rows = self.firsts.copy()

    def first(self, index: int) -> Vec:
        """A row without what was added."""
        return self.firsts[index]


class Memory:
    """Vectors to read and to overwrite, anywhere. They start as zeros."""

    def __init__(self, count: int, size: int) -> None:
        self.rows = [zeros(size)] * count

    def __getitem__(self, index: Index) -> Vec:
        assert isinstance(index, int)
        return self.rows[index]

    def __setitem__(self, index: Index, values: Vec) -> None:
        assert isinstance(index, int)
        self.rows[index] = values

    def add(self, index: Index, terms: Vec) -> None:
        self[index] += terms


class Turn:
    """One round of a loop: its `number`, from 0, and the `state` that it starts from."""

    def __init__(self, number: Number, state: State) -> None:
        self.number, self.state = number, state
        self.again: Mask = True

    def hand_on(self, state: State, again: Mask = True) -> None:
        """Give the next round its state, and say whether this lane needs one."""
        self.state, self.again = state, again


class Routine(NamedTuple):
    """Native code for one lane, which gives at most `most` rows of `width` numbers.

    In C it is `int64_t routine(void* self, void* arguments, double* rows)`, where `self` starts
    with the address of that function, and each argument is an `int64_t` or a `double`. It returns
    how many rows it wrote, or -1 if it failed. Whoever runs the code supplies it, by its `name`.
    A lane with the same arguments as the one before it gets that lane's rows, without a call.
    """

    name: str
    most: int
    width: int


class Rows(Protocol):
    """What a `Routine` gave: each row's place, whether this lane has it, and it or zeros."""

    count: Number

    def __iter__(self) -> Iterator[tuple[Index, Mask, Vec]]: ...


class Flow:
    """Runs the equations as they are written.

    Attributes:
        lanes: the most simulations that share a bag.
        differentiates: whether `held` and `with_slopes_of` do anything.
        branches: whether a branch that no lane needs costs nothing.
        narrow: whether its numbers have 32 bits. A constant that depends on that is a pair, which
            this indexes.
    """

    lanes, differentiates, branches, narrow = 1, False, True, False

    def when(self, mask: Mask) -> Iterator[None]:
        """`for _ in flow.when(mask):` is `if mask:`. Its locals do not outlive it."""
        if mask:
            yield

    def loop(self, most: Number, state: State) -> Iterator[Turn]:
        """Go round at least once, and at most `most` times. The last round's locals outlive it.

        All that one round passes to the next goes through the state, or a `Memory`.
        """
        number = 0.0
        while True:
            yield (turn := Turn(number, state))
            number, state = number + 1, turn.state
            if not (turn.again and number < most):
                return

    def count_up_to(self, count: Index) -> Iterator[Index]:
        """A loop over the indices below `count`. Indices can be added to each other."""
        assert isinstance(count, int)
        return iter(range(count))

    def call(self, routine: Routine, wanted: Mask, arguments: Iterable[Number]) -> Rows:
        """Run a routine, if this lane wants it. No derivative passes through it."""
        raise NotImplementedError("Only machine code can call a routine.")

    def fail(self, mask: Mask, cause: Number) -> None:
        """Note that the results of these lanes are wrong, with a positive number for the cause."""
        raise NotImplementedError("Only machine code has routines, or bags that can fill up.")

    def failure(self) -> Number:
        """The last cause for which a lane has failed, or 0."""
        return 0.0

    def table(self, rows: Sequence[Record]) -> Table[Record]:
        """A table of these records."""
        return rows  # type: ignore[return-value]

    def bag(self, capacity: int, like: Record | None = None) -> Bag[Record]:
        """An empty bag. One that is read while it still grows needs a record that it is `like`."""
        return []

    def sums(self, rows: Iterable[Vec]) -> Sums:
        """Sums that start from `rows`. Make them in the same round of a loop that adds to them."""
        return Sums(rows)

    def overlay(self, rows: Iterable[Vec]) -> Overlay:
        """Sums that start from `rows` in each round of a loop. Make them before the loop."""
        return Overlay(rows)

    def memory(self, count: int, size: int) -> Memory:
        """Room for `count` vectors of this size."""
        return Memory(count, size)

    def sparse_memory(self, count: int, size: int) -> Memory:
        """The same, for many vectors of which a call uses few. The others cost no time."""
        return self.memory(count, size)

    def held(self, values: Iterable[Number]) -> Vec:
        """The same numbers, as constants to a compiler that writes derivatives."""
        return Vec(values)

    def with_slopes_of(self, values: Vec, stand_in: Callable[[], Vec]) -> Vec:
        """The same numbers. A compiler that writes derivatives takes them from `stand_in()`."""
        return values
