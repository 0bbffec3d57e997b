"""The inertia of each link and the force on it, with and without its contacts with the ground."""

from collections.abc import Iterable

from jumpylite.physics._compiler.flow import Flow
from jumpylite.physics._compiler.numbers import Index
from jumpylite.physics._compiler.vec import Vec, vec
from jumpylite.physics._equations.kinematics import welded
from jumpylite.physics._equations.model import Model


class Links:
    """Spatial inertias and forces go in and come out as lists with one for each body."""

    def __init__(self, flow: Flow, m: Model, inertias: list[Vec], forces: list[Vec]) -> None:
        self._m, self._inertias, self._forces = m, inertias, welded(m, forces)
        self._both = flow.overlay(vec(*inertias[body], *self._forces[body]) for body in m.links)

    def inertias(self) -> list[Vec]:
        """The inertias without contacts."""
        return self._by_body(map(self._both.first, range(len(self._m.links))))[0]

    def load(self, contacts: Iterable[tuple[Index, Vec, Vec]]) -> None:
        """Take these contacts in place of the last. Each adds an inertia and a force to a link."""
        self._both.start_over()
        for link, inertia, force in contacts:
            self._both.add(link, vec(*inertia, *force))

    def loaded(self) -> tuple[list[Vec], list[Vec]]:
        """The inertias and the forces with the contacts."""
        return self._by_body(self._both[link] for link in range(len(self._m.links)))

    def _by_body(self, rows: Iterable[Vec]) -> tuple[list[Vec], list[Vec]]:
        inertias, forces = self._inertias.copy(), self._forces.copy()
        for body, row in zip(self._m.links, rows, strict=True):
            inertias[body], forces[body] = Vec(row[:-6]), Vec(row[-6:])
        return inertias, forces
