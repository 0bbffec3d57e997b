"""Making a change to an env's settings act, on what was computed or compiled from them too.

JAX tells envs apart by identity, so it would go on running the code that it compiled for the old
settings. We note which envs it has traced, and empty its caches when one of those changes.
"""

import contextlib
import contextvars
import functools
import inspect
import types
import warnings
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import Generic, Self, TypeVar

import jax

from jumpylite._core import Array as HostArray
from jumpylite._core import is_tracer
from jumpylite._env.description import holds, is_ours, layers
from jumpylite._env.references import References, jits_a_method
from jumpylite._util.types import PyTree

T = TypeVar("T")

# By identity, because an env need not be hashable.
_TRACED: weakref.WeakValueDictionary[int, object] = weakref.WeakValueDictionary()
_RUNNING: contextvars.ContextVar[tuple[int, ...]] = contextvars.ContextVar("running", default=())


def note_trace(env: PyTree, result: PyTree) -> None:
    """Remember `env` if JAX traced it to get the state `result`."""
    if is_tracer(result.reward) or is_tracer(result.done):
        _remember(env)


def note_physics(env: object, data: T) -> T:
    """Return the physics state `data`, and remember `env` if JAX traced it to get that."""
    q = data._fields["qpos"]  # type: ignore[attr-defined]
    if type(q) is not HostArray and is_tracer(q):
        _remember(env)
    return data


def _remember(env: PyTree) -> None:
    # A traced setting, as brax's randomization assigns on every call, is an input of the code.
    while env is not None and hasattr(env, "__dict__") and "_traced_settings" not in vars(env):
        if type(env).__weakrefoffset__:
            _TRACED[id(env)] = env
        env = vars(env).get("_copied_from")


class running:
    """Encloses an env's `reset` or `step`. What they assign, such as a count, is no setting."""

    def __init__(self, env: object) -> None:
        self._id = id(env)

    def __enter__(self) -> None:
        self._token = _RUNNING.set((self._id, *_RUNNING.get()))

    def __exit__(self, *_: object) -> None:
        _RUNNING.reset(self._token)


def watch_methods(cls: type, names: Iterable[str]) -> None:
    """Have those of `names` that the body of `cls` defines as methods note when JAX traces them."""
    for name in set(names) - getattr(cls, "__dataclass_fields__", {}).keys():
        method = vars(cls).get(name)
        # A function from elsewhere may be the default of an option.
        if inspect.isfunction(method) and method.__qualname__ == f"{cls.__qualname__}.{name}":
            setattr(cls, name, _Watched(method))


class _Watched:
    """A method that the user may trace by itself, as in `jax.jit(env.observe)`.

    Within `reset` and `step`, which note their own traces, it is the plain method.
    """

    def __init__(self, method: Callable[..., PyTree]) -> None:
        functools.update_wrapper(self, method)  # type: ignore[arg-type]
        self._method, self._noting = method, _noting(method)

    def __get__(self, env: object, owner: type | None = None) -> Callable[..., PyTree]:
        if env is None:
            return self._method
        return types.MethodType(self._method if id(env) in _RUNNING.get() else self._noting, env)

    def __reduce__(self) -> tuple[object, ...]:
        return _Watched, (self._method,)


def as_written(method: types.MethodType) -> object:
    """The function of a bound method, without what `watch_methods` has put around it."""
    own = getattr(type(method.__self__), getattr(method.__func__, "__name__", ""), None)
    return own if own and own is getattr(method.__func__, "__wrapped__", None) else method.__func__


def _noting(method: Callable[..., PyTree]) -> Callable[..., PyTree]:
    runs = method.__name__ in ("reset", "step")

    @functools.wraps(method)
    def noting(env: object, /, *args: object, **kwargs: object) -> PyTree:
        with running(env) if runs else contextlib.nullcontext():
            result = method(env, *args, **kwargs)
        # A whole state would take long to go through.
        seen = [getattr(result, x, None) for x in ("obs", "reward", "done")] if runs else result
        with contextlib.suppress(TypeError, ValueError):  # JAX cannot sort the keys of every dict.
            if any(map(is_tracer, jax.tree.leaves(seen))):
                _remember(env)
        return result

    return noting


def change(
    env: object, name: str, value: object, inside: Iterable[object] = (), is_model: bool = False
) -> None:
    """Prepare for `name` to become `value`. Tracing any env `inside` counts as tracing `env`.

    For `sys`, and any other attribute that `is_model`, this raises if the change could not act.
    """
    if name.startswith("_") and not is_model:
        return
    if name in (own := vars(env)) and own[name] is value:
        return
    if name in own and (is_model or name == "sys"):
        _let_go_of_model(env, own[name], value)
    own.pop("_derived", None)
    others = own.pop("_traced_settings", frozenset()) - {name}
    if traced := others | {name} if is_traced(value) else others:
        own["_traced_settings"] = traced
    existed = name in own or hasattr(type(env), name)
    if existed and any(id(x) in _TRACED and id(x) not in _RUNNING.get() for x in (env, *inside)):
        _forget_traces()
    elif name in own and name != "sys" and not is_model and id(env) not in _RUNNING.get():
        # Such a method has the env as a static argument, and what it returns shows no trace.
        is_compiled = jits_a_method(type(env)) and not is_traced((own[name], value))
        if is_compiled:
            _forget_traces()


