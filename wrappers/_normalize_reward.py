"""Rewards scaled so that the discounted return has a running variance of 1."""

import numpy as np

import jumpylite as jp
from jumpylite._core.leaves import settle
from jumpylite._env import info_keys, stack
from jumpylite._env.description import Declaration, describe
from jumpylite._env.states import endings, replace, with_info
from jumpylite._env.statistics import Statistics, StatisticsLike, usable
from jumpylite._util.types import Array, EnvLike, Key
from jumpylite.protocol import State
from jumpylite.wrappers import _ledger, _running
from jumpylite.wrappers._episode import ends

_WILD_REWARD = 1e6  # In deviations of the return.


class NormalizeRewardWrapper(_running.Normalizer, stack.Layer):
    """Divide rewards by the running standard deviation of the discounted return.

    No mean is subtracted, because that would change whether it pays to end an episode. The
    statistics are `info['return_statistics']`, and last from one episode to the next. Around a
    batch they cover all its envs, and inside a batch each env has its own. `info['raw_reward']` is
    the reward as `env` gave it.

    The return starts from zero in each episode, as in Gymnasium's vector wrapper but not in its
    single one. Wild values are left out as in `NormalizeObservationWrapper`, but a return must lie
    100 times as far out, because a prize may be huge and rare.

    Args:
        env: a single or batched env.
        gamma: the discount, which should be the trainer's.
        epsilon: added to the variance.
        statistics: those to start from, as `return_statistics` returned them.
        frozen: whether the statistics stay as they are.
    """

    keeps_observations = True
    _declaration = Declaration(
        keys=info_keys.NORMALIZE_REWARD, lasting=("return_statistics", "raw_reward")
    )

    def __init__(
        self,
        env: EnvLike,
        gamma: float = 0.99,
        epsilon: float = 1e-8,
        *,
        statistics: StatisticsLike | None = None,
        frozen: bool = False,
    ) -> None:
        super().__init__(env, epsilon, statistics=statistics, frozen=frozen)
        if np.ndim(gamma) or not 0 <= gamma <= 1:
            raise ValueError(f"gamma must be a number from 0 to 1, got {gamma!r}.")
        self._gamma = float(gamma)

    def return_statistics(self, state: State) -> Statistics:
        """The `count`, `mean` and `variance` of the discounted returns, of all envs together."""
        return self._total(state)

    def reset(self, rng: Key) -> State:
        """Start an episode, and the statistics."""
        state = self._reset_beneath(rng)
        added = {
            "discounted_return": jp.zeros_like(state.reward),
            "return_statistics": self._opened(state, state.reward, rng, counted=False),
            "raw_reward": state.reward if self._carried is None else self._carried["raw_reward"],
        }
        return with_info(state, settle(added, rng))

    def step(self, state: State, action: Array) -> State:
        """Step, and add the discounted return to the statistics."""
        statistics = old = self._statistics(state)
        info = state.info
        new = self._step_beneath(state, action, reward=info["raw_reward"])
        # As in Gymnasium, the return of a step that terminates is that step's reward alone.
        terminated, _ = endings(new)
        total = jp.where(terminated, 0.0, self._gamma * info["discounted_return"]) + new.reward
        blown_up = self._blown_up(state, new)
        if not self._frozen:
            statistics = _ledger.entered(old, total, blown_up, returns=True)
        scale = jp.sqrt(statistics.variance + self._epsilon)
        reward = new.reward / scale
        if not self._frozen:
            # A reward is one return less `gamma` times another.
            most = jp.sqrt((1 + self._gamma**2) * statistics.count) + abs(statistics.mean) / scale
            reward = _running.limited(reward, most)
        ended = ends(state, new)
        if ended is not new.done and describe(self.env).time_limits:
            ended = new.done
        # A wild reward would linger in the return for so long as to pass for a lasting change.
        limit = _WILD_REWARD * jp.sqrt(jp.maximum(old.variance, 1))
        tame = usable(total) & ~blown_up & ((abs(new.reward) < limit) | (old.count < 1))
        new.info.update(
            return_statistics=statistics,
            raw_reward=new.reward,
            discounted_return=jp.where((ended == 0) & tame, total, 0.0),
        )
        return replace(new, reward=reward)
