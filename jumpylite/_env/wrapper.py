"""The base class of wrappers, which passes on whatever a subclass leaves alone."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, ClassVar

from jumpylite._env import settings
from jumpylite._env.copies import refuse_wrappers_with_model
from jumpylite._env.description import Role, declaration, holds, is_wrapper, layers
from jumpylite._env.env import Env
from jumpylite._env.poses import reset_wrapper_to
from jumpylite._env.states import State
from jumpylite._util.types import Array, ArrayLike, EnvLike, Key, PyTree


class Wrapper(Env, settings.Constructed):
    """Base class of wrappers. Whatever a subclass does not define comes from `env`.

    `env` is any object with brax's `reset` and `step`. Once the wrapper is made, assigning to a
    setting that comes from `env`, such as `sys`, assigns to it there.

    Attributes:
        wrapper_role: what a class does for a stack, if other wrappers and the rollouts must know
            it: `'time_limit'`, `'auto_reset'`, `'batch'` or `'randomization'`.
        keeps_observations: true in a class that has its own `reset` or `step` and no role, but
            leaves observations as they are, so that the env's `observation_range` still holds.
        info_axes: for each key that a wrapper outside a batch adds to `info`, 0 if it has a row for
            each env, or None if the whole batch shares it.
    """

    wrapper_role: ClassVar[Role | None] = None
    keeps_observations: ClassVar[bool] = False
    info_axes: Mapping[str, int | None] = MappingProxyType({})
    _passive = True  # This class's own `reset` and `step` change nothing. It is not inherited.

    def __init__(self, env: EnvLike) -> None:
        self.env: Any = env  # It may have any attribute, and a wrapper passes them all on.

    def reset(self, rng: Key) -> State:
        """Reset the wrapped env."""
        return self.env.reset(rng)

    def reset_to(self, rng: Key, q: ArrayLike, qd: ArrayLike) -> State:
        """Run this wrapper's `reset`, with the env beneath starting at `q` and `qd`.

        A batch takes one pose for all its envs, or `q` `(N, nq)` and `qd` `(N, nv)`.
        """
        return reset_wrapper_to(self, rng, q, qd)

    def step(self, state: State, action: Array) -> State:
        """Step the wrapped env."""
        return self.env.step(state, action)

    @settings.passed_on
    def observation_size(self) -> PyTree:
        """The wrapped env's observation size, without batch axes."""
        return self.env.observation_size

    @settings.passed_on
    def action_range(self) -> tuple[Array, Array]:
        """The wrapped env's bounds `(low, high)`, or -1 and 1 if it states none."""
        return getattr(self.env, "action_range", None) or super().action_range

    @settings.passed_on
    def observation_range(self) -> tuple[PyTree, PyTree] | None:
        """The wrapped env's bounds `(low, high)`, or None if this wrapper may change them."""
        cls, env = type(self), self.env
        # Not inherited, because a subclass may do anything.
        declared = vars(cls).get("wrapper_role") or vars(cls).get("keeps_observations")
        keeps = declared or (cls.reset is Wrapper.reset and cls.step is Wrapper.step)
        # Another library's wrapper would pass the question on, whatever it does to observations.
        answers = not is_wrapper(env) or holds(env, "observation_range")
        return getattr(env, "observation_range", None) if keeps and answers else None

    @property
    def unwrapped(self) -> Any:
        """The env beneath all wrappers."""
        return getattr(self.env, "unwrapped", self.env)

    def __getattr__(self, name: str) -> Any:
        # copy and pickle look up their hooks on an instance that has no `env` yet.
        if name == "env" or name.startswith("__"):
            raise AttributeError(name)
        return getattr(self.env, name)

    def __setattr__(self, name: str, value: object) -> None:
        if name.startswith("_") or name in vars(self) or "_constructed" not in vars(self):
            return super().__setattr__(name, value)
        if self.wrapper_role and isinstance(getattr(type(self), name, None), settings.passed_on):
            # The adapters and `find_first` leave such a wrapper out, and would lose the value.
            settings.change(self, name, value, self._traced_with())
            return setattr(self.env, name, value)
        if not pass_on(self, name, value):
            super().__setattr__(name, value)


def pass_on(wrapper: PyTree, name: str, value: object) -> bool:
    """Assign to the env or wrapper inside that has this setting. False if it is `wrapper`'s own."""
    # A wrapper may state its own action size, and have its own attributes and methods.
    if holds(wrapper, name) or name == "action_size":
        return False
    holder = wrapper.env
    while is_wrapper(holder) and not holds(holder, name):
        holder = holder.env
    # A function replaces one that the env holds, but a method is this wrapper's to override.
    if not hasattr(holder, name) or (callable(value) and name not in vars(holder)):
        return False
    if name == "sys":
        if any(declaration(layer).own_models for layer in layers(wrapper)):
            raise AttributeError(
                "This batch's models have been drawn, so a new sys would have no effect. "
                "Assign it to the bare env, and wrap that again."
            )
        refuse_wrappers_with_model(wrapper)
    wrapper.__dict__.pop("_derived", None)
    # Another library's env or wrapper does not do this for itself.
    settings.change(holder, name, value, (wrapper, wrapper.unwrapped))
    setattr(holder, name, value)
    return True
