"""Wrappers for any object with brax's `reset` and `step`. They nest in any order."""

from jumpylite.wrappers._auto_reset import AutoResetWrapper
from jumpylite.wrappers._domain_randomization import DomainRandomizationVmapWrapper
from jumpylite.wrappers._episode import EpisodeWrapper
from jumpylite.wrappers._eval import EvalWrapper
from jumpylite.wrappers._randomize import RandomizeWrapper
from jumpylite.wrappers._vmap import VmapWrapper
from jumpylite.wrappers._wrap import wrap

__all__ = [
    "AutoResetWrapper",
    "DomainRandomizationVmapWrapper",
    "EpisodeWrapper",
    "EvalWrapper",
    "RandomizeWrapper",
    "VmapWrapper",
    "wrap",
]
