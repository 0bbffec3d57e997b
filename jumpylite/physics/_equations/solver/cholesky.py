"""Solving with a matrix that is `M` and more, where constraints join one branch to another.

The matrix is kept in small square blocks, each for two runs of joints. Only those that something
has filled are worked on. The last run is eliminated first, so `M` alone fills no more of them.
All of it is loops, whose code does not grow with the model.
"""

import collections
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from jumpylite.physics._compiler.flow import Bag, Flow
from jumpylite.physics._compiler.numbers import Index, Number, divide
from jumpylite.physics._compiler.vec import Vec, pick, total, vec, zeros
from jumpylite.physics._equations.inertia import applied
from jumpylite.physics._equations.joints import FREE
from jumpylite.physics._equations.kinematics import Pose, subtree_sums
from jumpylite.physics._equations.model import Model, in_rows
from jumpylite.physics._equations.vectors import spatial, velocity_at

Read = Callable[[Iterable[Number]], Vec]


class _Run(NamedTuple):
    """The number of a run, and where its blocks start. It has one with each run up to itself."""

    number: Index
    row: Index


def _row(run: int) -> int:
    return run * (run + 1) // 2


def _runs(m: Model, size: int) -> list[list[int]]:
    """The degrees of freedom in runs of at most this size, within which no branch leaves."""
    parents = [([-1, *m.chain[m.dof_bodyid[dof]]], dof) for dof in range(m.nv)]
    carriers = [chain[chain.index(dof) - 1] for chain, dof in parents]
    found: list[list[int]] = []
    for dof, carrier in enumerate(carriers):
        if found and len(found[-1]) < size and carrier == dof - 1 and carriers.count(carrier) == 1:
            found[-1].append(dof)
        else:
            found.append([dof])
    # A loose object may touch many branches. Eliminated before them, it would join them all.
    return sorted(found, key=lambda run: not _is_loose(m, m.dof_treeid[run[0]]))


def _is_loose(m: Model, tree: int) -> bool:
    return m.tree_dofnum[tree] == 6 and m.jnt_type[m.dof_jntid[m.dof_treeid.index(tree)]] == FREE