def refuse_fixed(env: object, name: str) -> None:
    """Object to a new attribute that is named like an argument with which `env` was made."""
    if holds(env, name) or vars(env).keys().isdisjoint(("_constructed", "_created_with")):
        return
    makers = ["envs.create"] if name in getattr(env, "_created_with", ()) else []
    ours: Iterable[PyTree] = map(type, filter(is_ours, layers(env)))
    makers += [cls.__name__ for cls in ours if name in inspect.signature(cls.__init__).parameters]
    if not makers:
        return
    message = (
        f"{name} was fixed when the env was made, so assigning to it does not change the env. "
        f"Make a new one with {makers[0]}(..., {name}=...)."
    )
    if type(env).__module__.startswith("jumpylite."):
        raise AttributeError(message)
    # The user's class may have a use of its own for the name.
    cure = f"If it is {type(env).__name__}'s own attribute, set it first in that class's __init__."
    warnings.warn(f"{message} {cure}", stacklevel=4)


def _let_go_of_model(env: object, old: object, new: object) -> None:
    vars(env).pop("_derived", None)  # What was mere data beside one model may hold another.
    references = References(env, [old])
    references.refuse_code_with(old)
    forget_cached_properties(env)
    retire_aliases(env, old, new)
    # With a traced model, a copy of the env runs in its place.
    if references.jit_the_env() and not is_traced((old, new)):
        _forget_traces()


def _forget_traces() -> None:
    jax.clear_caches()
    _TRACED.clear()


def is_traced(value: object) -> bool:
    """Whether this setting or model holds a tracer, which must not outlive its trace."""
    return not isinstance(value, Mapping) and any(map(is_tracer, jax.tree.leaves(value)))


def retire_aliases(env: object, old: PyTree, new: PyTree) -> None:
    """Let an attribute that is the `old` model be read from here on, but not be simulated.

    Only its use tells a second name for `sys` from a nominal model that is kept on purpose.
    """
    if not hasattr(type(old), "_retired"):
        return
    own = vars(env)
    getattr(new, "__dict__", {}).pop("_retired", None)
    for name, x in list(own.items()):
        if x is old and x is not new and name != "sys":
            own[name] = old.replace()
            vars(own[name])["_retired"] = f"{type(env).__name__}.{name}", old
        elif type(x) is type(old) and x._retired and x._retired[1] is new:
            own[name] = new  # brax's randomization puts the model back after each call.


class same_for_any_model(functools.cached_property[T]):
    """A cached property that a change to the model leaves alone."""


def forget_cached_properties(env: object) -> None:
    """Have them computed again, because they may come from the model."""
    for name in _cached_properties(type(env)):  # type: ignore[arg-type]
        vars(env).pop(name, None)


@functools.lru_cache(64)
def _cached_properties(cls: type) -> list[str]:
    members = (member for base in cls.__mro__ for member in vars(base).items())
    cached = ((name, x) for name, x in members if isinstance(x, functools.cached_property))
    return [name for name, x in cached if not isinstance(x, same_for_any_model)]


class derived(Generic[T]):
    """A cached property that is computed again after a setting changes. It may be assigned."""

    def __init__(self, compute: Callable[[PyTree], T]) -> None:
        self._compute, self._name, self.__doc__ = compute, compute.__name__, compute.__doc__

    def __get__(self, env: PyTree, owner: type | None = None) -> T:
        if env is None:
            return self  # type: ignore[return-value]
        key = self._compute.__qualname__
        if key not in vars(env).get("_derived", ()):
            value = self._compute(env)
            # A new dict, because shallow copies share the old one.
            env.__dict__["_derived"] = {**vars(env).get("_derived", {}), key: value}
        return vars(env)["_derived"][key]


class passed_on(derived[T]):
    """A wrapper's `derived`. An env that follows its own settings is asked every time."""

    def __get__(self, env: PyTree, owner: type | None = None) -> T:
        if env is not None and isinstance(getattr(type(env.env), self._name, None), derived):
            return self._compute(env)
        return super().__get__(env, owner)


class Constructed:
    """Objects that have `_constructed` in their dict once their constructor has finished."""

    def __new__(cls, /, *args: object, **kwargs: object) -> Self:
        # Not in __init_subclass__, which runs before a class's dataclass decorator.
        note_construction(cls)  # type: ignore[arg-type]
        return super().__new__(cls)


@functools.cache
def note_construction(cls: PyTree) -> None:
    """Make `cls` act as a `Constructed`. Call it in `__new__`."""
    owner = next(base for base in cls.__mro__ if "__init__" in vars(base))
    if owner is not cls and (issubclass(owner, Constructed) or owner.__new__ is cls.__new__):
        return note_construction(owner)
    init = cls.__init__

    @functools.wraps(init)
    def __init__(self: object, /, *args: object, **kwargs: object) -> None:
        init(self, *args, **kwargs)
        if type(self).__init__ is __init__:
            vars(self)["_constructed"] = True

    cls.__init__ = __init__
