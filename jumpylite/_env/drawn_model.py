"""The model that was drawn for an episode, as a state carries it in `info['sys']`.

There it has only the leaves that were drawn, so that the others stay constants.
"""

import weakref
from collections.abc import Hashable
from typing import NoReturn, Self

import jax
import numpy as np

import jumpylite as jp
from jumpylite import physics
from jumpylite._core import is_tracer
from jumpylite._env.simulated import setup_of
from jumpylite._env.states import replace
from jumpylite._util.types import Array, PyTree

# Of the fields that can vary, those that decide where things are in a picture.
_VISIBLE = ("body_pos", "geom_pos", "geom_size", "qpos0", "site_pos", "site_quat")


class _Freed:
    def __getattr__(self, name: str) -> NoReturn:
        raise (AttributeError if name.startswith("__") else ValueError)(
            "This model has only the fields that were drawn, because its env has been freed. To "
            "read the others, make the env outside the jitted function, and keep it."
        )


_FREED = _Freed()


@jax.tree_util.register_pytree_with_keys_class
class DrawnSystem(physics.System):
    """A `System` whose structure as a pytree does not keep even the `MjModel` alive.

    JAX holds on to the structures of thousands of past arguments and results.
    """

    def tree_flatten_with_keys(self) -> tuple[list[tuple], Hashable]:  # type: ignore[override]
        """For JAX."""
        leaves, model = self._keyed(), self._model
        # One of all the equal models stands for them, and lasts as long as any does.
        held = weakref.ref(model if model is _FREED else model.shelf.setdefault(DrawnSystem, model))
        hash(held)  # A dead reference has a hash only if it was asked before.
        return leaves, held

    @classmethod
    def tree_unflatten(cls, held: PyTree, values: list[Array | None]) -> Self:
        """For JAX."""
        model = held()
        return cls._of_leaves(_FREED if model is None else model, values)  # type: ignore[arg-type]


def flatten(sys: PyTree) -> tuple[list[Array | None], jax.tree_util.PyTreeDef]:
    """The leaves and the structure of a model, ours or brax's, with None as a leaf."""
    return jax.tree.flatten(sys, is_leaf=lambda x: x is None)


def for_a_state(sys: PyTree, leaves: list[Array | None]) -> PyTree:
    """The model `sys` with these leaves, as `info['sys']`."""
    drawn = flatten(sys)[1].unflatten(leaves)
    return DrawnSystem(drawn._model, drawn._varied) if isinstance(drawn, physics.System) else drawn


def merged(sys: PyTree, drawn: PyTree) -> PyTree:
    """The model `sys`, with the leaves of `drawn`."""
    if isinstance(sys, physics.System):
        return sys._with_leaves({**sys._varied, **drawn._varied})
    (own, structure), leaves = flatten(sys), flatten(drawn)[0]
    return structure.unflatten(x if y is None else y for x, y in zip(own, leaves, strict=True))


def with_looks_of(source: PyTree, sys: PyTree) -> PyTree:
    """`sys`, which came from `source` as a pytree, with the colours and such that this lost."""
    if not isinstance(sys, physics.System):
        return sys
    return physics.System(sys._model, sys._varied, source._current_looks())


def varies_visibly(env: PyTree) -> bool:
    """Whether a traced value in the model of the bare env `env` would show in a picture."""
    sys = setup.sys if (setup := setup_of(env)) else getattr(env, "sys", None)
    return any(is_tracer(getattr(sys, name, None)) for name in _VISIBLE)


def with_traced_model(env: PyTree, state: PyTree) -> PyTree:
    """The first `state` of an episode, with the traced model of `env` if pictures will need it.

    That is how a model from the randomization of brax or Playground reaches `render`.
    """
    if "sys" in state.info or not varies_visibly(env):
        return state
    drawn = [x if is_tracer(x) else None for x in flatten(env.sys)[0]]
    return replace(state, info={**state.info, "sys": for_a_state(env.sys, drawn)})


def model_in(state: PyTree, kind: type) -> PyTree:
    """The drawn model of an env's state, or None."""
    drawn = getattr(state, "info", {}).get("sys")
    return drawn if isinstance(drawn, kind) else None


def as_simulated(sys: physics.System, states: PyTree) -> physics.System:
    """`sys` with what was drawn for `states`, which are any that `render` takes, on their axes."""
    listed = type(states) in (list, tuple)
    drawn = [model_in(state, physics.System) for state in (states if listed else [states])]
    names = {name for model in drawn if model is not None for name in model._varied}
    leaves: dict[str, PyTree] = {}
    for name in names:
        own = sys._field(name)
        each = [jp.to_numpy(own if x is None else x._varied.get(name, own)) for x in drawn]
        leaves[name] = np.stack(np.broadcast_arrays(*each)) if listed else each[0]
    return sys._with_leaves({**sys._varied, **leaves}) if leaves else sys
