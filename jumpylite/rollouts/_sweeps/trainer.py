"""A sweep whose runs each train their own policy, for `jumpylite sweep --train`."""

import dataclasses
import math
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jumpylite as jp
from jumpylite._util.types import Json, Key
from jumpylite.rollouts._policies.introspection import is_users
from jumpylite.rollouts._policies.policy import Policy
from jumpylite.rollouts._storage.load import load_policy
from jumpylite.rollouts._sweeps.digest import digest
from jumpylite.rollouts._sweeps.job import Job
from jumpylite.rollouts._sweeps.plan import DEFAULT_BATCH, TIMEOUT, planned, resolve_env
from jumpylite.rollouts._sweeps.results import Sweep
from jumpylite.rollouts._sweeps.run import Outcome, Run, Work

_SETTINGS = "ppo"  # The option that holds the learner's settings. The others are the env's.
_POLICY = "policy.npz"
_Engine = Callable[[object, Json], dict[str, str]]
_Budget = tuple[float | None, int | None]


def sweep_training(
    env: str,
    key: Key,
    options: Json,
    n_episodes: int,
    learn: Callable[..., Any],
    engine: _Engine,
    budget: _Budget,
    **how: Any,
) -> Sweep:
    """As `sweep`, which takes the keywords in `how`.

    Args:
        learn: is called as `training.ppo` is.
        engine: gives, from the env's class and options, the options that hold in training alone.
        budget: the seconds and the steps, of which one is None.
    """
    name, make_env = resolve_env(env, options.keys() - {_SETTINGS})
    job = _Training(
        name=name,
        make_env=make_env,
        numpy=jp.backend_of(key) == "numpy",
        n_episodes=n_episodes,
        batch_size=min(n_episodes, DEFAULT_BATCH),
        stored=True,
        learn=learn,
        engine=engine,
        budget=budget,
    )
    # A number of steps may rightly take any time.
    how.setdefault("timeout", math.inf if budget[0] is None else TIMEOUT + max(0, budget[0]))
    return planned(job, key, options, **how)


@dataclasses.dataclass(eq=False, kw_only=True)
class _Training(Job):
    FILES = _POLICY, "curve.csv"
    FIGURES = "steps", "seconds"

    learn: Callable[..., Any]
    engine: _Engine
    budget: _Budget

    def _options_of_env(self, run: Run) -> Json:
        return {name: x for name, x in run.options.items() if name != _SETTINGS}

    def _policy_for(self, work: Work, options: Json) -> tuple[Policy, Outcome]:
        made = work.saved or self._train(work.run, options)
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, _POLICY).write_bytes(made._files[_POLICY])
            return load_policy(folder), made

    def _train(self, run: Run, options: Json) -> Outcome:
        """The files are in the outcome, since this machine's disk may not be the user's."""
        given, settings = self._options_of_env(run), run.options.get(_SETTINGS, {})
        env = self._make(options | self.engine(self.make_env, given) | {"batch_size": None})
        key, (seconds, steps) = jp.random.PRNGKey(run.seed), self.budget
        with tempfile.TemporaryDirectory() as out:
            result = self.learn(env, key, seconds=seconds, steps=steps, out=out, **settings)
            if self.files:
                at_home = self.files.at_home(given, result.policy._env_options())
                result.policy._with_env_options(at_home).save(Path(out, _POLICY))
            files = {name: Path(out, name).read_bytes() for name in self.FILES}
        return Outcome(metrics={x: result.curve[x][-1].item() for x in self.FIGURES}, _files=files)

    def label(self) -> str:
        return f"train {super().label()}"

    def is_timed(self) -> bool:
        return self.budget[0] is not None

    def digests(self) -> dict[str, str]:
        return super().digests() | {
            "budget": digest(self.budget),
            "env's code": digest((self.make_env, members_of(self.make_env))),
            "version of jumpylite": digest(getattr(jp, "__version__", None)),
        }


def members_of(make_env: object) -> list[dict[str, object]]:
    """The code in the user's classes. Training meets more of it than a policy's episodes show."""
    classes = [x for x in getattr(make_env, "__mro__", ()) if is_users(x.__module__)]
    members = [{k: getattr(c, k, None) for k in vars(c)} for c in classes]
    members = [{k: getattr(x, "fget", x) for k, x in each.items()} for each in members]
    return [{k: x for k, x in each.items() if callable(x) or k[0] != "_"} for each in members]
