"""Having the wrappers of brax and Playground pass `reset_to` and settings on to our envs.

They keep whatever is assigned to them, and fetch `reset_to` from the env inside, which skips their
own `reset`. Both would seem to have worked, so we extend their base classes. Around any other env
they go on as they did.

No code of ours runs between the import of such a class and an assignment to its instance, and
importing those libraries ourselves would take seconds. So we extend each class as it is imported.
"""

import importlib.abc
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import MethodType, ModuleType

from jumpylite._env import settings
from jumpylite._env.description import holds, is_known, layers
from jumpylite._env.env import Env
from jumpylite._env.poses import reset_wrapper_to
from jumpylite._env.simulated import Simulated
from jumpylite._env.wrapper import Wrapper, pass_on
from jumpylite._util.types import ArrayLike, Key, PyTree

_MODULES = "brax.envs.base", "mujoco_playground._src.wrapper"  # Each has a class `Wrapper`.


def extend_peers_wrappers() -> None:
    """Extend the classes that have been imported, and the others once they are."""
    sys.meta_path.insert(0, _Finder())
    for name in _MODULES:
        if cls := getattr(sys.modules.get(name), "Wrapper", None):
            _extend(cls)


def _extend(cls: PyTree) -> None:
    usual_set = cls.__setattr__

    def __new__(subclass: PyTree, /, *args: object, **kwargs: object) -> object:
        settings.note_construction(subclass)  # What a constructor assigns is the wrapper's own.
        return super(cls, subclass).__new__(subclass)

    def __setattr__(self: PyTree, name: str, value: object) -> None:
        is_setting = not name.startswith("_") and "_constructed" in vars(self)
        if not (is_setting and _wraps_ours(self) and _assign(self, name, value)):
            usual_set(self, name, value)

    # `inspect.signature` of a class reads this in the place of its `__init__`.
    __new__.__wrapped__ = cls.__init__  # type: ignore[attr-defined]
    cls.__new__, cls.__setattr__, cls.reset_to = staticmethod(__new__), __setattr__, _ResetTo(cls)


class _ResetTo:
    """A method that only wrappers of our envs have. It comes before a subclass's `__getattr__`."""

    def __init__(self, owner: type) -> None:
        self._owner = owner

    def __get__(self, wrapper: object, cls: type) -> object:
        later_bases: PyTree = super(self._owner, cls if wrapper is None else wrapper)
        if wrapper is None or hasattr(later_bases, "reset_to") or not _wraps_ours(wrapper):
            return later_bases.reset_to  # If there is none, Python goes on to `__getattr__`.
        return MethodType(reset_to, wrapper)


def reset_to(wrapper: PyTree, rng: Key, q: ArrayLike, qd: ArrayLike) -> PyTree:
    """The method of that name. A bound one is pickled by the name of its function."""
    return reset_wrapper_to(wrapper, rng, q, qd)


def _wraps_ours(wrapper: object) -> bool:
    return any(isinstance(layer.env, Env | Simulated) for layer in layers(wrapper))


def _assign(wrapper: PyTree, name: str, value: object) -> bool:
    """Prepare for the assignment, and return whether an env inside has taken it."""
    if pass_on(wrapper, name, value):
        return True
    # A user's subclass may count its calls in an attribute, which is no setting.
    if is_known(wrapper):
        if holds(wrapper, name):
            settings.change(wrapper, name, value, [layer.env for layer in layers(wrapper)])
        else:
            settings.refuse_fixed(Wrapper(wrapper), name)
    return False


class _Finder(importlib.abc.MetaPathFinder):
    """Leaves the search to the finders after it, and gives those two modules a `_Loader`."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _MODULES:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            if hasattr(finder, "find_spec") and (spec := finder.find_spec(name, path, target)):
                spec.loader = _Loader(spec.loader)  # type: ignore[assignment]
                return spec
        return None


class _Loader:
    """A module's own loader, which then extends the module's `Wrapper`."""

    def __init__(self, loader: PyTree) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> object:
        return getattr(object.__getattribute__(self, "_loader"), name)

    def exec_module(self, module: PyTree) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        if cls := getattr(module, "Wrapper", None):
            _extend(cls)
