"""The constants that MuJoCo derives, for a model whose fields are traced or batched."""

import copy
import functools
from collections.abc import Callable
from typing import NoReturn

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

import jumpylite as jp
from jumpylite._core import float_dtype, is_tracer
from jumpylite._util.types import Array, Arrays
from jumpylite._xla.callbacks import Batch, on_host
from jumpylite.physics._model.compiled import Model, kept_with_model, needlessly_simple


def derived(model: Model, field: str, sources: Arrays) -> Array:
    """`field` as `mj_setConst` gives it from `sources`, with their leading axes."""
    mj, own = model.mj, getattr(model.mj, field)
    if field == "body_subtreemass":  # Rewards read this one, so it is quick and has a derivative.
        return jp.where(subtrees(mj), sources["body_mass"][..., None, :], 0).sum(-1)
    shapes = {name: getattr(mj, name).shape for name in sources}
    batch = np.broadcast_shapes(*(x.shape[: x.ndim - len(shapes[k])] for k, x in sources.items()))
    traced, count = any(map(is_tracer, sources.values())), int(np.prod(batch))
    xp = jnp if traced else np
    rows = {
        name: xp.broadcast_to(value, (*batch, *shapes[name])).reshape(count, *shapes[name])
        for name, value in sources.items()
    }
    if not traced:
        _fill(mj, rows, {field: (filled := np.empty((count, *own.shape)))})
    values = _traceable(model, field)(rows) if traced else filled
    dtype = float_dtype() if own.dtype.kind == "f" else own.dtype
    return jp.asarray(values.reshape(*batch, *own.shape), dtype)


def subtrees(mj: mujoco.MjModel) -> np.ndarray:
    """Whether the body of each column is in the subtree of the body of each row."""
    within = np.eye(mj.nbody, dtype=bool)
    for child in range(mj.nbody - 1, 0, -1):
        within[mj.body_parentid[child]] |= within[child]
    return within


@kept_with_model
def _traceable(model: Model, field: str) -> Callable[[Arrays], Array]:
    fill, shapes = functools.partial(_fill, model.mj), {field: getattr(model.mj, field).shape}

    @jax.custom_jvp
    def constant(sources: Arrays) -> Array:
        inputs = {name: value.astype(float_dtype()) for name, value in sources.items()}
        return on_host(fill, shapes, inputs)[field]

    @constant.defjvp
    def refuse(*_: object) -> NoReturn:
        raise NotImplementedError(
            f"MuJoCo works out sys.{field}, which therefore has no derivative. Compute it from the "
            f"fields that vary, or read jax.lax.stop_gradient(sys).{field}."
        )

    return jax.jit(jax.vmap(constant))


def _fill(original: mujoco.MjModel, sources: Batch, outputs: Batch) -> None:
    ((field, rows),) = outputs.items()
    mj = copy.copy(original)
    mj.body_simple[needlessly_simple(mj)] = 0
    data = mujoco.MjData(mj)
    for row in range(len(rows)):
        for name, values in sources.items():
            setattr(mj, name, values[row])
        try:
            mujoco.mj_setConst(mj, data)
            rows[row] = getattr(mj, field)
        except mujoco.FatalError:  # A step of this model is marked as diverged, with the cause.
            rows[row], data = np.nan, mujoco.MjData(mj)
