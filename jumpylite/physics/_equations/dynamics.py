"""Forward dynamics: from a state to its acceleration."""

from __future__ import annotations

import functools
from collections.abc import Mapping

from jumpylite.physics._compiler.flow import Flow
from jumpylite.physics._compiler.numbers import Mask, where
from jumpylite.physics._compiler.vec import Vec, vec, zeros
from jumpylite.physics._equations import actuators, forces
from jumpylite.physics._equations.constraints import Constraints, Rows
from jumpylite.physics._equations.constraints.constraint import Instant
from jumpylite.physics._equations.inertia import body_inertias
from jumpylite.physics._equations.kinematics import Mocap, body_motions, joint_forces, pose_at
from jumpylite.physics._equations.model import Model, in_rows
from jumpylite.physics._equations.solver import solve
from jumpylite.physics._equations.solver.links import Links
from jumpylite.physics._equations.solver.problem import Problem
from jumpylite.physics._equations.tendons import tendon_paths, through_tendons
from jumpylite.physics._equations.weights import set_inverse_weights


class Scene:
    """All that stays the same during a step: the model, the controls and the applied forces.

    `senses` says whether the sensors are wanted, and `solves` whether any result depends on the
    accelerations. If none does, they are left at zero.
    """

    def __init__(
        self, flow: Flow, m: Model, inputs: Mapping[str, Vec], senses: bool, solves: Mask
    ) -> None:
        def rows(name: str, count: int, size: int) -> list[Vec]:
            return in_rows(inputs.get(name, zeros(count * size)), count, size)

        self.has_inertia = set_inverse_weights(m)
        self.flow, self.m, self.rows, self.senses = flow, m, Rows(flow, m, senses), senses
        self.solves = solves
        self.ctrl, self.qfrc_applied = inputs["ctrl"], inputs.get("qfrc_applied", zeros(m.nv))
        self.eq_active = [abs(x) > 0.0 for x in inputs.get("eq_active", ())]
        self.xfrc_applied = rows("xfrc_applied", m.nbody, 6)
        self.mocap = Mocap(rows("mocap_pos", m.nmocap, 3), rows("mocap_quat", m.nmocap, 4))


class Dynamics:
    """What `mj_forward` computes. Spatial forces and motions are lists with one for each body."""

    def __init__(self, scene: Scene, q: Vec, qd: Vec, act: Vec, warm_start: Vec) -> None:
        flow, m = scene.flow, scene.m
        self.scene, self.m, self.q, self.qd = scene, m, q, qd
        self.pose = pose = pose_at(m, q, m.qpos0, scene.mocap)
        inertias = body_inertias(m, pose)
        self.velocities = body_motions(m, pose, qd)
        self.drifts = forces.drifts(m, pose, self.velocities, qd)

        self.bias = list(map(forces.bias_force, inertias, self.velocities, self.drifts))
        self.fluid = [
            forces.fluid_force(m, pose, body, velocity)
            for body, velocity in enumerate(self.velocities)
        ]
        self.applied = [  # MuJoCo's applied forces have the torque last.
            forces.external_force(m, pose, body, force.angular, force.linear)
            for body, force in enumerate(scene.xfrc_applied)
        ]
        self.tendons = tendons = tendon_paths(m, pose, q)
        self.passive = forces.springs(m, q) - qd.times(m.dof_damping)
        self._sprung, self.tendon_damping = forces.tendon_springs(m, tendons, qd)
        self.passive += through_tendons(m, tendons, self._sprung)
        buoyancy, lift = forces.gravity_compensation(m, pose)
        self.passive, self.gravcomp = self.passive + buoyancy, buoyancy + lift
        paths = actuators.transmissions(m, pose, q, scene.mocap, tendons)
        self.actuation = actuators.actuate(m, paths, qd, act, scene.ctrl, lift)

        torques = self.passive + self.actuation.torques + scene.qfrc_applied
        loads = [a + f - b for a, f, b in zip(self.applied, self.fluid, self.bias, strict=True)]
        self.links = Links(flow, m, inertias, loads)
        motion = pose, self.velocities, self.drifts, tendons
        now = Instant(q, qd, scene.mocap, scene.eq_active, *motion)
        self.constraints = Constraints(flow, m, scene.rows, now, scene.solves)
        self.problem = Problem(flow, m, pose, self.links, torques, loads, self.constraints)
        found = flow.sums([zeros(m.nv + 1)])
        for _ in flow.when(scene.solves):
            acceleration, solved = solve(self.problem, warm_start)
            found.add(0, vec(where(solved, 0.0, 1.0), *acceleration))
        failed, *rest = found[0]
        self.acceleration, self.solved = Vec(rest), failed < 0.5

    def smooth_force(self) -> Vec:
        """The force at the joints from all but the constraints."""
        return self.problem.torques + joint_forces(self.m, self.pose, self.problem.forces)

    def constraint_force(self) -> Vec:
        torques, _, contacts = self._reactions
        return torques + joint_forces(self.m, self.pose, contacts)

    @functools.cached_property
    def external(self) -> list[Vec]:
        """The applied forces, and those of constraints and of the tendons between sites."""
        found = [a + b + c for a, b, c in zip(self.applied, *self._reactions[1:], strict=True)]
        along = self._sprung + self.actuation.pushes
        for path, force in zip(self.tendons, along, strict=True):
            for body, push in path.ends:
                found[body] += push * force
        return found

    @functools.cached_property
    def _reactions(self) -> tuple[Vec, list[Vec], list[Vec]]:
        return self.constraints.forces(self.acceleration)
