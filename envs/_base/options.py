"""A task's options: the fields of its dataclass, whose defaults a subclass may change."""

import functools
import inspect
from typing import Any

import numpy as np

from jumpylite._env.settings import is_traced

# For each annotation: the shape and the kinds of dtype it takes, and how to say so.
_KINDS = {
    "bool": ((), "biu", "True or False"),
    "float": ((), "iuf", "a number"),
    "tuple[float, float]": ((2,), "iuf", "a pair of numbers (low, high)"),
}


def check_option(task: Any, name: str, value: object) -> None:
    """Raise if `name` is an option of `task`, and would misread `value` or fail when stepping."""
    if (field := task.__dataclass_fields__.get(name)) is None:
        return
    kind = inspect.formatannotation(field.type).strip("'")
    if kind not in _KINDS or value is field.default or is_traced(value):
        return
    shape, kinds, wanted = _KINDS[kind]
    array = np.asarray(value)
    if array.shape != shape or array.dtype.kind not in kinds or np.isnan(array).any():
        raise ValueError(f"The option {name} must be {wanted}, got {value!r}.")


@functools.cache
def default_to_class_attributes(cls: Any) -> None:
    """Make the constructor of the dataclass `cls` read its defaults from the class being built.

    A dataclass fixes them when it is defined, and would overwrite what a subclass has set.
    """
    init, signature = cls.__init__, inspect.signature(cls.__init__)

    @functools.wraps(init)
    def __init__(self: object, *args: object, **options: object) -> None:
        given = signature.bind_partial(self, *args).arguments.keys() | options.keys()
        for name in (signature.parameters.keys() & cls.__dataclass_fields__.keys()) - given:
            # A field whose default comes from a factory has an annotation but no attribute.
            nearest = next(
                vars(base)
                for base in type(self).__mro__
                if name in vars(base) or name in inspect.get_annotations(base)
            )
            if name in nearest and not inspect.isdatadescriptor(nearest[name]):
                options[name] = nearest[name]
        init(self, *args, **options)

    cls.__init__ = __init__
