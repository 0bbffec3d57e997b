"""The stack of wrappers that brax's trainers expect."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from jumpylite.protocol import Wrapper
from jumpylite.wrappers._auto_reset import AutoResetWrapper
from jumpylite.wrappers._domain_randomization import DomainRandomizationVmapWrapper
from jumpylite.wrappers._episode import EpisodeWrapper
from jumpylite.wrappers._vmap import VmapWrapper


def wrap(
    env: Any,
    episode_length: int = 1000,
    action_repeat: int = 1,
    randomization_fn: Callable[[Any], tuple[Any, Any]] | None = None,
) -> Wrapper:
    """Wrap a bare env for training: a batch of time-limited episodes, each with a fresh start.

    Pass it to a brax trainer as `wrap_env_fn`. The result's `reset` takes `N` keys, and its `step`
    takes actions of shape `(N, action_size)`.
    """
    if randomization_fn is None:
        env = VmapWrapper(env)
    else:
        env = DomainRandomizationVmapWrapper(env, randomization_fn)
    return AutoResetWrapper(EpisodeWrapper(env, episode_length, action_repeat))
