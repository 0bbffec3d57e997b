"""Printing. No text is ever read as rich's markup or as the terminal's control codes.

The standard streams may be closed, which must not cost the user the files of a run.
"""

import contextlib
import os
import re
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TextIO

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


def _one_line(text: str) -> str:
    """Join the lines of `text`, and spell out the control characters that remain."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], re.sub(r"\s*\n\s*", " ", text.strip()))


def say(message: str) -> None:
    """Print one line on standard error."""
    print(f"jumpylite: {_one_line(message)}", file=sys.stderr)


@contextlib.contextmanager
def plain_warnings() -> Iterator[None]:
    """Show a warning that points into the command without its line, which is not the user's."""
    usual = warnings.showwarning

    def show(message: Warning | str, category: type[Warning], filename: str, *more: Any) -> None:
        if os.path.dirname(filename) == os.path.dirname(__file__):
            return say(f"warning: {message}")
        usual(message, category, filename, *more)

    with warnings.catch_warnings():
        warnings.showwarning = show  # type: ignore[assignment]
        yield


def print_fields(fields: Mapping[str, object]) -> None:
    """Print each name and its value on a line."""
    width = max(map(len, fields))
    for name, value in fields.items():
        print(f"{name:<{width}}  {_one_line(_format(value))}")


def print_table(columns: Mapping[str, Sequence[object]]) -> None:
    """Print columns under their names, with numbers aligned to the right."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for name, values in columns.items():
        numeric = all(value is None or isinstance(value, (int, float)) for value in values)
        table.add_column(Text(_one_line(name)), justify="right" if numeric else "left")
    for row in zip(*columns.values(), strict=True):
        table.add_row(*(Text(_one_line(_format(value))) for value in row))
    # Never squeezed to the terminal's width: rich would cut digits off.
    console = Console(width=2**16)
    with console.capture() as capture:  # rich would answer a closed pipe with an exit of its own.
        console.print(table)
    print(capture.get(), end="")


def _format(value: object) -> str:
    return "" if value is None else f"{value:.6g}" if isinstance(value, float) else str(value)


class Forgiving:
    """Stands in for a stream. Once writing has failed, it keeps the error and drops all text."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self.error: OSError | None = None

    def write(self, text: str) -> int:
        encoding = self._stream.encoding or "utf-8"  # It may lack a letter of an element's name.
        with self._forgiven():
            self._stream.write(text.encode(encoding, "backslashreplace").decode(encoding))
        return len(text)

    def flush(self) -> None:
        with self._forgiven():
            self._stream.flush()

    def __getattr__(self, name: str) -> object:
        return getattr(self._stream, name)

    @contextlib.contextmanager
    def _forgiven(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.error = error
            # Native code writes to the descriptor too, and Python flushes again at exit.
            with open(os.devnull, "w") as nowhere:
                os.dup2(nowhere.fileno(), self._stream.fileno())


@contextlib.contextmanager
def forgiving() -> Iterator[Forgiving]:
    """Let no write to standard output or error raise in the block. Gives standard output."""
    originals = sys.stdout, sys.stderr
    with contextlib.ExitStack() as stack:
        # A stream that was closed before Python started is None.
        out, err = (Forgiving(x or stack.enter_context(open(os.devnull, "w"))) for x in originals)
        stack.callback(stack.enter_context(contextlib.redirect_stderr(err)).flush)
        stack.callback(stack.enter_context(contextlib.redirect_stdout(out)).flush)
        yield out
