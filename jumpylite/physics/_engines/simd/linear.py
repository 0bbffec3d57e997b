"""A step's derivative as a linear operation of JAX's, whose transpose is the other mode's kernel.

Neither kernel is compiled before a program that calls it is. So `jax.grad`, which writes down the
forward mode only to transpose it, never pays for that one.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Sequence

import jax
import jax.extend
from jax.interpreters import ad, batching, mlir

from jumpylite._core.leaves import settle
from jumpylite._util.types import Arrays
from jumpylite.physics._engines.derivatives import refuse_second_order
from jumpylite.physics._engines.simd import xla
from jumpylite.physics._engines.simd.kernel import Kernel, Mode, change_of
from jumpylite.physics._model.plan import Plan

Kernels = Callable[[Plan, Mode], Kernel]


@dataclasses.dataclass(frozen=True, eq=False)
class _Map:
    """From changes in the fields `read` to those in the fields `written`, whose sizes it has.

    Its operands are the `inputs` of the step and then the changes, each `(*batch, size)`. It is
    callable so that JAX's caches hold it weakly, and let its model go.
    """

    kernels: Kernels
    plan: Plan
    mode: Mode
    inputs: tuple[str, ...]
    read: tuple[str, ...]
    written: dict[str, int]

    def __call__(self, *operands: jax.Array) -> Sequence[jax.Array]:
        names, batch = (*self.inputs, *map(change_of, self.read)), operands[0].shape[:-1]
        shapes = {change_of(name): (*batch, size) for name, size in self.written.items()}
        given = dict(zip(names, operands, strict=True))
        kernel = self.kernels(self.plan, self.mode)
        found = xla.call(kernel, self.plan, given, {**shapes, "diverged": batch}, {})
        return [found[name] for name in shapes]


def changes(kernels: Kernels, plan: Plan, inputs: Arrays, directions: Arrays) -> Arrays:
    """The tangents of the fields of `plan`, given those of some of its inputs."""
    sizes = {name: math.prod(shape) for name, shape in plan.shapes.items()}
    linear = _Map(kernels, plan, "forward", tuple(inputs), tuple(directions), sizes)
    operands = [x.ravel() for x in (*inputs.values(), *directions.values())]
    found = _linear.bind(*settle(operands, operands[: len(inputs)]), linear=linear)
    return {name: x.reshape(plan.shapes[name]) for name, x in zip(sizes, found, strict=True)}


def _shapes(*operands: jax.core.ShapedArray, linear: _Map) -> list[jax.core.ShapedArray]:
    like = operands[0]
    return [like.update(shape=(*like.shape[:-1], size)) for size in linear.written.values()]


def _batched(operands: Sequence[jax.Array], axes: Sequence[int | None], linear: _Map) -> tuple:
    leading = jax.vmap(lambda *x: x, tuple(axes))(*operands)  # Broadcasts what has no axis.
    return _linear.bind(*leading, linear=linear), [0] * len(linear.written)


def _jvp(operands: Sequence[jax.Array], tangents: Sequence[jax.Array], linear: _Map) -> tuple:
    count = len(linear.inputs)
    if any(type(x) is not ad.Zero for x in tangents[:count]):
        refuse_second_order()
    moved = *operands[:count], *map(ad.instantiate_zeros, tangents[count:])
    return _linear.bind(*operands, linear=linear), _linear.bind(*moved, linear=linear)


def _transposed(cotangents: Sequence[jax.Array], *operands: jax.Array, linear: _Map) -> list:
    count = len(linear.inputs)
    given = {
        k: x for k, x in zip(linear.written, cotangents, strict=True) if type(x) is not ad.Zero
    }
    wanted = {
        name: x.aval.shape[-1]
        for name, x in zip(linear.read, operands[count:], strict=True)
        if ad.is_undefined_primal(x)
    }
    mode: Mode = "reverse" if linear.mode == "forward" else "forward"
    back = dataclasses.replace(linear, mode=mode, read=tuple(given), written=wanted)
    found = _linear.bind(*operands[:count], *given.values(), linear=back) if given else ()
    return [None] * count + list(map(dict(zip(wanted, found, strict=False)).get, linear.read))


def _applied(*operands: jax.Array, linear: _Map) -> Sequence[jax.Array]:
    return linear(*operands)


_linear = jax.extend.core.Primitive("step_derivative")
_linear.multiple_results = True
_linear.def_impl(_applied)
_linear.def_abstract_eval(_shapes)
mlir.register_lowering(_linear, mlir.lower_fun(_applied, multiple_results=True))
batching.primitive_batchers[_linear] = _batched
ad.primitive_jvps[_linear] = _jvp
ad.primitive_transposes[_linear] = _transposed
