"""The stack of wrappers that brax's trainers expect."""

from collections.abc import Iterable

from jumpylite._util.types import EnvLike
from jumpylite.protocol import Wrapper
from jumpylite.wrappers._auto_reset import AutoResetWrapper
from jumpylite.wrappers._domain_randomization import DomainRandomizationVmapWrapper, RandomizationFn
from jumpylite.wrappers._episode import EpisodeWrapper
from jumpylite.wrappers._vmap import VmapWrapper


def wrap(
    env: EnvLike,
    episode_length: int = 1000,
    action_repeat: int = 1,
    randomization_fn: RandomizationFn | None = None,
    keep: bool | Iterable[str] = (),
) -> Wrapper:
    """Wrap a bare env for training: a batch of time-limited episodes, each with a fresh start.

    Pass it to a brax trainer as `wrap_env_fn`. The result's `reset` takes `N` keys, and its `step`
    takes actions of shape `(N, action_size)`. A fresh start replaces the env's `info`, except for
    the keys in `keep`, such as a count of all steps. With `keep=True` all of it carries over, as
    under brax's own wrappers.
    """
    if randomization_fn is None:
        env = VmapWrapper(env)
    else:
        env = DomainRandomizationVmapWrapper(env, randomization_fn)
    return AutoResetWrapper(EpisodeWrapper(env, episode_length, action_repeat), keep=keep)
