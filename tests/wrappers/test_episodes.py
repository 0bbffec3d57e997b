"""Episode, AutoReset and Vmap together, in every order."""

import copy

import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import jumpylite as jp
from jumpylite import wrappers
from tests.modes import Mode, quick_with_jit, tiers
from tests.wrappers.counter import ORDERS, Counter, EndsAtTwo, play, stack

every_order = pytest.mark.parametrize("order", ORDERS)
# Each order compiles anew. `envs.create` and `wrap` use these two.
usual_orders = pytest.mark.parametrize("order", tiers(ORDERS, ["EAV", "VEA"]))
NUMPY = Mode("numpy")


@every_order
@quick_with_jit
def test_counts_through_falls_and_time_limits(order, mode):
    # Env 0 runs into the limit twice. Env 1 falls on step 2, and then on the step of the limit.
    actions = np.zeros((8, 2, 1))
    actions[[1, 5], 1] = 1
    run = play(stack(Counter(), order, keep=["total"]), mode, 8, actions=actions)
    steps = [[1, 2, 3, 4, 1, 2, 3, 4], [1, 2, 1, 2, 3, 4, 1, 2]]
    obs = [[1, 2, 3, 0, 1, 2, 3, 0], [1, 0, 1, 2, 3, 0, 1, 2]]
    assert_array_equal(run.obs[..., 0].T, obs)
    assert_array_equal(run.done.T, np.equal(obs, 0))
    assert_array_equal(run.info["episode_done"], run.done)
    assert_array_equal(run.info["truncation"].T, [[0, 0, 0, 1, 0, 0, 0, 1], [0] * 8])
    assert_array_equal(run.info["steps"].T, steps)
    assert_array_equal(run.info["final_obs"][..., 0].T, steps)
    assert_array_equal(run.reward, np.ones((8, 2)))
    totals = run.info["episode_metrics"]
    assert_array_equal([totals["sum_reward"].T, totals["length"].T], [steps, steps])
    assert_array_equal(totals["effort"].T, 2 * np.array(steps))
    # The env's own info starts afresh, but for the key that is kept.
    assert_array_equal(run.info["ticks"].T, obs)
    assert_array_equal(run.info["total"].T, [range(1, 9)] * 2)


@pytest.mark.parametrize("order", ["EA", "AE"])
@quick_with_jit
def test_three_episodes_total_five_each(order, mode):
    run = play(stack(Counter(falls_at=5), order, limit=9), mode, 15)
    assert_array_equal(run.info["episode_metrics"]["sum_reward"][run.done == 1], [5, 5, 5])


@usual_orders
@pytest.mark.parametrize("mode_name", ["numpy", "jit"])
def test_200_episodes_have_200_starts(order, mode_name):
    env = stack(Counter(), order, limit=1)
    starts = play(env, Mode(mode_name), 100).pipeline_state["start"]
    assert len(np.unique(starts)) == 200
    # The same ones in any order of wrappers and in any mode, and others for another seed.
    usual = stack(Counter(), "EAV", limit=1)
    assert_array_equal(starts[:10], play(usual, NUMPY, 10).pipeline_state["start"])
    assert not np.isin(play(usual, NUMPY, 10, seed=1).pipeline_state["start"], starts).any()


@usual_orders
@pytest.mark.parametrize("mode_name", ["numpy", "jit"])
def test_mode_first_replays_one_start(order, mode_name):
    env = stack(Counter(), order, limit=2, mode="first")
    first = env.reset(jp.random.PRNGKey(0)).pipeline_state["start"]
    run = play(env, Mode(mode_name), 6)
    assert_array_equal(run.pipeline_state["start"], [first] * 6)
    assert_array_equal(run.info["ticks"][:, 0], [1, 0, 1, 0, 1, 0])


@pytest.mark.parametrize("order", tiers(["EAV", "VAE"], ["VAE"]))
@quick_with_jit
def test_action_repeat_stops_at_a_fall_and_at_the_limit(order, mode):
    actions = np.zeros((4, 2, 1))
    actions[1, 1] = 1
    run = play(stack(Counter(), order, limit=7, repeat=3), mode, 4, actions=actions)
    steps = [[3, 6, 7, 3], [3, 4, 3, 6]]
    assert_array_equal(run.reward.T, [[3, 3, 1, 3], [3, 1, 3, 3]])
    assert_array_equal(run.done.T, [[0, 0, 1, 0], [0, 1, 0, 0]])
    assert_array_equal(run.info["truncation"].T, [[0, 0, 1, 0], [0, 0, 0, 0]])
    assert_array_equal(run.info["final_obs"][..., 0].T, steps)
    assert_array_equal(run.info["episode_metrics"]["effort"].T, 2 * np.array(steps))


