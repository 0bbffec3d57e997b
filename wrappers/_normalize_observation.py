"""Observations with a running mean of 0 and a running variance of 1."""

import jax

import jumpylite as jp
from jumpylite._core.leaves import settle
from jumpylite._env import info_keys, stack
from jumpylite._env.description import Declaration
from jumpylite._env.states import replace
from jumpylite._env.statistics import Statistics
from jumpylite._util.types import Array, Key, PyTree
from jumpylite.protocol import State
from jumpylite.wrappers import _ledger, _running


class NormalizeObservationWrapper(_running.Normalizer, stack.Layer):
    """Subtract the running mean from observations, and divide by their standard deviation.

    The statistics are `info['obs_statistics']`, and last from one episode to the next. Around a
    batch they cover all its envs, and inside a batch each env has its own. `info['final_obs']` is
    normalized as `obs` is, and `info['raw_obs']` is the observation as `env` gave it.
    The first observation of a later episode is not counted, whereas Gymnasium counts it.

    The statistics stay right in 32-bit however long the run is. When a simulation diverges, or its
    observation leaps a hundredfold as its episode ends, its latest values are taken out again.
    While most other envs are sound, its next values then count only after some 100 steps.

    A burst of values that lie 1,000 to 10,000 standard deviations out, the fewer the longer it
    lasts, is taken out within some 130 steps of its end. A deviation counts as at least 1 for this,
    and a change that lasts for 200 steps is learned. Unless the statistics are frozen, a finite
    value that is left out is clipped to about `sqrt(count)`. A NaN or an infinity is passed on.

    Args:
        env: a single or batched env. Its observation may be a dict of arrays.
        epsilon: added to the variance, so that a constant entry gives 0 and not NaN.
        statistics: those to start from: what `obs_statistics` returned, or a policy's
            `rollouts.NormalizeObs`.
        frozen: whether the statistics stay as they are, as for evaluation.
    """

    _declaration = Declaration(keys=info_keys.NORMALIZE_OBSERVATION, lasting=("obs_statistics",))

    def obs_statistics(self, state: State) -> Statistics:
        """The `count`, `mean` and `variance` of the observations so far, of all envs together."""
        return self._total(state)

    def reset(self, rng: Key) -> State:
        """Start an episode, and the statistics."""
        state = self._reset_beneath(rng)
        statistics = self._opened(state, state.obs, rng, counted=True)
        added = {"obs_statistics": statistics, "raw_obs": state.obs}
        obs = self._normalized(state.obs, statistics)
        if self._has_final_obs(state):
            added["raw_final_obs"] = state.info["final_obs"]
            added["final_obs"] = self._normalized(state.info["final_obs"], statistics)
        return replace(state, obs=obs, info={**state.info, **settle(added, rng)})

    def step(self, state: State, action: Array) -> State:
        """Step, and add the observation that the step led to."""
        statistics, info = self._statistics(state), state.info
        # The env may read its last observation, so it gets that back as it left it.
        new = self._step_beneath(state, action, obs=info["raw_obs"])
        new.info["raw_obs"] = led_to = new.obs
        if "raw_final_obs" in info:
            new.info["raw_final_obs"] = led_to = new.info["final_obs"]
        if not self._frozen:
            statistics = _ledger.entered(statistics, led_to, self._blown_up(state, new))
        new.info["obs_statistics"] = statistics
        # The rollouts make another library's auto-reset leave a `final_obs` after its reset too.
        if "raw_final_obs" in info or self._has_final_obs(state):
            new.info["final_obs"] = self._normalized(new.info["final_obs"], statistics)
        return replace(new, obs=self._normalized(new.obs, statistics))

    def _normalized(self, obs: PyTree, statistics: Statistics) -> PyTree:
        def normalize(x: Array, mean: Array, variance: Array) -> Array:
            normalized = (jp.asarray(x, float) - mean) / jp.sqrt(variance + self._epsilon)
            if self._frozen:
                return normalized
            return _running.limited(normalized, jp.sqrt(statistics.count.reshape(())))

        return jax.tree.map(normalize, obs, statistics.mean, statistics.variance)
