"""A model drawn anew for each episode."""

import operator
from collections.abc import Callable
from typing import NamedTuple

import jax
from jax.tree_util import PyTreeDef

import jumpylite as jp
from jumpylite import physics
from jumpylite._core import is_jax
from jumpylite._core.leaves import on_host, settle
from jumpylite._env import drawn_model, info_keys, settings, stack
from jumpylite._env.copies import refuse_wrappers_with_model
from jumpylite._env.description import Declaration, describe
from jumpylite._env.states import with_info
from jumpylite._util.types import Array, EnvLike, Key, PyTree
from jumpylite._xla import noise
from jumpylite.protocol import State, Wrapper

# Keeps the model's key apart from those that the env splits off the same key.
_MODEL_STREAM = 0x7E5E7002

# A model is a pytree: a `physics.System`, or brax's.
Sample = Callable[[PyTree, Key], PyTree]


class RandomizeWrapper(stack.Layer):
    """Give each episode of each env its own model, `sample(env.sys, key)`.

    `sample` takes one key and returns `sys.tree_replace({...})`, with each field in its usual
    shape. The episode's model is `info['sys']`. The draw happens beneath whatever wrappers `env`
    has, so they may batch and auto-reset; `env` itself is not changed.
    """

    def __init__(self, env: EnvLike, sample: Sample) -> None:
        sys_of(env)
        if describe(env).randomizations:
            raise ValueError("This env has a RandomizeWrapper already. Draw all in one `sample`.")
        super().__init__(stack.with_base(env, lambda base: _Randomized(base, sample)))


class Randomizer(stack.Layer):
    """A wrapper that runs its env on drawn models, and so gives `dt` and the like from those."""

    # Gives the env beneath, with what all the models have in common, such as a timestep.
    _alike: Callable[[], PyTree]

    def __getattr__(self, name: str) -> PyTree:
        return self._alike().dt if name == "dt" else super().__getattr__(name)

    @settings.passed_on
    def action_range(self) -> tuple[Array, Array]:
        """The bounds `(low, high)` of an action, under the models that were drawn."""
        return Wrapper(self._alike()).action_range


class _Draws(NamedTuple):
    """What all draws from one model have in common."""

    source: PyTreeDef  # The structure of that model.
    like: PyTree  # A draw, with True for each leaf.
    structure: PyTreeDef  # It has the plain values that `sample` compiles in, such as a timestep.
    in_state: PyTreeDef
    visible: bool


class _Latest:
    """The `draws` that were last worked out, which the copies of a wrapper share."""

    draws: _Draws | None = None

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return _Latest, ()


