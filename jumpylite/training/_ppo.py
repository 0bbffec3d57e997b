"""The loop: collect and learn until the budget is spent, and save along the way."""

import dataclasses
import functools
import math
import time
import warnings
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import jumpylite as jp
from jumpylite import envs, rollouts, wrappers
from jumpylite._util.checks import key_batch_shape, positive_int
from jumpylite._util.files import PathLike
from jumpylite._util.types import Array, Arrays, EnvLike, Key, PyTree
from jumpylite.protocol import State
from jumpylite.training._agent import as_policy, inputs_of, new_agent
from jumpylite.training._collect import collect, episodic, staggered
from jumpylite.training._curve import Columns, Tally
from jumpylite.training._folder import Folder
from jumpylite.training._learn import ADAM, Learner, learn
from jumpylite.training._settings import Settings, positive, settings_for

_SECONDS_BETWEEN_SAVES = 5.0


@dataclasses.dataclass(frozen=True, eq=False)
class Result:
    """What a run has learned.

    Attributes:
        policy: the greedy policy, which takes the env's own observations and gives its actions.
        curve: columns of up to 100 rows. `steps` and `seconds` say where each row ends.
            `mean_return` and `mean_length` are over the `episodes` that ended in it, noise and
            all, or NaN without any. `mean_reward` is over its steps, of which `diverged` were left
            out. `kl` is the actor's change in an update, and `value_loss` the critic's squared
            error, as a share of the variance of its targets.
        settings: the settings that were used.
    """

    policy: rollouts.Policy
    curve: Columns = dataclasses.field(repr=False)
    settings: Settings


class TrainingError(FloatingPointError):
    """A loss was not finite. `result` has the last good policy, and the curve up to there."""

    result: Result


class Run(NamedTuple):
    """All that a checkpoint holds."""

    learner: Learner
    state: State
    tally: Tally
    ready: float  # The seconds that had gone before the first iteration.


def iterate(
    env: EnvLike, settings: Settings, learner: Learner, state: State, key: Key, spent: Array
) -> tuple[Learner, State, Arrays]:
    """One iteration, with the share `spent` of the budget gone."""
    noise = settings.noise + spent * (settings.final_noise - settings.noise)
    state, steps = collect(env, settings, learner.agent, state, noise, key)
    learner, report = learn(settings, learner, steps, noise, 1 - spent)
    report |= {x: getattr(steps, x) for x in ("reward", "done", "terminated", "diverged")}
    report["learned"] = jnp.concatenate([x.ravel() for x in jax.tree.leaves(learner.agent)])
    return learner, state, report


