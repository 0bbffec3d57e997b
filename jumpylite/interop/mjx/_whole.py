"""The `Data` that has every field, of which a program computes only those that it uses."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Collection, Mapping
from typing import Literal, Self

import jax
import jax.numpy as jnp
import numpy as np

import jumpylite as jp
from jumpylite import physics
from jumpylite._core import is_tracer
from jumpylite._util.checks import suggestion
from jumpylite._util.types import Array, ArrayLike, Arrays, PyTree, Shape
from jumpylite._xla.pruning import Names, Pruned
from jumpylite.interop._shared.adapted_contacts import SIZES, sizes_of, slots_of
from jumpylite.interop._shared.adapted_data import MATRICES
from jumpylite.interop._shared.redirection import undisturbed
from jumpylite.interop.mjx._cameras import cameras
from jumpylite.interop.mjx._data import Data
from jumpylite.interop.mjx._model import INTACT, NOT_FOR_MJX, Model, real


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


INPUTS = physics._plan.INPUTS | {physics._clock.REMAINDER}
_ADVANCED = _names("history plugin_state plastic remainder").union(physics._plan.ADVANCED)
_FORCES = _names("ctrl act qfrc_applied xfrc_applied qacc_warmstart")
KINEMATICS = _names(
    "xpos xquat xmat xipos ximat xanchor xaxis geom_xpos geom_xmat site_xpos site_xmat"
)
COM_POS, COM_VEL = _names("subtree_com cinert cdof"), _names("cvel cdof_dot")
CAMERAS = _names("cam_xpos cam_xmat")
CONTACTS = physics._contacts.FIELDS - {"contact_force"}
_IN_IMPL = _names("cinert cfrc_ext ten_velocity actuator_velocity")
_FIELDS = {x.name for x in real.Data.fields()} - {"_impl", "qfrc_inverse"} | _IN_IMPL


@jax.tree_util.register_pytree_with_keys_class
class WholeData(Data):
    """Its leaves have MJX's shapes. If a step diverges, it gives NaN, and sets `diverged`."""

    __slots__ = ()
    _AS_ROWS = frozenset()

    def _of_impl(self, name: str) -> PyTree:
        if name not in (*_IN_IMPL, "contact", "ncon"):
            raise self._missing(f"_impl.{name}")
        return getattr(self, name)

    def __repr__(self) -> str:
        return f"mjx.Data({super().__repr__().partition('(')[2]}"

    def _absent(self, name: str) -> Array:
        raise self._missing(name)

    def _missing(self, name: str) -> AttributeError:
        if name in ("contact", "_impl"):
            return AttributeError(f"{name!r} cannot be replaced. It follows from mjx.forward.")
        return AttributeError(
            f"jumpylite's mjx.Data has no {name!r}.{suggestion(name, _FIELDS)} It has "
            f"{', '.join(sorted(_FIELDS))} and contact. For MuJoCo's other fields, use "
            f"mjx.get_data. {NOT_FOR_MJX}"
        )

    def _as_held(self, name: str, value: ArrayLike) -> ArrayLike:
        if getattr(self._fields[name], "dtype", None) == np.bool_:
            return jp.asarray(value, bool)
        return super()._as_held(name, value)

    def tree_replace(self, changes: Mapping[str, PyTree]) -> Self:
        """`replace`, with a dict."""
        return self.replace(**{path.removeprefix("_impl."): x for path, x in changes.items()})

    def _stepped(self, m: Model, ctrl: Array, n_frames: int) -> Self:
        return self.replace(ctrl=ctrl)._after(m, n_frames, None)

    def _updated(self, m: Model, names: Collection[str] | None = None) -> Self:
        return self._after(m, 0, None if names is None else frozenset(names))

    def _after(self, m: Model, n_frames: int, names: frozenset[str] | None) -> Self:
        sys, held = m._sys, self._fields
        blank = blank_of(sys, np.shape(held["contact_dist"])[-1])
        given = {"qpos": held["qpos"]}  # The first gives the results their dtype.
        for name, like in blank._fields.items():
            if name in INPUTS and like.size:
                given[name] = _shaped(name, held.get(name), like.shape)
        given |= {k: _shaped(k, x, sys._shape_of(k)) for k, x in sorted(sys._varied.items())}
        given |= {"_rest": m._rest} if is_tracer(m._rest) else {}
        key = _after, blank, tuple(given), m._backend, n_frames, names
        if key not in (shelf := sys._model.shelf):
            sizes = {k: x.shape for k, x in blank._fields.items() if x.size and k != SIZES}
            written = (names or sizes.keys() - INPUTS) | (_ADVANCED if n_frames else set())
            shapes = {k: shape for k, shape in sizes.items() if k in written}
            plain = Model(physics.System(sys._model), m._backend)
            run = functools.partial(undisturbed, _after, plain, n_frames, not names, sizes, key[2])
            shelf[key] = Pruned(run, shapes)
        first, *others = given.values()
        found = shelf[key](jnp.asarray(first, float), *others)  # type: ignore[operator]
        return type(self)(held | found | sizes_of(sys, jnp.asarray(first, float)), blank._links)


