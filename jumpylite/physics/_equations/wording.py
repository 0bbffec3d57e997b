"""Saying what a model has in the words of its file: the attribute, and the elements that set it."""

import operator
from collections.abc import Iterable, Sequence

import mujoco
import numpy as np

from jumpylite.physics._equations.attributes import CHOICES, FLAGS, LACKING, Lack, holders
from jumpylite.physics._model.elements import owners

_MOST_NAMED = 3
# For the prefix of an array, or for a size: the element that it has a row for, or counts.
_ELEMENTS = {
    name: name for name in ("body", "geom", "site", "pair", "tendon", "actuator", "sensor")
}
_ELEMENTS |= {"jnt": "joint", "dof": "joint", "wrap": "tendon", "eq": "equality", "nflex": "flex"}
_ELEMENTS |= {"nplugin": "plugin"}
_PLURALS = {"body": "bodies", "equality": "equalities", "flex": "flexes"}
_OWNERS = {"geom": "geom_bodyid", "joint": "jnt_bodyid", "site": "site_bodyid"}


def lacking(mj: mujoco.MjModel, attributes: Iterable[str]) -> list[str]:
    """A phrase for each feature that the model turns on with one of these attributes."""
    found: dict[str, dict[str, set[int]]] = {}
    silent = []
    for name in attributes:
        field, lack = holders().get(name, name), LACKING.get(name, Lack(name))
        if not (rows := _rows_that_set(mj, name, field, lack.off)).size:
            continue
        if not lack.words:
            silent.append(name)
            continue
        by_kind = found.setdefault(lack.words, {})
        if kind := _ELEMENTS.get(field.partition("_")[0]):
            by_kind.setdefault(kind, set()).update(owners(mj, field, rows).tolist())
    phrases = []
    for words, by_kind in found.items():
        where = ", and ".join(elements(mj, kind, ids) for kind, ids in by_kind.items())
        phrases.append(f"it has no {words} ({where})" if where else f"it has no {words}")
    return phrases or [f"it has no {name}" for name in silent]


def _rows_that_set(mj: mujoco.MjModel, name: str, field: str, off: int) -> np.ndarray:
    value = np.atleast_1d(operator.attrgetter(field)(mj))
    if name in ("nflex", "nplugin"):
        return np.arange(value.item())
    if field == name:
        is_set = value != off
    elif field in FLAGS:
        is_set = value & int(getattr(FLAGS[field], name))
    else:
        is_set = value == int(getattr(CHOICES[field], name))
    return np.nonzero(is_set)[0]


def rows_of(mj: mujoco.MjModel, field: str, rows: np.ndarray) -> str:
    """The elements that these rows of one of the model's arrays belong to."""
    return elements(mj, _ELEMENTS[field.partition("_")[0]], owners(mj, field, rows))


def elements(mj: mujoco.MjModel, kind: str, ids: Iterable[int]) -> str:
    """Such as `geoms 'toe', #4 in body 'leg', 'heel' and 7 more`. Numbers count from 0."""
    distinct = sorted(set(map(int, ids)))
    labels = [_label(mj, kind, index) for index in distinct[:_MOST_NAMED]]
    if rest := distinct[_MOST_NAMED:]:
        labels.append(f"{len(rest)} more")
    return f"{kind if len(distinct) == 1 else _PLURALS.get(kind, kind + 's')} {listing(labels)}"


def _label(mj: mujoco.MjModel, kind: str, index: int) -> str:
    if name := mujoco.mj_id2name(mj, getattr(mujoco.mjtObj, f"mjOBJ_{kind.upper()}"), index):
        return repr(name)
    if kind in _OWNERS:
        return f"#{index} in body {_label(mj, 'body', getattr(mj, _OWNERS[kind])[index])}"
    return f"#{index}"


def listing(words: Sequence[str], last: str = "and") -> str:
    """`a, b and c`."""
    return f" {last} ".join(filter(None, (", ".join(words[:-1]), words[-1])))
