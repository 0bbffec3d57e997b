"""Teach halfcheetah a gait by gradients through contact, and by random search in the same time.

    python benchmarks/gait.py [--seconds 10] [--seeds 5]

A gait gives each motor an offset and two harmonics of a fixed stride. Both methods start from zeros
and take Adam's steps, so they differ only in where the direction comes from. Gradients come from
short pieces of an episode, because those of a long one explode. Random search compares short
episodes under opposite changes to the gait. The score is the mean return of 64 new episodes of
1,000 steps. Compiling is timed apart from the budget.
"""

import argparse
import time

import jax
import jax.numpy as jnp
import numpy as np
import optax
import timing

from jumpylite import envs

ENV = envs.get_environment("halfcheetah")
STRIDE = 0.3  # Seconds.
SHAPE = 5, ENV.action_size


def reset(key, count):
    return jax.vmap(ENV.reset)(jax.random.split(key, count))


def run(gait, state, steps):
    """The return of one env over so many steps, and its last state."""

    def step(state, _):
        phases = 2 * np.pi / STRIDE * state.pipeline_state.time * jnp.array([1, 2])
        waves = jnp.concatenate([jnp.ones(1), jnp.sin(phases), jnp.cos(phases)])
        state = ENV.step(state, jnp.tanh(waves @ gait))
        return state, state.reward

    state, rewards = jax.lax.scan(step, state, length=steps)
    return rewards.sum(), state


@jax.jit
def score(gait):
    return jax.vmap(lambda x: run(gait, x, 1000)[0])(reset(jax.random.PRNGKey(1000), 64)).mean()


def by_gradient(gait, key, learn, learner, count=64, steps=12, pieces=4):
    """One episode in `count` envs, with an update after each piece of it."""

    def piece(carry, _):
        gait, learner, states = carry
        gradient = jax.grad(lambda gait, state: run(gait, state, steps), has_aux=True)
        slopes, states = jax.vmap(gradient, (None, 0))(gait, states)
        # Each env has one vote, so that a rare huge gradient does not drown the others.
        sizes = jnp.linalg.norm(slopes, axis=(1, 2), keepdims=True)
        return (*learn(gait, (slopes / (sizes + 1e-6)).mean(0), learner), states), None

    carry, _ = jax.lax.scan(piece, (gait, learner, reset(key, count)), length=pieces)
    return *carry[:2], count * steps * pieces


def by_random_search(gait, key, learn, learner, count=32, steps=100, spread=0.1):
    """One update, from `count` pairs of episodes. The two of a pair have the same start."""
    noise_key, start_key = jax.random.split(key)
    noise, states = jax.random.normal(noise_key, (count, *SHAPE)), reset(start_key, count)

    def gain(change, state):
        ahead, behind = jax.vmap(lambda x: run(gait + x * change, state, steps)[0])(
            jnp.array([spread, -spread])
        )
        return ahead - behind

    gains = jax.vmap(gain)(noise, states)
    direction = jnp.tensordot(gains / (gains.std() + 1e-6), noise, 1) / count
    return *learn(gait, direction, learner), 2 * count * steps


# Each method with its learning rate.
METHODS = {"gradients": (by_gradient, 0.05), "random search": (by_random_search, 0.02)}


def compiled(method, rate):
    """A function that improves a gait once, and its first arguments but the key."""
    adam = optax.adam(rate)

    def learn(gait, direction, learner):
        change, learner = adam.update(-direction, learner)
        return gait + change, learner

    start = jnp.zeros(SHAPE), adam.init(jnp.zeros(SHAPE))
    improve = jax.jit(lambda gait, learner, key: method(gait, key, learn, learner))
    return improve.lower(*start, jax.random.PRNGKey(0)).compile(), start


def train(improve, start, seed, times):
    """The score after each of these numbers of seconds, and the env steps taken in all."""
    (gait, learner), key = start, jax.random.PRNGKey(seed)
    scores, spent, total = [], 0.0, 0
    for limit in times:
        while spent < limit:
            began = time.perf_counter()
            key, own = jax.random.split(key)
            gait, learner, steps = improve(gait, learner, own)
            total += int(steps)
            spent += time.perf_counter() - began
        scores.append(float(score(gait)))
    return *scores, total


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seconds", type=float, default=10, help="of training, for each seed")
    parser.add_argument("--seeds", type=int, default=5)
    args = parser.parse_args()
    timing.cache_no_kernels()
    times = [args.seconds / 10, args.seconds / 3, args.seconds]
    title = f"Return of halfcheetah: median (lowest to highest) of {args.seeds} seeds"
    timing.header(title, "method", "compiling, s", *(f"after {x:.2g} s" for x in times), "steps")
    score(jnp.zeros(SHAPE))  # So that neither method pays for the kernel that both use.
    for name, method in METHODS.items():
        began = time.perf_counter()
        improve, start = compiled(*method)
        waited = time.perf_counter() - began
        *scores, steps = np.transpose([train(improve, start, i, times) for i in range(args.seeds)])
        cells = [f"{np.median(x):,.0f} ({x.min():,.0f} to {x.max():,.0f})" for x in scores]
        timing.row(name, f"{waited:.1f}", *cells, f"{np.median(steps):,.0f}")


if __name__ == "__main__":
    main()
