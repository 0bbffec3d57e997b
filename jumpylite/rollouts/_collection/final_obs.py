"""An episode's last observation, which an auto-reset replaces with the next one's first."""

import itertools
import warnings

import jax
import numpy as np

from jumpylite._core import is_tracer
from jumpylite._core.leaves import maybe_any, select
from jumpylite._env import stack
from jumpylite._env.states import replace
from jumpylite._util.types import Array, EnvLike, PyTree
from jumpylite.protocol import State, Wrapper
from jumpylite.rollouts._collection import full_reset
from jumpylite.wrappers import AutoResetWrapper


def next_obs(state: State, done: Array) -> PyTree:
    """The observation that a step led to, before any reset."""
    final = state.info.get("final_obs", state.obs)
    if final is state.obs or not maybe_any(done):
        return state.obs
    if jax.tree.map(np.shape, final) != jax.tree.map(np.shape, state.obs):
        raise ValueError(
            "info['final_obs'] and obs differ in shape. A wrapper that changes observations must "
            "change both, or go inside the AutoResetWrapper."
        )
    return select(done, final, state.obs)


def revealing(env: EnvLike) -> EnvLike:
    """A view of `env` in which another library's auto-reset leaves `info['final_obs']` too."""
    if (hiding := _foreign_auto_reset(env)) is None:
        return env
    return full_reset.shielded(with_inside(env, hiding, _FinalObs(hiding.env)))


def with_inside(env: EnvLike, layer: Wrapper, inner: EnvLike) -> EnvLike:
    """A view of `env` in which its wrapper `layer` holds `inner`."""
    changed = stack.copy_with(layer, env=inner)
    return stack.rebuild(env, lambda x: changed if x is layer else x)


def revealed(env: EnvLike, state: State) -> State:
    """Make a state of `env` fit for `revealing(env)`."""
    if _foreign_auto_reset(env) is None:
        return state
    return replace(state, info={"final_obs": state.obs, **state.info})


def _foreign_auto_reset(env: EnvLike) -> Wrapper | None:
    """The auto-reset that is the first to see an episode's end, unless it is ours."""
    found = stack.find(env, "auto_reset")
    return found[-1] if found and not isinstance(found[-1], AutoResetWrapper) else None


class _FinalObs(stack.Layer):
    def step(self, state: State, action: Array) -> State:
        new = stack.stepper(self.env)(state, action)
        new.info["final_obs"] = new.obs
        return new


def has_unseen_wrappers(env: EnvLike) -> bool:
    """Whether our auto-reset has a wrapper of the user's outside it, where it cannot see."""
    layers = list(stack.layers(env))
    outside = list(itertools.takewhile(lambda x: not isinstance(x, AutoResetWrapper), layers))
    return len(outside) < len(layers) and not all(map(stack.is_ours, outside))


def warn_of_hidden_changes(env: EnvLike, first: State) -> None:
    """Warn if the reset state `first` shows a wrapper that changes `obs` and not `final_obs`."""
    final = first.info.get("final_obs", first.obs)
    if not has_unseen_wrappers(env) or any(map(is_tracer, jax.tree.leaves(final))):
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
