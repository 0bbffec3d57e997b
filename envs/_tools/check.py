"""A conformance check for envs."""

import contextlib
import copy
from collections.abc import Iterator, Mapping

import jax
import numpy as np

import jumpylite as jp
from jumpylite._core import is_jax
from jumpylite._util.checks import check_is_env, positive_int
from jumpylite._util.types import EnvLike, PyTree, StateLike

# Rounding differs between the modes, and contact amplifies it within a step.
_TOLERANCE = 1e-2
_MISSING = object()


def check_env(env: EnvLike, steps: int = 10) -> None:
    """Run `env` for `steps` random actions in NumPy and under `jit`, and raise at its first fault.

    Raises:
        ValueError: naming the field, if `step` changes its input, its result differs from that of
            `reset` in structure, shape or dtype, NumPy mode gives a JAX value, a value is not
            finite, the modes disagree by more than 1% of a field's size, or `observation_size` is
            not that of the observations.
    """
    check_is_env(env)
    steps = positive_int("steps", steps)
    key, rng = jp.random.PRNGKey(0), np.random.default_rng(0)
    if getattr(env, "batch_size", 1) is None:  # A batch that takes a key for each env.
        key = jp.random.split(key)
    with _running("reset", "NumPy mode"), jp.numpy_only():
        state = first = env.reset(key)
    _check_values("reset", state)
    _check_observation_size(env, state)
    with _running("reset", "jit"):
        compiled = jax.jit(env.reset)(jp.to_jax(key))
    _check_agreement("reset", state, compiled)

    low, high = np.nan_to_num(getattr(env, "action_range", (-1.0, 1.0)), posinf=1, neginf=-1)
    step = jax.jit(env.step)
    for _ in range(steps):
        action = jp.asarray(rng.uniform(low, high, (*np.shape(state.done), env.action_size)))
        snapshot = copy.deepcopy(state)
        with _running("step", "NumPy mode"), jp.numpy_only():
            after = env.step(state, action)
        _check_unchanged(snapshot, state)
        _check_values("step", after)
        _check_types(first, after)
        with _running("step", "jit"):
            compiled = step(state, action)
        _check_agreement("step", after, compiled)
        state = first if np.all(after.done) else after


@contextlib.contextmanager
def _running(method: str, mode: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise ValueError(f"{method} fails in {mode}: {type(error).__name__}: {error}") from error


def _fields(*states: StateLike) -> Iterator[tuple[PyTree, ...]]:
    """Each field's name, and its value in each state or `_MISSING`."""
    flat = [
        {"state" + jax.tree_util.keystr(path): x for path, x in jax.tree.leaves_with_path(state)}
        for state in states
    ]
    for name in dict.fromkeys(name for fields in flat for name in fields):
        yield name, *(fields.get(name, _MISSING) for fields in flat)


def _check_values(method: str, state: StateLike) -> None:
    for name, value in _fields(state):
        if is_jax(value):
            raise ValueError(
                f"In NumPy mode, {method} returns a JAX array as {name}. Compute it with jp, "
                "jp.nn, jp.random or jumpylite.math, and call any other JAX function as "
                "jp.call_jax(f, x)."
            )
        if np.asarray(value).dtype.kind not in "biufc":
            raise ValueError(f"{method} returns {value!r} as {name}; a state holds only numbers.")
        if not np.isfinite(value).all():
            raise ValueError(f"{method} returns a value that is not finite in {name}: {value}.")
    if np.shape(state.reward) != np.shape(state.done):
        raise ValueError(
            f"After {method}, state.reward has shape {np.shape(state.reward)} and state.done has "
            f"{np.shape(state.done)}. Each must be one number for each env."
        )
    if np.any(state.info.get("diverged", 0)):
        raise ValueError(
            f"The physics diverges in {method}: state.info['diverged'] is set. Look for a NaN in "
            "the pose or the controls, or use a smaller timestep."
        )


def _check_observation_size(env: EnvLike, state: StateLike) -> None:
    def fits(size: PyTree, shape: PyTree) -> bool:
        if isinstance(size, Mapping) or isinstance(shape, Mapping):
            alike = isinstance(size, Mapping) and isinstance(shape, Mapping)
            return alike and set(size) == set(shape) and all(fits(size[k], shape[k]) for k in size)
        size = size.tolist() if isinstance(size, np.ndarray | np.generic | jax.Array) else size
        if isinstance(size, int) and isinstance(shape, tuple):
            return bool(size == (1, *shape)[-1])  # As in brax, the length of the last axis.
        return size == shape or (isinstance(size, list) and tuple(size) == shape)

    # Only an array and a dict have a size.
    if not (isinstance(state.obs, Mapping) or jax.tree_util.all_leaves([state.obs])):
        return
    if (stated := getattr(env, "observation_size", None)) is None:
        return
    shapes = jax.tree.map(lambda x: np.shape(x)[np.ndim(state.done) :], state.obs)
    if not fits(stated, shapes):
        right = shapes if isinstance(shapes, Mapping) or len(shapes) != 1 else shapes[0]
        raise ValueError(
            f"observation_size is {stated}, but one env's observation has the shape {shapes}. A "
            "wrapper passes on the size of the env inside it, so write "
            f"`observation_size = {right}` in the class that makes or changes the observation."
        )


def _check_unchanged(snapshot: StateLike, state: StateLike) -> None:
    for name, old, new in _fields(snapshot, state):
        if not np.array_equal(old, new):
            raise ValueError(
                f"step changes {name} of the state it is given. Return a new one instead, as in "
                "state.replace(info={**state.info, 'key': value})."
            )


def _check_types(first: StateLike, later: StateLike) -> None:
    for name, old, new in _fields(first, later):
        if _describe(old) != _describe(new):
            raise ValueError(
                f"{name} is {_describe(old)} after reset, but {_describe(new)} after step. Both "
                "must return the same fields, shapes and dtypes, or scan and auto-reset fail."
            )
    for field in ("pipeline_state", "data", "obs", "metrics", "info"):
        before: object = jax.tree.structure(getattr(first, field, None))
        after = jax.tree.structure(getattr(later, field, None))
        if before != after:
            raise ValueError(
                f"state.{field} is {before} after reset, but {after} after step. Both must use "
                "the same containers, with None in the same places."
            )


def _check_agreement(method: str, on_numpy: StateLike, on_jax: StateLike) -> None:
    for name, a, b in _fields(on_numpy, on_jax):
        if _describe(a) != _describe(b):
            raise ValueError(
                f"After {method}, {name} is {_describe(a)} in NumPy mode, but {_describe(b)} "
                "under jit. Compute it with jp alone."
            )
        a, b = np.asarray(a, float), np.asarray(b, float)
        if not np.allclose(a, b, rtol=0, atol=_TOLERANCE * np.abs(a).max(initial=0.01)):
            raise ValueError(
                f"After {method}, {name} is {a} in NumPy mode, but {b} under jit. Look for "
                "np.random, or for an attribute of the env that changes between calls."
            )


def _describe(value: PyTree) -> str:
    if value is _MISSING:
        return "missing"
    return f"{jp.to_numpy(value).dtype} of shape {np.shape(value)}"
