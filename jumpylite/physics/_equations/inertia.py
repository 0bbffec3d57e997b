"""Inertia, and solving with it by the articulated-body algorithm.

The joint-space inertia is `M = diag(armature) + sum(J.T @ I @ J)` over the bodies. It is never
formed. A joint limit only adds to the diagonal, and a contact with the ground only to its body's
`I`, so the same recursion also solves with the Hessian of the constraint problem.
"""

import operator
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jumpylite.physics._compiler.numbers import Number, Numbers, divide
from jumpylite.physics._compiler.vec import Vec, total, zeros
from jumpylite.physics._equations.kinematics import (
    Pose,
    body_motions,
    joint_forces,
    subtree_sums,
    welded,
)
from jumpylite.physics._equations.model import Model
from jumpylite.physics._equations.vectors import Rotation

# A spatial inertia is a symmetric 6 x 6 matrix, kept as the vector of these 21 entries.
_ENTRIES = [(i, j) for i in range(6) for j in range(i, 6)]
_ROWS = [[_ENTRIES.index((min(i, j), max(i, j))) for j in range(6)] for i in range(6)]


def outer(a: Vec, b: Vec) -> Vec:
    """The entries of `a @ b.T`, as one term of a symmetric sum."""
    return Vec([a[i] * b[j] for i, j in _ENTRIES])


def applied(inertia: Vec, motion: Vec) -> Vec:
    """The product of a spatial inertia and a motion."""
    return Vec([motion @ [inertia[entry] for entry in row] for row in _ROWS])


def entry(inertia: Vec, i: int, j: int) -> Number:
    return inertia[_ROWS[i][j]]


def body_inertia(m: Model, body: int, centre: Vec, axes: Rotation) -> Vec:
    """The spatial inertia of a body with this centre of mass and these principal axes."""
    mass, moments = m.body_mass[body], m.body_inertia[body]
    # Taking out the middle moment leaves a single term for a capsule, and none for a sphere.
    base = moments[int(np.argsort(m.mj.body_inertia[body])[1])]
    excess = [axis * (moment - base) for axis, moment in zip(axes, moments, strict=True)]
    x, y, z = first = centre * mass
    matrix: dict[tuple[int, int], Number] = {(i, i): mass for i in range(3, 6)}
    matrix.update({(0, 4): -z, (0, 5): y, (1, 3): z, (1, 5): -x, (2, 3): -y, (2, 4): x})
    for i in range(3):
        for j in range(i, 3):
            spin = total(a[i] * b[j] for a, b in zip(axes, excess, strict=True))
            if i == j:
                others = [first[k] * centre[k] for k in range(3) if k != i]
                matrix[i, j] = total([base, spin, *others])
            else:
                matrix[i, j] = spin - first[i] * centre[j]
    return Vec([matrix.get(place, 0.0) for place in _ENTRIES])


def body_inertias(m: Model, pose: Pose) -> list[Vec]:
    """The spatial inertia of each link, at the place of its first body."""
    frames = [frame.place(m.inertial_frame(body)) for body, frame in enumerate(pose.frames)]
    return welded(m, [body_inertia(m, body, *frame) for body, frame in enumerate(frames)])


def times_inertia(m: Model, pose: Pose, inertias: list[Vec], rates: Vec) -> Vec:
    """`M @ rates`."""
    momenta = list(map(applied, inertias, body_motions(m, pose, rates)))
    return joint_forces(m, pose, momenta) + rates.times(m.dof_armature)


class Composite:
    """`M`, kept as the spatial force that a unit acceleration of each joint alone would take."""

    def __init__(self, m: Model, pose: Pose, inertias: list[Vec]) -> None:
        self._m, self._motions, carried = m, pose.motions, subtree_sums(m, inertias)
        self._forces = [applied(carried[m.dof_bodyid[i]], x) for i, x in enumerate(pose.motions)]
        self.diagonal = Vec(map(operator.matmul, pose.motions, self._forces)) + m.dof_armature

    def square(self, rates: Vec) -> Vec:
        """A term of `rates @ M @ rates` for each degree of freedom, from its own tree alone."""
        m, found = self._m, list(rates)
        carried = [zeros(6)] * m.nbody
        for body in m.moving:
            carried[body] = carried[m.body_parentid[body]]
            for dof in m.dofs[body]:
                across = self._forces[dof] @ carried[body]
                found[dof] *= self.diagonal[dof] * rates[dof] + 2.0 * across
                carried[body] += self._motions[dof] * rates[dof]
        return Vec(found)


class Factors(NamedTuple):
    """A matrix with the structure of `M`, ready to solve with.

    For each degree of freedom, with all those below it left free: `give` is its acceleration under
    a unit force, and `reaction` is the spatial force that this takes from what carries it.
    """

    m: Model
    pose: Pose
    give: dict[int, Number]
    reaction: dict[int, Vec]

    def solve(self, torques: Numbers, forces: Sequence[Vec] | None = None) -> Vec:
        """The accelerations under forces at the joints, and spatial `forces` on the bodies."""
        m, motions = self.m, self.pose.motions
        passed = list(forces or [zeros(6)] * m.nbody)
        result = list(torques)
        for body in reversed(m.moving):
            for dof in reversed(m.dofs[body]):
                result[dof] = total([torques[dof], *motions[dof].times(passed[body])])
                passed[body] -= self.reaction[dof] * result[dof]
            passed[m.body_parentid[body]] += passed[body]
        carried = [zeros(6)] * m.nbody
        for body in m.moving:
            carried[body] = carried[m.body_parentid[body]]
            for dof in m.dofs[body]:
                result[dof] = result[dof] * self.give[dof] - self.reaction[dof] @ carried[body]
                carried[body] += motions[dof] * result[dof]
        return Vec(result)


def factor(m: Model, pose: Pose, inertias: Sequence[Vec], diagonal: Numbers) -> Factors:
    """Factor `diag(diagonal) + sum(J.T @ inertia @ J)`, from the leaves to the roots."""
    factors, articulated = Factors(m, pose, {}, {}), list(inertias)
    for body in reversed(m.moving):
        for dof in reversed(m.dofs[body]):
            force = applied(articulated[body], pose.motions[dof])
            factors.give[dof] = divide(1.0, total([diagonal[dof], *pose.motions[dof].times(force)]))
            factors.reaction[dof] = force * factors.give[dof]
            articulated[body] -= outer(force, factors.reaction[dof])
        articulated[m.body_parentid[body]] += articulated[body]
    return factors
