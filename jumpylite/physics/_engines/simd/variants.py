"""Kernels for `MjModel`s that stay their caller's, and so may change between any two calls.

Models that differ only in fields that can vary have one *structure*, and share its kernels.
"""

from __future__ import annotations

import collections
import copy
import ctypes
import functools
import hashlib
import operator
import threading
import weakref
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal

import mujoco
import numpy as np

from jumpylite.physics._engines.mujoco.c_api import MjOption
from jumpylite.physics._engines.simd import SimdEngine
from jumpylite.physics._engines.simd.stepper import Stepper
from jumpylite.physics._equations import attributes
from jumpylite.physics._model.compiled import Model, disable_log_file
from jumpylite.physics._model.model_fields import DERIVED, PARTLY_DERIVED, VARIABLE
from jumpylite.physics._model.plan import MAX_VALUE, plan_for

# To a step, a field of the model is nothing, or a parameter that can vary, or one that can vary
# and from which `mj_setConst` derives constants, or else part of the code.
Role = Literal["ignored", "free", "source", "fixed"]

_VARIABLE = (*VARIABLE, "body_iquat")
_SOURCES = frozenset({"body_gravcomp", "body_iquat"}).union(*DERIVED.values())
_SEEN_BY_RAYS = {"geom_rgba", "geom_matid", "mat_rgba"}
_CALLBACKS = {name[4:]: getattr(mujoco, name) for name in dir(mujoco) if name[:9] == "get_mjcb_"}
# MuJoCo takes about as long for so many timesteps as a kernel takes to compile. A program that
# makes a new structure for each short call, as a search may, gets only a few kernels on credit.
WORTH_A_KERNEL, _CREDIT = 50_000, 3
_ENGINE, _LOCK = SimdEngine(), threading.Lock()

_variants: weakref.WeakKeyDictionary[mujoco.MjModel, _Variant] = weakref.WeakKeyDictionary()
_structures: weakref.WeakValueDictionary[tuple, _Structure] = weakref.WeakValueDictionary()
# These outlast their models, since a caller may make the same model anew for each call.
_newest: collections.deque[_Structure] = collections.deque(maxlen=2)
_compiled: collections.deque[_Structure] = collections.deque(maxlen=16)
# For all models with the same names, how many structures were compiled and then little used.
_debts: collections.Counter[int] = collections.Counter()


class Obstacle(Exception):
    """Why the fast engine cannot do what MuJoCo would."""


def _role(field: str, has_rays: bool) -> Role:
    if field in _VARIABLE:
        return "source" if field in _SOURCES else "free"
    kinds = attributes.INERT, attributes.MOOT
    family = attributes.FAMILIES.get(field.partition("_")[0])
    ignored = any(field in kind or family is kind for kind in kinds)
    return "ignored" if ignored and not (has_rays and field in _SEEN_BY_RAYS) else "fixed"


def _has_rays(mj: mujoco.MjModel) -> bool:
    return int(mujoco.mjtSensor.mjSENS_RANGEFINDER) in mj.sensor_type


def role_of(mj: mujoco.MjModel, field: str) -> Role:
    """What a field, such as `'body_mass'` or `'opt.gravity'`, is to the kernels of this model."""
    return _role(field, _has_rays(mj))


@functools.cache
def _read_by_a_step(has_rays: bool) -> dict[str, operator.attrgetter]:
    names = set(attributes.every_attribute()) - attributes.holders().keys()
    return {x: operator.attrgetter(x) for x in sorted(names) if _role(x, has_rays) != "ignored"}


def _fields(mj: mujoco.MjModel) -> dict[str, np.ndarray]:
    return {name: np.asarray(get(mj)) for name, get in _read_by_a_step(_has_rays(mj)).items()}


def _is_structure(field: str) -> bool:
    # The compiler orders a body's bounding volumes by their sizes, and the kernel reads none.
    follows = field in DERIVED and field not in PARTLY_DERIVED
    return not (field in _VARIABLE or follows or field.startswith("bvh_"))


def _digest(arrays: list[np.ndarray]) -> bytes:
    digest = hashlib.sha256(repr([x.size for x in arrays]).encode())
    for array in arrays:
        digest.update(array.data)
    return digest.digest()


