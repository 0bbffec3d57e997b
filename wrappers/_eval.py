"""Totals of each env's first episode, as brax's evaluators read them."""

import dataclasses

import jax

import jumpylite as jp
from jumpylite._core.leaves import as_float, select, settle
from jumpylite._env import info_keys, stack
from jumpylite._env.description import Declaration, describe
from jumpylite._env.states import replace, require, without_info
from jumpylite._util.types import Array, Key, PyTree
from jumpylite.protocol import State
from jumpylite.wrappers._episode import REMAINDERS, ends, one_step_on


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class EvalMetrics:
    """What `EvalWrapper` keeps in `info['eval_metrics']`. Arrays have the shape of `done`."""

    episode_metrics: dict[str, PyTree]
    active_episodes: Array
    episode_steps: Array


class EvalWrapper(stack.Layer):
    """Add up the reward and metrics of each env's first episode, and ignore later ones.

    `info['eval_metrics']` has `episode_metrics` (the totals, with `'reward'`), `episode_steps`,
    and `active_episodes`, which is 1 until that episode ends. Beside it, `info['eval_diverged']`
    is 1 if a diverged simulation cut that episode short, so that its return misleads. Each has the
    shape of `done`.
    """

    keeps_observations = True
    _declaration = Declaration(keys=info_keys.EVAL)
    _passive = True

    def reset(self, rng: Key) -> State:
        """Start the episodes that will be counted."""
        state = self._reset_beneath(rng)
        metrics = {**state.metrics, "reward": settle(state.reward, rng)}
        zero = jp.zeros_like(state.reward)
        totals = EvalMetrics(
            episode_metrics=jax.tree.map(lambda x: jp.zeros_like(x, float), metrics),
            active_episodes=jp.ones_like(state.reward),
            episode_steps=zero,
        )
        added = {"eval_metrics": totals, "eval_diverged": zero}
        if REMAINDERS in state.info:  # The episodes may be long.
            added["eval_remainders"] = {"steps": zero, "totals": totals.episode_metrics}
        return replace(state, metrics=metrics, info={**state.info, **settle(added, rng)})

    def step(self, state: State, action: Array) -> State:
        """Step, and add to the totals of the envs still in their first episode."""
        require(state, "eval_metrics")
        old = state.info["eval_metrics"]
        # Playground's full reset fails on a key of `info` that its own env did not write.
        new = stack.stepper(self.env)(without_info(state, info_keys.EVAL), action)
        new.metrics["reward"] = new.reward
        left = state.info.get("eval_remainders")
        steps, totals, left = one_step_on(old.episode_steps, old.episode_metrics, left, new.metrics)
        if left:
            new.info["eval_remainders"] = left
        if "episode_metrics" in new.info and describe(self.env).action_repeat > 1:
            # Under brax's time limit, `metrics` tells of the last repeat only.
            every = new.info["episode_metrics"]
            totals |= {name: every[name] for name in totals.keys() & every.keys() - {"reward"}}
            steps = new.info["steps"]
        ended = ends(state, new) != 0
        counted = {
            "eval_metrics": EvalMetrics(totals, as_float(~ended), steps),
            "eval_diverged": as_float(ended & (new.info.get("diverged", 0) != 0)),
        }
        kept = {name: state.info[name] for name in counted}
        new.info.update(select(old.active_episodes != 0, counted, kept))
        return new
