"""`init`, `step` and `forward`: check the arguments, and hand them to an engine."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import cast

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

import jumpylite as jp
from jumpylite._core import float_dtype, holds_jax
from jumpylite._util.checks import positive_int
from jumpylite._util.types import Array, ArrayLike, Arrays, Shape
from jumpylite.physics._engines.choice import Backend, Obstacles, choose
from jumpylite.physics._engines.derivatives import differentiable
from jumpylite.physics._engines.engine import Engine, contain
from jumpylite.physics._engines.mujoco import differences
from jumpylite.physics._model.clock import REMAINDER, on_the_tick
from jumpylite.physics._model.compiled import Model, kept_with_model
from jumpylite.physics._model.contacts import SIZES, asks_for_all, requests
from jumpylite.physics._model.data import inputs_in
from jumpylite.physics._model.plan import MAX_VALUE, Plan, plan_for
from jumpylite.physics._model.state import State
from jumpylite.physics._model.system import System


def init(
    sys: System,
    q: ArrayLike,
    qd: ArrayLike,
    act: ArrayLike | None = None,
    ctrl: ArrayLike | None = None,
    *,
    fields: Iterable[str] = (),
    backend: Backend = "auto",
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
            `'xfrc_applied'` acts on each step, and is set with `state.replace`. `'contact'` gives
            `state.contact`, and `'contact:16'` only its first 16 rows.
        backend: an `Engine`, the name of one (`'simd'`, `'simd32'`, `'mujoco'`, `'mjx'` or
            `'analytic'`), or `'auto'`, the first of `physics.engines()` that can run the model.
    """
    names = [fields] if isinstance(fields, str) else list(fields)
    plan = _plan(sys, names, 0, starts=True)
    mj = plan.mj
    inputs = {"qpos": _checked("q", q, (mj.nq,)), "qvel": _checked("qd", qd, (mj.nv,))}
    if act is not None:
        inputs["act"] = _checked("act", act, (mj.na,))
    if ctrl is not None:
        inputs["ctrl"] = _checked("ctrl", ctrl, (mj.nu,))
    if mj.nmocap and "body_pos" in plan.varied:  # A mocap body starts where the model has it.
        inputs["mocap_pos"] = jp.asarray(sys.body_pos)[..., np.flatnonzero(mj.body_mocapid >= 0), :]
    return _run(plan, sys, inputs, None, backend, asks_for_all(names))


def from_data(
    sys: System, mj_data: mujoco.MjData, fields: Iterable[str] = (), *, backend: Backend = "auto"
) -> State:
    """Return the state from which `step` goes on as `mj_step` would from `mj_data`.

    It has copies of all that a step reads, in NumPy arrays of the default float type, and derived
    fields that are computed from those. An applied force is held if it is not zero, or is among
    the `fields`. For these and for `backend`, see `init`.
    """
    if not isinstance(mj_data, mujoco.MjData):
        raise TypeError(f"from_data takes a mujoco.MjData, got a {type(mj_data).__name__}.")
    names = [fields] if isinstance(fields, str) else list(fields)
    names += [name for name in ("qfrc_applied", "xfrc_applied") if getattr(mj_data, name).any()]
    plan = _plan(sys, names, 0)
    inputs = inputs_in(mj_data, plan.mj)
    carried = {name: inputs[name] for name in ("ctrl", *dict(plan._carried))}
    return _run(plan, sys, carried, None, backend, asks_for_all(names))


def step(
    sys: System, state: State, action: ArrayLike, n_frames: int = 1, backend: Backend = "auto"
) -> State:
    """Advance one simulation by `n_frames` timesteps under the controls `action` `(nu,)`.

    If the action is not finite or the simulation blows up, the result is `state` with `diverged`
    set, and it stays so until the next `init`. For `backend`, see `init`.
    """
    if type(n_frames) is not int or n_frames < 1:
        n_frames = positive_int("n_frames", n_frames)
    plan, inputs = _resumed(sys, state, n_frames)
    inputs["ctrl"] = _checked("action", action, (plan.mj.nu,))
    return _run(plan, sys, inputs, state._fields, backend, state._links.lists_all)


def forward(sys: System, state: State, backend: Backend = "auto") -> State:
    """Recompute the derived fields of `state` from its inputs, without advancing time.

    Call it after `state.replace`, or after a step for fields that describe its end. Mocap poses
    count, and so do `ctrl`, `qfrc_applied` and `xfrc_applied` if the state holds them; else they
    are zero.
    """
    plan, inputs = _resumed(sys, state, 0)
    return _run(plan, sys, inputs, state._fields, backend, state._links.lists_all)


def engine_for(
    sys: System, *, fields: Iterable[str] = (), backend: Backend = "auto", numpy: bool = False
) -> Engine:
    """The engine that steps JAX values, or else `numpy` ones, given these arguments of `init`."""
    return choose(_plan(sys, fields, 1), backend, numpy)


def obstacles(sys: System, *, fields: Iterable[str] = ()) -> Mapping[str, str | None]:
    """For `'simd'`, `'analytic'` and the other engines, why it cannot step this model, or None.

    An engine is asked only when you read its entry, so one costs nothing for the others.
    """
    return Obstacles(_plan(sys, fields, 1))


