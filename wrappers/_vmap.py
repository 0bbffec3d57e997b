"""A batch of envs."""

import functools
from collections.abc import Callable

import jax
import numpy as np

import jumpylite as jp
from jumpylite._env import stack
from jumpylite._env.copies import copy_with
from jumpylite._env.description import Declaration
from jumpylite._env.poses import StartingAt, pose_arguments
from jumpylite._env.states import after_step, replace, with_rows
from jumpylite._util.checks import key_batch_shape, positive_int
from jumpylite._util.types import Array, ArrayLike, EnvLike, Key, PyTree
from jumpylite._xla import noise
from jumpylite.protocol import State

# The `q` and `qd` of `reset_to`, or nothing for an ordinary reset.
Pose = tuple[Array, ...]
Method = Callable[[PyTree, PyTree], State]


class VmapWrapper(stack.Layer):
    """Run a batch of envs: states and actions gain a leading axis `N`.

    `reset` takes `N` keys. With `batch_size`, it also takes one key, and env `i` then starts from
    `jp.random.split(key, batch_size)[i]`. NumPy values run the envs one after another.
    """

    wrapper_role = "batch"
    _declaration = Declaration(wrapper_role, alike=True)
    _pose: Pose = ()

    def __init__(self, env: EnvLike, batch_size: int | None = None) -> None:
        super().__init__(env)
        self.batch_size = batch_size

    def __setattr__(self, name: str, value: object) -> None:
        if name == "batch_size" and value is not None:
            value = positive_int(name, value)
        super().__setattr__(name, value)

    def reset(self, rng: Key) -> State:
        """Start `N` episodes."""
        keys = _key_per_env(rng, self.batch_size)
        reset = self._vmapped(lambda env: functools.partial(_reset_one, env), rng)
        return reset(keys, _pose_per_env(self._pose, len(keys)))

    def reset_to(self, rng: Key, q: ArrayLike, qd: ArrayLike) -> State:
        """Start `N` episodes at `q` `(N, nq)` and `qd` `(N, nv)`, or all at one pose."""
        rng, q, qd = pose_arguments(rng, q, qd)
        return copy_with(self, _pose=(q, qd)).reset(rng)

    def step(self, state: State, action: Array) -> State:
        """Step every env, with actions of shape `(N, action_size)`."""
        step = self._vmapped(stack.stepper, state.done)
        return after_step(step(*_per_env(state, action)), state)

    def _vmapped(self, method_of: Callable[[EnvLike], Method], like: Array) -> Method:
        """`method_of(env)` for the whole batch. Its arguments are on the backend of `like`."""
        return jp.vmap(method_of(self.env))


def _key_per_env(rng: Key, size: int | None) -> Key:
    """Return `size` keys, from one key or from that many."""
    shape = key_batch_shape(rng)
    if not shape:
        if size is None:
            raise ValueError(
                f"A batched env without a batch_size takes one key per env, got a single key of "
                f"shape {rng.shape}. Pass jp.random.split(key, N), or give the env a batch_size."
            )
        return noise.split(rng, size)
    if size not in (None, shape[0]):
        raise ValueError(
            f"A batch of {size} envs takes one key or {size} keys, got keys of shape {rng.shape}."
        )
    return rng


def _pose_per_env(pose: Pose, size: int) -> Pose:
    """`pose` with a row for each of `size` envs."""
    if any(x.ndim != 1 and x.shape[:1] != (size,) for x in pose):
        raise ValueError(
            f"A batch of {size} envs takes q of shape ({size}, nq) and qd of shape ({size}, nv), "
            f"or one pose for all; got {pose[0].shape} and {pose[1].shape}."
        )
    return tuple(jp.broadcast_to(x, (size, len(x))) if x.ndim == 1 else x for x in pose)


def _reset_one(env: EnvLike, key: Key, pose: Pose) -> State:
    """Reset one env of a batch."""
    return stack.reset(StartingAt(env, *pose) if pose else env, key)


def _per_env(state: State, action: Array) -> tuple[State, Array]:
    """The arguments of a vmapped step, having checked that `action` has a row for each env."""
    if not np.ndim(state.done):
        raise ValueError("A batched env got the state of a single env. Use its own reset's state.")
    action = jp.asarray(action) if isinstance(action, list) else action
    size = len(state.done)
    for leaf in jax.tree.leaves(action):
        if np.shape(leaf)[:1] != (size,):
            raise ValueError(
                f"A batch of {size} envs takes one action per env, of shape ({size}, action_size), "
                f"got {np.shape(leaf)}."
            )

    # What outer code added for the whole batch, such as an epoch's number, goes around the vmap:
    # `after_step` puts it back.
    info, metrics = with_rows(state.info, size), with_rows(state.metrics, size)
    return replace(state, info=info, metrics=metrics), action
