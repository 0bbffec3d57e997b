"""Wrappers of the user's outside an auto-reset, which act on a step after that has.

On a step that ends an episode they see the next one's start. So that step is taken again with the
reset held back, for its reward and metrics. For its last observation it is taken once more, with
`done` hidden too, because out there `done` means that the observation is a new episode's. An end
that only they have made is followed by a reset of the whole stack.

To move the auto-reset outermost would be simpler, but would wipe what such a wrapper keeps from one
episode to the next, such as running statistics or the last return.
"""

from typing import Any

import jax
import numpy as np

import jumpylite as jp
from jumpylite import wrappers
from jumpylite._core import is_tracer
from jumpylite._core.leaves import maybe_any, select
from jumpylite._env import info_keys, ownership, stack
from jumpylite._env.copies import copy_with
from jumpylite._env.description import PLAYGROUND_KEY, declaration, describe, is_known, is_ours
from jumpylite._env.restarts import next_episode_key, restart
from jumpylite._env.states import endings, info_of, replace, with_info, without_info
from jumpylite._util.checks import key_batch_shape
from jumpylite._util.types import Array, Arrays, EnvLike, Key, PyTree, Shape
from jumpylite._xla.noise import spare
from jumpylite.protocol import State

# Within a step: the `done` that the auto-reset saw, and the `final_obs` that a wrapper was given.
_SEEN, _GIVEN = "jumpylite/seen_done", "jumpylite/given_obs"


def unseen_wrappers(env: EnvLike) -> list[Any]:
    """Those outside the auto-reset that may do what it cannot see, outermost first."""
    described = describe(env)
    outside = described.outside(described.auto_resets[0]) if described.auto_resets else ()
    limits = [id(x) for x in described.time_limits if not is_ours(x)]
    return [x for x in outside if not is_known(x) or id(x) in limits]


def mended(env: EnvLike) -> EnvLike:
    """A view of `env` whose step reports an end as these wrappers would without the reset."""
    found = unseen_wrappers(env)
    return stack.swapped(env, found[0], _Repeated(found[0])) if found else env


def restarted(env: EnvLike, state: State, first_key: Key) -> tuple[State, Arrays]:
    """After a step of `mended(env)`, start the episodes that the auto-reset has missed.

    Also returns, for each key of `info` that stands in the way of that, where one was due.
    """
    if _SEEN not in state.info:
        return state, {}
    missed = (state.done != 0) & (state.info[_SEEN] == 0)
    if "time_limit_outside" in state.info:  # The auto-reset has foreseen that.
        missed &= ~endings(state)[1]
    state = without_info(state, {_SEEN})
    if not maybe_any(missed):
        return state, {}
    drawn = state.info.get("reset_key")
    if drawn is None and declaration(describe(env).auto_resets[0]).fresh:
        drawn = state.info[PLAYGROUND_KEY]

    def restarting() -> tuple[EnvLike, Key]:
        key = spare(first_key) if drawn is None else next_episode_key(drawn)
        return _with_fitting_keys(env, key, first_key, np.shape(missed))

    view, key = restarting()
    undeclared = ownership.undeclared_keys(view, state, key) - set(info_keys.NOTED)
    if not is_tracer(missed) and missed.any():
        ownership.refuse_undeclared(undeclared)

    def start() -> State:
        view, key = restarting()  # Again, so that compiled code draws keys only when it needs them.
        fresh = wrappers.AutoResetWrapper(view)._started(state, key)
        return with_info(fresh, info_of(state, {"final_obs", *undeclared}))

    new = restart(missed, start, state)
    if drawn is not None and "reset_key" in ownership.shared_keys(env, state):
        new = with_info(new, {"reset_key": select(missed.any(), next_episode_key(drawn), drawn)})
    return new, dict.fromkeys(undeclared, missed)


def _with_fitting_keys(env: EnvLike, key: Key, first_key: Key, batch: Shape) -> tuple[EnvLike, Key]:
    """A view of `env`, and the key on which its `reset` starts the episodes of `key`.

    Where the rollout has one key, a wrapper of the user's may take no more, and the batch no fewer.
    """
    described = describe(env)
    if key_batch_shape(first_key) or not described.batches:
        return env, key
    outermost = described.batches[0]
    if not key_batch_shape(key):
        if not is_known(outermost) or getattr(outermost, "batch_size", None):
            return env, key
        key = jp.random.split(key, batch)
    seeing_all = *described.outside(outermost), outermost
    users = [x for x in unseen_wrappers(env) if any(x is y for y in seeing_all)]
    if not users:
        return env, key
    if users[-1] is not outermost:
        env = stack.with_inside(env, users[-1], _FromKeys(users[-1].env, key))
    # From all the keys, so that it is a new one whichever env has started again.
    return env, jp.random.fold_in(spare(first_key), raw_words(key).sum(dtype=np.uint32))


