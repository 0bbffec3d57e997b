"""What a rollout needs to know of the wrappers around an env, ours or another library's."""

from __future__ import annotations

import copy
import itertools
import math
import warnings
from typing import Any

import jax
import numpy as np

from jumpylite._core import is_tracer
from jumpylite._states import replace
from jumpylite.protocol import State, Wrapper
from jumpylite.wrappers import AutoResetWrapper, _inner
from jumpylite.wrappers._rebuild import is_wrapper


def layers(env: Any, kind: str = "") -> list[Any]:
    """The wrappers of `env`, outermost first, that have `kind` in the name of a base class."""
    found = []
    while is_wrapper(env):
        if any(kind in cls.__name__ for cls in type(env).__mro__):
            found.append(env)
        env = env.env
    return found


def time_limit(env: Any) -> int | None:
    """The most calls of `env.step` in an episode, if a wrapper sets a limit."""
    limits = [
        math.ceil(layer.episode_length / getattr(layer, "action_repeat", 1))
        for layer in layers(env, "EpisodeWrapper")
        if hasattr(layer, "episode_length")
    ]
    return min(limits, default=None)


def _foreign_auto_resets(env: Any) -> list[Any]:
    # brax's and MuJoCo Playground's wrappers overwrite an episode's last observation.
    return [x for x in layers(env, "AutoReset") if not isinstance(x, AutoResetWrapper)]


def reveal_final_obs(env: Any) -> Any:
    """A view of `env` in which another library's auto-reset leaves `info['final_obs']`."""
    hiding = _foreign_auto_resets(env)
    if not hiding:
        return env
    outer = copy.copy(env)
    outer.env = _FinalObs(env.env) if env is hiding[-1] else reveal_final_obs(env.env)
    return outer


def with_final_obs(env: Any, state: Any) -> Any:
    """Make a state of `env` fit for `reveal_final_obs(env)`."""
    if not _foreign_auto_resets(env):
        return state
    return replace(state, info={"final_obs": state.obs, **state.info})


def warn_of_hidden_changes(env: Any, first: Any) -> None:
    """Warn if the reset state `first` shows a wrapper that changes `obs` and not `final_obs`."""
    final = first.info.get("final_obs")
    if final is None or not outside_auto_reset(env) or any(map(is_tracer, jax.tree.leaves(final))):
        return
    if jax.tree.map(np.shape, final) != jax.tree.map(np.shape, first.obs):
        return  # That is an error, raised when an episode ends.
    if not all(map(np.array_equal, jax.tree.leaves(final), jax.tree.leaves(first.obs))):
        warnings.warn(
            "A wrapper outside the auto-reset changes obs but not info['final_obs'], so each "
            "episode's last observation will lack that change. Change both, or put the wrapper "
            "inside the AutoResetWrapper.",
            stacklevel=3,
        )


def outside_auto_reset(env: Any) -> list[Any]:
    """The wrappers of the user's own that our auto-reset cannot see."""
    outside = itertools.takewhile(lambda x: not isinstance(x, AutoResetWrapper), layers(env))
    ours = len(layers(env, "AutoReset")) > len(_foreign_auto_resets(env))
    return [x for x in outside if ours and not type(x).__module__.startswith("jumpylite.")]


class _FinalObs(Wrapper):
    def step(self, state: State, action: Any) -> State:
        new = _inner.step(self.env, state, action)
        new.info["final_obs"] = new.obs
        return new
