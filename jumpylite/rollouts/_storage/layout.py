"""Pytrees as flat dicts of named NumPy arrays, with a layout that JSON can hold."""

from collections.abc import Mapping
from urllib.parse import quote

import jax
import numpy as np

import jumpylite as jp
from jumpylite._core import is_jax
from jumpylite._types import Json, PyTree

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
            arrays[name] = np.asarray(jp.to_numpy(node) if is_jax(node) else node)
            if arrays[name].dtype.kind not in "biufcV":
                raise TypeError(f"Only arrays and numbers can be stored, but {name} is {node!r}.")
            return name
        children = jax.tree.leaves_with_path(node, is_leaf=lambda x: x is not node)
        fields = [(_key(step), child) for (step,), child in children]
        items = [[key, visit(child, (*path, str(key)))] for key, child in fields]
        if type(node) in (list, tuple):
            return {type(node).__name__: [layout for _, layout in items]}
        return {"dict": items}

    return arrays, visit(tree, ())


def _key(step: object) -> int | str:
    key = getattr(step, "key", None)
    return key if type(key) is int else jax.tree_util.keystr((step,), simple=True)


def from_arrays(arrays: Mapping[str, np.ndarray], layout: Layout) -> PyTree:
    """The inverse of `to_arrays`."""
    match layout:
        case None:
            return None
        case str():
            if layout not in arrays:
                raise ValueError(f"The array {layout!r} is missing.")
            return arrays[layout]
        case {"dict": items}:
            return {key: from_arrays(arrays, child) for key, child in items}
        case {"list": children}:
            return [from_arrays(arrays, child) for child in children]
        case {"tuple": children}:
            return tuple(from_arrays(arrays, child) for child in children)
    raise ValueError(f"{layout!r} does not describe a tree of arrays.")
