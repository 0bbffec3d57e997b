"""A large batch resets only the envs that have ended, and nothing but its speed shows that."""

import gc
import weakref

import brax.envs
import jax
import jax.extend
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import checkify
from jax.experimental.buffer_callback import buffer_callback
from jax.interpreters import batching, mlir
from jax.sharding import AxisType
from numpy.testing import assert_allclose, assert_array_equal

import jumpylite as jp
from jumpylite import envs, wrappers
from jumpylite._xla import memberwise, sparse_branch
from jumpylite.envs import State
from jumpylite.interop import brax as our_brax
from jumpylite.interop import playground
from jumpylite.rollouts import random_policy, rollout
from tests.interop.playground.slider import Slider
from tests.modes import tiers
from tests.wrappers.counter import stack

SIZE = 530  # No multiple of a round's room, or of 32.
KEYS = jax.random.split(jax.random.PRNGKey(0), SIZE)


class Board:
    """Starts with `scale` in 40 cells and a random tag, and ends when its action is 1."""

    action_size = 1

    def __init__(self, scale=1.0, on_start=lambda x: x):
        self.scale, self.on_start = scale, on_start

    def reset(self, rng):
        tag = self.on_start(jp.random.uniform(rng))
        return State({"cells": self.scale * jp.ones(40), "age": jp.zeros(())}, tag[None], 0.0, 0.0)

    def step(self, state, action):
        cells, age = state.pipeline_state["cells"], state.pipeline_state["age"]
        data = {"cells": 2 * cells + action, "age": age + 1}
        return state.replace(pipeline_state=data, reward=cells[0], done=action[0] == 1)


def actions_that_end(members):
    return np.float32(np.isin(np.arange(SIZE), members))[:, None]


def started(board, keys=KEYS, **options):
    env = wrappers.VmapWrapper(wrappers.AutoResetWrapper(board, **options))
    return env, jax.jit(env.reset)(keys)


def assert_same(got, expected):
    for a, b in zip(jax.tree.leaves(got), jax.tree.leaves(expected), strict=True):
        typed = jax.dtypes.issubdtype(a.dtype, jax.dtypes.prng_key)
        assert_array_equal(*(jax.random.key_data(x) if typed else x for x in (a, b)))


ENDINGS = [[], [0], [SIZE - 1], range(40), range(41), range(3, SIZE, 5), range(SIZE)]


@pytest.mark.parametrize(
    ("mode_name", "typed"),
    tiers([("fresh", False), ("fresh", True), ("first", False)], quick=[("fresh", False)]),
)
def test_it_gives_what_eager_jax_gives_by_resetting_all(mode_name, typed):
    keys = jax.random.wrap_key_data(KEYS) if typed else KEYS
    env, state = started(Board(), keys, mode=mode_name)
    step = jax.jit(env.step)
    for members in ENDINGS:
        action = actions_that_end(members)
        expected, state = env.step(state, action), step(state, action)
        assert_same(state, expected)
        assert_array_equal(np.flatnonzero(state.pipeline_state["age"] == 0), members)


def each_its_own_mass(sys):
    masses = sys.body_mass * np.linspace(1, 2, SIZE, dtype=np.float32)[:, None]
    return sys.replace(body_mass=masses), jax.tree.map(lambda _: None, sys).replace(body_mass=0)


@pytest.mark.parametrize("repeat", tiers([1, 2], quick=[1]))
def test_wrap_gives_what_eager_jax_gives_by_resetting_all(repeat):
    env = wrappers.wrap(Board(), 3, repeat)
    state, step = jax.jit(env.reset)(KEYS), jax.jit(env.step)
    for members in ENDINGS:
        action = actions_that_end(members)
        expected, state = env.step(state, action), step(state, action)
        assert jax.tree.structure(state) == jax.tree.structure(expected)
        assert_same(state, expected)


def test_wrap_takes_a_traced_length_for_each_env():
    @jax.jit
    def ages(lengths):
        env = wrappers.wrap(Board(), lengths)
        return env.step(env.reset(KEYS[:3]), np.zeros((3, 1), np.float32)).pipeline_state["age"]

    assert ages(np.array([2, 1, 3])).tolist() == [1, 0, 1]


