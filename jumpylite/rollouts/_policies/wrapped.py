"""The transforms that do for a policy what an env's wrappers did in training."""

import jumpylite as jp
from jumpylite import _stack, wrappers
from jumpylite._types import EnvLike
from jumpylite.protocol import State
from jumpylite.rollouts._policies.transforms import (
    ClipAction,
    NormalizeObs,
    RescaleAction,
    ReturnStatistics,
    Transform,
    with_fields,
)


def transforms_of(env: EnvLike, state: State | None) -> tuple[list[Transform], list[Transform]]:
    """Those that go before a policy's own transforms, and those that go after."""
    observations: list[Transform] = []
    rewards: list[Transform] = []
    actions: list[Transform] = []
    for layer in _stack.layers(env):
        match layer:
            case wrappers.NormalizeObservationWrapper():
                fields = vars(layer.obs_statistics(_needed(state)))
                epsilon = jp.asarray(layer._epsilon, float)
                observations.append(with_fields(NormalizeObs, fields | {"epsilon": epsilon}))
            case wrappers.NormalizeRewardWrapper():
                fields = vars(layer.return_statistics(_needed(state)))
                rewards.append(with_fields(ReturnStatistics, fields))
            case wrappers.RescaleActionWrapper():
                actions.append(RescaleAction(layer._rescaled(-1.0), layer._rescaled(1.0)))
            case wrappers.ClipActionWrapper():
                actions.append(ClipAction(*layer.action_range))
    return observations, actions + rewards


def _needed(state: State | None) -> State:
    if state is None:
        raise ValueError(
            "This env normalizes with running statistics, which are in its state. Pass the last "
            "state of training: policy.with_wrappers(env, state)."
        )
    return state
