"""One policy over the product of ranges of env options."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import numbers
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

import jumpylite as jp
from jumpylite import envs
from jumpylite._util.checks import key_batch_shape, positive_int
from jumpylite._util.files import PathLike
from jumpylite._util.progress import Progress
from jumpylite._util.types import EnvLike, Key
from jumpylite.rollouts._policies.policy import PolicyLike, as_policy
from jumpylite.rollouts._storage.load import load_policy
from jumpylite.rollouts._sweeps.digest import digest
from jumpylite.rollouts._sweeps.job import Job, Measure, Reducer
from jumpylite.rollouts._sweeps.local_ray import host_and_port, import_ray
from jumpylite.rollouts._sweeps.model_files import ModelFiles
from jumpylite.rollouts._sweeps.nodes import checked_call
from jumpylite.rollouts._sweeps.ranges import count, expand
from jumpylite.rollouts._sweeps.results import COLUMNS, Sweep
from jumpylite.rollouts._sweeps.run import Executor, Outcomes, Run, Work
from jumpylite.rollouts._sweeps.store import Store
from jumpylite.rollouts._sweeps.workers import run_on_ray

DEFAULT_BATCH, TIMEOUT, _MAX_RUNS = 64, 3600.0, 100_000


def sweep(
    env: str | Callable[..., EnvLike],
    policy: PolicyLike | PathLike | None,
    key: Key,
    options: Mapping[str, Any] | None = None,
    *,
    num_repeats: int = 1,
    n_episodes: int = 10,
    metrics: Mapping[str, Measure | tuple[Measure, Reducer]] | None = None,
    batch_size: int | None = None,
    max_timestep: int | None = None,
    num_workers: int | None = None,
    address: str | None = None,
    timeout: float = TIMEOUT,
    out: PathLike | None = None,
    progress: Progress = True,
    max_runs: int = _MAX_RUNS,
) -> Sweep:
    """Plan a run for each combination of the ranges in `options`, `num_repeats` times over.

    Iterate over the result, or call its `table()`, to carry the runs out. One that raises gives a
    result with an `error`, and the others go on.

    Args:
        env: a name for `envs.create`, or a function from options to an env.
        policy: a policy; the path of a saved one or of a directory of them; or None for random.
        key: one key. A NumPy key runs NumPy mode, and a JAX key compiles each setting.
        options: the env's options, with a `Range` wherever one varies.
        num_repeats: runs of each setting, each with its own seed.
        n_episodes: episodes in each run.
        metrics: by name, `measure(episode) -> number`, which is averaged over a run's episodes, or
            a pair `(measure, reduce)`, where `reduce` takes an array of the numbers. Episodes that
            diverged are left out.
        batch_size: envs that the policy acts for at once; `n_episodes` by default, up to 64.
        max_timestep: ends longer episodes, as in `collect`.
        num_workers: None runs in this process. A number runs on the Ray cluster that this process
            is connected to, or else on a private one.
        address: `'HOST:PORT'` of a running Ray cluster, of which this machine is a node. The runs
            go there, by default on as many workers as it holds, and the cluster is left running.
        timeout: the seconds after which a run on Ray is stopped and reported as failed.
        out: a directory that keeps finished runs. A sweep skips the runs that it finds there,
            once it has checked that it would give the same. If not, it raises `ValueError`.
        progress: whether to show a bar, or a function `progress(finished, total)`.
        max_runs: a larger sweep is refused.
    """
    options, metrics = _as_dict("options", options), _as_dict("metrics", metrics)
    if key_batch_shape(key):
        raise ValueError(f"sweep takes one key, got keys of shape {key.shape}.")
    name, make_env = resolve_env(env, set(options))
    n_episodes = positive_int("n_episodes", n_episodes)
    batch_size = min(n_episodes, DEFAULT_BATCH) if batch_size is None else batch_size
    if isinstance(policy, (str, os.PathLike)):
        policy = load_policy(policy)
    job = Job(
        name=name,
        make_env=make_env,
        policy=None if policy is None else as_policy(policy),
        numpy=jp.backend_of(key) == "numpy",
        n_episodes=n_episodes,
        batch_size=positive_int("batch_size", batch_size),
        max_timestep=None if max_timestep is None else positive_int("max_timestep", max_timestep),
        metrics={label: _metric(label, metric) for label, metric in metrics.items()},
        stored=out is not None,
    )
    return planned(
        job, key, options, num_repeats, num_workers, address, timeout, out, progress, max_runs
    )


def planned(
    job: Job,
    key: Key,
    options: dict[str, Any],
    num_repeats: int,
    num_workers: int | None,
    address: str | None,
    timeout: float,
    out: PathLike | None,
    progress: Progress = True,
    max_runs: int = _MAX_RUNS,
) -> Sweep:
    """The sweep whose runs `job` carries out. The other arguments are those of `sweep`."""
    runs = _runs(job.label(), key, options, num_repeats, max_runs)
    execute = _executor(job, runs, num_workers, address, timeout)
    folder = None if out is None else Path(out).expanduser().absolute()
    store = None if folder is None else Store(folder, job.digests(), execute, job.FILES)
    return Sweep(runs, [*job.FIGURES, *job.metrics], execute, store, progress)


def _as_dict(name: str, value: object) -> dict[str, Any]:
    if value is not None and not isinstance(value, Mapping):
        raise TypeError(f"{name} must be a dict from names to values, got {value!r}.")
    return dict(value or {})


def resolve_env(env: object, options: set[str]) -> tuple[str | None, Callable[..., EnvLike]]:
    """Its name, if it has one, and what makes it. A task must know the `options`."""
    if isinstance(env, str):
        of_create = inspect.signature(envs.create).parameters
        return envs._lookup(env, options - of_create.keys())
    if not callable(env):
        raise TypeError(
            "sweep makes an env for each setting, so it takes a name such as 'hopper' or a "
            f"function of the options, got a {type(env).__name__}."
        )
    return None, env


def _metric(name: object, metric: object) -> tuple[Measure, Reducer]:
    if not isinstance(name, str) or name in COLUMNS:
        raise ValueError(f"A metric's name is text other than {', '.join(COLUMNS)}; got {name!r}.")
    pair = (metric, np.mean) if callable(metric) else metric
    if not (isinstance(pair, (tuple, list)) and len(pair) == 2 and all(map(callable, pair))):
        raise TypeError(
            f"The metric {name!r} must be a function of an episode, or a pair of one and a "
            f"reducer such as np.max, got {metric!r}."
        )
    return pair[0], pair[1]


def _runs(env: str, key: Key, options: dict[str, Any], repeats: int, max_runs: int) -> list[Run]:
    repeats = positive_int("num_repeats", repeats)
    total = count(options) * repeats
    if not total:
        raise ValueError(f"One of the ranges is empty, so there is nothing to run: {options}.")
    if total > positive_int("max_runs", max_runs):
        raise ValueError(
            f"This sweep has {total:,} runs, over the limit of {max_runs:,}. Use fewer values or "
            "repeats, or raise max_runs."
        )
    words = jp.to_numpy(key).tolist()
    runs: dict[str, Run] = {}
    for setting, varied in expand(options):
        for repeat in range(repeats):
            name = digest([env, words, setting, repeat])
            twin = runs.get(f"r{name[:12]}")
            if twin and digest(twin.options, models=True) != digest(setting, models=True):
                name = digest([env, words, setting, repeat], models=True)
            seed = int(name, 16) % 2**31
            # With a letter first, or a spreadsheet would read an id like 12e45 as a number.
            run = Run(id=f"r{name[:12]}", seed=seed, repeat=repeat, varied=varied, options=setting)
            if runs.setdefault(run.id, run) is not run:
                raise ValueError(
                    f"The ranges give {varied} twice. To run the same options again, use repeats."
                )
    return list(runs.values())


def _executor(
    job: Job, runs: list[Run], num_workers: int | None, address: str | None, timeout: float
) -> Executor:
    if not isinstance(timeout, numbers.Real) or not float(timeout) > 0:
        raise ValueError(f"timeout must be a positive number of seconds, got {timeout!r}.")
    if address is not None:
        host_and_port(address)
    elif num_workers is None:
        return functools.partial(_run_here, job)
    workers = len(runs) if num_workers is None else positive_int("num_workers", num_workers)
    ray = import_ray()
    job = dataclasses.replace(job, files=ModelFiles(job.make_env, (run.options for run in runs)))
    return functools.partial(run_on_ray, ray, address, checked_call(), job, workers, float(timeout))


def _run_here(job: Job, work: list[Work]) -> Outcomes:
    job = dataclasses.replace(job)  # A copy makes its envs anew, as a worker does.
    return ((item, job(item)) for item in work)
