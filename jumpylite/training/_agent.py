"""The actor and the critic, and the statistics that free them from the env's units."""

import itertools
import types
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import jumpylite as jp
from jumpylite import rollouts
from jumpylite._util.types import Array, Arrays, EnvLike, Key, PyTree
from jumpylite.protocol import Wrapper
from jumpylite.training._settings import ACTIVATIONS, Settings

# The networks see no observation further than this many standard deviations from its mean.
_OBS_LIMIT = 5.0


class Moments(NamedTuple):
    """A running mean and variance."""

    mean: Array
    variance: Array

    def updated(self, rows: Array, weight: Array) -> "Moments":
        """The moments of a mixture in which `rows` have the share `weight`."""
        offsets = rows - self.mean  # Exactly zero for a number that never varies.
        shift = offsets.mean(0)
        spread = jnp.square(offsets - shift).mean(0) + (1 - weight) * shift**2
        return Moments(self.mean + weight * shift, (1 - weight) * self.variance + weight * spread)

    def varies(self) -> Array:
        """Where the spread is more than rounding. An epsilon would suit only some units."""
        return self.variance**0.5 > 1e-6 * abs(self.mean)

    def normalize(self, x: Array) -> Array:
        return (x - self.mean) * jnp.where(self.varies(), jax.lax.rsqrt(self.variance), 0)


class Agent(NamedTuple):
    """All that is learned."""

    actor: PyTree  # Its layers, and how it shares out the noise among the actions.
    critic: list[Arrays]
    inputs: dict[str, Moments]  # Of each entry that `inputs_of` gives.
    values: Moments

    def sees(self, inputs: Arrays, entry: str | None) -> Array:
        """What a network that reads `entry` of the observation gets."""
        x = self.inputs[entry or ""].normalize(inputs[entry or ""])
        return jnp.clip(x, -_OBS_LIMIT, _OBS_LIMIT)

    def value(self, inputs: Arrays, settings: Settings) -> Array:
        """The return that the critic expects, in the units of the reward."""
        normalized = mlp(self.critic, self.sees(inputs, settings.critic_obs), settings)[:, 0]
        return self.values.mean + jnp.sqrt(self.values.variance) * normalized


def inputs_of(obs: PyTree, settings: Settings) -> Arrays:
    """The entries of a batch of observations that the networks read, as rows. All is `''`."""

    def rows(tree: PyTree) -> Array:
        parts = [x.reshape(len(x), -1) for x in jax.tree.leaves(tree)]
        whole = jp.concatenate(parts, 1).astype(jp.zeros(()).dtype)
        return whole[:, np.array(settings.inputs)] if settings.inputs else whole

    return {x or "": rows(obs[x] if x else obs) for x in (settings.actor_obs, settings.critic_obs)}


def mlp(layers: list[Arrays], x: Array, settings: Settings) -> Array:
    for index, layer in enumerate(layers):
        x = (ACTIVATIONS[settings.activation](x) if index else x) @ layer["weight"] + layer["bias"]
    return x


def log_std(actor: PyTree, noise: Array) -> Array:
    """The actor shares out the noise, but the schedule sets its geometric mean to `noise`.

    So it neither dies out early nor grows without bound, and no bonus for entropy needs tuning.
    """
    shares = jnp.tanh(actor["shares"])
    return jnp.log(noise) + shares - shares.mean()


def new_agent(key: Key, inputs: Arrays, action_size: int, settings: Settings) -> Agent:
    """An agent whose actions and values are near zero, for observations like these."""

    def layers(key: Key, entry: str | None, outputs: int) -> list[Arrays]:
        widths = [inputs[entry or ""].shape[1], *settings.hidden, outputs]
        gains = [1.0] * len(settings.hidden) + [0.01]
        keys, shapes = jp.random.split(key, len(gains)), itertools.pairwise(widths)
        return [
            {"weight": gain / m**0.5 * jp.random.normal(key, (m, n)), "bias": jp.zeros(n)}
            for key, gain, (m, n) in zip(keys, gains, shapes, strict=True)
        ]

    first, second = jp.random.split(key)
    return Agent(
        {"layers": layers(first, settings.actor_obs, action_size), "shares": jp.zeros(action_size)},
        layers(second, settings.critic_obs, 1),
        {entry: Moments(x[0], jp.zeros_like(x[0])) for entry, x in inputs.items()},
        Moments(jp.zeros(()), jp.zeros(())),
    )


def action_transforms(env: EnvLike) -> tuple[rollouts.Transform, rollouts.Transform]:
    """From the actor's range of -1 to 1 to the env's. An action with one bound is shifted."""
    low, high = (np.broadcast_to(x, env.action_size) for x in Wrapper(env).action_range)
    start = np.where(np.isfinite(low), low, np.where(np.isfinite(high), high - 2, -1))
    rescale = rollouts.RescaleAction(start, np.where(np.isfinite(high), high, start + 2))
    return rescale, rollouts.ClipAction(low, high)


def as_policy(agent: Agent, env: EnvLike, obs: PyTree, settings: Settings) -> rollouts.Policy:
    """The greedy actor, for the observations and actions of `env`. `obs` is one observation."""
    entry = settings.actor_obs
    moments, (first, *rest) = jp.to_numpy((agent.inputs[entry or ""], agent.actor["layers"]))
    leaves, structure = jax.tree.flatten(obs[entry] if entry else obs)
    ends = np.cumsum([x.size for x in leaves])

    def whole(x: Array, fill: float) -> Array:
        """`x` with `fill` in the rows of the numbers that the actor ignores."""
        rows = np.full((ends[-1], *x.shape[1:]), fill, x.dtype)
        rows[np.array(settings.inputs or range(len(x)))[moments.varies()]] = x[moments.varies()]
        return jp.asarray(rows)

    sizes = jax.tree.map(np.shape, obs)
    normalize = rollouts.NormalizeObs(sizes, epsilon=0)
    for name, fill in ("mean", 0), ("variance", 1):
        parts = np.split(whole(getattr(moments, name), fill), ends[:-1])
        tree = jax.tree.unflatten(structure, map(np.reshape, parts, map(np.shape, leaves)))
        setattr(normalize, name, {**getattr(normalize, name), entry: tree} if entry else tree)
    normalize.count = jp.ones(())

    like: PyTree = types.SimpleNamespace(observation_size=sizes, action_size=env.action_size)
    policy = rollouts.mlp_policy(
        like, None, settings.hidden, activation=settings.activation, obs_key=entry
    )
    return policy.replace(
        params={"layers": [first | {"weight": whole(first["weight"], 0)}, *rest]},
        transforms=(normalize, rollouts.ClipObs(-_OBS_LIMIT, _OBS_LIMIT), *action_transforms(env)),
        made_for=env,
    )
