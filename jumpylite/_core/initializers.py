"""`jax.nn.initializers`, whose arrays come in the mode of the key. JAX draws them in both."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING

from jumpylite._core.backend import jax_attribute
from jumpylite._core.crossing import call_jax, missing_from

if TYPE_CHECKING:
    from jumpylite._util.types import Array, PyTree
else:
    __getattr__ = missing_from("nn.initializers")

# `initializer(key, shape, dtype=float)` gives an array of that shape.
Initializer = Callable[..., "Array"]


def _maker(name: str) -> Callable[..., Initializer]:
    def make(*args: PyTree, **kwargs: PyTree) -> Initializer:
        initializer = jax_attribute(f"nn.initializers.{name}")(*args, **kwargs)
        return functools.partial(call_jax, initializer)

    make.__name__ = make.__qualname__ = name
    make.__doc__ = f"`jax.nn.initializers.{name}`, with its arguments."
    return make


constant = _maker("constant")
uniform = _maker("uniform")
normal = _maker("normal")
truncated_normal = _maker("truncated_normal")
variance_scaling = _maker("variance_scaling")
glorot_normal = xavier_normal = _maker("glorot_normal")
glorot_uniform = xavier_uniform = _maker("glorot_uniform")
he_normal = kaiming_normal = _maker("he_normal")
he_uniform = kaiming_uniform = _maker("he_uniform")
lecun_normal = _maker("lecun_normal")
lecun_uniform = _maker("lecun_uniform")
orthogonal = _maker("orthogonal")
delta_orthogonal = _maker("delta_orthogonal")


def zeros(*args: PyTree, **kwargs: PyTree) -> Array:
    """`zeros(key, shape, dtype)` is itself an initializer."""
    return call_jax(jax_attribute("nn.initializers.zeros"), *args, **kwargs)


def ones(*args: PyTree, **kwargs: PyTree) -> Array:
    """`ones(key, shape, dtype)` is itself an initializer."""
    return call_jax(jax_attribute("nn.initializers.ones"), *args, **kwargs)
