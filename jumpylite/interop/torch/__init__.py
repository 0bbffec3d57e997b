"""PyTorch: a batch of envs with rsl_rl's interface, and gradients through our functions."""

import functools
from collections.abc import Callable

from jumpylite._util.checks import import_extra
from jumpylite._util.types import PyTree
from jumpylite.interop.torch._vec_env import VecEnv

__all__ = ["VecEnv", "differentiable"]


def differentiable(function: Callable[..., PyTree]) -> Callable[..., PyTree]:
    """Make a function of arrays into one of tensors, which PyTorch's autograd differentiates.

    `function` is compiled as by `jax.jit`. Its arguments and results are pytrees, so a `State` may
    come out of one call, with tensors in it, and go into the next. Only typed random keys stay
    JAX's. If any tensor is float64, the call runs in 64-bit, whatever `jax_enable_x64` says.

    The backward pass keeps only the arguments, and runs `function` again. It has derivatives of
    its own wherever the engine has second ones. For a batch, put `jax.vmap` inside `function`:
    forward mode and the transformations of `torch.func` raise an error.
    """
    import_extra("torch", "torch")
    from jumpylite.interop.torch._autograd import Program

    if not callable(function):
        raise TypeError(f"differentiable takes a function, such as env.step, got {function!r}.")
    program = Program(lambda args, kwargs: function(*args, **kwargs))

    @functools.wraps(function, updated=())
    def on_tensors(*args: PyTree, **kwargs: PyTree) -> PyTree:
        return program(args, kwargs)

    return on_tensors
