"""What the two wrappers that normalize share: statistics that live in the state."""

import dataclasses
from collections.abc import Mapping

import jax
import numpy as np

import jumpylite as jp
from jumpylite._core.leaves import maybe_any, on_host, settle
from jumpylite._env import stack
from jumpylite._env.description import describe
from jumpylite._env.states import endings, require
from jumpylite._env.statistics import Statistics, StatisticsLike, pooled
from jumpylite._util.checks import flag
from jumpylite._util.types import Array, EnvLike, Key, PyTree, Shape
from jumpylite._xla.fusing import computed_once
from jumpylite.protocol import State
from jumpylite.wrappers._ledger import Ledger, opened

# As in Gymnasium, a mean of 0 and a variance of 1 count as this many values at the start.
_PRIOR_COUNT = 1e-4
# No sound simulation multiplies the length of its observation by this in one step.
_LEAP = 100


class Normalizer(stack.Layer):
    """A wrapper whose statistics are the first of the keys that it declares as `lasting`."""

    _carried: Mapping[str, PyTree] | None = None  # The last episode's `info`, to go on from.

    def __init__(
        self,
        env: EnvLike,
        epsilon: float = 1e-8,
        *,
        statistics: StatisticsLike | None = None,
        frozen: bool = False,
    ) -> None:
        super().__init__(env)
        if np.ndim(epsilon) or not 0 < epsilon < np.inf:
            raise ValueError(f"epsilon must be a small number above 0, got {epsilon!r}.")
        self._epsilon, self._frozen = float(epsilon), flag("frozen", frozen)
        if statistics is None and self._frozen:
            raise ValueError(
                "frozen=True needs statistics to keep. Pass statistics=env.obs_statistics(state) "
                "or env.return_statistics(state), with the env and the last state of training."
            )
        self._given = None if statistics is None else _checked(statistics)

    def _statistics(self, state: State) -> PyTree:
        require(state, name := self._declaration.lasting[0])
        return state.info[name]

    def _total(self, state: State) -> Statistics:
        """The statistics of all envs together. Those that they all started from count once."""
        statistics = self._statistics(state)
        start = 0 if self._given is None else self._given.count
        own = statistics.count - start
        if isinstance(statistics, Ledger):
            own = own + statistics.count_remainder
        return dataclasses.replace(pooled(statistics), count=start + jp.sum(own))

    def _opened(self, first: State, values: PyTree, rng: Key, counted: bool) -> Statistics:
        """The statistics for the `values` of a reset, which are `counted` only in the first."""
        batch = np.shape(first.done)
        if self._carried is None:
            statistics = settle(_first(self._given, values, batch), rng)
        else:  # They may be another env's.
            statistics, counted = self._carried[self._declaration.lasting[0]], False
        if self._frozen:
            return Statistics(statistics.count, statistics.mean, statistics.variance)
        if isinstance(statistics, Ledger) and statistics.records.shape[2:] == batch:
            return statistics
        return opened(statistics, values, batch, counted)

    def _blown_up(self, before: State, after: State) -> Array:
        """Where the simulation has blown up in the step between two states.

        A task may find its robot unhealthy, and end the episode, before the physics is known to
        have diverged. Then the last observation tells.
        """
        if "diverged" not in after.info:
            return jp.zeros(np.shape(after.done), bool)
        diverged, (terminated, _) = after.info["diverged"] != 0, endings(after)
        if not maybe_any(terminated):
            return diverged

        def squared_size(obs: PyTree) -> Array:
            rows = [jp.asarray(x, float).reshape(*diverged.shape, -1) for x in jax.tree.leaves(obs)]
            with np.errstate(over="ignore"):  # An infinite size is as telling.
                return jp.maximum(sum(jp.sum(x * x, -1) for x in rows), 1)

        described, info = describe(self), after.info
        if "raw_obs" in described.owners:
            first, last = before.info["raw_obs"], info.get("raw_final_obs", info["raw_obs"])
        else:
            first = before.obs
            last = info.get("final_obs", after.obs) if described.auto_resets else after.obs
        return diverged | (terminated & (squared_size(last) / _LEAP**2 > squared_size(first)))


def _checked(given: StatisticsLike) -> Statistics:
    """The `statistics` argument of a wrapper, in NumPy arrays unless it is traced."""
    try:
        fields = Statistics(given.count, given.mean, given.variance)
    except AttributeError:
        raise TypeError(
            "statistics must have count, mean and variance, as env.obs_statistics(state) and "
            f"env.return_statistics(state) do, got a {type(given).__name__}."
        ) from None
    return jax.tree.map(lambda x: on_host(x).astype(jp.zeros(()).dtype), fields)


def _first(given: Statistics | None, values: PyTree, batch: Shape) -> Statistics:
    """The statistics that a reset starts from, for `values` with the leading axes `batch`.

    They get an axis of length 1 for each of the batch's. So they broadcast against the values, and
    nothing mistakes a mean with as many entries as there are envs for a value of each env.
    """
    zeros = jax.tree.map(lambda x: jp.zeros(np.shape(x)[len(batch) :]), values)
    if given is None:
        given = Statistics(jp.asarray(_PRIOR_COUNT), zeros, jax.tree.map(jp.ones_like, zeros))
    wanted, got = jax.tree.map(np.shape, zeros), jax.tree.map(np.shape, given.mean)
    if wanted != got or np.ndim(given.count):
        raise ValueError(
            f"This wrapper normalizes values of shape {wanted}, but its statistics have a mean of "
            f"shape {got} and a count of shape {np.shape(given.count)}. Pass what "
            "obs_statistics(state) or return_statistics(state) returned for the same task."
        )
    return jax.tree.map(lambda x: x.reshape((1,) * len(batch) + x.shape), given)


def limited(normalized: Array, most: Array) -> Array:
    """Finite `normalized` values, clipped to the `most` that any can be which the statistics count.

    So one that they leave out does not reach a learner at its full size.
    """
    size, most = abs(normalized), computed_once(most)
    if not maybe_any(beyond := size > most):
        return normalized
    return jp.where(beyond & (size < np.inf), jp.where(normalized < 0, -most, most), normalized)
