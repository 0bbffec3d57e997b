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

    They have the dtype of the first operand, a vector. It must treat each member of a `vmap` alone.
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
    # On the explicit axes of a mesh, the results are spread as the batch of the first operand is.
    spec = jax.P(*first.sharding.spec[: first.ndim - 1])
    like = functools.partial(first.update, sharding=first.sharding.update(spec=spec))
    return [like(shape=call.shapes[name], weak_type=False) for name in wanted]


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
    if jax.sharding.get_abstract_mesh().explicit_axes:
        operands, axes = _spread_alike(operands, axes)
    size = next(x.shape[axis] for x, axis in zip(operands, axes, strict=True) if axis is not None)

    def mapped(wanted: Names, *operands: jax.Array) -> Results:
        return jax.vmap(functools.partial(function, wanted), axes)(*operands)

    call = call.transformed(("vmap", axes, size), mapped, size)
    return _pruned.bind(*operands, call=call, wanted=wanted), [0] * len(wanted)


def _spread_alike(operands: Results, axes: Sequence[int | None]) -> tuple[Results, tuple]:
    """With their mapped axes first and on the same explicit axes of the mesh, as `vmap` demands."""
    mapped = {i: jax.numpy.moveaxis(operands[i], x, 0) for i, x in enumerate(axes) if x is not None}
    specs = {i: jax.typeof(x).sharding.spec for i, x in mapped.items()}
    spread = next((spec[0] for spec in specs.values() if spec[0]), None)
    alike = [jax.sharding.reshard(x, jax.P(spread, *specs[i][1:])) for i, x in mapped.items()]
    return _with(operands, list(mapped), alike), tuple(None if x is None else 0 for x in axes)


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