def odd_rows(field: str, rows: np.ndarray) -> Iterator[tuple[np.ndarray, str]]:
    """Which of a variable field's `(sims, size)` values the equations do not take, and why."""

    def split(size: int) -> np.ndarray:
        return rows.reshape(len(rows), rows.shape[1] // size, size)

    if field == "dof_frictionloss":
        odd, why = rows < 0, f"{field} is negative"
    elif field == "actuator_forcerange":
        odd, why = np.diff(split(2)) < 0, f"the greater number of {field} comes first"
    elif field == "geom_solref":
        odd, why = np.diff(split(2) > 0), f"only one number of {field} is positive"
    elif field.endswith("quat"):
        lengths = np.einsum("ijk,ijk->ij", split(4), split(4))
        odd, why = abs(lengths - 1) > 1e-12, f"a row of {field} is not of length 1"
    else:
        return
    if odd.any():
        yield np.asarray(odd.reshape(len(rows), -1).any(1)), why


def _faults(mj: mujoco.MjModel, fields: Mapping[str, np.ndarray]) -> Iterator[str]:
    """What is wrong with a model that may have been edited by hand."""
    for name, enum in attributes.CHOICES.items():
        if name.startswith("opt.") and int(fields[name]) not in map(int, enum.__members__.values()):
            yield f"{name} is {fields[name]}, which means nothing"
    for name in _VARIABLE:
        yield from (why for _, why in odd_rows(name, fields[name].reshape(1, -1)))


def _out_of_date(mj: mujoco.MjModel, fields: Mapping[str, np.ndarray]) -> Iterator[str]:
    """MuJoCo goes on with old constants, where a kernel works them out or does without them."""
    try:
        mujoco.mj_setConst(fresh := copy.copy(mj), mujoco.MjData(mj))
    except mujoco.FatalError as error:
        yield f"MuJoCo cannot work out the model's constants ({error})"
        return
    for name in (x for x in (*DERIVED, "flg_gravcomp") if x in fields):
        old, new = fields[name], getattr(fresh, name)
        if not (np.array_equal(old, new) or np.allclose(old, new, rtol=1e-9, atol=1e-14)):
            yield f"the model was edited and its {name} is out of date, so call mujoco.mj_setConst"


class _Structure:
    """The first model that had this structure, and the kernels that were compiled from it."""

    def __init__(self, mj: mujoco.MjModel, constants: bytes) -> None:
        self.model, self.constants = Model(copy.copy(mj)), constants
        self.fields = _fields(self.model.mj)
        self._family = hash((mj.names, mj.nq, mj.nu, mj.nbody, mj.ngeom))
        self._steppers: dict[tuple[frozenset[str], frozenset[str]], Stepper | str] = {}
        self._timesteps, self._owes = 0, False
        _newest.append(self)

    def stepper(self, fields: frozenset[str], varied: frozenset[str], timesteps: int) -> Stepper:
        self._timesteps += timesteps
        if self._timesteps >= WORTH_A_KERNEL:
            _debts[self._family] -= self._owes
            self._owes = False
        elif not self._steppers:
            if _debts[self._family] >= _CREDIT:
                raise Obstacle(
                    "the model keeps changing in fields that are compiled into the fast engine's "
                    f"code, so a new form of it is compiled only after {WORTH_A_KERNEL:,} timesteps"
                )
            _debts[self._family] += 1
            self._owes = True
        if not self._steppers:
            _compiled.append(self)
        if (fields, varied) not in self._steppers:
            self._steppers[fields, varied] = self._find(fields, varied)
        if isinstance(found := self._steppers[fields, varied], str):
            raise Obstacle(found)
        return found

    def _find(self, fields: frozenset[str], varied: frozenset[str]) -> Stepper | str:
        """The first kernel that will do, or a new one in which all varies that ever has."""
        made = [(key[0], x) for key, x in self._steppers.items() if isinstance(x, Stepper)]
        for has, stepper in made:
            if fields <= has and varied.issubset(stepper.plan.varied):
                return stepper
        names = tuple(sorted(varied.union(*(stepper.plan.varied for _, stepper in made))))
        disable_log_file()  # A new kernel is checked against MuJoCo, in states that may blow up.
        try:
            plan = plan_for(self.model.checked().planned, fields, names, 1, False)
            return _ENGINE.obstacle(plan) or Stepper(_ENGINE.kernel(plan), plan)
        except ValueError as error:
            return str(error)


class _Variant:
    """What a model held when it was last looked at. It does not keep the model alive."""

    def __init__(self, mj: mujoco.MjModel) -> None:
        fields = _fields(mj)
        self._gravcomp = mj.flg_gravcomp
        self._memory = [(span, bytes(span)) for span in _spans(fields)]
        self.obstacle = next(_faults(mj, fields), None)
        key = mj.nuserdata, _digest([x for name, x in fields.items() if _is_structure(name)])
        constants = _digest(
            [x for name, x in fields.items() if name in _SOURCES or name in DERIVED]
        )
        structure = _structures.get(key)
        if not self.obstacle and not (structure and structure.constants == constants):
            self.obstacle = next(_out_of_date(mj, fields), None)
        if not self.obstacle:
            self.structure = _structures[key] = structure or _Structure(mj, constants)
            self.values = {name: fields[name].flatten() for name in _VARIABLE}
            first = self.structure.fields
            self.varied = {k for k, x in self.values.items() if x.tobytes() != first[k].tobytes()}

    def is_current(self, mj: mujoco.MjModel) -> bool:
        same = all(saved.startswith(span) for span, saved in self._memory)
        return same and self._gravcomp == mj.flg_gravcomp

    @classmethod
    def of(cls, mj: mujoco.MjModel, is_private: bool) -> _Variant:
        variant = _variants.get(mj)
        if not (variant and (is_private or variant.is_current(mj))):
            variant = _variants[mj] = cls(mj)
        if variant.obstacle:
            raise Obstacle(variant.obstacle)
        return variant


def _spans(fields: Mapping[str, np.ndarray]) -> list[ctypes.Array]:
    """The memory of these fields, in few pieces. A model has all its arrays in one buffer."""
    arrays = (x for name, x in fields.items() if x.ndim and x.size and name[:4] != "opt.")
    ends: list[list[int]] = []
    for start, size in sorted((x.ctypes.data, x.nbytes) for x in arrays):
        if not ends or start - ends[-1][1] >= 1024:
            ends.append([start, start])
        ends[-1][1] = start + size
    options = fields["opt.gravity"].ctypes.data - MjOption.gravity.offset
    ends.append([options, options + ctypes.sizeof(MjOption)])
    return [(ctypes.c_char * (stop - start)).from_address(start) for start, stop in ends]


@functools.lru_cache(1)
def _difference(a: _Structure, b: _Structure) -> str:
    differs = (k for k, x in a.fields.items() if not np.array_equal(x, b.fields.get(k, ())))
    return next(filter(_is_structure, differs), "nuserdata")


def stepper_for(
    models: Sequence[mujoco.MjModel],
    sims: int,
    fields: frozenset[str],
    own: Mapping[str, np.ndarray],
    timesteps: int,
    is_private: bool = False,
) -> tuple[Stepper, dict[str, np.ndarray]]:
    """A stepper for these models as they are now, and the rows of the model's fields that it reads.

    Args:
        models: one for each of the `sims` simulations, or one for all.
        fields: those of `MjData` that are wanted, and the applied forces that are not zero.
        own: `(sims, size)` values of variable fields, in place of the models'.
        timesteps: how many each simulation is about to take.
        is_private: whether nobody can have changed the models.

    Raises:
        Obstacle: MuJoCo must run them.
    """
    for name, installed in _CALLBACKS.items():
        if installed() is not None:
            raise Obstacle(f"the callback {name} is installed, and only MuJoCo calls it")
    with _LOCK:
        variants = {}
        for mj in dict.fromkeys(models):
            variants[mj] = variant = _Variant.of(mj, is_private)
            if variant.structure is not (structure := variants[models[0]].structure):
                name = _difference(structure, variant.structure)
                raise Obstacle(f"the models differ in {name}, which the fast engine cannot vary")
        varied = frozenset(own).union(*(variant.varied for variant in variants.values()))
        stepper = structure.stepper(fields, varied, sims * max(1, timesteps))
    values = dict(own)
    for name in sorted(varied - own.keys()):
        values[name] = np.empty((sims, structure.fields[name].size))
        values[name][:] = [variants[mj].values[name] for mj in models]
    for name in (x for x in values if x.endswith("range")):  # An open end is no blow-up.
        values[name] = np.clip(values[name], -MAX_VALUE / 2, MAX_VALUE / 2)
    return stepper, values
