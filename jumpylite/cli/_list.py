"""`jumpylite list`."""

import argparse

from jumpylite import envs
from jumpylite.cli._output import print_table


def command(arguments: argparse.Namespace) -> int:
    made = {name: envs.create(name) for name in envs.names()}
    print_table(
        {
            "env": list(made),
            "observation": [env.observation_size for env in made.values()],
            "action": [env.action_size for env in made.values()],
            "time limit": [env.episode_length for env in made.values()],
        }
    )
    return 0
