"""Our list of contacts, laid out as MJX's.

MJX keeps a few slots for each pair of geoms that may touch, and code may index those by number.
"""

import functools
import itertools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jumpylite import physics
from jumpylite._util.types import Array
from jumpylite.interop._shared.redirection import undisturbed

# A model with one of these has MJX keep only its nearest pairs, in no fixed slots.
_CULLING = "max_contact_points", "max_geom_pairs"
_PAIRING = """geom_type geom_contype geom_conaffinity geom_condim geom_priority geom_bodyid pair_dim
    pair_geom1 pair_geom2 exclude_signature body_parentid body_weldid""".split()  # noqa: SIM905
_Off = mujoco.mjtDisableBit
_SWITCHES = int(_Off.mjDSBL_CONSTRAINT) | int(_Off.mjDSBL_CONTACT) | int(_Off.mjDSBL_FILTERPARENT)
_LYING = int(mujoco.mjtGeom.mjGEOM_PLANE), int(mujoco.mjtGeom.mjGEOM_CAPSULE)


class Slots(NamedTuple):
    """Where MJX keeps a model's contacts.

    Attributes:
        bodies: the body of each geom.
        fixed: for each slot, its two geoms, its place among theirs, and whether they are a plane
            and a capsule. It is None if the slots are not fixed.
    """

    bodies: tuple[int, ...]
    fixed: tuple[tuple[int, int, int, bool], ...] | None


class Contact(NamedTuple):
    """Stands for `mjx.Contact`, and has brax's `link_idx`. Geoms that are apart have `dist` 1."""

    dist: Array
    pos: Array
    frame: Array
    geom: Array
    geom1: Array
    geom2: Array
    link_idx: tuple[Array, Array]


class LazySlots:
    """Asks MJX only if the slots are read. Two are equal if their models pair geoms alike."""

    def __init__(self, mj: mujoco.MjModel) -> None:
        pairing = tuple(getattr(mj, name).tobytes() for name in _PAIRING)
        self._mj, self._key = mj, (pairing, mj.opt.disableflags & _SWITCHES, _culls(mj))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, LazySlots) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __repr__(self) -> str:
        return "<pairs of geoms>"

    @functools.cached_property
    def slots(self) -> Slots:
        return _slots(self._mj)


def _culls(mj: mujoco.MjModel) -> bool:
    return any(mujoco.mj_name2id(mj, mujoco.mjtObj.mjOBJ_NUMERIC, x) >= 0 for x in _CULLING)


def slots_of(sys: physics.System) -> Slots:
    """The slots that MJX would give this model."""
    shelf = sys._model.shelf
    return shelf.get(Slots) or shelf.setdefault(Slots, _slots(sys._model.mj))  # type: ignore[return-value]


def _slots(mj: mujoco.MjModel) -> Slots:
    from mujoco import mjx

    bodies = tuple(mj.geom_bodyid.tolist())
    if _culls(mj):
        return Slots(bodies, None)

    def geoms() -> Array:
        theirs = mjx.put_model(mj, impl="jax")
        return mjx.collision(theirs, mjx.make_data(theirs))._impl.contact.geom

    # Compiled ahead, it gives values even within a trace. No test of two geoms is left in it.
    try:
        pairs = np.asarray(undisturbed(jax.jit(geoms).lower).compile()()).tolist()
    except NotImplementedError:  # MJX cannot run this model, so no code counts on its slots.
        return Slots(bodies, None)
    fixed = (
        (pair[0], pair[1], place, tuple(mj.geom_type[pair]) == _LYING)
        for pair, same in itertools.groupby(pairs)
        for place, _ in enumerate(same)
    )
    return Slots(bodies, tuple(fixed))


def in_slots(state: physics.State, slots: Slots) -> Contact:
    """The contacts of a state, or of a batch. If a pair has too few slots, the deepest get them.

    If the state's list was too short for them, every `dist` is NaN.
    """
    dist, pos, frame, geom = (
        jnp.asarray(state._fields[f"contact_{name}"]) for name in ("dist", "pos", "frame", "geom")
    )
    rows, geom = jnp.arange(dist.shape[-1]), geom.astype(jnp.int32)
    used = rows < state._fields["ncon"][..., None]
    if slots.fixed is None:
        geom = jnp.where(used[..., None], geom, -1)
    else:
        table = np.array(slots.fixed, np.int32).reshape(-1, 4)
        pairs, places, lying = table[:, :2], table[:, 2:3], table[:, 3:] > 0
        # From here on, the last axis is that of the rows, after that of other rows or of the slots.
        same = (geom[..., None, :] == geom[..., None, :, :]).all(-1) & used[..., None, :]
        own, other, earlier = dist[..., None], dist[..., None, :], rows < rows[:, None]
        by_depth = (same & ((other < own) | (other == own) & earlier)).sum(-1)
        # A capsule has a slot for each end, and one that touches alone is the lower.
        axes = jnp.asarray(state.geom_xmat)[..., 2]
        rise = (jnp.take_along_axis(axes, geom[..., 1:], -2) * frame[..., :3]).sum(-1)
        by_end = jnp.where(same.sum(-1) > 1, (same & earlier).sum(-1), rise > 0)
        fits = (pairs[:, None] == geom[..., None, :, :]).all(-1) & used[..., None, :]
        fits &= places == jnp.where(lying, by_end[..., None, :], by_depth[..., None, :])
        used, row = fits.any(-1), fits.argmax(-1)
        dist = jnp.take_along_axis(dist, row, -1)
        pos, frame = (jnp.take_along_axis(x, row[..., None], -2) for x in (pos, frame))
        geom = jnp.broadcast_to(pairs, (*row.shape, 2))
    links = jnp.array((*slots.bodies, 0))[geom] - 1
    listed = state._fields["ncon"][..., None] <= len(rows)
    return Contact(
        jnp.where(listed, jnp.where(used, dist, 1), np.nan),
        jnp.where(used[..., None], pos, 0),
        jnp.where(used[..., None], frame, 0).reshape(*used.shape, 3, 3),
        geom,
        geom[..., 0],
        geom[..., 1],
        (links[..., 0], links[..., 1]),
    )
