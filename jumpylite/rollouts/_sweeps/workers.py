"""The runs of a sweep, spread over Ray workers."""

import collections
import contextlib
import functools
import pickle
import time
import uuid
from collections.abc import Callable, Iterator
from types import ModuleType

import jax

from jumpylite import physics
from jumpylite._util.checks import usable_cores
from jumpylite.rollouts._sweeps.job import JAX_SETTINGS, Job
from jumpylite.rollouts._sweeps.local_ray import joined_ray, local_ray
from jumpylite.rollouts._sweeps.nodes import Checked
from jumpylite.rollouts._sweeps.run import Outcome, Outcomes, Work, failure

_ATTEMPTS = 3
_SECONDS_FOR_A_NEW_NODE = 600
# Workers take these settings from the caller too, though they change no result.
_CHECKS = ("jax_debug_key_reuse", "jax_legacy_prng_key")
# Sweeps that are read side by side share one Ray, which the last to finish stops or leaves.
_our_ray = contextlib.ExitStack()
_num_sweeps = 0
_joined: str | None = None


def run_on_ray(
    ray: ModuleType,
    address: str | None,
    call: Checked,
    job: Job,
    workers: int,
    timeout: float,
    runs: list[Work],
) -> Outcomes:
    """Yield each run and its outcome as they finish. A run that is lost yields a failure.

    It uses the Ray at `address`, or the one that this process is connected to, or a private one.
    """
    try:
        # The id keeps a worker from using the env that it made for an earlier sweep.
        pickled = ray.cloudpickle.dumps((uuid.uuid4(), job))
    except (TypeError, pickle.PicklingError) as error:
        raise TypeError(
            f"The env, policy or metrics cannot be sent to workers: {error}. Make such objects "
            "inside the function that uses them, or leave out num_workers."
        ) from error

    # XLA takes every core that it sees, so a run against the clock can share no machine.
    alone = job.is_timed()
    with _connected(ray, address, min(workers, len(runs)), alone) as (workers, cpus, threads):
        task = ray.remote(num_cpus=cpus, max_retries=_ATTEMPTS - 1)(call)
        settings = {name: getattr(jax.config, name) for name in JAX_SETTINGS + _CHECKS}
        set_up = ray.put(pickle.dumps(functools.partial(_set_up, pickled, settings, threads)))

        def submit(run: Work) -> object:
            return task.remote(set_up, ray.cloudpickle.dumps(run))

        yield from _drain(ray, submit, runs, workers, cpus, timeout)


@contextlib.contextmanager
def _connected(
    ray: ModuleType, address: str | None, workers: int, alone: bool
) -> Iterator[tuple[int, int, int]]:
    """Yield how many workers to use, the CPUs that each asks Ray for, and its physics threads."""
    global _num_sweeps, _joined
    if ray.is_initialized() and address != _joined:
        raise RuntimeError(
            "This process is connected to a Ray that the sweep does not name. Finish any other "
            "sweep first. If you have called ray.init, leave out the address or call ray.shutdown."
        )
    _num_sweeps += 1
    try:
        if address and not ray.is_initialized():
            _our_ray.enter_context(joined_ray(ray, address))
            _joined = address
        if ray.is_initialized():
            workers, cores = _share(ray, workers, alone)
            yield workers, cores, cores
        else:
            workers = 1 if alone else workers
            _our_ray.enter_context(local_ray(ray, workers))
            yield workers, 1, max(1, usable_cores() // workers)
    finally:
        _num_sweeps -= 1
        if not _num_sweeps:
            _joined = None
            _our_ray.close()


def _cores(ray: ModuleType) -> list[int]:
    """Those of each node that is alive."""
    return [int(node["Resources"].get("CPU", 0)) for node in ray.nodes() if node["Alive"]]


def _share(ray: ModuleType, workers: int, alone: bool) -> tuple[int, int]:
    """How many workers the cluster holds, and the most cores that each can have."""
    nodes = _cores(ray)
    if not sum(nodes):
        raise RuntimeError(
            "The Ray cluster has no CPUs. Add a node that has some. To sweep on this machine, "
            "leave out the address or call ray.shutdown()."
        )
    if alone:  # Only the largest nodes, so that every run has as many cores.
        return min(workers, nodes.count(max(nodes))), max(nodes)
    workers = min(workers, sum(nodes))
    sizes = range(1, max(nodes) + 1)
    return workers, max(size for size in sizes if sum(n // size for n in nodes) >= workers)


def _drain(
    ray: ModuleType,
    submit: Callable[[Work], object],
    runs: list[Work],
    workers: int,
    cpus: int,
    timeout: float,
) -> Outcomes:
    waiting, had_a_node = collections.deque(runs), time.monotonic()
    running: dict[object, tuple[Work, float]] = {}
    try:
        while waiting or running:
            # The next call would start a Ray with its defaults, which listens on every interface.
            if not ray.is_initialized():
                raise RuntimeError(
                    "Ray was shut down during the sweep. Ask for its results again to finish it."
                )
            while waiting and len(running) < workers:
                run = waiting.popleft()
                running[submit(run)] = run, time.monotonic() + timeout
            ready, _ = ray.wait(list(running), timeout=0.5)
            # Ray would keep the runs in its queue for ever.
            if ready or max(_cores(ray), default=0) >= cpus:
                had_a_node = time.monotonic()
            elif time.monotonic() > had_a_node + _SECONDS_FOR_A_NEW_NODE:
                raise RuntimeError(
                    f"For {_SECONDS_FOR_A_NEW_NODE} s the Ray cluster has had no node with the "
                    f"{cpus} CPUs that a run takes. Resume the sweep to use the nodes that it has."
                )
            oldest = next(iter(running))
            if ready:
                yield running.pop(ready[0])[0], _outcome(ray, ready[0])
            elif time.monotonic() > running[oldest][1]:
                ray.cancel(oldest, force=True)
                error = f"No result came in {timeout:g} s. If it needs longer, raise the timeout."
                yield running.pop(oldest)[0], failure(TimeoutError(error))
    finally:
        for ref in running if ray.is_initialized() else ():
            ray.cancel(ref, force=True)


def _outcome(ray: ModuleType, ref: object) -> Outcome:
    try:
        outcome = ray.get(ref)
    except ray.exceptions.WorkerCrashedError:
        cause = f"Its worker died in each of {_ATTEMPTS} attempts. It may have run out of memory."
        return failure(RuntimeError(cause))
    except ray.exceptions.RayError as error:
        return failure(getattr(error, "cause", error))
    if isinstance(outcome, str):  # That node would fail each run that it is given.
        raise RuntimeError(outcome)
    return outcome


def _set_up(job: bytes, settings: dict[str, object], threads: int) -> Job:
    # Several processes cannot share an accelerator: each would claim most of its memory.
    for name, value in {**settings, "jax_platforms": "cpu"}.items():
        jax.config.update(name, value)
    physics.set_num_threads(threads)
    return _unpickled(job)[1]


# The same object serves all of a worker's calls, so that what it has compiled is used again.
_unpickled = functools.lru_cache(maxsize=1)(pickle.loads)
