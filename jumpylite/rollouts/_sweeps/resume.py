"""Checking that this sweep would give the runs that an earlier one saved."""

import contextlib
import logging
from typing import Any

import numpy as np

from jumpylite.rollouts._sweeps.behaviour import departure, first_unequal
from jumpylite.rollouts._sweeps.run import Executor, Outcome, Run, Work
from jumpylite.rollouts._sweeps.store import Store

_FIRST_STEPS = 16
_CLOSE: dict[str, Any] = {"rtol": 1e-3, "atol": 1e-3}
_FAILED = "The saved run %s is kept unchecked, because running it again failed. %s"
_log = logging.getLogger("jumpylite")


def resume(store: Store, runs: list[Run], execute: Executor) -> dict[str, Outcome]:
    """The saved outcomes of these runs, by id. Raises if running them again contradicts one.

    Each is run again for its first steps, and one to its end. If the code or its data seem to have
    changed, each is run to its end, and must come out exactly as it did.
    """
    saved = {run.id: found for run in runs if (found := store.load(run))}
    outcomes = {name: outcome for name, (outcome, _) in saved.items()}
    suspects = {name: changed for name, (_, changed) in saved.items() if changed}
    if suspects:
        outcomes |= _run_again(store, [run for run in runs if run.id in suspects], saved, execute)
    others = [run for run in runs if run.id in saved and run.id not in suspects]
    if traced := [run for run in others if outcomes[run.id]._trace is not None]:
        _check_traces(store, traced, outcomes, execute)
    elif others:
        ((_, new),) = execute([Work(others[0])])
        _compare_returns(others[0], outcomes[others[0].id], new)
    return outcomes


def _run_again(
    store: Store, runs: list[Run], saved: dict[str, tuple[Outcome, list[str]]], execute: Executor
) -> dict[str, Outcome]:
    fresh: dict[str, Outcome] = {}
    with contextlib.closing(execute(list(map(Work, runs)))) as results:
        for (run, _), new in results:
            old, changed = saved[run.id]
            if not _reproduces(old, new):
                store.refuse(", ".join(changed))
            if not fresh and len(runs) > 1:
                message = "Something in the %s has changed, so all %d saved runs are run again."
                _log.warning(message, " and ".join(changed), len(runs))
            store.save(run, new)
            fresh[run.id] = new
    return fresh


def _check_traces(
    store: Store, runs: list[Run], saved: dict[str, Outcome], execute: Executor
) -> None:
    work = [Work(runs[0]), *(Work(run, _FIRST_STEPS) for run in runs[1:])]
    with contextlib.closing(execute(work)) as results:
        for item, new in results:
            if new.error:
                _log.warning(_FAILED, item.run.id, new.error)
            elif change := _change(saved[item.run.id], new, item.steps):
                if _repeatable(item, new, execute):
                    store.refuse(f"its policy, env or metrics. In the run {item.run.id}, {change}")
                _log.warning(
                    "The run %s comes out differently each time, so the runs in %s cannot be "
                    "checked. Draw random numbers from the key alone to have them checked.",
                    item.run.id,
                    store.directory,
                )
                return


def _change(old: Outcome, new: Outcome, steps: int | None) -> str | None:
    """What `new` does differently, beyond rounding. With `steps`, it has only so many."""
    if any(new._model.get(version, digest) != digest for version, digest in old._model.items()):
        return "the model differs"
    assert old._trace is not None and new._trace is not None
    trace = old._trace if steps is None else old._trace[: min(steps, old.lengths[0])]
    if found := departure(trace, new._trace):
        return found
    if steps is None and first_unequal(trace, new._trace) is None:
        if old.lengths[0] != new.lengths[0]:
            return "the episodes end at other steps"
        # Otherwise rounding may have led the later episodes elsewhere.
        if np.array_equal(old.returns, new.returns):
            for name in old.metrics.keys() | new.metrics.keys():
                pair = old.metrics.get(name, np.inf), new.metrics.get(name, np.inf)
                if not np.isclose(*pair, rtol=1e-5, atol=0, equal_nan=True):
                    return f"the metric {name!r} differs"
    return None


def _reproduces(old: Outcome, new: Outcome) -> bool:
    pairs = [(getattr(old, x), getattr(new, x)) for x in ("returns", "lengths", "diverged")]
    pairs += [(value, new.metrics.get(name, ())) for name, value in old.metrics.items()]
    if new._trace is None or old.metrics.keys() != new.metrics.keys():  # A failure has no trace.
        return False
    if old._trace is None:  # It is from a release with another engine.
        return all(np.allclose(a, b, **_CLOSE, equal_nan=True) for a, b in pairs)
    return all(np.array_equal(a, b, equal_nan=True) for a, b in [*pairs, (old._trace, new._trace)])


def _repeatable(work: Work, outcome: Outcome, execute: Executor) -> bool:
    ((_, again),) = execute([work])
    return bool(again.error) or not _change(outcome, again, work.steps)


def _compare_returns(run: Run, old: Outcome, new: Outcome) -> None:
    """For a run without a trace. Rounding alone can change a long episode's return entirely."""
    if new.error:
        _log.warning(_FAILED, run.id, new.error)
    elif not np.allclose(old.returns, new.returns, **_CLOSE, equal_nan=True):
        _log.warning(
            "The run %s was saved with a mean return of %.6g, and now gives %.6g. An earlier "
            "version saved it, so this may only be another engine's rounding, and the saved runs "
            "are kept. If you have changed the policy or the env, use another directory.",
            run.id,
            old.returns.mean(),
            new.returns.mean(),
        )
