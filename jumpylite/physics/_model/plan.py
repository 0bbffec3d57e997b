"""What one call asks of an engine: which model, which fields, how many substeps."""

from __future__ import annotations

import dataclasses
import functools

import mujoco
import numpy as np

from jumpylite._util.types import Shape
from jumpylite.physics._model import contacts
from jumpylite.physics._model.clock import REMAINDER, remainder_shape
from jumpylite.physics._model.compiled import Model, kept_with_model, needlessly_simple
from jumpylite.physics._model.state import AVAILABLE, how_to_get

# MuJoCo takes a value past this for a sign that the simulation has blown up.
MAX_VALUE = mujoco.mjMAXVAL

_ALWAYS = ("time", "qpos", "qvel", "qacc_warmstart", "xpos", "xquat", "cvel", "subtree_com")
# Carried only if the model has any.
_MODEL_STATE = (
    "act",
    "eq_active",
    "history",
    "mocap_pos",
    "mocap_quat",
    "plastic",
    "plugin_state",
    "userdata",
)
# The fields that a step reads. All others are derived from them.
INPUTS = frozenset({*_ALWAYS[:4], *_MODEL_STATE, "ctrl", "qfrc_applied", "xfrc_applied"})
# The inputs that a timestep of any model changes.
ADVANCED = ("time", "qpos", "qvel", "act", "qacc_warmstart")
_OUR_OWN = frozenset({"diverged", REMAINDER})
# Forces of the step just taken, which are zero before the first one.
STEP_FORCES = frozenset({"cacc", "cfrc_ext", "cfrc_int"})
# Fields that are known without solving for forces.
KINEMATIC = frozenset(
    {"xpos", "xquat", "xmat", "xipos", "ximat", "xanchor", "xaxis", "subtree_com", "cinert"}
    | {"geom_xpos", "geom_xmat", "site_xpos", "site_xmat", "cdof", "cdof_dot", "cvel"}
)


@dataclasses.dataclass(frozen=True, eq=False)
class Plan:
    """A request to an engine. Equal requests are the same object, so it can key a cache.

    Attributes:
        shapes: the `MjData` fields to return, with their shapes. A model with delays or plugins
            also has `remainder`, which keeps its times exact in 32-bit. A list of contacts is
            `ncon` and, for each array of `State.contact`, a field such as `contact_dist`.
        varied: the model fields whose values come with the inputs, in place of `mj`'s.
        n_frames: the timesteps to advance by. With 0, only the derived fields are computed.
        starts: whether this is an `init`, after which `cacc`, `cfrc_ext` and `cfrc_int` are zero.
    """

    _model: Model
    shapes: dict[str, Shape]
    varied: tuple[str, ...]
    n_frames: int
    starts: bool

    @property
    def mj(self) -> mujoco.MjModel:
        """The model. Do not change it."""
        return self._model.mj

    @functools.cached_property
    def _carried(self) -> list[tuple[str, Shape]]:
        """The name and shape of each field that a step both reads and writes."""
        return [(k, shape) for k, shape in self.shapes.items() if k in INPUTS or k == REMAINDER]

    @property
    def _outputs(self) -> dict[str, Shape]:
        """The shapes of all that an engine returns. The flag of divergence comes last."""
        return {**self.shapes, "diverged": ()}

    @property
    def _own_values(self) -> dict[str, np.ndarray]:
        """What the model itself has in the fields that vary."""
        return {name: getattr(*self._model.owner(name)) for name in self.varied}

    @functools.cached_property
    def _one_step(self) -> Plan:
        """The same request for one timestep. It keys what `init`, `forward` and `step` share."""
        return plan_for(self._model, contacts.requests(self.shapes), self.varied, 1, False)


@kept_with_model
def plan_for(
    model: Model, fields: frozenset[str], varied: tuple[str, ...], n_frames: int, starts: bool
) -> Plan:
    """The plan that gives the standard fields and `fields`."""
    fields -= (listing := frozenset(filter(contacts.asks_for_them, fields)))
    for name in sorted(fields - AVAILABLE - _OUR_OWN):
        raise ValueError(f"A state cannot hold {name!r}.{how_to_get(name)}")
    if "body_ipos" in varied and (pinned := needlessly_simple(model.mj)).any():
        model = model.edited({"body_simple": model.mj.body_simple * ~pinned}).planned
    data = mujoco.MjData(model.mj)
    names = {*_ALWAYS, *(name for name in _MODEL_STATE if getattr(data, name).size), *fields}
    shapes = {name: np.shape(getattr(data, name)) for name in sorted(names - _OUR_OWN)}
    if listing:
        shapes |= contacts.shapes_for(model.mj, listing)
    if remainder := remainder_shape(model.mj):
        shapes[REMAINDER] = remainder
    return Plan(model, shapes, varied, n_frames, starts)
