"""A policy from the arrays and the header that `Policy.save` wrote."""

import warnings

import jax
import numpy as np

import jumpylite as jp
from jumpylite._core import is_typed_key
from jumpylite._core.leaves import keys_like
from jumpylite._util.types import Json
from jumpylite.rollouts._policies import standard, transforms
from jumpylite.rollouts._policies.actor import Actor
from jumpylite.rollouts._policies.closed_over import Held, holding
from jumpylite.rollouts._policies.policy import (
    CUSTOM,
    Function,
    Policy,
    from_rule,
    held_in,
    stored_kind,
    stored_parts,
)
from jumpylite.rollouts._storage.archive import from_arrays, to_arrays
from jumpylite.rollouts._storage.origin import decoded

_RULES = {
    cls._stored_as: cls for cls in (standard.Uniform, standard.Network, standard.Replay, Actor)
}
_TRANSFORMS: dict[str, type[transforms.Transform]] = {
    cls._stored_as: cls for cls in transforms.BUILT_IN
}


def restore_policy(arrays: dict[str, np.ndarray], content: Json, like: Policy | None) -> Policy:
    """Return the saved policy. `like` supplies the user's own code and container classes."""
    kind, kinds = content["kind"], content["transforms"]
    for name in sorted(({kind} - _RULES.keys() | set(kinds) - _TRANSFORMS.keys()) - {CUSTOM}):
        raise ValueError(f"{name!r} is not a policy or transform of this version of jumpylite.")
    own = from_arrays(arrays, content.get("held"))
    arrays = {name: _narrowed(x) for name, x in arrays.items() if not name.startswith("held/")}
    if like is None:
        if CUSTOM in (kind, *kinds):
            raise ValueError(
                "This policy has a function or transform of your own, and a file holds only its "
                "arrays. Load it with like=, a Policy built the same way."
            )
        parts = from_arrays(arrays, content["layout"])
        own_rule, classes = None, [_TRANSFORMS[name] for name in kinds]
    else:
        given = [stored_kind(x) for x in (like._rule, *like.transforms)]
        if [x == CUSTOM for x in given] != [x == CUSTOM for x in (kind, *kinds)]:
            raise ValueError(
                f"The saved policy is made of {[kind, *kinds]}, but `like` of {given}, where "
                f"{CUSTOM!r} is code of your own. Build `like` as the saved policy was built, and "
                "change it after loading."
            )
        model = stored_parts(like)
        names = list(to_arrays(model)[0])
        if set(names) != set(arrays):
            raise ValueError(
                f"The saved policy has the arrays {sorted(arrays)}, but `like` has {sorted(names)}."
            )
        saved = jax.tree.unflatten(jax.tree.structure(model), [arrays[name] for name in names])
        # A file holds the words of a typed key, and `like` knows its type.
        parts = jax.tree.map(lambda x, y: keys_like(x, y) if is_typed_key(x) else y, model, saved)
        held = held_in(like)
        _compare(held, content.get("checksums", {}))
        own_rule, classes = _own_rule(like, held, own, content), _classes(like, content)
    rule = own_rule or _RULES[kind](**content["config"])
    pairs = zip(classes, parts["transforms"], strict=True)
    parts["transforms"] = tuple(cls._from_saved(fields) for cls, fields in pairs)
    policy = from_rule(rule, made_for=content.get("made_for"), **parts)
    return policy._with_env_options(decoded(dict(content.get("env_options") or {})))


def _narrowed(array: np.ndarray) -> np.ndarray:
    """`array` in the precision of NumPy mode, unless its whole numbers do not fit into that."""
    narrow = jp.to_numpy(array)
    return array if array.dtype.kind in "iu" and not np.array_equal(array, narrow) else narrow


def _classes(like: Policy, content: Json) -> list[type[transforms.Transform]]:
    pairs = zip(content["transforms"], like.transforms, strict=True)
    classes = [_TRANSFORMS.get(kind, type(transform)) for kind, transform in pairs]
    names = [cls.__name__ for cls in classes]
    # A class may only have been renamed, so this is no error.
    if content.get("classes", names) != names:
        _warn(f"The saved policy has the transforms {content['classes']}, and gets {names}.")
    return classes


def _compare(held: Held, saved: dict[str, int]) -> None:
    if differing := [name for name, x in held.checksums().items() if saved.get(name, x) != x]:
        _warn(
            f"The code of `like` can read {differing}, which had other values when the policy was "
            "saved. The file does not hold them, so the loaded policy may act differently. Give "
            "them the values that they had, and keep weights in params: Policy(apply, params)."
        )


def _own_rule(like: Policy, held: Held, own: Json | None, content: Json) -> Function | None:
    """The function of `like`, if it has one, with the values that the saved function held."""
    if not isinstance(like._rule, Function):
        return None
    if own is None:  # The file is from a version that did not look into functions.
        arrays = [name for name, x in (held.own | held.shared).items() if x.ndim]
        if arrays and like.params is None:
            _warn(f"The file holds no weights, so {arrays} keep the values that `like` has.")
        return like._rule
    # A file without `integers` says nothing of them, so those of `like` stand.
    saved = content.get("integers", held.integers) | own
    if unmatched := sorted(saved.keys() ^ (held.own.keys() | held.integers.keys())):
        _warn(
            f"Only one of the saved function and that of `like` closes over {unmatched[:10]}, so "
            "these were not loaded. Build `like` as the saved policy was built, with a number "
            "wherever it had one."
        )
    return Function(holding(like._rule.apply, saved))


def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=7)
