"""Which traced programs give a member of a `vmap` the same result in any company.

Only what is known to do so is listed. A callback, a `custom_vmap` rule or a primitive of the user's
is handed the whole batch, and may do anything with it.
"""

import weakref
from collections.abc import Callable
from typing import TypeVar

import jax
import numpy as np
from jax.extend.core import Jaxpr, JaxprEqn, Primitive, subjaxprs

from jumpylite._xla import noise

Operation = TypeVar("Operation", bound=Primitive | str | Callable[..., object])

# By name, because JAX exports only some of its primitives. Those that hold programs count only if
# the programs do. `custom_vjp_call` is left out because JAX cannot batch a `jvp` of it, and
# `rng_bit_generator` because under `vmap` it draws all from the first member's key.
_GROUPS = (
    # Arithmetic.
    "abs add add_any cbrt ceil clamp complex conj div floor imag integer_pow max min mul neg",
    "fma fmuladd nextafter one_minus_square polynomial",
    "pow real reduce_precision rem round rsqrt sign sqrt square sub",
    "acos acosh asin asinh atan atan2 atanh cos cosh sin sinh tan tanh",
    "acospi asinpi atan2pi atanpi cospi sinpi tanpi",
    "exp exp2 exp2m1 expm1 log log1p log2 log2p1 logistic erf erf_inv erfc zeta",
    "bessel_i0e bessel_i1e digamma igamma igammac lgamma polygamma regularized_incomplete_beta",
    # Logic and bits.
    "and eq eq_to ge gt is_finite le le_to lt lt_to ne not or select_n xor",
    "clz population_count shift_left shift_right_arithmetic shift_right_logical",
    # Shapes, types and indices.
    "bitcast_convert_type broadcast_in_dim concatenate convert_element_type copy device_put iota",
    "name optimization_barrier pad pvary reshape rev slice split squeeze stack stop_gradient tile",
    "empty transpose unstack dynamic_slice dynamic_update_slice gather",
    "scatter scatter-add scatter-max scatter-min scatter-mul scatter-sub",
    # Along the axes of one member.
    "argmax argmin cumlogsumexp cummax cummin cumprod cumsum sort top_k",
    "reduce reduce_and reduce_max reduce_min reduce_or reduce_prod reduce_sum reduce_xor",
    "reduce_window reduce_window_max reduce_window_min reduce_window_sum",
    "conv_general_dilated dot_general fft",
    "cholesky eigh geqrf householder_product lu lu_pivots_to_permutation qr svd triangular_solve",
    # Random numbers, from the keys in `_KEYS`.
    "random_bits random_clone random_fold_in random_gamma random_seed random_split random_unwrap",
    "random_wrap threefry2x32",
    # Control flow.
    "closed_call cond custom_jvp_call custom_linear_solve eval_jaxpr jit platform_index remat2",
    "scan while",
)
_PRIMITIVES = frozenset(name for group in _GROUPS for name in group.split())
# Newer JAX traces these functions of `jax.numpy` as objects of such classes, inside one primitive.
_FUNCTIONS = frozenset({"Einsum", "Frexp", "Ldexp", "Nonzero", "SearchSorted"})
# What other generators, such as 'rbg', draw for a key can depend on the rest of the batch.
_KEYS = (jax.random.key_dtype("threefry2x32"), jax.random.key_dtype(noise._WRITTEN_OUT))

_declared: weakref.WeakSet[object] = weakref.WeakSet()
_declared_targets: set[str] = set()


def declare(operation: Operation) -> Operation:
    """Promise this of a primitive, the name of an FFI target or a `buffer_callback`'s function."""
    if isinstance(operation, str):
        _declared_targets.add(operation)
    else:
        _declared.add(operation)
    return operation


def is_memberwise(jaxpr: Jaxpr) -> bool:
    """Whether a member gets the same from `jaxpr` in any part of the batch as in all of it."""
    seen, waiting = {jaxpr}, [jaxpr]
    while waiting:
        program = waiting.pop()
        # An effect, such as a print or a sum over the batch, would miss the members left out.
        if program.effects or not all(map(_is_known, program.eqns)):
            return False
        waiting.extend(inner := set(subjaxprs(program)) - seen)
        seen |= inner
    return True


def _is_known(equation: JaxprEqn) -> bool:
    primitive = equation.primitive
    if primitive.name == "ffi_call":
        return equation.params["target_name"] in _declared_targets
    if primitive.name == "buffer_callback":
        return equation.params["callback"] in _declared
    if primitive.name == "call_hi_primitive":
        classes = [type(x) for x in equation.params.values()]
        return any(x.__module__.startswith("jax.") and x.__name__ in _FUNCTIONS for x in classes)
    dtypes = {getattr(x.aval, "dtype", np.dtype(bool)) for x in equation.invars}
    keys = [x for x in dtypes if jax.dtypes.issubdtype(x, jax.dtypes.prng_key)]
    listed = primitive.name in _PRIMITIVES or primitive in _declared
    return listed and all(x in _KEYS for x in keys)
