"""A brax env's own class, with our physics beneath it."""

import functools
import itertools
import operator
from collections.abc import Iterable
from typing import Any, NoReturn

import jax
from brax.base import State as BraxState
from brax.base import System
from brax.envs import base

from jumpylite import physics
from jumpylite._core import float_dtype
from jumpylite._env import drawn_model, settings
from jumpylite._env.copies import CopiesWhole, copy_with, reset_pipeline_to, take_over
from jumpylite._env.guard import checked_action, guard
from jumpylite._env.simulated import Setup, Simulated
from jumpylite._util.types import Array, ArrayLike, Key, PyTree
from jumpylite.interop._shared.adapting import can_be_held, pass_sys_on, what_to_do_with, with_looks
from jumpylite.interop.brax import _names, _system
from jumpylite.interop.brax._state import USE_OURS, MissingFieldError, PipelineState, for_brax


class _OurPipeline(base.PipelineEnv, Simulated, CopiesWhole):
    """Comes between the user's class and brax's, so that their calls to `super()` reach it."""

    def __setattr__(self, name: str, value: object) -> None:
        if name == "sys":
            if not isinstance(value, System):
                raise TypeError(
                    f"The code of {type(self).__name__} reads a sys of brax's. Assign "
                    "env.sys.tree_replace({...}), or a model from brax.io.mjcf."
                )
            value = _names.as_given(value)
        settings.change(self, name, value)
        super().__setattr__(name, value)

    @property
    def sys(self) -> System:
        """The model. Within `reset` and `step`, a change shows under each name that it has."""
        return _names.as_read(vars(self)["sys"])

    @sys.setter
    def sys(self, sys: System) -> None:
        self.__dict__["sys"] = sys

    def reset_to(self, rng: Key, q: ArrayLike, qd: ArrayLike) -> base.State:
        return reset_pipeline_to(self, rng, q, qd)

    def pipeline_init(
        self, q: Array, qd: Array, act: Array | None = None, ctrl: Array | None = None
    ) -> PipelineState:
        model, engine = self._jumpylite_model(), self._jumpylite_engine
        state = physics.init(model, q, qd, act, ctrl, fields=self._jumpylite_fields, backend=engine)
        return settings.note_physics(self, for_brax(state, model))

    def pipeline_step(self, pipeline_state: PipelineState, action: Array) -> PipelineState:
        model, engine = self._jumpylite_model(), self._jumpylite_engine
        action = checked_action(self, action, model.act_size())
        state = physics.step(model, pipeline_state, action, self._n_frames, engine)
        return settings.note_physics(self, for_brax(state, model))

    def render(
        self,
        trajectory: PyTree,
        height: int = 240,
        width: int = 320,
        camera: str | None = None,
        member: int | None = None,
    ) -> PyTree:
        """brax's pictures, of the model as it is simulated.

        This also takes the env's states, which hold the model of a randomized episode. `member`
        says which env of a batch to draw.
        """
        from brax.io import image  # It needs Pillow.

        states = trajectory if isinstance(trajectory, list) else [trajectory]
        if member is not None:
            states = [jax.tree.map(operator.itemgetter(member), state) for state in states]
        frames = []
        for _, run in itertools.groupby(states, lambda x: drawn_model.values_in(x, System)):
            alike = list(run)
            drawn = drawn_model.model_in(alike[0], System)
            env = copy_with(self, sys=drawn_model.merged(self.sys, drawn)) if drawn else self
            source = self._jumpylite_models.source_of(self.sys)
            model = with_looks(env._jumpylite_model(), self.sys.mj_model, source)
            sys = self.sys.replace(mj_model=model.mj_model)
            poses = [getattr(state, "pipeline_state", state) for state in alike]
            frames += image.render_array(sys, poses, height, width, camera)
        return frames if isinstance(trajectory, list) else frames[0]

    @property
    def _pipeline(self) -> NoReturn:
        raise AttributeError(
            f"An adapted env has no _pipeline, which is brax's physics. {USE_OURS}"
        )

    def _physics_setup(self) -> Setup:
        return Setup(self._jumpylite_model(), self._jumpylite_fields, self._jumpylite_engine)

    def _jumpylite_model(self) -> physics.System:
        return self._jumpylite_models.model_for(self._jumpylite_given())

    def _jumpylite_given(self) -> System:
        return vars(self).get("sys", self.sys)  # The user's class may have a property.

    def __reduce__(self) -> tuple[object, ...]:
        # pickle cannot find a class made at run time, but it can find the user's.
        return _blank, (type(self).__bases__[0],), vars(self)


pass_sys_on(base.Wrapper, _OurPipeline)


def _blank(cls: type) -> base.PipelineEnv:
    return object.__new__(_subclass(cls))


@functools.cache
def _subclass(cls: Any) -> type[_OurPipeline]:
    @guard
    class Adapted(cls, _OurPipeline):
        @functools.wraps(cls.reset)
        def reset(self, *args: object, **kwargs: object) -> base.State:
            with self._jumpylite_models.view_of(self._jumpylite_given()).shown():
                return super().reset(*args, **kwargs)

        @functools.wraps(cls.step)
        def step(self, *args: object, **kwargs: object) -> base.State:
            with self._jumpylite_models.view_of(self._jumpylite_given()).shown():
                return super().step(*args, **kwargs)

    Adapted.__name__ = Adapted.__qualname__ = cls.__name__
    return Adapted


def adapted(env: base.Env, backend: str, fields: Iterable[str]) -> _OurPipeline:
    """A shallow copy of the bare brax env `env`, on our engines."""
    if not isinstance(env, base.PipelineEnv) or not hasattr(env, "sys"):
        raise TypeError(
            "adapt takes a brax PipelineEnv with a sys, such as "
            f"brax.envs.get_environment('hopper'), {what_to_do_with(env)}"
        )
    copy = take_over(
        env, _blank(type(env).__bases__[0] if isinstance(env, _OurPipeline) else type(env))
    )
    vars(copy).pop("_pipeline", None)  # A module, which could not be pickled.
    copy._jumpylite_models = _system.Models(env.sys)
    copy._jumpylite_engine = "mujoco"  # Another would compile a kernel for each field found.
    copy._jumpylite_fields = {fields} if isinstance(fields, str) else set(fields)
    copy._jumpylite_fields |= vars(env).get("_jumpylite_fields", set())
    while missing := _first_missing_field(copy):
        copy._jumpylite_fields.add(missing)
    copy._jumpylite_engine = backend
    copy._physics_setup().engine()  # Refuses an engine that cannot run it.
    return copy


def _first_missing_field(env: _OurPipeline) -> str | None:
    """The first `MjData` field that the env's code reads and its pipeline state lacks."""
    action = jax.ShapeDtypeStruct((env.action_size,), float_dtype())
    name = type(env).__name__
    try:
        state = jax.eval_shape(
            lambda k, a: env.step(env.reset(k), a), jax.random.PRNGKey(0), action
        )
    except MissingFieldError as error:
        if error.name in env._jumpylite_fields:
            raise
        if not can_be_held(error.name):
            raise ValueError(
                f"The code of {name} reads pipeline_state.{error.name}, which our physics does not "
                "have. Change it to read an array of MuJoCo's MjData. For contacts, read cfrc_ext, "
                "or add a contact sensor to the model and read sensordata."
            ) from error
        return error.name
    if isinstance(state.pipeline_state, BraxState):
        raise ValueError(
            f"{name} runs brax's physics by itself, so it cannot be adapted. {USE_OURS}"
        )
    return None
