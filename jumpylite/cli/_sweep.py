"""`jumpylite sweep`."""

import argparse
import functools
from collections.abc import Callable

import jax

import jumpylite as jp
from jumpylite import rollouts
from jumpylite._util.files import check_writable
from jumpylite.cli import _interrupts, _names, _trained
from jumpylite.cli._arguments import SECONDS
from jumpylite.cli._output import print_table, say
from jumpylite.cli._settings import Setting, nest

_RESULTS = "results.csv"
# The function that plans a kind of sweep, and the settings to give it.
_Kind = tuple[Callable[..., rollouts.Sweep], list[Setting]]


def command(arguments: argparse.Namespace) -> int:
    if arguments.out:
        check_writable(arguments.out / _RESULTS)
    _names.register(arguments.name)
    sweep, settings = _training(arguments) if arguments.train else _evaluation(arguments)
    runs = sweep(
        arguments.name,
        key=(jp if arguments.numpy else jax).random.PRNGKey(arguments.seed),
        options=nest(settings, lambda name, values: rollouts.Range(values)),
        num_repeats=arguments.repeats,
        n_episodes=arguments.episodes,
        num_workers=arguments.workers,
        address=arguments.address,
        out=arguments.out,
        **({} if arguments.timeout is None else {"timeout": arguments.timeout}),
    )
    try:
        table = runs.table()
    except KeyboardInterrupt:
        return _interrupts.report("The same command resumes the sweep." if arguments.out else "")
    # Each error was logged in full as it came.
    errors = table.pop("error")
    del table["seed"]
    # The options are shown unrounded, so that no two settings look alike.
    names = list(table)
    for name in names[: names.index("repeat")]:
        table[name] = list(map(str, table[name]))
    try:
        print_table(table)
    finally:  # Each is wanted even without the other.
        if arguments.out:
            say(f"wrote {runs.to_csv(arguments.out / _RESULTS)}")
    if failed := sum(map(bool, errors)):
        say(f"error: {failed} of {len(runs)} runs failed.")
    return 1 if failed else 0


def _evaluation(arguments: argparse.Namespace) -> _Kind:
    if arguments.ppo or arguments.steps or arguments.seconds is not None:
        raise ValueError("--ppo, --seconds and --steps are for training. Add --train.")
    policy = rollouts._load_policy(arguments.policy) if arguments.policy else None
    settings = _trained.settings(arguments.name, policy, arguments.set)
    return functools.partial(rollouts.sweep, policy=policy), settings


def _training(arguments: argparse.Namespace) -> _Kind:
    if arguments.policy or not arguments.out:
        raise ValueError("--train makes a policy in each run. Give --out DIR, and no --policy.")
    # Only now, as other sweeps need not wait for Optax.
    from jumpylite import training
    from jumpylite.cli._train import engine_for

    seconds, steps = arguments.seconds, arguments.steps
    seconds = SECONDS if seconds is None and not steps else seconds
    sweep = functools.partial(
        rollouts._sweep_training, learn=training.ppo, engine=engine_for, budget=(seconds, steps)
    )
    return sweep, arguments.set + [(f"ppo.{name}", values) for name, values in arguments.ppo]
