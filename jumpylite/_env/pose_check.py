"""Finding a `reset` that would describe the pose that it drew, when it is given another.

`reset_to` replaces the pose only where it enters the physics. Any other way from that pose to the
state shows in the data flow of one trace, and an unrelated draw from the same key is no such way.
"""

import contextlib
import contextvars
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.extend.core import JaxprEqn

import jumpylite as jp
from jumpylite._env import settings
from jumpylite._env.copies import copy_with
from jumpylite._util.types import Key, PyTree

# Takes the pose that `reset` drew and the physics made from it, and gives the physics to use.
Spy = Callable[[PyTree, PyTree], PyTree]
# Takes an env, and gives a copy whose call that sets the pose reports to the spy.
Spying = Callable[[PyTree, Spy], PyTree]

# The operations that put some of their inputs into their output whole, and which inputs.
_ASSEMBLING = {
    **dict.fromkeys(
        ("concatenate", "stack", "reshape", "squeeze", "broadcast_in_dim"), slice(None)
    ),
    **dict.fromkeys(("convert_element_type", "copy"), slice(None)),
    "dynamic_update_slice": slice(1, 2),
    "scatter": slice(2, 3),
}
_ONLY_OBS = contextvars.ContextVar("only_obs", default=False)


class _Trace(NamedTuple):
    """The equations of a `reset`, and the ids of some of their variables."""

    equations: Sequence[JaxprEqn]
    key: set[int]
    drawn: set[int]
    physics: set[int]
    obs: set[int]
    done: set[int]
    state: set[int]

    def downstream(self, sources: set[int]) -> set[int]:
        """`sources` and all that is computed from them, other than by way of `physics`."""
        return _downstream(self.equations, sources, self.physics)

    def random_parts(self) -> set[int]:
        """The drawn pose and the pieces that it was put together from, where they are random."""
        parts = set(self.drawn)
        for equation in reversed(self.equations):
            if parts & _ids(equation.outvars) and equation.primitive.name in _ASSEMBLING:
                parts |= _ids(equation.invars[_ASSEMBLING[equation.primitive.name]])
        return parts & self.downstream(self.key)


def _downstream(equations: Sequence[JaxprEqn], sources: set[int], ends: set[int]) -> set[int]:
    found = set(sources)
    for equation in equations:
        if found.isdisjoint(_ids(equation.invars)):
            continue
        results = equation.outvars
        if equation.primitive.name == "jit":  # Each of its results may have other sources.
            body = equation.params["jaxpr"].jaxpr
            given = (x for x, y in zip(body.invars, equation.invars, strict=True) if id(y) in found)
            inside = _downstream(body.eqns, _ids(given), set())
            results = [y for x, y in zip(body.outvars, results, strict=True) if id(x) in inside]
        found |= _ids(results) - ends
    return found


@contextlib.contextmanager
def only_observing() -> Iterator[None]:
    """Encloses a `reset_to` of which the caller keeps only the physics, `obs` and `done`."""
    token = _ONLY_OBS.set(True)
    try:
        yield
    finally:
        _ONLY_OBS.reset(token)


def refuse_stale_pose(env: PyTree, call: str, spying: Spying) -> None:
    """Raise if the `reset` of `env` does not take its pose from the result of `call`."""
    # Randomization and the like make a copy for each call, so the original keeps the answer.
    while type(original := vars(env).get("_copied_from")) is type(env):
        env = original

    def faults(env: PyTree) -> tuple[str | None, str | None]:
        try:
            return _faults(env, spying)
        except Exception:  # The caller has run this `reset`, so it is one that only NumPy can run.
            return None, None

    of_obs, of_state = settings.derived(faults).__get__(env)
    if found := of_obs if _ONLY_OBS.get() else of_state:
        raise NotImplementedError(
            f"reset_to puts its pose into {call}, but {type(env).__name__}.reset {found}, so the "
            f"state would be of another pose. Take the observation, and all else that depends on "
            f"the pose, from the result of {call}. Or define reset_to(self, rng, q, qd) in that "
            "class."
        )


def _faults(env: PyTree, spying: Spying) -> tuple[str | None, str | None]:
    """What is wrong with the first `obs` and `done`, and what with the whole state."""
    # If `env` counted as traced, each change to its settings would empty all of JAX's caches.
    env = copy_with(env)
    del env.__dict__["_copied_from"]
    trace = _traced(env, spying, and_step=False)
    stale, uses = trace.downstream(trace.random_parts()), "also uses the pose that it drew"
    if stale & (trace.obs | trace.done):
        return uses, uses
    blind = None
    if not _observes_physics(trace) and _observes_physics(_traced(env, spying, and_step=True)):
        blind = "does not observe the physics, as its step does"
    return blind, uses if stale & trace.state else blind


def _observes_physics(trace: _Trace) -> bool:
    return bool(trace.obs & trace.downstream(trace.physics))


def _traced(env: PyTree, spying: Spying, and_step: bool) -> _Trace:
    def run(key: Key) -> list[list[PyTree]]:
        seen: list[PyTree] = []

        def spy(drawn: PyTree, data: PyTree) -> PyTree:
            data = jax.lax.optimization_barrier(data)  # Its `q` must not be the drawn variable.
            seen.extend((drawn, data))
            return data

        spied = spying(env, spy)
        state = spied.reset(key)
        if and_step:  # Without the guard, which makes every result depend on the physics.
            state = type(spied).step.__wrapped__(spied, state, jnp.zeros(env.action_size))
        return [jax.tree.leaves(x) for x in (*seen[:2], state.obs, state.done, state)]

    traced, shapes = jax.make_jaxpr(run, return_shape=True)(jp.random.PRNGKey(0))
    results = jax.tree.unflatten(jax.tree.structure(shapes), traced.jaxpr.outvars)
    return _Trace(traced.jaxpr.eqns, _ids(traced.jaxpr.invars), *map(_ids, results))


def _ids(variables: Iterable[object]) -> set[int]:
    return set(map(id, variables))  # A literal cannot be hashed.
