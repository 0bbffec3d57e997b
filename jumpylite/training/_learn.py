"""The second half of an iteration: advantages, the two losses, and the steps down their slopes."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jumpylite._util.types import Array, Arrays, PyTree
from jumpylite.training._agent import Agent, log_std, mlp
from jumpylite.training._collect import Steps
from jumpylite.training._settings import Settings

# On one flat vector, XLA has a few kernels to compile, and not a few for each layer.
ADAM = optax.flatten(optax.chain(optax.clip_by_global_norm(1.0), optax.scale_by_adam()))


class Learner(NamedTuple):
    """The agent, and what the next update needs to know of the earlier ones."""

    agent: Agent
    actor_adam: optax.OptState
    critic_adam: optax.OptState
    actor_rate: Array
    updates: Array


def advantages(steps: Steps, discount: float, gae_lambda: float) -> Array:
    """Generalized advantage estimates. A step that diverged has none, and passes none back."""
    errors = jnp.where(steps.diverged, 0, steps.reward + discount * steps.next_value - steps.value)

    def back(later: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
        error, done = step
        advantage = error + discount * gae_lambda * jnp.where(done, 0, later)
        return advantage, advantage

    return jax.lax.scan(back, jnp.zeros_like(errors[0]), (errors, steps.done), reverse=True)[1]


def steady_value(steps: Steps, discount: float) -> Array:
    """The one value for all states at which the errors of these steps add up to zero."""
    return steps.reward.mean() / (1 - discount * ~steps.terminated).mean()


def actor_loss(
    actor: PyTree, batch: Arrays, settings: Settings, noise: Array
) -> tuple[Array, Array]:
    """PPO's clipped loss, and an estimate of the KL divergence from the actor that collected."""
    mean, spread = mlp(actor["layers"], batch["obs"], settings), log_std(actor, noise)
    draws = (batch["action"] - mean) * jnp.exp(-spread)
    change = -0.5 * jnp.square(draws).sum(-1) - spread.sum() - batch["log_prob"]
    ratio, advantage, clip = jnp.exp(change), batch["advantage"], settings.clip
    gain = jnp.minimum(ratio * advantage, jnp.clip(ratio, 1 - clip, 1 + clip) * advantage)
    # Far beyond the range, all noise is clipped away, and nothing would bring an action back.
    beyond = jnp.square(jax.nn.relu(abs(mean) - 1.2)).sum(-1)
    return (0.01 * beyond - gain).mean(), (ratio - 1 - change).mean()


def critic_loss(critic: list[Arrays], batch: Arrays, settings: Settings) -> tuple[Array, Array]:
    """The mean squared error, twice: to descend, and to report."""
    errors = mlp(critic, batch["obs"], settings)[:, 0] - batch["target"]
    loss = jnp.square(jnp.where(batch["counts"], errors, 0)).mean()
    return loss, loss


def descend(
    loss: Callable, params: PyTree, adam: PyTree, rate: Array, rows: Arrays, settings: Settings
) -> tuple[PyTree, PyTree, Array]:
    """Take a step for each minibatch in each epoch. Also gives the mean of what `loss` reports."""
    # Neighbouring rows come from different envs, so there is no need to shuffle them.
    batches = jax.tree.map(lambda x: x.reshape(-1, settings.minibatch, *x.shape[1:]), rows)
    count, shuffler = len(batches["obs"]), np.random.RandomState(0)
    order = np.concatenate([shuffler.permutation(count) for _ in range(settings.epochs)])

    def step(carry: PyTree, index: Array) -> tuple[PyTree, Array]:
        params, adam = carry
        batch = jax.tree.map(lambda x: x[index], batches)
        slopes, report = jax.grad(loss, has_aux=True)(params, batch, settings)
        directions, adam = ADAM.update(slopes, adam)
        return (jax.tree.map(lambda x, d: x - rate * d, params, directions), adam), report

    (params, adam), reports = jax.lax.scan(step, (params, adam), jnp.asarray(order))
    return params, adam, reports.mean()


def learn(
    settings: Settings, learner: Learner, steps: Steps, noise: Array, left: Array
) -> tuple[Learner, Arrays]:
    """Update the agent from `steps`. `left` is the share of the budget that remains."""
    agent, updates = learner.agent, learner.updates + 1
    # The first critic says 0, which may be any distance from the returns.
    level = jnp.where(updates == 1, steady_value(steps, settings.discount), 0)
    next_value = jnp.where(steps.terminated, 0, steps.next_value + level)
    steps = steps._replace(value=steps.value + level, next_value=next_value)
    advantage = advantages(steps, settings.discount, settings.gae_lambda).ravel()
    steps = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), steps)
    target, counts = steps.value + advantage, ~steps.diverged

    agent = agent._replace(
        inputs={
            name: x.updated(steps.inputs[name], 1 / updates) for name, x in agent.inputs.items()
        },
        values=agent.values.updated(target, jnp.maximum(1 / updates, 0.02)),
    )
    advantage = jnp.where(counts, advantage - advantage.mean(), 0)
    advantage /= jnp.maximum(advantage.std(), 1e-30)

    # The two networks share nothing, so XLA can fit them at once, each on a core.
    rows = {"action": steps.action, "log_prob": steps.log_prob, "advantage": advantage}
    rows["obs"] = agent.sees(steps.inputs, settings.actor_obs)
    loss, actor_rate = functools.partial(actor_loss, noise=noise), learner.actor_rate
    actor, actor_adam, kl = descend(
        loss, agent.actor, learner.actor_adam, actor_rate, rows, settings
    )
    rows = {"target": agent.values.normalize(target), "counts": counts}
    rows["obs"] = agent.sees(steps.inputs, settings.critic_obs)
    rate = settings.learning_rate * (0.1 + 0.9 * left)
    critic, critic_adam, error = descend(
        critic_loss, agent.critic, learner.critic_adam, rate, rows, settings
    )

    wanted = settings.kl * (0.05 + 0.95 * left)
    actor_rate *= jnp.clip(wanted / jnp.maximum(kl, 1e-9), 0.5, 2) ** 0.25
    actor_rate = jnp.clip(actor_rate, 0.01 * rate, 2 * rate)
    agent = agent._replace(actor=actor, critic=critic)
    learner = Learner(agent, actor_adam, critic_adam, actor_rate, updates)
    return learner, {"kl": kl, "value_loss": error}
