"""A Playground env's own class, with our physics beneath it."""

import contextlib
from collections.abc import Iterable, Mapping

from mujoco import mjx
from mujoco_playground import MjxEnv, State, render_array

from jumpylite import physics
from jumpylite._core import is_tracer
from jumpylite._env import drawn_model, settings
from jumpylite._env.copies import copy_with
from jumpylite._env.pose_check import Spy, refuse_stale_pose
from jumpylite._env.poses import pose_arguments
from jumpylite._env.references import References
from jumpylite._env.simulated import Setup
from jumpylite._util.types import ArrayLike, Key, PyTree
from jumpylite.interop._shared.adapted_env import Adapted, drawn_by_episode
from jumpylite.interop._shared.adapted_model import with_looks
from jumpylite.interop._shared.env_argument import wrong_kind
from jumpylite.interop.mjx import Data, Model
from jumpylite.interop.playground._model import sys_of, with_variables
from jumpylite.interop.playground._simulation import Posing, Simulation, Spied


class _Additions(MjxEnv, Adapted):
    _adaptation: Simulation

    def __setattr__(self, name: str, value: PyTree) -> None:
        if name == "sys":
            self._assign(value)
        else:
            is_model = isinstance(value, mjx.Model)
            if is_model and is_tracer(value.body_mass) and vars(self).get(name) is self.mjx_model:
                # From Playground's randomization, which leaves the totals as they were.
                totals = self.sys.replace(body_mass=value.body_mass).body_subtreemass
                value = value.replace(body_subtreemass=totals)
            settings.change(self, name, value, is_model=is_model)
            super().__setattr__(name, value)

    def reset_to(self, rng: Key, q: ArrayLike, qd: ArrayLike) -> State:
        """Run `reset`, with `q` `(nq,)` and `qd` `(nv,)` in its one call of `mjx.forward`."""
        rng, q, qd = pose_arguments(rng, q, qd)
        start = Posing(self._adaptation, q, qd)
        state = copy_with(self, _adaptation=start).reset(rng)
        if start.calls != ["forward"]:
            raise NotImplementedError(
                "reset_to puts the pose into the one call of mjx.forward that reset makes, but "
                f"{type(self).__name__}.reset calls {' and '.join(start.calls) or 'no physics'}. "
                "Adapt a subclass whose reset calls mjx.forward once, and takes no step."
            )
        refuse_stale_pose(self, "mjx.forward", _spying_on_forward)
        return state

    @property
    def sys(self) -> physics.System:
        """`mjx_model` as our wrappers and `physics` take it. It may be assigned."""
        return self._adaptation.sys_for(self.mjx_model)

    @sys.setter
    def sys(self, sys: physics.System) -> None:
        # Only our randomization comes here, with a copy of the env for one call.
        old, new = self.mjx_model, with_variables(self.mjx_model, self.sys, sys)
        References(self, [old]).refuse_code_with(old)
        self.__dict__.update(dict.fromkeys(self._holders_of_the_model(), new))
        self._adaptation = self._adaptation.given(sys, new)

    def _assign(self, sys: object) -> None:
        if not isinstance(sys, physics.System):
            raise TypeError(
                f"sys must be a physics.System, such as env.sys.tree_replace({{...}}), got a "
                f"{type(sys).__name__}."
            )
        if not self._adaptation.simulates(sys._model.mj):
            raise ValueError(
                f"The code of {type(self).__name__} is written for its own model, and this one has "
                "other parts or names. Assign env.sys.tree_replace({...}), or make a new env."
            )
        # The env's code may read what has changed, and what MuJoCo derives from that.
        new = with_variables(self.mjx_model, self.sys._folded(), folded := sys._folded())
        for name in self._holders_of_the_model():
            setattr(self, name, new)
        self._adaptation = self._adaptation.given(sys, new)
        if not folded._varied:
            names = [name for name, x in vars(self).items() if x is self.mj_model]
            self.__dict__.update(dict.fromkeys(names, sys.mj_model))
            self._adaptation.source = sys

    def _holders_of_the_model(self) -> list[str]:
        model = self.mjx_model
        if names := [name for name, value in vars(self).items() if value is model]:
            return names
        raise AttributeError(
            f"The sys of {type(self).__name__} cannot be replaced, because its mjx_model is "
            "not one of its attributes. Keep that in self._mjx_model, as Playground does."
        )

    def _physics_setup(self) -> Setup:
        return Setup(self.sys, self._adaptation.fields, self._adaptation.backend)

    def _around_its_code(self) -> contextlib.AbstractContextManager[None]:
        return self._adaptation.answering()

    def _as_its_code_reads(self, state: State) -> State:
        if type(state.data) is physics.State:  # From physics.forward.
            return state.replace(data=Data.of(state.data, self.sys))
        return state

    @property
    def backend(self) -> str:
        """The name of the engine, such as `'simd'`."""
        return self._physics_setup().engine().name

    @property
    def default_episode_length(self) -> int:
        """The time limit that `envs.create` gives it: that of its config, or else 1000."""
        return self._config.get("episode_length", 1000)

    @property
    def actor_critic_obs(self) -> tuple[str | None, str | None]:
        """The entries that `training.ppo` gives its networks, as Playground's own settings do."""
        sizes, pair = self.observation_size, ("state", "privileged_state")
        return pair if isinstance(sizes, Mapping) and sizes.keys() >= {*pair} else (None, None)

    def render(
        self,
        trajectory: PyTree,
        height: int = 240,
        width: int = 320,
        camera: physics.Camera = None,
        scene_option: object = None,
        modify_scene_fns: PyTree = None,
        *,
        member: int | None = None,
    ) -> PyTree:
        """Draw uint8 frames, from any states that `PipelineEnv.render` takes.

        With `scene_option` or `modify_scene_fns`, Playground's own renderer draws them.
        """
        looks = with_looks(self.sys, self.mj_model, self._adaptation.source)

        def draw(states: list, first: int) -> PyTree:
            mj = drawn_model.as_simulated(looks, states[0]).mj_model
            changes = None if modify_scene_fns is None else modify_scene_fns[first:]
            return render_array(mj, states, height, width, camera, scene_option, changes)

        if scene_option is not None or modify_scene_fns is not None:
            return drawn_by_episode(trajectory, member, physics.System, draw)
        sys = drawn_model.as_simulated(looks, trajectory)
        frames = physics.render(sys, trajectory, height, width, camera, member)
        return list(frames) if isinstance(trajectory, list) else frames


