"""A model drawn anew for each episode."""

import operator
from collections.abc import Callable

import jax

import jumpylite as jp
from jumpylite import _noise, _stack
from jumpylite._core import is_jax
from jumpylite._states import on_host, replace, settle
from jumpylite._types import Array, EnvLike, Key, PyTree
from jumpylite.protocol import State

# Keeps the model's key apart from those that the env splits off the same key.
_MODEL_STREAM = 0x7E5E7002

# A model is a pytree: a `physics.System`, or brax's.
Sample = Callable[[PyTree, Key], PyTree]


class RandomizeWrapper(_stack.Layer):
    """Give each episode of each env its own model, `sample(env.sys, key)`.

    `sample` takes one key and returns `sys.tree_replace({...})`, with each field in its usual
    shape. The episode's model is `info['sys']`. The draw happens beneath whatever wrappers `env`
    has, so they may batch and auto-reset; `env` itself is not changed.
    """

    def __init__(self, env: EnvLike, sample: Sample) -> None:
        sys = sys_of(env)
        # Tracing makes the draws abstract, so a field that can't vary is refused here, in any mode.
        drawn = jax.eval_shape(lambda key: sample(sys, key), jp.random.PRNGKey(0))
        if type(drawn) is not type(sys):
            raise TypeError(
                f"sample must return sys.tree_replace({{...}}), got a {type(drawn).__name__}."
            )
        # And a value that can't be had is refused here.
        sample(_with_leaves_of(drawn, sys), jp.random.PRNGKey(0))
        if _stack.find(env, "randomization"):
            raise ValueError("This env has a RandomizeWrapper already. Draw all in one `sample`.")
        super().__init__(_stack.with_base(env, lambda base: _Randomized(base, sample, drawn)))


class _Randomized(_stack.Layer):
    wrapper_role = "randomization"

    def __init__(self, env: EnvLike, sample: Sample, like: PyTree) -> None:
        super().__init__(env)
        self._sample, self._like = sample, like

    def reset(self, rng: Key) -> State:
        start = _with_leaves_of(self._like, self.env.sys)
        sys = self._sample(start, _noise.fold_in(rng, _MODEL_STREAM))
        # The state carries only the fields that were drawn, so the others stay constants.
        drawn = self._merge(lambda old, new: None if new is old else new, sys)
        # A `sample` written with jax.random must not end NumPy mode.
        drawn = settle(drawn, rng) if is_jax(rng) else jax.tree.map(on_host, drawn)
        state = _stack.reset(self._env_with(drawn), rng)
        self._claim(["sys"], state.info, "info")
        return replace(state, info={**state.info, "sys": drawn})

    def step(self, state: State, action: Array) -> State:
        return _stack.stepper(self._env_with(state.info["sys"]))(state, action)

    def _env_with(self, drawn: PyTree) -> EnvLike:
        sys = self._merge(lambda old, new: old if new is None else new, drawn)
        return _stack.with_sys(self.env, sys)

    def _merge(self, choose: Callable[[PyTree, PyTree], PyTree], sys: PyTree) -> PyTree:
        old = jax.tree.leaves(self.env.sys, is_leaf=lambda x: x is None)
        new, structure = jax.tree.flatten(sys, is_leaf=lambda x: x is None)
        return jax.tree.unflatten(structure, map(choose, old, new))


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
    """The model that `env` simulates."""
    if not hasattr(env, "sys"):
        name = type(getattr(env, "unwrapped", env)).__name__
        raise TypeError(
            f"Only an env with a `sys` can be randomized, and {name} has none. An env of MuJoCo "
            "Playground gets one from jumpylite.interop.playground.adapt(env)."
        )
    return env.sys
