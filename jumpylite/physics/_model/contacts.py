"""The list of contacts in a state: its fields, and how many rows they have."""

import re
from collections.abc import Collection, Mapping
from typing import NamedTuple

import mujoco
import numpy as np

from jumpylite._util.types import Array, Shape

COLUMNS: dict[str, Shape] = {
    "contact_dist": (),
    "contact_pos": (3,),
    "contact_frame": (9,),
    "contact_geom": (2,),
    "contact_force": (6,),
}
FIELDS = frozenset({"ncon", *COLUMNS})
# Engines gather a contact's numbers in one row.
SPANS = dict(zip(COLUMNS, np.s_[0:1, 1:4, 4:13, 13:15, 15:21], strict=True))
UNUSED_ROW = (1.0, *[0.0] * 12, -1.0, -1.0, *[0.0] * 6)
# The list of an adapted env comes with the model's field of this name, which a step hands on.
SIZES = "geom_size"
_MOST_ROWS = 1024
TOO_SHORT = (
    "A simulation has more contacts than its list has rows. It counts as diverged, unless you "
    "chose the rows and the env is not an adapted one: then the last are left out of the list. Ask "
    "for more rows, as in fields=['contact:256'] or mjx.make_data(model, contacts=256)."
)


class Contacts(NamedTuple):
    """A row for each contact, in MuJoCo's order. An unused one has `dist` 1 and `geom` -1.

    Attributes:
        dist: `(rows,)`, negative where the geoms overlap.
        pos: `(rows, 3)`, midway between the two surfaces.
        frame: `(rows, 9)`: the normal, from the first geom to the second, and then two tangents.
        geom: `(rows, 2)`, the numbers of the geoms.
        force: `(rows, 6)`, the force and then the torque on the second geom, along `frame`.
    """

    dist: Array
    pos: Array
    frame: Array
    geom: Array
    force: Array


def asks_for_them(field: str) -> bool:
    """Whether this entry of `fields` is `'contact'`, `'contact:16'`, or a part of the list."""
    return field in FIELDS or str(field).partition(":")[0] == "contact"


def asks_for_all(fields: Collection[str]) -> bool:
    """Whether `fields` asks for the list, and sets no limit to its rows."""
    return any(map(asks_for_them, fields)) and not any(":" in field for field in fields)


def colliding(mj: mujoco.MjModel) -> np.ndarray:
    """The geoms that can collide, by their bits or in a listed pair."""
    by_their_bits = np.flatnonzero(mj.geom_contype | mj.geom_conaffinity)
    return np.union1d(by_their_bits, [mj.pair_geom1, mj.pair_geom2])


def shapes_for(mj: mujoco.MjModel, fields: Collection[str]) -> dict[str, Shape]:
    """The fields of the list, with the most rows that any of the `fields` asks for."""
    sizes = []
    for field in (x for x in fields if ":" in x):
        if not re.fullmatch("contact:[0-9]+", field) or not 0 < int(field[8:]) <= _MOST_ROWS:
            raise ValueError(
                f"A list of contacts has from 1 to {_MOST_ROWS} rows, as in "
                f"fields=['contact:16']; got {field!r}."
            )
        sizes.append(int(field[8:]))
    rows = max(sizes, default=min(max(4 * len(colliding(mj)), 16), 128))
    return {"ncon": (), **{name: (rows, *shape) for name, shape in COLUMNS.items()}}


def requests(shapes: Mapping[str, Shape]) -> frozenset[str]:
    """The `fields` that give these shapes."""
    size = [f"contact:{shapes['contact_dist'][-1]}"] if "ncon" in shapes else []
    return frozenset([*shapes, *size]) - {SIZES}
