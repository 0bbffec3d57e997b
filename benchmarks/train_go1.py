"""Train Go1 to follow its joystick on our engine, then score the policy there and on MJX.

    python benchmarks/train_go1.py [--steps 30e6] [--minutes 9] [--out go1]

The env, its wrappers and the trainer are those of MuJoCo Playground's recipe. To suit a CPU,
the batch and the networks are smaller, and the first steps pay more for following the joystick. All
scores are the env's own. The policy and a film are written into `--out` before
MJX starts to compile. `--policy FILE` scores and films a saved policy instead of training.
"""

import argparse
import contextlib
import functools
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from brax.training.agents.ppo import networks, train
from playground_models import load, wrapper
from timing import cache_no_kernels, header, row

from jumpylite import envs, physics, rollouts
from jumpylite.interop.brax import to_policy, trainer_compat
from jumpylite.interop.playground import adapt

GO1 = "Go1JoystickFlatTerrain"
PPO = {
    "episode_length": 1000,
    "num_envs": 1024,
    "unroll_length": 16,
    "batch_size": 128,
    "num_minibatches": 8,
    "num_updates_per_batch": 2,
    "learning_rate": 1e-3,
    "discounting": 0.97,
    "clipping_epsilon": 0.2,
    "entropy_cost": 1e-2,
    "reward_scaling": 6.0,
    "max_grad_norm": 1.0,
    "normalize_observations": True,
    "network_factory": functools.partial(
        networks.make_ppo_networks,
        policy_hidden_layer_sizes=(96, 64),
        value_hidden_layer_sizes=(64, 64),
        policy_obs_key="state",
        value_obs_key="privileged_state",
    ),
}
# Between these numbers of steps, the reward of `Encouraged` fades into the env's own.
FADE = 3e6, 6e6
STEPS_PER_REPORT = 2**21
# The film's joystick, for three seconds each: metres a second ahead and to the left, and the turn.
SCRIPT = [(1.0, 0, 0), (0, 0, 1.0), (0, 0.5, 0), (-0.7, 0, 0), (0, 0, 0)]


class OutOfTime(Exception):
    """brax's trainer has no other way to stop early."""


class Encouraged(wrapper.Wrapper):
    """Pays more for following the joystick, early in the training.

    With the env's own reward, standing still pays better than the first clumsy steps, and PPO
    settles for that.
    """

    def reset(self, rng):
        state = self.env.reset(rng)
        return state.replace(info={**state.info, "trained": jnp.zeros(())})

    def step(self, state, action):
        state = self.env.step(state, action)
        terms = {name[7:]: x for name, x in state.metrics.items() if name.startswith("reward/")}
        # The powers widen the range of speeds that earn something.
        terms["tracking_lin_vel"] = 4 * terms["tracking_lin_vel"] ** 0.625
        terms["tracking_ang_vel"] = 1.5 * (2 * terms["tracking_ang_vel"]) ** 0.625
        terms["feet_air_time"] *= 20
        generous = jnp.maximum(sum(terms.values()) * self.dt, 0) / 3
        trained = state.info["trained"] + PPO["num_envs"]  # Playground's auto-reset keeps `info`.
        own = jnp.clip((trained - FADE[0]) / (FADE[1] - FADE[0]), 0, 1)
        reward = own * state.reward + (1 - own) * generous
        return state.replace(reward=reward, info={**state.info, "trained": trained})


def learn(env, args):
    """Return the policy, which is also saved at every report, and the steps that it has had."""
    began, latest = time.perf_counter(), {"steps": 0, "time": 0.0}

    def keep(steps, make_policy, params):
        if steps:
            latest.update(steps=steps, policy=to_policy(make_policy, params))
            latest["policy"].save(args.out / "policy.npz")

    def report(steps, metrics):
        seconds = time.perf_counter() - began
        print(
            f"{steps:>11,} steps {seconds:4.0f} s  return {metrics['eval/episode_reward']:5.2f}  "
            f"length {metrics['eval/avg_episode_length']:4.0f}",
            flush=True,
        )
        if steps and 2 * seconds - latest["time"] > 60 * args.minutes:
            raise OutOfTime
        latest["time"] = seconds

    with trainer_compat(), contextlib.suppress(OutOfTime):
        train.train(
            Encouraged(env),
            eval_env=env,
            wrap_env_fn=wrapper.wrap_for_brax_training,
            num_timesteps=args.steps,
            num_evals=1 + max(round(args.steps / STEPS_PER_REPORT), 1),
            num_eval_envs=32,
            deterministic_eval=True,
            policy_params_fn=keep,
            progress_fn=report,
            seed=args.seed,
            **PPO,
        )
    return latest["policy"], latest["steps"]


