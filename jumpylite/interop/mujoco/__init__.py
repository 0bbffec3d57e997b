"""Stand-ins for `mujoco.batch.Batch` and `mujoco.rollout`, on the fast engine."""

from jumpylite.interop.mujoco._batch import Batch
from jumpylite.interop.mujoco._rollout import rollout
from jumpylite.interop.mujoco._runs import last_run

__all__ = ["Batch", "last_run", "rollout"]
