"""Starting the next episode on the step that ends one."""

from collections.abc import Iterable

import jumpylite as jp
from jumpylite._core.leaves import maybe_any, select, settle
from jumpylite._env import kept_keys, stack
from jumpylite._env.carry_over import lasting_keys, reset_after
from jumpylite._env.restarts import next_episode_key, restart
from jumpylite._env.states import replace, without_info
from jumpylite._util.checks import key_batch_shape
from jumpylite._util.types import Array, EnvLike, Key, PyTree
from jumpylite._xla import noise
from jumpylite.protocol import State
from jumpylite.wrappers import _episode

# Info that reports on the step just taken, and so outlives the reset.
_REPORTS = ("truncation", "time_out", "diverged", "eval_metrics", "eval_diverged", "last_metrics")


class AutoResetWrapper(kept_keys.Keeping, stack.Layer):
    """Start a new episode on the step that ends one.

    On that step `obs`, the physics and the env's own `info` belong to the new episode, while
    `reward`, `done`, `metrics` and the counts of `EpisodeWrapper` describe the one that ended.
    `info['final_obs']` is always the observation that the step led to, before any reset.

    Args:
        env: a single or batched env.
        mode: `'fresh'` draws each start anew, and `info['reset_key']` is the key that started the
            current episode. `'first'` replays the first start, as brax does.
        keep: keys of the env's `info` that carry over from one episode to the next, or True for
            all of them, as in brax.
    """

    wrapper_role = "auto_reset"
    _own_keys = ("final_obs", "reset_key", "first_state")

    def __init__(self, env: EnvLike, mode: str = "fresh", keep: bool | Iterable[str] = ()) -> None:
        super().__init__(env)
        if mode not in ("fresh", "first"):
            raise ValueError(f"mode must be 'fresh' or 'first', got {mode!r}.")
        self._replays = mode == "first"
        if self._replays and lasting_keys(env):
            raise ValueError(
                "mode='first' would put the running statistics back to their first values after "
                "each episode. Put the wrappers that normalize outside this AutoResetWrapper."
            )
        self._keep = kept_keys.checked(keep)

    def reset(self, rng: Key) -> State:
        """Start the first episode, exactly as `env.reset(rng)` does."""
        state = stack.reset(self.env, rng)
        self._claim(self._own_keys, state.info, "info")
        state = self._taking_over(state)
        added = {"final_obs": state.obs}
        if self._replays:
            added["first_state"] = self._new_part(state)
        elif key_batch_shape(rng) or not getattr(self.env, "_splits_key", False):
            added["reset_key"] = noise.spare(rng)
        else:
            added["reset_key"] = noise.split(noise.spare(rng), len(state.done))
        return replace(state, info={**state.info, **settle(added, rng)})

    def step(self, state: State, action: Array) -> State:
        """Step, and restart the envs that finish."""
        self._require(state, "final_obs")
        key: PyTree = None if self._replays else state.info["reset_key"]
        # A batched env may take one key for all its members. A vmap inside must not see that key.
        shared = key is not None and state.done.ndim and key_batch_shape(key) != state.done.shape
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

    def _going_on(self, state: State) -> State:
        """`state` without its report that an episode ended on the last step."""
        if not maybe_any(state.done):
            return state
        info = state.info
        if stack.counts_steps(self.env, state):
            steps = jp.where(state.done != 0, jp.zeros_like(info["steps"]), info["steps"])
            info = {**info, "steps": steps, "episode_done": state.done}
        if "time_out" in info and self._keep is not True and "time_out" not in self._keep:
            cleared = jp.zeros_like(info["time_out"])
            info = {**info, "time_out": select(state.done != 0, cleared, info["time_out"])}
        return replace(state, done=jp.zeros_like(state.done), info=info)

    def _restarted(self, state: State, key: Key | None, own_keys: bool) -> State:
        """`state` with a new episode in every env. Unless they have `own_keys`, they share one."""
        info = dict(state.info)
        if key is None:
            start = info["first_state"]
        else:
            key = next_episode_key(key)
            if own_keys:
                info["reset_key"] = noise.spare(key)
            start = self._new_part(reset_after(self.env, state, key))
        info.update(start.info)
        return replace(
            start, reward=state.reward, done=state.done, metrics=state.metrics, info=info
        )

    def _new_part(self, start: State) -> State:
        """The part of a reset state that replaces a finished episode's."""
        counts = stack.COUNTS if stack.counts_steps(self.env, start) else ()
        start = without_info(start, {*_REPORTS, *counts, *self._kept(start)})
        return replace(start, reward=None, done=None, metrics=None)
