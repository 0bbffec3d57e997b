"""Standard streams that may be closed, which must not cost the user the files of a run."""

import contextlib
import os
import sys
from collections.abc import Iterator
from typing import TextIO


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
        sys.stdout, sys.stderr = out, err
        try:
            yield out
        finally:
            out.flush()
            err.flush()
            sys.stdout, sys.stderr = originals
