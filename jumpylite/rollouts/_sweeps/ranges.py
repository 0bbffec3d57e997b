"""Ranges in env options, and their product."""

import dataclasses
import itertools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np


@dataclasses.dataclass(frozen=True, init=False)
class Range:
    """The values that a sweep tries for one option: `Range([1, 2])`, `Range(np.linspace(0, 1, 5))`.

    It may stand at any depth in dicts, lists and tuples, and inside another `Range`. An array
    `(n, ...)` gives its `n` rows. Python's `range` works in the same places.
    """

    values: tuple[Any, ...]

    def __init__(self, values: Iterable[Any]) -> None:
        if isinstance(values, (str, bytes, Mapping)) or not np.iterable(values):
            raise TypeError(f"Range takes a list of values, as in Range([1, 2]), got {values!r}.")
        # Python numbers print plainly, and keep a 32-bit env 32-bit.
        values = tuple(x.item() if getattr(x, "ndim", None) == 0 else x for x in values)
        if not values:
            raise ValueError("A Range needs at least one value, got none.")
        object.__setattr__(self, "values", values)


def count(node: object) -> int:
    """The number of settings that `expand` gives, without making them."""
    if isinstance(node, range):
        return len(node)
    if isinstance(node, Range):
        return sum(map(count, node.values))
    return math.prod(count(child) for _, child in _children(node))


def expand(node: object, path: str = "") -> Iterator[tuple[Any, dict[str, Any]]]:
    """Yield each setting, and what its ranges took by dotted path. The last range is fastest."""
    if isinstance(node, (range, Range)):
        for value in node.values if isinstance(node, Range) else node:
            for setting, taken in expand(value, path):
                yield setting, {path: setting, **taken}
        return
    children = _children(node)
    choices = [expand(child, f"{path}.{key}" if path else str(key)) for key, child in children]
    for chosen in itertools.product(*choices):
        taken = {name: value for _, part in chosen for name, value in part.items()}
        yield (_rebuild(node, [setting for setting, _ in chosen]) if taken else node), taken


def leaves(node: object) -> Iterator[object]:
    """Yield whatever is not a dict, list or tuple in a setting."""
    if not isinstance(node, (Mapping, list, tuple)):
        yield node
    for _, child in _children(node):
        yield from leaves(child)


def replaced(node: Any, change: Callable[[object], object]) -> Any:
    """A setting with `change` applied to its leaves. Containers with no change stay as they are."""
    if not isinstance(node, (Mapping, list, tuple)):
        return change(node)
    old = [child for _, child in _children(node)]
    new = [replaced(child, change) for child in old]
    return node if all(map(operator.is_, old, new)) else _rebuild(node, new)


def _children(node: object) -> list[tuple[object, object]]:
    if isinstance(node, Mapping):
        return list(node.items())
    if isinstance(node, (list, tuple)):
        return list(zip(getattr(node, "_fields", range(len(node))), node, strict=True))
    return []


def _rebuild(node: Any, children: list[object]) -> object:
    if isinstance(node, Mapping):
        return dict(zip(node, children, strict=True))
    return node._make(children) if hasattr(node, "_fields") else type(node)(children)
