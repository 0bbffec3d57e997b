"""Changes to the observations that a policy sees, and to the actions that it gives."""

import math
from collections.abc import Mapping
from typing import Self, TypeVar

import jax
import numpy as np

import jumpylite as jp
from jumpylite._env.statistics import extended, nothing_like
from jumpylite._util.types import Array, ArrayLike, PyTree, Shape

_T = TypeVar("_T")


class Transform:
    """Base class of transforms. Override `on_obs`, `on_action` or both, and perhaps `updated`.

    A transform is a pytree of its attributes, which must be arrays, numbers or pytrees of them.
    """

    def __init_subclass__(cls, **kwargs: object) -> None:
        super().__init_subclass__(**kwargs)
        jax.tree_util.register_pytree_with_keys(
            cls,
            lambda self: ([(jax.tree_util.GetAttrKey("fields"), dict(vars(self)))], None),
            lambda _, children: with_fields(cls, *children),
        )

    def on_obs(self, obs: PyTree) -> PyTree:
        """Return what the policy sees in place of `obs`, `(..., observation_size)`."""
        return obs

    def on_action(self, action: PyTree) -> PyTree:
        """Return what the env gets in place of `action`, `(..., action_size)`."""
        return action

    def updated(self, obs: PyTree) -> Self:
        """Return this transform after learning from `obs`, `(..., observation_size)`."""
        return self

    def _stacked(self) -> Shape:
        """The leading axes that its arrays have from stacking, as far as it knows them."""
        return ()

    def _saved_fields(self) -> dict[str, PyTree]:
        """The attributes that a file holds."""
        return vars(self)

    @classmethod
    def _from_saved(cls, fields: Mapping[str, PyTree]) -> Self:
        return with_fields(cls, fields)

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value}" for name, value in self._saved_fields().items())
        return f"{type(self).__name__}({fields})"


def with_fields(cls: type[_T], fields: Mapping[str, object]) -> _T:
    """An instance of `cls` with these attributes, made without its constructor's checks."""
    instance = object.__new__(cls)
    vars(instance).update(fields)
    return instance


class NormalizeObs(Transform):
    """Subtract the mean of all observations seen so far, and divide by their standard deviation.

    `observation_size` is the env's: a length, a shape, or a dict of them. The statistics `count`,
    `mean` and `variance` stay fixed during a rollout, and `policy.updated(obs)` adds to them.
    Before the first update, observations pass unchanged.
    """

    _stored_as = "normalize_obs"

    def __init__(self, observation_size: PyTree, epsilon: float = 1e-8) -> None:
        self.mean = jax.tree.map(
            jp.zeros, observation_size, is_leaf=lambda x: not isinstance(x, Mapping)
        )
        self.variance = jax.tree.map(jp.ones_like, self.mean)
        self.count = jp.zeros(())
        self.epsilon = jp.asarray(epsilon, float)
        self._remainder = nothing_like(self)  # What rounding has taken from the statistics.

    def on_obs(self, obs: PyTree) -> PyTree:
        """Normalize `obs`, `(..., observation_size)`."""

        def normalize(x: Array, mean: Array, variance: Array) -> Array:
            return (_checked(x, mean) - mean) / jp.sqrt(variance + self.epsilon)

        return jax.tree.map(normalize, obs, self.mean, self.variance)

    def updated(self, obs: PyTree) -> Self:
        """Return a copy whose statistics include `obs`, `(..., observation_size)`."""
        rows = jax.tree.map(
            lambda x, mean: _checked(x, mean).reshape(-1, *mean.shape), obs, self.mean
        )
        if not len(jax.tree.leaves(rows)[0]):
            return self
        statistics, remainder = extended(self, self._remainder, rows)
        return with_fields(type(self), vars(self) | vars(statistics) | {"_remainder": remainder})

    def _saved_fields(self) -> dict[str, PyTree]:
        return {name: x for name, x in vars(self).items() if name != "_remainder"}

    @classmethod
    def _from_saved(cls, fields: Mapping[str, PyTree]) -> Self:
        loaded = with_fields(cls, fields)
        loaded._remainder = nothing_like(loaded)
        return loaded

    def _stacked(self) -> Shape:
        return np.shape(self.epsilon) if np.ndim(self.count) else ()


def _checked(x: Array, mean: Array) -> Array:
    x = jp.asarray(x)
    if x.shape[x.ndim - mean.ndim :] != mean.shape:
        raise ValueError(
            f"NormalizeObs was made for observations of shape {mean.shape}, got {x.shape}. "
            "If it came with a policy, that was made for another env. If you made it, give it "
            "env.observation_size, or () for a scalar observation."
        )
    return x


class _Bounded(Transform):
    def __init__(self, low: ArrayLike, high: ArrayLike) -> None:
        self.low, self.high = jp.asarray(low, float), jp.asarray(high, float)
        if jp.backend_of(low, high) == "numpy" and not np.all(self.low <= self.high):
            raise ValueError(f"{type(self).__name__} needs low <= high, got {low} and {high}.")

    def _clip(self, tree: PyTree) -> PyTree:
        return jax.tree.map(lambda x: jp.minimum(jp.maximum(x, self.low), self.high), tree)


class ClipObs(_Bounded):
    """Clip observations to `[low, high]`: numbers, or arrays `(observation_size,)`."""

    _stored_as = "clip_obs"

    def on_obs(self, obs: PyTree) -> PyTree:
        """Clip `obs`, `(..., observation_size)`."""
        return self._clip(obs)


class ClipAction(_Bounded):
    """Clip actions to `[low, high]`: numbers, or arrays `(action_size,)`."""

    _stored_as = "clip_action"

    def on_action(self, action: PyTree) -> PyTree:
        """Clip `action`, `(..., action_size)`."""
        return self._clip(action)


class RescaleAction(_Bounded):
    """Map actions from [-1, 1] to `[low, high]`, as in `RescaleAction(*env.action_range)`."""

    _stored_as = "rescale_action"

    def __init__(self, low: ArrayLike, high: ArrayLike) -> None:
        super().__init__(low, high)
        if jp.backend_of(low, high) == "numpy" and not np.max(self.high - self.low) < math.inf:
            raise ValueError(f"RescaleAction needs finite bounds, got {low} and {high}.")

    def on_action(self, action: PyTree) -> PyTree:
        """Rescale `action`, `(..., action_size)`. Values outside [-1, 1] are not clipped."""
        return self.low + (action + 1) * (0.5 * (self.high - self.low))


class ReturnStatistics(Transform):
    """The `count`, `mean` and `variance` of a `NormalizeRewardWrapper`, kept to train on from."""

    _stored_as = "return_statistics"


BUILT_IN = (NormalizeObs, ClipObs, ClipAction, RescaleAction, ReturnStatistics)
