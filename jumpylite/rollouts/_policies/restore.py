"""A policy from the arrays and the header that `Policy.save` wrote."""

import jax
import numpy as np

import jumpylite as jp
from jumpylite._types import Json
from jumpylite.rollouts._policies import standard, transforms
from jumpylite.rollouts._policies.policy import CUSTOM, Policy, from_rule, stored_parts
from jumpylite.rollouts._storage.layout import from_arrays, to_arrays

_RULES = {cls._stored_as: cls for cls in (standard.Uniform, standard.Network, standard.Replay)}
_TRANSFORMS = {cls._stored_as: cls for cls in transforms.BUILT_IN}


def restore_policy(arrays: dict[str, np.ndarray], content: Json, like: Policy | None) -> Policy:
    """Return the saved policy. `like` supplies the code and the container classes."""
    arrays = jp.to_numpy(arrays)
    if like is not None:
        model = stored_parts(like)
        names = list(to_arrays(model)[0])
        if set(names) != set(arrays):
            raise ValueError(
                f"The saved policy has the arrays {sorted(arrays)}, but `like` has {sorted(names)}."
            )
        parts = jax.tree.unflatten(jax.tree.structure(model), [arrays[name] for name in names])
        rule, classes = like._rule, [type(transform) for transform in like.transforms]
    else:
        kind, kinds = content["kind"], content["transforms"]
        if CUSTOM in (kind, *kinds):
            raise ValueError(
                "This policy has a function or transform of your own, and a file holds only its "
                "arrays. Load it with like=, a Policy built the same way."
            )
        for name in sorted(({kind} - _RULES.keys()) | (set(kinds) - _TRANSFORMS.keys())):
            raise ValueError(f"{name!r} is not a policy or transform of this version of jumpylite.")
        parts = from_arrays(arrays, content["layout"])
        rule, classes = _RULES[kind](**content["config"]), [_TRANSFORMS[name] for name in kinds]
    pairs = zip(classes, parts["transforms"], strict=True)
    parts["transforms"] = tuple(transforms.with_fields(cls, fields) for cls, fields in pairs)
    return from_rule(rule, **parts)
