"""How every wrapper calls the env it wraps."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from jumpylite._checks import key_batch_shape
from jumpylite._core import is_jax
from jumpylite._states import as_float, replace, settle, strong

# An EpisodeWrapper sets this info key, for one call, to tell an AutoResetWrapper inside it
# which envs reach the time limit on this step.
LAST_STEP = "_last_step"


def reset(env: Any, rng: Any) -> Any:
    """Reset `env`. The result has arrays of the key's backend, and float `reward` and `done`."""
    key_batch_shape(rng)
    state = env.reset(rng)
    return settle(replace(state, reward=as_float(state.reward), done=as_float(state.done)), rng)


def step(env: Any, state: Any, action: Any, **changes: Any) -> Any:
    """Step `env` on a copy of `state`, with `changes`, and keep the keys that outer code added.

    The result has dicts of its own, which the wrapper may fill in.
    """
    info = changes.pop("info", state.info)
    # brax's envs update these dicts in place.
    copies = {"obs": _copy(state.obs), "metrics": _copy(state.metrics), "info": _copy(info)}
    new = env.step(replace(state, **copies, **changes), action)
    new = replace(
        new,
        reward=as_float(new.reward),
        done=as_float(new.done),
        metrics={**state.metrics, **new.metrics},
        info={**info, **new.info},
    )
    return strong(new) if is_jax(state.done) else new


def _copy(node: Any) -> Any:
    if isinstance(node, list):
        return [_copy(value) for value in node]
    if not isinstance(node, dict):
        return node
    node = node.copy()
    for key, value in node.items():
        if isinstance(value, (dict, list)):
            node[key] = _copy(value)
    return node


def refuse_taken(wrapper: Any, names: Iterable[str], taken: Any, field: str = "info") -> None:
    """Raise if the env already uses one of the keys that `wrapper` is about to write."""
    for name in names:
        if name in taken:
            raise ValueError(
                f"{type(wrapper).__name__} needs the key {name!r}, but the env already has "
                f"{field}[{name!r}]. Rename the env's key. If the env has this wrapper already, as "
                "one from envs.create may, wrap the bare env from envs.get_environment instead."
            )
