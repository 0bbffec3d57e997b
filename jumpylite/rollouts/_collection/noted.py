"""What a step has made and its auto-reset then replaces, noted in `info` from beneath that.

`final_obs` is the episode's last observation, `BEFORE_RESET` has the other values for `find_first`
to see, and `START_KEY` is the key that an auto-reset gave its env.
"""

import numpy as np

from jumpylite import physics
from jumpylite._core.leaves import maybe_any, select
from jumpylite._env import info_keys, stack
from jumpylite._env.copies import copy_with
from jumpylite._env.description import Declaration, declaration, describe
from jumpylite._env.ownership import shared_keys
from jumpylite._env.states import replace, with_info, without_info
from jumpylite._util.types import Array, Arrays, EnvLike, Key, PyTree
from jumpylite.protocol import State
from jumpylite.rollouts._collection import faults, outer

_PACKED = "jumpylite/packed_info"


def noting(env: EnvLike) -> EnvLike:
    """A view of `env` in which any auto-reset leaves `info['final_obs']`, as ours does."""
    if _hides_final_obs(env):
        env = watching(env)
    for layer in describe(env).auto_resets[::-1]:
        if declaration(layer).replaces_info:
            shielded = _Outside(copy_with(layer, env=_Inside(layer.env)))
            return stack.swapped(env, layer, shielded)
    return env


def noted(env: EnvLike, state: State) -> State:
    """Make a state of `env` fit for `noting(env)`."""
    if "final_obs" in state.info:
        final = state.info["final_obs"]
        stale = bool(outer.unseen_wrappers(env)) and not outer.same_shapes(final, state.obs)
    else:
        stale = _hides_final_obs(env)
    return with_info(state, {"final_obs": state.obs}) if stale else state


def plain(env: EnvLike, state: State) -> State:
    """Make a state of the rollouts one that `env` itself can step."""
    strict = any(declaration(x).replaces_info for x in describe(env).auto_resets)
    return without_info(state, info_keys.NOTED) if strict else state


def _hides_final_obs(env: EnvLike) -> bool:
    """Whether the auto-reset that is the first to see an episode's end does not write it."""
    found = describe(env).auto_resets
    return bool(found) and "final_obs" not in declaration(found[-1]).keys


def last_obs(state: State, done: Array) -> PyTree:
    """The observation that a step of an env with an auto-reset led to, before any reset."""
    final = state.info.get("final_obs", state.obs)
    if final is state.obs or not maybe_any(done):
        return state.obs
    return select(done, final, state.obs)


def watching(env: EnvLike) -> EnvLike:
    """A view of `env` that notes `final_obs`, and `BEFORE_RESET` if a state has that."""
    found = describe(env).auto_resets
    return stack.with_inside(env, found[-1], _Watch(found[-1].env)) if found else env


def watched(env: EnvLike, state: State) -> State:
    """The first `state` of `env`, with the values to keep in `info[BEFORE_RESET]`."""
    described, batch = describe(env), np.shape(state.done)
    if not described.auto_resets:
        return state
    # The last observation is in `final_obs`, and the counts and stored starts are seen anyway.
    counting = *described.time_limits, *described.auto_resets
    seen = {name for x in counting for name in declaration(x).keys}
    seen |= {*shared_keys(env, state), *faults.totals(env)}
    values = {
        name: x
        for name, x in _fields(replace(without_info(state, seen), obs=None)).items()
        if faults.is_from_reset(name) and x.shape[: len(batch)] == batch
    }
    return with_info(state, {info_keys.BEFORE_RESET: values}) if values else state


def unwatched(state: State) -> State:
    """Undo `watched`."""
    return without_info(state, {info_keys.BEFORE_RESET})


class _Watch(stack.Layer):
    def step(self, state: State, action: Array) -> State:
        old = state.info.get(info_keys.BEFORE_RESET)
        new = stack.stepper(self.env)(unwatched(state) if old else state, action)
        if old:
            # A wrapper further out may have added a value, or have given it another form.
            made = {k: x for k, x in _fields(new).items() if k in old and _alike(x, old[k])}
            new.info[info_keys.BEFORE_RESET] = old | made
        new.info["final_obs"] = new.obs
        return new


def _alike(x: Array, y: Array) -> bool:
    return (x.shape, x.dtype) == (y.shape, y.dtype)


def _fields(state: State) -> Arrays:
    # Our physics holds no NaN: it sets `info['diverged']`, which outlives the reset.
    return faults.fields(state, is_leaf=lambda x: isinstance(x, physics.State))


class _Outside(stack.Layer):
    """With `_Inside`, takes the notes and the endings past an auto-reset that `replaces_info`.

    That leaves `metrics` alone, so they go there while it runs.
    """

    def step(self, state: State, action: Array) -> State:
        return _unpacked(stack.stepper(self.env)(_packed(state), action))


class _Inside(stack.Layer):
    def step(self, state: State, action: Array) -> State:
        return _packed(stack.stepper(self.env)(_unpacked(state), action))


def _packed(state: State) -> State:
    names = *info_keys.NOTED, "truncation", "diverged"
    packed = {name: state.info[name] for name in names if name in state.info}
    return replace(without_info(state, info_keys.NOTED), metrics={**state.metrics, _PACKED: packed})


def _unpacked(state: State) -> State:
    metrics = dict(state.metrics)
    info = {**state.info, **metrics.pop(_PACKED)}
    return replace(state, metrics=metrics, info=info)


def keyed(env: EnvLike) -> EnvLike:
    """A view of `env` that notes `START_KEY`, if its outermost auto-reset `splits_keys`."""
    for layer in describe(env).auto_resets[:1]:
        if declaration(layer).splits_keys:
            return stack.with_inside(env, layer, _Keyed(layer.env))
    return env


class _Keyed(stack.Layer):
    _declaration = Declaration(keys=(info_keys.START_KEY,))

    def reset(self, rng: Key) -> State:
        return with_info(stack.reset(self.env, rng), {info_keys.START_KEY: rng})
