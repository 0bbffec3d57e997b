"""The values that a policy's code holds outside its `params`.

The arrays and numbers that a function closes over, has as defaults or was given by `partial` are
its own. A file stores them, and loading makes a copy of the function that has them. Those in global
variables and in objects are shared with other code, so a file has only their checksums. So it has
of whatever is no number, such as the name of an activation.
"""

import dataclasses
import enum
import types
import zlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import jax
import numpy as np

import jumpylite as jp
from jumpylite._core import is_tracer, is_typed_key
from jumpylite._core.leaves import keys_like
from jumpylite._util.types import PyTree
from jumpylite.rollouts._policies import introspection
from jumpylite.rollouts._policies.introspection import is_plumbing, is_users

Value: TypeAlias = np.ndarray | np.generic | jax.Array | float | complex


@dataclasses.dataclass
class Held:
    """Values by names such as `'layers.0.weight'`.

    Attributes:
        own: the arrays and floats that a file stores.
        integers: the Python integers and flags that it stores.
        shared: the arrays and floats that it only checks.
        texts: whatever else it checks, spelt out.
    """

    own: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    integers: dict[str, int] = dataclasses.field(default_factory=dict)
    shared: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    texts: dict[str, str] = dataclasses.field(default_factory=dict)

    def checksums(self) -> dict[str, int]:
        """For each value that is not stored, a number that changes when the value does."""
        data = {name: x.encode(errors="replace") for name, x in self.texts.items()}
        data |= {name: x.tobytes() for name, x in self.shared.items()}
        return {name: zlib.crc32(x) for name, x in data.items()}


def held_by(function: object, trees: PyTree = None, classes: Sequence[type] = ()) -> Held:
    """The values in a function, in the static fields of `trees`, and in the code of `classes`."""
    walk = _Walk({})
    walk.visit(function, "", shared=False)
    # The leaves of `trees` and their empty places are stored with their layout.
    beside = _Walk({})
    beside.visit(trees, "", shared=False)
    walk.held.shared |= beside.held.shared
    walk.held.texts |= {name: x for name, x in beside.held.texts.items() if x != repr(None)}
    for base in (base for cls in classes for base in cls.__mro__ if is_users(base.__module__)):
        parts = {name: x for name, x in vars(base).items() if not name.startswith("__")}
        walk.visit(parts, base.__name__, shared=True)
    return walk.held


def holding(function: Callable[..., PyTree], own: Mapping[str, np.ndarray | int]) -> Callable:
    """A copy of `function` with these values, or the function itself if it has them already."""
    return _Walk(own).visit(function, "", shared=False)


class _Walk:
    """Notes each value that it meets, and rebuilds whatever leads to one that `new` changes."""

    def __init__(self, new: Mapping[str, np.ndarray | int]) -> None:
        self.held, self._new = Held(), new
        # Each node is kept beside its result, so that no other takes its id.
        self._seen: dict[tuple[int, bool], tuple[object, object]] = {}

    def visit(self, node: Any, name: str, shared: bool, inner: bool = False) -> Any:
        """`inner` is true among a library's workings, where only arrays and floats matter."""
        if isinstance(node, (np.ndarray, np.generic, jax.Array, float, complex)):
            return self._value(node, name, shared)
        if isinstance(node, int) and not isinstance(node, enum.Enum) and not (shared or inner):
            return self._integer(node, name)
        if not inner and name and (text := _spelt(node)) is not None:
            _add(self.held.texts, name, text)
        key = id(node), shared
        if key not in self._seen:
            self._seen[key] = node, node
            if isinstance(node, types.FunctionType):
                inner = is_plumbing(node.__globals__.get("__name__"))
            for label, part in introspection.shared_parts(node):
                self.visit(part, _join(name, label), True, inner or _is_working(node, label, part))
            parts, rebuild = introspection.own_parts(node)
            new = [self.visit(part, _join(name, label), shared, inner) for label, part in parts]
            if any(a is not b for a, (_, b) in zip(new, parts, strict=True)):
                self._seen[key] = node, rebuild(new)
        return self._seen[key][1]

    def _integer(self, value: int, name: str) -> Value:
        new = self._new.get(_add(self.held.integers, name, value), value)
        new = new.item() if isinstance(new, np.ndarray) and not new.ndim else new
        return value if type(new) is type(value) and new == value else new

    def _value(self, value: Value, name: str, shared: bool) -> Value:
        if is_tracer(value) or (isinstance(value, jax.Array) and value.is_deleted()):
            return value
        if isinstance(value, jax.Array) and is_typed_key(value):
            data = self._value(old := jax.random.key_data(value), name, shared)
            return value if data is old else keys_like(value, data)
        array = np.asarray(value)
        if array.dtype.kind in "SU":
            _add(self.held.texts, name, repr(array.tolist()))
        if array.dtype.kind not in "biufcV" or array.dtype.hasobject:
            return value
        name = _add(self.held.shared if shared else self.held.own, name, array)
        new = array if shared else self._new.get(name, array)
        if isinstance(new, int):
            return new
        alike = (new.shape, new.dtype) == (array.shape, array.dtype)
        if new is array or (alike and new.tobytes() == array.tobytes()):
            return value
        if isinstance(value, jax.Array):
            return jp.to_jax(new)
        if isinstance(value, np.ndarray) or new.ndim:
            return new.view(type(value)) if isinstance(value, np.ndarray) else new
        return new[()] if isinstance(value, np.generic) else new.item()


def _add(found: dict[str, PyTree], name: str, value: object) -> str:
    """Add `value` under a name that `found` lacks, and return that name."""
    while name in found:
        name += "'"
    found[name] = value
    return name


def _spelt(node: object) -> str | None:
    """Text for a value that has the same text in every process, or None."""
    if isinstance(node, introspection.SPELT_OUT):
        return repr(node)
    if isinstance(node, (set, frozenset)):
        return repr(sorted(filter(None, map(_spelt, node))))
    # Such as `jnp.tanh` in one policy and `jax.nn.relu` in another. The user's may be renamed.
    if callable(node) and not is_users(getattr(node, "__module__", None)):
        return name if isinstance(name := getattr(node, "__name__", None), str) else None
    return None


def _is_working(node: object, label: str, part: object) -> bool:
    """Whether this shared part is a library's global, or what a library keeps in private."""
    if isinstance(node, types.FunctionType):
        return not is_users(node.__globals__.get("__name__"))
    # A base class, such as Flax's, keeps objects of its own library in an instance of the user's.
    origin = type(part).__module__
    is_theirs = not is_users(type(node).__module__) or not (is_plumbing(origin) or is_users(origin))
    return label.startswith("_") and is_theirs


def _join(name: str, label: str) -> str:
    return f"{name}.{label}" if name and label else name or label
