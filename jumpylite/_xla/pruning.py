"""An operation that learns which of its results a program uses, before it computes any.

JAX drops unused results as it compiles, but a custom call is all or nothing. So the function is
not traced until JAX has done that, and transformations wrap it without calling it.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence

import jax
from jax.extend.core import JaxprEqn, Primitive
from jax.interpreters import ad, batching, mlir, partial_eval

from jumpylite._core.leaves import settle
from jumpylite._util.types import Array, Arrays, Shape
from jumpylite._xla import memberwise

Names = tuple[str, ...]
Results = Sequence[jax.Array]


class Pruned:
    """`function(wanted, *operands)` lists the results that are `wanted`, of those in `shapes`.

    They have the dtype of the first operand. It must treat each member of a `vmap` alone.
    """

    def __init__(self, function: Callable[..., Results], shapes: Mapping[str, Shape]) -> None:
        self.function, self.shapes = function, shapes
        self.compiled = jax.jit(function, static_argnums=0)
        self._transformed: dict[Hashable, Pruned] = {}

    def __call__(self, *operands: Array) -> Arrays:
        if not jax.sharding.get_abstract_mesh().empty:
            operands = settle(operands, operands)
        results = _pruned.bind(*operands, call=self, wanted=tuple(self.shapes))
        return dict(zip(self.shapes, results, strict=True))

    def transformed(self, key: Hashable, function: Callable[..., Results], *batch: int) -> Pruned:
        """One object for each `key`, so that an eager loop compiles once."""
        if key not in self._transformed:
            shapes = {name: (*batch, *shape) for name, shape in self.shapes.items()}
            self._transformed[key] = Pruned(function, shapes)
        return self._transformed[key]


def _shapes(first: jax.core.ShapedArray, *_: object, call: Pruned, wanted: Names) -> list:
    return [first.update(shape=call.shapes[name], weak_type=False) for name in wanted]


def _without_unused(used: list[bool], *others: JaxprEqn) -> tuple[list[bool], JaxprEqn | None]:
    equation = others[-1]  # JAX 0.12 passes another argument before it.
    if not any(used):
        return [False] * len(equation.invars), None
    wanted, results = (
        [x for x, is_used in zip(each, used, strict=True) if is_used]
        for each in (equation.params["wanted"], equation.outvars)
    )
    params = {**equation.params, "wanted": tuple(wanted)}
    return [True] * len(equation.invars), equation.replace(outvars=results, params=params)


def _batched(operands: Results, axes: Sequence[int | None], call: Pruned, wanted: Names) -> tuple:
    axes, function = tuple(axes), call.function
    size = next(x.shape[axis] for x, axis in zip(operands, axes, strict=True) if axis is not None)

    def mapped(wanted: Names, *operands: jax.Array) -> Results:
        return jax.vmap(functools.partial(function, wanted), axes)(*operands)

    call = call.transformed(("vmap", axes, size), mapped, size)
    return _pruned.bind(*operands, call=call, wanted=wanted), [0] * len(wanted)


def _with(operands: Results, places: Sequence[int], values: Results) -> Results:
    given = dict(zip(places, values, strict=True))
    return [given.get(place, x) for place, x in enumerate(operands)]


def _jvp(operands: Results, tangents: Results, call: Pruned, wanted: Names) -> tuple:
    moved = tuple(place for place, x in enumerate(tangents) if type(x) is not ad.Zero)
    function, count = call.function, len(operands)

    def changes(wanted: Names, *both: jax.Array) -> Results:
        def results(*values: jax.Array) -> Results:
            return function(wanted, *_with(both[:count], moved, values))

        return jax.jvp(results, tuple(both[place] for place in moved), both[count:])[1]

    both, linear = [*operands, *(tangents[i] for i in moved)], call.transformed(moved, changes)
    return (
        _pruned.bind(*operands, call=call, wanted=wanted),
        _pruned.bind(*both, call=linear, wanted=wanted),
    )


def _transposed(cotangents: Results, *operands: jax.Array, call: Pruned, wanted: Names) -> Results:
    given = {k: x for k, x in zip(wanted, cotangents, strict=True) if type(x) is not ad.Zero}
    places = [place for place, x in enumerate(operands) if ad.is_undefined_primal(x)]
    nothing: list = [None] * len(operands)
    if not given:
        return nothing

    def linear(*values: jax.Array) -> Results:
        return call.compiled(tuple(given), *_with(operands, places, values))

    back = jax.linear_transpose(linear, *(operands[place].aval for place in places))
    return _with(nothing, places, back(list(given.values())))


def _applied(*operands: jax.Array, call: Pruned, wanted: Names) -> Results:
    return call.compiled(wanted, *operands)


_pruned = memberwise.declare(Primitive("pruned_call"))
_pruned.multiple_results = True
_pruned.def_impl(_applied)
_pruned.def_abstract_eval(_shapes)
mlir.register_lowering(_pruned, mlir.lower_fun(_applied, multiple_results=True))
partial_eval.dce_rules[_pruned] = _without_unused
batching.primitive_batchers[_pruned] = _batched
ad.primitive_jvps[_pruned] = _jvp
ad.primitive_transposes[_pruned] = _transposed
