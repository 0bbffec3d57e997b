"""`mjx.Model`: a `System` under MJX's names, types and shapes."""

from __future__ import annotations

import contextlib
import enum
import io
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jumpylite import physics
from jumpylite._core import float_dtype, is_tracer
from jumpylite._util.types import PyTree
from jumpylite.interop._shared.adapted_model import differs, read
from jumpylite.interop._shared.redirection import is_redirected

# MJX prints that it cannot import Warp, which we do not use.
with contextlib.redirect_stdout(io.StringIO()):
    from mujoco import mjx as real

# The fields that are not leaves have one leaf between them. It gives them the axes of a batch, and
# has another value after a function has been mapped over the leaves, as in a gradient.
INTACT = np.float32(-1.5)
NOT_FOR_MJX = (
    "If one of MJX's own functions asked for it, call that by its full name, as in mjx.step, from "
    "jumpylite.interop.mjx or within mjx.redirect() in the same thread."
)
_PARTS = {"": real.Model, "opt.": real.Option, "stat.": real.Statistic}
_TYPES = {prefix + x.name: x.type for prefix, part in _PARTS.items() for x in part.fields()}
_OPTIONS = [x.name for part in (real.Option, real.OptionJAX) for x in part.fields()]
_TYPES |= {f"opt.{x.name}": x.type for x in real.OptionJAX.fields()}


@jax.tree_util.register_pytree_with_keys_class
class Model:
    """Stands for `mjx.Model`. It is immutable, and comes from `put_model`.

    Its leaves are the fields that can vary and have been replaced. The engine is compiled for the
    values of all the others, so a model is as quick as an argument of `jit` as in a closure.
    """

    __slots__ = ("_backend", "_rest", "_sys")
    impl = real.Impl.JAX
    bind = real.Model.bind

    def __init__(
        self, sys: physics.System, backend: physics.Backend = "auto", rest: PyTree = INTACT
    ) -> None:
        self._sys, self._backend, self._rest = sys, backend, rest

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return real.Model if is_redirected() else Model  # For `isinstance`.

    def __reduce__(self) -> tuple:
        return Model, (self._sys, self._backend, self._rest)

    def __getattr__(self, name: str) -> Any:
        if name == "_impl":
            raise AttributeError(f"jumpylite's mjx.Model has no _impl. {NOT_FOR_MJX}")
        if name.startswith("_"):
            raise AttributeError(name)
        return Option(self, f"{name}.") if name in ("opt", "stat") else self._field(name)

    def _field(self, path: str) -> PyTree:
        sys, kind = self._sys, _TYPES.get(path)
        if path in sys._varied:
            leaf = sys._varied[path]
            return _on_device(leaf) if isinstance(leaf, np.ndarray) else leaf
        if kind is not jax.Array:
            if callable(value := read(sys._model.mj, path)):
                raise AttributeError(f"mjx.Model has no {path!r}. Use mjx.name2id, or the MjModel.")
            if isinstance(value, np.ndarray):
                (value := value.view()).flags.writeable = False
            return kind(value) if isinstance(kind, enum.EnumMeta) else value
        if not hasattr(rest := self._rest, "shape"):
            return rest  # An entry of vmap's in_axes, for example.
        own = read(sys._model.mj, path)
        shape = (*rest.shape, *(np.shape(own) if path != "cam_mat0" else (len(own), 3, 3)))
        if isinstance(rest, jax.ShapeDtypeStruct):
            return jax.ShapeDtypeStruct(shape, _on_device(own).dtype)
        self._require_intact(f"Its {path!r} is not a leaf, and so has no such value.")
        value = _on_device(own if path.startswith("stat.") else sys._field(path))
        value = value.reshape(*value.shape[:-1], 3, 3) if path == "cam_mat0" else value
        if is_tracer(rest) and value.dtype.kind == "f":
            intact = (rest == INTACT).reshape(rest.shape + (1,) * (len(shape) - rest.ndim))
            return jnp.where(intact, value, np.nan)
        return jnp.broadcast_to(value, shape) if rest.shape else value

    def _require_intact(self, consequence: str) -> None:
        if not is_tracer(self._rest) and not np.all(np.asarray(self._rest) == INTACT):
            raise ValueError(
                "This mjx.Model is a gradient, or a function has been mapped over its leaves, "
                f"which are only the fields that were replaced. {consequence} Change fields with "
                "tree_replace. To differentiate by one, make it a leaf first, as in "
                "model.replace(body_mass=model.body_mass)."
            )

    def replace(self, **changes: PyTree) -> Model:
        """`tree_replace`, with keywords."""
        return self.tree_replace(changes)

    def tree_replace(self, params: Mapping[str, PyTree]) -> Model:
        """Return a copy with fields changed. `physics.System.tree_replace` has the rules."""
        changes = {path.replace("._impl", ""): value for path, value in params.items()}
        if "opt" in changes:
            changes = self._towards(changes.pop("opt")) | changes
        if "body_mass" in changes:
            changes.pop("body_subtreemass", None)  # It follows.
        if "cam_mat0" in changes:
            changes["cam_mat0"] = changes["cam_mat0"].reshape(-1, 9)
        sys = self._sys
        variable = {key.name for key, _ in sys.tree_flatten_with_keys()[0]}
        for path, value in changes.items():
            if path not in variable and isinstance(value, jax.Array) and not is_tracer(value):
                changes[path] = np.asarray(value)
        # A System would compile some plain values in, and two such models could not be stacked.
        sys = sys._with_leaves(dict.fromkeys(variable & changes.keys(), 0) | sys._varied)  # type: ignore[arg-type]
        return Model(sys.tree_replace(changes), self._backend, self._rest)

    def _towards(self, options: Option) -> dict[str, PyTree]:
        """The changes that give this model these options."""
        if type(options) is not Option:
            raise TypeError(f"opt takes model.opt.replace(...), got a {type(options).__name__}.")
        old, new = self._sys, options._model._sys
        paths = [f"opt.{x}" for x in _OPTIONS if hasattr(old._model.mj.opt, x)]
        values: list[dict] = [
            {k: x._varied.get(k, read(x._model.mj, k)) for k in paths} for x in (old, new)
        ]
        return {
            path: value
            for path, value in values[1].items()
            if path in new._varied or differs(values[0][path], value)
        }

    def tree_flatten_with_keys(self) -> tuple[list[tuple], tuple]:
        """For JAX."""
        keyed, static = self._sys.tree_flatten_with_keys()
        return [*keyed, (jax.tree_util.GetAttrKey("_rest"), self._rest)], (static, self._backend)

    @classmethod
    def tree_unflatten(cls, static: tuple, values: list[PyTree]) -> Model:
        """For JAX."""
        return cls(
            physics.System.tree_unflatten(static[0], list(values[:-1])), static[1], values[-1]
        )


