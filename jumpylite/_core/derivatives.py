"""`custom_jvp` for both backends."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

from jumpylite._core.array import as_number
from jumpylite._core.backend import jax_function
from jumpylite._core.crossing import backend_of

R = TypeVar("R")
Rule = TypeVar("Rule", bound=Callable[..., Any])

_jax_custom_jvp = jax_function("custom_jvp")


class custom_jvp(Generic[R]):
    """A function with a derivative of your own, as in `jax.custom_jvp`.

    NumPy values have no derivatives, so on them it is a plain call of `fun`. Write `fun` and its
    rule with `jp`. The result has whatever shape `fun` gives it.
    """

    def __init__(
        self,
        fun: Callable[..., R],
        nondiff_argnums: Sequence[int] = (),
        nondiff_argnames: Sequence[str] = (),
    ) -> None:
        functools.update_wrapper(self, fun, updated=())
        self.fun = fun
        self._options = {"nondiff_argnums": nondiff_argnums, "nondiff_argnames": nondiff_argnames}
        self._define: Callable[[Any], object] | None = None

    def defjvp(self, jvp: Rule, symbolic_zeros: bool = False) -> Rule:
        """Sets the rule `jvp(*nondiff, primals, tangents) -> (result, its tangent)`."""
        self._define = lambda function: function.defjvp(jvp, symbolic_zeros=symbolic_zeros)
        return jvp

    def defjvps(self, *jvps: Callable[..., Any] | None) -> None:
        """Sets a rule `jvp(tangent, result, *primals)` for each argument, or None for zero."""
        self._define = lambda function: function.defjvps(*jvps)

    def __call__(self, *args: Any, **kwargs: Any) -> R:
        if self._define is None:
            raise AttributeError(
                f"{getattr(self.fun, '__name__', self.fun)} has no derivative rule, which JAX "
                "refuses. Give it one with its defjvp or defjvps."
            )
        if backend_of(*args, *kwargs.values()) == "numpy":
            return self.fun(*args, **kwargs)
        function = _jax_custom_jvp(self.fun, **self._options)
        self._define(function)
        return function(*map(as_number, args), **kwargs)
