"""What the sensors read."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import mujoco

from jumpylite.physics._compiler.numbers import TINY, Numbers, clip, divide, maximum
from jumpylite.physics._compiler.vec import Vec, pick, vec, zeros
from jumpylite.physics._equations import contact_sensors, rays
from jumpylite.physics._equations.dynamics import Dynamics
from jumpylite.physics._equations.forces import bias_force
from jumpylite.physics._equations.inertia import body_inertia
from jumpylite.physics._equations.joints import Joint
from jumpylite.physics._equations.kinematics import body_motions, quaternions, subtree_sums
from jumpylite.physics._equations.model import Frame, Model
from jumpylite.physics._equations.vectors import (
    NO_TURN,
    UNTURNED,
    cross,
    quaternion_product,
    relative_turn,
    velocity_at,
)

_Object = mujoco.mjtObj
_CLIPPED = mujoco.mjtDataType.mjDATATYPE_REAL, mujoco.mjtDataType.mjDATATYPE_POSITIVE


def kind_of(m: Model, sensor: int) -> str:
    """A sensor's type, such as `'gyro'`."""
    return mujoco.mjtSensor(m.sensor_type[sensor]).name.removeprefix("mjSENS_").lower()


def readings(dynamics: Dynamics) -> Vec:
    """`sensordata`."""
    m, sensors = dynamics.m, _Sensors(dynamics)
    if m.disables("SENSOR"):
        return zeros(m.nsensordata)
    found: list = []
    for sensor, cutoff in enumerate(m.sensor_cutoff):
        values = getattr(sensors, kind := kind_of(m, sensor))(sensor)
        is_cut = cutoff > 0 and m.sensor_datatype[sensor] in _CLIPPED and kind != "contact"
        found += [clip(x, -cutoff, cutoff) for x in values] if is_cut else values
    return Vec(found)


class _Mount(NamedTuple):
    """A frame that is fixed in a body: where it is in the body's tree, and its turn in the body."""

    body: int
    frame: Frame
    turn: Vec


