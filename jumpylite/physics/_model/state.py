"""The state of one simulation."""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple

import jax
import numpy as np
from mujoco.batch import DATA_FIELDS

import jumpylite as jp
from jumpylite._core.spatial import Motion, Transform
from jumpylite._util.checks import suggestion
from jumpylite._util.types import Array, ArrayLike, Arrays
from jumpylite.physics._model.clock import REMAINDER, TIMED, remainder_after
from jumpylite.physics._model.contacts import COLUMNS, Contacts
from jumpylite.physics._model.parts import Directory, Part

# No step computes these, or only for some options, so they would hold another simulation's value.
_UNAVAILABLE = frozenset(
    {"qfrc_inverse", "qDeriv", "qH", "qHDiagInv", "qLU", "plugin", "plugin_data", "bvh_active"}
    | {name for name in DATA_FIELDS if name.startswith("solver_")}
)
AVAILABLE = DATA_FIELDS - _UNAVAILABLE
_ALIASES = {"q": "qpos", "qd": "qvel"}
_FRAMES = ("x", "xd")
_FOR_FRAMES = (
    "x and xd follow from the joints. Use physics.forward(sys, state.replace(q=q, qd=qd))."
)
_ON_HOST = (np.ndarray, np.generic, list, float)


def how_to_get(name: str) -> str:
    """What to do for a state that lacks the field `name`."""
    where = "in your Task's class, or in envs.create, PipelineEnv or physics.init"
    if name in AVAILABLE or name in ("contact", "ncon"):
        return f" Ask for it with fields=[{name!r}], {where}."
    return f" It is not an MjData field that a step can return.{suggestion(name, AVAILABLE)}"


class Layout(NamedTuple):
    """Where a model's links, sensors and other parts are in the fields of a state."""

    bodies: tuple[int, ...] = ()  # Of each link.
    roots: tuple[int, ...] = ()  # Of that body's tree.
    sensors: tuple[tuple[str, int, int], ...] = ()  # The name, start and end of each named one.
    directory: Directory | None = None
    slots: Hashable = None  # In an adapted env, where its own library keeps each contact.
    lists_all: bool = False  # Whether it diverges if its list of contacts is too short.


_NO_MODEL = Layout()