def ppo(
    env: str | EnvLike,
    key: Key,
    *,
    seconds: float | None = None,
    steps: int | None = None,
    out: PathLike | None = None,
    progress: Callable[[float, Columns], object] | None = None,
    began: float | None = None,
    **settings: object,
) -> Result:
    """Train a policy with PPO, for a budget of either `seconds` or `steps`.

    Its auto-reset replaces the env's own, but honours its `keep`. An episode that ends with
    `info['truncation']` or `info['time_out']` set is valued as if it went on.

    Args:
        env: a task's name, or a single env with any wrappers. Without a time limit, it gets its
            `default_episode_length`, or else 1000.
        key: one random key, of either mode. Training is always compiled.
        seconds: the time on the clock, compiling included.
        steps: the steps of all envs together, rounded up to whole iterations. On one machine, the
            same key then gives the same bits.
        out: a folder for `policy.npz`, `curve.csv` and `checkpoint.npz`, which are saved every
            five seconds and at the end. The same call goes on from that checkpoint.
        progress: called after each iteration with the share of the budget spent, and the curve.
        began: the `time.monotonic()` from which `seconds` count, if the budget is to cover making
            the env too.
        **settings: any of `Settings`, in place of those for the task.

    Raises:
        FileExistsError: `out` holds another run, or another process is saving there.
        TrainingError: a loss was not finite.
    """
    began = time.monotonic() if began is None else began
    if (seconds is None) == (steps is None):
        raise TypeError("ppo needs one budget: either seconds=60, say, or steps=1_000_000.")
    seconds = None if seconds is None else positive("seconds", seconds)
    steps = None if steps is None else positive_int("steps", steps)
    if key_batch_shape(key):
        raise ValueError(f"ppo takes one key, got keys of shape {key.shape}.")
    key = jp.to_numpy(key)  # What is drawn in NumPy needs no compiling.
    env_key, agent_key, noise_key = jp.random.split(key, 3)

    env = envs.get_environment(env) if isinstance(env, str) else env
    single, obs, limit = episodic(env, env_key)
    task, chosen = rollouts._task_name(env), settings_for(env, obs, limit, settings)
    identity = {"the env": task, "the key": key.tolist(), "seconds": seconds, "steps": steps}
    folder = None if out is None else Folder(out, identity | vars(chosen))

    batch = wrappers.VmapWrapper(single, chosen.num_envs)
    state = staggered(batch, jax.jit(batch.reset)(env_key))
    inputs = inputs_of(jp.to_numpy(state.obs), chosen)
    agent = new_agent(agent_key, inputs, env.action_size, chosen)
    adams = jax.eval_shape(lambda: (ADAM.init(agent.actor), ADAM.init(agent.critic)))
    actor_adam, critic_adam = jax.tree.map(lambda x: jp.zeros(x.shape, x.dtype), adams)
    rate = jp.asarray(0.3 * chosen.learning_rate)
    learner = Learner(agent, actor_adam, critic_adam, rate, jp.zeros((), int))
    program = jax.jit(functools.partial(iterate, batch)).lower(chosen, learner, state, key, 0.0)
    run = Run(learner, state, Tally.empty(chosen.num_envs), 0.0)
    if folder:
        folder.identify(env, program.as_text())
        run = folder.load(run) or run
    advance = program.compile()
    if run.learner.updates:  # Compiling again is not taken from the budget.
        began = time.monotonic() - run.tally.sums["seconds"].max()
    else:
        run = run._replace(ready=time.monotonic() - began)

    size = chosen.num_envs * chosen.unroll

    def spent() -> float:
        if steps:
            return int(run.learner.updates) / math.ceil(steps / size)
        assert seconds
        gone = max(run.tally.sums["seconds"].max() - run.ready, 0)
        return float(gone / max(seconds - run.ready, 1e-9))

    def keep() -> Result:
        result = Result(as_policy(run.learner.agent, env, obs, chosen), run.tally.curve(), chosen)
        if folder and run.learner.updates:
            folder.save(run, result.policy, result.curve)
        return result

    saved, problem = time.monotonic(), None
    try:
        while (share := spent()) < 1:
            count = int(run.learner.updates)
            key = jp.random.fold_in(noise_key, count)
            learner, state, report = advance(chosen, run.learner, run.state, key, share)
            report = jax.device_get(report)
            if not all(np.isfinite(report[x]).all() for x in ("kl", "value_loss", "learned")):
                problem = TrainingError(_what_to_look_at(chosen, learner, report, count * size))
                break
            tally = run.tally.added(report, share, (count + 1) * size, time.monotonic() - began)
            run = Run(learner, state, tally, run.ready)
            if folder and time.monotonic() - saved > _SECONDS_BETWEEN_SAVES:
                keep()
                saved = time.monotonic()
            if progress:
                progress(min(spent(), 1), tally.curve())
    finally:  # Ctrl-C loses only the iteration that it cuts into.
        found = keep()
    if problem:
        problem.result = found
        raise problem
    if seconds and run.ready > seconds:
        warnings.warn(
            f"Compiling took {run.ready:.1f} s of a budget of {seconds:g}, so the policy has had "
            f"only one update. Give more seconds{', and another folder' if folder else ''}.",
            stacklevel=2,
        )
    return found


def _what_to_look_at(settings: Settings, learner: Learner, report: PyTree, steps: int) -> str:
    start = f"The loss is not finite after {steps:,} steps, and the last good policy is kept."
    find = "Find the step with rollouts.find_first, or with jumpylite run --debug."
    for entry, moments in learner.agent.inputs.items():
        if len(bad := np.flatnonzero(~np.isfinite(moments.variance))):
            name = f"obs[{entry!r}]" if entry else "the observation"
            place = settings.inputs[bad[0]] if settings.inputs else bad[0]
            return f"{start} Number {place} of {name} is NaN, infinite or huge. {find}"
    if not (abs(report["reward"]) < 1e15).all():
        return f"{start} A reward is NaN, infinite or huge. {find}"
    return (
        f"{start} Look at the last observation of each episode, in info['final_obs']. If those "
        "are finite, lower learning_rate."
    )
