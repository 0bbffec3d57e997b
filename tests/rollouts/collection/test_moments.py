"""`find_first` and `replay`, against rollouts that keep every state."""

import jax
import numpy as np
import pytest
from brax.envs.wrappers import training

import jumpylite as jp
from jumpylite import envs, wrappers
from jumpylite.protocol import Env, State, Wrapper
from jumpylite.rollouts import Policy, find_first, mlp_policy, random_policy, replay, rollout
from tests.modes import tiers
from tests.rollouts.counters import BACKENDS, Counter, compilations, idle, key_for, noisy, wrapped
from tests.wrappers.counter import stack

TRAP = {"invalid": "raise", "divide": "raise"}


class Walk(Env):
    """Adds up its actions from a start in [0, 1). It observes the root of the way to `edge`."""

    action_size = 1

    def __init__(self, edge):
        self.edge = edge

    def reset(self, rng):
        x = jp.random.uniform(rng)
        return State(x, self.observe(x), 0.0, 0.0, info={"best": jp.array([-np.inf, 0.0])})

    def step(self, state, action):
        x = state.pipeline_state + action[0]
        best = state.info["best"].at[0].set(jp.where(x > 2, x, -np.inf))
        info = state.info | {"best": best}
        return state.replace(pipeline_state=x, obs=self.observe(x), reward=x, info=info)

    def observe(self, x):
        return {"imu": jp.stack([x, x, jp.sqrt(self.edge - x)]), "range": jp.array([np.inf])}


class Centred(Wrapper):
    """Its reward needs the whole batch."""

    def step(self, state, action):
        state = self.env.step(state, action)
        return state.replace(reward=state.reward - state.reward.mean())


def limited(env, length=50):
    return wrappers.AutoResetWrapper(wrappers.EpisodeWrapper(env, length))


def first_true(mask):
    step, member = np.argwhere(np.asarray(mask).reshape(len(mask), -1))[0]
    return step, member


def assert_close(actual, expected, atol=1e-5):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=atol), actual, expected)


def part(tree, *index):
    return jax.tree.map(lambda x: np.asarray(x)[index], tree)


STACKS = {
    "single": limited,
    "batch outside": lambda env: wrappers.VmapWrapper(limited(env), 6),
    "batch inside": lambda env: wrappers.EvalWrapper(limited(wrappers.VmapWrapper(env, 6))),
    "own wrapper outside": lambda env: Centred(wrappers.VmapWrapper(limited(env), 6)),
    "brax's batch": lambda env: training.VmapWrapper(limited(env), 6),
}


@pytest.mark.parametrize(
    ("stack", "backend"),
    tiers(
        [*((x, "jax") for x in STACKS), ("batch outside", "numpy"), ("batch inside", "typed")],
        [("own wrapper outside", "jax"), ("batch outside", "numpy")],
    ),
)
def test_it_finds_the_rollouts_first_nan_and_one_line_repeats_it(stack, backend):
    env, key = STACKS[stack](Walk(9.0)), key_for(backend, 3)
    with np.errstate(invalid="ignore"):
        traj = rollout(env, noisy, key, 30)
        moment = find_first(env, noisy, key, 30)
    step, member = first_true(np.isnan(traj.next_obs["imu"][..., 2]))
    index = (step,) if stack == "single" else (step, member)
    assert (moment.step, moment.member, moment.cause) == (step, member, "obs['imu'][2] is nan")
    assert_close((moment.state.obs, moment.action), part((traj.obs, traj.action), *index), 0)
    with jp.numpy_only():
        with np.errstate(**TRAP), pytest.raises(FloatingPointError, match="sqrt"):
            moment.env.step(moment.state, moment.action)
        with np.errstate(invalid="ignore"):
            assert_close(moment.repeat().reward, traj.reward[index])
    with np.errstate(invalid="ignore"):
        assert find_first(env, noisy, key, step) is None


def test_a_fault_in_an_episodes_last_step_is_not_hidden_by_the_reset():
    env = wrappers.VmapWrapper(limited(Walk(3.0), 3), 2)
    moment = find_first(env, lambda obs, key: jp.ones((2, 1)), key_for("jax"), 9)
    assert (moment.step, moment.cause) == (2, "info['final_obs']['imu'][2] is nan")


class Spoiling(Walk):
    """On its third step, it spoils a field that no observation shows."""

    def step(self, state, action):
        state = super().step(state, action)
        spoilt = jp.where(state.pipeline_state >= 3, np.nan, 0.0)
        if self.edge == 8:
            return state.replace(pipeline_state=state.pipeline_state + spoilt)
        return state.replace(info=state.info | {"best": state.info["best"].at[1].set(spoilt)})


