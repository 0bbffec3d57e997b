"""MuJoCo's `Batch`, which keeps the simulations, with the fast engine to step them."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any

import mujoco
import numpy as np
from mujoco.batch import Batch as MujocoBatch
from mujoco.batch import SimulationError
from numpy.typing import ArrayLike, DTypeLike

from jumpylite.interop.mujoco import _fields
from jumpylite.interop.mujoco._expanded import Expanded, Rows
from jumpylite.interop.mujoco._fields import ACC, FORCES, NONE, STAGES, STATE, USER, is_whole
from jumpylite.interop.mujoco._runs import DIVERGED, UNUSUAL, ran_fast, ran_on_mujoco
from jumpylite.physics import _plan, _variants

Held = dict[str, np.ndarray]
Item = str | int  # A field's name, or the `mjtState` of a vector.


class Batch(MujocoBatch):
    """A `mujoco.batch.Batch` whose `step`, `forward` and `rollout` run on the fast engine.

    MuJoCo runs whatever that engine cannot, and `last_run` tells which ran. The first call with a
    new model, or after more fields have been bound or expanded, compiles. The keywords are
    mjbatch's: its names for `nsim` and `nthread`, and `forward` to end each step with `mj_forward`.

    Simulations may also differ in `body_iquat`. A callback, `persistent=True` or a bound field such
    as `cfrc_ext` or `energy` leaves the call to MuJoCo. An edit to a field that cannot vary makes a
    new model, and if you keep making those, MuJoCo runs each until it has taken 50,000 timesteps.
    """

    def __init__(
        self,
        model: mujoco.MjModel,
        nsim: int | None = None,
        nthread: int = 0,
        persistent: bool = False,
        *,
        num_sims: int | None = None,
        num_threads: int = 0,
        forward: bool = False,
    ) -> None:
        if (nsim is None) == (num_sims is None) or (nthread and num_threads):
            raise TypeError(
                "Batch takes nsim or num_sims, and at most one of nthread and num_threads."
            )
        super().__init__(model, nsim or num_sims or 0, nthread or num_threads, persistent)
        self.num_sims, self.num_threads = self.nsim, self.nthread
        self._own_model = copy.copy(model)  # As in MuJoCo, later edits do not reach the batch.
        self._last_stage = ACC if forward else NONE
        self._inputs = dict(_fields.series(model, mujoco.mjtState.mjSTATE_INTEGRATION, self.state))
        self._outputs: Held = {}
        self._watched = Expanded(self._own_model, self.nsim)

    def bind(self, name: str) -> np.ndarray:
        """Return a live `(nsim, ...)` array of a field of `MjData`, or `state` or `warning`."""
        bound: np.ndarray = (
            getattr(self, name) if name in ("state", "warning") else super().bind(name)
        )
        if name not in self._outputs and not bound.flags.writeable and bound.size:
            self._outputs[name] = rows = bound.reshape(self.nsim, -1)
            rows.flags.writeable = True
        return bound

    def expand(self, name: str) -> np.ndarray:
        """Give a field of the model a value for each simulation, and return the live array."""
        values: np.ndarray = super().expand(name)
        self._watched.add(name, values)
        return values

    def sensor(self, key: int | str) -> _Sensor:
        """A sensor's attributes, such as `data`. As in mjbatch, it also reads as that array."""
        return _Sensor(super().sensor(key))  # type: ignore[abstract]  # `__array__` serves.

    def set_const(self, ids: ArrayLike | None = None) -> None:
        """Run `mj_setConst` for these simulations, as a change to a mass or a size calls for."""
        try:
            super().set_const(ids)
        except SimulationError:
            self._settle(ids)
            raise
        self._settle(ids)

    def _settle(self, ids: ArrayLike | None) -> None:
        if ids is None or np.size(ids):
            which = np.arange(self.nsim)[self._rows(ids)]
            self._watched.settle(which[self.status[which] == 0])

    def step(self, ids: ArrayLike | None = None, nstep: int = 1, stage: int | None = None) -> None:
        """Take `nstep` timesteps, and then compute the stages up to `stage` at the new state."""
        last = self._last_stage if stage is None else int(stage)

        def fast(stepper: _variants.Stepper, held: Held) -> None:
            stepper.run(held, self.nthread, nstep)
            if last != NONE and self._outputs:
                self._forward(last, stepper, held)

        usual = is_whole(nstep) and nstep > 0 and NONE <= last <= ACC
        in_c = functools.partial(super().step, nstep=nstep, stage=last)
        self._run(ids, usual and nstep, fast, lambda ids, _: in_c(ids))

    def forward(self, ids: ArrayLike | None = None, stage: int = ACC) -> None:
        """Compute the stages of `mj_forward` up to `stage`."""
        last, in_c = int(stage), super().forward
        fast = functools.partial(self._forward, last)
        self._run(ids, NONE <= last <= ACC, fast, lambda ids, _: in_c(ids, last), keeps=last < ACC)

    def _forward(self, stage: int, stepper: _variants.Stepper, held: Held) -> None:
        """Compute all, and keep what the later stages had."""
        wanted = {name: x for name, x in held.items() if STAGES.get(name, NONE) <= stage}
        if "sensordata" in held:
            wanted["sensordata"] = sensed = np.empty_like(held["sensordata"])
        stepper.run(wanted, self.nthread, 0)
        if "sensordata" in held:
            stages = np.repeat(stepper.plan.mj.sensor_needstage, stepper.plan.mj.sensor_dim)
            np.copyto(held["sensordata"], sensed, where=stages <= stage)

    def rollout(
        self,
        nstep: int,
        control: ArrayLike | None = None,
        control_spec: int = int(mujoco.mjtState.mjSTATE_CTRL),
        record: Sequence[Item] = ("qpos",),
        ids: ArrayLike | None = None,
        out: dict[Item, np.ndarray] | None = None,
    ) -> dict[Item, np.ndarray]:
        """Take `nstep` timesteps under `control`. Each `record` gives `(n, nstep, ...)`."""
        in_c, model, spec, record = super().rollout, self._own_model, int(control_spec), [*record]
        try:
            count = len(self.status[self._rows(ids)])
            # With no simulations, MuJoCo checks the arguments and tells the shapes.
            likes = in_c(nstep, None, spec, record, [])
            found = {k: _buffer((out or {}).get(k), count, like) for k, like in likes.items()}
        except _variants.Obstacle as obstacle:
            ran_on_mujoco(str(obstacle))
            return dict(in_c(nstep, control, spec, record, ids, out))
        controls = []
        if control is not None:
            shape = count, nstep, mujoco.mj_stateSize(model, spec & USER)
            control = np.ascontiguousarray(np.broadcast_to(control, shape), float)
            controls = [(k, _as_held(k, x)) for k, x in _fields.series(model, spec, control)]
        floats = {k: x if x.dtype == float else np.zeros(x.shape) for k, x in found.items()}
        records = []
        for item, x in floats.items():
            if not isinstance(item, str):
                records += _fields.series(model, int(item), x)
            elif x.size:
                records.append((item, x.reshape(count, nstep, -1)))

        def fast(stepper: _variants.Stepper, held: Held) -> None:
            stepper.run(held, self.nthread, 1, nstep, controls, records)
            for item in (k for k in found if found[k] is not floats[k]):
                found[item][...] = floats[item]

        def slow(ids: ArrayLike | None, places: np.ndarray | None) -> None:
            if places is None:
                in_c(nstep, control, spec, record, ids, found)
                return
            part = {item: x[places] for item, x in found.items()}
            given = None if control is None else np.asarray(control)[places]
            try:
                in_c(nstep, given, spec, record, ids, part)
            finally:
                for item, x in part.items():
                    found[item][places] = x

        steered, recorded = ([name for name, _ in x] for x in (controls, records))
        self._run(ids, not spec & ~USER and nstep, fast, slow, steered, recorded)
        return found

    def _rows(self, ids: ArrayLike | None) -> Rows:
        if ids is None:
            return slice(None)
        which = np.asarray(ids)
        if which.dtype == bool and which.shape == (self.nsim,):
            which = np.flatnonzero(which)
        usual = which.ndim == 1 and which.size and which.dtype.kind in "iu"
        if not (
            usual and which[0] >= 0 and which[-1] < self.nsim and (which[1:] > which[:-1]).all()
        ):
            raise _variants.Obstacle(UNUSUAL)
        return slice(None) if len(which) == self.nsim else which

    def _run(
        self,
        ids: ArrayLike | None,
        timesteps: int,
        fast: Callable[[_variants.Stepper, Held], None],
        slow: Callable[[ArrayLike | None, np.ndarray | None], None],
        steered: Collection[str] = (),
        recorded: Collection[str] = (),
        keeps: bool = False,
    ) -> None:
        """Run `fast` on copies of the fields, and `slow` on the simulations that it cannot do.

        `slow` gets their ids, and their places in the call unless they are the whole of it. The
        `steered` inputs are written by `fast`, and if it `keeps` some outputs, they are copied too.
        """
        try:
            if not timesteps:
                raise _variants.Obstacle(UNUSUAL)
            which = self._rows(ids)
            left, reasons = self._left_to_mujoco(which)
            stepper, held = self._prepared(which, len(left), timesteps, steered, recorded, keeps)
        except _variants.Obstacle as obstacle:
            ran_on_mujoco(str(obstacle))
        else:
            fast(stepper, held)
            if np.count_nonzero(held["diverged"][~left]):
                left, reasons = left | (held["diverged"] != 0), [*reasons, DIVERGED]
            self._deliver(which, held, left, reasons, steered, slow)
            return
        slow(ids, None)

    def _left_to_mujoco(self, which: Rows) -> tuple[np.ndarray, list[str]]:
        if self.persistent:
            raise _variants.Obstacle("a persistent batch keeps each simulation's whole MjData")
        left = self.status[which] != 0  # Only a call of MuJoCo's clears the error.
        reasons = ["their last call failed"] if np.count_nonzero(left) else []
        for mask, reason in self._watched.obstacles(which):
            if np.count_nonzero(mask):
                left, reasons = left | mask, [*reasons, reason]
        if reasons and left.all():
            raise _variants.Obstacle("; ".join(reasons))
        return left, reasons

    def _prepared(
        self,
        which: Rows,
        count: int,
        timesteps: int,
        steered: Collection[str],
        recorded: Collection[str],
        keeps: bool,
    ) -> tuple[_variants.Stepper, Held]:
        """The stepper, and a copy of these simulations' fields for it to work on."""
        applied = (x for x in FORCES & self._inputs.keys() if self._inputs[x][which].any())
        forces = FORCES & {*steered, *applied}
        derived = {*self._outputs, *recorded} - STATE
        request = _fields.request(derived, forces)
        models = self.models
        if isinstance(models, tuple):
            models = models[which] if isinstance(which, slice) else [models[i] for i in which]
        else:
            models = [models or self._own_model]
        own = {name: rows[which] for name, rows in self._watched.variable.items()}
        private = models[0] is self._own_model
        stepper, held = _variants.stepper_for(models, count, request, own, timesteps, private)
        for name, rows in self._inputs.items():
            if name not in FORCES or name in forces or name in recorded:
                held[name] = _as_held(name, rows[which].copy())
        for name in sorted(derived):
            held[name] = np.zeros((count, len(stepper.kernel.outputs[name])))
            if keeps:
                held[name][:] = self._outputs[name][which]
        held["diverged"] = np.zeros(count)
        return stepper, held

    def _deliver(
        self,
        which: Rows,
        held: Held,
        left: np.ndarray,
        reasons: list[str],
        steered: Collection[str],
        slow: Callable[[ArrayLike | None, np.ndarray | None], None],
    ) -> None:
        places = ids = left.nonzero()[0]
        done: Rows = slice(None)
        if reasons:
            every, done = np.arange(self.nsim)[which], ~left
            ids, which = every[places], every[done]
        changed = (x for x in (*_plan.ADVANCED, "eq_active", *steered) if x in self._inputs)
        for name, rows in (*((x, self._inputs[x]) for x in changed), *self._outputs.items()):
            rows[which] = held[name][done]
        ran_fast(ids, reasons)
        if reasons:
            try:
                slow(ids, places)
            except SimulationError as error:
                raise SimulationError(error.ids, self.error(error.ids[0]), len(left)) from None


def _as_held(name: str, values: np.ndarray) -> np.ndarray:
    """`MjData` holds `eq_active` as flags."""
    return (values != 0).astype(float) if name == "eq_active" else values


def _buffer(given: object, count: int, like: np.ndarray) -> np.ndarray:
    shape = count, *like.shape[1:]
    if given is None:
        return np.empty(shape, like.dtype)
    fits = isinstance(given, np.ndarray) and (given.shape, given.dtype) == (shape, like.dtype)
    if not (isinstance(given, np.ndarray) and fits and given.flags.carray):
        raise _variants.Obstacle(UNUSUAL)
    return given


class _Sensor(np.lib.mixins.NDArrayOperatorsMixin):
    """MuJoCo's view of a sensor, which also acts as its `data`."""

    def __init__(self, named: Any) -> None:
        vars(self).update(_named=named, _data=named.data)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._named if hasattr(self._named, name) else self._data, name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self._named, name, value)

    def __len__(self) -> int:
        return len(self._data)

    def __getitem__(self, index: Any) -> np.ndarray:
        return np.asarray(self._data[index])

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self._data, dtype, copy=copy)
