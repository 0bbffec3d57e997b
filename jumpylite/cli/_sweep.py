"""`jumpylite sweep`."""

import argparse

import jax

import jumpylite as jp
from jumpylite._util.files import check_writable
from jumpylite.cli import _interrupts, _names
from jumpylite.cli._output import print_table, say
from jumpylite.cli._settings import nest
from jumpylite.rollouts import Range, sweep

_RESULTS = "results.csv"


def command(arguments: argparse.Namespace) -> int:
    if arguments.out:
        check_writable(arguments.out / _RESULTS)
    _names.register(arguments.name)
    runs = sweep(
        arguments.name,
        arguments.policy,
        (jp if arguments.numpy else jax).random.PRNGKey(arguments.seed),
        nest(arguments.set, lambda name, values: Range(values)),
        num_repeats=arguments.repeats,
        n_episodes=arguments.episodes,
        num_workers=arguments.workers,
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
