"""What NumPy 2.1 and 2.2 lack. On later versions these cost nothing."""

from collections.abc import Callable
from typing import Any

import numpy as np

_TAKES_ELLIPSIS = np.lib.NumpyVersion(np.__version__) >= "2.3.0"


def with_ellipsis(function: Callable[..., Any]) -> Callable[..., Any]:
    """A ufunc or its method, which takes `out=...` to return an array where a scalar would do."""
    if _TAKES_ELLIPSIS:
        return function

    def call(*args: Any, out: Any, **options: Any) -> Any:
        return np.asarray(function(*args, **options))

    return call