class _FromKeys(stack.Layer):
    """Resets a batch from these keys, whatever key it is given."""

    def __init__(self, env: EnvLike, keys: Key) -> None:
        super().__init__(env)
        self._keys = keys

    def reset(self, rng: Key) -> State:
        return stack.reset(self.env, spare(self._keys))


def _without_the_reset(env: EnvLike, hides_done: bool) -> Any:
    changing, auto_reset = unseen_wrappers(env), describe(env).auto_resets[0]
    held: Any = _Held(auto_reset)
    for layer in describe(env).outside(auto_reset)[::-1]:
        if any(layer is x for x in changing):
            held = copy_with(layer, env=_Given(held, hides_done))
            held = _Shown(held) if hides_done else _Changed(held)
        else:
            held = copy_with(layer, env=held)
    return held


class _Repeated(stack.Layer):
    """Takes what describes an ended episode from further steps, which `_Held` does not reset."""

    def __init__(self, env: EnvLike) -> None:
        super().__init__(env)
        self._steps = [_without_the_reset(env, hides_done).step for hides_done in (False, True)]

    def step(self, state: State, action: Array) -> State:
        state = without_info(state, {_SEEN})
        new = stack.stepper(self.env)(state, action)
        # A time limit further out has yet to say whether this step ends the episode.
        ended = (new.done != 0) | ("time_limit_outside" in new.info)
        new = with_info(new, {"final_obs": new.obs, _SEEN: new.done})
        if not maybe_any(ended):
            return new
        # In no branch, so that XLA can compute the physics of all three steps once.
        state = with_info(state, {_SEEN: jp.ones_like(state.done)})
        held, unended = (step(state, action) for step in self._steps)
        last, reward, metrics = select(
            ended,
            (unended.info["final_obs"], held.reward, held.metrics),
            (new.obs, new.reward, new.metrics),
        )
        new = with_info(new, {"final_obs": last, _SEEN: held.info[_SEEN]})
        return replace(new, reward=reward, metrics=metrics)


class _Held(stack.Layer):
    """Steps the env of an auto-reset as that would, and starts no episode."""

    def step(self, state: State, action: Array) -> State:
        inner, declared = self.env.env, declaration(self.env)
        going_on = wrappers.AutoResetWrapper(inner, keep=declared.keep)._going_on(state)
        new = stack.stepper(inner)(without_info(going_on, {_SEEN, _GIVEN, "reset_key"}), action)
        last = new.obs
        if not is_known(self.env):  # The user's may do more than start episodes.
            own = stack.stepper(self.env)(without_info(state, {_SEEN, _GIVEN}), action)
            new = replace(new, reward=own.reward, done=own.done, metrics=own.metrics)
            last = own.info.get("final_obs", last)
        info = {**state.info, **new.info, "final_obs": last, _SEEN: new.done}
        return replace(new, obs=last, info=info)


class _Given(stack.Layer):
    """Hands a wrapper the last observation as `obs`, and notes it for `_Changed`."""

    def __init__(self, env: EnvLike, hides_done: bool) -> None:
        super().__init__(env)
        self._hides_done = hides_done

    def step(self, state: State, action: Array) -> State:
        new = stack.stepper(self.env)(state, action)
        obs, given = jax.tree.map(lambda x: x, (new.info["final_obs"],) * 2)
        done = jp.zeros_like(new.done) if self._hides_done else new.done
        return replace(with_info(new, {_GIVEN: given}), obs=obs, done=done)


class _Shown(stack.Layer):
    """Makes a wrapper's `obs` the `final_obs`, which it may not see to while `done` is hidden."""

    def step(self, state: State, action: Array) -> State:
        new = stack.stepper(self.env)(with_info(state, {_GIVEN: state.info["final_obs"]}), action)
        return with_info(new, {"final_obs": new.obs})


class _Changed(stack.Layer):
    """Makes a wrapper's `obs` the `final_obs`, unless the wrapper has seen to that key itself."""

    def step(self, state: State, action: Array) -> State:
        new = stack.stepper(self.env)(with_info(state, {_GIVEN: state.info["final_obs"]}), action)
        final, given = new.info["final_obs"], new.info[_GIVEN]
        if not same_shapes(final, new.obs):
            final = new.obs
        elif same_shapes(final, given):
            untouched = jp.ones_like(new.done, bool)
            for x, y in zip(jax.tree.leaves(final), jax.tree.leaves(given), strict=True):
                same = (x == y) | (jp.isnan(x) & jp.isnan(y))
                untouched = untouched & same.reshape(*untouched.shape, -1).all(-1)
            final = select(untouched, new.obs, final)
        return with_info(new, {"final_obs": final})


def same_shapes(x: PyTree, y: PyTree) -> bool:
    """Whether two observations have the same entries, shapes and dtypes."""
    forms = jax.tree.map(lambda leaf: (np.shape(leaf), leaf.dtype), (x, y))
    return bool(forms[0] == forms[1])


def raw_words(key: Key) -> Array:
    """The uint32 words of raw or typed keys."""
    return key if key.dtype == np.uint32 else jax.random.key_data(key)
