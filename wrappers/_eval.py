"""Totals of each env's first episode, as brax's evaluators read them."""

from __future__ import annotations

import dataclasses
from typing import Any

import jax

import jumpylite as jp
from jumpylite._states import as_float, replace, select, settle
from jumpylite.protocol import State, Wrapper
from jumpylite.wrappers import _inner


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class EvalMetrics:
    """What `EvalWrapper` keeps in `info['eval_metrics']`. Arrays have the shape of `done`."""

    episode_metrics: dict[str, Any]
    active_episodes: Any
    episode_steps: Any


class EvalWrapper(Wrapper):
    """Add up the reward and metrics of each env's first episode, and ignore later ones.

    `info['eval_metrics']` has `episode_metrics` (the totals, with `'reward'`), `episode_steps`,
    and `active_episodes`, which is 1 until that episode ends. Each has the shape of `done`.
    """

    _reads_last_step = True

    def reset(self, rng: Any) -> State:
        """Start the episodes that will be counted."""
        state = _inner.reset(self.env, rng)
        _inner.refuse_taken(self, ["eval_metrics"], state.info)
        metrics = {**state.metrics, "reward": state.reward}
        totals = EvalMetrics(
            episode_metrics=jax.tree.map(lambda x: jp.zeros_like(x, float), metrics),
            active_episodes=jp.ones_like(state.reward),
            episode_steps=jp.zeros_like(state.reward),
        )
        info = {**state.info, "eval_metrics": settle(totals, rng)}
        return replace(state, metrics=metrics, info=info)

    def step(self, state: State, action: Any) -> State:
        """Step, and add to the totals of the envs still in their first episode."""
        old = state.info["eval_metrics"]
        new = _inner.step(self.env, state, action)
        new.metrics["reward"] = new.reward
        gains = {name: new.metrics[name] for name in old.episode_metrics}
        totals = jax.tree.map(jp.add, old.episode_metrics, gains)
        steps = old.episode_steps + 1
        if getattr(self.env, "action_repeat", 1) > 1:
            # `metrics` tells of the last repeat only.
            every = new.info["episode_metrics"]
            totals |= {name: every[name] for name in totals.keys() & every.keys() - {"reward"}}
            steps = new.info["steps"]
        ended = (new.done != 0) | state.info.get(_inner.LAST_STEP, False)
        counted = EvalMetrics(totals, as_float(~ended), steps)
        new.info["eval_metrics"] = select(old.active_episodes != 0, counted, old)
        return new
