"""Errors for the stacks in which an env with `lasting_info` would never get past its first level.

The auto-resets of brax and Playground run none of our code, so the env's own `step` must tell.
"""

import functools
from typing import Any

from jumpylite._env.description import PEERS_STARTS, describe, lasting_info
from jumpylite._env.states import State
from jumpylite._util.types import StateLike


def refuse_if_stuck(env: object, state: StateLike) -> None:
    """Raise if whatever starts the next episode would not give `env` its `last_info`."""
    if not (names := lasting_info(env)):
        return
    if not state.info.keys().isdisjoint(PEERS_STARTS):
        why = (
            "the auto-resets of brax and MuJoCo Playground do not hand that on. Use "
            "wrappers.wrap in their place: for a brax trainer, pass wrap_env_fn=wrappers.wrap."
        )
    elif describe(env).auto_resets:
        why = (
            "the auto-reset inside it starts later episodes without it. Wrap an env that has "
            "none, such as envs.create(name, auto_reset=False), and put AutoResetWrapper outside."
        )
    else:
        return
    raise ValueError(f"{type(env).__name__}.reset reads {names} from the last episode, but {why}")


def check_each_step(cls: Any) -> None:
    """Make the `step` of `cls`, its own or an inherited one, call `refuse_if_stuck` first."""
    own = vars(cls).get("step")

    @functools.wraps(cls.step)
    def step(self: object, state: State, *args: object, **kwargs: object) -> State:
        refuse_if_stuck(self, state)
        method = super(cls, self).step if own is None else own.__get__(self, type(self))
        return method(state, *args, **kwargs)

    cls.step = step
