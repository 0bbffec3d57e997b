"""The values that a step has made and its auto-reset then replaces, for `find_first` to see."""

import numpy as np

from jumpylite import physics
from jumpylite._env import stack
from jumpylite._env.states import replace, without_info
from jumpylite._util.types import Array, Arrays, EnvLike
from jumpylite.protocol import State
from jumpylite.rollouts._collection import faults
from jumpylite.rollouts._collection.final_obs import with_inside

# The last observation is in `final_obs`, and these are the wrappers' counts and stored starts.
_SEEN_ANYWAY = (
    "obs",
    *(f"info['{name}']" for name in ("steps", "truncation", "episode_done", "last_metrics")),
    *(f"info['{name}']" for name in ("first_state", "first_obs", "first_pipeline_state")),
    "info['AutoResetWrapper_first_",
)


def watching(env: EnvLike) -> EnvLike:
    """A view of `env` that keeps those values in `info['before_reset']`, if a state has that."""
    found = stack.find(env, "auto_reset")
    return with_inside(env, found[-1], _Watch(found[-1].env)) if found else env


def watched(env: EnvLike, state: State) -> State:
    """Make a first state of `env` fit for `watching(env)`."""
    batch = np.shape(state.done)
    values = {
        name: x
        for name, x in _fields(state).items()
        if faults.is_from_reset(name) and not name.startswith(_SEEN_ANYWAY)
        if x.shape[: len(batch)] == batch
    }
    if not values or not stack.find(env, "auto_reset"):
        return state
    return replace(state, info={**state.info, "before_reset": values})


def unwatched(state: State) -> State:
    """Undo `watched`."""
    return without_info(state, {"before_reset"})


class _Watch(stack.Layer):
    def step(self, state: State, action: Array) -> State:
        if (old := state.info.get("before_reset")) is None:
            return stack.stepper(self.env)(state, action)
        new = stack.stepper(self.env)(unwatched(state), action)
        # A wrapper further out may have added a value, or have given it another form.
        made = {k: x for k, x in _fields(new).items() if k in old and _alike(x, old[k])}
        new.info["before_reset"] = old | made
        return new


def _alike(x: Array, y: Array) -> bool:
    return (x.shape, x.dtype) == (y.shape, y.dtype)


def _fields(state: State) -> Arrays:
    # Our physics holds no NaN: it sets `info['diverged']`, which outlives the reset.
    return faults.fields(state, is_leaf=lambda x: isinstance(x, physics.State))