@jax.tree_util.register_pytree_node_class
class Option:
    """Stands for `model.opt`, and for `model.stat`."""

    __slots__ = ("_model", "_prefix")

    def __init__(self, model: Model, prefix: str) -> None:
        self._model, self._prefix = model, prefix

    def __getattr__(self, name: str) -> Any:
        if name == "_impl":
            return self
        if name.startswith("_"):
            raise AttributeError(name)
        return self._model._field(self._prefix + name)

    def replace(self, **changes: PyTree) -> Option:
        """Return a copy with options changed, for `model.replace(opt=...)`."""
        changed = self._model.tree_replace({self._prefix + k: x for k, x in changes.items()})
        return Option(changed, self._prefix)

    def tree_replace(self, params: Mapping[str, PyTree]) -> Option:
        """`replace`, with a dict."""
        return self.replace(**params)

    def tree_flatten(self) -> tuple[list[Model], str]:
        """For JAX."""
        return [self._model], self._prefix

    @classmethod
    def tree_unflatten(cls, prefix: str, values: list[Model]) -> Option:
        """For JAX."""
        return cls(values[0], prefix)


def checked(m: object) -> Model:
    """`m`, if it can be simulated."""
    if type(m) is not Model:
        raise TypeError(
            f"Expected a Model from jumpylite's mjx.put_model, got a {type(m).__module__}."
            f"{type(m).__name__}. With mjx.redirect(), make the model inside the block."
        )
    m._require_intact("It cannot be simulated.")
    if np.ndim(m._rest):
        raise ValueError("This mjx.Model is a batch of models. Use jax.vmap.")
    return m


def _on_device(value: PyTree) -> jax.Array:
    if isinstance(value, jax.Array):
        return value
    array = np.asarray(value)
    with jax.ensure_compile_time_eval():  # Code may branch on it within a trace.
        return jnp.asarray(np.array(array, float_dtype() if array.dtype.kind == "f" else None))