@pytest.mark.slow
def test_wrap_resets_each_env_with_its_own_model():
    class Weighing(envs.InvertedPendulum):
        def observe(self, data):
            return self.sys.body_mass[1:2]

    env = wrappers.wrap(task := Weighing(backend="mujoco"), 9, 1, each_its_own_mass)
    state = jax.jit(env.reset)(KEYS)
    state = state.replace(info={**state.info, "steps": 8 * actions_that_end([3, 300])[:, 0]})
    state = jax.jit(env.step)(state, np.zeros((SIZE, 1), np.float32))
    assert_array_equal(np.flatnonzero(state.pipeline_state.time == 0), [3, 300])
    assert_allclose(state.obs[:, 0], task.sys.body_mass[1] * np.linspace(1, 2, SIZE), rtol=1e-6)


def test_a_wrapper_between_the_batch_and_the_auto_reset_sees_the_whole_batch():
    class Placing(envs.Wrapper):
        def reset(self, rng):
            return self.env.reset(rng).replace(obs=places(rng)[:, None])

    env = wrappers.AutoResetWrapper(Placing(wrappers.VmapWrapper(Board())))
    obs = jax.jit(lambda action: env.step(env.reset(KEYS), action).obs)(actions_that_end([7, 300]))
    assert_array_equal(obs[:, 0], np.arange(SIZE))


@pytest.mark.parametrize("count", [1, 41, 120])
def test_endings_that_are_known_while_compiling(count):
    env, state = started(Board())
    ages = jax.jit(lambda state: env.step(state, actions_that_end(range(count))).pipeline_state)
    assert_array_equal(ages(state)["age"], np.arange(SIZE) >= count)


@pytest.mark.parametrize("order", ["AV", "VEA"])
def test_only_the_envs_that_have_ended_are_reset(order):
    seen = []

    def on_start(tag):
        @memberwise.declare
        def note(_, result, tags):
            seen.extend(np.asarray(tags).tolist())
            np.asarray(result)[:] = np.asarray(tags)

        return buffer_callback(note, jax.typeof(tag), vmap_method="expand_dims")(tag)

    env = stack(Board(on_start=on_start), order, limit=99, size=SIZE)
    state, step = jax.jit(env.reset)(KEYS), jax.jit(env.step)
    for members in ENDINGS:
        jax.block_until_ready(state)
        seen.clear()
        state = jax.block_until_ready(step(state, actions_that_end(members)))
        assert set(seen) == set(np.asarray(state.obs)[list(members), 0].tolist())
        assert len(seen) < len(members) + SIZE / 10


@pytest.fixture
def is_sparse(monkeypatch):
    """Tells whether a large batch of an env resets only those that have ended."""
    used, in_rounds = [], sparse_branch._in_rounds
    monkeypatch.setattr(
        sparse_branch, "_in_rounds", lambda *args: used.append(1) or in_rounds(*args)
    )

    def ask(env, size=SIZE):
        used.clear()
        env = wrappers.AutoResetWrapper(wrappers.EpisodeWrapper(env, 9))
        states = jax.eval_shape(jax.vmap(env.reset), KEYS[:size])
        jax.eval_shape(jax.vmap(env.step), states, np.zeros((size, env.action_size), np.float32))
        return bool(used)

    return ask


def heavier(sys, key):
    return sys.replace(body_mass=sys.body_mass * jp.exp(jp.random.normal(key)))


