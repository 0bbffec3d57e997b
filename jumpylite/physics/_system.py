"""The model as envs see it: read like brax's `sys`, and varied under `vmap`."""

from __future__ import annotations

import copy
import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import mujoco
import numpy as np

import jumpylite as jp
from jumpylite._checks import suggestion
from jumpylite._core import float_dtype, is_tracer
from jumpylite._types import Array, Arrays, PyTree
from jumpylite.physics._ignored import warn_if_ignored
from jumpylite.physics._model import Model, kept_with_model
from jumpylite.physics._named import KINDS, Element

# The fields that may differ between the envs of a batch, or between episodes.
VARIABLE = tuple(
    """actuator_biasprm actuator_forcerange actuator_gainprm actuator_gear body_inertia body_ipos
    body_mass body_pos dof_armature dof_damping dof_frictionloss geom_friction geom_pos geom_size
    geom_solimp geom_solref jnt_range jnt_stiffness opt.gravity pair_friction qpos0
    site_quat""".split()  # noqa: SIM905
)
# What MuJoCo derives from those. It follows replaced values, unless they are traced or batched.
_DERIVED = frozenset(
    """actuator_acc0 actuator_length0 body_invweight0 body_subtreemass bvh_aabb cam_pos0
    cam_poscom0 dof_M0 dof_invweight0 eq_data geom_aabb geom_rbound geom_sameframe light_pos0
    light_poscom0 site_sameframe tendon_invweight0 tendon_length0""".split()  # noqa: SIM905
)
# Of the variable fields, those whose plain values are compiled into the model, as any other field's
# are. They become leaves only when they are traced or batched, and then they stay leaves.
_COMPILED_IF_PLAIN = frozenset(
    """actuator_forcerange body_pos geom_pos geom_size geom_solimp geom_solref jnt_range
    pair_friction site_quat""".split()  # noqa: SIM905
)


class _Actuators(NamedTuple):
    ctrl_range: Array
    gear: Array


