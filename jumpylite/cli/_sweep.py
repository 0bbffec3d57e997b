"""`jumpylite sweep`."""

import argparse
import math

import jax

import jumpylite as jp
from jumpylite import rollouts
from jumpylite._util.files import check_writable
from jumpylite.cli import _interrupts, _names
from jumpylite.cli._arguments import SECONDS
from jumpylite.cli._output import print_table, say
from jumpylite.cli._settings import nest
from jumpylite.rollouts import Range, sweep

_RESULTS = "results.csv"


def command(arguments: argparse.Namespace) -> int:
    trainer = _trainer(arguments)
    of_learner = [(f"ppo.{name}", values) for name, values in arguments.ppo]
    timeout = math.inf if trainer else 3600.0
    if arguments.out:
        check_writable(arguments.out / _RESULTS)
    _names.register(arguments.name)
    runs = sweep(
        arguments.name,
        trainer or arguments.policy,
        (jp if arguments.numpy else jax).random.PRNGKey(arguments.seed),
        nest(arguments.set + of_learner, lambda name, values: Range(values)),
        num_repeats=arguments.repeats,
        n_episodes=arguments.episodes,
        num_workers=arguments.workers,
        address=arguments.address,
        timeout=timeout if arguments.timeout is None else arguments.timeout,
        out=arguments.out,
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


def _trainer(arguments: argparse.Namespace) -> rollouts._Trainer | None:
    seconds, steps = arguments.seconds, arguments.steps
    if not arguments.train:
        if arguments.ppo or steps or seconds is not None:
            raise ValueError("--ppo, --seconds and --steps are for training. Add --train.")
        return None
    if arguments.policy or not arguments.out:
        raise ValueError("--train makes a policy in each run. Give --out DIR, and no --policy.")
    # Only now, as other sweeps need not wait for Optax.
    from jumpylite import training
    from jumpylite.cli._train import engine_for

    seconds = SECONDS if seconds is None and not steps else seconds
    return rollouts._Trainer(training.ppo, engine_for, seconds, steps)
