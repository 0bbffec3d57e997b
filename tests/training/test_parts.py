"""Each part of the learner, against a closed form or a count by hand."""

import functools

import jax
import numpy as np
import pytest

import jumpylite as jp
from jumpylite import envs, training, wrappers
from jumpylite.interop.playground import adapt
from jumpylite.training._agent import (
    Agent,
    Moments,
    action_transforms,
    as_policy,
    inputs_of,
    log_std,
    mlp,
    new_agent,
)
from jumpylite.training._collect import Steps, collect, episodic, staggered
from jumpylite.training._curve import Tally
from jumpylite.training._learn import actor_loss, advantages, critic_loss, steady_value
from jumpylite.training._settings import TASKS, settings_for
from tests.interop.playground.slider import Slider
from tests.training.toys import Aim

KEY = jp.random.PRNGKey(0)


def test_moments_are_those_of_all_rows_in_any_units():
    draws = np.random.default_rng(0).normal(np.arange(5)[:, None, None], size=(5, 200, 4))
    rows = (draws * [1, 1e-9, 1e3, 0] + [0, 0, 1e6, 0.1]).astype(np.float32)
    moments, update = Moments(rows[0, 0], np.zeros(4, np.float32)), jax.jit(Moments.updated)
    for count, batch in enumerate(rows, 1):
        moments = update(moments, batch, 1 / count)
    every = rows.reshape(-1, 4).astype(float)
    np.testing.assert_allclose(moments.mean, every.mean(0), rtol=1e-5)
    np.testing.assert_allclose(moments.variance, every.var(0), rtol=1e-4)
    expected = (every[:, :3] - every[:, :3].mean(0)) / every[:, :3].std(0)
    found = np.asarray(jax.jit(Moments.normalize)(moments, every + np.array([0, 0, 0, 1])))
    np.testing.assert_allclose(found[:, :3], expected, atol=1e-3)
    assert not found[:, 3].any()  # What has never varied is not read.


def steps_with(**fields):
    return Steps(**dict.fromkeys(Steps._fields) | fields)


def test_advantages_are_discounted_sums_of_errors_that_stop_at_ends_and_skip_divergence():
    rng = np.random.default_rng(0)
    reward, value, next_value = rng.normal(size=(3, 12, 6))
    done = rng.random((12, 6)) < 0.3
    diverged = done & (rng.random((12, 6)) < 0.5)
    reward[diverged] = np.nan
    expected = np.zeros((12, 6))
    for t, n in np.ndindex(12, 6):
        for later in range(t, 12):
            if not diverged[later, n]:
                error = reward[later, n] + 0.9 * next_value[later, n] - value[later, n]
                expected[t, n] += (0.9 * 0.7) ** (later - t) * error
            if done[later, n]:
                break
    steps = steps_with(
        reward=reward, value=value, next_value=next_value, done=done, diverged=diverged
    )
    assert diverged.any()
    np.testing.assert_allclose(jax.jit(advantages)(steps, 0.9, 0.7), expected, atol=1e-5)


@pytest.mark.parametrize("ends", [0, 2])
def test_the_steady_value_is_a_geometric_series(ends):
    terminated = np.arange(8) < ends
    steps = steps_with(reward=np.full(8, 3.0), terminated=terminated)
    expected = sum(3 * (0.9 * (1 - ends / 8)) ** t for t in range(500))
    assert jax.jit(steady_value)(steps, 0.9) == pytest.approx(expected, rel=1e-5)


def layer(weight, bias):
    return {"weight": np.array(weight, np.float32), "bias": np.array(bias, np.float32)}


def test_the_actors_loss_is_clipped_and_reports_the_divergence_of_two_gaussians():
    def loss(mean, action, advantage):
        """Of an actor that has moved from 0 to `mean`, with a standard deviation of 0.5."""
        actor = {"layers": [{"weight": jp.zeros((1, 1)), "bias": mean[None]}], "shares": jp.ones(1)}
        batch = {"obs": 0 * action[:, None], "action": action[:, None], "advantage": advantage}
        batch["log_prob"] = -2 * action**2 - np.log(0.5)
        return actor_loss(actor, batch, training.Settings(clip=0.2), 0.5)

    both = jax.jit(jax.value_and_grad(loss, has_aux=True))
    ratio = np.exp(2 * (0.5**2 - 0.2**2))  # At the action 0.5, with the mean 0.3.
    for advantage, expected in (1, (-1.2, 0)), (-1, (ratio, ratio * 0.2 / 0.25)):
        (value, _), slope = both(0.3, np.full(1, 0.5), np.full(1, advantage, float))
        assert (value, slope) == pytest.approx(expected, rel=1e-5)
    actions = np.random.default_rng(0).normal(0, 0.5, 100_000)
    (_, kl), _ = both(0.1, actions, 0 * actions)
    assert kl == pytest.approx(0.1**2 / (2 * 0.5**2), rel=0.02)


def test_the_critics_loss_leaves_out_steps_that_do_not_count():
    batch = {"obs": np.array([[1.0], [2.0]]), "target": np.array([0.0, 50.0])}
    batch["counts"] = np.array([True, False])
    assert jax.jit(critic_loss)([layer([[2]], [1])], batch, training.Settings())[
        0
    ] == pytest.approx(3**2 / 2)


