"""MJX's interface on our engines: import this in place of `mujoco.mjx`.

MJX's enums, `name2id`, `id2name`, `get_state`, `set_state`, `state_size`, `jac`, `apply_ft`,
`xfrc_accumulate` and `is_sparse` are its own, and take our values. Its other functions raise.
"""

import contextlib
import inspect
from collections.abc import Callable, Iterator
from typing import NoReturn

from jumpylite import physics
from jumpylite._util.types import PyTree
from jumpylite.interop._shared.redirection import rebound, redirected
from jumpylite.interop.mjx._data import Data
from jumpylite.interop.mjx._functions import (
    camlight,
    collision,
    com_pos,
    com_vel,
    forward,
    kinematics,
    ray,
    step,
)
from jumpylite.interop.mjx._model import Model, Option, real
from jumpylite.interop.mjx._transfer import get_data, get_data_into, make_data, put_data, put_model

__all__ = [
    "Data",
    "Model",
    "Option",
    "camlight",
    "collision",
    "com_pos",
    "com_vel",
    "forward",
    "get_data",
    "get_data_into",
    "kinematics",
    "make_data",
    "put_data",
    "put_model",
    "ray",
    "redirect",
    "step",
]

# These only read fields that we have, or know no physics.
_AS_THEY_ARE = """apply_ft get_state id2name is_sparse jac name2id set_state state_size
    tree_path_to_attr_str xfrc_accumulate""".split()  # noqa: SIM905
_REPLACED = [k for k, x in vars(real).items() if inspect.isfunction(x) and k not in _AS_THEY_ARE]


@contextlib.contextmanager
def redirect(backend: physics.Backend = "auto") -> Iterator[None]:
    """Within this block and this thread, code that imports `mujoco.mjx` runs on our engines.

    It may have been imported before, but its models must be made inside. Ours count there as
    instances of MJX's `Model` and `Data`. For `backend`, see `physics.init`.
    On a CPU, `jax.random` compiles sooner there, and gives the same numbers.
    """
    physics.engines(backend)  # Refuses an unknown name.
    ours = {name: globals().get(name) or _refusal(name) for name in _REPLACED}
    ours["put_model"] = lambda *args, **named: put_model(*args, **named, backend=backend)
    stand_ins = {(real, name): function for name, function in ours.items()}
    with rebound(list(stand_ins)), redirected(stand_ins, ("mjx", backend)):
        yield


def _refusal(name: str) -> Callable[..., NoReturn]:
    def refuse(*_: object, **__: object) -> NoReturn:
        offered = sorted({*__all__, *_AS_THEY_ARE} & vars(real).keys())
        raise NotImplementedError(
            f"jumpylite has no mjx.{name}. It has {', '.join(offered)}, and mjx.forward computes "
            "every field of Data. For anything else, use mujoco.mjx itself, outside redirect()."
        )

    return refuse


def __getattr__(name: str) -> PyTree:
    if name.startswith("__") or name not in vars(real):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _refusal(name) if name in _REPLACED else vars(real)[name]
