"""Taking over an env's calls of MJX, in the thread that runs the env and while it runs.

Playground's envs reach their physics as `mjx.forward`, `mjx_env.step` and the like. Python lets a
module's class decide what such a name gives. Outside `redirected`, it gives what it always did.
"""

import contextlib
import contextvars
import functools
import importlib
import types
from collections.abc import Callable, Iterator, Mapping

import jax
from mujoco import mjx
from mujoco_playground._src import mjx_env

from jumpylite._util.types import Array
from jumpylite._xla import noise
from jumpylite.interop._shared.adapted_data import survey_token
from jumpylite.interop.playground._simulation import Data, Simulation

_StandIns = Mapping[tuple[types.ModuleType, str], Callable[..., Data | Array]]
_stand_ins: contextvars.ContextVar[_StandIns] = contextvars.ContextVar("stand_ins")
# An env may jit a function of its own. Its trace must not serve another physics, or MJX.
_answering = jax.make_user_context()


@contextlib.contextmanager
def redirected(physics: Simulation) -> Iterator[None]:
    """Send this thread's calls of MJX to `physics`."""

    def step(m: mjx.Model, d: Data) -> Data:
        return physics.step(m, d, d.ctrl, 1)

    def steps(m: mjx.Model, data: Data, action: Array, n_substeps: int = 1) -> Data:
        return physics.step(m, data, action, int(n_substeps)) if n_substeps else data

    ours: dict[tuple[types.ModuleType, str], Callable[..., Data]] = {
        (mjx, "make_data"): physics.make_data,
        (mjx, "forward"): lambda m, d: physics.forward(m, d),
        (mjx, "step"): step,
        (mjx_env, "step"): steps,  # Its own loop over `mjx.step` would be slower.
    }

    def call(module: types.ModuleType, name: str, *args: object, **named: object) -> Data:
        model, *rest = args or [named.pop("model" if module is mjx_env else "m")]
        function = ours[module, name] if physics.simulates(model) else vars(module)[name]
        return function(model, *rest, **named)

    random = {(jax.random, name): function for name, function in noise.STAND_INS.items()}
    token = _stand_ins.set({**random, **{key: functools.partial(call, *key) for key in ours}})
    try:
        with _answering((physics.kind, survey_token())):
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
