"""The commands and their flags."""

import argparse
import os
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

import jumpylite as jp
from jumpylite._util.files import MODEL_SUFFIXES
from jumpylite.cli._output import say
from jumpylite.cli._settings import parse_setting

SECONDS = 60.0  # The budget of training, unless one is given.


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        say(f"error: {message}. See {self.prog} --help.")
        self.exit(2)


def _whole(low: int, high: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.replace("_", "").isdecimal() or not low <= int(text) <= high:
            raise argparse.ArgumentTypeError(
                f"expected a whole number from {low} to {high}, got {text!r}"
            )
        return int(text)

    return parse


def _path(text: str) -> Path:
    if not text:
        raise argparse.ArgumentTypeError("expected a path, got nothing")
    # Unlike `Path.expanduser`, this leaves a name such as `~draft.npz` as it is, as a shell does.
    return Path(os.path.abspath(os.path.expanduser(text)) if text[0] == "~" else text)


def _file(text: str) -> Path:
    if text.endswith(("/", os.sep)):
        raise argparse.ArgumentTypeError(f"expected the path of a file, got the directory {text!r}")
    return _path(text)


def is_model(name: str) -> bool:
    """Whether NAME is a model file, and so no env."""
    return name.lower().endswith(MODEL_SUFFIXES)


def parser() -> argparse.ArgumentParser:
    """The parser of the whole command line."""
    top = _Parser(prog="jumpylite", description="Physics RL environments on NumPy or JAX.")
    version = f"jumpylite {getattr(jp, '__version__', '(not installed)')}"
    top.add_argument("--version", action="version", version=version)
    commands = top.add_subparsers(dest="command", required=True, metavar="{list,run,train,sweep}")

    def command(name: str, purpose: str) -> Callable[..., object]:
        return commands.add_parser(name, help=purpose, description=purpose).add_argument

    command("list", "List the envs.")
    run = command("run", "Run a policy in a batch of envs, and report its returns and the speed.")
    purpose = "Train a policy with PPO, evaluate it, and save it with its learning curve."
    train_parser = commands.add_parser("train", help=purpose, description=purpose)
    purpose = "Evaluate a policy, or train one, for each combination of options."
    sweep_parser = commands.add_parser("sweep", help=purpose, description=purpose)
    train = train_parser.add_argument
    sweep: Callable[..., object] = sweep_parser.add_argument
    count = {"type": _whole(1, 2**31 - 1), "metavar": "N"}

    for add in run, train, sweep:
        values, purpose = ("A,B,C", "values to try") if add is sweep else ("VALUE", "an option")
        forms = "from `jumpylite list`, playground:NAME, module:Class or file.py:Class"
        add("name", metavar="NAME", help=forms + "; or a model file, as scene.xml" * (add is run))
        add(
            "--set",
            type=parse_setting,
            action="append",
            default=[],
            metavar=f"OPTION={values}",
            help=f"{purpose} for the env; may be repeated",
        )
        add("--seed", type=_whole(0, 2**32 - 1), default=0, metavar="S", help="(default: 0)")
    for add in run, sweep:
        add(
            "--policy",
            type=_path,
            metavar="PATH",
            help="a saved policy, or a directory for its latest (default: random actions)",
        )
        add("--numpy", action="store_true", help="run in NumPy mode, which traces nothing")

    run("--envs", type=_whole(1, 2**16), metavar="N", help="batch size (default: 64; --numpy: 1)")
    run("--steps", **count, help="steps of each env (default: 1000; --view: no end)")
    run("--out", type=_file, metavar="FILE", help="save the finished episodes, as .npz")
    run("--video", type=_file, metavar="FILE", help="film the first env, as .mp4 or .gif")
    run("--view", action="store_true", help="show one env live, and follow a policy in training")
    run("--debug", action="store_true", help="stop at the first NaN or divergence, and open pdb")

    train("--out", type=_path, metavar="DIR", required=True, help="save here, and go on from here")
    sweep("--train", action="store_true", help="train a policy in each run, and evaluate that")
    for each, values in (train_parser, "VALUE"), (sweep_parser, "A,B,C"):
        budget = each.add_mutually_exclusive_group().add_argument
        budget("--seconds", type=float, metavar="T", help="to train and compile (default: 60)")
        budget(
            "--steps",
            type=_whole(1, 2**53),
            metavar="N",
            help="steps of all envs in training, for the same result each time",
        )
        each.add_argument(
            "--ppo",
            type=parse_setting,
            action="append",
            default=[],
            metavar=f"SETTING={values}",
            help="a setting of the learner, such as discount=0.97; may be repeated",
        )
    train_parser.set_defaults(seconds=SECONDS)

    sweep("--repeats", **count, default=1, help="runs of each combination (default: 1)")
    sweep("--episodes", **count, default=10, help="episodes in each run (default: 10)")
    sweep("--workers", **count, help="Ray workers (default: run in this process)")
    sweep("--address", metavar="HOST:PORT", help="use this running Ray cluster")
    sweep(
        "--timeout",
        type=float,
        metavar="T",
        help="seconds after which a run on Ray fails (default: an hour beyond any training)",
    )
    sweep("--out", type=_path, metavar="DIR", help="write results.csv here, and resume from here")
    return top
