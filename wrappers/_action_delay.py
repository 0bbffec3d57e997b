"""Actions that arrive late, as they do on a robot."""

import numpy as np

import jumpylite as jp
from jumpylite._core.leaves import as_float, settle
from jumpylite._env import info_keys, stack
from jumpylite._env.description import Declaration, declaration, describe
from jumpylite._env.restarts import next_episode_key, restart
from jumpylite._env.states import require, with_info
from jumpylite._util.checks import key_batch_shape
from jumpylite._util.types import Array, Arrays, EnvLike, Key, Shape
from jumpylite._xla import noise
from jumpylite.protocol import State
from jumpylite.wrappers._episode import restarted

# Keeps the delay's key apart from those that the env splits off the same key.
_DELAY_STREAM = 0x7E5E7005


class ActionDelayWrapper(stack.Layer):
    """Hand each action to `env` some steps after it was chosen.

    Until an episode's first action arrives, the env gets zeros, clipped to its `action_range`.
    `info['action_delay']` is the episode's delay, and `info['pending_actions']` has the latest
    actions, the newest first.

    Args:
        env: a single or batched env.
        steps: the delay, in steps of `env`. For a pair `(low, high)`, which includes both ends, or
            for a `range`, each episode of each env draws its own.
    """

    keeps_observations = True
    _declaration = Declaration(keys=info_keys.ACTION_DELAY)

    def __init__(self, env: EnvLike, steps: int | tuple[int, int] | range) -> None:
        super().__init__(env)
        ends = np.asarray(steps)
        if isinstance(steps, range):
            ends = np.array([steps.start, steps.stop - 1] if steps.step == 1 else [])
        fits = ends.shape in ((), (2,)) and ends.dtype.kind in "iu"
        if not fits or not 0 <= ends.flat[0] <= ends.flat[-1]:
            raise ValueError(
                "steps must be a whole number of at least 0, or a pair (low, high) of those with "
                f"low at most high, or a range without gaps, got {steps!r}."
            )
        self._low, self._high = int(ends.flat[0]), int(ends.flat[-1])

    def reset(self, rng: Key) -> State:
        """Start an episode, with no action on its way."""
        key, state = noise.spare(rng), self._reset_beneath(rng)
        return with_info(state, settle(self._start(key, state.done.shape), key))

    def step(self, state: State, action: Array) -> State:
        """Send the action off, and step with the one that arrives."""
        require(state, "pending_actions")
        own = {name: state.info[name] for name in info_keys.ACTION_DELAY}
        batch, action = np.shape(state.done), as_float(action)
        if action.shape != (shape := (*batch, self.action_size)):
            raise ValueError(f"This env takes actions of shape {shape}, got {action.shape}.")
        line = jp.concatenate([action[..., None, :], own["pending_actions"]], -2)
        if self._low == self._high:
            due = line[..., -1, :]
        else:
            due = jp.take_along_axis(line, own["action_delay"][..., None, None], -2)[..., 0, :]
        new = self._step_beneath(state, due)

        def start() -> Arrays:
            key = noise.spare(own["delay_key"])
            declared = map(declaration, describe(self.env).auto_resets)
            replays = any("first_state" in x.keys and not x.fresh for x in declared)
            return self._start(key if replays else next_episode_key(key), batch)

        going_on = {**own, "pending_actions": line[..., :-1, :]}
        new.info.update(restart(restarted(self.env, state, new), start, going_on))
        return new

    def _start(self, key: Key, batch: Shape) -> Arrays:
        """This wrapper's `info` for new episodes. A batch splits one key as `VmapWrapper` does."""
        if batch:
            keys = key if key_batch_shape(key) else noise.split(key, batch[0])
            return jp.vmap(lambda key: self._start(key, batch[1:]))(keys)
        delay, kept = jp.asarray(self._low), noise.spare(key)
        if self._low < self._high:
            delay = jp.random.randint(noise.fold_in(key, _DELAY_STREAM), (), delay, self._high + 1)
        idle = jp.clip(jp.zeros(self.action_size), *self.action_range)
        pending = jp.broadcast_to(as_float(idle), (self._high, self.action_size))
        return {"pending_actions": pending, "action_delay": delay, "delay_key": kept}