class _Sensors:
    """Each public method reads the sensors of its name."""

    def __init__(self, dynamics: Dynamics) -> None:
        self._d, self._m, self._pose = dynamics, dynamics.m, dynamics.pose

    def jointpos(self, sensor: int) -> Numbers:
        return [self._d.q[self._joint(sensor).at]]

    def jointvel(self, sensor: int) -> Numbers:
        return [self._d.qd[self._joint(sensor).dof]]

    def jointactfrc(self, sensor: int) -> Numbers:
        return [self._d.actuation.torques[self._joint(sensor).dof]]

    def ballquat(self, sensor: int) -> Numbers:
        return self._joint(sensor).orientation(self._d.q)

    def ballangvel(self, sensor: int) -> Numbers:
        return self._d.qd[self._joint(sensor).spin]

    def tendonpos(self, sensor: int) -> Numbers:
        return [self._d.tendons[self._m.sensor_objid[sensor]].length]

    def tendonvel(self, sensor: int) -> Numbers:
        return [self._d.tendons[self._m.sensor_objid[sensor]].speed(self._d.qd)]

    def actuatorpos(self, sensor: int) -> Numbers:
        return [self._d.actuation.lengths[self._m.sensor_objid[sensor]]]

    def actuatorvel(self, sensor: int) -> Numbers:
        return [self._d.actuation.speeds[self._m.sensor_objid[sensor]]]

    def actuatorfrc(self, sensor: int) -> Numbers:
        return [self._d.actuation.forces[self._m.sensor_objid[sensor]]]

    def gyro(self, sensor: int) -> Numbers:
        site = self._object(sensor)
        return site.frame.rot.turn_back(self._spin(site))

    def velocimeter(self, sensor: int) -> Numbers:
        site = self._object(sensor)
        return site.frame.rot.turn_back(self._velocity(site))

    def accelerometer(self, sensor: int) -> Numbers:
        return self._object(sensor).frame.rot.turn_back(self.framelinacc(sensor))

    def magnetometer(self, sensor: int) -> Numbers:
        return self._object(sensor).frame.rot.turn_back(self._m.opt.magnetic.tolist())

    def force(self, sensor: int) -> Numbers:
        site = self._object(sensor)
        return site.frame.rot.turn_back(self._carried[site.body].linear)

    def torque(self, sensor: int) -> Numbers:
        body, (pos, rot), _ = self._object(sensor)
        return rot.turn_back(self._carried[body].angular - cross(pos, self._carried[body].linear))

    def touch(self, sensor: int) -> Numbers:
        return self._from_contacts[sensor]

    def contact(self, sensor: int) -> Numbers:
        return self._from_contacts[sensor]

    def rangefinder(self, sensor: int) -> Numbers:
        return self._from_rays[sensor]

    def framepos(self, sensor: int) -> Numbers:
        own, base = self._pair(sensor)
        return base.frame.rot.turn_back(self._place(own) - self._place(base))

    def framequat(self, sensor: int) -> Numbers:
        own, base = (quaternion_product(self._quats[x.body], x.turn) for x in self._pair(sensor))
        return relative_turn(base, own)

    def framexaxis(self, sensor: int) -> Numbers:
        return self._axis(sensor, 0)

    def frameyaxis(self, sensor: int) -> Numbers:
        return self._axis(sensor, 1)

    def framezaxis(self, sensor: int) -> Numbers:
        return self._axis(sensor, 2)

    def framelinvel(self, sensor: int) -> Numbers:
        own, base = self._pair(sensor)
        carried = cross(self._spin(base), self._place(own) - self._place(base))
        return base.frame.rot.turn_back(self._velocity(own) - self._velocity(base) - carried)

    def frameangvel(self, sensor: int) -> Numbers:
        own, base = self._pair(sensor)
        return base.frame.rot.turn_back(self._spin(own) - self._spin(base))

    def framelinacc(self, sensor: int) -> Numbers:
        own = self._object(sensor)
        turning = cross(self._spin(own), self._velocity(own))
        return velocity_at(own.frame.pos, self._accelerations[own.body]) + turning

    def frameangacc(self, sensor: int) -> Numbers:
        return self._accelerations[self._object(sensor).body].angular

    def subtreecom(self, sensor: int) -> Numbers:
        mass, *moment = self._moments[body := self._m.sensor_objid[sensor]][:4]
        centre = Vec(moment) * divide(1.0, maximum(mass, TINY))
        return pick(mass < TINY, self._place(self._mount(_Object.mjOBJ_BODY, body)), centre)

    def subtreelinvel(self, sensor: int) -> Numbers:
        moments = self._moments[self._m.sensor_objid[sensor]]
        return Vec(moments[4:]) * divide(1.0, maximum(moments[0], TINY))

    def subtreeangmom(self, sensor: int) -> Numbers:
        centre, own = self.subtreecom(sensor), []
        for x, mass, inertia in zip(
            self._centres(), self._m.body_mass, self._m.body_inertia, strict=True
        ):
            spin = x.frame.rot.turn(x.frame.rot.turn_back(self._spin(x)).times(inertia))
            own.append(spin + cross(self._place(x) - centre, self._velocity(x)) * mass)
        return subtree_sums(self._m, own)[self._m.sensor_objid[sensor]]

    def _joint(self, sensor: int) -> Joint:
        return self._m.joints[self._m.sensor_objid[sensor]]

    def _mount(self, kind: int, index: int) -> _Mount:
        m = self._m
        if kind == _Object.mjOBJ_BODY:
            body, local, turn = index, m.inertial_frame(index), m.body_iquat[index]
        elif kind in (_Object.mjOBJ_GEOM, _Object.mjOBJ_SITE):
            name = "geom" if kind == _Object.mjOBJ_GEOM else "site"
            body, turn = (getattr(m, f"{name}_{field}")[index] for field in ("bodyid", "quat"))
            local = m.attached_frame(name, index)
        else:  # A body's own frame. Without an object, the world's.
            body, local, turn = max(index, 0), Frame(zeros(3), UNTURNED), NO_TURN
        return _Mount(body, self._pose.frames[body].place(local), turn)

    def _object(self, sensor: int) -> _Mount:
        return self._mount(self._m.sensor_objtype[sensor], self._m.sensor_objid[sensor])

    def _pair(self, sensor: int) -> tuple[_Mount, _Mount]:
        """What a sensor measures, and what it measures that against."""
        base = self._mount(self._m.sensor_reftype[sensor], self._m.sensor_refid[sensor])
        return self._object(sensor), base

    def _axis(self, sensor: int, which: int) -> Vec:
        own, base = self._pair(sensor)
        return base.frame.rot.turn_back(own.frame.rot[which])

    def _place(self, mount: _Mount) -> Vec:
        return self._pose.origins[mount.body] + mount.frame.pos

    def _spin(self, mount: _Mount) -> Vec:
        return self._d.velocities[mount.body].angular

    def _velocity(self, mount: _Mount) -> Vec:
        return velocity_at(mount.frame.pos, self._d.velocities[mount.body])

    def _centres(self) -> Iterator[_Mount]:
        return (self._mount(_Object.mjOBJ_BODY, body) for body in range(self._m.nbody))

    @functools.cached_property
    def _from_rays(self) -> dict[int, Vec]:
        return rays.rangefinders(self._d.scene.flow, self._m, self._pose)

    @functools.cached_property
    def _quats(self) -> list[Vec]:
        return quaternions(self._m, self._d.q, self._d.scene.mocap)

    @functools.cached_property
    def _accelerations(self) -> list[Vec]:
        """The spatial acceleration of each body, with gravity as a lift."""
        own = body_motions(self._m, self._pose, self._d.acceleration)
        return [a + drift for a, drift in zip(own, self._d.drifts, strict=True)]

    @functools.cached_property
    def _moments(self) -> list[Vec]:
        """Each subtree's mass, its first moment, and its momentum."""
        own = [vec(1.0, *self._place(x), *self._velocity(x)) for x in self._centres()]
        return subtree_sums(self._m, list(map(Vec.__mul__, own, self._m.body_mass)))

    @functools.cached_property
    def _carried(self) -> list[Vec]:
        """The spatial force on each body from its parent. As in MuJoCo, drag is part of it."""
        d, own = self._d, []
        for body, frame, _ in self._centres():
            inertia = body_inertia(self._m, body, *frame)
            needed = bias_force(inertia, d.velocities[body], self._accelerations[body])
            own.append(needed - d.external[body])
        return subtree_sums(self._m, own)

    @functools.cached_property
    def _from_contacts(self) -> dict[int, Vec]:
        return contact_sensors.readings(self._d)


KINDS = frozenset(name for name in vars(_Sensors) if not name.startswith("_"))