@usual_orders
def test_typed_keys_and_dict_observations(order):
    env = stack(Counter(dict_obs=True), order, limit=2)
    state, step = env.reset(jax.random.key(0)), jax.jit(env.step)
    for _ in range(2):
        state = step(state, np.zeros((2, 1)))
    expected = play(env, NUMPY, 2)
    assert_array_equal(state.obs["start"], expected.obs["start"][-1])
    assert_array_equal(state.obs["count"], [0, 0])
    assert_array_equal(state.info["final_obs"]["count"], [2, 2])


@usual_orders
@pytest.mark.parametrize("repeat", [1, 2])
def test_ten_jitted_steps_trace_once(order, repeat):
    env, traces = stack(Counter(), order, repeat=repeat), []

    @jax.jit
    def step(state):
        traces.append(None)
        return env.step(state, np.zeros((2, 1)))

    state = first = env.reset(jax.random.PRNGKey(0))
    for _ in range(10):
        state = step(state)
    assert len(traces) == 1
    assert jax.tree.map(jax.typeof, state) == jax.tree.map(jax.typeof, first)


@every_order
def test_numpy_states_have_the_types_of_jax_states(order):
    env = stack(Counter(), order, limit=2)
    expected = jax.eval_shape(env.reset, jax.random.PRNGKey(0))
    describe = lambda tree: jax.tree.map(lambda x: (x.shape, x.dtype), tree)  # noqa: E731
    state = env.reset(jp.random.PRNGKey(0))
    for _ in range(3):
        assert describe(state) == describe(expected)
        state = env.step(state, np.zeros((2, 1)))


@pytest.mark.parametrize("order", ["E", "A", "V", *ORDERS])
@pytest.mark.parametrize("mode_name", ["numpy", "eager"])
def test_the_callers_state_is_left_alone_and_its_keys_pass_through(order, mode_name):
    env, mode = stack(Counter(falls_at=1), order), Mode(mode_name)
    state = env.reset(mode.key(0))
    state.info["mine"] = state.reward + 7
    state.metrics["mine"] = state.reward + 8
    before = copy.deepcopy(state)
    after = env.step(state, np.zeros((*state.done.shape, 1)))
    jax.tree.map(assert_array_equal, state, before)
    assert after.done.all()
    assert (after.info["mine"] == 7).all() and (after.metrics["mine"] == 8).all()


@every_order
@pytest.mark.parametrize("name", ["steps", "truncation", "final_obs"])
def test_a_key_that_the_env_has_taken_is_named(order, name):
    with pytest.raises(ValueError, match=rf"info\['{name}'\]"):
        stack(Counter(info={name: 0}), order).reset(jp.random.PRNGKey(0))


def test_without_auto_reset_an_episode_stays_over():
    run = play(stack(Counter(), "E", limit=2), NUMPY, 4)
    assert_array_equal(run.done, [0, 1, 1, 1])


def test_the_reset_key_replays_an_episode_alone():
    run = play(stack(Counter(), "VEA", limit=2, size=3), Mode("jit"), 5)
    alone = Counter().reset(run.info["reset_key"][-1, 1])
    assert alone.pipeline_state["start"] == run.pipeline_state["start"][-1, 1]


@quick_with_jit
def test_eval_wrapper_counts_first_episodes_only(mode):
    actions = np.zeros((6, 2, 1))
    actions[[1, 3], 1] = 1
    env = wrappers.EvalWrapper(stack(Counter(), "VEA"))
    totals = play(env, mode, 6, actions=actions).info["eval_metrics"]
    assert_array_equal(totals.episode_metrics["reward"][-1], [4, 2])
    assert_array_equal(totals.episode_metrics["effort"][-1], [8, 4])
    assert_array_equal(totals.episode_steps[-1], [4, 2])
    assert_array_equal(totals.active_episodes.T, [[1, 1, 1, 0, 0, 0], [1, 0, 0, 0, 0, 0]])


@pytest.mark.parametrize(
    ("call", "says"),
    [
        (lambda: stack(Counter(), "E", limit=0), "episode_length must be"),
        (lambda: stack(Counter(), "E", repeat=1.5), "action_repeat must be"),
        (lambda: stack(Counter(), "V", size=0), "batch_size must be"),
        (lambda: stack(Counter(), "A", mode="again"), "one of .'fresh', 'first'"),
        (lambda: stack(Counter(), "A", keep=["x"]).reset(NUMPY.key(0)), "keep names 'x'"),
        (lambda: stack(Counter(), "V", size=None).reset(NUMPY.key(0)), "one key per env"),
        (lambda: stack(Counter(), "V").reset(np.zeros((3, 2), np.uint32)), "one key or 2 keys"),
        (lambda: stack(Counter(), "E").reset(0), "PRNGKey"),
        (lambda: play(stack(Counter(), "V"), NUMPY, 1, actions=np.zeros((1, 3, 1))), "per env"),
    ],
)
def test_bad_input(call, says):
    with pytest.raises(ValueError, match=says):
        call()


