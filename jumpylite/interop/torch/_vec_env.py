"""A batch of envs behind rsl_rl's `VecEnv`."""

from collections.abc import Mapping
from typing import Self

import jax
import jax.numpy as jnp
from gymnasium.vector import AutoresetMode

from jumpylite._core import float_dtype
from jumpylite._env import stack
from jumpylite._env.description import declaration, describe, is_known
from jumpylite._util.checks import import_extra, positive_int
from jumpylite._util.types import Array, EnvLike, Json, PyTree
from jumpylite.interop._shared.batch import Batch, Episodes, time_limit
from jumpylite.interop._shared.env_argument import given_env
from jumpylite.interop._shared.view import View
from jumpylite.interop.torch._tensors import Tensor, apart, lent
from jumpylite.protocol import State


class VecEnv:
    """A batch of envs with rsl_rl's interface, which takes one jitted call a step.

    Its episodes are those of a `GymVectorEnv` in the mode `SameStep`. Tensors pass through DLPack,
    with no copy. Those that you get are yours: no step changes them, and writing to them changes
    no state. Observations are a `TensorDict` with the one group `'policy'`, or with the keys of the
    env's dict.

    Args:
        env: a task's name, a single env with brax's `reset` and `step`, or a batch from
            `envs.create`. Its auto-reset is left out, as for `GymEnv`.
        num_envs: the size of the batch. By default it is the env's `batch_size`, or else 1.
        seed: env `i` starts from `seed + i`. Without one, PyTorch's global generator chooses it.
        max_episode_length: a time limit. By default it is the env's own, or its
            `default_episode_length`, or 1000.
        **task_options: arguments of the named task's constructor.

    Attributes:
        episode_length_buf: the steps of each episode so far, `(num_envs,)`. Replace it or write to
            it, and the time limit counts on from there. The env's own limit still holds.
        device: that of the tensors, which is JAX's default device.
    """

    _episodes: Episodes

    def __init__(
        self,
        env: str | EnvLike,
        num_envs: int | None = None,
        *,
        seed: int | None = None,
        max_episode_length: int | None = None,
        **task_options: object,
    ) -> None:
        torch = import_extra("torch", "torch")
        import_extra("tensordict", "torch")
        self.cfg = {"env": env if isinstance(env, str) else type(env).__name__, **task_options}
        env, self.num_envs = _single(given_env(env, task_options), num_envs)
        view = View(env, None)
        self._env, self.num_actions = view.env, view.spaces()[1].shape[0]  # type: ignore[index]
        self._limit = time_limit(view.env, "max_episode_length", max_episode_length)
        self._batch = Batch(view, AutoresetMode.SAME_STEP, self._limit)
        self._step = jax.jit(self._advance)
        seed = int(torch.randint(2**62, ())) if seed is None else seed
        self._begin(self._batch.reset(None, seed, self.num_envs))
        _groups(self.state.obs)
        self.device = self.episode_length_buf.device

    @property
    def max_episode_length(self) -> int:
        """The most steps in an episode."""
        return self._limit

    @property
    def state(self) -> State:
        """The env's `State`, of JAX arrays with a leading axis `num_envs`."""
        return self._episodes.state

    @property
    def step_dt(self) -> float:
        """Seconds of simulated time in one step."""
        return float(self._env.dt) * describe(self._env).action_repeat

    @property
    def unwrapped(self) -> Self:
        """This object, where rsl_rl looks for `step_dt`."""
        return self

    def get_observations(self) -> Tensor:
        """The current observations, as a new `TensorDict`."""
        return self._tensor_dict(_groups(self.state.obs)).clone()

    def reset(self, *, seed: int | None = None) -> tuple[Tensor, Json]:
        """Start new episodes in all envs. Return their observations, and an empty dict."""
        self._begin(self._batch.reset(self._episodes, seed, self.num_envs))
        return self.get_observations(), {}

    def step(self, actions: Tensor) -> tuple[Tensor, Tensor, Tensor, Json]:
        """Take actions `(num_envs, num_actions)`. Return observations, rewards, dones and extras.

        An env that is done has started again. `extras` has `final_obs`, the observations before
        that; `time_outs`, true where only the time limit ended an episode; and `log`, the mean of
        each metric and of `diverged`.
        """
        import torch

        actions = self._lent("actions", actions, (self.num_envs, self.num_actions))
        steps = self._lent("episode_length_buf", self.episode_length_buf, (self.num_envs,))
        self._episodes, results = self._step(self._episodes, actions, steps)
        obs, final_obs, log, steps, *columns = results
        rewards, dones, time_outs = map(torch.from_dlpack, columns)
        self._set_lengths(steps)
        ((names, means),) = log.items()
        extras = {
            "time_outs": time_outs,
            "final_obs": self._tensor_dict(final_obs),
            "log": dict(zip(names, torch.from_dlpack(means).unbind(), strict=True)),
        }
        return self._tensor_dict(obs), rewards, dones, extras

    def _advance(self, before: Episodes, actions: Array, steps: Array) -> tuple[Episodes, PyTree]:
        actions, steps = apart((actions.astype(float_dtype()), steps.astype(before.steps.dtype)))
        after, results = self._batch.step(before._replace(steps=steps), actions)
        obs, reward, terminated, truncated, info, final_obs = results
        # One array for all, because each tensor takes longer to make than a mean to compute.
        found = jax.tree.leaves_with_path(info)
        names = tuple("/" + jax.tree_util.keystr(at, simple=True, separator="/") for at, _ in found)
        log = {names: jnp.array([x.mean(dtype=float) for _, x in found])}
        flags = terminated | truncated, truncated & ~terminated
        return after, apart((_groups(obs), _groups(final_obs), log, after.steps, reward, *flags))

    def _begin(self, episodes: Episodes) -> None:
        # Arrays from tensors are committed to a device, so all later states are. JAX would compile
        # the step once more for a first state that is not.
        self._episodes = jax.device_put(episodes, episodes.steps.device)
        self._set_lengths(episodes.steps.copy())

    def _set_lengths(self, steps: Array) -> None:
        import torch

        with torch.inference_mode(False):  # Or it could not be written to after training.
            self.episode_length_buf = torch.from_dlpack(steps)

    def _lent(self, name: str, value: Tensor, shape: tuple[int, ...]) -> Array:
        import torch

        value = torch.as_tensor(value, device=self.device)
        if value.shape != shape:
            raise ValueError(f"{name} must have shape {shape}, got {tuple(value.shape)}.")
        return lent(value)

    def _tensor_dict(self, groups: Mapping[str, PyTree]) -> Tensor:
        import torch
        from tensordict import TensorDict

        return TensorDict(jax.tree.map(torch.from_dlpack, groups), [self.num_envs])


