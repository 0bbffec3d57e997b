"""What a release offers and computes, as JSON. `python -m tests.release` records it.

Run that in a checkout of the release, and keep the result as `tests/data/release.json`.
"""

import importlib
import inspect
import json

import numpy as np

import jumpylite as jp
from jumpylite import envs

MODULES = ["physics", "wrappers", "envs", "rollouts", "interop.brax", "interop.gymnasium"]


def parameters(function):
    """Each parameter's name, with `*` in front if it is keyword-only and `=` if it is optional."""
    try:
        found = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return []
    return [
        "*" * (p.kind is p.KEYWORD_ONLY) + p.name + "=" * (p.default is not p.empty)
        for p in found
        if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD) and not p.name.startswith("_")
    ]


def surface():
    """The public names, each with its parameters."""
    objects = {name: type(envs.get_environment(name)) for name in envs.names()}
    for name in MODULES:
        module = importlib.import_module(f"jumpylite.{name}")
        objects |= {f"{name}.{public}": getattr(module, public) for public in module.__all__}
    for name, value in list(objects.items()):
        members = [m for m in dir(value) if m[0] != "_"] if inspect.isclass(value) else []
        objects |= {f"{name}.{member}": getattr(value, member) for member in members}
    return {name: " ".join(parameters(value)) for name, value in objects.items()}


def trajectory(name):
    """A few numbers from each of 12 seeded steps of two envs, which pass two auto-resets."""
    # The humanoids' solver stops short of the optimum, so only the C engine repeats its digits.
    options = {"backend": "mujoco"} if name.startswith("humanoid") else {}
    env = envs.create(name, episode_length=5, batch_size=2, **options)
    state = env.reset(jp.random.PRNGKey(3))
    rows = []
    for action in np.random.default_rng(0).uniform(-0.4, 0.4, (12, 2, env.action_size)):
        state = env.step(state, action)
        weights = np.cos(np.arange(state.obs.shape[1]))
        summary = state.reward, state.done, state.info["truncation"], state.obs @ weights
        rows.append([float(f"{x:.7g}") for x in np.concatenate(summary)])
    return {"metrics": sorted(state.metrics), "info": sorted(state.info), "rows": rows}


if __name__ == "__main__":
    record = {**surface(), **{f"run {name}": trajectory(name) for name in envs.names()}}
    lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in record.items())
    print("{\n" + ",\n".join(lines) + "\n}")