SPARSE = {
    "simd": lambda: envs.get_environment("inverted_pendulum", backend="simd"),
    "analytic": lambda: envs.get_environment("inverted_pendulum", backend="analytic"),
    "randomized": lambda: wrappers.NormalizeObservationWrapper(
        wrappers.RandomizeWrapper(envs.Hopper(backend="mujoco"), heavier)
    ),
    "brax": lambda: our_brax.adapt(brax.envs.get_environment("reacher"), "mujoco"),
    "playground": lambda: playground.adapt(Slider(), "mujoco"),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", [*SPARSE, *(x for x in envs.names() if x != "pendulum")])
def test_our_tasks_and_adapted_envs_reset_only_those_that_have_ended(name, is_sparse):
    env = SPARSE[name]() if name in SPARSE else envs.get_environment(name, backend="mujoco")
    assert is_sparse(env)


def test_a_smaller_batch_does_so_if_its_envs_are_large(is_sparse):
    humanoid = envs.Humanoid(backend="mujoco")
    assert is_sparse(humanoid, 256)
    assert not is_sparse(humanoid, 64) and not is_sparse(Board(), 256)


def places(tags):
    return np.arange(len(tags), dtype=np.float32)


def by_pure_callback(tag):
    return jax.pure_callback(places, jax.typeof(tag), tag, vmap_method="expand_dims")


def by_buffer_callback(tag):
    def fill(_, result, tags):
        np.asarray(result)[:] = places(np.asarray(tags))

    return buffer_callback(fill, jax.typeof(tag), vmap_method="expand_dims")(tag)


by_custom_vmap = jax.custom_batching.custom_vmap(lambda tag: 0 * tag)
by_custom_vmap.def_vmap(lambda size, batched, tags: (jnp.asarray(places(tags)), True))

PLACE = jax.extend.core.Primitive("place")
PLACE.def_abstract_eval(lambda tag: tag)
mlir.register_lowering(PLACE, mlir.lower_fun(jnp.zeros_like, multiple_results=False))
batching.primitive_batchers[PLACE] = lambda tags, axes: (jnp.asarray(places(tags[0])), 0)

PLACES = {
    "pure_callback": by_pure_callback,
    "buffer_callback": by_buffer_callback,
    "custom_vmap": by_custom_vmap,
    "primitive": PLACE.bind,
    "axis_index": lambda tag: jnp.float32(jax.lax.axis_index("envs")),
}


@pytest.mark.parametrize("how", PLACES)
def test_a_reset_that_knows_its_place_in_the_batch_is_told_the_true_one(how):
    env = wrappers.AutoResetWrapper(Board(on_start=PLACES[how]))
    run = jax.vmap(lambda key, action: env.step(env.reset(key), action).obs[0], axis_name="envs")
    assert_array_equal(jax.jit(run)(KEYS, actions_that_end([7, 300])), np.arange(SIZE))


def with_own_slope(f):
    changed = jax.custom_jvp(f)
    changed.defjvp(lambda primals, tangents: (changed(*primals), tangents[0]))
    return changed


INSIDE = {
    "jit": jax.jit,
    "checkpoint": jax.checkpoint,
    "custom_jvp": with_own_slope,
    "cond": lambda f: lambda x: jax.lax.cond(x > 2, jnp.sin, f, x),
    "scan": lambda f: lambda x: jax.lax.scan(lambda x, _: (f(x), None), x, length=2)[0],
    "while": lambda f: lambda x: jax.lax.while_loop(lambda x: f(x) > 2, jnp.sin, x),
    "solve": lambda f: lambda x: jax.lax.custom_linear_solve(lambda v: v, x, lambda _, b: f(b)),
    "jit in scan": lambda f: INSIDE["scan"](jax.jit(f)),
}


@pytest.mark.parametrize("around", INSIDE)
def test_it_looks_inside_control_flow(around, is_sparse):
    assert is_sparse(Board(on_start=INSIDE[around](jnp.cos)))
    assert not is_sparse(Board(on_start=INSIDE[around](by_pure_callback)))


def test_a_reset_with_an_effect_runs_for_the_whole_batch(is_sparse):
    assert not is_sparse(Board(on_start=lambda tag: jax.debug.print("{}", tag) or tag))


def test_a_reset_that_sums_over_the_batch_sees_all_of_it():
    def count(tag):
        return jax.lax.psum(1 + 0 * tag, "envs")

    env = wrappers.AutoResetWrapper(Board(on_start=count))
    reset, step = (jax.jit(jax.vmap(f, axis_name="envs")) for f in (env.reset, env.step))
    assert_array_equal(step(reset(KEYS), actions_that_end([7])).obs, SIZE)


def test_a_reset_that_reads_its_neighbour_sees_it():
    def passed_on(tag):
        return jax.lax.ppermute(tag, "envs", [(i, (i + 1) % SIZE) for i in range(SIZE)])

    def tags(on_start, members):
        env = wrappers.AutoResetWrapper(Board(on_start=on_start))
        reset, step = (jax.jit(jax.vmap(f, axis_name="envs")) for f in (env.reset, env.step))
        return step(reset(KEYS), actions_that_end(members)).obs

    assert tags(passed_on, [7])[7] == tags(lambda x: x, [6])[6]


def raw_bits(tag):
    state = jnp.full(4, jax.lax.bitcast_convert_type(tag, jnp.uint32))
    return jax.lax.rng_bit_generator(state, ())[1].astype(tag.dtype)


@pytest.mark.parametrize(
    "generator", tiers(["rbg", "unsafe_rbg", "bits without a key"], quick=["rbg"])
)
def test_a_start_does_not_depend_on_who_else_ends_with_any_generator(generator):
    if generator.endswith("rbg"):
        env, state = started(Board(), jax.random.split(jax.random.key(0, impl=generator), SIZE))
    else:
        env, state = started(Board(on_start=jax.jit(raw_bits)))
    step = jax.jit(env.step)
    starts = [step(state, actions_that_end(x)).obs[100] for x in ([100], [5, 100], range(SIZE))]
    assert starts[0] == starts[1] == starts[2] != state.obs[100]


def test_it_needs_no_promotion_of_ranks_or_dtypes():
    env, state = started(Board())
    action = actions_that_end([3, 9])
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        got = jax.jit(env.step)(state, action)
    assert_same(got, env.step(state, action))


def two_steps(scale, key, action):
    """The reward of the second step is `scale` after a reset, and else `2 * scale + action`."""
    env = wrappers.AutoResetWrapper(Board(scale))
    state = env.step(env.reset(key), action)
    return env.step(state, action).reward, state


def test_each_env_is_reset_with_its_own_parameters():
    scales, action = np.arange(SIZE, dtype=np.float32), actions_that_end(range(3, SIZE, 5))
    reward, _ = jax.jit(jax.vmap(two_steps))(scales, KEYS, action)
    assert_array_equal(reward, np.where(action[:, 0], scales, 2 * scales))


@pytest.mark.parametrize("order", ["grad of vmap", "grad of jit", "vmap of grad", "forward"])
def test_derivatives_pass_through_a_reset(order):
    def reward(*arguments):
        return two_steps(*arguments)[0]

    def total(scales, action):
        batch = jax.jit(jax.vmap(reward)) if order == "grad of jit" else jax.vmap(reward)
        return batch(scales, KEYS, action).sum()

    def slopes(scales, action):
        if order == "vmap of grad":
            return jax.vmap(jax.grad(reward, (0, 2)))(scales, KEYS, action)
        return (jax.jacfwd if order == "forward" else jax.grad)(total, (0, 1))(scales, action)

    action = actions_that_end(range(3, SIZE, 5))
    by_scale, by_action = jax.jit(slopes)(jnp.ones(SIZE), action)
    assert_array_equal(by_scale, 2 - action[:, 0])
    assert_array_equal(by_action, 1 - action)


@pytest.mark.parametrize("around", [lambda f: f, jax.jit], ids=["plain", "jitted"])
def test_a_reset_may_have_its_own_reverse_rule(around):
    tripled = jax.custom_vjp(lambda x: x)
    tripled.defvjp(lambda x: (x, None), lambda _, slope: (3 * slope,))

    def total(scale):
        board = Board(on_start=around(lambda tag: tripled(scale * tag)))
        env = wrappers.VmapWrapper(wrappers.AutoResetWrapper(board))
        return env.step(env.reset(KEYS), actions_that_end([3, 9])).obs.sum()

    value, slope = jax.jit(jax.value_and_grad(total))(1.0)
    assert_allclose(slope, 3 * value, rtol=1e-5)


def test_an_outer_vmap_may_have_members_in_which_nothing_ends():
    env, state = started(Board())
    actions = np.stack([actions_that_end(members) for members in ENDINGS])
    got = jax.jit(jax.vmap(env.step, (None, 0)))(state, actions)
    for i, action in enumerate(actions):
        assert_same(jax.tree.map(lambda x, i=i: x[i], got), env.step(state, action))


def test_what_an_outer_vmap_shares_gains_no_axis():
    def ages(scale):
        run = jax.vmap(two_steps, (None, 0, 0))
        state = run(scale, KEYS, actions_that_end([7]))[1]
        return state.pipeline_state["cells"][:, 0], state.pipeline_state["age"]

    cells, age = jax.jit(jax.vmap(ages, out_axes=(0, None)))(jnp.array([1.0, 3.0]))
    assert_array_equal(age, np.arange(SIZE) != 7)
    assert_array_equal(cells, np.outer([1, 3], 1 + age))


@pytest.mark.slow
def test_two_outer_vmaps_under_checkify():
    env, state = started(Board())
    actions = np.stack([actions_that_end(x) for x in ([], [0], [3, 9], range(41))])
    step = jax.vmap(jax.vmap(env.step, (None, 0)), (None, 0))
    checked = jax.jit(checkify.checkify(step, checkify.all_checks))
    error, got = checked(state, actions.reshape(2, 2, SIZE, 1))
    assert error.get() is None
    assert_array_equal(got.pipeline_state["age"].ravel(), 1 - actions.ravel())


@pytest.mark.parametrize("count", [0, 3])
def test_an_inner_vmap_over_what_does_not_decide_the_ending(count):
    scales = np.arange(count, dtype=np.float32)

    def member(key, action):
        def fields(scale):
            env = wrappers.AutoResetWrapper(Board(scale))
            data = env.step(env.reset(key), action).pipeline_state
            return data["cells"][0], data["age"]

        return jax.vmap(fields, out_axes=(0, None))(scales)

    cells, age = jax.jit(jax.vmap(member))(KEYS, actions_that_end([7]))
    assert_array_equal(age, np.arange(SIZE) != 7)
    assert_array_equal(cells, np.outer(1 + age, scales))


def test_checkify_finds_nothing_but_what_is_there():
    env, state = started(Board())
    for board, says in ((Board(), None), (Board(on_start=lambda x: jnp.log(-1 - x)), "nan")):
        env, _ = started(board)
        checked = jax.jit(checkify.checkify(env.step, checkify.all_checks))
        assert checked(state, actions_that_end([]))[0].get() is None
        found = checked(state, actions_that_end([3, 9]))[0].get()
        assert found is None if says is None else says in found


@pytest.mark.parametrize(
    "spread", tiers(["shard_map", "pmap", "Auto", "Explicit"], quick=["shard_map"])
)
def test_a_batch_on_several_devices(spread):
    env, state = started(Board(), jax.random.split(KEYS[0], 2 * SIZE))
    action = np.concatenate([actions_that_end([]), actions_that_end(range(3, SIZE, 5))])
    expected = env.step(state, action)
    mesh = jax.make_mesh((2,), ("envs",), (getattr(AxisType, spread, AxisType.Auto),))
    if spread == "pmap":
        halves = jax.tree.map(lambda x: np.reshape(x, (2, SIZE, *x.shape[1:])), (state, action))
        got = jax.pmap(env.step)(*jax.tree.map(np.asarray, halves))
        got = jax.tree.map(lambda x: np.concatenate(np.asarray(x)), got)
    else:
        rows, step = jax.P("envs"), env.step
        if spread == "shard_map":
            step = jax.shard_map(step, mesh=mesh, in_specs=rows, out_specs=rows)
        got = jax.jit(step)(*jax.device_put((state, action), jax.NamedSharding(mesh, rows)))
    assert_same(got, expected)


@pytest.mark.parametrize("name", ["inverted_double_pendulum", "hopper"])
@pytest.mark.slow
@pytest.mark.optimized
def test_the_physics_has_the_bits_of_one_env_in_numpy(name):
    env, alone = envs.create(name, batch_size=SIZE), envs.create(name)
    run = rollout(env, random_policy(env), KEYS, 40, keep_states=True)
    for member in (0, 261, SIZE - 1):
        assert run.done[:, member].any()
        state = alone.reset(np.asarray(KEYS[member]))
        batch = jax.tree.map(lambda x, i=member: np.asarray(x)[:, i], run.states.pipeline_state)
        for t, action in enumerate(np.asarray(run.action)[:, member]):
            assert_same(jax.tree.map(lambda x, t=t: x[t], batch), state.pipeline_state)
            state = alone.step(state, action)


@pytest.mark.slow
def test_a_gradient_by_the_model_matches_smaller_batches_and_draws_no_warning():
    def total(mass, keys):
        task = envs.get_environment("inverted_pendulum")
        task.sys = task.sys.replace(body_mass=mass * task.sys.body_mass)
        env = wrappers.VmapWrapper(wrappers.AutoResetWrapper(wrappers.EpisodeWrapper(task, 2)))

        def step(state, _):
            state = env.step(state, jnp.ones((len(keys), 1)))
            return state, state.obs.sum()

        return jax.lax.scan(step, env.reset(keys), length=3)[1].sum()

    slope = jax.jit(jax.grad(total))
    halves = slope(1.0, KEYS[::2]) + slope(1.0, KEYS[1::2])
    assert abs(halves) > 1
    assert_allclose(slope(1.0, KEYS), halves, rtol=1e-4)


def test_the_env_and_its_model_go_with_the_compiled_step():
    task = envs.get_environment("inverted_pendulum")
    task.sys = task.sys.tree_replace({"opt.timestep": 0.0123})
    env, state = started(task)
    jax.jit(env.step)(state, actions_that_end([]))
    held = weakref.ref(task), weakref.ref(task.sys._model)
    del task, env
    gc.collect()
    assert [x() for x in held] == [None, None]
