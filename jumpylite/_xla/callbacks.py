"""Calling NumPy code from a compiled program, once for a whole batch, on any device."""

import _thread
import math
import signal
import threading
import traceback
from collections.abc import Callable, Mapping
from types import FrameType

import jax
import numpy as np
from jax.experimental.buffer_callback import buffer_callback

from jumpylite._core.leaves import settle
from jumpylite._util.types import Arrays, PyTree, Shape
from jumpylite._xla import memberwise

# NumPy arrays by name, each with one leading axis of simulations.
Batch = Mapping[str, np.ndarray]

_WORD = np.dtype(np.uint32)
_CALLBACK_FILES = {x.__code__.co_filename for x in (buffer_callback, jax.pure_callback)}


def on_host(fill: Callable[..., None], shapes: Mapping[str, Shape], *inputs: Arrays) -> Arrays:
    """Call `fill(*inputs, outputs)` once, with the axes of all enclosing vmaps merged into one.

    The outputs have the dtype of the first array among the inputs.
    """
    first = next(iter(inputs[0]))
    dtype, rank = inputs[0][first].dtype, inputs[0][first].ndim
    results = {name: jax.ShapeDtypeStruct(shape, dtype) for name, shape in shapes.items()}

    def batch_of(arrays: Batch) -> Shape:
        return tuple(shape := arrays[first].shape)[: len(shape) - rank]

    def merged(arrays: Batch, batch: Shape) -> Batch:
        sims = math.prod(batch)
        return {k: np.asarray(v).reshape(sims, *v.shape[len(batch) :]) for k, v in arrays.items()}

    @memberwise.declare
    def in_place(_: object, outputs: Batch, *inputs: Batch) -> None:
        keep_out_of_callbacks()  # A notebook puts Python's handler back before each cell.
        batch = batch_of(inputs[0])
        fill(*(merged(arrays, batch) for arrays in (*inputs, outputs)))

    def copying(*inputs: Batch) -> Batch:
        outputs = {k: np.empty(batch_of(inputs[0]) + shape, dtype) for k, shape in shapes.items()}
        in_place(None, outputs, *inputs)
        return outputs

    keep_out_of_callbacks()
    if jax.default_backend() == "cpu":
        # Experimental, but it hands us XLA's buffers: a fifth of pure_callback's time for one env.
        outputs = buffer_callback(in_place, results, vmap_method="broadcast_all")(*inputs)
        if jax.sharding.get_abstract_mesh().explicit_axes:
            # Its results are on no mesh, so a `vmap` over an explicit axis could not place them.
            outputs = jax.sharding.reshard(outputs, jax.P())
    else:
        outputs = call_back(copying, results, *inputs)
    return settle(outputs, inputs)


def call_back(function: Callable[..., PyTree], results: PyTree, *arguments: PyTree) -> PyTree:
    """`jax.pure_callback` on NumPy arrays, with the axes of all enclosing `vmap`s in front.

    It serves a program that runs on a GPU or TPU. A 64-bit number travels as two words, because
    `jax.enable_x64` holds only in the thread that entered it, and JAX would round the number to 32
    bits in the thread that calls back.
    """
    given = jax.tree.map(lambda x: x.dtype, arguments)

    def on_the_host(*words: PyTree) -> PyTree:
        found = function(*jax.tree.map(_from_words, words, given))
        return jax.tree.map(lambda x: x[..., None].view(_WORD) if _is_wide(x.dtype) else x, found)

    def to_words(x: jax.Array) -> jax.Array:
        return jax.lax.bitcast_convert_type(x, _WORD) if _is_wide(x.dtype) else x

    def restored(x: jax.Array, like: jax.ShapeDtypeStruct) -> jax.Array:
        return jax.lax.bitcast_convert_type(x, like.dtype) if _is_wide(like.dtype) else x

    shapes = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct((*x.shape, 2), _WORD) if _is_wide(x.dtype) else x, results
    )
    words = jax.tree.map(to_words, arguments)
    found = jax.pure_callback(on_the_host, shapes, *words, vmap_method="broadcast_all")
    return jax.tree.map(restored, found, results)


def _is_wide(dtype: np.dtype) -> bool:
    return dtype.itemsize == 8


def _from_words(words: jax.Array, dtype: np.dtype) -> np.ndarray:
    """A copy, which native code may read as it lies."""
    array = np.array(words, order="C")
    return array.view(dtype)[..., 0] if _is_wide(dtype) else array


def keep_out_of_callbacks() -> None:
    """Make Ctrl-C wait until a callback has returned. A handler of the user's stays.

    An exception raised in a callback would reach the user as an internal error of XLA's.
    """
    is_main = threading.current_thread() is threading.main_thread()
    if is_main and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, _interrupt)


def _interrupt(number: int, frame: FrameType | None) -> None:
    if any(x.f_code.co_filename in _CALLBACK_FILES for x, _ in traceback.walk_stack(frame)):
        threading.Timer(1e-4, _thread.interrupt_main).start()
    else:
        raise KeyboardInterrupt
