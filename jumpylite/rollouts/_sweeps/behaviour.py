"""A small record of what a run did at each step, by which a later sweep knows it again."""

import hashlib

import jax
import mujoco
import numpy as np

from jumpylite import physics
from jumpylite._util.types import EnvLike, PyTree
from jumpylite.rollouts._storage.episodes import Episodes

# A trace has a run's first episode, and then as many whole ones as fit in this many steps.
_TRACE_STEPS = 1000
# Rounding differs between engines and processors. It shows first as a relative difference below
# this, and grows until the runs have nothing in common. So only the next few steps are compared.
_ROUNDING = 1e-4 * 2.0 ** np.arange(6)


def trace_of(episodes: Episodes) -> np.ndarray:
    """`(steps, 3, 2)`: a weighted sum and a magnitude of each observation, action and reward."""
    count = max(1, int(np.sum(episodes.offsets[1:] <= _TRACE_STEPS)))
    first = episodes[:count]
    # An episode has one more observation than steps. Each step gets the one that it led to.
    obs = jax.tree.map(lambda x: np.delete(x, first.offsets[:-1] + np.arange(count), 0), first.obs)
    parts = [_summary(x, first.num_steps) for x in (obs, first.action, first.reward)]
    return np.stack(parts, axis=1).clip(-1e38, 1e38).astype(np.float32)


def _summary(tree: PyTree, steps: int) -> np.ndarray:
    sums = np.zeros((steps, 2))
    for index, leaf in enumerate(jax.tree.leaves(tree)):
        x = np.nan_to_num(leaf.reshape(steps, -1).real.astype(float), posinf=0, neginf=0)
        # Unequal weights, so that swapping two entries shows.
        weights = 0.5 + (index + 1 + np.arange(x.shape[1])) * 0.618 % 1
        sums += np.stack([(x * weights).sum(1), np.abs(x).sum(1)], axis=1)
    return sums


def first_unequal(saved: np.ndarray, new: np.ndarray) -> int | None:
    """The first step, of those that both traces have, at which they are not exactly equal."""
    steps = min(len(saved), len(new))
    unequal = np.flatnonzero((saved[:steps] != new[:steps]).any(axis=(1, 2)))
    return int(unequal[0]) if len(unequal) else None


def departure(saved: np.ndarray, new: np.ndarray) -> str | None:
    """Where two traces part by more than rounding explains, in words; or None."""
    first = first_unequal(saved, new)
    if first is None:
        return None if len(saved) == len(new) else "the episodes end at other steps"
    # The typical magnitude stands in where a value happens to be near zero.
    typical = 0.1 * saved[first : first + 16, :, 1].mean(axis=0, dtype=float)
    for step, tolerance in zip(range(first, min(len(saved), len(new))), _ROUNDING, strict=False):
        gap = np.abs(saved[step].astype(float) - new[step]).max(axis=1)
        obs, action, reward = gap > tolerance * (saved[step, :, 1] + typical)
        if obs or action or reward:
            part = "action" if action else "observation" if obs else "reward"
            return f"the {part} of step {step} differs"
    return None


def model_of(env: EnvLike) -> dict[str, str]:
    """A digest of the env's model, under the version of MuJoCo, since versions differ in fields.

    Some of a model, such as the friction of a body that seldom touches, shows in no few steps.
    """
    sys = getattr(env, "sys", None)
    return {mujoco.__version__: model_digest(sys)} if isinstance(sys, physics.System) else {}


def model_digest(model: physics.System | mujoco.MjModel) -> str:
    """A digest of a model's numbers, rounded so that processors agree on it."""
    mj = model.mj_model if isinstance(model, physics.System) else model
    # Where its files lay is no part of a model.
    names = [name for name in dir(mj) if name[0] != "_" and "path" not in name]
    values = [x for name in names if isinstance(x := getattr(mj, name), np.ndarray)]
    values += [getattr(mj.opt, name) for name in dir(mj.opt) if name[0] != "_"]
    digest = hashlib.sha256()
    for value in values + (jax.tree.leaves(model) if mj is not model else []):
        x = np.asarray(value)
        if x.dtype == np.float64:
            x = x.clip(-1e38, 1e38).round(12).astype(np.float32) + 0  # Adding 0 turns -0 into 0.
        digest.update(x.tobytes())
    return digest.hexdigest()[:16]
