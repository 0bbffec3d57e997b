"""Vectors over any kind of number."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

from jumpylite.physics._compiler.numbers import Mask, Number, Numbers, where

_Record = TypeVar("_Record")


class Vec(tuple[Number, ...]):
    """A vector. `*` scales it by a number on its right, and `@` is the dot product."""

    __slots__ = ()

    def __add__(self, other: Numbers) -> Vec:  # type: ignore[override]
        return Vec(map(operator.add, self, other))

    def __sub__(self, other: Numbers) -> Vec:
        return Vec(map(operator.sub, self, other))

    def __mul__(self, scale: Number) -> Vec:  # type: ignore[override]
        return Vec([x * scale for x in self])

    def __neg__(self) -> Vec:
        return Vec(map(operator.neg, self))

    def __matmul__(self, other: Numbers) -> Number:
        return total(map(operator.mul, self, other))

    def times(self, other: Numbers) -> Vec:
        """The product, element by element."""
        return Vec(map(operator.mul, self, other))

    @property
    def angular(self) -> Vec:
        return Vec(self[:3])

    @property
    def linear(self) -> Vec:
        return Vec(self[3:])


def total(terms: Iterable[Number]) -> Number:
    """The sum from left to right. Python's own `sum` compensates for rounding, from 3.12 on."""
    result: Number = 0.0
    for term in terms:
        result = result + term
    return result


def vec(*elements: Number) -> Vec:
    return Vec(elements)


def zeros(size: int) -> Vec:
    return Vec([0.0] * size)


def pick(mask: Mask, a: Numbers, b: Numbers) -> Vec:
    """`a` if `mask` holds, and otherwise `b`."""
    return Vec([where(mask, x, y) for x, y in zip(a, b, strict=True)])


def either(mask: Mask, a: _Record, b: _Record) -> _Record:
    """`pick`, for numbers in tuples of tuples."""
    return rebuilt(a, iter(pick(mask, leaves(a), leaves(b))))


def leaves(record: object) -> list[Any]:
    """The numbers, masks and indices in a record."""
    if type(record) is Vec:
        return list(record)
    return [x for part in record for x in leaves(part)] if isinstance(record, tuple) else [record]


def rebuilt(like: Any, values: Iterator[object]) -> Any:
    """A record with the shape of `like` and the next of `values` for leaves."""
    if not isinstance(like, tuple):
        return next(values)
    parts = [rebuilt(part, values) for part in like]
    return type(like)(parts) if type(like) in (tuple, Vec) else type(like)(*parts)
