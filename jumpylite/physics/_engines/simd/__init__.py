"""MuJoCo's equations, compiled for one model into vector code with a simulation in each lane."""

from __future__ import annotations

import warnings
from collections.abc import Iterable

import jax
import mujoco
import numpy as np

import jumpylite as jp
from jumpylite._core import holds_jax
from jumpylite._util.types import Array, Arrays
from jumpylite.physics import _equations
from jumpylite.physics._compiler.target import DOUBLE, FLOAT, Real, Target
from jumpylite.physics._engines.derivatives import differentiable
from jumpylite.physics._engines.engine import Engine, joined
from jumpylite.physics._engines.simd import check, linear, xla
from jumpylite.physics._engines.simd.kernel import Kernel, Mode
from jumpylite.physics._model.compiled import Model, kept_with_model
from jumpylite.physics._model.contacts import requests
from jumpylite.physics._model.plan import INPUTS, Plan, plan_for

# A thread's tape grows with the timesteps of a call, so a longer call is differentiated in pieces.
# In 32-bit, the state is rounded between those.
_LONGEST_TAPE = 64
_MOST_FRAMES = 2**24  # A 32-bit float has every whole number up to this.


class SimdEngine(Engine):
    """Computes in 64-bit. NumPy values and JAX's run the same kernel, on the host's cores.

    Args:
        warns: whether a kernel that fails its check against MuJoCo is worth a warning.
        fused: whether a product and a sum may be rounded once. Floats round them twice.
        target: what kernels are compiled for, or only their type of number.
    """

    name, _narrow = "simd", False

    def __init__(
        self, *, warns: bool = False, fused: bool = True, target: Target | Real = DOUBLE
    ) -> None:
        self._warns, self._fused, self._target = warns, fused, target

    def obstacle(self, plan: Plan) -> str | None:
        hooks = mujoco.get_mjcb_control, mujoco.get_mjcb_passive, mujoco.get_mjcb_contactfilter
        if any(hook() for hook in hooks):
            called = "a callback is installed in MuJoCo, and only the C engine calls it"
            return joined([called, _equations.obstacle(plan)])
        return _obstacle(plan._model, plan._one_step, self)

    def run(self, plan: Plan, inputs: Arrays) -> Arrays:
        if holds_jax(inputs.values()):
            return self.advance(plan, inputs, None)
        return self.kernel(plan).run_one(plan, inputs)

    def advance(self, plan: Plan, inputs: Arrays, before: Arrays | None) -> Arrays:
        if holds_jax(inputs.values()):
            return differentiable(self._in_xla, self._changes, plan, inputs, before)
        return super().advance(plan, inputs, before)

    def _only(self, names: Iterable[str], plan: Plan, inputs: Arrays) -> Arrays:
        if jax.default_backend() != "cpu":
            return super()._only(names, plan, inputs)

        def advance(plan: Plan, inputs: Arrays, _: Arrays | None) -> Arrays:
            return xla.only(self.kernel(plan), names, plan, inputs)

        return differentiable(advance, self._changes, plan, inputs, None)

    def _in_xla(self, plan: Plan, inputs: Arrays, before: Arrays | None) -> Arrays:
        return xla.advance(self.kernel(plan), plan, inputs, before)

    def _changes(self, plan: Plan, inputs: Arrays, directions: Arrays, _: Array) -> Arrays:
        if plan.n_frames <= _LONGEST_TAPE:
            return linear.changes(self.kernel, plan, inputs, directions)
        count, rest = divmod(plan.n_frames - 1, _LONGEST_TAPE)

        def piece(n_frames: int, values: Arrays, fields: Arrays) -> Arrays:
            short = plan_for(plan._model, requests(plan.shapes), plan.varied, n_frames, False)
            return self.advance(
                short, values | {k: fields[k] for k in fields.keys() & INPUTS}, None
            )

        def in_pieces(moved: Arrays) -> Arrays:
            values = inputs | moved
            return jax.lax.fori_loop(
                0, count, lambda _, x: piece(_LONGEST_TAPE, values, x), piece(rest + 1, values, {})
            )

        found = jax.jvp(in_pieces, ({name: inputs[name] for name in directions},), (directions,))[1]
        return {name: found[name] for name in plan.shapes}

    def kernel(self, plan: Plan, mode: Mode = "values") -> Kernel:
        """The kernel of a plan. One serves `init`, `forward`, and steps of any length."""
        return _kernel(plan._model, plan._one_step, self._fused, self._target, mode)


class Simd32Engine(SimdEngine):
    """The same in 32-bit, with twice the lanes."""

    name, _narrow = "simd32", True

    def __init__(self, target: Target | Real = FLOAT) -> None:
        super().__init__(target=target)

    def obstacle(self, plan: Plan) -> str | None:
        too_long = f"it counts at most {_MOST_FRAMES} timesteps in a call"
        return too_long if plan.n_frames > _MOST_FRAMES else super().obstacle(plan)

    def advance(self, plan: Plan, inputs: Arrays, before: Arrays | None) -> Arrays:
        return self._timed(plan, inputs, super().advance(plan, inputs, before))

    def _only(self, names: Iterable[str], plan: Plan, inputs: Arrays) -> Arrays:
        return self._timed(plan, inputs, super()._only(names, plan, inputs))

    def _timed(self, plan: Plan, inputs: Arrays, after: Arrays) -> Arrays:
        if "time" not in inputs or after["time"].dtype != np.float64:
            return after
        time = inputs["time"] + plan.n_frames * plan.mj.opt.timestep  # With all its digits.
        return {**after, "time": jp.where(after["diverged"] != 0, after["time"], time)}


@kept_with_model
def _kernel(model: Model, plan: Plan, fused: bool, target: Target | Real, mode: Mode) -> Kernel:
    return Kernel(plan, fused, target, mode)


@kept_with_model
def _obstacle(model: Model, plan: Plan, engine: SimdEngine) -> str | None:
    if reason := _equations.obstacle(plan):
        return reason
    try:
        fault = check.disagreement(engine.kernel(plan), plan, engine._narrow)
    except ArithmeticError:
        return "one of the model's parameters is too extreme to compute with"
    except mujoco.FatalError as error:
        return f"MuJoCo could not step the model, to check it ({error})"
    if fault and engine._warns:
        warnings.warn(
            f"The fast physics engine failed its check on this model: {fault}. MuJoCo's slower C "
            "engine runs it instead. Pass backend='mujoco' to do so without this warning.",
            stacklevel=2,
        )
    return fault
