"""The `jumpylite` command: parse, run the command, and turn any failure into one line."""

import importlib
import os
import traceback
from collections.abc import Sequence

from jumpylite.cli import _interrupts
from jumpylite.cli._arguments import is_model, parser
from jumpylite.cli._output import forgiving, plain_warnings, say


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command with `argv`, or else `sys.argv[1:]`, and return its exit status."""
    with forgiving() as out:
        status = _dispatch(argv)
        out.flush()
        if isinstance(out.error, BrokenPipeError):  # The reader has left, as `head` does.
            return status or 141
        if out.error:
            say(f"error: could not write to standard output: {out.error}")
            return status or 1
        return status


def _dispatch(argv: Sequence[str] | None) -> int:
    arguments = parser().parse_args(argv)
    name = arguments.command
    if name == "run":
        name = "run_model" if is_model(arguments.name) else "view" if arguments.view else name
        arguments.steps = arguments.steps or (None if arguments.view else 1000)
    try:
        with _interrupts.dependable(), plain_warnings():
            # Only now, so that --help and --version need not wait for JAX.
            return importlib.import_module(f"jumpylite.cli._{name}").command(arguments)
    except KeyboardInterrupt:
        return _interrupts.report()
    except Exception as error:
        if os.environ.get("JUMPYLITE_TRACEBACK"):
            raise
        if getattr(arguments, "debug", False):  # The error may well be in the user's env.
            traceback.print_exc()
        say(f"error: {str(error) or type(error).__name__}")
        return 1
