"""Names for the kinds of value that pass between the layers."""

from collections.abc import Sequence
from typing import Any, Protocol, TypeAlias

import jax

# An array of either mode. NumPy mode's arrays have the methods of JAX's, `.at` included.
Array: TypeAlias = jax.Array
# What a caller may pass for an array: also a number or a plain NumPy array.
ArrayLike: TypeAlias = jax.typing.ArrayLike
# A random key, raw `(..., 2)` or typed `(...)`.
Key: TypeAlias = jax.Array
# Arrays, nested in containers that JAX can flatten. No checker can express this.
PyTree: TypeAlias = Any
# Arrays by name, as in a state's `metrics`.
Arrays: TypeAlias = dict[str, Array]
Shape: TypeAlias = tuple[int, ...]
ShapeLike: TypeAlias = int | Sequence[int]
DTypeLike: TypeAlias = jax.typing.DTypeLike
# A JSON object, such as the header of a file.
Json: TypeAlias = dict[str, Any]


class StateLike(Protocol):
    """The state of any brax-style env, whatever its class."""

    @property
    def obs(self) -> PyTree: ...
    @property
    def reward(self) -> Array: ...
    @property
    def done(self) -> Array: ...
    @property
    def metrics(self) -> dict[str, PyTree]: ...
    @property
    def info(self) -> dict[str, PyTree]: ...


class EnvLike(Protocol):
    """Any brax-style env. It need not inherit from `Env`, and has a state class of its own."""

    @property
    def action_size(self) -> int: ...
    @property
    def observation_size(self) -> PyTree: ...
    def reset(self, rng: Key, /) -> PyTree: ...
    def step(self, state: PyTree, action: Array, /) -> PyTree: ...
