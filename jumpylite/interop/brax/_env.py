"""A brax env's own class with our physics beneath it, and our state as that class reads it."""

import contextlib
from collections.abc import Iterable
from typing import NoReturn, Self

import jax
import numpy as np
from brax.base import Motion, System, Transform
from brax.base import State as BraxState
from brax.envs import base

from jumpylite import physics
from jumpylite._env import drawn_model, settings
from jumpylite._env.copies import copy_with
from jumpylite._env.guard import checked_action
from jumpylite._env.poses import reset_pipeline_to
from jumpylite._env.simulated import Setup
from jumpylite._util.types import Array, ArrayLike, Key, PyTree
from jumpylite.interop._shared.adapted_data import AdaptedData
from jumpylite.interop._shared.adapted_env import Adapted, drawn_by_episode
from jumpylite.interop._shared.adapted_model import with_looks
from jumpylite.interop._shared.env_argument import wrong_kind
from jumpylite.interop.brax._system import Models, as_given, as_read

USE_OURS = "Start and step the physics with the env's own pipeline_init and pipeline_step."


@jax.tree_util.register_pytree_with_keys_class
class PipelineState(AdaptedData):
    """A physics state whose `x` and `xd` have brax's types."""

    __slots__ = ()
    _WITHOUT_MJX = USE_OURS

    @property
    def x(self) -> Transform:
        """The links' frames: `pos` `(links, 3)` and `rot` `(links, 4)`."""
        return Transform(*super().x)

    @property
    def xd(self) -> Motion:
        """The links' velocities: `ang` and `vel`, each `(links, 3)`."""
        return Motion(*super().xd)

    def replace(self, **changes: PyTree) -> Self:
        if "x" in changes or "xd" in changes:
            raise ValueError(
                "x and xd follow from the joints, and cannot be replaced. Replace q and qd, or "
                "call pipeline_init(q, qd) to have x and xd at once."
            )
        return super().replace(**changes)


def for_brax(state: physics.State, sys: physics.System) -> PipelineState:
    """Return `state` with every body but the world as a link, as in brax's `sys.link`."""
    mj = sys.mj_model
    bodies, roots = tuple(range(1, mj.nbody)), tuple(mj.body_rootid[1:].tolist())
    data = PipelineState.of(state, sys)
    return PipelineState(data._fields, data._links._replace(bodies=bodies, roots=roots))


class _OurPipeline(base.PipelineEnv, Adapted):
    _adaptation: Models

    def __setattr__(self, name: str, value: object) -> None:
        if name == "sys":
            if not isinstance(value, System):
                raise TypeError(
                    f"The code of {type(self).__name__} reads a sys of brax's. Assign "
                    "env.sys.tree_replace({...}), or a model from brax.io.mjcf."
                )
            value = as_given(value)
        settings.change(self, name, value)
        super().__setattr__(name, value)

    @property
    def sys(self) -> System:
        """The model. Within `reset` and `step`, a change shows under each name that it has."""
        return as_read(vars(self)["sys"])

    @sys.setter
    def sys(self, sys: System) -> None:
        self.__dict__["sys"] = sys

    def reset_to(self, rng: Key, q: ArrayLike, qd: ArrayLike) -> base.State:
        return reset_pipeline_to(self, rng, q, qd)

    def pipeline_init(
        self, q: Array, qd: Array, act: Array | None = None, ctrl: Array | None = None
    ) -> PipelineState:
        model, fields, backend = self._physics_setup()
        state = physics.init(model, q, qd, act, ctrl, fields=fields, backend=backend)
        return settings.note_physics(self, for_brax(state, model))

    def pipeline_step(self, pipeline_state: PipelineState, action: Array) -> PipelineState:
        model, _, backend = self._physics_setup()
        action = checked_action(self, action, model.act_size())
        state = physics.step(model, pipeline_state, action, self._n_frames, backend)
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

        def draw(states: list, first: int) -> PyTree:
            drawn = drawn_model.model_in(states[0], System)
            env = copy_with(self, sys=drawn_model.merged(self.sys, drawn)) if drawn else self
            source = self._adaptation.source_of(self.sys)
            model = with_looks(env._physics_setup().sys, self.sys.mj_model, source)
            sys = self.sys.replace(mj_model=model.mj_model)
            poses = [getattr(state, "pipeline_state", state) for state in states]
            return image.render_array(sys, poses, height, width, camera)

        return drawn_by_episode(trajectory, member, System, draw)

    @property
    def _pipeline(self) -> NoReturn:
        raise AttributeError(
            f"An adapted env has no _pipeline, which is brax's physics. {USE_OURS}"
        )

    def _physics_setup(self) -> Setup:
        models = self._adaptation
        return Setup(models.sys_for(self._sys_as_given()), models.fields, models.backend)

    def _around_its_code(self) -> contextlib.AbstractContextManager[None]:
        return self._adaptation.view_of(self._sys_as_given()).shown()

    def _check_state(self, state: base.State) -> None:
        if isinstance(state.pipeline_state, BraxState):
            raise ValueError(
                f"{type(self).__name__} runs brax's physics by itself, so it cannot be adapted. "
                f"{USE_OURS}"
            )

    def _sys_as_given(self) -> System:
        return vars(self).get("sys", self.sys)  # The user's class may have a property.


def adapted(env: base.Env, backend: str, fields: Iterable[str]) -> _OurPipeline:
    """A shallow copy of the bare brax env `env`, on our engines."""
    if not isinstance(env, base.PipelineEnv) or not hasattr(env, "sys"):
        raise wrong_kind(env, "a brax PipelineEnv with a sys, such as get_environment('hopper')")
    if env.backend in ("spring", "positional") and np.any(env.sys.elasticity):
        raise ValueError(
            f"On brax's {env.backend!r} backend this env bounces by sys.elasticity, and MuJoCo has "
            "no such field. Leave that at 0, and lower the damping ratio in 'geom_solref'."
        )
    held = {*env._adaptation.fields} if isinstance(env, Adapted) else set()
    if getattr(env, "_debug", False):  # It is how brax's users ask for contacts.
        held.add("contact")
    copy = _OurPipeline._copy_of(env, Models(env.sys).holding(held, backend), fields, backend)
    copy.__dict__.pop("_pipeline", None)  # A module, which could not be pickled.
    copy._physics_setup().engine()  # Refuses an engine that cannot run it.
    return copy
