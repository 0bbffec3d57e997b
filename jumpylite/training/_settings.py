"""What a user may change about the learner, and what suits each task."""

import dataclasses
import math
import numbers
from collections.abc import Mapping

import jax
import numpy as np

from jumpylite import rollouts
from jumpylite._env.description import usual_length
from jumpylite._util.checks import one_of, positive_int, suggestion
from jumpylite._util.types import EnvLike, Json, PyTree

ACTIVATIONS = {"relu": jax.nn.relu, "tanh": jax.nn.tanh}
_STATIC = {"static": True}  # Such a setting shapes the program. The others are its arguments.


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Settings:
    """The learner's settings, with their defaults. `ppo` takes each as a keyword.

    Attributes:
        num_envs: the envs that run side by side.
        unroll: the steps that each takes between two updates.
        epochs: the passes of an update over those steps.
        minibatch: the steps behind each gradient. It must divide `num_envs * unroll`.
        hidden: the widths of the hidden layers, in the actor and in the critic.
        activation: of those layers, `'relu'` or `'tanh'`.
        actor_obs: the entry of a dict observation that the actor reads, or None for all.
        critic_obs: the same for the critic. An env may declare the defaults of these two as
            `actor_critic_obs = "state", "privileged_state"`, and Playground's adapter does.
        inputs: the places of the numbers that the networks read in the flattened observation, such
            as `range(27)`, or None for all.
        discount: what a reward is worth if it comes one step later. For episodes of `n` actions
            at most, the default is no more than `n / (n + 1)`.
        gae_lambda: near 1, advantages rest on the rewards seen, and near 0 on the critic.
        clip: how far an action's probability may change, as a share, and still earn more.
        kl: the KL divergence that an update aims for at first. The actor's step size follows it.
        learning_rate: the critic's step size at first. The actor's is at most twice that.
        noise: the standard deviation of the actions at first, as a share of half their range.
        final_noise: the same at the end of the budget.
    """

    num_envs: int = dataclasses.field(default=256, metadata=_STATIC)
    unroll: int = dataclasses.field(default=32, metadata=_STATIC)
    epochs: int = dataclasses.field(default=2, metadata=_STATIC)
    minibatch: int = dataclasses.field(default=256, metadata=_STATIC)
    hidden: tuple[int, ...] = dataclasses.field(default=(64, 64), metadata=_STATIC)
    activation: str = dataclasses.field(default="relu", metadata=_STATIC)
    actor_obs: str | None = dataclasses.field(default=None, metadata=_STATIC)
    critic_obs: str | None = dataclasses.field(default=None, metadata=_STATIC)
    inputs: tuple[int, ...] | None = dataclasses.field(default=None, metadata=_STATIC)
    discount: float = 0.99
    gae_lambda: float = 0.9
    clip: float = 0.3
    kl: float = 0.04
    learning_rate: float = 2e-3
    noise: float = 0.6
    final_noise: float = 0.2


# The humanoid learns to balance far sooner if it is told where its limbs are and how they move.
_HUMANOID_INPUTS = [
    *range(45),  # Its joints.
    *(51 + 10 * body + i for body in (0, 2, 4, 5, 7, 8) for i in range(3)),  # Trunk, shins, feet.
    *(175 + 6 * body + i for body in (0, 2, 5, 8) for i in range(6)),  # Speeds of trunk and feet.
    *(275 + 6 * body for body in (5, 8)),  # The load on each foot.
]
# By a task's name and the size of its observation. Another size means another robot or other
# sensors, which the defaults serve better.
TASKS: dict[tuple[str, int], Json] = {
    ("swimmer", 8): dict(
        num_envs=64, unroll=256, activation="tanh", discount=0.9995, gae_lambda=0.99, noise=0.5
    ),
    ("hopper", 11): dict(discount=0.995, gae_lambda=0.95, clip=0.2, kl=0.02, final_noise=0.15),
    ("walker2d", 17): dict(discount=0.995),
    ("halfcheetah", 17): dict(
        activation="tanh", kl=0.03, learning_rate=1e-3, noise=0.5, final_noise=0.15
    ),
    # The ant observes its joints first. To read the rest would slow the learner down.
    ("ant", 105): dict(
        inputs=range(27),
        unroll=16,
        hidden=(128, 64),
        discount=0.98,
        gae_lambda=0.75,
        noise=0.3,
        final_noise=0.1,
    ),
    ("humanoid", 348): dict(
        inputs=_HUMANOID_INPUTS,
        unroll=8,
        hidden=(128, 64),
        discount=0.987,
        noise=0.7,
        final_noise=0.6,  # With less, it falls too seldom to go on learning how not to.
    ),
}


