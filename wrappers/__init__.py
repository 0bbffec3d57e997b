"""Wrappers for any object with brax's `reset` and `step`. They nest in almost any order."""

from jumpylite._env.restarts import reset_after
from jumpylite.wrappers._action_delay import ActionDelayWrapper
from jumpylite.wrappers._auto_reset import AutoResetWrapper
from jumpylite.wrappers._clip_action import ClipActionWrapper
from jumpylite.wrappers._domain_randomization import DomainRandomizationVmapWrapper
from jumpylite.wrappers._episode import EpisodeWrapper
from jumpylite.wrappers._eval import EvalWrapper
from jumpylite.wrappers._history import HistoryWrapper
from jumpylite.wrappers._normalize_observation import NormalizeObservationWrapper
from jumpylite.wrappers._normalize_reward import NormalizeRewardWrapper
from jumpylite.wrappers._randomize import RandomizeWrapper
from jumpylite.wrappers._rescale_action import RescaleActionWrapper
from jumpylite.wrappers._vmap import VmapWrapper
from jumpylite.wrappers._wrap import wrap

__all__ = [
    "ActionDelayWrapper",
    "AutoResetWrapper",
    "ClipActionWrapper",
    "DomainRandomizationVmapWrapper",
    "EpisodeWrapper",
    "EvalWrapper",
    "HistoryWrapper",
    "NormalizeObservationWrapper",
    "NormalizeRewardWrapper",
    "RandomizeWrapper",
    "RescaleActionWrapper",
    "VmapWrapper",
    "reset_after",
    "wrap",
]
