"""The time limit, action repeat and totals of an episode."""

import jax
import numpy as np

import jumpylite as jp
from jumpylite._core import is_jax, is_tracer
from jumpylite._core.leaves import add, as_float, maybe_any, select, settle
from jumpylite._env import info_keys, ownership, stack
from jumpylite._env.description import Declaration, describe
from jumpylite._env.states import info_of, replace, require, with_info
from jumpylite._env.statistics import added
from jumpylite._util.checks import positive_int
from jumpylite._util.types import Array, EnvLike, Key, PyTree
from jumpylite._xla.fusing import compiled_any, computed_together
from jumpylite.protocol import State

# Over more steps than this, sums in 32 bits lose digits that matter, and in the end stop growing.
_LONG = 100_000
REMAINDERS = "episode_remainders"


def ends(before: State, after: State) -> Array:
    """Nonzero where a step ends an episode, even by a time limit that has yet to set `done`."""
    limit = after.info.get("time_limit_outside")
    if limit is None:
        return after.done
    one = before.info[REMAINDERS]["steps"] + 1 if REMAINDERS in before.info else 1
    return (after.done != 0) | (before.info["steps"] + one >= limit)


def restarted(env: EnvLike, before: State, after: State) -> Array:
    """Where an auto-reset of `env` has started a new episode in the step between two states."""
    described = describe(env)
    if not described.auto_resets:
        return jp.zeros(np.shape(after.done), bool)
    return (after.done if described.time_limits else ends(before, after)) != 0


