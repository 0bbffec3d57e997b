"""Rewards scaled so that the discounted return has a running variance of 1."""

import numpy as np

import jumpylite as jp
from jumpylite._core.leaves import settle
from jumpylite._env import stack
from jumpylite._env.carry_over import Lasting
from jumpylite._env.states import endings, replace
from jumpylite._env.statistics import Statistics, StatisticsLike, usable
from jumpylite._util.checks import flag
from jumpylite._util.types import Array, EnvLike, Key, PyTree
from jumpylite.protocol import State
from jumpylite.wrappers import _ledger, _running
from jumpylite.wrappers._episode import ends

_KEYS = ("return_statistics", "raw_reward", "discounted_return")
_WILD_REWARD = 1e6  # In deviations of the return.


class NormalizeRewardWrapper(Lasting, stack.Layer):
    """Divide rewards by the running standard deviation of the discounted return.

    No mean is subtracted, because that would change whether it pays to end an episode. The
    statistics are `info['return_statistics']`, and last from one episode to the next. Around a
    batch they cover all its envs, and inside a batch each env has its own. `info['raw_reward']` is
    the reward as `env` gave it.

    Args:
        env: a single or batched env.
        gamma: the discount, which should be the trainer's.
        epsilon: added to the variance.
        statistics: those to start from, as `return_statistics` returned them.
        frozen: whether the statistics stay as they are.
    """

    keeps_observations = True
    _own_keys = _KEYS
    _lasting_keys = ("return_statistics", "raw_reward")

    def __init__(
        self,
        env: EnvLike,
        gamma: float = 0.99,
        epsilon: float = 1e-8,
        *,
        statistics: StatisticsLike | None = None,
        frozen: bool = False,
    ) -> None:
        super().__init__(env)
        if np.ndim(gamma) or not 0 <= gamma <= 1:
            raise ValueError(f"gamma must be a number from 0 to 1, got {gamma!r}.")
        self._gamma, self._epsilon = float(gamma), _running.checked_epsilon(epsilon)
        self._frozen = flag("frozen", frozen)
        self._given = _running.checked_statistics(statistics, self._frozen)

    def return_statistics(self, state: State) -> Statistics:
        """The `count`, `mean` and `variance` of the discounted returns, of all envs together."""
        self._require(state, "return_statistics")
        return _running.total(state.info["return_statistics"], self._given)

    def reset(self, rng: Key) -> State:
        """Start an episode, and the statistics."""
        state = stack.reset(self.env, rng)
        self._claim(_KEYS, state.info, "info")
        added: dict[str, PyTree] = {"discounted_return": jp.zeros_like(state.reward)}
        batch = np.shape(state.done)
        if self._carried is not None:
            statistics, raw = (self._carried[name] for name in self._lasting_keys)
        else:
            statistics, raw = _running.first(self._given, state.reward, batch, rng), state.reward
        statistics = _running.kept_as(statistics, self._frozen, state.reward, batch)
        added |= {"return_statistics": statistics, "raw_reward": raw}
        return replace(state, info={**state.info, **settle(added, rng)})

    def step(self, state: State, action: Array) -> State:
        """Step, and add the discounted return to the statistics."""
        self._require(state, "return_statistics")
        info = state.info
        new = _running.step(self, state, action, _KEYS, reward=info["raw_reward"])
        # As in Gymnasium, the return of a step that terminates is that step's reward alone.
        terminated, _ = endings(new)
        total = jp.where(terminated, 0.0, self._gamma * info["discounted_return"]) + new.reward
        statistics = old = info["return_statistics"]
        blown_up = _running.blown_up(state, new)
        if not self._frozen:
            statistics = _ledger.entered(old, total, blown_up, returns=True)
        scale = jp.sqrt(statistics.variance + self._epsilon)
        reward = new.reward / scale
        if not self._frozen:
            # A reward is one return less `gamma` times another.
            most = jp.sqrt((1 + self._gamma**2) * statistics.count) + abs(statistics.mean) / scale
            reward = _running.limited(reward, most)
        ended = ends(state, new)
        if ended is not new.done and stack.find(self.env, "time_limit"):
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
