"""The transforms that do for a policy what an env's wrappers did in training."""

import warnings

import jumpylite as jp
from jumpylite import _stack, wrappers
from jumpylite._types import EnvLike
from jumpylite.protocol import State, Wrapper
from jumpylite.rollouts._policies.transforms import (
    ClipAction,
    NormalizeObs,
    RescaleAction,
    ReturnStatistics,
    Transform,
    with_fields,
)
from jumpylite.rollouts._storage.roles import acting_class, changes_no_step

_CARRIED_OVER = (
    wrappers.NormalizeObservationWrapper,
    wrappers.NormalizeRewardWrapper,
    wrappers.RescaleActionWrapper,
    wrappers.ClipActionWrapper,
)


def transforms_of(
    env: EnvLike, state: State | None, leave_out: tuple[type, ...]
) -> tuple[list[Transform], list[Transform]]:
    """Those that go before a policy's own transforms, and those that go after."""
    _tell_of_the_rest([x for x in _stack.layers(env) if not isinstance(x, leave_out)])
    observations: list[Transform] = []
    rewards: list[Transform] = []
    actions: list[Transform] = []
    for layer in _stack.layers(env):
        match layer:
            case wrappers.NormalizeObservationWrapper():
                fields = vars(layer.obs_statistics(_needed(state)))
                epsilon = jp.asarray(layer._epsilon, float)
                observations.append(NormalizeObs._from_saved(fields | {"epsilon": epsilon}))
            case wrappers.NormalizeRewardWrapper():
                fields = vars(layer.return_statistics(_needed(state)))
                rewards.append(with_fields(ReturnStatistics, fields))
            case wrappers.RescaleActionWrapper():
                actions.append(RescaleAction(layer._rescaled(-1.0), layer._rescaled(1.0)))
            case wrappers.ClipActionWrapper():
                actions.append(ClipAction(*layer.action_range))
    return observations, actions + rewards


def _tell_of_the_rest(layers: list[Wrapper]) -> None:
    """Object to the wrappers that may matter to a policy, and that no transform stands for."""
    unknown = [x for x in layers if acting_class(x) not in _CARRIED_OVER and not changes_no_step(x)]
    if names := ", ".join(dict.fromkeys(type(layer).__name__ for layer in unknown)):
        raise ValueError(
            f"with_wrappers cannot carry over {names}, whose code may change observations or "
            f"actions. Pass leave_out=[{names}] if the policy can do without that: if the code "
            "changes neither, if the env that the policy acts in will have it too, or once the "
            "policy has a Transform that does the same."
        )
    for layer in layers:
        if _stack.role_of(layer) == "time_limit" and (repeat := _stack.action_repeat(layer)) != 1:
            warnings.warn(
                f"This env takes each action {repeat} times, which a policy cannot do for itself. "
                f"Run the policy in an env with action_repeat={repeat}, and pass "
                f"leave_out=[{type(layer).__name__}] here to say that you will.",
                stacklevel=4,
            )


def _needed(state: State | None) -> State:
    if state is None:
        raise ValueError(
            "This env normalizes with running statistics, which are in its state. Pass the last "
            "state of training: policy.with_wrappers(env, state)."
        )
    return state
