"""Shallow copies of envs that differ in one respect, such as where their episodes start."""

import copy
import itertools
from typing import Self, TypeVar

from jumpylite._env import settings
from jumpylite._env.description import describe, is_ours, is_wrapper
from jumpylite._env.references import References, of_interest
from jumpylite._util.types import PyTree

T = TypeVar("T")


class CopiesWhole:
    """An env whose copies do not go on running it through the functions that it keeps."""

    def __copy__(self) -> Self:
        return _with_own_references(self, _filled(_blank(self), self.__getstate__()))

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        # By way of a shallow copy, because a copied `jax.jit` does not tell what it runs.
        shallow, deep = copy.copy(self), _blank(self)
        memo[id(self)] = memo[id(shallow)] = deep
        alive = [shallow]  # No other object may take its id while the memo lasts.
        memo[id(alive)] = alive
        _filled(deep, copy.deepcopy(shallow.__getstate__(), memo))
        return _with_own_references(shallow, deep)


def _blank(like: T) -> T:
    return type(like).__new__(type(like))


def _filled(blank: T, state: PyTree) -> T:
    """`blank` with the result of a `__getstate__`, put in as `copy` and `pickle` do."""
    if hasattr(blank, "__setstate__"):
        blank.__setstate__(state)
        return blank
    attributes, slots = state if isinstance(state, tuple) else (state, {})
    vars(blank).update(attributes or {})
    for name, value in slots.items():
        object.__setattr__(blank, name, value)
    return blank


def _with_own_references(original: object, clone: T) -> T:
    vars(clone).update(References(clone, [original]).moved([(original, clone)]))
    return clone


def copy_with(original: T, /, **attributes: object) -> T:
    """A shallow copy of one env or wrapper, with some attributes changed.

    What the original keeps of itself, or of the envs inside it, is the copy's own in the copy.
    """
    if getattr(type(original), "__copy__", None) is CopiesWhole.__copy__:
        changed = _filled(_blank(original), original.__getstate__())  # The rest is done below.
    else:
        changed = copy.copy(original)
    if hasattr(changed, "__dict__"):
        # Our own wrappers keep nothing of the kind, but the functions that they were given may.
        if not is_ours(original):
            _hand_over(original, changed, attributes)
        vars(changed).pop("_derived", None)
        vars(changed)["_copied_from"] = original  # Code compiled for the copy has its settings.
    for name, value in attributes.items():
        object.__setattr__(changed, name, value)  # A wrapper would pass it on to the shared env.
    return changed


def _hand_over(original: PyTree, changed: object, attributes: dict[str, object]) -> None:
    if "sys" in attributes:
        settings.forget_cached_properties(changed)
    if of_interest(vars(original)).keys() <= attributes.keys():
        return  # As for most envs, on each step of a randomized one.
    pairs: list[tuple[object, object]] = [(original, changed)]
    if "env" in attributes:
        old: PyTree = original.env
        pairs.append((old, new := attributes["env"]))
        while is_wrapper(old) and vars(new).get("_copied_from") is old:
            pairs.append((old := vars(old)["env"], new := vars(new)["env"]))
    models = [vars(original)["sys"]] if "sys" in attributes and "sys" in vars(original) else []
    references = References(original, [*models, *(old for old, _ in pairs)])
    for model in models:
        references.refuse_code_with(model)
        settings.retire_aliases(changed, model, attributes["sys"])
    # Not those that the copy has forgotten.
    vars(changed).update({k: x for k, x in references.moved(pairs).items() if k in vars(changed)})


def refuse_wrappers_with_model(env: PyTree) -> None:
    """Raise if a wrapper of `env` keeps code that has the present model built in."""
    described = describe(env)
    model = getattr(described.base, "sys", None)
    for wrapper in itertools.filterfalse(is_ours, described.layers):
        References(wrapper, [model, described.base, *described.layers]).refuse_code_with(model)


def without_old_traces(env: T) -> T:
    """What runs in the place of `env` while it has a traced setting.

    JAX caches traces by function. One that the env keeps would have the last call's tracers in it.
    """
    references = References(env, [getattr(env, "__dict__", {}).get("sys")])
    return copy_with(env) if references.lead_back() or references.jit_the_env() else env


def take_over(original: object, blank: T) -> T:
    """Give `blank` the attributes of `original`, with itself wherever they lead to `original`."""
    vars(blank).update(vars(original))
    return _with_own_references(original, blank)
