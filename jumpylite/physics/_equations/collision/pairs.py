"""Which pairs of geoms may touch."""

from typing import NamedTuple

import mujoco
import numpy as np

from jumpylite.physics._equations.model import BOX, Model

_Object, _Sensor = mujoco.mjtObj, mujoco.mjtSensor
UNSORTED, BY_DISTANCE, BY_FORCE, NET_FORCE = range(4)  # A contact sensor's reductions.
ONLY_FOUND = 1 << int(mujoco.mjtConDataField.mjCONDATA_FOUND)


class Pair(NamedTuple):
    """Two geoms, that of the lower type first, and their `<pair>` if the model lists one."""

    first: int
    second: int
    listed: int | None = None

    @property
    def geoms(self) -> tuple[int, int]:
        return self.first, self.second

    def sides(self, m: Model) -> tuple[int, int]:
        """The geom that a contact pushes along its normal, which can move, and the other."""
        return (self.second, self.first) if m.moves(self.second) else self.geoms

    def governing(self, m: Model) -> list[int]:
        """The geoms whose parameters count: the one of higher priority, or both."""
        highest = max(m.geom_priority[geom] for geom in self.geoms)
        return [geom for geom in self.geoms if m.geom_priority[geom] == highest]

    def dimension(self, m: Model) -> int:
        """The pair's `condim`."""
        if self.listed is not None:
            return m.pair_dim[self.listed]
        return max(m.geom_condim[geom] for geom in self.governing(m))

    def margin(self, m: Model) -> float:
        if self.listed is not None:
            return m.pair_margin[self.listed]
        return m.geom_margin[self.first] + m.geom_margin[self.second]

    def gap(self, m: Model) -> float:
        if self.listed is not None:
            return m.pair_gap[self.listed]
        return m.geom_gap[self.first] + m.geom_gap[self.second]

    def order(self, m: Model) -> tuple[int, ...]:
        """A key that sorts pairs as MuJoCo lists their contacts."""
        bodies = sorted(m.geom_bodyid[geom] for geom in self.geoms)
        geoms = sorted(self.geoms) if m.disables("MIDPHASE") else self.geoms
        return *bodies, m.npair if self.listed is None else self.listed, *geoms

    def match(self, m: Model, sensor: int) -> float:
        """1 if a touch or contact sensor's second party is what is pushed along the normals.

        It is -1 if that is its first party, and 0 if the sensor does not see the pair.
        """

        def has(kind: int, index: int, geom: int) -> bool:
            body = m.geom_bodyid[geom]
            while kind == _Object.mjOBJ_XBODY and body > index:
                body = m.body_parentid[body]
            is_open = not kind or kind == _Object.mjOBJ_SITE
            return is_open or index == (geom if kind == _Object.mjOBJ_GEOM else body)

        first = m.sensor_objtype[sensor], m.sensor_objid[sensor]
        if m.sensor_type[sensor] == _Sensor.mjSENS_TOUCH:
            first = _Object.mjOBJ_BODY.value, m.site_bodyid[first[1]]
        second = m.sensor_reftype[sensor], m.sensor_refid[sensor]
        for one, two in (self.geoms, self.geoms[::-1]):
            if has(*first, one) and has(*second, two):
                return 1.0 if two == self.sides(m)[0] else -1.0
        return 0.0

    def needs_mujocos_order(self, m: Model) -> bool:
        """Whether it is two boxes, whose contacts our test finds in another order, and that shows.

        Contacts without any force are common, and are ties to a sensor that sorts by force.
        """
        return m.geom_type[self.first] == m.geom_type[self.second] == BOX and any(
            m.sensor_intprm[sensor][1] != BY_DISTANCE and self.match(m, sensor)
            for sensor in ranking_sensors(m)
        )


def ranking_sensors(m: Model) -> list[int]:
    """The contact sensors that report on single contacts."""
    return [
        sensor
        for sensor, (data, reduction, _) in enumerate(m.sensor_intprm)
        if m.sensor_type[sensor] == _Sensor.mjSENS_CONTACT
        and data != ONLY_FOUND
        and reduction != NET_FORCE
    ]


def candidates(m: Model) -> list[Pair]:
    """The pairs that the model lists, and the others that pass MuJoCo's filters."""
    numbered = enumerate(candidate_geoms(m).tolist())
    return [Pair(g, h, number if number < m.npair else None) for number, (g, h) in numbered]


def candidate_geoms(m: Model) -> np.ndarray:
    """The geoms of the `candidates`, as an array `(pairs, 2)`."""
    if m.disables("CONTACT", "CONSTRAINT"):
        return np.zeros((0, 2), int)
    listed, others = np.column_stack([m.mj.pair_geom1, m.mj.pair_geom2]), _filtered(m)
    taken = np.isin(others @ [m.ngeom, 1], np.sort(listed) @ [m.ngeom, 1])
    geoms = np.concatenate([listed, others[~taken]])
    first, second = m.mj.geom_type[geoms.T]
    return np.where((first > second)[:, None], geoms[:, ::-1], geoms)


def _filtered(m: Model) -> np.ndarray:
    mj = m.mj
    active = np.flatnonzero(mj.geom_contype | mj.geom_conaffinity)
    g, h = active[np.array(np.triu_indices(len(active), 1))]
    keep = (mj.geom_contype[g] & mj.geom_conaffinity[h]) != 0
    keep |= (mj.geom_contype[h] & mj.geom_conaffinity[g]) != 0
    one, two = mj.geom_bodyid[g], mj.geom_bodyid[h]
    keep &= np.isin(one, m.moving) | np.isin(two, m.moving)
    keep &= ~np.isin((np.minimum(one, two) << 16) + np.maximum(one, two), mj.exclude_signature)
    a, b = mj.body_weldid[one], mj.body_weldid[two]
    keep &= a != b
    if not m.disables("FILTERPARENT"):
        parent = mj.body_weldid[mj.body_parentid]
        keep &= (a == 0) | (b == 0) | ((parent[a] != b) & (parent[b] != a))
    return np.column_stack([g[keep], h[keep]])
