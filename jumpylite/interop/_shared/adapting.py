"""What the adapters for brax's envs and for Playground's have in common."""

import functools

import jax
import mujoco
import numpy as np
from mujoco.batch import DATA_FIELDS

from jumpylite import physics
from jumpylite._env.copies import is_wrapper
from jumpylite._util.types import ArrayLike, PyTree
from jumpylite.protocol import Env, Wrapper


def what_to_do_with(env: object) -> str:
    """For an error: what `env` is, which an adapter does not take, and what does take it."""
    if isinstance(env, (str, type)):
        return f"got {env!r}. Make the env first, and pass that."
    classes = {(cls.__module__.partition(".")[0], cls.__name__) for cls in type(env).__mro__}
    if ("mujoco_playground", "MjxEnv") in classes:
        cure = "That is an env of MuJoCo Playground: use jumpylite.interop.playground.adapt."
    elif ("brax", "PipelineEnv") in classes and hasattr(env, "sys"):
        cure = "That is one of brax's: use jumpylite.interop.brax.adapt."
    elif classes & {("gymnasium", "Env"), ("gymnasium", "VectorEnv")}:
        cure = (
            "A Gymnasium env keeps its state inside, so it cannot run on our engines. Its MuJoCo "
            "tasks are among our own: use jumpylite.envs.create('Hopper-v5') and the like."
        )
    elif isinstance(env, Env):
        cure = "That is one of jumpylite's own envs, which need no adapter: use it as it is."
    elif all(hasattr(env, name) for name in ("reset", "step", "action_size")):
        cure = "jumpylite's wrappers and rollouts take that one as it is, on its own physics."
    else:
        cure = "That is no env with brax's reset, step and action_size."
    return f"got a {type(env).__name__}. {cure}"


@functools.lru_cache(256)
def can_be_held(name: str) -> bool:
    """Whether `fields=[name]` would put this field of MJX's data into a state."""
    if name not in DATA_FIELDS:
        return False
    try:
        physics.engine_for(physics.load("<mujoco/>"), fields=[name], backend="mujoco")
    except ValueError:
        return False
    return True


def loaded(mj: mujoco.MjModel) -> physics.System:
    """An env's model, whose code may have written to it without running `mj_setConst`.

    MJX reads few of the constants that this leaves out of date, but MuJoCo goes by them.
    """
    return physics.System(physics.load(mj)._model.edited({}))


def held_like(old: PyTree, value: ArrayLike) -> PyTree:
    """`value` as MJX holds `old`: as a JAX array, a NumPy array, or a number or an enum."""
    if not hasattr(old, "shape"):
        return type(old)(value)
    array = np.array(value, old.dtype).reshape(old.shape)
    return array if isinstance(old, np.ndarray) else jax.numpy.asarray(array)


def with_looks(sys: physics.System, own: mujoco.MjModel, source: physics.System) -> physics.System:
    """`sys` with the colours and such that were written to `own` since `source` was made of it."""
    written = physics.System(source._model, source._varied)
    vars(written)["mj_model"] = own  # A System tells what has been written to this.
    looks = {**written._current_looks(), **sys._current_looks()}
    return physics.System(sys._model, sys._varied, looks)


def pass_sys_on(wrapper_class: type, adapted_class: type) -> None:
    """Make `wrapper.sys = ...` reach an adapted env through another library's wrappers.

    They pass on every attribute that is read, but keep one that is assigned, so the assignment
    would seem to have worked. Around any other env they go on as they did.
    """
    usual = wrapper_class.__setattr__

    def __setattr__(self: object, name: str, value: object) -> None:
        base = self
        while name == "sys" and is_wrapper(base) and name not in vars(self):
            base = vars(base)["env"]
        if isinstance(base, adapted_class):
            Wrapper(self).sys = value  # type: ignore[arg-type]
        else:
            usual(self, name, value)  # type: ignore[call-arg, arg-type]

    wrapper_class.__setattr__ = __setattr__  # type: ignore[method-assign, assignment]
