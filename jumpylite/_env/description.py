"""What a stack of wrappers does, from their declarations alone."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from jumpylite._env.declarations import declaration, holds, layers


class Description(NamedTuple):
    """An env's wrappers, and those of each role. All are listed outermost first.

    Attributes:
        base: the env beneath them.
        owners: the wrapper that writes each key of `info`. The other keys are the user's.
    """

    base: Any
    layers: tuple[Any, ...]
    batches: tuple[Any, ...]
    time_limits: tuple[Any, ...]
    auto_resets: tuple[Any, ...]
    randomizations: tuple[Any, ...]
    owners: Mapping[str, Any]

    @property
    def action_repeat(self) -> int:
        """How many steps the base takes with each action."""
        return math.prod(map(repeats_of, self.time_limits))

    @property
    def max_actions(self) -> int | None:
        """The most actions that the time limits allow in an episode, or None if there is none."""
        repeat, counts = 1, []
        for limit in self.time_limits:
            repeat *= repeats_of(limit)
            counts.append(int(-(-limit.episode_length // repeat)))
        return min(counts, default=None)

    def outside(self, layer: object) -> tuple[Any, ...]:
        """The wrappers around this one."""
        return self.layers[: [x is layer for x in self.layers].index(True)]


def describe(env: object) -> Description:
    """Describe `env` as it stands. This takes a few microseconds, and runs nothing of it."""
    found = tuple(layers(env))
    roles: dict[str | None, tuple[Any, ...]] = {}
    owners: dict[str, Any] = {}
    for layer in found:
        declared = declaration(layer)
        roles[declared.role] = (*roles.get(declared.role, ()), layer)
        owners |= dict.fromkeys(declared.keys, layer)
    return Description(
        base=found[-1].env if found else env,
        layers=found,
        batches=roles.get("batch", ()),
        time_limits=roles.get("time_limit", ()),
        auto_resets=roles.get("auto_reset", ()),
        randomizations=roles.get("randomization", ()),
        owners=owners,
    )


def repeats_of(limit: Any) -> int:
    """How often this one time limit takes each action. The env beneath may use the name too."""
    return limit.action_repeat if holds(limit, "action_repeat") else 1
