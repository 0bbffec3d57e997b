"""The `options` of Gymnasium's `reset`. Of all the tasks, only Pendulum has any."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from jumpylite._checks import suggestion
from jumpylite._core import float_dtype
from jumpylite.envs.pendulum import Pendulum
from jumpylite.protocol import State, Wrapper
from jumpylite.wrappers import _inner
from jumpylite.wrappers._rebuild import with_base

# The largest starting angle and speed.
_PENDULUM = {"x_init": np.pi, "y_init": 1.0}


def start_scale(env: Any, options: Mapping[str, Any] | None, *also: str) -> np.ndarray | None:
    """What `options` multiply a pendulum's start by, or None. The caller handles `also`."""
    options = options or {}
    known = _PENDULUM if type(getattr(env, "unwrapped", env)) is Pendulum else {}
    names = [*known, *also]
    for name, value in options.items():
        if name not in names:
            raise ValueError(
                f"reset has no option {name!r}.{suggestion(str(name), names)} For this env it "
                f"takes {', '.join(names) or 'none'}. Pass task options to gymnasium.make."
            )
        bound = np.asarray(value)
        if name in known and (bound.ndim or bound.dtype.kind not in "iuf" or not 0 <= bound < 1e38):
            raise ValueError(f"{name} must be a finite number of at least 0, got {value!r}.")
    if not known.keys() & options.keys():
        return None
    return np.array([options.get(name, x) / x for name, x in known.items()], float_dtype())


def reset(env: Any, key: Any, scale: Any = None) -> Any:
    """Reset `env`, with a `scale` from `start_scale`."""
    if scale is not None:
        env = with_base(env, lambda base: _ScaledStart(base, scale))
    return _inner.reset(env, key)


class _ScaledStart(Wrapper):
    """Goes beneath the user's wrappers, so that they see the start that is used."""

    def __init__(self, env: Pendulum, scale: Any) -> None:
        super().__init__(env)
        self._scale = scale

    def reset(self, rng: Any) -> State:
        state = self.env.reset(rng)
        data = state.pipeline_state
        data = data.replace(q=data.q * self._scale[0], qd=data.qd * self._scale[1])
        return state.replace(pipeline_state=data, obs=self.env.observe(data))
