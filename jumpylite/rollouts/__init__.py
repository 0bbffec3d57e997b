"""Running policies in envs: rollouts, whole episodes, evaluation, storage and sweeps."""

from jumpylite.rollouts._episodes import Episode, Episodes
from jumpylite.rollouts._policies import linear_policy, mlp_policy, random_policy, replay_policy
from jumpylite.rollouts._policy import Policy
from jumpylite.rollouts._rollout import Trajectory, rollout
from jumpylite.rollouts._sampling import sample_categorical, sample_gaussian
from jumpylite.rollouts._transforms import (
    ClipAction,
    ClipObs,
    NormalizeObs,
    RescaleAction,
    Transform,
)

__all__ = [
    "ClipAction",
    "ClipObs",
    "Episode",
    "Episodes",
    "NormalizeObs",
    "Policy",
    "RescaleAction",
    "Trajectory",
    "Transform",
    "linear_policy",
    "mlp_policy",
    "random_policy",
    "replay_policy",
    "rollout",
    "sample_categorical",
    "sample_gaussian",
]
