"""MuJoCo Playground's auto-reset, which with `full_reset=True` replaces all of `info`.

It then fails on a key that the env's `reset` does not give, and wipes the flags that say how the
episode ended. It leaves `metrics` alone, so that is where both go while it runs.
"""

from jumpylite._env import stack
from jumpylite._env.states import replace, without_info
from jumpylite._util.types import Array, EnvLike, Key
from jumpylite.protocol import State, Wrapper

# The keys of `info` that the rollouts add, and those that report on an episode's end.
_ADDED = ("final_obs", "before_reset")
_FLAGS = ("truncation", "diverged")
_CARRIED = "carried_info"


def find(env: EnvLike) -> Wrapper | None:
    """Playground's auto-reset, if `env` has it."""
    return next(filter(stack.is_playgrounds_auto_reset, stack.layers(env)), None)


def shielded(env: EnvLike) -> EnvLike:
    """A view of `env` in which those keys of `info` outlive Playground's auto-reset."""
    if (layer := find(env)) is None:
        return env
    around = _Outside(stack.copy_with(layer, env=_Inside(layer.env)))
    return stack.rebuild(env, lambda x: around if x is layer else x)


def plain(env: EnvLike, state: State) -> State:
    """Make a state of the rollouts one that `env` itself can step."""
    return state if find(env) is None else _without_added(state)


class _Outside(stack.Layer):
    def step(self, state: State, action: Array) -> State:
        return _unpacked(stack.stepper(self.env)(_packed(state), action))


class _Inside(stack.Layer):
    def step(self, state: State, action: Array) -> State:
        return _packed(stack.stepper(self.env)(_unpacked(state), action))


def _without_added(state: State) -> State:
    return without_info(state, _ADDED)


def _packed(state: State) -> State:
    carried = {name: state.info[name] for name in (*_ADDED, *_FLAGS) if name in state.info}
    return replace(_without_added(state), metrics={**state.metrics, _CARRIED: carried})


def _unpacked(state: State) -> State:
    metrics = dict(state.metrics)
    info = {**state.info, **metrics.pop(_CARRIED)}
    return replace(state, metrics=metrics, info=info)


class Keyed(stack.Layer):
    """Goes inside that auto-reset, which splits its keys, to learn the one that the env gets.

    Attributes:
        resets: has an entry once the auto-reset has called `reset`.
    """

    def __init__(self, env: EnvLike) -> None:
        super().__init__(env)
        self.resets: list[None] = []  # A list, so that a copy of this wrapper counts too.

    def reset(self, rng: Key) -> State:
        self.resets.append(None)
        state = stack.reset(self.env, rng)
        return replace(state, info={**state.info, "start_key": rng})
