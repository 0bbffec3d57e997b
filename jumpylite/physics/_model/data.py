"""Between the fields of a state and MuJoCo's `MjData`."""

import mujoco
import numpy as np

import jumpylite as jp
from jumpylite._core import float_dtype, is_tracer
from jumpylite._util.types import Arrays
from jumpylite.physics._model.clock import REMAINDER, TIMED, remainder_of, remainder_shape, restore
from jumpylite.physics._model.plan import INPUTS
from jumpylite.physics._model.state import State
from jumpylite.physics._model.system import System

_SIZES = ("nq", "nv", "nu", "na", "nbody", "neq", "nmocap", "nhistory", "nplastic", "nuserdata")


def inputs_in(data: mujoco.MjData, mj: mujoco.MjModel) -> Arrays:
    """Copies of all that a step of the model `mj` reads of `data`, in the default float type."""
    for name in _SIZES:
        if (theirs := getattr(data.model, name)) != getattr(mj, name):
            raise ValueError(
                f"This MjData is of a model with {name} = {theirs}, and sys has "
                f"{getattr(mj, name)}. Make it with mujoco.MjData(sys.mj_model)."
            )
    inputs = {name: jp.array(getattr(data, name), float) for name in sorted(INPUTS)}
    if remainder_shape(mj):
        exact = {name: np.array([getattr(data, name)]) for name in TIMED}
        inputs[REMAINDER] = jp.array(remainder_of(exact, float_dtype())[0], float)
    return inputs


def to_data(sys: System, state: State) -> mujoco.MjData:
    """Return a new `MjData` of `sys.mj_model`, from which `mj_step` goes on as `step` would.

    `state` is that of one simulation, in NumPy or JAX arrays. The derived fields are those of
    `mj_forward`. `ctrl` and the applied forces are zero unless the state holds them.
    """
    if not isinstance(sys, System) or not isinstance(state, State):
        raise TypeError(
            "to_data takes a System and a physics state, such as env.sys and state.pipeline_state, "
            f"got a {type(sys).__name__} and a {type(state).__name__}."
        )
    held = {name: x for name, x in state._fields.items() if name in INPUTS or name == REMAINDER}
    if any(map(is_tracer, (*held.values(), *sys._varied.values()))):
        raise TypeError("An MjData cannot hold traced values. Call to_data outside jit and vmap.")
    if np.ndim(state.q) > 1 or sys._plain._varied:
        raise ValueError(
            "An MjData holds one simulation of one model, and this is a batch. Take a member of "
            "it with jax.tree.map(lambda x: x[0], batch)."
        )
    data = mujoco.MjData(sys.mj_model)
    values = {name: np.array(x, np.float64) for name, x in held.items()}
    if REMAINDER in values:
        restore({name: values[name][None] for name in TIMED}, values.pop(REMAINDER))
    for name, value in values.items():
        if value.shape != (shape := np.shape(getattr(data, name))):
            raise ValueError(f"{name} must have shape {shape} for this model, got {value.shape}.")
        setattr(data, name, value)
    mujoco.mj_forward(sys.mj_model, data)
    return data