def scorer(env, policy, episodes):
    """A function that gives a table's cells, for the policy's actions times `strength`."""

    def episode(strength, key):
        def step(carry, _):
            state, alive = carry
            command = state.info["command"]
            state = env.step(state, strength * policy(state.obs, key)[0])
            speed = jnp.linalg.norm(env.get_local_linvel(state.data)[:2] - command[:2])
            turn = jnp.abs(env.get_gyro(state.data)[2] - command[2])
            gains = jnp.where(alive, jnp.array([state.reward, 1, speed, turn]), 0)
            return (state, alive & (state.done == 0)), gains

        (_, alive), gains = jax.lax.scan(step, (env.reset(key), True), length=PPO["episode_length"])
        return *gains.sum(0), alive

    run = jax.jit(jax.vmap(episode, (None, 0)))
    keys = jax.random.split(jax.random.PRNGKey(2**20), episodes)  # Not the training's.

    def cells(strength=1.0):
        returns, lengths, speed, turn, alive = jax.device_get(run(strength, keys))
        return (
            f"{returns.mean():.1f} ± {returns.std() / np.sqrt(episodes):.1f}",
            f"{np.sum(~alive)} of {episodes}",
            *(f"{error.sum() / lengths.sum():.2f}" for error in (speed, turn)),
        )

    return cells


def film(env, policy, path):
    key = jax.random.PRNGKey(0)

    def step(state, command):
        state = state.replace(info={**state.info, "command": command})
        state = env.step(state, policy(state.obs, key)[0])
        return state, state.data

    commands = np.repeat(np.float32(SCRIPT), round(3 / env.dt), axis=0)
    data = jax.jit(lambda: jax.lax.scan(step, env.reset(key), commands)[1])()
    # Without a GPU, shadows and reflections would take most of the time.
    plain = {name: 0 * getattr(env.sys, name) for name in ("light_castshadow", "mat_reflectance")}
    frames = physics.render(env.sys.tree_replace(plain), data[::2], 240, 320, "track")
    envs.save_video(frames, path, fps=0.5 / env.dt)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=lambda text: int(float(text)), default=30_000_000)
    parser.add_argument("--minutes", type=float, default=9, help="stop at the last report before")
    parser.add_argument("--policy", type=Path)
    parser.add_argument("--episodes", type=int, default=32)
    parser.add_argument("--without-mjx", action="store_true")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, default=Path("go1"))
    args = parser.parse_args()
    cache_no_kernels()
    args.out.mkdir(parents=True, exist_ok=True)

    original = load(GO1)
    wall, cpu = time.perf_counter(), time.process_time()
    env = adapt(original)
    if args.policy:
        policy = rollouts.load(args.policy)
    else:
        policy, steps = learn(env, args)
        wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
        print(f"Trained on {steps:,} steps in {wall:.0f} s ({cpu:.0f} s of CPU), with compiling.")

    columns = "return, ± its standard error", "falls", "speed error, m/s", "turn error, rad/s"
    header("Go1, episodes of 1,000 steps", "policy", *columns)
    cells = scorer(env, policy, args.episodes)
    row(f"standing still, on {env.backend}", *cells(0.0))
    row(f"trained, on {env.backend}", *cells())
    film(env, policy, args.out / "film.mp4")
    if not args.without_mjx:
        row("trained, in the unadapted env on MJX", *scorer(original, policy, args.episodes)())
    print(f"\nThe film is {args.out / 'film.mp4'}.")


if __name__ == "__main__":
    main()
