"""Stand-ins for `mujoco.batch.Batch` and `mujoco.rollout`, on the fast engine."""

# Those of MuJoCo's tests that need a tolerance are caller_models, expand_and_set_const, lockstep
# and named in batch_test, and infer_nbatch_*, multi_*, one_rollout*, single_step, threading*,
# py_rollout_generalized_control and warmstart in rollout_test.

from jumpylite.interop.mujoco._batch import Batch
from jumpylite.interop.mujoco._rollout import rollout
from jumpylite.interop.mujoco._runs import last_run

__all__ = ["Batch", "last_run", "rollout"]