def settings_for(env: EnvLike, obs: PyTree, limit: int, changes: Json) -> Settings:
    """The defaults, then those for `env`, then the user's `changes`. `obs` is one observation."""
    entries = list(obs) if isinstance(obs, Mapping) else []
    row = dict(TASKS.get((rollouts._task_name(env), _size(obs)), {}))
    if "discount" not in row or limit < usual_length(env):
        # No return anchors a value that looks far beyond the time limit, so it may run away.
        row["discount"] = min(row.get("discount", Settings.discount), limit / (limit + 1))
    if entries:  # A wrapper may have made an array of the dict that the env speaks of.
        row["actor_obs"], row["critic_obs"] = getattr(env, "actor_critic_obs", (None, None))
    chosen = Settings(**{name: _checked(name, x, entries) for name, x in (row | changes).items()})
    if chosen.num_envs * chosen.unroll % chosen.minibatch:
        raise ValueError(
            f"minibatch must divide num_envs * unroll, which is {chosen.num_envs} * "
            f"{chosen.unroll}, got {chosen.minibatch}. Try minibatch={chosen.num_envs}."
        )
    for entry in chosen.actor_obs, chosen.critic_obs:
        size = _size(obs[entry] if entry else obs)
        if chosen.inputs and chosen.inputs[-1] >= size:
            raise ValueError(
                f"inputs has the place {chosen.inputs[-1]}, but "
                f"{f'obs[{entry!r}]' if entry else 'the observation'} has only {size} numbers."
            )
    return chosen


def _size(obs: PyTree) -> int:
    return sum(x.size for x in jax.tree.leaves(obs))


def _checked(name: str, value: PyTree, entries: list[str]) -> PyTree:
    defaults = vars(Settings())
    if name not in defaults:
        raise TypeError(
            f"The learner has no setting {name!r}.{suggestion(name, defaults)} Its settings are "
            f"{', '.join(defaults)}. An env's options go to the env."
        )
    if name == "hidden":
        return tuple(positive_int("A hidden width", x) for x in np.atleast_1d(value).tolist())
    if name == "inputs":
        if value is None:
            return None
        places = np.asarray(value)
        if places.ndim != 1 or places.dtype.kind not in "iu" or places.min(initial=0) < 0:
            raise ValueError(
                f"inputs must list places in the observation, such as [0, 1, 5], got {value!r}."
            )
        return tuple(np.unique(places).tolist())
    if name == "activation":
        one_of(name, value, tuple(ACTIVATIONS))
        return value
    if name in ("actor_obs", "critic_obs"):
        if value is not None and value not in entries:
            has = f"has the entries {entries}" if entries else "is not a dict"
            raise ValueError(f"{name} is {value!r}, but the observation {has}.")
        return value
    if isinstance(defaults[name], float):
        return positive(name, value, 1 if name in ("discount", "gae_lambda") else math.inf)
    return positive_int(name, value)


def positive(name: str, value: PyTree, limit: float = math.inf) -> float:
    """Return `value` as a float, or raise unless it lies between 0 and `limit`."""
    if not isinstance(value, numbers.Real) or not 0 < float(value) < limit:
        raise ValueError(f"{name} must be a number above 0 and below {limit}, got {value!r}.")
    return float(value)
