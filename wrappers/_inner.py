"""How every wrapper calls the env it wraps."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from jumpylite._checks import key_batch_shape
from jumpylite._states import as_float, call_step, is_tidy, replace, settle

# An EpisodeWrapper sets this info key, for one call, to tell the wrappers inside it
# which envs reach the time limit on this step.
LAST_STEP = "_last_step"


def reset(env: Any, rng: Any) -> Any:
    """Reset `env`. The result has arrays of the key's backend, and float `reward` and `done`."""
    key_batch_shape(rng)
    state = env.reset(rng)
    if is_tidy(env.reset):
        return state
    return settle(replace(state, reward=as_float(state.reward), done=as_float(state.done)), rng)


def step(env: Any, state: Any, action: Any, **changes: Any) -> Any:
    """Step `env` from `state` with `changes`. The wrapper may fill in the result's dicts."""
    return call_step(env.step, replace(state, **changes) if changes else state, action)


def refuse_taken(wrapper: Any, names: Iterable[str], taken: Any, field: str = "info") -> None:
    """Raise if the env already uses one of the keys that `wrapper` is about to write."""
    for name in names:
        if name in taken:
            raise ValueError(
                f"{type(wrapper).__name__} needs the key {name!r}, but the env already has "
                f"{field}[{name!r}]. Rename the env's key. If the env has this wrapper already, as "
                "one from envs.create may, wrap the bare env from envs.get_environment instead."
            )
