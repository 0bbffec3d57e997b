"""One learner, proximal policy optimization (PPO), written to be read and copied."""

# The files follow the algorithm: _settings, _agent, _collect and _learn. The loop around them is in
# _ppo, which reports through _curve and saves through _folder.

from jumpylite.training._ppo import Result, TrainingError, ppo
from jumpylite.training._settings import Settings

__all__ = ["Result", "Settings", "TrainingError", "ppo"]
