"""Starting from a chosen pose, and moving to one."""

import dataclasses

import brax.envs
import gymnasium
import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jumpylite as jp
from jumpylite import envs, physics, wrappers
from jumpylite.interop.brax import adapt
from jumpylite.interop.gymnasium import GymEnv
from tests.envs.tasks import TASKS
from tests.envs.test_subclasses import Nested, Reshaped, both_backends
from tests.wrappers.counter import ORDERS, Counter, stack

KEY = jp.random.PRNGKey(0)


@pytest.mark.parametrize("name", TASKS)
def test_the_pose_of_a_reset_gives_that_reset(name):
    env = envs.create(name, auto_reset=False)
    expected = env.reset(jp.random.PRNGKey(1))
    state = env.reset_to(KEY, expected.pipeline_state.q, expected.pipeline_state.qd)
    jax.tree.map(assert_array_equal, state, expected)


@both_backends
@pytest.mark.parametrize("order", ORDERS)
def test_a_batch_starts_there_once(order, mode):
    env = stack(envs.Pendulum(), order, limit=1)
    state = mode(env.reset_to)(mode.key(0), np.array([[0.5], [1.0]]), np.array([3.0]))
    assert_allclose(state.obs, [[np.cos(x), np.sin(x), 3] for x in (0.5, 1)], rtol=1e-6)
    usual = env.step(env.reset(KEY), jp.zeros((2, 1)))
    assert_allclose(env.step(jp.to_numpy(state), jp.zeros((2, 1))).obs, usual.obs)


def test_through_randomization_and_wrappers_that_know_nothing_of_it():
    def lifted(sys):
        axes = jax.tree.map(lambda x: None, sys).tree_replace({"qpos0": 0})
        return sys.tree_replace({"qpos0": sys.qpos0 + jp.array([[0.0], [0.25]])}), axes

    q = jp.zeros((2, 6)).at[:, 1].set(jp.array([2.0, 3.0]))
    hopper = envs.Hopper()
    fixed = wrappers.wrap(hopper, randomization_fn=lifted)
    state = fixed.reset_to(jp.random.split(KEY), q, jp.zeros(6))
    assert_allclose(state.pipeline_state.xpos[:, 1, 2], [2, 2.75])

    inner = brax.envs.wrappers.training.EpisodeWrapper(Reshaped(hopper), 5, 1)
    drawn = wrappers.RandomizeWrapper(
        wrappers.VmapWrapper(inner, 2),
        lambda sys, key: sys.replace(body_mass=sys.body_mass * (1 + jp.random.uniform(key))),
    )
    state = wrappers.EvalWrapper(drawn).reset_to(KEY, q, jp.zeros(6))
    assert_array_equal(state.obs["some"][:, 0], [20, 30])
    assert_array_equal(state.info["sys"].body_mass, drawn.reset(KEY).info["sys"].body_mass)
    assert "steps" in state.info


class OwnStart(envs.Env):
    reset, step = Counter.reset, Counter.step

    def reset_to(self, rng, q, qd):
        return envs.State(None, jp.concatenate([q, qd]), jp.zeros(()), jp.zeros(()))


@pytest.mark.parametrize(
    ("make", "size"),
    [
        (lambda: envs.InvertedPendulum(), 2),
        (lambda: wrappers.ClipActionWrapper(envs.InvertedPendulum()), 2),
        (lambda: adapt(brax.envs.get_environment("inverted_pendulum")), 2),
        (OwnStart, 1),
    ],
    ids=["task", "our wrapper", "adapted", "own method"],
)
def test_braxs_wrappers_are_not_skipped_when_they_are_outermost(make, size):
    class Doubled(brax.envs.Wrapper):
        def reset(self, rng):
            state = self.env.reset(rng)
            return state.replace(obs=2 * state.obs)

    env, q = make(), np.full(size, 0.25)
    outer = brax.envs.training.wrap(Doubled(env))
    state = jax.jit(outer.reset_to)(jax.random.split(KEY, 3), q, q)
    assert_array_equal(state.obs, np.full((3, 2 * size), 0.5))
    assert_array_equal(state.info["first_obs"], state.obs)
    assert_array_equal(outer.unwrapped.reset_to(KEY, q, q).obs, 0.25)


def test_the_callers_pose_wins_over_a_wrappers():
    class Upright(envs.Wrapper):
        def reset(self, rng):
            return self.env.reset_to(rng, jp.zeros(1), jp.zeros(1))

    assert_array_equal(Upright(envs.Pendulum()).reset_to(KEY, [0.0], [3.0]).obs, [1, 0, 3])


