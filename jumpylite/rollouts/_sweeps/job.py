"""Carrying out the runs of a sweep."""

import copy
import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

import jumpylite as jp
from jumpylite import envs
from jumpylite._types import ArrayLike, EnvLike
from jumpylite.rollouts._collection.collect import collect
from jumpylite.rollouts._policies.policy import Policy
from jumpylite.rollouts._policies.standard import random_policy
from jumpylite.rollouts._storage.episodes import Episode, Episodes
from jumpylite.rollouts._sweeps.digest import digest
from jumpylite.rollouts._sweeps.run import Outcome, Run, failure
from jumpylite.wrappers import VmapWrapper

Measure = Callable[[Episode], ArrayLike]
Reducer = Callable[[np.ndarray], ArrayLike]


@dataclasses.dataclass(eq=False, kw_only=True)
class Job:
    """What the runs of a sweep share. Calling it carries one out, here or in a worker."""

    name: str | None
    make_env: Callable[..., EnvLike]
    policy: Policy | None
    numpy: bool
    n_episodes: int
    batch_size: int
    max_timestep: int | None
    metrics: dict[str, tuple[Measure, Reducer]]
    # Repeats of one setting share an env, and with it the compiled code.
    _latest: tuple[str, EnvLike] | None = None

    def __call__(self, run: Run) -> Outcome:
        try:
            setting = digest(run.options)
            if self._latest is None or self._latest[0] != setting:
                self._latest = setting, self._make(run.options)
            env = self._latest[1]
            episodes = collect(
                env,
                random_policy(env) if self.policy is None else self.policy,
                (jp if self.numpy else jax).random.PRNGKey(run.seed),
                n_trajectories=self.n_episodes,
                max_timestep=self.max_timestep,
            )
            return Outcome(
                returns=episodes.returns,
                lengths=episodes.lengths,
                diverged=episodes.diverged,
                metrics={name: _reduce(name, *m, episodes) for name, m in self.metrics.items()},
            )
        except Exception as error:
            return failure(error)

    def settings(self) -> dict[str, object]:
        """What decides a run's result besides its id."""
        names = ("policy", "n_episodes", "batch_size", "max_timestep", "metrics")
        return {"env": self.make_env, "mode": self.numpy} | {n: getattr(self, n) for n in names}

    def _make(self, options: dict[str, Any]) -> EnvLike:
        # Runs share the parts of the options that hold no range, and an env may change its own.
        options = copy.deepcopy(options)
        if self.name is None:
            env = self.make_env(**options)
            is_batched = np.ndim(env.reset(jp.random.PRNGKey(0)).done)
            return env if is_batched else VmapWrapper(env, self.batch_size)
        # A worker does not know what was registered in the caller's process.
        envs.register_environment(self.name, self.make_env)
        return envs.create(self.name, **{"batch_size": self.batch_size, **options})


def _reduce(name: str, measure: Measure, reduce: Reducer, episodes: Episodes) -> float:
    values = [measure(episode) for episode in episodes]
    for x in values:
        _check_number(f"The metric {name!r} must give one number for each episode", x)
    return _check_number(f"The reducer of {name!r} must give one number", reduce(np.array(values)))


def _check_number(rule: str, x: ArrayLike) -> float:
    if np.ndim(x) or np.asarray(x).dtype.kind not in "biuf":
        got = f"the shape {np.shape(x)}" if np.ndim(x) else repr(x)
        raise ValueError(f"{rule}, got {got}.")
    return float(np.asarray(x))
