"""Between an env's `mjx_model`, which its code and its randomizer use, and our `System`."""

import dataclasses
import re
from pathlib import Path

import jax
import mujoco
import numpy as np
from mujoco import mjx
from mujoco_playground import MjxEnv

from jumpylite import physics
from jumpylite._core import is_tracer
from jumpylite.interop._shared.adapted_model import differs, held_like, read

# MJX's own records, and how MuJoCo stores the inertia matrix, which changes no result.
_LAYOUT = re.compile(r"_.*|body_simple|dof_simplenum|nC|M_.*|mapM.*|mapD.*")


def sys_of(env: MjxEnv) -> physics.System:
    """Its `mjx_model` came from `mj_model`. Either may have changed since; the first counts."""
    mj = _with_general_free_bodies(env)
    return updated(physics._refreshed(mj), mj, env.mjx_model)._folded()


def with_variables(model: mjx.Model, old: physics.System, new: physics.System) -> mjx.Model:
    """`model`, which stands for `old`, changed to stand for `new`."""
    names = old._varied.keys() | new._varied.keys()
    if "body_mass" in names:
        names.add("body_subtreemass")
    changes = {name: jax.numpy.asarray(read(new, name)) for name in names}
    paths = _paths(model)
    for path in paths.keys() - names if old._model != new._model else ():
        before, value = (read(x._model.mj, path) for x in (old, new))
        if differs(before, value):
            if path == "opt.timestep":
                raise ValueError(
                    "The timestep of a Playground env also sets its number of substeps. Load the "
                    "env with config_overrides={'sim_dt': ...} instead."
                )
            changes[paths[path]] = held_like(read(model, paths[path]), value)
    return model.tree_replace(changes)


def outline(model: mujoco.MjModel | mjx.Model) -> tuple[object, ...]:
    """What a model shares with every changed copy of it."""
    return model.names, model.nq, model.nv, model.nu, model.nbody, model.ngeom


def _with_general_free_bodies(env: MjxEnv) -> mujoco.MjModel:
    """The env's model, compiled again if need be, so that any centre of mass may be randomized.

    MuJoCo keeps only the diagonal of the inertia of a "simple" body, such as a loose cube, and so
    cannot move its centre of mass. MJX can. Without the model's file, that limit remains.
    """
    mj = env.mj_model
    free = mj.jnt_bodyid[mj.jnt_type == mujoco.mjtJoint.mjJNT_FREE]
    if not mj.body_simple[free].any():
        return mj
    try:
        text = Path(env.xml_path).read_text()
        spec = mujoco.MjSpec.from_string(text, include=env.model_assets, assets=env.model_assets)
        for body in free:
            spec.bodies[body].simple = False
        general = spec.compile()
    except (OSError, TypeError, ValueError, IndexError, NotImplementedError):
        return mj
    return general if outline(general) == outline(mj) and _filled(general, mj) else mj


def _filled(general: object, own: object) -> bool:
    """Copy in all that the env's code may have set on its `own` model. False if that cannot be."""
    for name in (x for x in dir(own) if not _LAYOUT.fullmatch(x)):
        value, target = getattr(own, name), getattr(general, name)
        if isinstance(value, np.ndarray):
            if value.shape != target.shape:
                return False
            target[...] = value
        elif isinstance(value, (int, float)):
            if not isinstance(own, mujoco.MjModel):  # Its own numbers are sizes, and are derived.
                setattr(general, name, value)
        elif not callable(value) and not isinstance(value, (bytes, str, tuple)):
            _filled(target, value)
    return True


def updated(sys: physics.System, old: mujoco.MjModel | mjx.Model, new: mjx.Model) -> physics.System:
    """`sys`, which stands for `old`, changed to stand for `new`."""
    changes = {}
    for path, in_mjx in _paths(new).items():
        before = read(old, path if isinstance(old, mujoco.MjModel) else in_mjx)
        value = read(new, in_mjx)
        if differs(before, value):
            value = value if is_tracer(value) else np.asarray(value)
            changes[path] = value.reshape(sys._shape_of(path))
    if "body_mass" in changes:
        changes.pop("body_subtreemass", None)  # It follows.
    return sys.tree_replace(changes)


def _paths(model: mjx.Model) -> dict[str, str]:
    """Where `model` has each field that it shares with an `MjModel`, by the path there."""
    paths = {}
    for prefix, node in (("", model), ("opt.", model.opt)):
        for field in dataclasses.fields(node):
            if not _LAYOUT.fullmatch(field.name) and field.name not in ("opt", "stat"):
                paths[prefix + field.name] = prefix + field.name
    if model.impl == mjx.Impl.JAX:
        for field in dataclasses.fields(model.opt._impl):
            if hasattr(mujoco.MjOption, field.name):
                paths[f"opt.{field.name}"] = f"opt._impl.{field.name}"
    return paths
