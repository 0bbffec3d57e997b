"""Our list of contacts, laid out as MJX's.

MJX keeps a few slots for each pair of geoms that may touch, and code may index those by number.
"""

import functools
import hashlib
import itertools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jumpylite import physics
from jumpylite._core import is_jax
from jumpylite._core.leaves import settle
from jumpylite._util.types import Array, ArrayLike, Arrays, PyTree
from jumpylite.interop._shared.redirection import undisturbed

SIZES = physics._contacts.SIZES  # The one field of a model that a state can hold.
# A model with one of these has MJX keep only its nearest pairs, in no fixed slots.
_CULLING = "max_contact_points", "max_geom_pairs"
_PAIRING = """geom_type geom_contype geom_conaffinity geom_condim geom_priority geom_bodyid pair_dim
    pair_geom1 pair_geom2 exclude_signature body_parentid body_weldid geom_dataid
    mesh_vert""".split()  # noqa: SIM905
_Off = mujoco.mjtDisableBit
_SWITCHES = int(_Off.mjDSBL_CONSTRAINT) | int(_Off.mjDSBL_CONTACT) | int(_Off.mjDSBL_FILTERPARENT)
_NUMERIC, _Geom = mujoco.mjtObj.mjOBJ_NUMERIC, mujoco.mjtGeom
_PLANE, _CAPSULE = int(_Geom.mjGEOM_PLANE), int(_Geom.mjGEOM_CAPSULE)
_POLYHEDRA = {int(_Geom.mjGEOM_BOX), int(_Geom.mjGEOM_MESH), int(_Geom.mjGEOM_HFIELD)}


class Contact(NamedTuple):
    """Stands for `mjx.Contact`, and has brax's `link_idx`."""

    dist: Array
    pos: Array
    frame: Array
    geom: Array
    geom1: Array
    geom2: Array
    link_idx: tuple[Array, Array]


class Slots:
    """Where MJX keeps a model's contacts. It is asked only if they are read.

    This is in the structure of a state, so two are equal if their models pair geoms alike.
    """

    def __init__(self, mj: mujoco.MjModel) -> None:
        self.mj = mj
        self._culls = any(mujoco.mj_name2id(mj, _NUMERIC, x) >= 0 for x in _CULLING)
        pairing = hashlib.sha256(b"".join(getattr(mj, name).tobytes() for name in _PAIRING))
        self._key = pairing.digest(), mj.opt.disableflags & _SWITCHES, self._culls

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Slots) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __repr__(self) -> str:
        return "<pairs of geoms>"

    def __reduce__(self) -> tuple:
        return Slots, (self.mj,)

    @functools.cached_property
    def pairs(self) -> np.ndarray | None:
        """The two geoms of each slot, or None if the slots are not fixed."""
        if self._culls:
            return None
        # Compiled ahead, it gives values even within a trace. No test of two geoms is left in it.
        geoms = jax.jit(lambda: _by_mjx(self.mj).geom)
        try:
            return np.asarray(undisturbed(geoms.lower).compile()(), np.int32).reshape(-1, 2)
        except NotImplementedError:  # MJX cannot run this model, so no code counts on its slots.
            return None

    @functools.cached_property
    def apart(self) -> Callable[[Array, Array, Array], tuple[Array, Array, Array]]:
        """From the places, turns and sizes of the geoms to each slot's `dist`, `pos` and `frame`.

        MJX has no distance between polyhedra that are apart, and their tests are slow, so each is
        left out unless it meets a plane.
        """
        mj, runs, start = self.mj, [], 0
        for types, same in itertools.groupby(mj.geom_type[self.pairs].tolist()):
            is_measured = types[0] == _PLANE or _POLYHEDRA.isdisjoint(types)
            runs.append((start, start := start + len(list(same)), is_measured))

        @jax.jit
        @functools.partial(jnp.vectorize, signature="(g,a),(g,a,a),(g,a)->(s),(s,a),(s,b)")
        def apart(*geoms: Array) -> tuple[Array, ...]:
            found = undisturbed(_by_mjx, mj, *geoms)
            table = [found.dist, found.pos, found.frame.reshape(-1, 9)]
            return tuple(
                jnp.concatenate([x[a:b] if on else jnp.zeros_like(x[a:b]) for a, b, on in runs])
                for x in table
            )

        return apart


def _by_mjx(mj: mujoco.MjModel, *geoms: Array) -> PyTree:
    from mujoco import mjx

    model = mjx.put_model(mj, impl="jax")
    data = mjx.make_data(model)
    if geoms:
        data = data.replace(geom_xpos=geoms[0], geom_xmat=geoms[1])
        model = model.replace(geom_size=geoms[2])
    return mjx.collision(model, data)._impl.contact


def slots_of(sys: physics.System) -> Slots:
    """The slots that MJX would give this model."""
    shelf = sys._model.shelf
    return shelf.get(Slots) or shelf.setdefault(Slots, Slots(sys._model.mj))  # type: ignore[return-value]


def sizes_of(sys: physics.System, like: Array) -> Arrays:
    """What a state holds of its model, for `in_slots`."""
    return settle({SIZES: (jnp if is_jax(like) else np).asarray(sys.geom_size, like.dtype)}, like)


def in_slots(state: physics.State, slots: Slots) -> Contact:
    """The contacts of a state, or of a batch. If a pair has too few slots, the deepest get them.

    A slot without a contact has MJX's numbers if its geoms are apart, and otherwise a `dist` of 1.
    If the state's list was too short for its contacts, every `dist` is NaN.
    """
    dist, pos, frame, geom = (
        jnp.asarray(state._fields[f"contact_{name}"]) for name in ("dist", "pos", "frame", "geom")
    )
    rows, geom = jnp.arange(dist.shape[-1]), geom.astype(jnp.int32)
    used = rows < state._fields["ncon"][..., None]
    spare: list[ArrayLike] = [1, 0, 0]
    if (pairs := slots.pairs) is None:
        geom = jnp.where(used[..., None], geom, -1)
    else:
        runs = (same for _, same in itertools.groupby(pairs.tolist()))
        places = np.array([place for same in runs for place, _ in enumerate(same)], int)[:, None]
        lying = (slots.mj.geom_type[pairs] == (_PLANE, _CAPSULE)).all(-1, keepdims=True)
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
        if len(pairs):
            gap, *rest = slots.apart(state.geom_xpos, state.geom_xmat, state._fields[SIZES])
            spare = [
                jnp.where(gap > 0, gap, 1),
                *(jnp.where(gap[..., None] > 0, x, 0) for x in rest),
            ]
    links = jnp.array(np.append(slots.mj.geom_bodyid, [0]))[geom] - 1
    listed = state._fields["ncon"][..., None] <= len(rows)
    return Contact(
        jnp.where(listed, jnp.where(used, dist, spare[0]), np.nan),
        jnp.where(used[..., None], pos, spare[1]),
        jnp.where(used[..., None], frame, spare[2]).reshape(*used.shape, 3, 3),
        geom,
        geom[..., 0],
        geom[..., 1],
        (links[..., 0], links[..., 1]),
    )
