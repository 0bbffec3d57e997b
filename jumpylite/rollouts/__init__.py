"""Running policies in envs: rollouts, whole episodes, evaluation, debugging, storage and sweeps."""

# The names that start with an underscore serve the library's other packages, and are not public.

from jumpylite.rollouts._collection.collect import collect
from jumpylite.rollouts._collection.evaluate import Evaluation, evaluate
from jumpylite.rollouts._collection.moments import Moment, find_first, replay
from jumpylite.rollouts._collection.rollout import Trajectory, rollout
from jumpylite.rollouts._collection.trial import Trial as _Trial  # noqa: F401
from jumpylite.rollouts._policies.actor import Actor as _Actor  # noqa: F401
from jumpylite.rollouts._policies.policy import Policy
from jumpylite.rollouts._policies.policy import made_for_another as _made_for_another  # noqa: F401
from jumpylite.rollouts._policies.sampling import sample_categorical, sample_gaussian
from jumpylite.rollouts._policies.standard import (
    linear_policy,
    mlp_policy,
    random_policy,
    replay_policy,
)
from jumpylite.rollouts._policies.transforms import (
    ClipAction,
    ClipObs,
    NormalizeObs,
    RescaleAction,
    Transform,
)
from jumpylite.rollouts._storage.archive import StorageError
from jumpylite.rollouts._storage.archive import opened as _opened  # noqa: F401
from jumpylite.rollouts._storage.archive import write as _write  # noqa: F401
from jumpylite.rollouts._storage.episodes import Episode, Episodes
from jumpylite.rollouts._storage.load import is_policy_file as _is_policy_file  # noqa: F401
from jumpylite.rollouts._storage.load import load
from jumpylite.rollouts._storage.load import load_policy as _load_policy  # noqa: F401
from jumpylite.rollouts._storage.origin import task_name as _task_name  # noqa: F401
from jumpylite.rollouts._storage.shards import save_shard, wait_for_episodes
from jumpylite.rollouts._storage.views import (
    Sequences,
    last_obs,
    padded,
    sequences,
    shifted,
    transitions,
)
from jumpylite.rollouts._sweeps.digest import env_model_digest as _env_model_digest  # noqa: F401
from jumpylite.rollouts._sweeps.plan import sweep
from jumpylite.rollouts._sweeps.ranges import Range
from jumpylite.rollouts._sweeps.results import Sweep
from jumpylite.rollouts._sweeps.run import RunResult
from jumpylite.rollouts._sweeps.spreadsheet import write_csv as _write_csv  # noqa: F401
from jumpylite.rollouts._sweeps.trainer import sweep_training as _sweep_training  # noqa: F401

__all__ = [
    "ClipAction",
    "ClipObs",
    "Episode",
    "Episodes",
    "Evaluation",
    "Moment",
    "NormalizeObs",
    "Policy",
    "Range",
    "RescaleAction",
    "RunResult",
    "Sequences",
    "StorageError",
    "Sweep",
    "Trajectory",
    "Transform",
    "collect",
    "evaluate",
    "find_first",
    "last_obs",
    "linear_policy",
    "load",
    "mlp_policy",
    "padded",
    "random_policy",
    "replay",
    "replay_policy",
    "rollout",
    "sample_categorical",
    "sample_gaussian",
    "save_shard",
    "sequences",
    "shifted",
    "sweep",
    "transitions",
    "wait_for_episodes",
]
