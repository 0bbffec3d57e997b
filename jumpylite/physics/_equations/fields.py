"""The fields of `MjData` that can be had from the dynamics."""

import functools
from collections.abc import Sequence

from jumpylite.physics._compiler.numbers import TINY, Number, divide, maximum
from jumpylite.physics._compiler.vec import Vec, pick, vec, zeros
from jumpylite.physics._equations import sensors
from jumpylite.physics._equations.dynamics import Dynamics
from jumpylite.physics._equations.inertia import body_inertia, entry
from jumpylite.physics._equations.kinematics import joint_forces, quaternions, subtree_sums
from jumpylite.physics._equations.model import Frame
from jumpylite.physics._equations.vectors import cross, cross_motion, spatial, velocity_at

# A field's numbers, in rows and rows of rows.
Nested = Number | Sequence["Nested"]


class Fields:
    """Each public method gives the field of its name.

    MuJoCo takes its spatial vectors about the centre of mass of the body's tree.
    """

    def __init__(self, dynamics: Dynamics, acceleration: Vec, sensed: Vec | None) -> None:
        self._acceleration, self._sensed = acceleration, sensed
        self._d, self._m, self._pose = dynamics, dynamics.m, dynamics.pose
        self._bodies = range(dynamics.m.nbody)

    def xpos(self) -> Nested:
        pose = self._pose
        return [origin + pos for origin, (pos, _) in zip(pose.origins, pose.frames, strict=True)]

    def xquat(self) -> Nested:
        return quaternions(self._m, self._d.q, self._d.scene.mocap)

    def xmat(self) -> Nested:
        return [frame.rot.rows() for frame in self._pose.frames]

    def xipos(self) -> Nested:
        return [self._pose.in_world(b, self._m.inertial_frame(b)).pos for b in self._bodies]

    def ximat(self) -> Nested:
        return [frame.rot.rows() for frame in self._inertial]

    def xanchor(self) -> Nested:
        bodies = zip(self._m.jnt_bodyid, self._pose.anchors, strict=True)
        return [self._pose.origins[body] + anchor for body, anchor in bodies]

    def xaxis(self) -> Nested:
        return self._pose.axes

    def geom_xpos(self) -> Nested:
        return [frame.pos for frame in self._attached("geom")]

    def geom_xmat(self) -> Nested:
        return [frame.rot.rows() for frame in self._attached("geom")]

    def site_xpos(self) -> Nested:
        return [frame.pos for frame in self._attached("site")]

    def site_xmat(self) -> Nested:
        return [frame.rot.rows() for frame in self._attached("site")]

    def subtree_com(self) -> Nested:
        m, origins = self._m, self._pose.origins
        found = [origin + centre for origin, centre in zip(origins, self._centres, strict=True)]
        moment = zeros(3)
        for root in (body for body in self._bodies[1:] if not m.body_parentid[body]):
            moment += found[root] * self._masses[root][0]
        return [moment * divide(1.0, maximum(self._masses[0][0], TINY)), *found[1:]]

    def cinert(self) -> Nested:
        places = [(0, 0), (1, 1), (2, 2), (0, 1), (0, 2), (1, 2), (2, 4), (0, 5), (1, 3), (3, 3)]
        found = [zeros(10)]
        for body, (centre, axes) in list(enumerate(self._inertial))[1:]:
            inertia = body_inertia(self._m, body, centre - self._centre(body), axes)
            found.append(Vec(entry(inertia, *place) for place in places))
        return found

    def cdof(self) -> Nested:
        return list(map(self._motion, self._m.dof_bodyid, self._pose.motions))

    def cdof_dot(self) -> Nested:
        m, motions, found = self._m, self._pose.motions, []
        for body in self._bodies[1:]:
            carrier = self._d.velocities[m.body_parentid[body]]
            for group in (group for joint in m.joints_in(body) for group in joint.groups):
                found += [self._motion(body, cross_motion(carrier, motions[dof])) for dof in group]
                for dof in group:
                    carrier += motions[dof] * self._d.qd[dof]
        return found

    def cvel(self) -> Nested:
        return list(map(self._motion, self._bodies, self._d.velocities))

    def cfrc_ext(self) -> Nested:
        return [zeros(6), *map(self._force, self._bodies[1:], self._d.external[1:])]

    def actuator_length(self) -> Nested:
        return self._d.actuation.lengths

    def actuator_velocity(self) -> Nested:
        return self._d.actuation.speeds

    def actuator_force(self) -> Nested:
        return self._d.actuation.forces

    def act_dot(self) -> Nested:
        return self._d.actuation.rates

    def ten_length(self) -> Nested:
        return [path.length for path in self._d.tendons]

    def ten_velocity(self) -> Nested:
        return [path.speed(self._d.qd) for path in self._d.tendons]

    def qfrc_actuator(self) -> Nested:
        return self._d.actuation.torques

    def qfrc_bias(self) -> Nested:
        return joint_forces(self._m, self._pose, self._d.bias)

    def qfrc_fluid(self) -> Nested:
        return joint_forces(self._m, self._pose, self._d.fluid)

    def qfrc_gravcomp(self) -> Nested:
        return self._d.gravcomp

    def qfrc_passive(self) -> Nested:
        return self._d.passive + joint_forces(self._m, self._pose, self._d.fluid)

    def qfrc_smooth(self) -> Nested:
        return self._d.smooth_force()

    def qfrc_constraint(self) -> Nested:
        return self._d.constraint_force()

    def qacc_smooth(self) -> Nested:
        return self._d.problem.unconstrained()

    def qacc(self) -> Nested:
        return self._acceleration

    def sensordata(self) -> Nested:
        return sensors.readings(self._d) if self._sensed is None else self._sensed

    @functools.cached_property
    def _inertial(self) -> list[Frame]:
        return [self._pose.frames[b].place(self._m.inertial_frame(b)) for b in self._bodies]

    @functools.cached_property
    def _masses(self) -> list[Vec]:
        """The mass of each subtree, and its first moment."""
        own = zip(self._m.body_mass, self._inertial, strict=True)
        return subtree_sums(self._m, [vec(1.0, *frame.pos) * mass for mass, frame in own])

    @functools.cached_property
    def _centres(self) -> list[Vec]:
        return [
            pick(mass < TINY, frame.pos, Vec(moment) * divide(1.0, maximum(mass, TINY)))
            for (mass, *moment), frame in zip(self._masses, self._inertial, strict=True)
        ]

    def _centre(self, body: int) -> Vec:
        return self._centres[self._m.body_rootid[body]] if body else zeros(3)

    def _motion(self, body: int, motion: Vec) -> Vec:
        return spatial(motion.angular, velocity_at(self._centre(body), motion))

    def _force(self, body: int, force: Vec) -> Vec:
        return spatial(force.angular - cross(self._centre(body), force.linear), force.linear)

    def _attached(self, kind: str) -> list[Frame]:
        bodies = enumerate(getattr(self._m, f"{kind}_bodyid"))
        return [self._pose.in_world(body, self._m.attached_frame(kind, i)) for i, body in bodies]


DERIVED = frozenset(name for name in vars(Fields) if not name.startswith("_"))
