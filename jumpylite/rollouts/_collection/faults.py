"""What counts as a fault in the values of a step, and what to call it."""

import functools
import math
import operator
from collections.abc import Callable

import jax
import numpy as np

import jumpylite as jp
from jumpylite._env.description import describe
from jumpylite._env.info_keys import BEFORE_RESET
from jumpylite._util.types import Array, Arrays, EnvLike, PyTree, Shape
from jumpylite.protocol import State

# By a field's name, the lowest and highest value that each of one env's entries may have. A field
# that is left out must be finite.
Bounds = dict[str, tuple[Array, Array]]

POLICY_FIELDS = ("action", "memory", "extras")
_FINAL_OBS = "info['final_obs']"
# Follows the name of a field, for its value before the auto-reset replaced it.
_OVERWRITTEN = " before the reset that ends this step"
# With these, the step that starts a new episode reports on the one that ended.
_REPORTS = ("reward", "done", "metrics", "info['diverged']", _FINAL_OBS, "action", "extras")
# Of several faults in one step, the first in this order is named, after any divergence.
_ORDER = ("obs", "reward", "done", "metrics", _FINAL_OBS, "pipeline_state", "data", "info", "")


def fields(
    state: State, is_leaf: Callable[[object], bool] | None = None, **others: PyTree
) -> Arrays:
    """The float arrays of a state and of the policy, by the names that a user would type."""
    found = {name + _OVERWRITTEN: x for name, x in state.info.get(BEFORE_RESET, {}).items()}
    for prefix, tree in {"": state, **others}.items():
        for path, x in jax.tree.leaves_with_path(tree, is_leaf):
            name = (prefix + jax.tree_util.keystr(path)).removeprefix(".")
            inexact = hasattr(x, "dtype") and jax.dtypes.issubdtype(x.dtype, np.inexact)
            if inexact and not name.startswith(f"info[{BEFORE_RESET!r}]"):
                found[name] = x
    return found


def totals(env: EnvLike) -> set[str]:
    """The keys of the wrappers' sums, which only repeat what the reward and the metrics show."""
    return describe(env).owners.keys() & {"episode_metrics", "eval_metrics"}


def is_from_reset(name: str) -> bool:
    """Whether an auto-reset fills this field on the step that ends an episode."""
    return not name.startswith(_REPORTS) and not name.endswith(_OVERWRITTEN)


def with_sentinels(bounds: Bounds, values: Arrays, fresh: np.ndarray) -> Bounds:
    """Widen `bounds` to the infinities in the envs that are `fresh` from a reset."""
    bounds = dict(bounds)
    for name, x in values.items():
        rows = _rows(x, fresh.shape)[fresh.ravel()]
        if np.isinf(rows).any() and not np.iscomplexobj(rows):
            most = np.full(rows.shape[1:], jax.dtypes.finfo(x.dtype).max)
            low, high = bounds.get(name, (-most, most))
            low = np.where((rows == -np.inf).any(axis=0), -np.inf, low).astype(x.dtype)
            high = np.where((rows == np.inf).any(axis=0), np.inf, high).astype(x.dtype)
            bounds[name] = jp.asarray(low), jp.asarray(high)
    return bounds


def any_fault(values: Arrays, bounds: Bounds) -> Array:
    """Whether any env has a fault. This is the part that runs at every step."""
    # XLA makes a kernel of each reduction, so masks are joined first.
    by_shape: dict[Shape, list[Array]] = {}
    for name, x in values.items():
        by_shape.setdefault(x.shape, []).append(_wrong(name, x, bounds))
    masks = [functools.reduce(operator.or_, alike).ravel() for alike in by_shape.values()]
    return jp.concatenate(masks).any()


def members_at_fault(values: Arrays, bounds: Bounds, batch: Shape) -> np.ndarray:
    """For each env, counted flat, whether it has a fault."""
    masks = [np.asarray(_wrong(name, _rows(x, batch), bounds)) for name, x in values.items()]
    return np.any([mask.any(axis=tuple(range(1, mask.ndim))) for mask in masks], axis=0)


def first_fault(
    values: Arrays, bounds: Bounds, batch: Shape, member: int
) -> tuple[str, str] | None:
    """The name of the first field that has a fault in this env, and a sentence about it."""
    for name in sorted(values, key=_rank):
        row = _rows(values[name], batch)[member]
        wrong = np.asarray(_wrong(name, jp.asarray(row), bounds))
        if wrong.any() and _is_divergence(name):
            return name, f"the physics diverged ({name} is set)"
        if wrong.any():
            index = np.unravel_index(wrong.argmax(), wrong.shape)
            place = f"[{', '.join(map(str, index))}]" if index else ""
            field, when, _ = name.partition(_OVERWRITTEN)
            return name, f"{field}{place} is {row[index]}{when}"
    return None


def _wrong(name: str, x: PyTree, bounds: Bounds) -> Array:
    if _is_divergence(name):
        return jp.not_equal(x, 0)
    if name.startswith("extras"):  # No reset shows which infinities are meant, as in masked logits.
        return jp.isnan(x)
    limits = bounds.get(name.replace(_FINAL_OBS, "obs").removesuffix(_OVERWRITTEN))
    if limits is None or limits[0].shape != x.shape[x.ndim - limits[0].ndim :]:
        limits = bounds.get(name)
    return ~jp.isfinite(x) if limits is None else ~((x >= limits[0]) & (x <= limits[1]))


def _is_divergence(name: str) -> bool:
    return name == "info['diverged']" or name.endswith(".diverged")


def _rank(name: str) -> tuple[bool, bool, bool, int]:
    place = next(i for i, start in enumerate(_ORDER) if name.startswith(start))
    return not name.startswith("action"), not _is_divergence(name), _OVERWRITTEN in name, place


def _rows(x: Array, batch: Shape) -> np.ndarray:
    """A row for each env. What the batch shares appears in every row."""
    size = math.prod(batch)
    if x.shape[: len(batch)] == batch:
        return np.asarray(x).reshape(size, *x.shape[len(batch) :])
    return np.broadcast_to(np.asarray(x), (size, *x.shape))
