"""The keys of `info` that outlive an episode, whoever starts the next one."""

from collections.abc import Iterable, Set
from typing import Any, Literal, cast

import numpy as np

from jumpylite._core.leaves import select
from jumpylite._env import stack
from jumpylite._env.carry_over import Lasting
from jumpylite._env.states import replace
from jumpylite._util.types import Array, EnvLike, Key
from jumpylite.protocol import State

# Some keys, or all of the env's own.
Keep = frozenset[str] | Literal[True]
# What MuJoCo Playground's auto-reset keeps even in a full reset.
PRESERVED = "AutoResetWrapper_preserve_info"


def checked(keep: bool | Iterable[str]) -> Keep:
    """The `keep` argument of a wrapper."""
    if isinstance(keep, (bool, np.bool_)):
        return True if keep else frozenset()
    names = list(keep) if isinstance(keep, Iterable) and not isinstance(keep, str) else [keep]
    if not all(isinstance(name, str) for name in names):
        raise TypeError(
            f"keep takes keys of the env's info, such as ['level'], or True for all; got {keep!r}."
        )
    return frozenset(map(str, names))


def env_keys(env: EnvLike, state: State) -> Set[str]:
    """The keys of `state.info` but for the counts of a time limit, and those that we write."""
    ours = [name for x in stack.layers(env) if isinstance(x, stack.Layer) for name in x._own_keys]
    counts = stack.COUNTS if stack.counts_steps(env, state) else ()
    return state.info.keys() - {"diverged", *ours, *counts}


class Keeping(Lasting):
    """A wrapper whose `reset` takes over the keys `_keep` from the last episode, if it has one."""

    env: EnvLike
    _keep: Keep
    _forgets: Array | bool = False
    _lasting_keys = ()

    def _lasts(self) -> bool:
        return bool(self._keep)

    def _kept(self, start: State) -> Set[str]:
        """The keys that are kept, among those of `start`, a state from the env's `reset`."""
        if self._keep is True:
            return env_keys(self.env, start)
        if missing := sorted(self._keep - start.info.keys()):
            raise ValueError(
                f"keep names {missing[0]!r}, which the env's reset does not put in info. "
                f"Its keys are {sorted(start.info)}."
            )
        return self._keep

    def _taking_over(self, start: State) -> State:
        """`start` with the kept values of the last episode."""
        names = self._kept(start)
        if self._carried is None:
            return start
        last = {name: x for name, x in self._carried.items() if name in names}
        forgets = cast(Array, self._forgets)
        kept = select(forgets, {name: start.info[name] for name in last}, last)
        return replace(start, info={**start.info, **kept})


class _Keeper(Keeping, stack.Layer):
    """What is left of an auto-reset when its caller starts the episodes."""

    keeps_observations = True

    def __init__(self, env: EnvLike, keep: Keep) -> None:
        super().__init__(env)
        self._keep = keep

    def reset(self, rng: Key) -> State:
        return self._taking_over(stack.reset(self.env, rng))


class _Preserver(_Keeper, stack.Layer):
    """Likewise for Playground's, whose key an env need not have."""

    keeps_observations = True

    def _kept(self, start: State) -> Set[str]:
        return start.info.keys() & {PRESERVED}


def without_auto_reset(env: EnvLike) -> EnvLike:
    """A view of `env` for a caller that starts each episode itself, with `reset_after`."""

    def left(layer: Any) -> EnvLike:
        if stack.role_of(layer) != "auto_reset":
            return layer
        if isinstance(layer, Keeping) and layer._keep:
            return _Keeper(layer.env, layer._keep)
        if stack.is_playgrounds_auto_reset(layer):
            return _Preserver(layer.env, frozenset({PRESERVED}))
        return layer.env

    return stack.rebuild(env, left)


def forgetting(env: EnvLike, flag: Array | bool) -> EnvLike:
    """A view of the single env `env` that keeps nothing if `flag` is true."""

    def told(layer: Any) -> Any:
        return stack.copy_with(layer, _forgets=flag) if isinstance(layer, Keeping) else layer

    return stack.rebuild(env, told)
