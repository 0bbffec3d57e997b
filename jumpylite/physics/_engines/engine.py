"""What an engine is."""

import abc
from collections.abc import Iterable
from typing import Literal

import jax
import jax.numpy as jnp

from jumpylite._core import holds_jax
from jumpylite._core.leaves import as_float, maybe_any, select
from jumpylite._util.types import Arrays
from jumpylite.physics._engines.derivatives import shielded
from jumpylite.physics._model.plan import Plan

Derivatives = Literal["exact", "differences"]


def joined(obstacles: Iterable[str | None]) -> str | None:
    """Several obstacles as one text, or None if there are none."""
    return "; ".join(filter(None, obstacles)) or None


def contain(before: Arrays | None, after: Arrays) -> Arrays:
    """The fields `after` a step, or those `before` it if it or an earlier one diverged."""
    # A float, so that a whole state can be an argument of jax.grad.
    if before is None or not (maybe_any(before["diverged"]) or maybe_any(after["diverged"])):
        return {**after, "diverged": as_float(after["diverged"])}
    diverged = (before["diverged"] != 0) | (after["diverged"] != 0)
    return {**select(diverged, before, after), "diverged": as_float(diverged)}


class Engine(abc.ABC):
    """A way to carry out MuJoCo's equations. Pass an instance as `backend=`.

    Attributes:
        name: what `env.backend` and error messages call it.
        takes_numpy: whether `run` takes NumPy values. If not, they go to MuJoCo's C engine.
    """

    name: str
    takes_numpy = True

    def obstacle(self, plan: Plan) -> str | None:
        """Why this engine cannot carry out `plan` faithfully, or None if it can."""
        return None

    def derivatives(self, plan: Plan) -> Derivatives:
        """`'exact'` if JAX can differentiate `run`, or `'differences'` for central differences."""
        return "exact"

    @abc.abstractmethod
    def run(self, plan: Plan, inputs: Arrays) -> Arrays:
        """Carry out `plan` for one simulation, on NumPy values or on JAX's.

        `inputs` has `qpos`, `qvel`, the model fields in `plan.varied`, and any other inputs of
        `MjData` that differ from their defaults. The result has the fields in `plan.shapes`, in
        the default float type, and a flag `'diverged'`. If that is set, the others are dropped.
        """

    def advance(self, plan: Plan, inputs: Arrays, before: Arrays | None) -> Arrays:
        """`run`, but a simulation that diverges, or had done so, keeps the fields from `before`.

        Override this only to do the same more quickly.
        """
        if not (holds_jax(inputs.values()) and self.derivatives(plan) == "exact"):
            return contain(before, self.run(plan, inputs))
        after = self.run(plan, shielded(self.run, plan, inputs))
        return contain(before or jax.lax.stop_gradient(after), after)

    def _only(self, names: Iterable[str], plan: Plan, inputs: Arrays) -> Arrays:
        """`advance` on JAX values, for the flag and these fields.

        If it diverges they are NaN, but the warm start is zero, as MuJoCo leaves it.
        """
        after = self.advance(plan, inputs, None)
        flag = after["diverged"]
        instead = {k: 0.0 if k == "qacc_warmstart" else jnp.nan for k in names}
        return {k: jnp.where(flag != 0, instead[k], after[k]) for k in names} | {"diverged": flag}

    def __repr__(self) -> str:
        return f"<engine {self.name!r}>"
