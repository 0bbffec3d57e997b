"""`init` and `step`: check the arguments, choose the engine, and contain divergence."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp

import jumpylite as jp
from jumpylite._checks import positive_int
from jumpylite._core import float_dtype
from jumpylite._core.backend import holds_jax
from jumpylite.physics import _callback, _host
from jumpylite.physics._bounds import contain
from jumpylite.physics._plan import Plan, plan_for
from jumpylite.physics._state import State
from jumpylite.physics._system import System

_BACKENDS = ("auto", "mujoco", "mjx", "analytic")
_BRAX_BACKENDS = ("generalized", "spring", "positional")


def init(
    sys: System,
    q: Any,
    qd: Any,
    act: Any = None,
    ctrl: Any = None,
    *,
    fields: Iterable[str] = (),
    backend: str = "auto",
) -> State:
    """Return the state of one simulation at time 0. Use `vmap` for a batch.

    Args:
        sys: the model.
        q: joint positions `(nq,)`.
        qd: joint velocities `(nv,)`.
        act: actuator activations `(na,)`; zero by default.
        ctrl: controls `(nu,)` to compute the first derived fields with; zero by default.
        fields: further `MjData` fields that this state and its successors hold, such as
            `'sensordata'`, `'site_xpos'` or `'cfrc_ext'`. Numbers come as floats. An input such as
            `'xfrc_applied'` acts on each step, and is set with `state.replace`.
        backend: `'mujoco'`, `'mjx'`, `'analytic'`, or `'auto'`, which is MJX for JAX values on an
            accelerator and MuJoCo's C engine otherwise. NumPy values never run MJX.
    """
    fields = frozenset([fields] if isinstance(fields, str) else fields)
    plan = _plan(sys, fields, 0)
    mj = plan.model.mj
    inputs = {"qpos": _checked("q", q, (mj.nq,)), "qvel": _checked("qd", qd, (mj.nv,))}
    if act is not None:
        inputs["act"] = _checked("act", act, (mj.na,))
    if ctrl is not None:
        inputs["ctrl"] = _checked("ctrl", ctrl, (mj.nu,))
    return State(_run(plan, sys, inputs, None, backend), plan.model.links)


def step(sys: System, state: State, action: Any, n_frames: int = 1, backend: str = "auto") -> State:
    """Advance one simulation by `n_frames` timesteps under the controls `action` `(nu,)`.

    If the action is not finite or the simulation blows up, the result is `state` with `diverged`
    set, and it stays so until the next `init`. For `backend`, see `init`.
    """
    if not isinstance(state, State):
        raise TypeError(
            f"Expected a physics state, from physics.init or state.pipeline_state, "
            f"got a {type(state).__name__}."
        )
    before = state._fields
    if type(n_frames) is not int or n_frames < 1:
        n_frames = positive_int("n_frames", n_frames)
    plan = _plan(sys, frozenset(before), n_frames)
    inputs = {name: _checked(name, before.get(name), shape) for name, shape in plan.carried}
    inputs["ctrl"] = _checked("action", action, (plan.model.mj.nu,))
    return State(_run(plan, sys, inputs, before, backend), plan.model.links)


def check_backend(backend: str) -> None:
    """Raise unless `backend` names an engine."""
    if backend in _BRAX_BACKENDS:
        raise ValueError(
            f"{backend!r} is one of brax's own physics pipelines, which jumpylite does not have. "
            "Use backend='auto', or leave it out: MuJoCo's C engine on a CPU, MJX on a GPU."
        )
    if backend not in _BACKENDS:
        raise ValueError(f"backend must be one of {', '.join(_BACKENDS)}; got {backend!r}.")


def engine_for_jax(backend: str) -> str:
    """The engine that JAX values run on."""
    if backend != "auto":
        return backend
    return "mujoco" if jax.default_backend() == "cpu" else "mjx"


def _plan(sys: System, fields: frozenset[str], n_frames: int) -> Plan:
    if not isinstance(sys, System):
        raise TypeError(f"Expected a System from physics.load, got a {type(sys).__name__}.")
    return plan_for(sys._model, fields, tuple(sorted(sys._varied)), n_frames)


def _checked(name: str, value: Any, shape: tuple[int, ...]) -> Any:
    if value is None:
        raise ValueError(f"{name} is missing. It should have shape {shape} for this model.")
    if not hasattr(value, "shape"):
        value = jp.asarray(value, float)
    if value.shape != shape:
        batched = len(value.shape) > len(shape)
        hint = " To run a batch of simulations, use jax.vmap or jp.vmap." if batched else ""
        raise ValueError(f"{name} must have shape {shape} for this model, got {value.shape}.{hint}")
    return value


def _run(
    plan: Plan, sys: System, inputs: dict[str, Any], before: dict[str, Any] | None, backend: str
) -> dict[str, Any]:
    check_backend(backend)
    for name, value in sys._varied.items():
        inputs[name] = _checked(f"sys.{name}", value, sys._shape_of(name))
    if holds_jax(inputs.values()) or (before and holds_jax(before.values())):
        return _run_compiled(plan, engine_for_jax(backend), inputs, before)
    if backend == "analytic":
        after = _traced_engine(backend).run(
            plan, {k: jp.asarray(v, float) for k, v in inputs.items()}
        )
    else:
        after = _host.run_one(plan, inputs, float_dtype())
    return contain(before, after)


# Jitted so that an eager loop traces and compiles each engine once.
@functools.partial(jax.jit, static_argnums=(0, 1))
def _run_compiled(
    plan: Plan, engine: str, inputs: dict[str, Any], before: dict[str, Any] | None
) -> dict[str, Any]:
    inputs = {name: jnp.asarray(value, float_dtype()) for name, value in inputs.items()}
    if engine == "mujoco":
        after = _callback.run_contained(plan, inputs, before)
        # A flag has no derivative, and must not bring one into code that reads it.
        return {**after, "diverged": jax.lax.stop_gradient(after["diverged"])}
    return contain(before, _traced_engine(engine).run(plan, inputs))


def _traced_engine(name: str) -> Any:
    """The module of `'mjx'` or `'analytic'`."""
    if name == "mjx":
        from jumpylite.physics import _mjx  # Importing MJX takes a second.

        return _mjx
    from jumpylite.physics import _analytic

    return _analytic
