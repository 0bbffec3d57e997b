"""The entry point: parse, run the command, and turn any failure into one line."""

import importlib
import os
import sys
from collections.abc import Sequence

from jumpylite.cli import _interrupts
from jumpylite.cli._arguments import parser
from jumpylite.cli._output import say


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command with `argv`, or else `sys.argv[1:]`, and return its exit status."""
    try:
        try:
            return _dispatch(argv)
        finally:
            sys.stdout.flush()
    except BrokenPipeError:
        # The reader has left, as `head` does. Python would complain when it flushes again at exit.
        with open(os.devnull, "w") as nowhere:
            for stream in (sys.stdout, sys.stderr):
                os.dup2(nowhere.fileno(), stream.fileno())
        return 141


def _dispatch(argv: Sequence[str] | None) -> int:
    arguments = parser().parse_args(argv)
    try:
        with _interrupts.dependable():
            # Only now, so that --help and --version need not wait for JAX.
            module = importlib.import_module(f"jumpylite.cli._{arguments.command}")
            return module.command(arguments)
    except KeyboardInterrupt:
        return _interrupts.report()
    except Exception as error:
        if isinstance(error, BrokenPipeError) or os.environ.get("JUMPYLITE_TRACEBACK"):
            raise
        say(f"error: {str(error) or type(error).__name__}")
        return 1