class EpisodeWrapper(stack.Layer):
    """End each episode after `episode_length` steps of `env`, and repeat each action.

    It adds to `state.info`, each a float with the shape of `done`:

    - `steps`: steps of `env` in this episode, repeats included.
    - `truncation`: 1 if the time limit, and nothing else, ended the episode.
    - `episode_done`: a copy of `done`.
    - `episode_metrics`: the episode's `sum_reward`, `length` and the total of each metric.
    - `episode_remainders`, for a limit above 100,000: what rounding has taken from those sums.

    An action is taken `action_repeat` times, or until the episode ends, and the rewards and the
    metrics add up. If it is above 1, `info['last_metrics']` has the metrics of the last repeat,
    and a metric that is a flag, or has fewer than 32 bits, adds up as a float.
    """

    wrapper_role = "time_limit"
    _declaration = Declaration(wrapper_role, info_keys.EPISODE)

    def __init__(self, env: EnvLike, episode_length: int, action_repeat: int = 1) -> None:
        super().__init__(env)
        self.episode_length, self.action_repeat = episode_length, action_repeat

    def __setattr__(self, name: str, value: object) -> None:
        if name in ("episode_length", "action_repeat") and not is_tracer(value):
            value = positive_int(name, value)
        super().__setattr__(name, value)

    @property
    def _limit(self) -> float:
        """The length as `steps` can be compared with it. JAX refuses a large int."""
        length = self.episode_length
        return length if is_tracer(length) else float(min(length, 1e38))

    def reset(self, rng: Key) -> State:
        """Start an episode with all counts at zero."""
        state, described = self._reset_beneath(rng), describe(self.env)
        ownership.check_auto_reset(self.env, state, rng)
        ownership.refuse_hidden(
            self.env, state, ("eval_metrics", "eval_diverged"), "an EvalWrapper"
        )
        self._claim(("sum_reward", "length"), state.metrics, "metrics")
        zero = jp.zeros_like(state.done)
        totals = jax.tree.map(lambda x: jp.zeros_like(x, float), dict(state.metrics))
        counts = {
            "steps": zero,
            "truncation": zero,
            "episode_done": zero,
            "episode_metrics": {"sum_reward": zero, "length": zero, **totals},
        }
        if not is_tracer(self.episode_length) and self.episode_length > _LONG:
            counts[REMAINDERS] = {"steps": zero, "totals": counts["episode_metrics"]}
        if self.action_repeat > 1:
            ownership.refuse_undeclared(ownership.undeclared_keys(self.env, state, rng))
            counts["last_metrics"] = dict(state.metrics)
            state = replace(state, metrics=_summable(state.metrics))
        if described.auto_resets or "eval_metrics" in described.owners:
            # Those wrappers must act on the last step, before this one has seen its result.
            counts["time_limit_outside"] = zero + self._limit
        return with_info(state, settle(counts, rng))

    def step(self, state: State, action: Array) -> State:
        """Take the action up to `action_repeat` times."""
        require(state, "steps")
        if self.action_repeat == 1:
            return self._count_step(state, action)
        require(state, "last_metrics")
        # Apart from the repeats, because outer code may have given `obs` another shape.
        state = self._repeat_step(state, action)
        shared = ownership.shared_keys(self.env, state)

        def repeat(before: State, _: None = None) -> tuple[State, None]:
            after = self._repeat_step(before, action)
            last = after.info["last_metrics"]
            sums = _add_up({name: before.metrics[name] for name in last}, after.metrics)
            after = replace(
                after, reward=before.reward + after.reward, metrics={**after.metrics, **sums}
            )
            ended = with_info(before, info_of(after, shared)) if shared else before
            return select(before.done != 0, ended, after), None

        if compiled_any(state.done != 0) is not None:
            return jax.lax.scan(repeat, state, length=self.action_repeat - 1)[0]
        for _ in range(self.action_repeat - 1):
            if maybe_any(state.done == 0):
                state, _ = repeat(state)
        return state

    def _repeat_step(self, state: State, action: Array) -> State:
        # An env may read its own metrics, so it gets them back as it left them.
        last = state.info["last_metrics"]
        new = self._count_step(replace(state, metrics={**state.metrics, **last}), action)
        last = new.info["last_metrics"] = {name: new.metrics[name] for name in last}
        new.metrics.update(_summable(last))
        return new

    def _count_step(self, state: State, action: Array) -> State:
        info = state.info
        steps, totals, left = info["steps"], info["episode_metrics"], info.get(REMAINDERS)
        if maybe_any(info["episode_done"]):
            ended = info["episode_done"] != 0
            totals = select(ended, jax.tree.map(jp.zeros_like, totals), totals)
            left = left and select(ended, jax.tree.map(jp.zeros_like, left), left)
            # An auto-reset outside clears `steps` itself. Without any, an episode stays finished.
            if describe(self.env).auto_resets:
                steps = jp.where(ended, jp.zeros_like(steps), steps)
                cleared = {"steps": steps, REMAINDERS: left} if left else {"steps": steps}
                state = with_info(state, cleared)
        if "time_limit_outside" in info:  # The length may have been assigned since the reset.
            state = with_info(state, {"time_limit_outside": jp.zeros_like(steps) + self._limit})
        new = stack.stepper(self.env)(state, action)

        gains = {**new.metrics, "sum_reward": new.reward, "length": 1}
        steps, totals, left = one_step_on(steps, totals, left, gains)
        at_limit = steps >= self._limit
        truncation, done = info["truncation"], new.done
        if maybe_any(at_limit) or maybe_any(truncation):
            truncation = as_float(at_limit & (done == 0))
            done = done + truncation
        counts = {
            "steps": steps,
            "truncation": truncation,
            "episode_done": done,
            "episode_metrics": totals,
        }
        if left:
            counts[REMAINDERS] = left
        if done is new.done and not is_jax(done):
            new.info.update(counts)
            return new
        reward, metrics, counts = computed_together((new.reward, new.metrics, counts), like=done)
        new.info.update(counts)
        return replace(new, reward=reward, done=counts["episode_done"], metrics=metrics)


def _summable(metrics: dict[str, PyTree]) -> dict[str, PyTree]:
    """`metrics` in types that can hold their sums. Two true flags would add up to true."""

    def widened(x: Array) -> Array:
        return as_float(x) if isinstance(x, bool) or getattr(x, "itemsize", 4) < 4 else x

    return jax.tree.map(widened, metrics)


def _add_up(totals: dict[str, PyTree], gains: dict[str, PyTree]) -> dict[str, PyTree]:
    """Add one step's `gains` to the `totals` of the same names."""
    return {name: add(total, gains[name]) for name, total in totals.items()}


def one_step_on(steps: Array, totals: PyTree, left: PyTree, gains: PyTree) -> tuple[PyTree, ...]:
    """`steps` and `totals` after a step, and what rounding has `left` out, unless that is None."""
    if left is None:
        return steps + 1, _add_up(totals, gains), None

    def add_one(total: Array, left: Array, gain: Array) -> tuple[Array, Array]:
        with np.errstate(invalid="ignore"):  # An infinite total has no remainder.
            total, left = added(total, left, gain)
        return total, jp.where(jp.isfinite(left), left, 0)

    sums = {"steps": steps, "totals": totals}
    more = {"steps": 1, "totals": {name: gains[name] for name in totals}}
    pairs = jax.tree.map(add_one, sums, left, more)
    new, left = jax.tree.transpose(jax.tree.structure(sums), None, pairs)
    return new["steps"], new["totals"], left
