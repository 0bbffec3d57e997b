"""Starting the next episode on the step that ends one."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import jax

import jumpylite as jp
from jumpylite import _noise
from jumpylite._checks import key_batch_shape
from jumpylite._states import compiled_any, maybe_any, replace, select, settle, tidy
from jumpylite.protocol import State, Wrapper
from jumpylite.wrappers import _episode, _inner

# Info that reports on the step just taken, and so outlives the reset.
_REPORTS = frozenset({"truncation", "diverged", "eval_metrics"})
# fold_in(key, i) equals split(key, n)[i], so a small number would repeat a key that the env uses.
_NEXT_EPISODE = 0x7E5E7001


class AutoResetWrapper(Wrapper):
    """Start a new episode on the step that ends one.

    On that step `obs`, the physics and the env's own `info` belong to the new episode, while
    `reward`, `done`, `metrics` and the counts of `EpisodeWrapper` describe the one that ended.
    `info['final_obs']` is always the observation that the step led to, before any reset.

    Args:
        env: a single or batched env.
        mode: `'fresh'` draws each start anew, and `info['reset_key']` is the key that started the
            current episode. `'first'` replays the first start, as brax does.
        keep: keys of the env's `info` that carry over from one episode to the next.
    """

    _reads_last_step = True

    def __init__(self, env: Any, mode: str = "fresh", keep: Iterable[str] = ()) -> None:
        super().__init__(env)
        if mode not in ("fresh", "first"):
            raise ValueError(f"mode must be 'fresh' or 'first', got {mode!r}.")
        self._replays = mode == "first"
        self._keep = frozenset([keep] if isinstance(keep, str) else keep)

    @tidy
    def reset(self, rng: Any) -> State:
        """Start the first episode, exactly as `env.reset(rng)` does."""
        state = _inner.reset(self.env, rng)
        _inner.refuse_taken(self, ("final_obs", "reset_key", "first_state"), state.info)
        if missing := sorted(self._keep - state.info.keys()):
            raise ValueError(
                f"keep names {missing[0]!r}, which the env's reset does not put in info. "
                f"Its keys are {sorted(state.info)}."
            )
        added = {"final_obs": state.obs}
        if self._replays:
            added["first_state"] = self._start(state)
        elif key_batch_shape(rng) or not getattr(self.env, "_splits_key", False):
            added["reset_key"] = rng
        else:
            added["reset_key"] = jp.random.split(rng, len(state.done))
        return replace(state, info={**state.info, **settle(added, rng)})

    @tidy
    def step(self, state: State, action: Any) -> State:
        """Step, and restart the envs that finish."""
        info = state.info
        if "final_obs" not in info:
            raise ValueError("This state is not from this env's reset: it lacks info['final_obs'].")
        changes: dict[str, Any] = {}
        if maybe_any(state.done):
            changes["done"] = jp.zeros_like(state.done)
            if "episode_done" in info:  # brax's EpisodeWrapper leaves this to the auto-reset.
                steps = jp.where(state.done != 0, jp.zeros_like(info["steps"]), info["steps"])
                changes["info"] = {**info, "steps": steps, "episode_done": state.done}
        # One key for a whole batch has no batch axis, so a vmap inside must not see it.
        key = info.get("reset_key")
        shared = key is not None and state.done.ndim > 0 and not key_batch_shape(key)
        if shared:
            changes["info"] = dict(changes.get("info", info))
            del changes["info"]["reset_key"]
        new = _inner.step(self.env, state, action, **changes)
        new.info["final_obs"] = new.obs
        if shared:
            new.info["reset_key"] = key

        ending = new.done + info[_inner.LAST_STEP] if _inner.LAST_STEP in info else new.done
        if not maybe_any(ending):
            return new
        ended = ending != 0
        any_ended = compiled_any(ended)
        if any_ended is None:
            # In eager JAX, even if nothing ended: skipping would put off compiling these
            # operations until the middle of the user's loop.
            return self._restart(new, ended)
        return jax.lax.cond(any_ended, lambda: self._restart(new, ended), lambda: new)

    def _start(self, state: Any) -> Any:
        """The part of a reset state that replaces a finished episode's."""
        lasting = _REPORTS | self._keep | set(_episode.KEYS if "episode_done" in state.info else ())
        info = {name: value for name, value in state.info.items() if name not in lasting}
        return replace(state, reward=None, done=None, metrics=None, info=info)

    def _restart(self, state: Any, ended: Any) -> Any:
        info = dict(state.info)
        if self._replays:
            start = info["first_state"]
        else:
            key = info["reset_key"]
            next_key = next_episode_key(key)
            # A batched env that takes one key for all its members advances it for any of them.
            moves = ended if key_batch_shape(key) == ended.shape else ended.any()
            # The envs that go on share one key, and the C engine computes equal starts once.
            start = _inner.reset(self.env, select(moves, next_key, jp.zeros_like(key)))
            start = self._start(start)
            info["reset_key"] = select(moves, next_key, key)
        current = replace(
            state, reward=None, done=None, metrics=None, info={k: info[k] for k in start.info}
        )
        mixed = select(ended, start, current)
        info.update(mixed.info)
        return replace(
            mixed, reward=state.reward, done=state.done, metrics=state.metrics, info=info
        )


def next_episode_key(key: Any) -> Any:
    """The key, or batch of keys, that starts the episode after the one that `key` started."""
    if key_batch_shape(key):
        return jp.vmap(next_episode_key)(key)
    return _noise.fold_in(key, _NEXT_EPISODE)
