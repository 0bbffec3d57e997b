"""MuJoCo's `rollout`, which checks and tiles the arguments, with the fast engine beneath it."""

import math
from collections.abc import Sequence
from typing import Any

import mujoco
import numpy as np
from mujoco.rollout import Rollout as MujocoRollout
from mujoco.rollout import shutdown_persistent_pool
from numpy.typing import ArrayLike

from jumpylite.interop.mujoco import _fields
from jumpylite.interop.mujoco._runs import DIVERGED, UNUSUAL, ran_fast, ran_on_mujoco
from jumpylite.physics import _variants

_PHYSICS = int(mujoco.mjtState.mjSTATE_FULLPHYSICS)


class _Pool:
    """Takes the place of the native object to which MuJoCo's `Rollout` hands each call."""

    def __init__(self, native: Any) -> None:
        self._in_c = native.rollout

    def rollout(
        self,
        models: list[mujoco.MjModel],
        datas: list[mujoco.MjData],
        nstep: int,
        spec: int,
        *rest: Any,
    ) -> None:
        *arrays, chunk_size = rest
        try:
            if not (_fields.is_whole(nstep) and nstep > 0) or int(spec) & ~_fields.USER:
                raise _variants.Obstacle(UNUSUAL)
            # With no steps to take, MuJoCo only checks that the models and the datas fit.
            self._in_c(models, datas, 0, spec, arrays[0], None, None, None, None, chunk_size)
            self._fast(models, datas, nstep, int(spec), *_shaped(models, nstep, int(spec), arrays))
            return
        except _variants.Obstacle as obstacle:
            ran_on_mujoco(str(obstacle))
        self._in_c(models, datas, nstep, spec, *rest)

    def _fast(
        self,
        models: list[mujoco.MjModel],
        datas: list[mujoco.MjData],
        nstep: int,
        spec: int,
        start: np.ndarray,
        warm_start: np.ndarray | None,
        control: np.ndarray | None,
        state: np.ndarray | None,
        sensordata: np.ndarray | None,
    ) -> None:
        count, first = len(start), models[0]
        models, start = models[:count], start.copy()  # `state` may be the same memory.
        distinct = [first] if models.count(first) == count else models
        controls = [] if control is None else _fields.series(first, spec, control)
        records = [] if state is None else _fields.series(first, _PHYSICS, state)
        senses = ["sensordata"] if sensordata is not None and first.nsensordata else []
        request = _fields.request(senses, _fields.FORCES.intersection(dict(controls)))
        stepper, held = _variants.stepper_for(distinct, count, request, {}, nstep)

        physics = {name: x.copy() for name, x in _fields.series(first, _PHYSICS, start)}
        warm = np.zeros((count, first.nv)) if warm_start is None else warm_start.copy()
        held |= physics | _unsteered(distinct, count) | {"qacc_warmstart": warm}
        if sensordata is not None and senses:
            records.append(("sensordata", sensordata))
        held |= {
            k: np.zeros((count, x.shape[2])) for k, x in controls + records if k not in physics
        }
        held["diverged"] = np.zeros(count)

        def run(since: int, steps: int) -> None:
            given, kept = ([(k, x[:, since:]) for k, x in each] for each in (controls, records))
            stepper.run(held, len(datas), 1, steps, given, kept)

        if nstep > 1:
            run(0, nstep - 1)
        before_the_end = np.concatenate([x[-1:] for x in physics.values()], 1), warm[-1:].copy()
        run(nstep - 1, 1)

        left = np.flatnonzero(held["diverged"])
        ran_fast(left, [DIVERGED] if left.size else [])
        if left.size:
            arrays = start, warm_start, control, state, sensordata
            parts = [None if x is None else x[left] for x in arrays]
            self._in_c([models[i] for i in left], datas, nstep, spec, *parts, None)
            for whole, part in zip(arrays[3:], parts[3:], strict=True):
                if whole is not None:
                    whole[left] = part
        if not held["diverged"][-1]:  # MuJoCo leaves the last step of the last rollout in `data`.
            last = None if control is None else control[-1:, -1:]
            self._in_c(models[-1:], datas, 1, spec, *before_the_end, last, None, None, None)


def _shaped(models: list[mujoco.MjModel], nstep: int, spec: int, arrays: list) -> list:
    """The arrays in their full shapes. With `skip_checks`, they may be anything."""
    count = len(arrays[0])
    if not 0 < count <= len(models):
        raise _variants.Obstacle(UNUSUAL)
    model, shaped = models[0], []
    nstate, ncontrol = (mujoco.mj_stateSize(model, x) for x in (_PHYSICS, spec))
    shapes: list[tuple[int, ...]] = [(count, nstate), (count, model.nv)]
    shapes += [(count, nstep, size) for size in (ncontrol, nstate, model.nsensordata)]
    for array, shape in zip(arrays, shapes, strict=True):
        plain = isinstance(array, np.ndarray) and array.dtype == float and array.flags.c_contiguous
        if array is not None and not (plain and array.size == math.prod(shape)):
            raise _variants.Obstacle(UNUSUAL)
        shaped.append(None if array is None else array.reshape(shape))
    return shaped


def _unsteered(models: list[mujoco.MjModel], count: int) -> dict[str, np.ndarray]:
    """The inputs that start from their model's values, unless the controls have them."""
    first, found = models[0], {}
    if first.neq:
        found["eq_active"] = [model.eq_active0 for model in models]
    if first.nmocap:
        bodies = np.flatnonzero(first.body_mocapid >= 0)
        found["mocap_pos"] = [model.body_pos[bodies].ravel() for model in models]
        found["mocap_quat"] = [model.body_quat[bodies].ravel() for model in models]
    return {k: np.repeat(np.array(x, float), count // len(x), 0) for k, x in found.items()}


class Rollout(MujocoRollout):
    """A `mujoco.rollout.Rollout` that runs on the fast engine."""

    def __init__(self, *, nthread: int | None = None) -> None:
        super().__init__(nthread=nthread)
        self.rollout_: _Pool = _Pool(self.rollout_)


def rollout(
    model: mujoco.MjModel | Sequence[mujoco.MjModel],
    data: mujoco.MjData | Sequence[mujoco.MjData],
    initial_state: ArrayLike,
    control: ArrayLike | None = None,
    *,
    persistent_pool: bool = False,
    **options: Any,
) -> tuple[np.ndarray, np.ndarray]:
    """`mujoco.rollout.rollout` on the fast engine: the states and sensor data after each timestep.

    It takes the same arguments, and as many threads as there are `data`. Its threads persist,
    whatever `persistent_pool` says. MuJoCo runs what the fast engine cannot, and `last_run` tells
    which ran. It also stands in for the module `mujoco.rollout`, with the attributes `rollout`,
    `Rollout` and `shutdown_persistent_pool`.
    """
    datas = [data] if isinstance(data, mujoco.MjData) else list(data)
    with Rollout(nthread=len(datas) if len(datas) > 1 else 0) as pool:
        state, sensordata = pool.rollout(model, datas, initial_state, control, **options)
    return state, sensordata


vars(rollout).update(
    rollout=rollout, Rollout=Rollout, shutdown_persistent_pool=shutdown_persistent_pool
)
