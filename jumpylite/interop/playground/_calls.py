"""Taking over an env's calls of MJX, in the thread that runs the env and while it runs.

Playground's envs reach their physics as `mjx.forward`, `mjx_env.step` and the like. Python lets a
module's class decide what such a name gives. Outside `redirected`, it gives what it always did.
"""

import abc
import contextlib
import contextvars
import functools
import importlib
import types
from collections.abc import Callable, Hashable, Iterator, Mapping

import jax
import mujoco
from mujoco import mjx
from mujoco_playground._src import mjx_env

from jumpylite._util.types import Array
from jumpylite.interop.playground._data import Data
from jumpylite.interop.playground._model import outline
from jumpylite.interop.playground._random import quick_functions

_StandIns = Mapping[tuple[types.ModuleType, str], Callable[..., Data | Array]]
_stand_ins: contextvars.ContextVar[_StandIns] = contextvars.ContextVar("stand_ins")
# An env may jit a function of its own. Its trace must not serve another physics, or MJX.
_answering = jax.make_user_context()


class Physics(abc.ABC):
    """What answers in MJX's place for the model `mj`, and for changed copies of it.

    Attributes:
        kind: equal for any two that give a function the same trace.
    """

    kind: Hashable

    def __init__(self, mj: mujoco.MjModel) -> None:
        self._outline = outline(mj)

    def simulates(self, model: mujoco.MjModel | mjx.Model) -> bool:
        """False for a second model, such as one that an env plans with. That stays on MJX."""
        return outline(model) == self._outline

    @abc.abstractmethod
    def make_data(self, model: mujoco.MjModel | mjx.Model) -> Data:
        """The model's default inputs. As in MJX, the derived fields are zero."""

    @abc.abstractmethod
    def forward(self, model: mjx.Model, data: Data | mjx.Data) -> Data:
        """`data` with its derived fields computed."""

    @abc.abstractmethod
    def step(self, model: mjx.Model, data: Data | mjx.Data, action: Array, count: int) -> Data:
        """`data` after `count` timesteps under the controls `action`."""


@contextlib.contextmanager
def redirected(physics: Physics) -> Iterator[None]:
    """Send this thread's calls of MJX to `physics`."""

    def make_data(m: mujoco.MjModel | mjx.Model, *args: object, **sizes: object) -> Data:
        return physics.make_data(m)

    def step(m: mjx.Model, d: Data) -> Data:
        return physics.step(m, d, d.ctrl, 1)

    def steps(m: mjx.Model, data: Data, action: Array, n_substeps: int = 1) -> Data:
        return physics.step(m, data, action, int(n_substeps)) if n_substeps else data

    ours: dict[tuple[types.ModuleType, str], Callable[..., Data]] = {
        (mjx, "make_data"): make_data,
        (mjx, "forward"): lambda m, d: physics.forward(m, d),
        (mjx, "step"): step,
        (mjx_env, "step"): steps,  # Its own loop over `mjx.step` would be slower.
    }

    def call(module: types.ModuleType, name: str, *args: object, **named: object) -> Data:
        model, *rest = args or [named.pop("model" if module is mjx_env else "m")]
        function = ours[module, name] if physics.simulates(model) else vars(module)[name]
        return function(model, *rest, **named)

    random = {(jax.random, name): function for name, function in quick_functions().items()}
    token = _stand_ins.set({**random, **{key: functools.partial(call, *key) for key in ours}})
    try:
        with _answering(physics.kind):
            yield
    finally:
        _stand_ins.reset(token)


class _Module(types.ModuleType):
    def __getattribute__(self, name: str) -> object:
        return _stand_ins.get({}).get((self, name)) or super().__getattribute__(name)

    def __reduce__(self) -> tuple[object, ...]:
        # cloudpickle stores a module by its name only if its class is the usual one.
        return importlib.import_module, (self.__name__,)


mjx.__class__ = mjx_env.__class__ = jax.random.__class__ = _Module
