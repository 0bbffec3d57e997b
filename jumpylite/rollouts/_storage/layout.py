"""Pytrees as flat dicts of named NumPy arrays, with a layout that JSON can hold."""

import warnings
from collections import OrderedDict
from collections.abc import Mapping
from urllib.parse import quote

import jax
import numpy as np

import jumpylite as jp
from jumpylite._core import is_jax
from jumpylite._util.types import Json, PyTree

Layout = Json | str | None


def to_arrays(tree: dict[str, PyTree]) -> tuple[dict[str, np.ndarray], Layout]:
    """Return the leaves under names such as `'obs/position'`, and the layout of the containers.

    A container of another class than dict, list or tuple is laid out as a dict of its fields.
    """
    arrays: dict[str, np.ndarray] = {}

    def visit(node: PyTree, path: tuple[str, ...]) -> Layout:
        if node is None:
            return None
        if jax.tree_util.all_leaves([node]):
            name = "/".join(quote(part, safe="") for part in path)
            while name in arrays:  # Keys such as 1 and '1' are spelt alike.
                name += "'"
            arrays[name] = np.asarray(jp.to_numpy(node) if is_jax(node) else node)
            if arrays[name].dtype.kind not in "biufcV":
                raise TypeError(f"Only arrays and numbers can be stored, but {name} is {node!r}.")
            return name
        children = jax.tree.leaves_with_path(node, is_leaf=lambda x: x is not node)
        items = [[_key(step), visit(x, (*path, _text(step)))] for (step,), x in children]
        if type(node) in (list, tuple):
            return {type(node).__name__: [layout for _, layout in items]}
        return {"dict": items} | ({"ordered": True} if isinstance(node, OrderedDict) else {})

    return arrays, visit(tree, ())


def _text(step: object) -> str:
    return jax.tree_util.keystr((step,), simple=True)


def _key(step: object) -> object:
    is_keyed = isinstance(step, (jax.tree_util.DictKey, jax.tree_util.FlattenedIndexKey))
    return _encoded(step.key) if is_keyed else _text(step)  # type: ignore[attr-defined]


def _encoded(key: object) -> object:
    """A dict's key for JSON, which writes a subclass of `str`, `int` or `float` as its value."""
    key = key.item() if isinstance(key, np.generic) else key
    if isinstance(key, tuple):
        return list(map(_encoded, key))
    if isinstance(key, bytes):
        return {"bytes": key.hex()}
    return key if isinstance(key, str | int | float | None) else {"text": str(key)}


def _decoded(key: object) -> object:
    match key:
        case list():
            return tuple(map(_decoded, key))
        case {"bytes": digits}:
            return bytes.fromhex(digits)
        case {"text": text}:
            warnings.warn(
                f"The dict key {text} comes back as text, since a file can't hold its class. Keys "
                "that are text, numbers, bytes, None or tuples of them come back as they were.",
                stacklevel=2,
            )
            return text
    return key


def from_arrays(arrays: Mapping[str, np.ndarray], layout: Layout) -> PyTree:
    """The inverse of `to_arrays`."""
    match layout:
        case None:
            return None
        case str():
            return arrays[layout]
        case {"dict": items, "ordered": True}:
            return OrderedDict(from_arrays(arrays, {"dict": items}))
        case {"dict": items}:
            return {_decoded(key): from_arrays(arrays, child) for key, child in items}
        case {"list": children}:
            return [from_arrays(arrays, child) for child in children]
        case {"tuple": children}:
            return tuple(from_arrays(arrays, child) for child in children)
    raise ValueError(f"{layout!r} does not describe a tree of arrays.")