def _groups(obs: PyTree) -> Mapping[str, PyTree]:
    if isinstance(obs, (tuple, list)):
        raise TypeError("rsl_rl names its observations. Have the env return a dict, not a tuple.")
    return dict(obs) if isinstance(obs, Mapping) else {"policy": obs}


def _single(env: EnvLike, num_envs: int | None) -> tuple[EnvLike, int]:
    """`env` without its batch, and the number of envs."""
    described = describe(env)
    if not described.batches:
        return env, 1 if num_envs is None else positive_int("num_envs", num_envs)
    batch = described.batches[-1]
    for layer in (batch, *described.outside(batch)):
        declared = declaration(layer)
        same = declared.alike if layer is batch else declared.role in ("time_limit", "auto_reset")
        if not (same and is_known(layer)):
            raise ValueError(
                f"VecEnv makes the batch itself, so it cannot run a {type(layer).__name__} over "
                "one. Wrap a single env, and pass num_envs. For a model of each env's own, use "
                "wrappers.RandomizeWrapper."
            )
    own = getattr(batch, "batch_size", None)
    size = positive_int("num_envs", own if num_envs is None else num_envs)
    if own not in (None, size):
        raise ValueError(f"This env is a batch of {own}, but num_envs is {size}. Leave that out.")
    return stack.rebuild(env, lambda x: x.env if x is batch else x), size
