"""The copy of another library's env that `adapt` gives: of the user's class, on our physics."""

import abc
import contextlib
import functools
import itertools
import operator
from collections.abc import Callable, Iterable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

import jumpylite as jp
from jumpylite import physics
from jumpylite._env import curricula, drawn_model, settings
from jumpylite._env.copies import CopiesWhole, take_over
from jumpylite._env.guard import guard
from jumpylite._env.simulated import Simulated
from jumpylite._util.types import Array, Key, PyTree
from jumpylite.interop._shared.adapted_data import survey
from jumpylite.interop._shared.adapted_model import Adaptation
from jumpylite.protocol import Env


class Adapted(Simulated, CopiesWhole):
    """An adapter's subclass comes between the user's class and their library's.

    So what the user's class defines wins, and its calls to `super()` reach our physics.
    """

    _adaptation: Adaptation
    last_info = Env.last_info

    @classmethod
    def _copy_of(
        cls, env: object, adaptation: Adaptation, fields: Iterable[str], backend: physics.Backend
    ) -> Self:
        """A shallow copy of the bare `env`, whose states hold `fields` and all that it uses."""
        # An env that has been adapted before has the user's class as its first base.
        users: Any = type(env).__bases__[0] if isinstance(env, Adapted) else type(env)
        copy, known = take_over(env, _blank(users, cls)), adaptation.holding(fields, "mujoco")

        def surveyed(more: list[str]) -> Adaptation:
            # Tracing may leave tracers in an env, so it gets a copy of its own.
            trial = take_over(env, _blank(users, cls))
            trial._adaptation = known.holding(more, "mujoco") if more else known  # No compiling.

            def run(key: Key) -> PyTree:
                with settings.running(trial), trial._around_its_code():
                    return users.step(trial, users.reset(trial, key), jnp.zeros(trial.action_size))

            # Tracing goes through every branch that depends on a value, so no field is missed.
            with survey(trial._physics_setup().sys._model.mj) as used:
                trial._check_state(jax.eval_shape(run, jp.random.PRNGKey(0)))
            return trial._adaptation.holding(used, backend)

        try:
            copy._adaptation = surveyed([])
        except AttributeError as error:
            if error.name not in ("contact", "ncon", "_impl"):
                raise
            try:
                copy._adaptation = surveyed(["contact"])
            except ValueError as later:  # MJX's functions raise this for an `_impl` like ours.
                raise (error if error.name == "_impl" else later) from None
        return copy

    def _check_state(self, state: PyTree) -> None:
        """Raise if this state, from the user's `step`, shows that the env cannot be adapted."""

    @abc.abstractmethod
    def _around_its_code(self) -> contextlib.AbstractContextManager[None]:
        """Encloses the user's `reset` and `step`."""

    def _as_its_code_reads(self, state: PyTree) -> PyTree:
        """The state to give the user's `step`."""
        return state

    def __reduce__(self) -> tuple[object, ...]:
        # pickle cannot find a class made at run time, but it can find its bases.
        return _blank, type(self).__bases__, vars(self)


def _blank(users: type, adapters: type) -> Any:
    return object.__new__(_joined(users, adapters))


@functools.cache
def _joined(users: Any, adapters: Any) -> type:
    @guard
    class Joined(users, adapters):
        @functools.wraps(users.reset)
        def reset(self, *args: object, **kwargs: object) -> PyTree:
            with self._around_its_code():
                return super().reset(*args, **kwargs)

        @functools.wraps(users.step)
        def step(self, state: PyTree, action: Array, *args: object, **kwargs: object) -> PyTree:
            curricula.refuse_if_stuck(self, state)
            with self._around_its_code():
                return super().step(self._as_its_code_reads(state), action, *args, **kwargs)

    Joined.__name__ = Joined.__qualname__ = users.__name__
    return Joined


def drawn_by_episode(
    trajectory: PyTree, member: int | None, kind: type, draw: Callable[[list, int], PyTree]
) -> PyTree:
    """The frames of a state or a list of them, from a renderer that takes one model at a time.

    `draw` gets each run of states that hold equal models of this `kind`, and its first index.
    """

    def model_values(state: PyTree) -> list[bytes]:
        return [np.asarray(x).tobytes() for x in jax.tree.leaves(drawn_model.model_in(state, kind))]

    states = trajectory if isinstance(trajectory, list) else [trajectory]
    if member is not None:
        states = [jax.tree.map(operator.itemgetter(member), state) for state in states]
    frames: list[PyTree] = []
    for _, run in itertools.groupby(states, model_values):
        frames += draw(list(run), len(frames))
    return frames if isinstance(trajectory, list) else frames[0]