@pytest.mark.parametrize(
    ("order", "options", "backend", "edge"),
    [
        ("EAV", {}, "jax", 9),
        ("VAE", {"repeat": 3}, "jax", 8),
        ("VEA", {"mode": "first"}, "numpy", 9),
    ],
)
def test_a_nan_that_the_reset_overwrites(order, options, backend, edge):
    env = stack(Spoiling(edge), order, limit=3, **options)
    moment = find_first(env, lambda obs, key: jp.array([[0.0], [1.0]]), key_for(backend), 9)
    field = "pipeline_state" if edge == 8 else "info['best'][1]"
    assert moment.cause == f"{field} is nan before the reset that ends this step"
    assert (moment.step, moment.member) == (0 if "repeat" in options else 2, 1)
    assert moment.repeat().info.keys() == moment.next_state.info.keys()


@pytest.mark.parametrize("name", ["episode_metrics", "eval_metrics", "before_reset"])
def test_an_envs_own_key_is_searched_whatever_its_name(name):
    class Named(Wrapper):
        def reset(self, rng):
            return self.env.reset(rng).replace(info={name: 0.0})

        def step(self, state, action):
            new = self.env.step(state, action)
            return new.replace(info={**new.info, name: jp.where(new.obs[0] == 2, np.nan, 0.0)})

    moment = find_first(wrappers.AutoResetWrapper(Named(Counter(9))), idle, key_for("numpy"), 5)
    assert (moment.step, moment.cause) == (1, f"info[{name!r}] is nan")


def test_a_fault_in_the_first_reset():
    env, key = wrappers.VmapWrapper(limited(Walk(0.7)), 16), key_for("jax")
    moment = find_first(env, idle, key, 5)
    starts = jax.vmap(jax.random.uniform)(jax.random.split(key, 16))
    assert (moment.step, moment.member) == (0, np.argmax(starts > 0.7))
    assert moment.cause == "obs['imu'][2] is nan after the first reset"
    with np.errstate(invalid="ignore"):
        assert moment.repeat().pipeline_state == starts[moment.member]


@pytest.mark.slow
def test_a_fault_in_a_later_reset():
    env, key = wrappers.VmapWrapper(limited(Walk(0.98), 2), 3), key_for("jax")
    step, member = first_true(np.isnan(rollout(env, idle, key, 200).obs["imu"][..., 2]))
    moment = find_first(env, idle, key, 200)
    assert step > 2 and (moment.step, moment.member) == (step - 1, member)
    assert moment.cause == "obs['imu'][2] is nan after the reset that ends this step"
    with np.errstate(**TRAP), pytest.raises(FloatingPointError):
        moment.env.step(moment.state, moment.action)


@pytest.mark.slow
def test_a_fault_in_the_policy_is_named_though_the_physics_diverges_too():
    def policy(memory, obs, key):
        return jp.log(jp.random.uniform(key, (4, 1)) - memory[:, None]), memory + 0.001

    env, key = envs.create("pendulum", batch_size=4), key_for("jax")
    policy = Policy(policy, memory=0.0)
    step, member = first_true(np.isnan(rollout(env, policy, key, 150).action))
    moment = find_first(env, policy, key, 150)
    assert (moment.step, moment.member, moment.cause) == (step, member, "action[0] is nan")
    with jp.numpy_only(), np.errstate(**TRAP), pytest.raises(FloatingPointError, match="log"):
        moment.repeat()


def test_divergence_is_a_fault_though_every_value_stays_finite():
    class Kicked(envs.Hopper):
        def step(self, state, action):
            data = state.pipeline_state
            kicked = data.replace(qd=jp.where(action[0] > 0.95, 1e15, data.qd))
            return super().step(state.replace(pipeline_state=kicked), action)

    env, key = wrappers.VmapWrapper(limited(Kicked()), 2), key_for("numpy")
    policy = random_policy(env)
    moment = find_first(env, policy, key, 100)
    assert (moment.step, moment.member) == first_true(rollout(env, policy, key, 100).diverged)
    assert "diverged" in moment.cause and moment.repeat().info["diverged"] == 1


class Lidar(Env):
    """A few episodes start with an infinite range. With `overflow`, step 4 makes another."""

    action_size = 1

    def __init__(self, overflow):
        self.overflow = overflow

    def reset(self, rng):
        far = jp.where(jp.random.uniform(rng) > 0.9, np.inf, 1.0)
        return State(None, jp.stack([0.0, far, 0.0]), 0.0, 0.0)

    def step(self, state, action):
        obs = state.obs + jp.array([1.0, 0.0, 0.0])
        return state.replace(obs=obs.at[2].set(jp.where(obs[0] > self.overflow, np.inf, 0.0)))


