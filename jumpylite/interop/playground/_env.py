"""A Playground env's own class, with our physics beneath it."""

import functools
import itertools
import operator
from collections.abc import Iterable
from typing import Any

import jax
from mujoco import mjx
from mujoco_playground import MjxEnv, State, render_array, wrapper

from jumpylite import physics
from jumpylite._core import is_tracer
from jumpylite._env import drawn_model, settings
from jumpylite._env.copies import CopiesWhole, copy_with, pose_arguments, take_over
from jumpylite._env.guard import guard
from jumpylite._env.references import References
from jumpylite._env.simulated import Setup, Simulated
from jumpylite._util.types import Array, ArrayLike, Key, PyTree
from jumpylite.interop._shared.adapting import pass_sys_on, what_to_do_with, with_looks
from jumpylite.interop.playground._calls import redirected
from jumpylite.interop.playground._data import Data
from jumpylite.interop.playground._model import Models, with_variables
from jumpylite.interop.playground._physics import Posing, Simulation
from jumpylite.interop.playground._survey import fields_used


class _Additions(MjxEnv, Simulated, CopiesWhole):
    """Comes between the user's class and Playground's, so that what their class defines wins."""

    _jumpylite: Simulation
    _jumpylite_source: physics.System  # What `mj_model` stood for when it was last in step.

    def __setattr__(self, name: str, value: PyTree) -> None:
        if name == "sys":
            self._assign(value)
        else:
            is_model = isinstance(value, mjx.Model)
            if is_model and is_tracer(value.body_mass) and vars(self).get(name) is self.mjx_model:
                # From Playground's randomization, which leaves the totals as they were.
                totals = self.sys.replace(body_mass=value.body_mass).body_subtreemass
                value = value.replace(body_subtreemass=totals)
            (settings.change_model if is_model else settings.change)(self, name, value)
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
        # Only our randomization comes here, with a copy of the env for one call.
        old, new = self.mjx_model, with_variables(self.mjx_model, self.sys, sys)
        References(self, [old]).refuse_code_with(old)
        self.__dict__.update(dict.fromkeys(self._holders_of_the_model(), new))
        self._jumpylite = self._jumpylite.on(Models(new, sys, assigned=True))

    def _assign(self, sys: object) -> None:
        if not isinstance(sys, physics.System):
            raise TypeError(
                f"sys must be a physics.System, such as env.sys.tree_replace({{...}}), got a "
                f"{type(sys).__name__}."
            )
        if not self._jumpylite.simulates(sys._model.mj):
            raise ValueError(
                f"The code of {type(self).__name__} is written for its own model, and this one has "
                "other parts or names. Assign env.sys.tree_replace({...}), or make a new env."
            )
        # The env's code may read what has changed, and what MuJoCo derives from that.
        new = with_variables(self.mjx_model, self.sys._folded(), folded := sys._folded())
        for name in self._holders_of_the_model():
            setattr(self, name, new)
        if not folded._varied:
            names = [name for name, x in vars(self).items() if x is self.mj_model]
            self.__dict__.update(dict.fromkeys(names, sys.mj_model), _jumpylite_source=sys)
        self._jumpylite = self._jumpylite.on(Models(new, sys, assigned=True))

    def _holders_of_the_model(self) -> list[str]:
        model = self.mjx_model
        if names := [name for name, value in vars(self).items() if value is model]:
            return names
        raise AttributeError(
            f"The sys of {type(self).__name__} cannot be replaced, because its mjx_model is "
            "not one of its attributes. Keep that in self._mjx_model, as Playground does."
        )

    def _physics_setup(self) -> Setup:
        return Setup(self.sys, self._jumpylite.fields, self._jumpylite.backend)

    @property
    def backend(self) -> str:
        """The name of the engine, such as `'simd'`."""
        return self._physics_setup().engine().name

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

        With `scene_option` or `modify_scene_fns`, Playground's own renderer draws them.
        """
        if scene_option is not None or modify_scene_fns is not None:
            return self._in_playgrounds_way(
                trajectory, member, (height, width, camera, scene_option), modify_scene_fns
            )
        sys = drawn_model.as_simulated(self._in_pictures(), trajectory)
        frames = physics.render(sys, trajectory, height, width, camera, member)
        return list(frames) if isinstance(trajectory, list) else frames

    def _in_pictures(self) -> physics.System:
        return with_looks(self.sys, self.mj_model, self._jumpylite_source)

    def _in_playgrounds_way(
        self, trajectory: PyTree, member: int | None, view: tuple, modify_scene_fns: PyTree
    ) -> PyTree:
        states = trajectory if isinstance(trajectory, list) else [trajectory]
        if member is not None:
            states = [jax.tree.map(operator.itemgetter(member), state) for state in states]
        frames: list[PyTree] = []
        for _, run in itertools.groupby(states, lambda x: drawn_model.values_in(x, physics.System)):
            alike = list(run)
            mj = drawn_model.as_simulated(self._in_pictures(), alike[0]).mj_model
            changes = None if modify_scene_fns is None else modify_scene_fns[len(frames) :]
            frames += render_array(mj, alike, *view, changes)
        return frames if isinstance(trajectory, list) else frames[0]

    def __reduce__(self) -> tuple[object, ...]:
        # pickle cannot find a class made at run time, but it can find the user's.
        return _blank, (type(self).__bases__[0],), vars(self)


pass_sys_on(wrapper.Wrapper, _Additions)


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
            if type(state.data) is physics.State:  # From physics.forward.
                state = state.replace(data=Data(state.data._fields, state.data._links))
            with redirected(self._jumpylite):
                return super().step(state, action, *args, **kwargs)

    Adapted.__name__ = Adapted.__qualname__ = cls.__name__
    return Adapted


def adapted(env: MjxEnv, backend: physics.Backend, fields: Iterable[str]) -> _Additions:
    """A shallow copy of the bare Playground env `env`, on our engines."""
    if not isinstance(env, MjxEnv):
        raise TypeError(
            "adapt takes an env of MuJoCo Playground, such as mujoco_playground.registry.load("
            f"'CheetahRun'), {what_to_do_with(env)}"
        )
    if getattr(env, "_config", {}).get("vision"):
        raise ValueError(
            f"{type(env).__name__} has vision switched on, and its pictures need MuJoCo Warp. "
            "Load it with config_overrides={'vision': False}."
        )
    physics.engines(backend)  # Refuses an unknown name.
    again = isinstance(env, _Additions)
    cls: Any = type(env).__bases__[0] if again else type(env)
    models = env._jumpylite.models if again else Models.of(env)
    sys = models.sys_for(env.mjx_model)

    plain = take_over(env, object.__new__(cls))  # Tracing may leave tracers in an env.
    held = fields_used(plain, sys) | ({fields} if isinstance(fields, str) else set(fields))
    held |= env._jumpylite.fields if again else set()
    copy = take_over(env, _blank(cls))
    copy._jumpylite = Simulation(env.mj_model, models, held, backend)
    copy._jumpylite_source = env._jumpylite_source if again else sys
    if backend != "auto":  # Asking 'auto' would compile a kernel that randomization never uses.
        physics.engine_for(sys, fields=held, backend=backend)
    return copy
