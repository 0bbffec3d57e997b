"""Actions in a range of the policy's choosing."""

import numpy as np

import jumpylite as jp
from jumpylite._env import stack
from jumpylite._util.types import Array, ArrayLike, EnvLike
from jumpylite.protocol import State, Wrapper
from jumpylite.wrappers._clip_action import checked


class RescaleActionWrapper(stack.Layer):
    """Take actions from `min_action` to `max_action`, and map them linearly to `env.action_range`.

    The bounds are numbers or arrays `(action_size,)`, and become this env's `action_range`. An
    action beyond them is not clipped: put a `ClipActionWrapper` inside or outside for that.
    """

    keeps_observations = True

    def __init__(
        self, env: EnvLike, min_action: ArrayLike = -1.0, max_action: ArrayLike = 1.0
    ) -> None:
        super().__init__(env)
        shape = (env.action_size,)
        given = [np.asarray(x, float) for x in (min_action, max_action)]
        fits = all(x.shape in ((), shape) and np.isfinite(x).all() for x in given)
        if not fits or not np.all(given[0] < given[1]):
            raise ValueError(
                f"min_action and max_action must be finite numbers, or arrays of shape {shape}, "
                f"with min_action below max_action, got {min_action} and {max_action}."
            )
        self._bounds = [np.broadcast_to(x, shape) for x in given]
        low, high = Wrapper(env).action_range
        if not (np.isfinite(low).all() and np.isfinite(high).all()):
            raise ValueError(
                f"Actions can be rescaled only to a finite action_range, got {low} to {high}. "
                "Assign one to env.action_range."
            )

    @property
    def action_range(self) -> tuple[Array, Array]:
        """`min_action` and `max_action`, each `(action_size,)`."""
        low, high = self._bounds
        return jp.asarray(low, float), jp.asarray(high, float)

    def step(self, state: State, action: Array) -> State:
        """Step with the rescaled action."""
        return stack.stepper(self.env)(state, self._rescaled(checked(self, action)))

    def _rescaled(self, action: ArrayLike) -> Array:
        (start, stop), (low, high) = self.action_range, Wrapper(self.env).action_range
        return low + (action - start) * ((high - low) / (stop - start))