def test_the_schedule_sets_the_geometric_mean_of_the_noise():
    std = np.exp(jax.jit(log_std)({"shares": np.array([-9.0, 0.3, 50.0])}, 0.25))
    assert std.prod() == pytest.approx(0.25**3, rel=1e-5) and std[0] < std[1] < std[2] < 1


class Count(envs.Env):
    """Observes its steps, and ends by itself after two if its action is positive."""

    action_size = 1

    def reset(self, rng):
        return envs.State(None, jp.zeros(1), jp.zeros(()), jp.zeros(()))

    def step(self, state, action):
        obs = state.obs + 1
        return state.replace(obs=obs, done=((obs[0] == 2) & (action[0] > 0)).astype(float))


class Idle(Count):
    action_size = 0


class InATuple(Count):
    def reset(self, rng):
        return super().reset(rng).replace(obs={"pair": (jp.zeros(1), jp.zeros(2))})


class Shifted(envs.Wrapper):
    def reset(self, rng):
        state = self.env.reset(rng)
        return state.replace(obs=state.obs + 1)

    def step(self, state, action):
        state = self.env.step(state.replace(obs=state.obs - 1), action)
        return state.replace(obs=state.obs + 1)


def collector(env):
    """Gives four steps of three envs for a constant action. The value of x is 100 + 2 x."""
    batch = wrappers.VmapWrapper(episodic(env, KEY)[0], 3)
    state, settings = staggered(batch, batch.reset(KEY)), training.Settings(num_envs=3, unroll=4)
    run = jax.jit(functools.partial(collect, batch, settings))

    def steps(action):
        actor = {"layers": [layer([[0]], [action])], "shares": np.zeros(1)}
        unit = Moments(np.zeros(1), np.ones(1))
        agent = Agent(actor, [layer([[1]], [0])], {"": unit}, Moments(100.0, 4.0))
        return run(agent, state, 1e-3, KEY)[1]

    return steps


def test_a_time_limit_bootstraps_from_the_last_observation_as_the_outermost_wrapper_gives_it():
    steps = collector(Shifted(wrappers.AutoResetWrapper(wrappers.EpisodeWrapper(Count(), 3))))
    cut, ended = steps(-0.5), steps(0.5)
    # Env i starts with 3 - i steps to go.
    assert ((cut.value.T - 100) / 2).tolist() == [[1, 2, 3, 1], [1, 2, 1, 2], [1, 1, 2, 3]]
    assert (cut.next_value == cut.value + 2).all() and not cut.terminated.any()
    assert ended.next_value[:, 0].tolist() == [104, 0, 104, 0]
    density = -0.5 * ((np.asarray(cut.action[..., 0]) + 0.5) / 1e-3) ** 2 - np.log(1e-3)
    np.testing.assert_allclose(cut.log_prob, density, atol=1e-3)


class Timed(Count):
    """Ends after three steps at most, and says so in `info[flag]`."""

    def __init__(self, flag):
        self.flag = flag

    def reset(self, rng):
        return super().reset(rng).replace(info={self.flag: jp.zeros(())})

    def step(self, state, action):
        state = super().step(state, action)
        late = (state.obs[0] == 3).astype(float)
        return state.replace(done=state.done + late, info={**state.info, self.flag: late})


@pytest.mark.parametrize("flag", ["truncation", "time_out"])
def test_an_envs_own_time_limit_bootstraps_too(flag):
    steps = collector(Timed(flag))
    cut, ended = steps(-0.5), steps(0.5)
    assert cut.done.T.tolist() == [[False, False, True, False]] * 3 and not cut.terminated.any()
    assert cut.next_value.T.tolist() == [[102, 104, 106, 102]] * 3
    assert ended.next_value.T.tolist() == [[102, 0, 102, 0]] * 3


def test_a_time_limit_with_action_repeat_is_counted_in_actions():
    env = wrappers.EpisodeWrapper(Count(), 6, action_repeat=2)
    assert episodic(env, KEY)[2] == 3
    cut = collector(env)(-0.5)
    assert ((cut.value.T - 100) / 2).tolist() == [[0, 2, 4, 0], [0, 2, 0, 2], [0, 0, 2, 4]]
    assert (cut.next_value == np.minimum(cut.value + 4, 110)).all()  # Inputs are clipped at 5.


def test_the_actors_range_lies_within_an_actions_bounds():
    env = Count()
    env.action_size = 4
    env.action_range = np.array([3, 10, -np.inf, -np.inf]), np.array([9, np.inf, -10, np.inf])
    rescale, clip = action_transforms(env)
    ends = clip.on_action(rescale.on_action(np.array([[-1.0], [1.0]])))
    assert ends.tolist() == [[3, 10, -12, -1], [9, 12, -10, 1]]


