"""`jumpylite run --view`: one env in MuJoCo's viewer, in real time."""

import argparse
import math
import threading
import time
from pathlib import Path

import jax
import numpy as np

import jumpylite as jp
from jumpylite import envs, physics, rollouts
from jumpylite._env import stack
from jumpylite._env.description import describe
from jumpylite._env.simulated import setup_of
from jumpylite._env.states import physics_of
from jumpylite._util.types import EnvLike, PyTree
from jumpylite.cli import _interrupts, _names, _trained
from jumpylite.cli._output import say
from jumpylite.cli._run import warn_of_another_task
from jumpylite.cli._settings import Setting, nest_single

_MOST_FPS = 60
_SECONDS_BETWEEN_LOOKS = 0.5


def command(arguments: argparse.Namespace) -> int:
    options = nest_single(arguments.set, "run")
    given = [f"--{flag}" for flag in ("envs", "out", "video", "debug") if getattr(arguments, flag)]
    if given := given + ["batch_size"] * ("batch_size" in options):
        raise ValueError(f"--view only shows one env. Leave out {' and '.join(given)}, or --view.")
    _names.register(arguments.name)
    latest = _Latest(arguments.policy)
    policy = latest.newer()
    scene = _Scene(arguments, _trained.settings(arguments.name, policy, arguments.set))
    if obstacle := physics._Window.obstacle():
        raise RuntimeError(
            "--view needs a display with OpenGL, and found none. To write a film instead, use "
            f"--video film.mp4. The cause was: {obstacle}"
        )
    if arguments.policy and not policy:
        say(f"{arguments.policy} has no policy yet, so the actions are random until it does.")
    scene.advance(policy or rollouts.random_policy(scene.env))
    warn_of_another_task(scene.policy, scene.env)
    with _interrupts.deferred() as interrupted:
        say("close the window or press Ctrl-C to stop.")
        while following := _show(scene, latest, arguments, interrupted):
            scene = following
    return _interrupts.report() if interrupted.is_set() else 0


class _Scene:
    """The env that has these settings. `run` has the steps of its latest frame."""

    policy: rollouts.Policy
    run: rollouts.Trajectory

    def __init__(self, arguments: argparse.Namespace, settings: list[Setting]) -> None:
        self.settings, self.steps = settings, 0
        self.env = envs.create(arguments.name, **nest_single(settings, "run"))
        self._sys, self.varies = _model_of(self.env), describe(self.env).randomizations
        self._key = (jp if arguments.numpy else jax).random.PRNGKey(arguments.seed)
        dt = float(self.env.dt) * describe(self.env).action_repeat
        self._stride = math.ceil(1 / (_MOST_FPS * dt))  # The steps in a frame.
        self.seconds = self._stride * dt

    def advance(self, policy: rollouts.Policy) -> None:
        """Take the steps of the next frame. If that raises, the scene stays as it was."""
        going_on: PyTree = {}
        if self.steps:
            memory = self.run.final_memory if policy is self.policy else None
            going_on = {"state": self.run.final_state, "memory": memory, "first_step": self.steps}
        self.run = rollouts.rollout(self.env, policy, self._key, self._stride, **going_on)
        self.policy, self.steps = policy, self.steps + self._stride

    def model(self) -> physics.System:
        """This episode's. All draws may differ from the env's in what cannot change later."""
        if self.varies:
            return _model_of(stack.in_episode(self.env, self.run.final_state))
        return self._sys


class _Latest:
    """Follows the policy in a file or a folder, which need not exist yet."""

    def __init__(self, path: Path | None) -> None:
        self.policy: rollouts.Policy | None = None
        self._path, self._looked = path, -math.inf
        self._files: dict[Path, tuple[int, int]] = {}

    def newer(self) -> rollouts.Policy | None:
        """The policy, if it is another than last time. A damaged file raises an error only once."""
        if not self._path or time.monotonic() < self._looked + _SECONDS_BETWEEN_LOOKS:
            return None
        self._looked, old, seen = time.monotonic(), self.policy, self._files
        try:
            paths = self._path.iterdir() if self._path.is_dir() else [self._path]
            self._files = {x: (x.stat().st_mtime_ns, x.stat().st_size) for x in paths if x.exists()}
            if self._files == seen:
                return None
            self.policy = rollouts._load_policy(self._path)
        except FileNotFoundError:
            return None
        (ours, kind), (theirs, old_kind) = map(jax.tree.flatten, (self.policy, old))
        same = kind == old_kind and all(map(np.array_equal, ours, theirs))  # type: ignore[operator]
        return None if same else self.policy


def _show(
    scene: _Scene, latest: _Latest, arguments: argparse.Namespace, interrupted: threading.Event
) -> _Scene | None:
    """Show `scene` to the end, or until a policy needs another, whose model may be any other."""
    task = scene.env.unwrapped
    camera = task._default_camera() if isinstance(task, envs.PipelineEnv) else None
    total, length, due = 0.0, 0, time.monotonic()
    with physics._Window.opened(scene.model(), camera) as window:
        while True:
            ends = np.asarray(scene.run.done)
            if scene.varies and ends.any():
                window.change_model(scene.model())
            window.show(physics_of(scene.run.final_state))
            for reward, ended in zip(np.asarray(scene.run.reward), ends, strict=True):
                total, length = total + float(reward), length + 1
                if ended:
                    print(f"return {total:.5g} in {length:,} steps", flush=True)
                    total, length = 0.0, 0
            if scene.steps >= (arguments.steps or math.inf):
                return None
            if (following := _advanced(scene, latest, arguments)) is not scene:
                return following
            # After a delay, as for compiling, it does not race to catch up.
            due = max(due + scene.seconds, now := time.monotonic())
            if interrupted.wait(due - now) or not window.is_open():
                return None


def _advanced(scene: _Scene, latest: _Latest, arguments: argparse.Namespace) -> _Scene:
    """`scene` a frame later, or a new one if a newer policy was made with other options."""
    try:
        if policy := latest.newer():
            settings = _trained.settings(arguments.name, policy, arguments.set, scene.settings)
            fitting = scene if settings == scene.settings else _Scene(arguments, settings)
            fitting.advance(policy)
            say(f"took up a newer policy from {arguments.policy}")
            warn_of_another_task(policy, fitting.env)
            return fitting
    except (OSError, TypeError, ValueError) as error:
        say(f"warning: the policy stays as it was. {error}")
    scene.advance(scene.policy)
    return scene


def _model_of(env: EnvLike) -> physics.System:
    if setup := setup_of(env):
        return setup.sys
    if isinstance(base := describe(env).base, envs.Pendulum):
        return base._picture()
    raise ValueError(
        f"--view shows a MuJoCo model, and {type(base).__name__} simulates none on our engines. "
        "For an env of brax or Playground, name a function that returns adapt(env)."
    )