def test_a_wrapper_that_keeps_the_reset_takes_the_pose_and_one_that_would_drop_it_says_so():
    class Holding(envs.Wrapper):
        def __init__(self, env, starter):
            super().__init__(env)
            self.held = starter.reset

        def reset(self, rng):
            return self.held(rng)

    env, pose = envs.Hopper(), (jp.ones(6), jp.ones(6))
    assert_array_equal(Holding(env, env).reset_to(KEY, *pose).pipeline_state.q, 1)
    with pytest.raises(NotImplementedError, match=r"Holding\.reset does not call"):
        Holding(env, envs.Hopper()).reset_to(KEY, *pose)


def test_an_env_with_a_reset_of_its_own():
    data = Nested().reset_to(KEY, [0, 2, 0, 0, 0, 0], jp.ones(6)).pipeline_state["physics"]
    assert (data.xpos[1, 2], data.qd[0]) == (2, 1)
    env = adapt(brax.envs.get_environment("inverted_pendulum"))
    assert_array_equal(env.reset_to(KEY, [1, 0], [3, 4]).obs, [1, 0, 3, 4])


def test_moving_the_ant_earns_nothing_or_says_what_to_call():
    env = envs.create("ant")
    state, action = env.reset(KEY), jp.zeros(8)
    data, expected = state.pipeline_state, env.step(state, action).reward
    q = data.q.at[0].add(1.0)
    forwarded = state.replace(pipeline_state=physics.forward(env.sys, data.replace(q=q)))
    for moved in (env.reset_to(KEY, q, data.qd), forwarded):
        assert_allclose(env.step(moved, action).reward, expected, atol=1e-4)
    with pytest.warns(UserWarning, match=r"reset_to.*physics\.forward"):
        state.replace(pipeline_state=data.replace(q=q))
    with pytest.warns(UserWarning, match="reset_to"):
        jax.eval_shape(lambda state: state.tree_replace({"pipeline_state.q": q}), state)
    moved = data.replace(q=q).replace(qd=data.qd + 1)
    with pytest.warns(UserWarning, match="reset_to"):
        dataclasses.replace(state, pipeline_state=moved)
    with pytest.warns(UserWarning, match="reset_to"):
        env.reset(KEY).replace(pipeline_state=moved)
    state.tree_replace({"pipeline_state.qd": data.qd + 1})  # A push leaves the pose as it is.


@pytest.mark.slow
def test_the_ants_reward_has_no_gradient_by_its_place(x64):
    env = envs.create("ant")
    data = env.reset(KEY).pipeline_state
    gradient = jax.grad(lambda q: env.step(env.reset_to(KEY, q, data.qd), jp.zeros(8)).reward)
    assert_allclose(jax.jit(gradient)(data.q)[:2], 0, atol=1e-5)


def test_set_state_is_gymnasiums(x64):
    ours, theirs = (
        gymnasium.make("jumpylite.interop.gymnasium:jumpylite/ant-v0"),
        gymnasium.make("Ant-v5"),
    )
    q, qd = theirs.unwrapped.init_qpos + np.eye(15)[0], np.linspace(-1, 1, 14)
    results = []
    for env in (ours, theirs):
        env.reset(seed=0)
        env.step(np.zeros(8))
        env.unwrapped.set_state(q, qd)
        obs, reward, *_ = env.step(np.full(8, 0.5))
        results.append([*obs, reward])
    assert_allclose(*results, atol=1e-6)
    assert_allclose(ours.unwrapped.state.pipeline_state.time, theirs.unwrapped.data.time)


class Drawing(envs.PipelineEnv):
    """A cart and pole whose `reset` takes its observation and `info` from `first`."""

    def __init__(self, first, random=True):
        super().__init__(envs.InvertedPendulum().sys)
        self.first, self.random = first, random

    def reset(self, rng):
        draw = jp.random.uniform(rng, (4,)) if self.random else jp.zeros(4)
        angle, qd, goal = 0.1 * draw[0], draw[1:3], draw[3:]
        q = jp.zeros(2).at[1].set(angle) if self.random else jp.zeros(2)
        data = self.pipeline_init(q, qd)
        obs, info = self.first(data=data, q=q, qd=qd, angle=angle, goal=goal)
        return envs.State(data, obs, 0.0, 0.0, {}, info)

    def step(self, state, action):
        data = self.pipeline_step(state.pipeline_state, action)
        return state.replace(pipeline_state=data, obs=state.obs.at[:2].set(data.q))


