"""What a rollout needs to know of the wrappers around an env, ours or another library's."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from typing import Any

from jumpylite._states import replace
from jumpylite.protocol import State, Wrapper
from jumpylite.wrappers import AutoResetWrapper, _inner


def layers(env: Any) -> Iterator[Any]:
    """The env and everything that it wraps, outermost first."""
    while env is not None:
        yield env
        env = getattr(env, "__dict__", {}).get("env")


def _hides_final_obs(layer: Any) -> bool:
    # brax's and MuJoCo Playground's wrappers overwrite an episode's last observation.
    if isinstance(layer, AutoResetWrapper) or "env" not in getattr(layer, "__dict__", ()):
        return False
    return any("AutoReset" in cls.__name__ for cls in type(layer).__mro__)


def reveal_final_obs(env: Any) -> Any:
    """A view of `env` in which another library's auto-reset leaves `info['final_obs']`."""
    if not any(map(_hides_final_obs, layers(env))):
        return env
    outer = copy.copy(env)
    outer.env = _FinalObs(env.env) if _hides_final_obs(env) else reveal_final_obs(env.env)
    return outer


def with_final_obs(env: Any, state: Any) -> Any:
    """Make a state of `env` fit for `reveal_final_obs(env)`."""
    if not any(map(_hides_final_obs, layers(env))):
        return state
    return replace(state, info={"final_obs": state.obs, **state.info})


class _FinalObs(Wrapper):
    def step(self, state: State, action: Any) -> State:
        new = _inner.step(self.env, state, action)
        new.info["final_obs"] = new.obs
        return new
