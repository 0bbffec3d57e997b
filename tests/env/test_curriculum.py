"""`reset` reads the keys in `lasting_info` from the episode before, whoever starts the next."""

import jax
import numpy as np
import pytest
from brax.envs.wrappers import training as brax_wrappers
from gymnasium.vector import AutoresetMode
from mujoco_playground import wrapper as playground_wrappers
from numpy.testing import assert_allclose, assert_array_equal

import jumpylite as jp
from jumpylite import envs, rollouts, training, wrappers
from jumpylite.interop.gymnasium import GymEnv, GymVectorEnv
from jumpylite.interop.playground import adapt
from tests.interop.playground.slider import Slider
from tests.modes import Mode, tiers
from tests.wrappers.counter import ORDERS, play, stack

# Three tiles, each 10 cm higher than the last.
TERRAIN = """<mujoco><worldbody>
  <geom type="box" size=".4 .4 .1" pos="0 0 -.1"/>
  <geom type="box" size=".4 .4 .1" pos="1 0 0"/>
  <geom type="box" size=".4 .4 .1" pos="2 0 .1"/>
  <body name="ball"><freejoint name="root"/><geom size=".1"/></body>
</worldbody>
<actuator><motor joint="root" gear="1 0 0 0 0 0" ctrlrange="-1 1"/></actuator></mujoco>"""


class Tiles(envs.Task):
    """A ball starts on the tile of its level, which rises if the last action was positive."""

    xml_file, frame_skip = TERRAIN, 5
    lasting_info = ("level", "solved")

    def start(self, rng):
        return jp.array([0, 0, 0.1, 1, 0, 0, 0]) + self.level() * TILE, jp.zeros(6)

    def level(self):
        return jp.minimum(self.last_info.get("level", 0) + self.last_info.get("solved", 0), 2)

    def reset(self, rng):
        return super().reset(rng).replace(info={"level": self.level(), "solved": False})

    def step(self, state, action):
        state = super().step(state, action)
        return state.replace(info={**state.info, "solved": action[0] > 0})

    def observe(self, data):
        return data.q[:1]

    def rewards(self, data, action, report):
        return {"height": 10 * data.q[2] - 1}


class Ladder(envs.Env):
    """Observes and pays its level, which rises with each episode."""

    action_size, lasting_info = 1, ("level",)

    def reset(self, rng):
        level = jp.asarray(self.last_info.get("level", 0) + 1, float)
        # With a wide state, a large batch resets only the envs that have ended.
        return envs.State(
            jp.random.uniform(rng, (40,)), level[None], 0.0, 0.0, {}, {"level": level}
        )

    def step(self, state, action):
        return state.replace(reward=state.obs[0], done=jp.asarray(action[0] > 0, float))


class Rising(envs.Wrapper):
    """Starts a pendulum half a radian further each time."""

    lasting_info = ("angle",)

    def reset(self, rng):
        angle = self.last_info.get("angle", jp.zeros(1)) + 0.5
        state = self.env.reset_to(rng, angle, jp.zeros(1))
        return state.replace(info={**state.info, "angle": angle})


class Stairs(Slider):
    """Each step adds 1 to the level, and each reset after the first adds 10."""

    lasting_info = ("level",)

    def reset(self, rng):
        return super().reset(rng).replace(info={"level": self.last_info.get("level", -10.0) + 10})


TILE = np.array([1, 0, 0.1, 0, 0, 0, 0])
CASES = [(order, "mujoco", "numpy") for order in ORDERS] + [("EAV", "simd", "jit")]
MORE = [("VEA", "mujoco", "jit"), ("VEA", "simd", "vmap"), ("EAV", "simd", "numpy")]


@pytest.mark.parametrize(("order", "backend", "mode"), tiers(CASES + MORE, CASES))
def test_a_level_rises_with_success_and_chooses_the_tile(order, backend, mode):
    env = stack(Tiles(backend=backend), order, limit=2)
    actions = np.repeat([[1, -1], [1, 1], [1, -1], [-1, 1]], 2, axis=0)[..., None] * 0.5
    states = play(env, Mode(mode), 8, actions=actions)
    levels = [[1, 0], [2, 1], [2, 1], [2, 2]]
    assert_array_equal([states.info["level"][1::2], states.obs[1::2, :, 0]], [levels, levels])
    assert_allclose(states.reward[2::2], levels[:3], atol=0.004)  # It has not begun to fall.
    assert not env.unwrapped.last_info


def test_it_works_beneath_a_randomization_and_beside_keep():
    def heavier(sys, key):
        return sys.replace(body_mass=sys.body_mass * jp.random.uniform(key, minval=1, maxval=2))

    env = wrappers.RandomizeWrapper(Tiles(backend="mujoco"), heavier)
    for keep in True, ["level"]:
        states = play(stack(env, "VEA", 1, keep=keep), Mode("numpy"), 2, actions=np.ones((2, 2, 1)))
        assert_array_equal([states.info["level"][:, 0], states.obs[:, 0, 0]], [[1, 2], [1, 2]])


def test_a_wrapper_can_hold_the_level_and_start_its_env_at_a_pose():
    states = play(stack(Rising(envs.Pendulum()), "VEA", 1), Mode("numpy"), 3)
    assert_array_equal(states.pipeline_state.q[:, 0, 0], [1, 1.5, 2])


