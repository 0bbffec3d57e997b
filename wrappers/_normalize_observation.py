"""Observations with a running mean of 0 and a running variance of 1."""

import jax
import numpy as np

import jumpylite as jp
from jumpylite._core.leaves import settle
from jumpylite._env import stack
from jumpylite._env.carry_over import Lasting
from jumpylite._env.states import replace
from jumpylite._env.statistics import Statistics, StatisticsLike
from jumpylite._util.checks import flag
from jumpylite._util.types import Array, EnvLike, Key, PyTree
from jumpylite.protocol import State
from jumpylite.wrappers import _ledger, _running

_KEYS = ("obs_statistics", "raw_obs", "raw_final_obs")


class NormalizeObservationWrapper(Lasting, stack.Layer):
    """Subtract the running mean from observations, and divide by their standard deviation.

    The statistics are `info['obs_statistics']`, and last from one episode to the next. Around a
    batch they cover all its envs, and inside a batch each env has its own. `info['final_obs']` is
    normalized as `obs` is, and `info['raw_obs']` is the observation as `env` gave it.

    Args:
        env: a single or batched env. Its observation may be a dict of arrays.
        epsilon: added to the variance, so that a constant entry gives 0 and not NaN.
        statistics: those to start from: what `obs_statistics` returned, or a policy's
            `rollouts.NormalizeObs`.
        frozen: whether the statistics stay as they are, as for evaluation.
    """

    _own_keys = _KEYS
    _lasting_keys = ("obs_statistics",)

    def __init__(
        self,
        env: EnvLike,
        epsilon: float = 1e-8,
        *,
        statistics: StatisticsLike | None = None,
        frozen: bool = False,
    ) -> None:
        super().__init__(env)
        self._epsilon = _running.checked_epsilon(epsilon)
        self._frozen = flag("frozen", frozen)
        self._given = _running.checked_statistics(statistics, self._frozen)

    def obs_statistics(self, state: State) -> Statistics:
        """The `count`, `mean` and `variance` of the observations so far, of all envs together."""
        self._require(state, "obs_statistics")
        return _running.total(state.info["obs_statistics"], self._given)

    def reset(self, rng: Key) -> State:
        """Start an episode, and the statistics."""
        state = stack.reset(self.env, rng)
        self._claim(_KEYS, state.info, "info")
        batch = np.shape(state.done)
        if self._carried is not None:
            statistics = self._carried["obs_statistics"]
        else:
            statistics = _running.first(self._given, state.obs, batch, rng)
        fresh = self._carried is None
        statistics = _running.kept_as(statistics, self._frozen, state.obs, batch, counted=fresh)
        added = {"obs_statistics": statistics, "raw_obs": state.obs}
        obs = self._normalized(state.obs, statistics)
        if "final_obs" in state.info:
            added["raw_final_obs"] = state.info["final_obs"]
            added["final_obs"] = self._normalized(state.info["final_obs"], statistics)
        return replace(state, obs=obs, info={**state.info, **settle(added, rng)})

    def step(self, state: State, action: Array) -> State:
        """Step, and add the observation that the step led to."""
        self._require(state, "obs_statistics")
        info = state.info
        # The env may read its last observation, so it gets that back as it left it.
        new = _running.step(self, state, action, _KEYS, obs=info["raw_obs"])
        new.info["raw_obs"] = led_to = new.obs
        if "raw_final_obs" in info:
            new.info["raw_final_obs"] = led_to = new.info["final_obs"]
        statistics = info["obs_statistics"]
        if not self._frozen:
            statistics = _ledger.entered(statistics, led_to, _running.blown_up(state, new))
        new.info["obs_statistics"] = statistics
        # The rollouts make another library's auto-reset leave a `final_obs` after its reset too.
        if "raw_final_obs" in info or ("final_obs" in info and stack.find(self.env, "auto_reset")):
            new.info["final_obs"] = self._normalized(new.info["final_obs"], statistics)
        return replace(new, obs=self._normalized(new.obs, statistics))

    def _normalized(self, obs: PyTree, statistics: Statistics) -> PyTree:
        def normalize(x: Array, mean: Array, variance: Array) -> Array:
            normalized = (jp.asarray(x, float) - mean) / jp.sqrt(variance + self._epsilon)
            if self._frozen:
                return normalized
            return _running.limited(normalized, jp.sqrt(statistics.count.reshape(())))

        return jax.tree.map(normalize, obs, statistics.mean, statistics.variance)
