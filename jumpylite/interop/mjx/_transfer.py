"""Between MuJoCo's `MjModel` and `MjData`, and ours."""

import copy

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jumpylite import physics
from jumpylite._core import float_dtype, is_jax
from jumpylite._util.types import Arrays
from jumpylite.interop._shared.adapted_contacts import SIZES
from jumpylite.interop.mjx._data import Data
from jumpylite.interop.mjx._functions import ours
from jumpylite.interop.mjx._model import Model, checked
from jumpylite.interop.mjx._whole import CONTACTS, INPUTS, WholeData, blank_of

_NOT_MUJOCOS = CONTACTS | {"diverged", "remainder", SIZES}


def put_model(
    m: mujoco.MjModel,
    device: jax.Device | None = None,
    impl: object = None,
    *,
    backend: physics.Backend = "auto",
    **sizes: object,
) -> Model:
    """Return a copy of `m` for our engines. For `backend`, see `physics.init`.

    The other arguments are MJX's, and have no effect.
    """
    if not isinstance(m, mujoco.MjModel):
        raise TypeError(f"put_model takes a mujoco.MjModel, got a {type(m).__name__}.")
    physics.engines(backend)  # Refuses an unknown name.
    return Model(physics._refreshed(m), backend)


def make_data(
    m: Model | mujoco.MjModel,
    device: jax.Device | None = None,
    impl: object = None,
    *,
    contacts: int | None = None,
    **sizes: object,
) -> Data:
    """Return data at the model's start. As in MJX, the derived fields are zero.

    `contacts` is how many can be read at once: by default 4 for each geom that can collide, and
    from 16 to 128. It has no part in the physics. `impl` and Warp's sizes have no effect.
    """
    sys = physics.load(m) if isinstance(m, mujoco.MjModel) else checked(m)._sys
    return _filled(blank_of(sys, contacts), Data._start(sys), device)


def put_data(
    m: mujoco.MjModel,
    d: mujoco.MjData,
    device: jax.Device | None = None,
    impl: object = None,
    *,
    contacts: int | None = None,
    **sizes: object,
) -> Data:
    """Return a copy of `d`, with its derived fields as they are. See also `make_data`."""
    blank, d = blank_of(physics.load(m), contacts), copy.copy(d)
    mujoco.mj_rnePostConstraint(m, d)
    values = {name: getattr(d, name) for name in blank._fields.keys() - _NOT_MUJOCOS}
    for name in CONTACTS - {"ncon"}:
        rows = values[name] = blank._fields[name].copy()
        rows[: d.ncon] = getattr(d.contact, name.removeprefix("contact_"))[: len(rows)]
    data = _filled(blank, values | {"ncon": d.ncon}, device)
    if "remainder" not in data._fields:
        return data
    times = {name: np.array(values[name]) for name in physics._clock.TIMED}
    return jax.device_put(data.replace(**times), device)


def _filled(blank: WholeData, values: Arrays, device: jax.Device | None) -> Data:
    fields = {}
    for name, like in blank._fields.items():
        value, dtype = values.get(name, like), bool if name == "eq_active" else float_dtype()
        fields[name] = (jnp if is_jax(value) else np).array(value, dtype).reshape(like.shape)
    # A loop that is mapped over an explicit axis can carry only arrays that are on its mesh.
    place = jax.P() if device is None and jax.sharding.get_abstract_mesh().explicit_axes else device
    return WholeData(jax.device_put(fields, place), blank._links)


def get_data(m: mujoco.MjModel, d: Data) -> mujoco.MjData | list[mujoco.MjData]:
    """Return `d` as a new `MjData`, or a batch as a list of them."""
    result = [mujoco.MjData(m) for _ in range(len(d.qpos))] if d.qpos.ndim > 1 else mujoco.MjData(m)
    get_data_into(result, m, d)
    return result


def get_data_into(result: mujoco.MjData | list[mujoco.MjData], m: mujoco.MjModel, d: Data) -> None:
    """Write `d` into `result`. The contacts, and the fields that `d` lacks, are `mj_forward`'s."""
    fields = {k: np.asarray(x) for k, x in ours(d)._fields.items() if k not in _NOT_MUJOCOS}
    batch = (len(result),) if isinstance(result, list) else ()
    if fields["qpos"].shape != (*batch, m.nq):
        raise ValueError(
            f"The destination takes a qpos of shape {(*batch, m.nq)}, got {fields['qpos'].shape}."
        )
    for index, data in zip(np.ndindex(batch), result if batch else [result], strict=True):
        own = {k: x[index].reshape(np.shape(getattr(data, k))) for k, x in fields.items()}
        for name in own.keys() & INPUTS:
            setattr(data, name, own[name])
        if np.isfinite(own["qpos"]).all():
            mujoco.mj_forward(m, data)
        for name, value in own.items():
            setattr(data, name, value)
