"""Which engine ran a call, and why."""

import threading
from typing import Literal, NamedTuple

import numpy as np

DIVERGED = "they blew up, or had more contacts than the fast engine has room for"
UNUSUAL = "the call has nothing to compute, or arguments that MuJoCo must judge"


class Run(NamedTuple):
    """What `last_run` returns."""

    backend: Literal["simd", "mujoco"]
    reason: str | None = None
    left_to_mujoco: tuple[int, ...] = ()


_this_thread = threading.local()


def last_run() -> Run:
    """Tell which engine ran this thread's last `step`, `forward` or `rollout`, and why.

    The result's `backend` is `'simd'` or `'mujoco'`. If it is `'simd'`, `left_to_mujoco` has the
    numbers of any simulations that MuJoCo ran all the same. `reason` says why MuJoCo ran those, or
    the whole call, and is None if it ran nothing.
    """
    if not hasattr(_this_thread, "run"):
        raise RuntimeError("This thread has not called step, forward or rollout yet.")
    run: Run = _this_thread.run
    return run


def ran_on_mujoco(reason: str) -> None:
    _this_thread.run = Run("mujoco", reason)


def ran_fast(left: np.ndarray, reasons: list[str]) -> None:
    _this_thread.run = Run("simd", "; ".join(reasons) or None, tuple(left.tolist()))
