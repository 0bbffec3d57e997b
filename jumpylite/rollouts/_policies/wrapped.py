"""The transforms that do for a policy what an env's wrappers did in training."""

import warnings
from collections.abc import Iterable

import jumpylite as jp
from jumpylite import wrappers
from jumpylite._env.description import acting_class, changes_no_step, describe, layers, repeats_of
from jumpylite._util.types import EnvLike
from jumpylite.protocol import State, Wrapper
from jumpylite.rollouts._policies.transforms import (
    ClipAction,
    NormalizeObs,
    RescaleAction,
    ReturnStatistics,
    Transform,
    with_fields,
)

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
    _tell_of_the_rest(env, leave_out)
    observations: list[Transform] = []
    rewards: list[Transform] = []
    actions: list[Transform] = []
    for layer in _carried(env, leave_out):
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


def _carried(env: EnvLike, leave_out: tuple[type, ...]) -> list[Wrapper]:
    """The wrappers of `env` that become transforms, outermost first."""
    classes = tuple(cls for cls in _CARRIED_OVER if cls not in leave_out)
    return [layer for layer in layers(env) if isinstance(layer, classes)]


def _tell_of_the_rest(env: EnvLike, leave_out: tuple[type, ...]) -> None:
    """Object to the wrappers that may matter to a policy, and that no transform stands for."""
    kept = [x for x in layers(env) if not isinstance(x, leave_out)]
    unknown = [x for x in kept if acting_class(x) not in _CARRIED_OVER and not changes_no_step(x)]
    if unknown:
        # A transform acts outside every wrapper, so those inside this one have to stay as well.
        inside = _carried(unknown[0], leave_out)
        bases = [cls for cls in _CARRIED_OVER if any(isinstance(x, cls) for x in inside)]
        names = _names(map(type, unknown))
        raise ValueError(
            f"with_wrappers cannot carry over {names}, whose code may change observations or "
            f"actions. If it changes neither, pass leave_out=[{names}]. Otherwise pass "
            f"leave_out=[{_names([*map(type, unknown), *bases])}], and keep these wrappers in the "
            "env that the policy acts in, or give the policy Transforms that do the same."
        )
    for layer in describe(env).time_limits:
        if not isinstance(layer, leave_out) and (repeat := repeats_of(layer)) != 1:
            warnings.warn(
                f"This env takes each action {repeat} times, which a policy cannot do for itself. "
                f"Run the policy in an env with action_repeat={repeat}, and pass "
                f"leave_out=[{type(layer).__name__}] here to say that you will.",
                stacklevel=4,
            )


def _names(classes: Iterable[type]) -> str:
    return ", ".join(dict.fromkeys(cls.__name__ for cls in classes))


def _needed(state: State | None) -> State:
    if state is None:
        raise ValueError(
            "This env normalizes with running statistics, which are in its state. Pass the last "
            "state of training: policy.with_wrappers(env, state)."
        )
    return state