class _Randomized(Randomizer, stack.Layer):
    wrapper_role = "randomization"
    _declaration = Declaration(wrapper_role, info_keys.RANDOMIZE)

    def __init__(self, env: EnvLike, sample: Sample) -> None:
        super().__init__(env)
        self._sample, self._latest = sample, _Latest()
        # A value that can't be had is refused here.
        sample(_with_leaves_of(self._current()[1].like, self.env.sys), jp.random.PRNGKey(0))

    def _survey(self) -> _Draws:
        sys, found = self.env.sys, []

        def draw(key: Key) -> None:
            drawn = self._sample(sys, key)
            if type(drawn) is not type(sys):
                raise TypeError(
                    f"sample must return sys.tree_replace({{...}}), got a {type(drawn).__name__}."
                )
            like = jax.tree.map(lambda _: True, drawn)
            found.extend([like, drawn_model.varies_visibly(stack.with_sys(self.env, drawn))])

        # Tracing makes the draws abstract, so a field that can't vary is refused here, in any mode.
        jax.eval_shape(draw, jp.random.PRNGKey(0))
        like, visible = found
        leaves, structure = drawn_model.flatten(like)
        in_state = drawn_model.flatten(drawn_model.for_a_state(like, leaves))[1]
        return _Draws(drawn_model.flatten(sys)[1], like, structure, in_state, visible)

    def _current(self) -> tuple[list[Array | None], _Draws]:
        """The leaves of the env's model, which may have been assigned, and the draws from it."""
        leaves, source = drawn_model.flatten(self.env.sys)
        if (draws := self._latest.draws) is None or draws.source != source:
            draws = self._latest.draws = self._survey()
        return leaves, draws

    def reset(self, rng: Key) -> State:
        own, draws = self._current()
        start = _with_leaves_of(draws.like, self.env.sys)
        sys = self._sample(start, noise.fold_in(rng, _MODEL_STREAM))
        # The state carries only the fields that were drawn, so the others stay constants.
        new = [None if y is x else y for x, y in zip(own, drawn_model.flatten(sys)[0], strict=True)]
        # A `sample` written with jax.random must not end NumPy mode.
        new = settle(new, rng) if is_jax(rng) else jax.tree.map(on_host, new)
        drawn = drawn_model.for_a_state(sys, new)
        state = stack.reset(stack.with_sys(self.env, drawn_model.merged(sys, drawn)), rng)
        self._claim(info_keys.RANDOMIZE, state.info, "info")
        return with_info(state, {"sys": drawn})

    def step(self, state: State, action: Array) -> State:
        own, draws = self._current()
        new, structure = drawn_model.flatten(drawn := state.info["sys"])
        leaves = (x if y is None else y for x, y in zip(own, new, strict=True))
        if type(drawn) is physics.System and drawn._model != draws.like._model:
            sys = structure.unflatten(leaves)  # The caller has put a model of its own there.
        else:
            sys = draws.structure.unflatten(leaves)
            if structure != draws.in_state:  # The episode goes on in a newly assigned model.
                state = with_info(state, {"sys": draws.in_state.unflatten(new)})
        return stack.stepper(stack.with_sys(self.env, sys))(state, action)

    def _in_episode(self, state: State) -> EnvLike:
        env = self._alike()
        return stack.with_sys(env, drawn_model.merged(env.sys, state.info["sys"]))

    def _alike(self) -> PyTree:
        own, draws = self._current()
        if draws.structure == draws.source:
            return self.env
        sys = drawn_model.with_looks_of(self.env.sys, draws.structure.unflatten(own))
        return stack.with_sys(self.env, sys)

    def render(self, states: PyTree, *args: object, **kwargs: object) -> PyTree:
        each = states if type(states) in (list, tuple) else [states]
        if self._current()[1].visible and any(isinstance(x, physics.State) for x in each):
            raise ValueError(
                "Each episode of this env has shapes or places of its own, which a pipeline_state "
                "does not hold. Render the env's states instead of their pipeline_state."
            )
        return self._alike().render(states, *args, **kwargs)


def _with_leaves_of(like: PyTree, sys: PyTree) -> PyTree:
    """`sys`, with a leaf wherever `like` has one, so that a NumPy draw is not compiled into it."""

    def leaf(path: tuple, old: PyTree, new: PyTree) -> PyTree:
        if old is not None or new is None:
            return old
        return operator.attrgetter(jax.tree_util.keystr(path).lstrip("."))(sys)

    paths, structure = jax.tree.flatten_with_path(sys, is_leaf=lambda x: x is None)
    wanted = jax.tree.leaves(like, is_leaf=lambda x: x is None)
    return jax.tree.unflatten(
        structure, [leaf(*x, new) for x, new in zip(paths, wanted, strict=True)]
    )


def sys_of(env: EnvLike) -> PyTree:
    """The model that `env` simulates, or an error if it cannot be randomized."""
    if not hasattr(env, "sys"):
        name = type(getattr(env, "unwrapped", env)).__name__
        cure = "Give it one with jumpylite.interop.playground.adapt(env)."
        if not hasattr(env, "mjx_model"):
            cure = "Draw the values in its reset instead, and keep them in the state's info."
        raise TypeError(f"Only an env with a `sys` can be randomized, and {name} has none. {cure}")
    refuse_wrappers_with_model(env)
    return env.sys
