"""Keeping the time right in 32-bit, where a sum of timesteps would drift.

For most models the time is only a reading, and is set to the whole number of timesteps that it
stands for. Delays, sampling intervals and plugins act on the time to its last bit. Their states get
a further field, `remainder`, with what rounding took from the fields that hold times.
The whole number is found for the first million timesteps of an episode.
"""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

import jumpylite as jp
from jumpylite._core import Array as HostArray
from jumpylite._core import is_jax
from jumpylite._util.types import Array, ArrayLike, Arrays

REMAINDER = "remainder"
TIMED = ("time", "history")
# A time within this fraction of a whole number of timesteps has only been rounded off it.
_ROUNDING = np.float32(2.0**-21)


def remainder_shape(mj: mujoco.MjModel) -> tuple[int, int] | None:
    """Three 32-bit floats hold a 64-bit one, so each number has two more."""
    return (2, 1 + mj.nhistory) if mj.nhistory or mj.nplugin else None


def restore(fields: Mapping[str, np.ndarray], remainder: np.ndarray) -> None:
    """Add to a batch of 64-bit fields what rounding took from them."""
    for part in np.moveaxis(np.asarray(remainder), -2, 0):
        fields["time"][:] += part[..., 0]
        fields["history"][:] += part[..., 1:]


def remainder_of(fields: Mapping[str, np.ndarray], dtype: np.dtype) -> np.ndarray:
    """What rounding a batch of 64-bit fields to `dtype` takes from them."""
    return _rounded_off(np.column_stack([fields[name] for name in TIMED]), dtype)


def remainder_after(fields: Arrays, changes: Mapping[str, ArrayLike]) -> Array:
    """The remainder of a state's `fields` once `changes`, which may be in 64 bits, are made."""
    old = fields[REMAINDER]
    parts = {"time": old[..., :1], "history": old[..., 1:]}
    for name in changes.keys() & parts.keys():
        given, held = changes[name], jp.asarray(fields[name])
        new = jp.asarray(given) if is_jax(given) else np.asarray(given)
        if name == "time":
            new, held = new[..., None], held[..., None]
        if new.dtype.itemsize > old.dtype.itemsize:
            parts[name] = jp.asarray(_rounded_off(np.asarray(new), old.dtype), old.dtype)
        else:  # An entry that stays as it was keeps its digits.
            parts[name] = jp.where(jp.equal(new, held)[..., None, :], parts[name], 0)
    batch = np.broadcast_shapes(*(x.shape[:-1] for x in parts.values()))
    return jp.concatenate([jp.broadcast_to(x, (*batch, x.shape[-1])) for x in parts.values()], -1)


def _rounded_off(exact: np.ndarray, dtype: np.dtype) -> np.ndarray:
    with np.errstate(over="ignore", invalid="ignore"):
        first = np.nan_to_num(exact - exact.astype(dtype), posinf=0, neginf=0)
    return np.stack([first, first - first.astype(dtype)], axis=-2)


def on_the_tick(before: Array, after: Array, diverged: Array, timestep: float, steps: int) -> Array:
    """The 32-bit time `after` a step without drift, if that `before` it was on a timestep."""
    tick, rate = np.float32(timestep), np.float32(1 / timestep)
    if is_jax(after):
        count = jnp.round(ticks := jnp.asarray(before, np.float32) * rate)
        on_tick = (abs(ticks - count) <= _ROUNDING * abs(count)) & (diverged == 0)
        # The second term is zero, and carries the derivative.
        whole = jax.lax.stop_gradient((count + steps) * tick) + (
            after - jax.lax.stop_gradient(after)
        )
        return jnp.where(on_tick, whole, after)
    if diverged:
        return after
    whole_ticks = round(own := float(np.float32(before.item()) * rate))
    if abs(own - whole_ticks) > float(_ROUNDING) * abs(whole_ticks):
        return after
    return np.array(np.float32(whole_ticks + steps) * tick).view(HostArray)  # type: ignore[return-value]
