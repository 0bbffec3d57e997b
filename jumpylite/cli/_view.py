"""`jumpylite run --view`: one env in MuJoCo's viewer, in real time."""

import argparse
import itertools
import math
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
from jumpylite.cli import _interrupts, _names
from jumpylite.cli._output import say
from jumpylite.cli._run import warn_of_another_task
from jumpylite.cli._settings import nest_single

_MOST_FPS = 60
_SECONDS_BETWEEN_LOOKS = 0.5


def command(arguments: argparse.Namespace) -> int:
    options = nest_single(arguments.set, "run")
    given = [f"--{flag}" for flag in ("envs", "out", "video", "debug") if getattr(arguments, flag)]
    if given := given + ["batch_size"] * ("batch_size" in options):
        raise ValueError(f"--view only shows one env. Leave out {' and '.join(given)}, or --view.")
    _names.register(arguments.name)
    env = envs.create(arguments.name, **options)
    camera = (
        env.unwrapped._default_camera() if isinstance(env.unwrapped, envs.PipelineEnv) else None
    )
    sys, latest = _model_of(env), _Latest(arguments.policy)
    varies = describe(env).randomizations
    policy = latest.newer() or rollouts.random_policy(env)
    if obstacle := physics._Window.obstacle():
        raise RuntimeError(
            "--view needs a display with OpenGL, and found none. To write a film instead, use "
            f"--video film.mp4. The cause was: {obstacle}"
        )
    if arguments.policy and not latest.policy:
        say(f"{arguments.policy} has no policy yet, so the actions are random until it does.")
    warn_of_another_task(policy, env)

    key = (jp if arguments.numpy else jax).random.PRNGKey(arguments.seed)
    dt = float(env.dt) * describe(env).action_repeat
    stride = math.ceil(1 / (_MOST_FPS * dt))  # The steps in a frame.
    run = rollouts.rollout(env, policy, key, stride)
    if varies:  # All draws may differ from `sys` in what cannot change later, such as a terrain.
        sys = _model_of(stack.in_episode(env, run.final_state))
    frames = range(math.ceil(arguments.steps / stride)) if arguments.steps else itertools.count()
    total, length, due = 0.0, 0, time.monotonic()
    with _interrupts.deferred() as interrupted, physics._Window.opened(sys, camera) as window:
        say("close the window or press Ctrl-C to stop.")
        for frame in frames:
            state, ends = run.final_state, np.asarray(run.done)
            if varies and ends.any():
                window.change_model(_model_of(stack.in_episode(env, state)))
            window.show(physics_of(state))
            for reward, ended in zip(np.asarray(run.reward), ends, strict=True):
                total, length = total + float(reward), length + 1
                if ended:
                    print(f"return {total:.5g} in {length:,} steps", flush=True)
                    total, length = 0.0, 0

            going_on: PyTree = {"state": state, "first_step": (frame + 1) * stride}
            try:
                if newer := latest.newer():
                    run, policy = rollouts.rollout(env, newer, key, stride, **going_on), newer
                    say(f"took up a newer policy from {arguments.policy}")
                    warn_of_another_task(policy, env)
            except (OSError, TypeError, ValueError, rollouts.StorageError) as error:
                say(f"warning: the policy stays as it was. {error}")
                newer = None
            if not newer:
                run = rollouts.rollout(
                    env, policy, key, stride, memory=run.final_memory, **going_on
                )
            # After a delay, as for compiling, it does not race to catch up.
            due = max(due + stride * dt, now := time.monotonic())
            if interrupted.wait(due - now) or not window.is_open():
                break
    return _interrupts.report() if interrupted.is_set() else 0


def _model_of(env: EnvLike) -> physics.System:
    if setup := setup_of(env):
        return setup.sys
    if isinstance(base := describe(env).base, envs.Pendulum):
        return base._picture()
    raise ValueError(
        f"--view shows a MuJoCo model, and {type(base).__name__} simulates none on our engines. "
        "For an env of brax or Playground, name a function that returns adapt(env)."
    )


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