class Cholesky:
    """`sum(J.T @ inertia @ J)` over the bodies, plus some `entries` of the lower triangle.

    Add the `couplings`, then `factor` it, and then it can `solve`.
    """

    def __init__(
        self,
        flow: Flow,
        m: Model,
        pose: Pose,
        inertias: list[Vec],
        entries: Mapping[tuple[int, int], Number],
    ) -> None:
        self._flow, self._m, self._pose = flow, m, pose
        # A run that is short is padded, so the size that fits the limbs is the quicker.
        size = self._size = min((3, 2), key=lambda x: len(_runs(m, x)) ** 2 * (x * x + 1))
        dofs = self._dofs = _runs(m, size)
        runs = self._runs = [_Run(i, _row(i)) for i in range(len(dofs))]
        # After the numbers of a block comes one that tells whether it was filled.
        self._blocks = flow.memory(_row(len(runs)), size * size + 1)

        if flow.narrow:
            turns = m.mj.body_invweight0[:, 1].tolist()
            centres = [(turns[x], pose.frames[x].pos, pose.origins[x]) for x in m.links]
            self._places = flow.table([*centres, (-1.0, zeros(3), zeros(3))])  # And the ground.

        carried = subtree_sums(m, inertias)
        forces = [applied(carried[m.dof_bodyid[i]], x) for i, x in enumerate(pose.motions)]
        self._motions = flow.table(self._by_run(pose.motions, zeros(6)))
        by_run = flow.table(self._by_run(forces, zeros(6)))
        related = [
            (runs[number], other)
            for other, number in itertools.combinations(range(len(dofs)), 2)
            if dofs[other][0] in m.chain[m.dof_bodyid[dofs[number][0]]]
        ]
        for run, other in flow.table(related):
            self._add(run.row + other, by_run[run.number], self._motions[other])

        # A block on the diagonal has only its lower triangle, and ones where it is padded.
        blocks: dict[int, list[Number]] = collections.defaultdict(lambda: [*zeros(size * size)])
        for number, own in enumerate(dofs):
            block = blocks[_row(number) + number]
            block[:: size + 1] = [1.0] * size
            for (j, first), (i, last) in itertools.combinations_with_replacement(enumerate(own), 2):
                block[i * size + j] = forces[last] @ pose.motions[first]
        places = {dof: (number, i) for number, own in enumerate(dofs) for i, dof in enumerate(own)}
        for both, value in entries.items():
            (other, j), (number, i) = sorted(places[dof] for dof in both)
            blocks[_row(number) + other][i * size + j] += value
        for place, block in blocks.items():
            self._blocks.add(place, vec(*block, 1.0))

    def centre(self, link: Index, other: Index) -> Vec:
        """The point in the first link's tree about which a coupling of the two is given.

        In 32 bits it is at the lighter link. About a distant point, the rounding of a stiff contact
        would be more than all that link's inertia.
        """
        if not self._flow.narrow:
            return zeros(3)
        (one, here, home), (two, there, away) = self._places[link], self._places[other]
        return pick(one > two, here, away - home + there)

    def couple(self, couplings: Iterable[tuple[Index, Index, Vec, Vec]]) -> Vec:
        """Add spatial stiffnesses, each on the motion of one link against another or the ground.

        Each comes with a spatial force on the first link, whose opposite is on the second, and both
        are about the `centre` of the two. Returns what the forces come to at the joints.
        """
        flow, m, count = self._flow, self._m, len(self._runs)
        moves = [[float(dof in m.chain[body]) for dof in range(m.nv)] for body in (*m.links, 0)]
        moved_by = flow.table([Vec(run) for each in moves for run in self._by_run(each, 0.0)])
        starts = flow.table(range(0, count * len(moves), count))
        origins = flow.table([self._pose.origins[body] for body in m.links])
        homes = flow.table([self._pose.origins[m.dof_bodyid[run[0]]] for run in self._dofs])
        runs, torques = flow.table(self._runs), flow.sums([zeros(self._size)] * count)
        for link, other, stiffness, force in couplings:
            moving: Bag[tuple[Index, tuple[Vec, ...]]] = flow.bag(count)
            one, two, centre = starts[link], starts[other], self.centre(link, other)
            for number, row in runs:
                signs = moved_by[one + number] - moved_by[two + number]
                for _ in flow.when(signs @ signs > 0.5):
                    shift = origins[link] - homes[number] + centre
                    motions = tuple(
                        spatial(motion.angular, velocity_at(shift, motion)) * sign
                        for motion, sign in zip(self._motions[number], signs, strict=True)
                    )
                    torques.add(number, Vec(motion @ force for motion in motions))
                    moving.append((number, motions))
                    forces = [applied(stiffness, motion) for motion in motions]
                    for earlier, theirs in moving:
                        self._add(row + earlier, forces, theirs)
        return self._by_dof(torques[number] for number in range(count))

    def factor(self) -> None:
        """Make it `L.T @ D @ L`, in place.

        A block on the diagonal then has the inverse of `D` on its own diagonal and its multipliers
        below that. Any other has a row for each joint of the earlier run.
        """
        flow, size = self._flow, self._size
        rows = flow.table([run.row for run in self._runs])
        for run in flow.table(self._runs[::-1]):
            pivot = [list(x) for x in self._block(run.row + run.number, Vec)]
            for k in range(size):
                pivot[k][k] = divide(1.0, pivot[k][k])
                column = [row[k] for row in pivot]
                for i in range(k + 1, size):
                    pivot[i][k] = column[i] * pivot[k][k]
                    for j in range(k + 1, i + 1):
                        pivot[i][j] -= pivot[i][k] * column[j]
            self._blocks[run.row + run.number] = vec(*itertools.chain(*pivot), 1.0)
            filled: Bag[tuple[Index, tuple[Vec, ...]]] = flow.bag(len(self._runs))
            for other, block in self._filled(run, Vec):
                columns = tuple(_forward(pivot, column) for column in zip(*block, strict=True))
                self._blocks[run.row + other] = vec(*itertools.chain(*columns), 1.0)
                filled.append((other, columns))
                scaled, row = [-x.times(_diagonal(pivot)) for x in columns], rows[other]
                for earlier, theirs in filled:
                    self._add(row + earlier, scaled, theirs)

    def solve(self, torques: Vec, read: Read = Vec) -> Vec:
        """The accelerations under these forces. Each number of the factors goes through `read`."""
        flow, size = self._flow, self._size
        found = flow.memory(len(self._runs), size)
        for number, values in enumerate(self._by_run(torques, 0.0)):
            found[number] = Vec(values)
        for run in flow.table(self._runs[::-1]):
            pivot = self._block(run.row + run.number, read)
            found[run.number] = own = _forward(pivot, found[run.number]).times(_diagonal(pivot))
            for other, columns in self._filled(run, read):
                found.add(other, Vec(-(column @ own) for column in columns))
        for run in flow.table(self._runs):
            pivot, taken = self._block(run.row + run.number, read), flow.sums([zeros(size)])
            for other, columns in self._filled(run, read):
                theirs = found[other]
                taken.add(0, Vec(theirs @ row for row in zip(*columns, strict=True)))
            rates = list(found[run.number] - taken[0].times(_diagonal(pivot)))
            for i in reversed(range(size)):
                rates[i] -= total(pivot[k][i] * rates[k] for k in range(i + 1, size))
            found[run.number] = Vec(rates)
        return self._by_dof(found[number] for number in range(len(self._runs)))

    def _by_run(self, values: Sequence, spare: object) -> list[tuple]:
        return [
            (*(values[i] for i in run), *[spare] * (self._size - len(run))) for run in self._dofs
        ]

    def _by_dof(self, by_run: Iterable[Vec]) -> Vec:
        found = dict(itertools.chain(*map(zip, self._dofs, by_run)))
        return Vec(found[dof] for dof in range(self._m.nv))

    def _add(self, place: Index, lefts: Sequence[Vec], rights: Sequence[Vec]) -> None:
        self._blocks.add(place, vec(*(left @ right for left in lefts for right in rights), 1.0))

    def _block(self, place: Index, read: Read) -> list[Vec]:
        return in_rows(read(self._blocks[place]), self._size, self._size)

    def _filled(self, run: _Run, read: Read) -> Iterator[tuple[Index, list[Vec]]]:
        """The earlier runs with which this one has a block that was filled, and that block."""
        for other in self._flow.count_up_to(run.number):
            for _ in self._flow.when(self._blocks[place := run.row + other][-1] > 0.5):
                yield other, self._block(place, read)


def _diagonal(pivot: Sequence[Sequence[Number]]) -> Vec:
    return Vec(row[i] for i, row in enumerate(pivot))


def _forward(pivot: Sequence[Sequence[Number]], values: Iterable[Number]) -> Vec:
    """Take each number, by the multipliers of a pivot, out of those that follow it."""
    found: list[Number] = []
    for row, value in zip(pivot, values, strict=True):
        found.append(value - Vec(found) @ row)
    return Vec(found)
