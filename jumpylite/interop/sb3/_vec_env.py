"""A batch of envs behind Stable-Baselines3's `VecEnv`."""

import time
from collections.abc import Sequence

import gymnasium
import jax
import numpy as np
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space
from stable_baselines3.common.monitor import Monitor, ResultsWriter
from stable_baselines3.common.vec_env.base_vec_env import VecEnv, VecEnvIndices

from jumpylite._env.description import describe, holds
from jumpylite._util.types import Json, PyTree
from jumpylite.interop._shared import starts
from jumpylite.interop._shared.batch import Batch, Episodes, time_limit
from jumpylite.interop._shared.view import View, checked_action, fresh

# What a Gymnasium env would have, and ours leave to their adapter.
_OWN = ("render_mode", "metadata", "observation_space", "action_space")


class Records:
    """The work of a `Monitor` around each env.

    A `VecMonitor` would be a layer that Stable-Baselines3's own `make_vec_env` does not add, and
    `EvalCallback` wants the same layers in training and in evaluation.
    """

    def __init__(
        self,
        size: int,
        path: str | None,
        env_id: object,
        info_keywords: Sequence[str] = (),
        override_existing: bool = True,
    ) -> None:
        self._began, self._keywords = time.time(), tuple(info_keywords)
        self.totals = np.zeros((2, size))  # Returns and lengths.
        header = {"t_start": self._began, "env_id": env_id if isinstance(env_id, str) else "None"}
        self.file = path and ResultsWriter(path, header, self._keywords, override_existing)

    def add(self, rewards: np.ndarray, ended: np.ndarray, infos: list[Json]) -> None:
        """Count a step, and put the record of each episode that has `ended` into its info."""
        self.totals[0] += rewards
        self.totals[1] += 1
        for i in ended:
            (total, length), seconds = self.totals[:, i].tolist(), time.time() - self._began
            record = {"r": round(total, 6), "l": int(length), "t": round(seconds, 6)}
            infos[i]["episode"] = record | {name: infos[i][name] for name in self._keywords}
            self.totals[:, i] = 0
            if self.file:
                self.file.write_row(infos[i]["episode"])


class BatchVecEnv(VecEnv):
    """What `make_vec_env` returns."""

    def __init__(
        self,
        view: View,
        size: int,
        spaces: tuple[gymnasium.Space, gymnasium.Space],
        steps: int | None,
        render_mode: str | None,
        records: Records,
    ) -> None:
        self._view, self._steps, self._records, self.render_mode = view, steps, records, render_mode
        self._compile_anew()
        super().__init__(size, *spaces)
        self.metadata: Json = view.metadata() | self.metadata
        self._action_rows = batch_space(self.action_space, size)
        self._episodes: Episodes | None = None

    def _compile_anew(self) -> None:
        env, steps = self._view.env, self._steps
        limit = None if steps == -1 else time_limit(env, "max_episode_steps", steps)
        self._batch = Batch(self._view, AutoresetMode.SAME_STEP, limit)

    def reset(self) -> PyTree:
        options = self._options[0]
        if any(other != options for other in self._options):
            raise ValueError("The envs of a batch share their options. Give set_options one dict.")
        scale = starts.start_scale(self._view.env, options)
        self._episodes = self._batch.reset(self._episodes, self._seeds, self.num_envs, scale)
        self._reset_seeds()
        self._reset_options()
        self._records.totals[:] = 0
        self.reset_infos = _rows(self._episodes.start_info) or [{} for _ in range(self.num_envs)]
        return fresh(self._episodes.state.obs)

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = checked_action(actions, self._action_rows)

    def step_wait(self) -> tuple[PyTree, np.ndarray, np.ndarray, list[Json]]:
        self._episodes, results = self._batch.step(self._started(), self._actions)
        obs, rewards, terminated, truncated, values, final_obs = results
        rewards, terminated, truncated = map(np.asarray, (rewards, terminated, truncated))
        infos = _rows({**values, "TimeLimit.truncated": truncated & ~terminated})
        dones = terminated | truncated
        if len(ended := np.flatnonzero(dones)):
            final_obs = _rows(final_obs, ended, numbers=False)
            for i, last in zip(ended, final_obs, strict=True):
                infos[i]["terminal_observation"] = last
            for i, info in zip(ended, _rows(self._episodes.start_info, ended), strict=False):
                self.reset_infos[i] = info
        self._records.add(rewards, ended, infos)
        return fresh(obs), rewards.astype(np.float32), dones, infos

    def get_images(self) -> list[PyTree]:
        if self.render_mode is None:
            return [None] * self.num_envs
        return list(self._view.frames(self._started().state))

    def close(self) -> None:
        if self._records.file:
            self._records.file.close()

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[object]:
        value = getattr(self if attr_name in _OWN else self._view.env, attr_name)
        return [value for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: object, indices: VecEnvIndices = None) -> None:
        self._check_all(indices)
        if attr_name in _OWN:
            raise AttributeError(f"{attr_name} was fixed by make_vec_env. Make another batch.")
        described = describe(self._view.env)
        holder = next((x for x in described.layers if holds(x, attr_name)), described.base)
        setattr(holder, attr_name, value)
        self._compile_anew()

    def env_method(
        self, method_name: str, *args: object, indices: VecEnvIndices = None, **kwargs: object
    ) -> list[object]:
        self._check_all(indices)
        result = getattr(self._view.env, method_name)(*args, **kwargs)
        self._compile_anew()  # The method may have changed anything.
        return [result] * self.num_envs

    def env_is_wrapped(self, wrapper_class: type, indices: VecEnvIndices = None) -> list[bool]:
        return [issubclass(Monitor, wrapper_class) for _ in self._get_indices(indices)]

    def _check_all(self, indices: VecEnvIndices) -> None:
        if sorted(self._get_indices(indices)) != list(range(self.num_envs)):
            raise ValueError(
                "The envs of a batch share one object, so this would act on them all. Leave "
                "indices out. What differs between envs belongs in the state's info."
            )

    def _started(self) -> Episodes:
        if self._episodes is None:
            raise gymnasium.error.ResetNeeded("There are no episodes yet. Call env.reset() first.")
        return self._episodes


def _rows(tree: PyTree, chosen: np.ndarray | slice = slice(None), numbers: bool = True) -> list:
    """A copy of the `chosen` envs' parts of `tree`, with Python's `numbers` for its scalars."""
    structure: PyTree
    leaves, structure = jax.tree.flatten(tree)
    columns = (np.asarray(x)[chosen] for x in leaves)
    lists = [x.tolist() if numbers and x.ndim == 1 else x.copy() for x in columns]
    return list(map(structure.unflatten, zip(*lists, strict=True)))