@jax.tree_util.register_pytree_with_keys_class
class System:
    """A model, from `physics.load`. It is immutable; `tree_replace` gives a changed copy.

    Every field of `mujoco.MjModel` is an attribute, such as `sys.body_mass` `(nbody,)` and
    `sys.opt.timestep`, and `sys.body('torso').mass` reads by name. As a pytree, its leaves
    are the variable fields that have been replaced. Those that give shapes, places, ranges and the
    softness of contacts are leaves only once they have been given a traced or a batched value.
    """

    _model: Model
    _varied: dict[str, PyTree]  # Arrays, or the entries of an `in_axes`.

    def __init__(self, model: Model, varied: Arrays | None = None) -> None:
        self.__dict__.update(_model=model, _varied=dict(varied or {}))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in KINDS:
            return functools.partial(Element, self._plain._model.mj, self._varied, name)
        if name in ("vis", "stat"):
            # They can be written to, so they must not be the shared model's.
            return getattr(self.mj_model, name)
        return self._field(name)

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"A System is immutable. Use sys.tree_replace({{{name!r}: value}}).")

    def _field(self, field: str) -> Any:
        if field in self._varied:
            return self._varied[field]
        model = self._plain._model if self._varied and field in _DERIVED else self._model
        return _read(model, field, float_dtype())

    @functools.cached_property
    def _plain(self) -> System:
        return self._folded() if self._varied else System(self._model)

    @functools.cached_property
    def mj_model(self) -> mujoco.MjModel:
        """A copy of the `MjModel`, with all replaced values that are not traced or batched.

        Pictures are drawn from it. Writing to it does not change the physics: use `tree_replace`.
        """
        return copy.copy(self._plain._model.mj)

    @property
    def opt(self) -> _Options:
        """MuJoCo's options, such as `opt.timestep` `()` and `opt.gravity` `(3,)`."""
        return _Options(self)

    @property
    def init_q(self) -> Array:
        """The start pose `(nq,)`: the model's custom numeric `init_qpos`, or else `qpos0`."""
        mj = self._model.mj
        custom = mujoco.mj_name2id(mj, mujoco.mjtObj.mjOBJ_NUMERIC, "init_qpos")
        return self.qpos0 if custom < 0 else jp.array(mj.numeric(custom).data)

    @property
    def link_names(self) -> list[str]:
        """The names of the bodies that have a joint, in the order of a state's `x` and `xd`."""
        return [self._model.mj.body(body).name for body in self._model.layout.bodies]

    @property
    def actuator(self) -> _Actuators:
        """`actuator.ctrl_range` `(nu, 2)`, infinite if unlimited, and `actuator.gear` `(nu,)`."""
        mj = self._model.mj
        limits = np.where(
            mj.actuator_ctrllimited[:, None], mj.actuator_ctrlrange, [-np.inf, np.inf]
        )
        return _Actuators(ctrl_range=jp.array(limits), gear=self.actuator_gear[..., 0])

    def q_size(self) -> int:
        """The number of joint positions, `nq`."""
        return self._model.mj.nq

    def qd_size(self) -> int:
        """The number of joint velocities, `nv`."""
        return self._model.mj.nv

    def act_size(self) -> int:
        """The number of controls, `nu`."""
        return self._model.mj.nu

    def num_links(self) -> int:
        """The number of links."""
        return len(self._model.layout.bodies)

    def replace(self, **changes: PyTree) -> System:
        """`tree_replace`, with keywords."""
        return self.tree_replace(changes)

    def tree_replace(self, changes: Mapping[str, PyTree]) -> System:
        """Return a copy with fields changed, such as `{'body_mass': m, 'opt.timestep': 0.01}`.

        Any field takes a plain value of its own shape. Only some take traced or batched values:
        masses and inertias, gravity, the friction, softness, size and place of geoms, and the like.
        The error for any other lists them all.
        """
        varied, fixed = dict(self._varied), {}
        for field, value in changes.items():
            shape = self._shape_of(field)
            value = jp.asarray(value, float) if isinstance(value, (list, tuple)) else value
            if field in VARIABLE and (value is None or type(value) is int):
                varied[field] = value  # An entry of vmap's in_axes.
                continue
            plain = not is_tracer(value) and np.ndim(value) <= len(shape)
            if field not in VARIABLE and not plain:
                raise ValueError(
                    f"{field!r} cannot vary between envs or episodes. Give it one plain value "
                    f"of shape {shape}, or vary only {', '.join(VARIABLE)}."
                )
            if np.shape(value)[np.ndim(value) - len(shape) :] != shape:
                raise ValueError(f"{field!r} has shape {shape}, got {np.shape(value)}.")
            if field == "body_ipos" and not is_tracer(value):
                self._refuse_moving_simple_bodies(np.asarray(value))
            if field == "site_quat":  # As MuJoCo's compiler does.
                value = value / (value * value).sum(-1, keepdims=True) ** 0.5
            warn_if_ignored(self._model.mj, field, value, {*changes, *varied})
            compiled = plain and field in _COMPILED_IF_PLAIN and field not in varied
            if compiled or field not in VARIABLE:
                fixed[field] = value
            else:  # The caller may go on to write to a plain NumPy array.
                varied[field] = value.copy() if type(value) is np.ndarray else value
        model = self._model.edited(fixed) if fixed else self._model
        return System(model, {name: value for name, value in varied.items() if value is not None})

    def _refuse_moving_simple_bodies(self, ipos: np.ndarray) -> None:
        mj = self._model.mj
        moved = ~np.isclose(ipos, mj.body_ipos).all(axis=-1).reshape(-1, mj.nbody).all(axis=0)
        for body in np.flatnonzero(moved & (mj.body_simple != 0) & (mj.body_dofnum > 0)):
            raise ValueError(
                f"'body_ipos' cannot vary for the body {mj.body(body).name or int(body)!r}, "
                "because MuJoCo compiled it as simple. Leave its row as it is, or give it "
                'simple="false" in the model file.'
            )

    def _shape_of(self, field: str) -> tuple[int, ...]:
        owner, name = self._model.owner(field)
        value = getattr(owner, name, ())
        is_option = owner is not self._model.mj and isinstance(value, (int, float))
        if not (is_option or isinstance(value, np.ndarray)):
            fields = [*dir(self._model.mj), *(f"opt.{name}" for name in dir(self._model.mj.opt))]
            raise ValueError(
                f"{field!r} is not a field that can be replaced. Use MjModel's names, such as "
                f"'body_mass' or 'opt.timestep'.{suggestion(field, fields)}"
            )
        return np.shape(value)

    def _folded(self) -> System:
        """The same model with its plain replaced values compiled in, which steps faster."""
        plain = {
            field: np.asarray(value)
            for field, value in self._varied.items()
            if not is_tracer(value) and np.shape(value) == self._shape_of(field)
        }
        if not plain:
            return self
        rest = {field: value for field, value in self._varied.items() if field not in plain}
        return System(self._model.edited(plain), rest)

    def tree_flatten_with_keys(self) -> tuple[list[tuple], Model]:
        """For JAX. A field that was not replaced is None, which has no leaves."""
        keyed = [(jax.tree_util.GetAttrKey(field), self._varied.get(field)) for field in VARIABLE]
        return keyed, self._model

    @classmethod
    def tree_unflatten(cls, model: Model, values: list[Array | None]) -> System:
        """For JAX."""
        return cls(model, {f: v for f, v in zip(VARIABLE, values, strict=True) if v is not None})


@kept_with_model
def _read(model: Model, field: str, precision: np.dtype) -> Any:
    owner, name = model.owner(field)
    if not hasattr(owner, name):
        raise AttributeError(f"The model has no field {field!r}.{suggestion(name, dir(owner))}")
    value = getattr(owner, name)
    if not isinstance(value, np.ndarray):
        return value
    array: Any = jp.array(value, precision if value.dtype.kind == "f" else None)
    array.flags.writeable = False
    return array


class _Options:
    def __init__(self, sys: System) -> None:
        self.__dict__["_sys"] = sys

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self._sys, f"opt.{name}", value)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return self._sys._field(f"opt.{name}")
