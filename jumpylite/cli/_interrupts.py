"""Ctrl-C, which native code may swallow or turn into another exception."""

from __future__ import annotations

import contextlib
import signal
import sys
import threading
from collections.abc import Callable, Iterator

from jumpylite.cli._output import say


def report(hint: str = "") -> int:
    """Say that the command was interrupted, and return the exit status that shells expect."""
    say(f"interrupted. {hint}")
    return 130


@contextlib.contextmanager
def _handling(handler: Callable[..., None]) -> Iterator[None]:
    previous = signal.signal(signal.SIGINT, handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)


@contextlib.contextmanager
def dependable() -> Iterator[None]:
    """Make sure that Ctrl-C ends the block, and with `KeyboardInterrupt`."""
    pressed, other_hook = threading.Event(), sys.unraisablehook

    def handle(*_: object) -> None:
        pressed.set()
        raise KeyboardInterrupt

    def hook(lost: sys.UnraisableHookArgs) -> None:
        # Python drops an exception raised in a garbage collection callback, and JAX has one.
        if lost.exc_type is KeyboardInterrupt:
            threading.Timer(0.01, signal.raise_signal, [signal.SIGINT]).start()
        else:
            other_hook(lost)

    sys.unraisablehook = hook
    try:
        with _handling(handle):
            yield
    except Exception:
        if pressed.is_set():  # An extension module that was loading raises ImportError instead.
            raise KeyboardInterrupt from None
        raise
    finally:
        sys.unraisablehook = other_hook


@contextlib.contextmanager
def deferred() -> Iterator[threading.Event]:
    """The first Ctrl-C only sets the event, so that the block can stop tidily. A second kills."""
    pressed = threading.Event()

    def handle(*_: object) -> None:
        pressed.set()
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    with _handling(handle):
        yield pressed
