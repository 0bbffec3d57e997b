"""A batch of envs behind Gymnasium's vector API."""

import operator
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium
import jax
import numpy as np
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space

from jumpylite._util.checks import one_of, positive_int
from jumpylite._util.types import EnvLike, Json, PyTree
from jumpylite.interop._shared import starts, view
from jumpylite.interop._shared.batch import Batch, Episodes
from jumpylite.interop._shared.view import fresh


class GymVectorEnv(gymnasium.vector.VectorEnv[Any, Any, Any]):
    """A `gymnasium.vector.VectorEnv` that takes one jitted call a step.

    It gives the episodes and the `info` of a `SyncVectorEnv` of `GymEnv`s, to rounding.
    Observations are `(num_envs, observation_size)`, and actions `(num_envs, action_size)`.

    Args:
        env: a task's name or a single env, as for `GymEnv`.
        num_envs: the size of the batch.
        autoreset_mode: an `AutoresetMode` or its value.
        max_episode_steps: a time limit, or None or -1 for none. `make_vec` passes the task's.
        render_mode: as for `GymEnv`.
        **options: as for `GymEnv`.
    """

    def __init__(
        self,
        env: str | EnvLike,
        num_envs: int = 1,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        max_episode_steps: int | None = None,
        render_mode: str | None = None,
        **options: Any,
    ) -> None:
        self.num_envs = positive_int("num_envs", num_envs)
        modes = tuple(mode.value for mode in AutoresetMode)
        one_of("autoreset_mode", getattr(autoreset_mode, "value", autoreset_mode), modes)
        self._mode = AutoresetMode(autoreset_mode)
        unlimited = max_episode_steps in (None, -1)
        limit = None if unlimited else positive_int("max_episode_steps", max_episode_steps)
        self._view = view.View(env, render_mode, **options)
        self._batch = Batch(self._view, self._mode, limit)
        self.single_observation_space, self.single_action_space = self._view.spaces()
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        self.metadata = {**self._view.metadata(), "autoreset_mode": self._mode}
        self.render_mode = render_mode
        self._episodes: Episodes | None = None
        self._ended = np.zeros(self.num_envs, bool)
        self._seeded: list[object] | None = None
        self._key_source: np.random.Generator | None = None

    @property
    def autoreset_mode(self) -> AutoresetMode:
        """When an env that has ended starts again."""
        return self._mode

    def reset(
        self,
        *,
        seed: int | Sequence[int | None] | None = None,
        options: Json | None = None,
    ) -> tuple[PyTree, dict[str, PyTree]]:
        """Start new episodes: all, or those at `options['reset_mask']`, bool `(num_envs,)`.

        `seed` is one for each env, or a number `s`, which gives env `i` the seed `s + i`. Other
        `options` are as for `GymEnv`, and hold for this reset alone. Later episodes follow from
        the seed, until you replace `np_random` or draw from it.
        """
        scale = starts.start_scale(self._view.env, options, "reset_mask")
        mask = (options or {}).get("reset_mask")
        if mask is not None:
            self._started()
        mask = np.ones(self.num_envs, bool) if mask is None else np.array(mask)
        if mask.dtype != bool or mask.shape != (self.num_envs,):
            raise ValueError(
                f"reset_mask must be a bool array of shape ({self.num_envs},), got {mask.dtype} "
                f"of shape {mask.shape}."
            )
        if isinstance(seed, (int, np.integer)) and seed >= 0:
            super().reset(seed=int(seed))
        elif seed is None and self._episodes is None:
            # Gymnasium chose it, and it must replay these episodes.
            seed = starts.untouched_seed(self.np_random_seed, self.np_random)
        seeded, keys = starts.keys_for(seed, self.num_envs)
        episodes = self._episodes
        if not seeded.all() and self._seeded != starts.mark(self.np_random):
            drawn, self._seeded = starts.random_keys(self.np_random, self.num_envs), None
            keys = np.where(seeded[:, None], keys, drawn)
            episodes = episodes and episodes._replace(keys=jax.device_put(drawn))
        if episodes is None:
            self._episodes = self._batch.start(keys, scale)
        else:
            self._episodes = self._batch.restart(episodes, mask, seeded, keys, scale)
        if seeded.any():
            self._seeded = starts.mark(self.np_random)
        self._key_source = self.np_random
        self._ended = self._ended & ~mask
        return fresh(self._episodes.state.obs), _masked(self._episodes.start_info, mask)

    def step(self, actions: PyTree) -> tuple[PyTree, np.ndarray, np.ndarray, np.ndarray, Json]:
        """Take actions of shape `(num_envs, action_size)`. Rewards and flags are `(num_envs,)`."""
        episodes = self._started()
        actions = view.checked_action(actions, self.action_space)
        if self._mode is AutoresetMode.DISABLED and self._ended.any():
            raise gymnasium.error.ResetNeeded(
                f"Env {self._ended.argmax()} has ended, and autoreset is disabled. Call "
                "reset(options={'reset_mask': terminated | truncated}) before the next step."
            )
        if self.np_random is not self._key_source:  # It decides the starts within steps too.
            self._key_source = self.np_random
            keys = starts.random_keys(self.np_random, self.num_envs)
            episodes = episodes._replace(keys=jax.device_put(keys))
        after, results = self._batch.step(episodes, actions)
        obs, reward, terminated, truncated, values, final_obs = fresh(results)
        ended = terminated | truncated
        restarted = ended if self._mode is AutoresetMode.SAME_STEP else self._ended
        info = _masked(values, ~restarted)
        for name, start in _masked(after.start_info, restarted).items():
            # Each env has a value, and a true mask, from its step or else from its reset.
            info[name] = np.where(restarted, start, info[name]) if name in info else start
        if self._mode is AutoresetMode.SAME_STEP and ended.any():
            info.update(final_obs=_members(final_obs, ended), _final_obs=ended.copy())
            info.update(final_info=_masked(values, ended), _final_info=ended.copy())
        self._episodes, self._ended = after, ended
        return obs, reward.astype(np.float64), terminated, truncated, info

    def render(self) -> tuple[PyTree, ...] | None:
        """A picture of each env in the `render_mode`, or None without one."""
        if self.render_mode is None:
            return None
        return self._view.frames(self._started().state)

    def _started(self) -> Episodes:
        if self._episodes is None:
            raise gymnasium.error.ResetNeeded("There are no episodes yet. Call env.reset() first.")
        return self._episodes


def _masked(values: Mapping[str, PyTree], mask: np.ndarray) -> dict[str, PyTree]:
    """Vector `info`: each key `k` has a mask `_k`, and is zero for the envs that lack it."""
    info: dict[str, PyTree] = {}
    for name, value in values.items() if mask.any() else ():
        if isinstance(value, Mapping):
            info[name] = _masked(value, mask)
        else:
            info[name] = np.array(value)
            info[name][~mask] = 0
        info[f"_{name}"] = mask.copy()
    return info


def _members(tree: PyTree, mask: np.ndarray) -> np.ndarray:
    """An object array with each env's part of `tree` at `mask`, and None elsewhere."""
    members = np.full(len(mask), None, object)
    for i in np.flatnonzero(mask):
        members[i] = jax.tree.map(operator.itemgetter(i), tree)
    return members