def _spying_on_forward(env: _Additions, spy: Spy) -> _Additions:
    return copy_with(env, _adaptation=Spied(env._adaptation, spy))


def adapted(env: MjxEnv, backend: physics.Backend, fields: Iterable[str]) -> _Additions:
    """A shallow copy of the bare Playground env `env`, on our engines."""
    if not isinstance(env, MjxEnv):
        raise wrong_kind(env, "an env of MuJoCo Playground, such as registry.load('CheetahRun')")
    if type(env.mjx_model) is Model:
        raise ValueError(
            f"The model of this {type(env).__name__} comes from jumpylite.interop.mjx, so it is on "
            "our engines already. To adapt it, make it with MJX, outside mjx.redirect()."
        )
    if getattr(env, "_config", {}).get("vision"):
        raise ValueError(
            f"{type(env).__name__} has vision switched on, and its pictures need MuJoCo Warp. "
            "Load it with config_overrides={'vision': False}."
        )
    physics.engines(backend)  # Refuses an unknown name.
    known = env._adaptation if isinstance(env, Adapted) else Simulation(env.mjx_model, sys_of(env))
    copy = _Additions._copy_of(env, known, fields, backend)
    if backend != "auto":  # Asking 'auto' would compile a kernel that randomization never uses.
        copy._physics_setup().engine()
    return copy