def _plan(sys: System, fields: Iterable[str], n_frames: int, starts: bool = False) -> Plan:
    if not isinstance(sys, System):
        kind = f"{type(sys).__module__}.{type(sys).__qualname__}".removeprefix("builtins.")
        cure = " For one of brax's, pass physics.load(sys.mj_model)." * kind.startswith("brax.")
        raise TypeError(f"Expected a System from physics.load, got a {kind}.{cure}")
    names = frozenset([fields] if isinstance(fields, str) else fields)
    return plan_for(sys._model.planned, names, tuple(sorted(sys._varied)), n_frames, starts)


def _resumed(sys: System, state: State, n_frames: int) -> tuple[Plan, Arrays]:
    if not isinstance(state, State):
        raise TypeError(
            f"Expected a physics state, from physics.init or state.pipeline_state, "
            f"got a {type(state).__name__}."
        )
    held = state._fields
    names = requests({k: np.shape(x) for k, x in held.items()}) if "ncon" in held else held
    plan = _plan(sys, names, n_frames)
    return plan, {name: _checked(name, held.get(name), shape) for name, shape in plan._carried}


def _checked(name: str, value: ArrayLike | None, shape: Shape) -> Array:
    if value is None:
        raise ValueError(f"{name} is missing. It should have shape {shape} for this model.")
    array = cast(Array, value) if hasattr(value, "shape") else jp.asarray(value, float)
    if array.shape != shape:
        batched = len(array.shape) > len(shape)
        hint = " To run a batch of simulations, use jax.vmap or jp.vmap." if batched else ""
        raise ValueError(f"{name} must have shape {shape} for this model, got {array.shape}.{hint}")
    return array


def body_poses(sys: System, state: State) -> Arrays:
    """The `xpos` and `xquat` of one simulation of this model."""
    shapes = _resumed(sys, state, 0)[0].shapes
    return {k: _checked(k, state._fields.get(k), shapes[k]) for k in ("xpos", "xquat")}


def model_inputs(sys: System) -> Arrays:
    """The fields of one model that vary, as a kernel reads them."""
    if sys._retired:
        raise ValueError(
            f"{sys._retired[0]} is the model that the env had before its sys was randomized or "
            "assigned. Simulate self.sys instead. If it is meant to stay as it was, keep a copy "
            "there: self.sys.replace()."
        )
    inputs = {}
    for name, value in sys._varied.items():
        inputs[name] = _checked(f"sys.{name}", value, sys._shape_of(name))
        if name.endswith("range"):  # An open end must not pass for a blow-up.
            inputs[name] = jp.clip(inputs[name], -MAX_VALUE / 2, MAX_VALUE / 2)
    return inputs


def _run(
    plan: Plan,
    sys: System,
    inputs: Arrays,
    before: Arrays | None,
    backend: Backend,
    lists_all: bool,
) -> State:
    if before and SIZES in before:
        rest = {k: x for k, x in before.items() if k != SIZES}
        after = _run(plan, sys, inputs, rest, backend, lists_all)
        return State({**after._fields, SIZES: before[SIZES]}, after._links)
    if sys._varied or sys._retired:
        inputs |= model_inputs(sys)
    traced = holds_jax(inputs.values()) or (before and holds_jax(before.values()))
    advance = _advancer(sys._model, plan, backend, not traced)
    fields, layout = advance(inputs, before), sys._model.layout
    if lists_all:
        fields, layout = _diverged_if_cut(before, fields), layout._replace(lists_all=True)
    return State(fields, layout)


def _diverged_if_cut(before: Arrays | None, after: Arrays) -> Arrays:
    """A step whose contacts do not fit into its list has run out of room."""
    is_cut = after["ncon"] > len(after["contact_dist"])
    return contain(before, {**after, "diverged": jp.where(is_cut, 1.0, after["diverged"])})


@kept_with_model
def _advancer(
    model: Model, plan: Plan, backend: Backend, numpy: bool
) -> Callable[[Arrays, Arrays | None], Arrays]:
    engine = choose(plan, backend, numpy)
    timestep, ticks = plan.mj.opt.timestep, plan.n_frames and REMAINDER not in plan.shapes

    def timed(inputs: Arrays, after: Arrays) -> Arrays:
        if not ticks or after["time"].dtype != np.float32:
            return after
        time = on_the_tick(
            inputs["time"], after["time"], after["diverged"], timestep, plan.n_frames
        )
        return {**after, "time": time}

    if numpy:
        return lambda inputs, before: timed(inputs, engine.advance(plan, inputs, before))

    @jax.jit  # So that an eager loop traces and compiles each engine once.
    def physics_step(inputs: Arrays, before: Arrays | None) -> Arrays:
        inputs = {name: jnp.asarray(value, float_dtype()) for name, value in inputs.items()}
        if engine.derivatives(plan) == "exact":
            after = engine.advance(plan, inputs, before)
        else:
            after = differentiable(engine.advance, differences.changes, plan, inputs, before)
        after = timed(inputs, after)
        # A flag has no derivative, and must not bring one into code that reads it.
        return {**after, "diverged": jax.lax.stop_gradient(after["diverged"])}

    return physics_step