@both_backends
@pytest.mark.parametrize(
    ("first", "random"),
    [
        (lambda q, **_: (q, {}), True),
        (lambda data, qd, **_: (jp.concatenate([data.q, 2 * qd]), {}), True),
        (lambda data, angle, **_: (jp.stack([data.q[0], jp.cos(angle)]), {}), True),
        (lambda data, q, **_: (data.q, {"start": q[1]}), True),
        (lambda q, **_: (q, {}), False),
    ],
    ids=["q", "qd", "a piece", "info", "constant"],
)
def test_a_reset_that_describes_the_pose_that_it_drew_is_refused(first, random, mode):
    env = wrappers.EpisodeWrapper(Drawing(first, random), 5)
    with pytest.raises(NotImplementedError, match=r"Drawing\.reset .*result of pipeline_init"):
        mode(env.reset_to)(mode.key(0), np.ones(2), np.ones(2))


@both_backends
def test_a_goal_from_the_same_draw_as_the_pose_is_kept(mode):
    env = Drawing(lambda data, goal, **_: (jp.concatenate([data.q, goal]), {"goal": goal}))
    state = mode(env.reset_to)(mode.key(0), np.array([0.5, 0.25]), np.ones(2))
    assert_array_equal(state.obs, [0.5, 0.25, jax.random.uniform(KEY, (4,))[3]])


def test_a_reset_is_traced_once_and_need_not_be_traceable():
    modes = []
    env = Drawing(lambda data, **_: (modes.append(jp.backend_of(data.q)) or data.q, {}))
    drawn = wrappers.RandomizeWrapper(env, lambda sys, key: sys.replace(body_mass=sys.body_mass))
    for _ in range(3):
        drawn.reset_to(KEY, jp.ones(2), jp.ones(2))
    assert modes.count("jax") == 1
    env = Drawing(lambda data, goal, **_: (data.q if goal[0] < 2 else None, {}))
    assert_array_equal(env.reset_to(KEY, jp.ones(2), jp.ones(2)).obs, 1)


def test_a_reset_that_cannot_be_traced_is_tried_once():
    modes = []

    def first(data, **_):
        modes.append(jp.backend_of(data.q))
        return np.asarray(data.q), {}

    env = Drawing(first)
    for _ in range(3):
        env.reset_to(KEY, jp.ones(2), jp.ones(2))
    assert modes.count("jax") == 1


def test_changing_an_env_that_numpy_runs_recompiles_nothing():
    traces = []
    policy = jax.jit(lambda obs: traces.append(obs))
    env = Drawing(lambda data, **_: (data.q, {}))
    for level in (1, 2, 3):
        env.random = level
        policy(env.reset_to(KEY, jp.ones(2), jp.ones(2)).obs)
    assert len(traces) == 1


def test_set_state_keeps_what_reset_noted_of_its_own_pose():
    env = GymEnv(Drawing(lambda data, q, **_: (data.q, {"start": q[1]})))
    obs, _ = env.reset(seed=0)
    env.set_state(np.ones(2), np.ones(2))
    assert_array_equal(env.state.obs, 1)
    assert env.state.info["start"] == obs[1]
    stale = GymEnv(Drawing(lambda q, **_: (q, {})))
    stale.reset(seed=0)
    with pytest.raises(NotImplementedError, match="also uses the pose that it drew"):
        stale.set_state(np.ones(2), np.ones(2))


class Twice(Nested):
    def reset(self, rng):
        super().reset(rng)
        return super().reset(rng)


@pytest.mark.parametrize(
    ("env", "q", "error", "says"),
    [
        (lambda: envs.create("hopper"), np.zeros(5), ValueError, r"shape \(6,\)"),
        (lambda: envs.create("pendulum"), np.zeros(2), ValueError, r"shape \(1,\)"),
        (lambda: envs.create("hopper", batch_size=2), np.zeros((3, 6)), ValueError, r"\(2, nq\)"),
        (lambda: stack(Counter(), "E"), np.zeros(6), NotImplementedError, "Define reset_to"),
        (Twice, np.zeros(6), NotImplementedError, "Twice.reset makes 2"),
    ],
)
def test_bad_input(env, q, error, says):
    with pytest.raises(error, match=says):
        env().reset_to(KEY, q, np.zeros(6))
