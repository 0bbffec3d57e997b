"""A compiled function as a node of PyTorch's autograd."""

from __future__ import annotations

import functools
from collections.abc import Callable

import jax
import numpy as np
import torch
from torch.autograd.function import FunctionCtx

from jumpylite._core import float_dtype
from jumpylite._util.types import Array, PyTree
from jumpylite.interop.torch._tensors import Tensor, apart, lent


class Program:
    """A function of pytrees of arrays, called with tensors in them."""

    def __init__(self, function: Callable[..., PyTree]) -> None:
        self.compiled = jax.jit(lambda *args: apart(function(*args)))

    def __call__(self, *args: PyTree) -> PyTree:
        leaves, structure = jax.tree.flatten(args)
        # The backward pass reads them again, and autograd notices only a change to a tensor.
        leaves = [x.copy() if isinstance(x, np.ndarray) else x for x in leaves]
        returned: list[PyTree] = []
        results = _Call.apply(self, structure, returned.append, *leaves)
        return returned[0].unflatten(results)

    @functools.cached_property
    def backward(self) -> Program:
        """From the arguments, and slopes by some leaves of the result, to those `wanted`.

        A leaf goes by its index. The others are left out, because 0 times their slope may be NaN.
        """

        def pull(args: PyTree, slopes: dict[int, Array], wanted: dict[int, None]) -> PyTree:
            leaves, structure = jax.tree.flatten(args)

            def used(some: dict[int, Array]) -> dict[int, Array]:
                given = jax.tree.unflatten(
                    structure, [some.get(i, x) for i, x in enumerate(leaves)]
                )
                results = jax.tree.leaves(self.compiled(*given))
                return {i: results[i] for i in slopes}

            return jax.vjp(used, {i: leaves[i] for i in wanted})[1](slopes)[0]

        return Program(pull)


class _Call(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: FunctionCtx,
        program: Program,
        structure: PyTree,
        note_structure: Callable[[PyTree], None],
        *leaves: PyTree,
    ) -> tuple[PyTree, ...]:
        tensors = {i: x for i, x in enumerate(leaves) if isinstance(x, torch.Tensor)}
        ctx.save_for_backward(*map(tensors.get, range(len(leaves))))
        ctx.others = {i: x for i, x in enumerate(leaves) if i not in tensors}
        ctx.program, ctx.structure = program, structure
        ctx.set_materialize_grads(False)

        wide = any(x.dtype == torch.float64 for x in tensors.values())
        with jax.enable_x64(wide or float_dtype() == np.float64):
            arrays = [lent(x) if i in tensors else x for i, x in enumerate(leaves)]
            results, returned = jax.tree.flatten(program.compiled(*structure.unflatten(arrays)))
            note_structure(returned)
            return tuple(map(_given_away, jax.block_until_ready(results)))

    @staticmethod
    def backward(ctx: FunctionCtx, *slopes: Tensor) -> tuple[Tensor, ...]:
        leaves = [ctx.others.get(i, x) for i, x in enumerate(ctx.saved_tensors)]
        given = {i: x for i, x in enumerate(slopes) if x is not None}
        wanted = {i: None for i, needed in enumerate(ctx.needs_input_grad[3:]) if needed}
        args = ctx.structure.unflatten(leaves)
        found = ctx.program.backward(args, given, wanted) if given else {}
        return None, None, None, *map(found.get, range(len(leaves)))


def _given_away(x: Array) -> Tensor:
    return x if jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key) else torch.from_dlpack(x)
