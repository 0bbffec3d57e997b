"""Policies as named arrays and metadata that JSON can hold, so that they save without pickle."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

import jumpylite as jp
from jumpylite.rollouts import _flat
from jumpylite.rollouts._policies import standard as _policies
from jumpylite.rollouts._policies import transforms as _transforms
from jumpylite.rollouts._policies.policy import FIELDS, Policy, from_rule

# These names are written to files.
_RULES = {"random": _policies.Uniform, "mlp": _policies.Network, "replay": _policies.Replay}
_TRANSFORMS = {
    "normalize_obs": _transforms.NormalizeObs,
    "clip_obs": _transforms.ClipObs,
    "clip_action": _transforms.ClipAction,
    "rescale_action": _transforms.RescaleAction,
}
_KINDS = {cls: kind for kind, cls in (_RULES | _TRANSFORMS).items()}
_CUSTOM = "custom"


def policy_to_arrays(policy: Policy) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """Return `(arrays, metadata)`. A user's function or transform has the kind `'custom'`."""
    arrays, layout = _flat.to_arrays(_parts(policy))
    rule: Any = policy._rule
    return arrays, {
        "kind": _KINDS.get(type(rule), _CUSTOM),
        "config": dataclasses.asdict(rule) if type(rule) in _KINDS else {},
        "transforms": [_KINDS.get(type(transform), _CUSTOM) for transform in policy.transforms],
        "layout": layout,
    }


def policy_from_arrays(
    arrays: Mapping[str, Any], metadata: Mapping[str, Any], like: Policy | None = None
) -> Policy:
    """The inverse of `policy_to_arrays`. `like` supplies the code and the container classes."""
    arrays = jp.to_numpy(dict(arrays))
    if like is not None:
        names = list(_flat.to_arrays(_parts(like))[0])
        if set(names) != set(arrays):
            raise ValueError(
                f"The saved policy has the arrays {sorted(arrays)}, but `like` has {sorted(names)}."
            )
        parts = jax.tree.unflatten(jax.tree.structure(_parts(like)), [arrays[n] for n in names])
        return _assemble(like._rule, parts, [type(transform) for transform in like.transforms])
    kind, transforms = metadata["kind"], metadata["transforms"]
    if _CUSTOM in (kind, *transforms):
        raise ValueError(
            "This policy has a function or transform of your own, and a file holds only its "
            "arrays. Load it with like=, a Policy built the same way."
        )
    for unknown in sorted(({kind} - _RULES.keys()) | (set(transforms) - _TRANSFORMS.keys())):
        raise ValueError(f"{unknown!r} is not a policy or transform of this version of jumpylite.")
    parts = _flat.from_arrays(arrays, metadata["layout"])
    return _assemble(_RULES[kind](**metadata["config"]), parts, [*map(_TRANSFORMS.get, transforms)])


def _parts(policy: Policy) -> dict[str, Any]:
    parts = {name: getattr(policy, name) for name in FIELDS}
    return parts | {"transforms": [vars(transform) for transform in policy.transforms]}


def _assemble(rule: Any, parts: dict[str, Any], classes: list[Any]) -> Policy:
    pairs = zip(classes, parts["transforms"], strict=True)
    transforms = tuple(_transforms.with_fields(cls, fields) for cls, fields in pairs)
    return from_rule(rule, **(parts | {"transforms": transforms}))
