"""What every physics env does around its own `reset` and `step`."""

import functools
import inspect
import types
import warnings
import weakref
from collections.abc import Callable
from typing import Any, TypeVar, cast

import jax
import numpy as np
from jax.custom_derivatives import SymbolicZero

import jumpylite as jp
from jumpylite import physics
from jumpylite._core import Array as HostArray
from jumpylite._core import is_jax, is_tracer
from jumpylite._core.leaves import as_float, maybe_any, select, strong, unshared
from jumpylite._env import drawn_model, settings
from jumpylite._env.copies import without_old_traces
from jumpylite._env.states import after_reset, after_step, before_step, physics_of, replace
from jumpylite._util.checks import key_batch_shape
from jumpylite._util.types import Array, ArrayLike, EnvLike, Key, PyTree
from jumpylite.protocol import Env, State

EnvClass = TypeVar("EnvClass", bound=type)
Method = TypeVar("Method", bound=Callable[..., State])


def guard(cls: EnvClass) -> EnvClass:
    """Make the `reset` and `step` of `cls` check their key and report divergence."""
    for kind in (_Reset, _Step):
        method = getattr(cls, kind.name)
        if not isinstance(method, Guard) and not getattr(method, "__isabstractmethod__", False):
            setattr(cls, kind.name, kind(method))
    return cls


def pure_step(method: Method) -> Method:
    """Declare that this `step` leaves its input alone, and returns what `after_step` would.

    NumPy mode then spares the copies around it. A subclass's own `step` is not taken on trust.
    """
    return cast(Method, _PureStep(method))


