"""Checks of arguments and of the machine that several layers share."""

import difflib
import functools
import importlib
import math
import numbers
import os
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType
from typing import Any

import jax
import numpy as np

from jumpylite._util.files import MODEL_SUFFIXES
from jumpylite._util.types import PyTree

# The usual limit on the size of what one call returns.
MAX_BYTES = 4 * 2**30


def positive_int(name: str, value: Any) -> int:
    """Return `value` as an int, or raise if it is not a whole number of at least 1."""
    whole = isinstance(value, numbers.Real) and value % 1 == 0 and not isinstance(value, bool)
    if not whole or value < 1:
        raise ValueError(f"{name} must be a whole number of at least 1, got {value!r}.")
    return int(value)


def flag(name: str, value: Any) -> bool:
    """Return `value` as a bool, or raise for one such as the text `'false'`, which is true."""
    if value is not None and (np.ndim(value) or np.asarray(value).dtype.kind not in "biuf"):
        raise ValueError(f"{name} must be True or False, got {value!r}.")
    return bool(value)


def one_of(name: str, value: object, valid: tuple[object, ...]) -> None:
    """Raise unless `value` is among the `valid` ones."""
    if value not in valid:
        raise ValueError(f"{name} must be one of {valid}, got {value!r}.")


def check_is_env(env: object) -> None:
    """Raise unless `env` is an env, as its name and its class are not."""
    if isinstance(env, type) or not (hasattr(env, "reset") and hasattr(env, "step")):
        maker = f"{env.__name__}()" if isinstance(env, type) else "envs.create(name)"
        raise TypeError(
            f"Expected an env, with reset and step, got {env!r}. Make one with {maker}."
        )


def raw_key_shape() -> tuple[int, ...]:
    """Return the shape of one raw key, which is `(2,)` unless `jax_default_prng_impl` is set."""
    return _raw_key_shape(jax.default_prng_impl.value)


@functools.cache
def _raw_key_shape(impl: str) -> tuple[int, ...]:
    if impl == "threefry2x32":
        return (2,)
    return jax.eval_shape(lambda: jax.random.PRNGKey(0, impl=impl)).shape


def key_batch_shape(key: object) -> tuple[int, ...]:
    """Return the batch shape of raw keys `(..., 2)` or typed keys `(...)`; raise for others."""
    dtype, shape = getattr(key, "dtype", None), getattr(key, "shape", ())
    if dtype == np.uint32 and shape[-1:] == raw_key_shape():
        return shape[:-1]
    if dtype is not None and jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key):
        return shape
    got = repr(key) if dtype is None else f"an array of shape {shape} and dtype {dtype}"
    raise ValueError(
        f"Expected a random key, which is uint32 of shape {raw_key_shape()} or a typed JAX key, "
        f"got {got}. Make one with jp.random.PRNGKey(seed) for NumPy, or jax.random.PRNGKey(seed) "
        "for JAX."
    )


def suggestion(name: str, valid: Iterable[str]) -> str:
    """Return " Did you mean 'x'?" for the nearest valid name, or '' if none is near."""
    nearest = difflib.get_close_matches(name, list(valid), n=1, cutoff=0.5)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""


def models_in(folder: str | os.PathLike[str]) -> str:
    """Return " Name one of its model files: ..." for a folder that has some, or else ''."""
    found = sorted(x for end in MODEL_SUFFIXES for x in Path(folder).glob(f"*{end}"))
    return f" Name one of its model files: {', '.join(map(str, found))}." if found else ""


def import_extra(module: str, extra: str) -> ModuleType:
    """Import a module that comes with an extra, or raise with the command that installs it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"This needs {error.name}, which is not installed. {_how_to_install(extra)}",
            name=error.name,
        ) from error


def _how_to_install(extra: str) -> str:
    # Never as jumpylite[extra], which the wrong pip would look for on PyPI, where it is not ours.
    from importlib import metadata  # It is slow to import.

    in_checkout = f'jumpylite\'s checkout, run pip install ".[{extra}]".'
    try:
        rows = [x.partition(";") for x in metadata.requires("jumpylite") or ()]
    except metadata.PackageNotFoundError:
        rows = []
    wanted = [f'"{name.strip()}"' for name, _, when in rows if f'extra == "{extra}"' in when]
    if not wanted:
        return f"In {in_checkout}"
    return f"Run pip install {' '.join(wanted)}, or in {in_checkout}"


def check_video_path(path: Path) -> None:
    """Raise unless a film can be written to `path`."""
    if path.suffix.lower() not in (".mp4", ".gif"):
        raise ValueError(f"A film's name must end in .mp4 or .gif, got {path.name!r}.")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"There is no folder {path.parent} to write {path.name} in.")
    import_extra("av", "render")


def usable_cores() -> int:
    """Return how many cores this process may run on, which can be fewer than the machine has."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def size_of(tree: PyTree, skip: int = 0) -> int:
    """The bytes in a pytree of arrays or of their shapes, without each one's first `skip` axes."""
    return sum(math.prod(x.shape[skip:]) * x.dtype.itemsize for x in jax.tree.leaves(tree))


def in_units(size: float) -> str:
    """A number of bytes, such as `1.5 GiB`."""
    power = min((max(int(size), 1).bit_length() - 1) // 10, 4)
    return f"{size / 1024**power:,.{min(power, 1)}f} {('B', 'KiB', 'MiB', 'GiB', 'TiB')[power]}"


def check_size(request: str, size: int, max_bytes: float, cure: str) -> None:
    """Raise if `request`, a phrase such as "100 steps need", is for more than `max_bytes`."""
    if not isinstance(max_bytes, numbers.Real) or not float(max_bytes) > 0:
        raise ValueError(f"max_bytes must be a positive number or math.inf, got {max_bytes!r}.")
    if size > float(max_bytes):
        raise ValueError(
            f"{request} {in_units(size)}, over the limit of {in_units(float(max_bytes))}. "
            f"{cure}, or raise max_bytes."
        )
