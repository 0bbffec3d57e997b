"""Our wrappers on their envs, and theirs on ours."""

import brax.envs
import flax.struct
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from brax.envs import training
from mujoco_playground import wrapper as playground

from jumpylite import envs, wrappers
from jumpylite.interop.brax import adapt
from tests.wrappers.gymnasium_twin import close, normalized

POLE = "inverted_pendulum"
SLOW = pytest.mark.slow
KEYS = jax.random.split(jax.random.PRNGKey(0), 4)


@flax.struct.dataclass
class PlaygroundState:
    data: jax.Array
    obs: dict
    reward: jax.Array
    done: jax.Array
    metrics: dict
    info: dict


class Playground:
    """Counts up from a random start, and updates its dicts in place, as Playground's envs do."""

    action_size = 1

    def reset(self, rng):
        data, zero = jax.random.uniform(rng), jnp.zeros(())
        return PlaygroundState(data, {"state": data}, zero, zero, {"x": zero}, {"age": zero})

    def step(self, state, action):
        state.info["age"] += 1
        state.metrics["x"] = data = state.data + action[0]
        return state.replace(data=data, obs={"state": data}, reward=action[0])


def history(env, steps, action_size=1):
    actions = np.random.default_rng(0).uniform(-1, 1, (steps, len(KEYS), action_size))

    def step(state, action):
        state = env.step(state, action)
        return state, jax.tree.map(lambda x: x, state)  # brax's wrappers change dicts in place.

    return jax.jit(lambda: jax.lax.scan(step, env.reset(KEYS), actions)[1])()


def like_brax(env, episode_length, action_repeat=1):
    env = wrappers.EpisodeWrapper(wrappers.VmapWrapper(env), episode_length, action_repeat)
    return wrappers.AutoResetWrapper(env, mode="first")


def public(state):
    info = {k: state.info[k] for k in ("steps", "truncation", "episode_done", "episode_metrics")}
    totals = vars(state.info["eval_metrics"])
    return state.pipeline_state, state.obs, state.reward, state.done, state.metrics, info, totals


@pytest.mark.parametrize(
    ("make", "limit", "repeat", "falls"),
    [
        (lambda: brax.envs.get_environment("fast", obs_mode="dict_state"), 6, 2, False),
        pytest.param(lambda: adapt(brax.envs.get_environment(POLE)), 6, 1, True, marks=SLOW),
        pytest.param(lambda: envs.get_environment(POLE), 12, 1, True, marks=SLOW),
    ],
    ids=["brax's env", "adapted env", "our env"],
)
def test_the_two_stacks_match_step_for_step(make, limit, repeat, falls):
    env = make()
    ours = history(wrappers.EvalWrapper(like_brax(env, limit, repeat)), 50, env.action_size)
    theirs = history(training.EvalWrapper(training.wrap(env, limit, repeat)), 50, env.action_size)
    assert type(ours) is type(theirs)
    jax.tree.map(
        lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-5, atol=1e-5),
        *map(public, (ours, theirs)),
    )
    assert ours.info["truncation"].any()
    assert (ours.done > ours.info["truncation"]).any() == falls


@pytest.mark.parametrize("start", ["first", "fresh"])
def test_a_playground_env_restarts_its_data_and_info(start):
    env = like_brax(Playground(), 3) if start == "first" else wrappers.wrap(Playground(), 3)
    states = history(wrappers.EvalWrapper(env), 6)
    assert type(states) is PlaygroundState
    np.testing.assert_array_equal(states.info["age"][:, 0], [1, 2, 0, 1, 2, 0])
    np.testing.assert_array_equal(states.obs["state"], states.data)
    first = jax.vmap(jax.random.uniform)(KEYS)
    np.testing.assert_array_equal(states.data[2] == first, start == "first")
    totals = states.info["eval_metrics"].episode_metrics["reward"][-1]
    np.testing.assert_allclose(totals, states.reward[:3].sum(0), atol=1e-6)


@pytest.mark.slow
def test_wrap_gives_an_adapted_env_fresh_starts():
    states = history(wrappers.wrap(adapt(brax.envs.get_environment(POLE)), 1), 5)
    assert type(states) is brax.envs.State
    assert len(np.unique(states.obs[..., 0])) == 20


@pytest.mark.parametrize("library", [wrappers, training], ids=["our wrap", "brax's wrap"])
@pytest.mark.slow
def test_a_randomization_fn_written_for_brax_varies_our_env(library):
    def randomization_fn(sys):
        @jax.vmap
        def draw(key):
            return sys.opt.gravity.at[2].set(jax.random.uniform(key, minval=-12, maxval=-2))

        in_axes = jax.tree.map(lambda _: None, sys).tree_replace({"opt.gravity": 0})
        return sys.tree_replace({"opt.gravity": draw(KEYS)}), in_axes

    env = envs.get_environment("hopper", reset_noise_scale=0.0)
    batch = library.wrap(env, randomization_fn=randomization_fn)
    state = jax.jit(lambda: batch.step(batch.reset(KEYS), jnp.zeros((4, 3))))()
    gravity = jax.vmap(lambda key: jax.random.uniform(key, minval=-12, maxval=-2))(KEYS)
    # The hopper starts above the floor, in free fall.
    np.testing.assert_allclose(state.pipeline_state.qd[:, 1], gravity * env.dt, rtol=1e-4)
    assert env.sys.opt.gravity[2] == np.float32(-9.81)


@pytest.mark.slow
def test_the_normalizers_outside_braxs_wrappers_act_as_outside_ours():
    theirs, ours = (normalized(wrap(envs.Pendulum(), 3)) for wrap in (training.wrap, like_brax))
    got, want = history(theirs, 2), history(ours, 2)
    assert got.info["obs_statistics"].count.round().tolist() == [[8], [12]]
    close(got.obs, want.obs)
    close(got.reward, want.reward)


@pytest.mark.parametrize(
    "wrapper", [wrappers.NormalizeObservationWrapper, wrappers.NormalizeRewardWrapper]
)
def test_a_normalizer_inside_another_librarys_auto_reset_is_refused(wrapper):
    for env in (
        training.wrap(wrapper(envs.Pendulum())),
        playground.wrap_for_brax_training(wrapper(Playground())),
    ):
        with pytest.raises(ValueError, match=f"{wrapper.__name__} is inside.*wrappers.wrap"):
            history(env, 1)


@pytest.mark.slow
def test_ours_go_outside_playgrounds_full_reset():
    env = playground.wrap_for_brax_training(Playground(), 2, full_reset=True)
    plain, got = history(env, 5), history(normalized(wrappers.EvalWrapper(env)), 5)
    close(got.info["raw_obs"]["state"], plain.obs["state"])
    close(got.info["obs_statistics"].count[-1], 24)
    close(got.info["eval_metrics"].episode_metrics["reward"][-1], plain.reward[:2].sum(0))