@jax.tree_util.register_pytree_with_keys_class
class State:
    """All that the next step reads, as a pytree, so that a copy is an exact snapshot.

    Attributes have `MjData`'s names and shapes: `qpos`, `qvel`, `time`, `qacc_warmstart`, the body
    frames `xpos`, `xquat`, `cvel` and `subtree_com`, any other state that the model has (`act`,
    `mocap_pos`, ...), and the `fields` given to `init`. As after `mj_step`, the derived ones
    describe the last substep's start. `is_stale` tells that `replace` has changed `q` since
    they were computed; it does not pass through JAX's transformations.
    """

    __slots__ = ("_fields", "_links", "is_stale")
    _fields: Arrays
    _links: Layout
    is_stale: bool

    def __init__(self, fields: Arrays, links: Layout = _NO_MODEL, is_stale: bool = False) -> None:
        object.__setattr__(self, "is_stale", is_stale)
        object.__setattr__(self, "_fields", fields)
        object.__setattr__(self, "_links", links)

    def __getattr__(self, name: str) -> Array:
        if name.startswith("_"):
            raise AttributeError(name)
        if name not in self._fields:
            # A state without links comes from no model, and so takes no further fields.
            advice = how_to_get(name) if self._links.bodies else ""
            raise AttributeError(
                f"This physics state has no {name!r}; it has {', '.join(self._fields)}.{advice}"
            )
        return self._fields[name]

    def __setattr__(self, name: str, value: object) -> None:
        cure = _FOR_FRAMES if name in _FRAMES else f"Use state.replace({name}=value)."
        raise AttributeError(f"A physics state is immutable. {cure}")

    def __reduce__(self) -> tuple:
        return type(self), (self._fields, self._links)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self._fields]

    def __repr__(self) -> str:
        return f"physics.State({', '.join(f'{k}={v!r}' for k, v in self._fields.items())})"

    @property
    def q(self) -> Array:
        """Joint positions `(nq,)`: brax's name for `qpos`."""
        return self._fields["qpos"]

    @property
    def qd(self) -> Array:
        """Joint velocities `(nv,)`: brax's name for `qvel`."""
        return self._fields["qvel"]

    @property
    def diverged(self) -> Array:
        """1 if the simulation has blown up or run out of room since `init`, and otherwise 0."""
        return self._fields["diverged"]

    @property
    def x(self) -> Transform:
        """`x.pos` `(links, 3)` and `x.rot` `(links, 4)`, in the order of `sys.link_names`."""
        bodies = jp.asarray(self._links.bodies, int)
        return Transform(self.xpos[..., bodies, :], self.xquat[..., bodies, :])

    @property
    def xd(self) -> Motion:
        """`xd.ang` and `xd.vel`, each `(links, 3)`, at the links' origins in the world frame."""
        bodies, roots = (jp.asarray(ids, int) for ids in self._links[:2])
        # cvel is taken at the centre of mass of the body's tree.
        arm = self.xpos[..., bodies, :] - self.subtree_com[..., roots, :]
        cvel = self.cvel[..., bodies, :]
        return Motion(cvel[..., :3], cvel[..., 3:] + jp.cross(cvel[..., :3], arm))

    @property
    def contact(self) -> Contacts:
        """`dist`, `pos`, `frame`, `geom` and `force`, a row a contact, given `fields=['contact']`.

        An unused row has `dist` 1 and `geom` -1. `ncon` counts the contacts. If there are more than
        rows, the simulation diverges, unless you chose the rows, as with `'contact:16'`. The last
        contacts are then left out.
        """
        if "ncon" not in self._fields:
            raise AttributeError  # Python goes on to `__getattr__`, which has the advice.
        found = Contacts(*(self._fields[name] for name in COLUMNS))
        return found._replace(geom=found.geom.astype(jp.int32))

    def sensor(self, name: str) -> Array:
        """The reading `(dim,)` of the model's sensor `name`. It needs `fields=['sensordata']`."""
        spans = {known: slice(*span) for known, *span in self._links.sensors}
        if name not in spans:
            raise ValueError(
                f"The model has no sensor named {name!r}.{suggestion(str(name), spans)} Its named "
                f"sensors are {list(spans)}."
            )
        return self.sensordata[..., spans[name]]

    def body(self, name: str | int) -> Part:
        """As `MjData.body`: its `xpos` `(3,)`, and so on."""
        return self._part("body", name)

    def joint(self, name: str | int) -> Part:
        """As `MjData.joint`: its `qpos`, which is `(1,)` for a hinge, and so on."""
        return self._part("joint", name)

    def site(self, name: str | int) -> Part:
        """As `MjData.site`: its `xpos`, given `fields=['site_xpos']`, and so on."""
        return self._part("site", name)

    def geom(self, name: str | int) -> Part:
        """As `MjData.geom`: its `xpos`, given `fields=['geom_xpos']`, and so on."""
        return self._part("geom", name)

    def actuator(self, name: str | int) -> Part:
        """As `MjData.actuator`: its `force`, given `fields=['actuator_force']`, and so on."""
        return self._part("actuator", name)

    def _part(self, kind: str, name: str | int) -> Part:
        if (directory := self._links.directory) is None:
            raise ValueError(
                f"This state comes from no model, and so has no {kind}. Read q and qd."
            )
        # An adapted env's state gives its attributes other shapes, and has its own advice.
        held = self._fields
        return Part(directory, lambda x: held[x] if x in held else getattr(self, x), kind, name)

    def replace(self, **changes: ArrayLike) -> State:
        """Return a copy with fields changed. `physics.forward` updates the derived ones.

        NumPy values are copied. A `time` or a `history` in 64 bits keeps all its digits, if the
        model has delays or plugins.
        """
        old, fields = self._fields, self._fields.copy()
        changes = {_ALIASES.get(name, name): value for name, value in changes.items()}
        for name, value in changes.items():
            if name not in old:
                if name in _FRAMES:
                    raise AttributeError(_FOR_FRAMES)
                if name == "contact" and "ncon" in old:
                    raise AttributeError("The contacts follow from q. Use physics.forward.")
                self.__getattr__(name)
            # Anything else stays, since a pytree of this shape may hold vmap's axes, for example.
            if isinstance(value, _ON_HOST) and value is not old[name]:
                value = jp.array(value, getattr(old[name], "dtype", None))
            fields[name] = value  # type: ignore[assignment]
        timed = (
            REMAINDER in old and REMAINDER not in changes and not changes.keys().isdisjoint(TIMED)
        )
        if timed and hasattr(old[REMAINDER], "dtype"):
            fields[REMAINDER] = remainder_after(old, changes)
        moved = self.is_stale or changes.get("qpos", self.q) is not self.q
        return State(fields, self._links, moved and "xpos" in old and "xpos" not in changes)

    def tree_flatten_with_keys(self) -> tuple[list[tuple], tuple]:
        """For JAX."""
        values, static = self.tree_flatten()
        return list(zip(map(jax.tree_util.GetAttrKey, static[0]), values, strict=True)), static

    def tree_flatten(self) -> tuple[list[Array], tuple]:
        """For JAX."""
        names = tuple(sorted(self._fields))
        return [self._fields[name] for name in names], (names, self._links)

    @classmethod
    def tree_unflatten(cls, static: tuple, values: list[Array]) -> State:
        """For JAX."""
        return cls(dict(zip(static[0], values, strict=True)), static[1])
