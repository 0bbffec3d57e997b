"""`jumpylite run`."""

import argparse
import contextlib
import math
import time
from pathlib import Path

import jax

import jumpylite as jp
from jumpylite import envs
from jumpylite._env.description import describe
from jumpylite._env.simulated import setup_of
from jumpylite._util.checks import check_video_path
from jumpylite._util.files import check_writable
from jumpylite._util.progress import reporter
from jumpylite._util.types import EnvLike
from jumpylite.cli import _debug, _interrupts, _names, _trained
from jumpylite.cli._output import print_fields, say
from jumpylite.cli._settings import nest_single
from jumpylite.rollouts import (
    Episodes,
    Policy,
    StorageError,
    _is_policy_file,
    _load_policy,
    _made_for_another,
    _Trial,
    random_policy,
)

_FILM_FRAMES = 500
_FILM_FPS = 50  # At most. A film plays in real time.


def command(arguments: argparse.Namespace) -> int:
    started = time.perf_counter()
    num_envs = arguments.envs or (1 if arguments.numpy else 64)
    if "batch_size" in nest_single(arguments.set, "run"):
        raise ValueError("Give the batch size with --envs, not --set.")
    if arguments.debug and (arguments.out or arguments.video):
        raise ValueError("--debug writes no files. Leave out --out and --video, or --debug.")
    _names.register(arguments.name)
    policy = _load_policy(arguments.policy) if arguments.policy else None
    options = nest_single(_trained.settings(arguments.name, policy, arguments.set), "run")
    env = envs.create(arguments.name, batch_size=num_envs, **options)
    policy = policy or random_policy(env)
    key = (jp if arguments.numpy else jax).random.PRNGKey(arguments.seed)
    if arguments.debug:
        warn_of_another_task(policy, env)
        return _debug.command(env, policy, key, arguments.steps)
    # Whatever could stop a file from being written is found before the run, not after it.
    if arguments.out:
        _check_out(arguments.out, arguments.video)
    if arguments.video:
        check_video_path(arguments.video)
        check_writable(arguments.video)
        env.render(env.unwrapped.reset(jp.random.PRNGKey(0)), height=16, width=16)
        step_rate = 1 / (env.dt * describe(env).action_repeat)
    stride = math.ceil(step_rate / _FILM_FPS) if arguments.video else 0

    trial = _Trial(env, policy, key, arguments.steps, bool(arguments.out), stride * _FILM_FRAMES)
    warn_of_another_task(policy, env)  # One that does not even fit has had its error.
    ready = time.perf_counter() - started
    with _interrupts.deferred() as interrupted:
        with reporter(True, arguments.steps, "steps") as report:
            while not trial.steps or (trial.steps < arguments.steps and not interrupted.is_set()):
                trial.advance()
                report(trial.steps, arguments.steps)
        if arguments.out:
            say(f"finishing the episodes under way for {arguments.out}")
        episodes = trial.episodes() if arguments.out else None

    try:
        _print_figures(trial, _engine(env.unwrapped, arguments.numpy), num_envs, ready)
    finally:  # The files are wanted even without the figures.
        status = 0 if episodes is None else _save(trial, episodes, arguments.out)
        if arguments.video and not interrupted.is_set():
            frames = env.render(trial.states[::stride])
            envs.save_video(frames, arguments.video, step_rate / stride)
            say(f"wrote {len(frames)} frames to {arguments.video}")
    return _interrupts.report() if interrupted.is_set() else status


def warn_of_another_task(policy: Policy, env: EnvLike) -> None:
    if note := _made_for_another(policy, env):
        say(f"warning: {note}")


def _save(trial: _Trial, episodes: Episodes, out: Path) -> int:
    """Save the episodes of the trial, and return the exit status."""
    if not trial.episodes_finished and out.exists() and out.stat().st_size:
        say(f"error: no episode finished within the run, so {out} is left as it was.")
        return 1
    say(f"wrote {len(episodes):,} episodes to {episodes.save(out)}")
    return 0


def _check_out(out: Path, video: Path | None) -> None:
    check_writable(out)
    if video and out.resolve() == video.resolve():
        raise ValueError(f"--out and --video are both {out}. Use two names.")
    with contextlib.suppress(StorageError, FileNotFoundError):
        if _is_policy_file(out):
            raise FileExistsError(f"--out would replace the policy {out}. Use another name.")


def _engine(env: envs.Env, numpy: bool) -> str:
    """What steps the env, and if that is the C engine for want of the fast one, why."""
    if not (setup := setup_of(env)):
        return getattr(env, "backend", "-")
    # The code of an adapted env runs JAX on any key.
    name = setup.engine(numpy and isinstance(env, envs.PipelineEnv)).name
    reason = name == "mujoco" and setup.backend == "auto" and setup.obstacle("simd")
    return f"mujoco (not simd: {reason})" if reason else name


def _print_figures(trial: _Trial, engine: str, num_envs: int, ready: float) -> None:
    means = trial.means()
    mean_return, mean_length = means or ("-", "-")
    print_fields(
        {
            "engine": engine,
            "steps": f"{trial.steps:,} x {num_envs:,} env{'s' * (num_envs > 1)}",
            "episodes finished": trial.episodes_finished,
            **({"diverged": trial.diverged} if trial.diverged else {}),
            "mean return": mean_return,
            "mean length": mean_length,
            "steps/s": f"{trial.steps_per_second():,.0f}",
            "time to first step": f"{ready + num_envs / trial.steps_per_second():.2f} s",
        }
    )
    if trial.diverged or (means and not math.isfinite(means[0])):
        fault = "an episode diverged" if trial.diverged else "a reward was not finite"
        say(f"{fault}; --debug finds the step.")
    if not trial.episodes_finished:
        say("no episode finished; raise --steps.")
    elif unfinished := trial.envs_unfinished():
        say(
            f"{unfinished:,} of {num_envs:,} envs finished no episode, so a mean would favour "
            "short episodes; raise --steps."
        )
