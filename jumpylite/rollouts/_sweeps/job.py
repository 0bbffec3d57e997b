"""Carrying out the runs of a sweep."""

import contextlib
import copy
import dataclasses
import functools
import logging
import math
from collections.abc import Callable
from typing import Any, ClassVar

import jax
import mujoco
import numpy as np

import jumpylite as jp
from jumpylite import envs
from jumpylite._util.types import ArrayLike, EnvLike
from jumpylite.rollouts._collection.chunks import default_max_timestep
from jumpylite.rollouts._collection.collect import collect
from jumpylite.rollouts._policies.policy import Policy, made_for_another, stored_kind, stored_parts
from jumpylite.rollouts._policies.standard import random_policy
from jumpylite.rollouts._storage.episodes import Episode, Episodes
from jumpylite.rollouts._sweeps.digest import digest, env_model_digest
from jumpylite.rollouts._sweeps.model_files import ModelFiles
from jumpylite.rollouts._sweeps.ranges import leaves
from jumpylite.rollouts._sweeps.run import Outcome, Run, Work, failure
from jumpylite.rollouts._sweeps.store import trace_of
from jumpylite.wrappers import VmapWrapper

Measure = Callable[[Episode], ArrayLike]
Reducer = Callable[[np.ndarray], ArrayLike]
# The settings of JAX that change results.
JAX_SETTINGS = (
    "jax_enable_x64",
    "jax_threefry_partitionable",
    "jax_default_prng_impl",
    "jax_random_seed_offset",
    "jax_high_dynamic_range_gumbel",
)


@dataclasses.dataclass(eq=False, kw_only=True)
class Job:
    """What the runs of a sweep share. Calling it carries one out, here or in a worker."""

    # What each run leaves beside its episodes: the names of files, and of columns in the table.
    FILES: ClassVar[tuple[str, ...]] = ()
    FIGURES: ClassVar[tuple[str, ...]] = ()

    name: str | None
    make_env: Callable[..., EnvLike]
    policy: Policy | None = None
    numpy: bool
    n_episodes: int
    batch_size: int
    max_timestep: int | None = None
    metrics: dict[str, tuple[Measure, Reducer]] = dataclasses.field(default_factory=dict)
    stored: bool
    files: ModelFiles | None = None
    # Repeats of one setting share an env, and with it the compiled code.
    _latest: tuple[str, EnvLike, dict[str, str]] | None = None

    def __call__(self, work: Work) -> Outcome:
        run, steps, _ = work
        try:
            of_env = self._options_of_env(run)
            setting = digest(of_env, models=True)
            provided = self.files.provided if self.files else contextlib.nullcontext
            with provided(of_env) as options:
                if self._latest is None or self._latest[0] != setting:
                    env = self._make(options)
                    note = self.policy and made_for_another(self.policy, env)
                    if note and self._latest is None:
                        logging.getLogger("jumpylite").warning(note)
                    self._latest = setting, env, _model_of(env) if self.stored else {}
                _, env, model = self._latest
                policy, made = self._policy_for(work, options)
                episodes = self._collect(env, policy, run.seed, steps)
            metrics = {} if steps else self.metrics
            figures = {name: _reduce(name, *m, episodes) for name, m in metrics.items()}
            return Outcome(
                returns=episodes.returns,
                lengths=episodes.lengths,
                diverged=episodes.diverged,
                metrics=made.metrics | figures,
                _trace=trace_of(episodes) if self.stored else None,
                _model=model,
                _files=made._files,
            )
        except Exception as error:
            return failure(error)

    def _options_of_env(self, run: Run) -> dict[str, Any]:
        return run.options

    def _policy_for(self, work: Work, options: dict[str, Any]) -> tuple[Policy | None, Outcome]:
        """The policy to evaluate in the env of these `options`, and its `FILES` and `FIGURES`."""
        return self.policy, Outcome()

    def _collect(
        self, env: EnvLike, policy: Policy | None, seed: int, steps: int | None
    ) -> Episodes:
        policy = random_policy(env) if policy is None else policy
        key = (jp if self.numpy else jax).random.PRNGKey(seed)
        run = functools.partial(collect, env, policy, key)
        if steps is None:
            return run(n_trajectories=self.n_episodes, max_timestep=self.max_timestep)
        limit = self.max_timestep or default_max_timestep(env) or steps
        return run(n_trajectories=1, max_timestep=min(steps, limit), chunk_steps=steps)

    def label(self) -> str:
        """The text from which the ids of the runs are made."""
        return self.name or getattr(self.make_env, "__name__", type(self.make_env).__name__)

    def is_timed(self) -> bool:
        """Whether a result depends on the speed of the machine."""
        return False

    def digests(self) -> dict[str, str]:
        """Those of the code and of the plain values that decide a run's result besides its id."""
        code = {"env": self.make_env, "policy": self.policy, "metrics": self.metrics}
        arrays = self.policy and jax.tree.leaves(list(stored_parts(self.policy).values()))
        policy = self.policy and [stored_kind(self.policy._rule), arrays]
        sizes = {name: getattr(self, name) for name in ("n_episodes", "batch_size", "max_timestep")}
        of_jax = {name: getattr(jax.config, name) for name in JAX_SETTINGS}
        parts = {**code, "policy's arrays": policy, "mode": self.numpy, **sizes, **of_jax}
        return {name: digest(x) for name, x in parts.items()}

    def _make(self, options: dict[str, Any]) -> EnvLike:
        # Runs share the parts of the options that hold no range, and an env may change its own.
        specs = {id(x): x.copy() for x in leaves(options) if isinstance(x, mujoco.MjSpec)}
        options = copy.deepcopy(options, specs)  # It cannot copy a spec itself.
        if self.name is None:
            env = self.make_env(**options)
            is_batched = np.ndim(env.reset(jp.random.PRNGKey(0)).done)
            return env if is_batched else VmapWrapper(env, self.batch_size)
        # A worker does not know what was registered in the caller's process.
        before = envs._lookup(self.name)[1] if self.name in envs.names() else self.make_env
        envs.register_environment(self.name, self.make_env)
        try:
            return envs.create(self.name, **{"batch_size": self.batch_size, **options})
        finally:  # The caller may have given the name to another class since planning the sweep.
            envs.register_environment(self.name, before)


def _model_of(env: EnvLike) -> dict[str, str]:
    """A digest of the env's model, under the version of MuJoCo, since versions differ in fields.

    Some of a model, such as the friction of a body that seldom touches, shows in no few steps.
    """
    return {mujoco.__version__: found} if (found := env_model_digest(env)) else {}


def _reduce(name: str, measure: Measure, reduce: Reducer, episodes: Episodes) -> float:
    values = [measure(episode) for episode in episodes if not episode.diverged]
    if not values:
        return math.nan
    for x in values:
        _check_number(f"The metric {name!r} must give one number for each episode", x)
    return _check_number(f"The reducer of {name!r} must give one number", reduce(np.array(values)))


def _check_number(rule: str, x: ArrayLike) -> float:
    if np.ndim(x) or np.asarray(x).dtype.kind not in "biuf":
        got = f"the shape {np.shape(x)}" if np.ndim(x) else repr(x)
        raise ValueError(f"{rule}, got {got}.")
    return float(np.asarray(x))
