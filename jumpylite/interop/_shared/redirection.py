"""Taking over other code's calls of a module's functions, in one thread and for a while.

Python lets a module's class decide what a name such as `mjx.step` gives. Outside `redirected`, it
gives what it always did.
"""

import collections
import contextlib
import contextvars
import functools
import importlib
import sys
import threading
import types
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping

import jax

from jumpylite._util.types import PyTree
from jumpylite._xla import noise

Place = tuple[types.ModuleType, str]
StandIns = Mapping[Place, Callable[..., PyTree]]

_stand_ins: contextvars.ContextVar[StandIns] = contextvars.ContextVar("stand_ins")
# The code may jit a function of its own. Its trace must not serve another physics, or MJX.
_answering = jax.make_user_context()
_lock = threading.Lock()
_rebinding: list[Collection[Place]] = []  # An entry for each open block, in any thread.
_open = collections.Counter[types.ModuleType]()  # The blocks, in any thread, that redirect each.


@contextlib.contextmanager
def redirected(stand_ins: StandIns, kind: Hashable) -> Iterator[None]:
    """Send this thread's calls to `stand_ins`. Those of equal `kind` must trace alike.

    `jax.random` gets versions that give the same numbers, and compile in less time.
    """
    stand_ins = {**{(jax.random, name): x for name, x in noise.STAND_INS.items()}, **stand_ins}
    modules = {module for module, _ in stand_ins}
    _count(modules, 1)
    token = _stand_ins.set(stand_ins)
    try:
        with _answering(kind):
            yield
    finally:
        _stand_ins.reset(token)
        _count(modules, -1)


def _count(modules: Collection[types.ModuleType], change: int) -> None:
    with _lock:
        for module in modules:
            _open[module] += change
            module.__class__ = _Module if _open[module] else types.ModuleType


def is_redirected() -> bool:
    """Whether this thread is within `redirected`."""
    return bool(_stand_ins.get(None))


def undisturbed(function: Callable[..., PyTree], *args: object, **named: object) -> PyTree:
    """Call a function of ours, which may need the real ones."""
    token = _stand_ins.set({})
    try:
        return function(*args, **named)
    finally:
        _stand_ins.reset(token)


@contextlib.contextmanager
def rebound(places: Collection[Place]) -> Iterator[None]:
    """Let `redirected` reach the modules that have imported these functions by name."""
    with _lock:
        _rebinding.append(places)
        _swap({_real(place): _switch(place) for place in places})
    try:
        yield
    finally:
        with _lock:
            _rebinding.remove(places)
            _swap({_switch(x): _real(x) for x in set(places).difference(*_rebinding)})


def _real(place: Place) -> Callable[..., PyTree]:
    return vars(place[0])[place[1]]


@functools.cache
def _switch(place: Place) -> Callable[..., PyTree]:
    """What the code gets. It may keep this, and so it chooses on each call."""

    @functools.wraps(_real(place))
    def switch(*args: object, **named: object) -> PyTree:
        return (_stand_ins.get({}).get(place) or _real(place))(*args, **named)

    return switch


def _swap(functions: Mapping[Callable[..., PyTree], Callable[..., PyTree]]) -> None:
    for name, module in list(sys.modules.items()):
        is_ours_or_mjxs = f"{name}.".startswith(("jumpylite.", "mujoco.mjx."))
        if issubclass(type(module), types.ModuleType) and not is_ours_or_mjxs:
            names = object.__getattribute__(module, "__dict__")  # A lazy module stays unloaded.
            for key, value in list(names.items()):
                if type(value) is types.FunctionType and value in functions:
                    names[key] = functions[value]


class _Module(types.ModuleType):
    def __getattribute__(self, name: str) -> object:
        if (self, name) in _stand_ins.get(()):
            return _switch((self, name))
        return super().__getattribute__(name)

    def __reduce__(self) -> tuple[object, ...]:
        # cloudpickle stores a module by its name only if its class is the usual one.
        return importlib.import_module, (self.__name__,)
