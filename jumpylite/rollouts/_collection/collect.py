"""Collecting whole episodes."""

import warnings
from collections.abc import Callable

from jumpylite._env.description import declaration, describe, varies_the_model
from jumpylite._util.checks import MAX_BYTES, check_size, in_units, positive_int, size_of
from jumpylite._util.progress import Progress
from jumpylite._util.types import EnvLike, Key
from jumpylite.rollouts._collection.assembly import COLUMNS, Assembly
from jumpylite.rollouts._collection.chunks import Chunks
from jumpylite.rollouts._collection.noted import warn_of_hidden_changes
from jumpylite.rollouts._policies.policy import PolicyLike
from jumpylite.rollouts._storage.episodes import PER_EPISODE, PER_STEP, Episodes
from jumpylite.rollouts._storage.origin import origin_of


def collect(
    env: EnvLike,
    policy: PolicyLike,
    key: Key,
    *,
    n_trajectories: int | None = None,
    n_observations: int | None = None,
    max_timestep: int | None = None,
    abort_fn: Callable[[], bool] | None = None,
    progress: Progress = False,
    keep_memory: bool = True,
    chunk_steps: int | None = None,
    max_bytes: float = MAX_BYTES,
) -> Episodes:
    """Gather whole episodes, in the order in which they start, so short ones are not favoured.

    If the envs of a batch may differ for good, as when each has its own model, each plays an equal
    share of `n_trajectories`, as in `evaluate`.

    Args:
        env: any brax-style env, single or a batch `(N,)`, with auto-reset or without.
        policy: as for `rollout`.
        key: as for `rollout`.
        n_trajectories: the number of episodes.
        n_observations: instead, take episodes until they have at least this many steps in all.
        max_timestep: cut an episode after this many steps, and mark it truncated. A task without
            an `EpisodeWrapper` is cut at its `default_episode_length` unless this is given.
        abort_fn: called between chunks. If it returns true, the episodes that have finished are
            returned, with `aborted` set.
        progress: True for a progress bar, or a function to call with `(done, total)`.
        keep_memory: whether to keep the policy's memory at each step, which sequences start from.
        chunk_steps: steps of each env in a chunk. The episodes don't depend on it.
        max_bytes: a request is refused if its result could be larger. The default is 4 GiB.
    """
    if (n_trajectories is None) == (n_observations is None):
        raise ValueError(
            "collect takes exactly one of n_trajectories and n_observations, got "
            f"{'neither' if n_trajectories is None else 'both'}."
        )
    by_steps = n_trajectories is None
    if by_steps:
        total, unit = positive_int("n_observations", n_observations), "steps"
    else:
        total, unit = positive_int("n_trajectories", n_trajectories), "episodes"
    keep = (*COLUMNS, "memory") if keep_memory else COLUMNS
    chunks = Chunks(env, policy, key, keep, max_timestep, chunk_steps)
    warn_of_hidden_changes(env, chunks.first_state)

    step_bytes = size_of([chunks.row[name] for name in ("obs", *PER_STEP)])
    end_bytes = size_of([chunks.row[name] for name in ("obs", *PER_EPISODE)]) + 8
    limit = chunks.limit or 1
    if by_steps:
        size = (total + limit - 1) * step_bytes + end_bytes
        request, cure = f"{total:,} steps need at least", "Ask for fewer at a time"
    else:
        size = total * (limit * step_bytes + end_bytes)
        reach = f"of {limit:,} steps, the time limit, need" if chunks.limit else "need at least"
        request = f"{total:,} episodes {reach}"
        cure = "Ask for fewer at a time, lower max_timestep, use n_observations"
    check_size(request, size, max_bytes, cure)

    assembly = Assembly(total, by_steps, chunks.num_envs, not by_steps and _envs_may_differ(env))

    def must_stop() -> bool:
        if assembly.num_rows * step_bytes + assembly.num_ends * end_bytes > max_bytes:
            warnings.warn(
                f"collect stopped early at the limit of {in_units(max_bytes)}, and returns the "
                "episodes that have finished. Pass max_timestep, or raise max_bytes.",
                stacklevel=4,
            )
            return True
        return abort_fn is not None and abort_fn()

    aborted = chunks.feed(assembly.add, total, unit, must_stop, progress)
    with chunks.stopwatch("assemble"):
        columns = assembly.finish()
    origin = origin_of(env, chunks.limit)
    return Episodes(**columns, aborted=aborted, timing=chunks.stopwatch.seconds, **origin)


def _envs_may_differ(env: EnvLike) -> bool:
    """Whether an env of the batch keeps something from one episode to the next, or has a model."""
    described = describe(env)
    keeping = (x.keep or not x.fresh for x in map(declaration, described.auto_resets))
    return any(keeping) or any(map(varies_the_model, described.batches))