@quick_with_jit
def test_auto_reset_around_a_foreign_batch_that_takes_one_key(mode):
    class Batch:
        info_axes = {"ticks": 0, "total": 0}  # noqa: RUF012

        def reset(self, rng):
            return jp.vmap(Counter().reset)(jp.random.split(rng, 3))

        def step(self, state, action):
            return jp.vmap(Counter(falls_at=2).step)(state, action)

    run = play(wrappers.AutoResetWrapper(Batch()), mode, 4)
    assert_array_equal(run.obs[..., 0].T, [[1, 0, 1, 0]] * 3)
    assert len(np.unique(run.pipeline_state["start"])) == 9


@pytest.mark.parametrize("inside", ["", "E", "EA"])
@pytest.mark.parametrize(("falls_at", "length"), [(-1, 4), (3, 3)])
def test_eval_wrapper_at_any_depth(inside, falls_at, length):
    env = wrappers.EvalWrapper(stack(Counter(falls_at), inside))
    totals = play(stack(env, "EA"[len(inside) :]), NUMPY, 10).info["eval_metrics"]
    assert totals.episode_metrics["reward"][-1] == totals.episode_steps[-1] == length
    assert totals.active_episodes[-1] == 0


def test_eval_wrapper_counts_every_repeat():
    env = wrappers.EvalWrapper(stack(Counter(), "EA", repeat=2))
    totals = play(env, NUMPY, 5).info["eval_metrics"]
    assert (totals.episode_metrics["effort"][-1], totals.episode_steps[-1]) == (8, 4)


def test_an_end_that_a_wrapper_in_between_adds_restarts_the_totals():
    run = play(wrappers.AutoResetWrapper(EndsAtTwo(stack(Counter(), "E"))), NUMPY, 6)
    assert_array_equal(run.info["episode_metrics"]["length"], [1, 2] * 3)


@usual_orders
@pytest.mark.parametrize("mode_name", ["numpy", "jit"])
def test_a_key_for_the_whole_batch_passes_through(order, mode_name):
    env, mode = stack(Counter(falls_at=1), order), Mode(mode_name)
    state = env.reset(jp.random.PRNGKey(0))
    state.info["epoch"] = jp.array(7)
    assert_array_equal(mode(env.step)(state, np.zeros((2, 1))).info["epoch"], 7, strict=False)


@pytest.mark.parametrize("order", ["E", "A"])
def test_a_bare_state_is_refused(order):
    with pytest.raises(ValueError, match="not from this env's reset"):
        stack(Counter(), order).step(Counter().reset(NUMPY.key(0)), np.zeros(1))


class Tally(Counter):
    """Reads its own metrics, and flags its own time limit for brax's trainers."""

    def step(self, state, action):
        effort = state.metrics["effort"] + 1
        state = super().step(state, action)
        state.metrics["effort"] = effort
        state.info["time_out"] = jp.where(state.done, 1.0, state.info["time_out"])
        return state


@pytest.mark.parametrize("order", tiers(["EAV", "VAE", "VEA"], ["VEA"]))
@pytest.mark.parametrize("mode_name", ["numpy", "jit"])
def test_metrics_add_up_over_repeats_and_time_out_outlives_the_reset(order, mode_name):
    env = stack(Tally(falls_at=5, info={"time_out": 0.0}), order, limit=9, repeat=3)
    run = play(env, Mode(mode_name), 3)
    assert_array_equal(run.metrics["effort"].T, [[1 + 2 + 3, 4 + 5, 6 + 7 + 8]] * 2)
    assert_array_equal(run.info["last_metrics"]["effort"].T, [[3, 5, 8]] * 2)
    assert_array_equal(run.info["time_out"].T, [[0, 1, 0]] * 2)


class Flagging(Counter):
    """Its metrics are of types that cannot hold their sums."""

    def reset(self, rng):
        return super().reset(rng).replace(metrics=self._flags(jp.zeros(())))

    def step(self, state, action):
        assert state.metrics["touch"].dtype == bool
        new = super().step(state.replace(metrics={}), action)
        return new.replace(metrics=self._flags(new.pipeline_state["count"]))

    def _flags(self, count):
        on = (count != 0) & (count != 2)
        return {"touch": on, "feet": {"small": (100 * on).astype(np.int8)}, "n": on.astype(int)}


@pytest.mark.parametrize("order", tiers(["EAV", "VAE"], ["VAE"]))
@pytest.mark.parametrize("mode_name", ["numpy", "jit"])
def test_flags_and_small_integers_add_up_over_repeats(order, mode_name):
    run = play(stack(Flagging(), order, limit=7, repeat=3), Mode(mode_name), 3)
    assert_array_equal(run.metrics["touch"].T, [[2, 3, 1]] * 2)
    assert_array_equal(run.metrics["feet"]["small"].T, [[200, 300, 100]] * 2)
    assert_array_equal(run.metrics["n"][:, 0], np.int32([2, 3, 1]), strict=True)
