"""Pytrees: JAX's registry once JAX is imported, and the built-in containers until then."""

import dataclasses
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Iterator
from sys import modules
from typing import Any

_IsLeaf = Callable[[Any], bool] | None


@dataclasses.dataclass(frozen=True)
class _Structure:
    """Stands in for `jax.tree_util.PyTreeDef`. A leaf has no `kind`."""

    kind: Any = None
    keys: tuple[Any, ...] = ()
    children: tuple["_Structure", ...] = ()
    default_factory: Any = None

    def unflatten(self, leaves: Iterable[Any]) -> Any:
        return self._fill(iter(leaves))

    def flatten_up_to(self, tree: Any) -> list[Any]:
        if self.kind is None:
            return [tree]
        keys, items = _open(tree) or (None, [])
        if type(tree) is not self.kind or keys != self.keys:
            raise ValueError(f"Expected a tree like {self}, got {tree!r}.")
        pairs = zip(self.children, items, strict=True)
        return [leaf for child, item in pairs for leaf in child.flatten_up_to(item)]

    def _fill(self, leaves: Iterator[Any]) -> Any:
        if self.kind is None:
            return next(leaves)
        if self.kind is type(None):
            return None
        items = [child._fill(leaves) for child in self.children]
        if self.kind is defaultdict:
            return defaultdict(self.default_factory, zip(self.keys, items, strict=True))
        if issubclass(self.kind, dict):
            return self.kind(zip(self.keys, items, strict=True))
        return self.kind(*items) if hasattr(self.kind, "_fields") else self.kind(items)

    def __repr__(self) -> str:
        return repr(self.unflatten(iter(lambda: "*", None))).replace("'*'", "*")


def _open(node: Any) -> tuple[tuple[Any, ...], list[Any]] | None:
    """The keys and children of a container, or None for a leaf."""
    if node is None:
        return (), []
    if type(node) in (dict, defaultdict, OrderedDict):
        keys = tuple(node if type(node) is OrderedDict else sorted(node))
        return keys, [node[key] for key in keys]
    if type(node) in (tuple, list) or (isinstance(node, tuple) and hasattr(node, "_fields")):
        return tuple(range(len(node))), list(node)
    return None


def _walk(node: Any, is_leaf: _IsLeaf, path: str, found: dict[str, Any]) -> _Structure:
    opened = None if is_leaf and is_leaf(node) else _open(node)
    if opened is None:
        found[path] = node
        return _Structure()
    keys, items = opened
    steps = [f".{name}" for name in getattr(node, "_fields", ())] or [f"[{k!r}]" for k in keys]
    children = [_walk(x, is_leaf, path + step, found) for step, x in zip(steps, items, strict=True)]
    return _Structure(type(node), keys, tuple(children), getattr(node, "default_factory", None))


def _tree_util() -> Any:
    return getattr(modules.get("jax"), "tree_util", None)


def flatten(tree: Any, is_leaf: _IsLeaf = None) -> tuple[list[Any], Any]:
    """The leaves of a tree, and a structure whose `unflatten(leaves)` rebuilds it."""
    if tree_util := _tree_util():
        return tree_util.tree_flatten(tree, is_leaf)
    found: dict[str, Any] = {}
    structure = _walk(tree, is_leaf, "", found)
    return list(found.values()), structure


def paths(tree: Any) -> list[str]:
    """How each leaf is reached, such as `['pos'][0]`."""
    if tree_util := _tree_util():
        return [tree_util.keystr(path) for path, _ in tree_util.tree_leaves_with_path(tree)]
    found: dict[str, Any] = {}
    _walk(tree, None, "", found)
    return list(found)


def tree_map(function: Callable[..., Any], tree: Any, *rest: Any, is_leaf: _IsLeaf = None) -> Any:
    """Applies the function to corresponding leaves of the trees, as `jax.tree.map` does."""
    leaves, structure = flatten(tree, is_leaf)
    others = [structure.flatten_up_to(other) for other in rest]
    return structure.unflatten([function(*group) for group in zip(leaves, *others, strict=True)])
