"""`jumpylite train`."""

import argparse
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jumpylite import envs, rollouts, training, wrappers
from jumpylite._env.description import usual_length
from jumpylite._util.checks import import_extra
from jumpylite._util.files import atomic
from jumpylite.cli import _interrupts, _names
from jumpylite.cli._output import print_fields, say
from jumpylite.cli._settings import nest_single

_EPISODES, _PROGRESS_LINES = 16, 20
# The tasks for which benchmarks/train.py shows a better policy after a minute in 32-bit.
_IN_32_BIT = envs.Ant, envs.Humanoid


def engine_for(task: object, options: dict[str, object]) -> dict[str, Any]:
    """The options that training adds to the user's, and scoring does not."""
    is_stock = task in _IN_32_BIT and not {"backend", "xml_file"} & set(options)
    return {"backend": "simd32"} if is_stock else {}


def command(arguments: argparse.Namespace) -> int:
    options, out = nest_single(arguments.set, "train"), arguments.out
    if "batch_size" in options:
        raise ValueError("Give the batch size with --ppo num_envs=N, not --set.")
    _names.register(arguments.name)
    if engine := engine_for(envs._lookup(arguments.name)[1], options):
        say("training on simd32, and scoring in 64-bit. --set backend=auto does both in 64-bit.")
    began = time.monotonic()  # Making the env compiles its physics.
    env = envs.create(arguments.name, **options | engine)
    lines: set[int] = set()

    def progress(spent: float, curve: dict[str, np.ndarray]) -> None:
        if (line := int(spent * _PROGRESS_LINES)) not in lines:
            lines.add(line)
            returns = curve["mean_return"][curve["episodes"] > 0]
            say(
                f"{spent:.0%} after {curve['seconds'][-1]:.0f} s and {curve['steps'][-1]:,} steps: "
                + (f"return {returns[-1]:.5g}" if len(returns) else "no episode has ended yet")
            )

    try:
        result = training.ppo(
            env,
            jax.random.PRNGKey(arguments.seed),
            seconds=None if arguments.steps else arguments.seconds,
            steps=arguments.steps,
            out=out,
            progress=progress,
            began=began,
            **nest_single(arguments.ppo, "train"),
        )
    except KeyboardInterrupt:
        return _interrupts.report("The same command goes on from the last checkpoint.")
    if not lines:
        say(f"{out} holds this run, and it has finished.")
    say(f"wrote policy.npz and curve.csv to {out}")
    _plot(result.curve, arguments.name, out / "curve.png")

    env = envs.create(arguments.name, **options) if engine else env
    scores = rollouts.evaluate(
        wrappers.VmapWrapper(env, _EPISODES),
        result.policy,
        jax.random.PRNGKey(arguments.seed ^ 1),
        _EPISODES,
        max_timestep=getattr(env, "episode_length", usual_length(env)),
    )
    left_out = result.curve["diverged"].sum()
    print_fields(
        {
            "steps": f"{result.curve['steps'][-1]:,}",
            **({"steps that diverged": left_out} if left_out else {}),
            "seconds": f"{result.curve['seconds'][-1]:.1f}",
            "greedy episodes": len(scores),
            **({"diverged": scores.num_diverged} if scores.num_diverged else {}),
            "mean return": scores.mean_return,
            "std return": scores.std_return,
            "mean length": scores.mean_length,
        }
    )
    return 0


def _plot(curve: dict[str, np.ndarray], title: str, path: Path) -> None:
    try:
        figure = import_extra("matplotlib.figure", "plot").Figure(layout="constrained")
    except ModuleNotFoundError as error:
        return say(f"{path.name} is not drawn. {error} Then repeat this command.")
    axes, ended = figure.subplots(), curve["episodes"] > 0
    axes.plot(curve["steps"][ended], curve["mean_return"][ended], marker=".")
    axes.set(xlabel="steps", ylabel="mean return in training")
    axes.set_title(title, parse_math=False)
    with atomic(path) as file:
        figure.savefig(file, format="png")
    say(f"wrote {path}")
