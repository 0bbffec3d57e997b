"""The time limit, action repeat and totals of an episode."""

from __future__ import annotations

import operator
from typing import Any

import jax

import jumpylite as jp
from jumpylite._checks import positive_int
from jumpylite._core import Array
from jumpylite._kernels import computed_together
from jumpylite._states import as_float, compiled_any, maybe_any, replace, select, settle, tidy
from jumpylite.protocol import State, Wrapper
from jumpylite.wrappers import _inner

KEYS = ("steps", "truncation", "episode_done", "episode_metrics")


class EpisodeWrapper(Wrapper):
    """End each episode after `episode_length` steps of `env`, and repeat each action.

    It adds to `state.info`, each a float with the shape of `done`:

    - `steps`: steps of `env` in this episode, repeats included.
    - `truncation`: 1 if the time limit, and nothing else, ended the episode.
    - `episode_done`: a copy of `done`.
    - `episode_metrics`: the episode's `sum_reward`, `length` and the total of each metric.

    An action is taken `action_repeat` times, or until the episode ends, and the rewards add up.
    """

    def __init__(self, env: Any, episode_length: int, action_repeat: int = 1) -> None:
        super().__init__(env)
        self.episode_length = positive_int("episode_length", episode_length)
        self.action_repeat = positive_int("action_repeat", action_repeat)
        self._announces_limit = getattr(env, "_reads_last_step", False)

    @tidy
    def reset(self, rng: Any) -> State:
        """Start an episode with all counts at zero."""
        state = _inner.reset(self.env, rng)
        _inner.refuse_taken(self, KEYS, state.info)
        _inner.refuse_taken(self, ("sum_reward", "length"), state.metrics, "metrics")
        zero = jp.zeros_like(state.done)
        totals = jax.tree.map(lambda x: jp.zeros_like(x, float), dict(state.metrics))
        counts = {
            "steps": zero,
            "truncation": zero,
            "episode_done": zero,
            "episode_metrics": {"sum_reward": zero, "length": zero, **totals},
        }
        return replace(state, info={**state.info, **settle(counts, rng)})

    @tidy
    def step(self, state: State, action: Any) -> State:
        """Take the action up to `action_repeat` times."""
        if "episode_done" not in state.info:
            raise ValueError("This state is not from this env's reset: it lacks info['steps'].")
        # Apart from the repeats, because outer code may have given `obs` another shape.
        state = self._once(state, action)
        if self.action_repeat == 1:
            return state

        def repeat(before: Any, _: None = None) -> tuple[Any, None]:
            after = self._once(before, action)
            after = replace(after, reward=before.reward + after.reward)
            return select(before.done != 0, before, after), None

        if compiled_any(state.done != 0) is not None:
            return jax.lax.scan(repeat, state, length=self.action_repeat - 1)[0]
        for _ in range(self.action_repeat - 1):
            if maybe_any(state.done == 0):
                state, _ = repeat(state)
        return state

    def _once(self, state: Any, action: Any) -> Any:
        info = state.info
        steps, totals = info["steps"], info["episode_metrics"]
        if maybe_any(info["episode_done"]):
            ended = info["episode_done"] != 0
            totals = select(ended, jax.tree.map(jp.zeros_like, totals), totals)
            if "final_obs" in info:  # Without auto-reset, a finished episode stays finished.
                steps = jp.where(ended, jp.zeros_like(steps), steps)
        steps = steps + 1
        at_limit = steps >= self.episode_length

        if self._announces_limit:
            new = _inner.step(self.env, state, action, info={**info, _inner.LAST_STEP: at_limit})
            del new.info[_inner.LAST_STEP]
        else:
            new = _inner.step(self.env, state, action)

        truncation, done = info["truncation"], new.done
        if maybe_any(at_limit) or maybe_any(truncation):
            truncation = as_float(at_limit & (done == 0))
            done = done + truncation
        gains = {**new.metrics, "sum_reward": new.reward, "length": 1}
        counts = {
            "steps": steps,
            "truncation": truncation,
            "episode_done": done,
            "episode_metrics": _add(totals, gains),
        }
        reward, metrics, counts = computed_together((new.reward, new.metrics, counts), like=done)
        new.info.update(counts)
        return replace(new, reward=reward, done=counts["episode_done"], metrics=metrics)


def _add(totals: dict[str, Any], gains: dict[str, Any]) -> dict[str, Any]:
    return {
        name: x + gains[name] if type(x) is Array else jax.tree.map(operator.add, x, gains[name])
        for name, x in totals.items()
    }