@pytest.mark.parametrize("backend", tiers(BACKENDS, ["numpy"]))
def test_an_infinity_from_any_reset_is_no_fault_and_one_beside_it_is(backend):
    env, key = limited(Lidar(np.inf), 3), key_for(backend, 1)
    ranges = rollout(env, idle, key, 90).obs[:, 1]
    assert np.isfinite(ranges[0]) and np.isinf(ranges).any()
    assert find_first(env, idle, key, 90) is None
    moment = find_first(wrappers.VmapWrapper(Lidar(4), 40), idle, key, 9)
    assert (moment.step, moment.member, moment.cause) == (4, 0, "obs[2] is inf")


@pytest.mark.parametrize("backend", BACKENDS)
def test_when_sees_one_env_across_resets(backend):
    def when(state):
        assert state.obs.shape == (3,)
        return state.reward > 3.97

    env, key = wrapped(2, 3, batch=4), key_for(backend)
    expected = first_true(rollout(env, noisy, key, 100).reward > 3.97)
    moment = find_first(env, noisy, key, 100, when=when)
    assert (moment.step, moment.member) == expected and moment.step > 3
    assert moment.cause == "when(state) holds" and when(moment.repeat())
    with compilations() as found:
        find_first(env, noisy, key_for(backend, 1), 5000, when=when)
    assert not found


def test_when_finds_an_episodes_last_observation_in_final_obs():
    env, key = wrappers.VmapWrapper(limited(Walk(9.0), 3), 2), key_for("jax")

    def stride(obs, key):
        return jp.ones((2, 1))

    assert find_first(env, stride, key, 9, lambda state: state.obs["imu"][0] >= 3) is None
    moment = find_first(env, stride, key, 9, lambda state: state.info["final_obs"]["imu"][0] >= 3)
    assert moment.step == 2 and moment.next_state.done


def heavier(sys, key):
    return sys.tree_replace({"body_mass": sys.body_mass * jp.random.uniform(key, (), minval=0.5)})


def three_masses(sys):
    axes = jax.tree.map(lambda x: None, sys).tree_replace({"body_mass": 0})
    masses = jp.array([[0.5], [1.0], [2.0]]) * sys.body_mass
    return sys.tree_replace({"body_mass": masses}), axes


@pytest.mark.slow
@pytest.mark.parametrize("models", ["one", "each episode", "each env"])
def test_replay_does_not_drift_and_each_moment_repeats_on_its_own_model(models):
    env, key = envs.create("halfcheetah", batch_size=3, episode_length=120), key_for("jax")
    policy = mlp_policy(env, key, hidden=(16,), sampling="gaussian")
    if models == "each episode":
        env = wrappers.RandomizeWrapper(env, heavier)
    elif models == "each env":
        env = wrappers.wrap(env.unwrapped, 120, randomization_fn=three_masses)
        key = jax.random.split(key, 3)
    traj = rollout(env, policy, key, 300)
    moments = list(replay(env, policy, key, 300, member=2))
    assert [(m.step, m.member, m.cause) for m in moments] == [(t, 2, None) for t in range(300)]
    np.testing.assert_array_equal([m.state.obs for m in moments], traj.obs[:, 2])
    np.testing.assert_array_equal([m.action for m in moments], traj.action[:, 2])
    with jp.numpy_only():
        for moment in moments[::17]:
            assert_close(moment.env.step(moment.state, moment.action).obs, moment.next_state.obs)
    pictures = moments[0].env.render(moments[:300:150], height=24, width=24)
    expected = moments[0].env.render(moments[150].state, height=24, width=24)
    assert (pictures[1] == expected).all() and (pictures[0] != expected).any()


def test_replay_names_faults_and_goes_on():
    env = wrappers.VmapWrapper(Walk(3.0), 2)
    moments = replay(env, lambda obs, key: jp.ones((2, 1)), key_for("jax"), 4, member=1)
    assert [m.cause for m in moments] == [None, None, *["obs['imu'][2] is nan"] * 2]


def test_bad_arguments_are_refused_at_the_call():
    env, key = wrapped(3, batch=2), key_for("numpy")
    for member in (2, -1, 0.5, [0]):
        with pytest.raises(ValueError, match="from 0 to 1"):
            replay(env, idle, key, 3, member=member)
    with pytest.raises(ValueError, match="one truth value"):
        find_first(env, idle, key, 3, when=lambda state: state.obs > 0)
    with pytest.raises(TypeError, match="must be a function"):
        find_first(env, idle, key, 3, when=True)
    with pytest.raises(TypeError, match="can't be traced"):
        jax.jit(lambda key: find_first(env, idle, key, 3))(key)