def blank_of(sys: physics.System, rows: int | None) -> WholeData:
    """New data in NumPy, with room for this many contacts."""
    if (key := (blank_of, rows)) not in (shelf := sys._model.shelf):
        state = Data._blank(sys, [*_FIELDS, "contact" if rows is None else f"contact:{rows}"])
        fields = {
            name: x.reshape(-1, 3, 3) if name in MATRICES else x
            for name, x in state._fields.items()
            if name != "contact_force"
        }
        layout = sys._model.layout._replace(slots=slots_of(sys))
        shelf.setdefault(key, WholeData(fields | {SIZES: sys._model.mj.geom_size.copy()}, layout))
    return shelf[key]  # type: ignore[return-value]


def _shaped(name: str, value: PyTree, shape: Shape) -> Array:
    if value is None or np.shape(value) != shape:
        hint = " To run a batch, use jax.vmap." * (np.ndim(value) > len(shape))
        raise ValueError(
            f"{name} must have shape {shape} for this model, got {np.shape(value)}.{hint}"
        )
    return value


def _after(
    m: Model,
    n_frames: int,
    solves: bool,
    shapes: dict[str, Shape],
    names: Names,
    wanted: Names,
    *operands: jax.Array,
) -> list[jax.Array]:
    """The `wanted` fields after some timesteps, from the inputs and model fields with `names`."""
    given = {k: jnp.asarray(x, operands[0].dtype) for k, x in zip(names, operands, strict=True)}
    if "_rest" in given:
        given["qpos"] = jnp.where(given.pop("_rest") == INTACT, given["qpos"], np.nan)
    sys = m._sys._with_leaves({k: x for k, x in given.items() if k not in INPUTS})
    inputs = {k: x for k, x in given.items() if k in INPUTS}
    asked = {*wanted, "xpos", "xquat", "cvel", "subtree_com"}  # Every state has these.
    if not solves:  # The stages share one kernel, and a NaN that one does not read is harmless.
        asked |= (KINEMATICS | COM_POS | COM_VEL) & shapes.keys()
        unread = _FORCES if COM_VEL & {*wanted} else _FORCES | {"qvel"}
        inputs = {k: jnp.zeros_like(x) if k in unread else x for k, x in inputs.items()}
    if 2 * len(asked) > len(shapes):  # So do programs that return nearly everything.
        asked |= shapes.keys() - CONTACTS - CAMERAS - {"sensordata"}
    if asked & CONTACTS:
        asked |= {*CONTACTS, "contact_force"}
    shapes = shapes | {"contact_force": (*shapes["contact_dist"], 6)}
    derived = {
        name: jnp.zeros((shapes[name][0], 9) if name in MATRICES else shapes[name])
        for name in {*asked, "diverged"} - INPUTS - CAMERAS
    }
    state, mj = physics.State(inputs | derived), sys._model.mj
    fields = [*state._fields, *[f"contact:{shapes['contact_dist'][0]}"] * ("ncon" in asked)]
    needed = {"time", *wanted, *(("xpos", "xquat", "subtree_com") if asked & CAMERAS else ())}
    chosen = physics.engine_for(sys, fields=fields, backend=m._backend)
    engine = _Forgetful(chosen, tuple(sorted(needed - CAMERAS - {"diverged"})))
    if n_frames:
        after = physics.step(sys, state, inputs.get("ctrl", jnp.zeros(0)), n_frames, engine)
    else:
        after = physics.forward(sys, state, engine)
    found = after._fields | (cameras(mj, after) if asked & CAMERAS else {})
    # As under MJX, a simulation that has diverged goes on once it is given a new qpos and qvel.
    instead = {
        k: inputs[k] for k in _ADVANCED & inputs.keys() - {"qpos", "qvel", "act", "qacc_warmstart"}
    }
    instead["time"] = inputs["time"] + n_frames * float(mj.opt.timestep)
    found |= {
        k: jnp.where(after.diverged != 0, instead[k], found[k]) for k in wanted if k in instead
    }
    return [found[k].reshape(shapes[k]) for k in wanted]


@dataclasses.dataclass(frozen=True)
class _Forgetful(physics.Engine):
    """It gives only `fields`, which are NaN if it diverges, and so needs no earlier ones."""

    engine: physics.Engine
    fields: Names
    name = "forgetful"

    def derivatives(self, plan: physics.Plan) -> Literal["exact", "differences"]:
        return self.engine.derivatives(plan)

    def run(self, plan: physics.Plan, inputs: Arrays) -> Arrays:
        return self.engine.run(plan, inputs)

    def advance(self, plan: physics.Plan, inputs: Arrays, before: Arrays | None) -> Arrays:
        return self.engine._only(self.fields, plan, inputs)