class GuardedEnv(Env):
    """An env whose subclasses are all guarded."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        guard(cls)

    def _reads_derived_fields(self) -> bool:
        """Whether `step` may read fields such as `xpos` from the state that it is given."""
        return True


class Guard:
    """Stands in a class for its method `name`, and finishes the states that the method returns.

    It is an object because a function cannot show a debugger any code but its own.
    """

    name: str
    __call__: Callable[..., State]
    __wrapped__: Callable[..., State]

    def __init__(self, method: Callable[..., State]) -> None:
        functools.update_wrapper(self, method)

    @property
    def __code__(self) -> types.CodeType:
        """Where `break MyEnv.step` stops."""
        return inspect.unwrap(self).__code__

    def __get__(self, env: EnvLike | None, owner: type | None = None) -> Callable[..., State]:
        if env is None:
            return self
        return types.MethodType(self.__wrapped__ if self._overridden(env) else self, env)

    def _overridden(self, env: EnvLike) -> bool:
        """Whether a subclass is calling, which has yet to finish the state."""
        return getattr(type(env), self.name) is not self


class _Reset(Guard):
    name = "reset"

    def __call__(self, env: EnvLike, /, *args: Key, **kwargs: Key) -> State:
        if self._overridden(env):
            return self.__wrapped__(env, *args, **kwargs)
        rng: Any = next(iter((*args, *kwargs.values())), None)  # It may have any name.
        if key_batch_shape(rng):
            raise ValueError(
                f"{name_of(env)} takes one key, got keys of shape {rng.shape}. To start them all "
                f"at once, pass batch_size={len(rng)} to envs.create, or use jax.vmap(env.reset)."
            )
        if traced := "_traced_settings" in env.__dict__:
            env = without_old_traces(env)
        with settings.running(env):
            state = self.__wrapped__(env, *args, **kwargs)
        if traced:
            state = drawn_model.with_traced_model(env, state)
        info = {**state.info, "diverged": as_float(_diverged(state))}
        state = after_reset(replace(state, info=info), rng)
        settings.note_trace(env, state)
        return state


class _Step(Guard):
    name = "step"
    pure = False

    def __call__(
        self, env: EnvLike, /, state: State, action: Array, *args: object, **kwargs: object
    ) -> State:
        if self._overridden(env):
            return self.__wrapped__(env, state, action, *args, **kwargs)
        if "_traced_settings" in env.__dict__:
            env = without_old_traces(env)
        if type(action) is not HostArray and type(action) is not np.ndarray:
            action = _with_finite_slopes(action)
        if self.pure and not is_jax(state.done):
            with settings.running(env):
                new = self.__wrapped__(env, state, action, *args, **kwargs)
        else:
            action = unshared(action)  # The env may keep it.
            with settings.running(env):
                new = self.__wrapped__(env, before_step(state), action, *args, **kwargs)
            new = after_step(new, state)
        new = _ended_if_diverged(new)
        if type(new.reward) is not HostArray:
            settings.note_trace(env, new)
            _watch_for_partial_gradient(env, state)
        return new


class _PureStep(_Step):
    pure = True


def _with_finite_slopes(action: PyTree) -> PyTree:
    """`action`, with no derivative if it is not finite.

    Such a step's results are dropped, but 0 * NaN would reach whatever the batch's actions share.
    """

    def cut(x: Array) -> Array:
        if not (is_tracer(x) and jax.dtypes.issubdtype(x.dtype, np.floating)):
            return x
        return jp.where(jp.isfinite(x).all(), x, jax.lax.stop_gradient(x))

    return jax.tree.map(cut, action)


def _watch_for_partial_gradient(env: EnvLike, state: State) -> None:
    """Arrange for a warning if JAX differentiates this step by the whole physics state.

    The physics gives `diverged` no derivative, so it has one only if the caller gave it one.
    """
    data = physics_of(state)
    if not _is_physics(data) or not hasattr(data, "xpos") or not is_tracer(data.diverged):
        return
    held = weakref.ref(env)  # JAX keeps the rule for as long as it keeps the trace.

    def rule(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
        env = held()
        varies = not isinstance(tangents[0], SymbolicZero)
        if varies and (not isinstance(env, GuardedEnv) or env._reads_derived_fields()):
            warnings.warn(
                "This is a gradient by a whole pipeline_state, which treats q and the fields "
                "derived from it, such as xpos, as independent. Its part for q lacks whatever the "
                "step reads through them. Differentiate by q and qd through env.reset_to(key, q, "
                "qd) or physics.forward(env.sys, pipeline_state.replace(q=q, qd=qd)).",
                stacklevel=1,
            )
        return primals[0], tangents[0]

    unchanged = jax.custom_jvp(lambda flag: flag)
    unchanged.defjvp(rule, symbolic_zeros=True)
    unchanged(data.diverged)


def _ended_if_diverged(state: State) -> State:
    diverged = _diverged(state)
    if maybe_any(diverged):
        # The physics stood still, so the observation is the last good one. But the action may
        # have put NaN into it, or into anything else.
        ended = replace(
            jax.tree.map(_finite, state, is_leaf=_is_physics),
            reward=jp.zeros_like(state.reward),
            done=jp.ones_like(state.done),
            metrics=jax.tree.map(jp.zeros_like, state.metrics),
        )
        state = select(diverged != 0, ended, state)
    state.info["diverged"] = as_float(diverged)
    return strong(state) if is_jax(diverged) else state


def _finite(x: PyTree) -> PyTree:
    if hasattr(x, "dtype") and jax.dtypes.issubdtype(x.dtype, np.floating):
        return jp.where(jp.isfinite(x), x, 0)
    return x


def _is_physics(node: object) -> bool:
    return isinstance(node, physics.State)


def _diverged(state: PyTree) -> Array:
    data = physics_of(state)
    if _is_physics(data):
        return data.diverged
    flags = [x.diverged for x in jax.tree.leaves(data, is_leaf=_is_physics) if _is_physics(x)]
    return jp.stack([flag.max() for flag in flags]).max() if flags else jp.zeros(())


def name_of(env: object) -> str:
    """The name by which errors refer to `env`: a task's is that of its file."""
    *package, module = type(env).__module__.split(".")
    return module if package == ["jumpylite", "envs"] else type(env).__name__


def checked_action(env: object, action: ArrayLike, size: int) -> Array:
    """Return `action` as a float array, having checked that its shape is `(size,)`."""
    action = as_float(action)
    if action.shape != (size,):
        message = f"{name_of(env)} takes an action of shape {(size,)}, got {action.shape}."
        if action.shape[1:] == (size,):
            message += (
                f" To step {len(action)} envs at once, pass batch_size={len(action)} to "
                "envs.create, or use jax.vmap(env.step)."
            )
        raise ValueError(message)
    return action
