"""Gymnasium's API for our tasks, and for any env with brax's `reset` and `step`.

Importing this module registers each env in `envs.names()` as `jumpylite/NAME-v0`:

    gymnasium.make("jumpylite.interop.gymnasium:jumpylite/hopper-v0")
"""

import gymnasium

from jumpylite import envs
from jumpylite.interop.gymnasium._env import GymEnv
from jumpylite.interop.gymnasium._vector import GymVectorEnv

__all__ = ["GymEnv", "GymVectorEnv"]

for _name in envs.names():
    _cls = envs._lookup(_name)[1]
    _namesake = gymnasium.registry.get(f"{getattr(_cls, '__name__', _name)}-v5")
    gymnasium.register(
        f"jumpylite/{_name}-v0",
        entry_point=f"{__name__}:GymEnv",
        vector_entry_point=f"{__name__}:GymVectorEnv",
        max_episode_steps=getattr(_cls, "default_episode_length", 1000),
        reward_threshold=_namesake.reward_threshold if _namesake else None,
        kwargs={"env": _name},
    )