@pytest.mark.parametrize("order", ["AV", "VEA"])
def test_each_env_of_a_large_batch_has_its_own_level(order):
    ends = np.random.default_rng(0).random((4, 512, 1)) < 0.05
    states = play(stack(Ladder(), order, 9, size=512), Mode("jit"), 4, actions=np.float32(ends))
    assert_array_equal(states.obs, 1 + ends.cumsum(0))


@pytest.mark.parametrize(("order", "library"), [("V", jax), ("EAV", jp), ("VEA", jp)])
def test_the_rollouts_go_on_from_it(order, library):
    env, key = stack(Ladder(), order, 9), library.random.PRNGKey(0)
    episodes = rollouts.collect(
        env, lambda obs, key: 0 * obs, key, n_trajectories=6, max_timestep=2
    )
    assert [x.reward[0] for x in episodes] == [1, 1, 2, 2, 3, 3]


def test_the_gymnasium_adapters_go_on_from_it_until_they_are_seeded():
    single, batch = GymEnv(Ladder()), GymVectorEnv(Ladder(), 2, AutoresetMode.SAME_STEP)
    assert [single.reset(seed=seed)[0][0] for seed in (0, None, None, 0)] == [1, 2, 3, 1]
    batch.reset(seed=0)
    assert_array_equal(batch.step(np.array([[1], [0]]))[0][:, 0], [2, 1])
    assert_array_equal(batch.reset(seed=[None, 0])[0][:, 0], [3, 1])


def test_setting_a_pose_stays_on_the_level():
    class Showing(envs.Wrapper):
        lasting_info = ("level",)

        def reset(self, rng):
            state, level = self.env.reset(rng), self.last_info.get("level", 0.0) + 1
            return state.replace(obs=jp.full(3, level), info={**state.info, "level": level})

    env = GymEnv(Showing(envs.Pendulum()))
    for seed, level in (0, 1), (None, 2), (0, 1):
        env.reset(seed=seed)
        env.set_state([0.0], [0.0])
        assert env.state.obs[0] == env.state.info["level"] == level


def test_what_cannot_work_is_refused():
    with pytest.raises(ValueError, match=r"\['level'\].*mode='fresh'"):
        wrappers.AutoResetWrapper(Ladder(), "first")
    env, key = Ladder(), jp.random.PRNGKey(0)
    env.lasting_info = ("levle",)
    with pytest.raises(ValueError, match="lasting_info names 'levle'"):
        wrappers.reset_after(env, env.reset(key), key)


def test_it_is_declared_in_the_class():
    with pytest.raises(AttributeError, match="in the body of the class"):
        envs.Wrapper(Ladder()).lasting_info = ("level",)


def one_step(env):
    keys, action = np.zeros((2, 2), np.uint32), np.zeros((2, env.action_size), np.float32)
    return jax.eval_shape(lambda keys: env.step(env.reset(keys), action), keys)


@pytest.mark.parametrize(
    "make", [Ladder, lambda: Tiles(backend="mujoco"), lambda: Rising(envs.Pendulum())]
)
def test_braxs_auto_reset_is_refused(make):
    with pytest.raises(ValueError, match=r"from the last episode.*wrap_env_fn=wrappers\.wrap"):
        one_step(brax_wrappers.wrap(make(), 3))


@pytest.mark.slow
def test_an_adapted_env_climbs_under_our_auto_reset_and_refuses_playgrounds():
    env = adapt(Stairs(), "mujoco")
    for full_reset in False, True:
        with pytest.raises(ValueError, match=r"Stairs.*wrap_env_fn=wrappers\.wrap"):
            one_step(playground_wrappers.wrap_for_brax_training(env, full_reset=full_reset))
    states = play(stack(env, "VEA", 2), Mode("jit"), 4, actions=np.zeros((4, 2, 2), np.float32))
    assert_array_equal(states.info["level"][:, 0], [1, 12, 13, 24])


def test_a_wrapper_that_holds_the_level_outside_the_auto_reset_is_refused():
    with pytest.raises(ValueError, match="auto_reset=False"):
        play(Rising(envs.create("pendulum", 1)), Mode("numpy"), 1)
    env = wrappers.AutoResetWrapper(Rising(envs.create("pendulum", 1, auto_reset=False)))
    assert_array_equal(play(env, Mode("numpy"), 2).info["angle"][:, 0], [1, 1.5])


def test_a_level_outside_the_batch_needs_a_row_for_each_env():
    class Counting(envs.Wrapper):
        lasting_info, shape = ("starts",), ()

        def reset(self, rng):
            starts = self.last_info.get("starts", jp.zeros(self.shape)) + 1
            state = self.env.reset(rng)
            return state.replace(info={**state.info, "starts": starts})

    class InRows(Counting):
        info_axes, shape = {"starts": 0}, (2,)

    batch, ends = stack(Ladder(), "V"), np.array([[[1.0], [0.0]]] * 2)
    with pytest.raises(ValueError, match="'starts', which the whole batch shares"):
        play(stack(Counting(batch), "A"), Mode("numpy"), 2, actions=ends)
    states = play(stack(InRows(batch), "A"), Mode("numpy"), 2, actions=ends)
    assert_array_equal([states.info["starts"], states.info["level"]], [[[2, 1], [3, 1]]] * 2)


@pytest.mark.slow
def test_the_learner_climbs_the_levels():
    env, settings = stack(Tiles(), "EA", 4), {"num_envs": 32, "unroll": 4, "minibatch": 128}
    curve = training.ppo(env, jp.random.PRNGKey(0), steps=128 * 30, **settings).curve
    assert curve["mean_reward"][0] < 0.5 and curve["mean_reward"][-1] > 1.9