def test_the_networks_entries_are_declared_and_not_told_from_their_names():
    def entries(env, obs, **changes):
        settings = settings_for(env, obs, 5, changes)
        return settings.actor_obs, settings.critic_obs

    obs, adapted = Aim().reset(KEY).obs, envs.Wrapper(adapt(Slider(), "mujoco"))
    assert entries(Aim(), obs) == entries(adapted, obs) == ("state", "privileged_state")
    assert entries(Aim(), obs, critic_obs=None) == ("state", None)
    assert entries(Count(), obs) == entries(Aim(), obs["state"]) == (None, None)


def test_the_curve_counts_whole_episodes_and_not_those_cut_short_at_the_start():
    done = np.array([[0, 1, 1], [0, 0, 0], [1, 1, 0]], bool)
    report = {"reward": np.tile([1.0, 10.0, 100.0], (3, 1)), "done": done, "kl": 1, "value_loss": 2}
    report |= {"terminated": done & [False, False, True], "diverged": done & False}
    curve = Tally.empty(3).added(report, 0.0, 9, 1.0).added(report, 0.5, 18, 2.0).curve()
    assert curve["steps"].tolist() == [9, 18] and curve["episodes"].tolist() == [3, 4]
    assert curve["mean_return"].tolist() == [(3 + 20 + 100) / 3, (3 + 10 + 20 + 300) / 4]
    assert curve["mean_length"].tolist() == [2, 9 / 4]


@pytest.mark.parametrize(
    "changes",
    [{}, {"actor_obs": None, "critic_obs": None, "inputs": [4, 0, 2], "activation": "tanh"}],
)
def test_the_policy_acts_on_plain_observations_as_the_actor_does(changes):
    env, rng = Aim(), np.random.default_rng(0)
    one = env.reset(KEY).obs
    settings = settings_for(env, one, 5, changes)
    obs = {name: rng.normal(3, 4, (50, len(x))).astype(np.float32) for name, x in one.items()}
    inputs = inputs_of(obs, settings)
    agent = new_agent(KEY, inputs, 1, settings)
    agent.actor["layers"][-1]["weight"] *= 200
    spreads = {name: jp.arange(x.shape[1], dtype=float) for name, x in inputs.items()}
    agent = agent._replace(inputs={name: Moments(x + 1, x) for name, x in spreads.items()})
    if settings.inputs:
        np.testing.assert_array_equal(inputs[""], np.hstack(jax.tree.leaves(obs))[:, [0, 2, 4]])
    seen = jax.jit(agent.sees, static_argnums=1)(inputs, settings.actor_obs)
    mean = jax.jit(mlp)(agent.actor["layers"], seen, settings)
    expected = np.clip(12 + 3 * np.asarray(mean), 9, 15)
    assert 5 < len(np.unique(expected)) < 50  # Some are clipped.
    action, _ = as_policy(agent, env, one, settings)(obs, KEY)
    np.testing.assert_allclose(action, expected, rtol=1e-5)


@pytest.mark.parametrize(("task", "size"), list(TASKS))
def test_a_tasks_row_fits_it_and_gives_way_to_the_user_and_to_other_observations(task, size):
    env = envs.get_environment(task, backend="mujoco")
    assert env.observation_size == size
    chosen = vars(settings_for(env, np.zeros(size), 1000, {"discount": 0.5}))
    row = {name: tuple(x) if name == "inputs" else x for name, x in TASKS[task, size].items()}
    assert chosen == vars(training.Settings()) | row | {"discount": 0.5}
    assert settings_for(env, np.zeros(size + 1), 1000, {}) == training.Settings()
    assert settings_for(env, np.zeros(size + 1), 9, {}).discount == 0.9
    assert settings_for(env, np.zeros(size), 9, {}).discount == 0.9


@pytest.mark.parametrize(
    ("env", "arguments", "message"),
    [
        (Count(), {"steps": None}, "needs one budget"),
        (Count(), {"seconds": 1}, "needs one budget"),
        (Count(), {"steps": None, "seconds": float("nan")}, "seconds must be a number above 0"),
        (Count(), {"inputs": 27}, r"inputs must list places .* such as \[0, 1, 5\]"),
        (Count(), {"inputs": [0, 27]}, "inputs has the place 27, but the observation has only"),
        (Count(), {"discout": 0.9}, "Did you mean 'discount'"),
        (Count(), {"discount": 1}, "discount must be a number above 0 and below 1"),
        (Count(), {"hidden": (8, 0)}, "hidden width must be a whole number"),
        (Count(), {"activation": "gelu"}, "activation must be one of"),
        (Count(), {"num_envs": 3}, "Try minibatch=3"),
        (Count(), {"actor_obs": "state"}, "the observation is not a dict"),
        (Aim(), {"critic_obs": "all"}, r"has the entries \['privileged_state', 'state'\]"),
        (wrappers.VmapWrapper(Count(), 2), {}, "takes a single env"),
        (wrappers.NormalizeObservationWrapper(Count()), {}, "Leave out NormalizeObservation"),
        (Idle(), {}, "takes no action"),
        (InATuple(), {}, "has a tuple, which no policy can read"),
        ("hoper", {}, "Did you mean 'hopper'"),
    ],
)
def test_bad_arguments_are_named(env, arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        training.ppo(env, KEY, **{"steps": 1} | arguments)
