"""Starting new episodes in some envs of a batch: for the auto-reset, `collect` and the adapters."""

from collections.abc import Callable
from typing import TypeVar

import jumpylite as jp
from jumpylite._core.leaves import maybe_any, select
from jumpylite._util.checks import key_batch_shape
from jumpylite._util.types import Array, Key
from jumpylite._xla import noise
from jumpylite._xla.fusing import compiled_any
from jumpylite._xla.sparse_branch import where_any

Tree = TypeVar("Tree")

# fold_in(key, i) equals split(key, n)[i], so a small number would repeat a key that the env uses.
_NEXT_EPISODE = 0x7E5E7001


def restart(ended: Array, start: Callable[[], Tree], current: Tree) -> Tree:
    """Take `start()` for the envs where `ended` is nonzero, and `current` for the others.

    `start` runs only if some env has ended, in this batch or in any enclosing `vmap`. A leaf that
    it takes over from `current` costs no select.
    """
    if not maybe_any(ended):
        return current
    ended = ended != 0
    if compiled_any(ended) is None:
        # In eager JAX, even if nothing ended: skipping would put off compiling these
        # operations until the middle of the user's loop.
        return select(ended, start(), current)
    return where_any(ended, lambda flag: select(flag, start(), current), current)


def next_episode_key(key: Key) -> Key:
    """The key, or batch of keys, that starts the episode after the one that `key` started."""
    if key_batch_shape(key):
        return jp.vmap(next_episode_key)(key)
    return noise.fold_in(key, _NEXT_EPISODE)
