"""The base class of envs that simulate a MuJoCo model."""

from collections.abc import Iterable, Mapping

import numpy as np

import jumpylite as jp
from jumpylite import physics
from jumpylite._env import drawn_model, settings
from jumpylite._env.copies import CopiesWhole
from jumpylite._env.guard import GuardedEnv
from jumpylite._env.poses import reset_pipeline_to
from jumpylite._env.simulated import Setup, Simulated
from jumpylite._util.checks import positive_int, suggestion
from jumpylite._util.types import Array, ArrayLike, Json, Key, PyTree
from jumpylite.protocol import State


class PipelineEnv(GuardedEnv, Simulated, CopiesWhole):
    """An env on a MuJoCo model. As in brax, a subclass defines `reset` and `step`.

    If the physics diverges, the subclass's `step` returns the last good observation, reward 0,
    `done` 1 and `info['diverged']` 1, with no code of its own, so do not use that key for anything
    else. Any NaN that the action put into the observation becomes 0.

    A new `sys`, assigned or randomized, reaches the methods, closures and helper objects that the
    env keeps. One that has the model itself built in cannot follow, and raises an error. A second
    name for the model, as in `self.nominal = self.sys`, keeps the old values for reading. To
    simulate it too, store `self.sys.replace()`.

    Args:
        sys: the model, from `physics.load`.
        backend: the engine; see `physics.init`.
        n_frames: physics timesteps in one `pipeline_step`.
        debug: accepted for brax's sake, and without effect. Use `fields` to see more.
        fields: further `MjData` fields for the pipeline state to hold, such as `'sensordata'`.
    """

    def __init__(
        self,
        sys: physics.System,
        backend: physics.Backend = "auto",
        n_frames: int = 1,
        debug: bool = False,
        fields: Iterable[str] = (),
    ) -> None:
        if not isinstance(sys, physics.System):
            raise TypeError(f"sys must come from physics.load, got a {type(sys).__name__}.")
        physics.engines(backend)  # Refuses an unknown name.
        self.sys = sys._folded()
        self._backend = backend
        self._n_frames = positive_int("n_frames", n_frames)
        self._fields = (fields,) if isinstance(fields, str) else tuple(fields)

    def reset_to(self, rng: Key, q: ArrayLike, qd: ArrayLike) -> State:
        """Run `reset`, with `q` `(nq,)` and `qd` `(nv,)` in its one call of `pipeline_init`."""
        return reset_pipeline_to(self, rng, q, qd)

    def pipeline_init(
        self,
        q: ArrayLike | None = None,
        qd: ArrayLike | None = None,
        act: ArrayLike | None = None,
        ctrl: ArrayLike | None = None,
        *,
        keyframe: str | int | None = None,
    ) -> physics.State:
        """Return the physics state with positions `q` `(nq,)` and velocities `qd` `(nv,)`.

        `keyframe` is the name or index of one of the model's. It supplies the time, the mocap
        poses, and whichever of the other arguments are left out.
        """
        sys, fields, backend = self.sys, self._fields, self._backend
        if keyframe is not None:
            data = _at_keyframe(self._physics_setup(), keyframe, q, qd, act, ctrl)
        elif q is None or qd is None:
            raise TypeError("pipeline_init takes q and qd, or keyframe= with a keyframe's name.")
        else:
            data = physics.init(sys, q, qd, act, ctrl, fields=fields, backend=backend)
        return settings.note_physics(self, data)

    def pipeline_step(self, pipeline_state: physics.State, action: ArrayLike) -> physics.State:
        """Advance the physics by `dt` under the controls `action` `(nu,)`."""
        data = physics.step(self.sys, pipeline_state, action, self._n_frames, self._backend)
        return settings.note_physics(self, data)

    def _physics_setup(self) -> Setup:
        return Setup(self.sys, self._fields, self._backend)

    def render(
        self,
        states: PyTree,
        height: int = 480,
        width: int = 480,
        camera: physics.Camera = None,
        member: int | None = None,
        *,
        depth: bool = False,
        visual_options: Mapping[int, bool] | None = None,
    ) -> np.ndarray:
        """Draw states as uint8 RGB frames: `(T, height, width, 3)`, or one without the `T`.

        Args:
            states: an env's state or its `pipeline_state`, NumPy or JAX: one, a list of `T`, or
                `T` stacked on a leading axis. An env's state is drawn with its episode's model.
            height: in pixels, at most 4096. All frames together may take at most 4 GiB.
            width: likewise.
            camera: the name or index of one of the model's cameras, -1 for a free one, or a dict
                of `MjvCamera`'s fields, such as `distance`. The default follows the body.
            member: which env to draw, if the states are batched.
            depth: whether to return the depth buffer instead, as Gymnasium does: float32 without
                the colour axis, from 0 at the near plane to 1 at the far one.
            visual_options: flags by `mujoco.mjtVisFlag`, such as that for drawing joints.
        """
        if camera is None or camera == -1:
            camera = self._default_camera() or camera
        style: Json = {"depth": depth, "visual_options": visual_options}
        sys = drawn_model.as_simulated(self.sys, states)
        return physics.render(sys, states, height, width, camera, member, **style)

    def _default_camera(self) -> physics.Camera:
        return None

    @property
    def backend(self) -> str:
        """The name of the engine, such as `'simd'`."""
        if self._backend == "auto":
            return self._physics_setup().engine().name
        return physics.engines(self._backend)[0].name

    @property
    def dt(self) -> float:
        """Seconds of simulated time in one step."""
        return self.sys._model.mj.opt.timestep * self._n_frames

    @property
    def action_size(self) -> int:  # type: ignore[override]
        """The length of an action: the model's number of controls."""
        return self.sys.act_size()

    @settings.derived
    def action_range(self) -> tuple[Array, Array]:
        """The bounds `(low, high)` of an action: each control's `ctrlrange`, or else -1 and 1."""
        if self.action_size != self.sys.act_size():  # Then an action is not the controls.
            return super().action_range
        limits = self.sys.actuator.ctrl_range
        low, high = jp.where(jp.isinf(limits), jp.sign(limits), limits).T
        return low, high


def _at_keyframe(setup: Setup, keyframe: str | int, *given: ArrayLike | None) -> physics.State:
    """The keyframe's state, but for those of `q`, `qd`, `act` and `ctrl` that are `given`."""
    sys, fields, backend = setup
    names = [sys.keyframe(index).name for index in range(sys.nkey)]
    if keyframe not in names and keyframe not in range(sys.nkey):
        raise ValueError(
            f"The model has no keyframe {keyframe!r}.{suggestion(str(keyframe), names)} Its "
            f"keyframes are {names}."
        )
    key = sys.keyframe(keyframe)
    own = key.qpos, key.qvel, key.act if sys.na else None, key.ctrl
    start: list[PyTree] = [x if y is None else y for x, y in zip(own, given, strict=True)]
    if not (key.time[0] or sys.nmocap):
        return physics.init(sys, *start, fields=fields, backend=backend)

    # `init` takes no time or mocap poses, and `forward` sees the controls only if they are held.
    state = physics.init(sys, *start, fields=(*fields, "ctrl"), backend=backend)
    changes: dict[str, ArrayLike] = {"time": key.time[0]}
    if sys.nmocap:
        changes["mocap_pos"] = jp.array(key.mpos).reshape(-1, 3)
        changes["mocap_quat"] = jp.array(key.mquat).reshape(-1, 4)
    state = physics.forward(sys, state.replace(**changes), backend)
    held = {name: x for name, x in state._fields.items() if name != "ctrl" or name in fields}
    return physics.State(held, state._links)
