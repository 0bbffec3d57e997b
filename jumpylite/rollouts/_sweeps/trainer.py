"""What stands in for the policy of a sweep whose runs each train their own."""

import dataclasses
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jumpylite as jp
from jumpylite._util.types import EnvLike, Json
from jumpylite.rollouts._policies.introspection import is_users
from jumpylite.rollouts._policies.policy import Policy
from jumpylite.rollouts._storage.load import load_policy
from jumpylite.rollouts._sweeps.run import Outcome

SETTINGS = "ppo"  # The option that holds the learner's settings. The others are the env's.
POLICY = "policy.npz"
FILES = (POLICY, "curve.csv")
FIGURES = ("steps", "seconds")


@dataclasses.dataclass(frozen=True)
class Trainer:
    """`learn`, which is called as `training.ppo` is and saves `FILES`, with one of two budgets.

    From the env's class and options, `engine` gives the options that hold in training alone.
    """

    learn: Callable[..., Any]
    engine: Callable[[object, dict[str, Any]], dict[str, str]]
    seconds: float | None
    steps: int | None

    def __call__(
        self, env: EnvLike, seed: int, settings: Json, at_home: Callable[[Json], Json] | None
    ) -> Outcome:
        """Train. The files are in the outcome, since this machine's disk may not be the user's.

        For the same reason, `at_home` rewrites the options that the policy records.
        """
        with tempfile.TemporaryDirectory() as out:
            key, budget = jp.random.PRNGKey(seed), {"seconds": self.seconds, "steps": self.steps}
            result = self.learn(env, key, out=out, **budget, **settings)
            policy, curve = result.policy, result.curve
            if at_home:
                policy._with_env_options(at_home(policy._env_options())).save(Path(out, POLICY))
            files = {name: Path(out, name).read_bytes() for name in FILES}
        return Outcome(metrics={name: curve[name][-1].item() for name in FIGURES}, _files=files)

    def identity(self, make_env: Callable[..., EnvLike]) -> dict[str, object]:
        """What must not change. Training meets more of an env than its policy's episodes show."""
        classes = [x for x in getattr(make_env, "__mro__", ()) if is_users(x.__module__)]
        members = [{k: getattr(c, k, None) for k in vars(c)} for c in classes]
        members = [{k: getattr(x, "fget", x) for k, x in each.items()} for each in members]
        code = [{k: x for k, x in each.items() if callable(x) or k[0] != "_"} for each in members]
        return {
            "budget": (self.seconds, self.steps),
            "env's code": (make_env, code),
            "version of jumpylite": getattr(jp, "__version__", None),
        }


def policy_of(trained: Outcome) -> Policy:
    """The policy in the files of a run."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, POLICY).write_bytes(trained._files[POLICY])
        return load_policy(folder)
