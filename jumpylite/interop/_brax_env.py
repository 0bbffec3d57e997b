"""A brax env's own class, with our physics beneath it."""

import functools
from collections.abc import Iterable
from typing import Any

import jax
from brax.envs import base

from jumpylite import _settings, physics
from jumpylite._copies import reset_pipeline_to
from jumpylite._core import float_dtype
from jumpylite._guard import checked_action, guard
from jumpylite._types import Array, ArrayLike, Key
from jumpylite.interop import _brax_system
from jumpylite.interop._brax_state import MissingFieldError, PipelineState, for_brax


class _OurPipeline(base.PipelineEnv):
    """Comes between the user's class and brax's, so that their calls to `super()` reach it."""

    def __setattr__(self, name: str, value: object) -> None:
        _settings.change(self, name, value)
        super().__setattr__(name, value)

    def reset_to(self, rng: Key, q: ArrayLike, qd: ArrayLike) -> base.State:
        return reset_pipeline_to(self, rng, q, qd)

    def pipeline_init(
        self, q: Array, qd: Array, act: Array | None = None, ctrl: Array | None = None
    ) -> PipelineState:
        model, engine = self._jumpylite_model(), self._jumpylite_engine
        state = physics.init(model, q, qd, act, ctrl, fields=self._jumpylite_fields, backend=engine)
        return for_brax(state, model)

    def pipeline_step(self, pipeline_state: PipelineState, action: Array) -> PipelineState:
        model, engine = self._jumpylite_model(), self._jumpylite_engine
        action = checked_action(self, action, model.act_size())
        return for_brax(physics.step(model, pipeline_state, action, self._n_frames, engine), model)

    def _jumpylite_choice(self) -> physics.Engine:
        """What steps it. `backend` keeps brax's word, because brax's envs branch on it."""
        model, fields = self._jumpylite_model(), self._jumpylite_fields
        return physics.engine_for(model, fields=fields, backend=self._jumpylite_engine)

    def _jumpylite_model(self) -> physics.System:
        sys, model = self._jumpylite_converted
        return model if self.sys is sys else _brax_system.updated(model, sys, self.sys)

    def __reduce__(self) -> tuple[object, ...]:
        # pickle cannot find a class made at run time, but it can find the user's.
        return _blank, (type(self).__bases__[0],), vars(self)


def _blank(cls: type) -> base.PipelineEnv:
    return object.__new__(_subclass(cls))


@functools.cache
def _subclass(cls: Any) -> type[_OurPipeline]:
    @guard
    class Adapted(cls, _OurPipeline):
        pass

    Adapted.__name__ = Adapted.__qualname__ = cls.__name__
    return Adapted


def adapted(env: base.Env, backend: str, fields: Iterable[str]) -> _OurPipeline:
    """A shallow copy of the bare brax env `env`, on our engines."""
    if not isinstance(env, base.PipelineEnv) or not hasattr(env, "sys"):
        raise TypeError(
            f"adapt takes a brax PipelineEnv with a sys, such as brax.envs.get_environment("
            f"'hopper'), got a {type(env).__name__}. For an env of MuJoCo Playground, use "
            "jumpylite.interop.playground.adapt. jumpylite's wrappers and rollouts take any other "
            "env as it is, on its own physics."
        )
    copy = _blank(type(env).__bases__[0] if isinstance(env, _OurPipeline) else type(env))
    vars(copy).update(vars(env))
    vars(copy).pop("_pipeline", None)  # A module, which could not be pickled.
    copy._jumpylite_converted = env.sys, _brax_system.converted(env.sys)
    copy._jumpylite_engine = "mujoco"  # Another would compile a kernel for each field found.
    copy._jumpylite_fields = {fields} if isinstance(fields, str) else set(fields)
    while missing := _first_missing_field(copy):
        copy._jumpylite_fields.add(missing)
    copy._jumpylite_engine = backend
    copy._jumpylite_choice()  # Refuses an engine that cannot run it.
    return copy


def _first_missing_field(env: _OurPipeline) -> str | None:
    """The first `MjData` field that the env's code reads and its pipeline state lacks."""
    action = jax.ShapeDtypeStruct((env.action_size,), float_dtype())
    try:
        jax.eval_shape(lambda k, a: env.step(env.reset(k), a), jax.random.PRNGKey(0), action)
    except MissingFieldError as error:
        if error.name in env._jumpylite_fields:
            raise
        return error.name
    return None
