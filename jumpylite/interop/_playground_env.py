"""A Playground env's own class, with our physics beneath it."""

import functools
import inspect
import types
import warnings
from collections.abc import Iterable
from typing import Any, Self, TypeVar

from mujoco_playground import MjxEnv, State

from jumpylite import _settings, physics
from jumpylite._copies import copy_with, pose_arguments
from jumpylite._guard import guard
from jumpylite._types import Array, ArrayLike, Key, PyTree
from jumpylite.interop._playground_calls import redirected
from jumpylite.interop._playground_model import Models, with_variables
from jumpylite.interop._playground_physics import Posing, Simulation
from jumpylite.interop._playground_survey import fields_used

_Env = TypeVar("_Env")


class _Additions(MjxEnv):
    """Comes between the user's class and Playground's, so that what their class defines wins."""

    _jumpylite: Simulation

    def __setattr__(self, name: str, value: object) -> None:
        _settings.change(self, name, value)
        super().__setattr__(name, value)

    def reset_to(self, rng: Key, q: ArrayLike, qd: ArrayLike) -> State:
        """Run `reset`, with `q` `(nq,)` and `qd` `(nv,)` in its one call of `mjx.forward`."""
        rng, q, qd = pose_arguments(rng, q, qd)
        start = Posing(self._jumpylite, q, qd)
        state = copy_with(self, _jumpylite=start).reset(rng)
        if start.calls != ["forward"]:
            raise NotImplementedError(
                "reset_to puts the pose into the one call of mjx.forward that reset makes, but "
                f"{type(self).__name__}.reset calls {' and '.join(start.calls) or 'no physics'}. "
                "Adapt a subclass whose reset calls mjx.forward once, and takes no step."
            )
        return state

    @property
    def sys(self) -> physics.System:
        """`mjx_model` as our wrappers and `physics` take it. It may be assigned."""
        return self._jumpylite.models.sys_for(self.mjx_model)

    @sys.setter
    def sys(self, sys: physics.System) -> None:
        if not isinstance(sys, physics.System):
            raise TypeError(
                f"sys must be a physics.System, such as env.sys.tree_replace({{...}}), got a "
                f"{type(sys).__name__}."
            )
        old = self.mjx_model
        new = with_variables(old, self.sys, sys)  # The env's code may read what was randomized.
        holders = [name for name, value in vars(self).items() if value is old]
        if not holders:
            raise AttributeError(
                f"The sys of {type(self).__name__} cannot be replaced, because its mjx_model is "
                "not one of its attributes. Keep that in self._mjx_model, as Playground does."
            )
        self.__dict__.update(dict.fromkeys(holders, new))
        self._jumpylite = self._jumpylite.on(Models(new, sys))

    @property
    def backend(self) -> str:
        """The name of the engine, such as `'simd'`."""
        fields, backend = self._jumpylite.fields, self._jumpylite.backend
        return physics.engine_for(self.sys, fields=fields, backend=backend).name

    @property
    def default_episode_length(self) -> int:
        """The time limit that `envs.create` gives it: that of its config, or else 1000."""
        return self._config.get("episode_length", 1000)

    def render(
        self,
        trajectory: PyTree,
        height: int = 240,
        width: int = 320,
        camera: physics.Camera = None,
        scene_option: object = None,
        modify_scene_fns: object = None,
        *,
        member: int | None = None,
    ) -> PyTree:
        """Draw uint8 frames, from any states that `PipelineEnv.render` takes.

        With `scene_option` or `modify_scene_fns`, this is Playground's own method.
        """
        if scene_option is not None or modify_scene_fns is not None:
            return super().render(trajectory, height, width, camera, scene_option, modify_scene_fns)
        frames = physics.render(self.sys, trajectory, height, width, camera, member)
        return list(frames) if isinstance(trajectory, list) else frames

    def __copy__(self) -> Self:
        return _taking_over(self, object.__new__(type(self)))

    def __reduce__(self) -> tuple[object, ...]:
        # pickle cannot find a class made at run time, but it can find the user's.
        return _blank, (type(self).__bases__[0],), vars(self)


def _taking_over(env: MjxEnv, copy: _Env) -> _Env:
    """Give `copy` the attributes of `env`. One that is a method of `env` becomes its own."""
    for name, value in vars(env).items():
        is_own = inspect.ismethod(value) and value.__self__ is env
        vars(copy)[name] = types.MethodType(value.__func__, copy) if is_own else value
    return copy


def _blank(cls: type) -> _Additions:
    return object.__new__(_subclass(cls))


@functools.cache
def _subclass(cls: Any) -> type[_Additions]:
    @guard
    class Adapted(cls, _Additions):
        @functools.wraps(cls.reset)
        def reset(self, *args: object, **kwargs: object) -> State:
            with redirected(self._jumpylite):
                return super().reset(*args, **kwargs)

        @functools.wraps(cls.step)
        def step(self, state: State, action: Array, *args: object, **kwargs: object) -> State:
            with redirected(self._jumpylite):
                return super().step(state, action, *args, **kwargs)

    Adapted.__name__ = Adapted.__qualname__ = cls.__name__
    return Adapted


def _holds(value: object, env: MjxEnv) -> bool:
    """Whether `value` is a closure over `env`, or a method of it that is wrapped, as by `jit`."""
    function = inspect.unwrap(value) if callable(value) else None
    if inspect.isfunction(function):
        return any(x is env for x in inspect.getclosurevars(function).nonlocals.values())
    return function is not value and getattr(function, "__self__", None) is env


def adapted(env: MjxEnv, backend: physics.Backend, fields: Iterable[str]) -> _Additions:
    """A shallow copy of the bare Playground env `env`, on our engines."""
    if not isinstance(env, MjxEnv):
        raise TypeError(
            "adapt takes an env of MuJoCo Playground, such as mujoco_playground.registry.load("
            f"'CheetahRun'), got a {type(env).__name__}. For one of brax's, use "
            "jumpylite.interop.brax.adapt."
        )
    if getattr(env, "_config", {}).get("vision"):
        raise ValueError(
            f"{type(env).__name__} has vision switched on, and its pictures need MuJoCo Warp. "
            "Load it with config_overrides={'vision': False}."
        )
    for name in (name for name, value in vars(env).items() if _holds(value, env)):
        warnings.warn(
            f"{type(env).__name__}.{name} holds on to the original env, so it will not see a model "
            "that is changed or randomized in the adapted one. Make it a method of the class.",
            stacklevel=3,
        )
    physics.engines(backend)  # Refuses an unknown name.
    again = isinstance(env, _Additions)
    cls: Any = type(env).__bases__[0] if again else type(env)
    models = env._jumpylite.models if again else Models.of(env)
    sys = models.sys_for(env.mjx_model)

    plain = _taking_over(env, object.__new__(cls))  # Tracing may leave tracers in an env.
    held = fields_used(plain, sys) | ({fields} if isinstance(fields, str) else set(fields))
    copy = _taking_over(env, _blank(cls))
    copy._jumpylite = Simulation(env.mj_model, models, held, backend)
    if backend != "auto":  # Asking 'auto' would compile a kernel that randomization never uses.
        physics.engine_for(sys, fields=held, backend=backend)
    return copy
