"""Ctrl-C while XLA is calling back into Python.

An exception raised there reaches the user as an internal error of XLA's. So the interrupt waits
until the callback has returned.
"""

from __future__ import annotations

import _thread
import signal
import threading
import traceback
from types import FrameType

import jax
from jax.experimental.buffer_callback import buffer_callback

_CALLBACK_FILES = {
    function.__code__.co_filename for function in (buffer_callback, jax.pure_callback)
}


def keep_out_of_callbacks() -> None:
    """Stand in for Python's own handler of Ctrl-C. A handler of the user's stays."""
    is_main = threading.current_thread() is threading.main_thread()
    if is_main and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, _interrupt)


def _interrupt(number: int, frame: FrameType | None) -> None:
    if any(x.f_code.co_filename in _CALLBACK_FILES for x, _ in traceback.walk_stack(frame)):
        threading.Timer(1e-4, _thread.interrupt_main).start()
    else:
        raise KeyboardInterrupt
