"""Starting the next episode on the step that ends one."""

from collections.abc import Iterable

import numpy as np

import jumpylite as jp
from jumpylite._core import is_tracer
from jumpylite._core.leaves import maybe_any, select, settle
from jumpylite._env import info_keys, ownership, stack
from jumpylite._env.description import Declaration, Keep, declaration, describe, layers
from jumpylite._env.restarts import kept_keys, next_episode_key, reset_after, restart
from jumpylite._env.states import replace, require, with_info, with_rows, without_info
from jumpylite._util.checks import key_batch_shape, one_of
from jumpylite._util.types import Array, EnvLike, Key, PyTree
from jumpylite._xla import noise
from jumpylite.protocol import State
from jumpylite.wrappers import _episode
from jumpylite.wrappers._vmap import VmapWrapper

_COUNTS = frozenset(info_keys.COUNTS)


class AutoResetWrapper(stack.Layer):
    """Start a new episode on the step that ends one.

    On that step `obs`, the physics and the env's own `info` belong to the new episode, while
    `reward`, `done`, `metrics` and the counts of `EpisodeWrapper` describe the one that ended.
    `info['final_obs']` is always the observation that the step led to, before any reset.
    An env's `info['time_out']`, for the `bootstrap_on_timeout` of brax's trainers, describes the
    episode that ended too, and is cleared before the next one's first step.

    On a CPU a large batch resets only the envs that ended, with the same results to rounding,
    unless a `jit`, `scan` or other `vmap` lies between the batch and this wrapper. All are reset
    under a gradient, if a reset changes fewer than 32 numbers, or if it calls anything but our
    physics and ordinary operations on arrays and default keys, so a callback sees the whole batch.

    Args:
        env: a single or batched env.
        mode: `'fresh'` draws each start anew, and `info['reset_key']` is the key that started the
            current episode. `'first'` replays the first start, as brax does.
        keep: keys of the env's `info` that carry over from one episode to the next, or True for
            all of them, as in brax.
    """

    wrapper_role = "auto_reset"

    def __init__(self, env: EnvLike, mode: str = "fresh", keep: bool | Iterable[str] = ()) -> None:
        super().__init__(env)
        one_of("mode", mode, ("fresh", "first"))
        if mode == "first" and any(declaration(x).lasting for x in layers(env)):
            raise ValueError(
                "mode='first' would put the running statistics back to their first values after "
                "each episode. Put the wrappers that normalize outside this AutoResetWrapper."
            )
        if mode == "first" and (names := describe(env).lasting_info):
            raise ValueError(
                f"mode='first' never resets the env again, so it could not read {sorted(names)} "
                "from the last episode. Use mode='fresh'."
            )
        self._declaration = Declaration(
            "auto_reset", info_keys.AUTO_RESET, fresh=mode == "fresh", keep=_checked(keep)
        )

    def reset(self, rng: Key) -> State:
        """Start the first episode, exactly as `env.reset(rng)` does."""
        state, keep = self._reset_beneath(rng), self._declaration.keep
        ownership.refuse_hidden(self.env, state, info_keys.COUNTS, "a time limit", "time_limit")
        undeclared = ownership.undeclared_keys(self.env, state, rng)
        ownership.refuse_undeclared(undeclared - kept_keys(self.env, keep, state))
        added = {"final_obs": state.obs}
        if not self._declaration.fresh:
            added["first_state"] = self._new_part(state)
        elif key_batch_shape(rng) or not self._splits_the_key():
            added["reset_key"] = noise.spare(rng)
        else:
            added["reset_key"] = noise.split(noise.spare(rng), len(state.done))
        return with_info(state, settle(added, rng))

    def _splits_the_key(self) -> bool:
        """Whether the batch beneath makes a key for each env from one, and takes those too."""
        batches = describe(self.env).batches
        return any(isinstance(x, VmapWrapper) and x.batch_size for x in batches[:1])

    def step(self, state: State, action: Array) -> State:
        """Step, and restart the envs that finish."""
        require(state, "final_obs")
        key: PyTree = state.info["reset_key"] if self._declaration.fresh else None
        # A batched env may take one key for all its members. A vmap inside must not see that key.
        shared = key is not None and state.done.ndim and key_batch_shape(key) != state.done.shape
        if not shared and (batch := self._inside_the_batch(state)) is not None:
            return batch.step(state, action)
        going_on = self._going_on(state)
        if shared:
            going_on = without_info(going_on, {"reset_key"})

        new = stack.stepper(self.env)(going_on, action)
        new.info["final_obs"] = new.obs
        ended = _episode.ends(state, new)
        new = restart(ended, lambda: self._restarted(new, key, not shared), new)
        if shared:
            new.info["reset_key"] = select(ended.any(), next_episode_key(key), key)
        return new

    def _inside_the_batch(self, state: State) -> EnvLike | None:
        """A like stack in which compiled code can reset the envs one by one, if there is one."""
        if not (self._declaration.fresh and is_tracer(state.done) and state.done.ndim == 1):
            return None
        all_have_rows = len(with_rows(state.info, len(state.done))) == len(state.info)
        return stack.with_batch_outside(self) if all_have_rows else None

    def _going_on(self, state: State) -> State:
        """`state` without its report that an episode ended on the last step."""
        info, keep = state.info, self._declaration.keep
        # A wrapper outside may have cleared `done`, but the episode has been restarted.
        counted = info["episode_done"] if info.keys() >= _COUNTS else None
        if not maybe_any(state.done) and (counted is None or not maybe_any(counted)):
            return state
        done = state.done if counted is None else jp.maximum(state.done, counted)
        # A time limit outside shows only by its counts. `reset` has refused an env with all four.
        if "steps" in info and (counted is not None or describe(self.env).time_limits):
            steps = jp.where(done != 0, jp.zeros_like(info["steps"]), info["steps"])
            counts = {"steps": steps, "episode_done": done}
            info = {name: counts.get(name, x) for name, x in info.items()}
        if "time_out" in info and keep is not True and "time_out" not in keep:
            cleared = jp.zeros_like(info["time_out"])
            info = {**info, "time_out": select(done != 0, cleared, info["time_out"])}
        return replace(state, done=jp.zeros_like(state.done), info=info)

    def _restarted(self, state: State, key: Key | None, own_keys: bool) -> State:
        """`state` with a new episode in every env. Unless they have `own_keys`, they share one."""
        if key is None:
            return self._started(state, None)
        key = next_episode_key(key)
        own = {"reset_key": noise.spare(key)} if own_keys else {}
        return with_info(self._started(state, key), own)

    def _started(self, state: State, key: Key | None) -> State:
        """`state` with the start that `key` draws, or else with the stored one."""
        if key is None:
            start = state.info["first_state"]
        else:
            start = self._new_part(reset_after(self.env, state, key))
        info = {**state.info, **start.info}
        return replace(
            start, reward=state.reward, done=state.done, metrics=state.metrics, info=info
        )

    def _new_part(self, start: State) -> State:
        """The part of a reset state that replaces a finished episode's."""
        reports = describe(self.env).owners.keys() & info_keys.REPORTS
        kept = kept_keys(self.env, self._declaration.keep, start)
        shared = ownership.shared_keys(self.env, start)
        start = without_info(start, {*info_keys.ENDINGS, *reports, *kept, *shared})
        return replace(start, reward=None, done=None, metrics=None)


def _checked(keep: bool | Iterable[str]) -> Keep:
    if isinstance(keep, (bool, np.bool_)):
        return True if keep else frozenset()
    names = list(keep) if isinstance(keep, Iterable) and not isinstance(keep, str) else [keep]
    if not all(isinstance(name, str) for name in names):
        raise TypeError(
            f"keep takes keys of the env's info, such as ['level'], or True for all; got {keep!r}."
        )
    return frozenset(map(str, names))
