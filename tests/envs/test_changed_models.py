"""A randomized or assigned model reaches all that an env computes, or is refused."""

import copy
import functools
import pickle
import weakref

import brax.envs
import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jumpylite as jp
from jumpylite import envs, physics, wrappers
from tests.envs.carts import WAYS, Cart, batched, heavier, with_mass

KEY, PUSH = jp.random.PRNGKey(0), jp.ones(1)
KEYS, PUSHES = jax.random.split(jax.random.PRNGKey(0)), np.ones((2, 1), np.float32)
MASSES = batched("body_mass", [[0, 2.0], [0, 4.0]])


def pushed(env, key=KEY, push=PUSH):
    return env.step(env.reset(key), push)


@pytest.mark.parametrize("way", WAYS)
def test_what_an_env_keeps_follows_the_model_of_each_episode(way):
    cart = Cart(WAYS[way])
    assert_allclose(pushed(cart).obs, 0.01, rtol=1e-6)
    for seed in (0, 1):
        state = pushed(wrappers.RandomizeWrapper(cart, heavier), jp.random.PRNGKey(seed))
        assert_allclose(state.obs, 0.01 / state.info["sys"].body_mass[1], rtol=1e-6)
    assert_allclose(pushed(cart).obs, 0.01, rtol=1e-6)


@pytest.mark.parametrize("way", ["jit", "checkpoint", "helper"])
@pytest.mark.parametrize("library", [wrappers, brax.envs.training])
def test_what_an_env_keeps_follows_the_models_of_a_batch(way, library):
    cart = Cart(WAYS[way])
    jax.eval_shape(functools.partial(pushed, cart), KEYS[0])
    batch = library.DomainRandomizationVmapWrapper(cart, MASSES)
    twice = jax.jit(lambda keys: batch.step(pushed(batch, keys, PUSHES), PUSHES))
    assert_allclose(twice(KEYS).obs, [[0.01], [0.005]], rtol=1e-6)


class Jitted(Cart):
    @functools.partial(jax.jit, static_argnums=0)
    def mass(self):
        return self.sys.body_mass[1]

    def step(self, state, action):
        return state.replace(obs=0.01 / self.mass()[None])


class Cached(Cart):
    @functools.cached_property
    def mass(self):
        return self.sys.body_mass[1]

    def step(self, state, action):
        return state.replace(obs=0.01 / self.mass[None])


@pytest.mark.parametrize("make", [Jitted, Cached, lambda: Cart(WAYS["jit"])])
def test_what_an_env_has_compiled_or_cached_follows(make):
    cart = make()
    pushed(cart)
    state = pushed(wrappers.RandomizeWrapper(cart, heavier))
    assert_allclose(state.obs, 0.01 / state.info["sys"].body_mass[1], rtol=1e-6)
    batch = brax.envs.training.DomainRandomizationVmapWrapper(cart, MASSES)
    assert_allclose(pushed(batch, KEYS, PUSHES).obs, [[0.005], [0.0025]], rtol=1e-6)
    assert_allclose(pushed(cart).obs, 0.01, rtol=1e-6)
    cart.sys = with_mass(cart.sys, 5)
    assert_allclose(pushed(cart).obs, 0.002, rtol=1e-6)


def test_an_attribute_whose_name_starts_as_one_of_ours_follows():
    cart = Cart()
    cart._derived_step = cart.pipeline_step
    heavy = copy.copy(cart)
    heavy.sys = with_mass(heavy.sys, 5)
    assert_allclose(heavy._derived_step(heavy.reset(KEY).pipeline_state, PUSH).qd, 0.002, rtol=1e-6)


def test_the_users_own_jit_of_the_physics_follows_an_assignment():
    env = wrappers.EpisodeWrapper(Cart(), 9)
    step, start = jax.jit(env.pipeline_step), env.reset(KEY).pipeline_state
    assert_allclose(step(start, PUSH).qd, 0.01, rtol=1e-6)
    env.sys = with_mass(env.sys, 5)
    assert_allclose(step(start, PUSH).qd, 0.002, rtol=1e-6)


def test_what_a_wrapper_keeps_of_the_envs_inside_follows():
    class Shortcut(envs.Wrapper):
        def __init__(self, env):
            super().__init__(env)
            self._advance = jax.jit(env.unwrapped.step)

        def step(self, state, action):
            return self._advance(state, action)

    state = pushed(wrappers.RandomizeWrapper(Shortcut(envs.Wrapper(Cart())), heavier))
    assert_allclose(state.obs, 0.01 / state.info["sys"].body_mass[1], rtol=1e-6)


CHANGES = [
    lambda env: wrappers.RandomizeWrapper(env, heavier),
    lambda env: wrappers.DomainRandomizationVmapWrapper(env, MASSES).reset(KEYS),
    lambda env: setattr(env, "sys", with_mass(env.sys, 2)),
]


@pytest.mark.parametrize("change", CHANGES)
def test_code_with_the_model_built_in_is_refused(change):
    def keep(sys):
        return functools.partial(physics.step, sys, n_frames=5), lambda kept: kept

    with pytest.raises(TypeError, match=r"Cart\.kept holds the env's present model.*replace\(\)"):
        change(Cart(lambda env: keep(env.sys)))
    cart = Cart(lambda env: keep(env.sys.replace()))
    cart.nominal = {"model": cart.sys}  # A value, and no code.
    change(cart)
    cart = Cart()
    cart.compiled = jax.jit(lambda x: x).lower(PUSH).compile()
    with pytest.raises(TypeError, match=r"Cart\.compiled was compiled ahead of time"):
        change(cart)


@pytest.mark.parametrize("change", CHANGES)
def test_a_wrapper_with_the_model_built_in_is_refused(change):
    class Stepping(envs.Wrapper):
        def __init__(self, env, sys):
            super().__init__(env)
            self._advance = functools.partial(physics.step, sys)

    cart = Cart()
    with pytest.raises(TypeError, match=r"Stepping\._advance holds the env's present model"):
        change(wrappers.EpisodeWrapper(Stepping(cart, cart.sys), 9))
    change(wrappers.EpisodeWrapper(Stepping(cart, cart.sys.replace()), 9))


def test_a_second_name_for_the_model_may_be_read_but_not_simulated():
    cart = Cart(lambda env: (env.sys, lambda x: functools.partial(physics.step, x, n_frames=5)))
    refused = functools.partial(pytest.raises, ValueError, match=r"Cart\.kept is the model that")
    with refused():
        pushed(wrappers.RandomizeWrapper(cart, heavier))
    with refused():
        pushed(brax.envs.training.DomainRandomizationVmapWrapper(cart, MASSES), KEYS, PUSHES)
    assert_allclose(pushed(cart).obs, 0.01, rtol=1e-6)
    cart.sys = with_mass(cart.kept, 5)
    assert cart.kept.body_mass[1] == 1
    with refused():
        pushed(cart)
    cart.sys = cart.kept
    assert_allclose(pushed(cart).obs, 0.01, rtol=1e-6)
    cart.kept = cart.sys.replace()
    assert_allclose(pushed(wrappers.RandomizeWrapper(cart, heavier)).obs, 0.01, rtol=1e-6)


def test_a_function_that_an_episode_stored_follows_the_next_episode():
    class Lazy(Cart):
        def step(self, state, action):
            advance = self.functions.setdefault("step", self.pipeline_step)
            return state.replace(obs=advance(state.pipeline_state, action).qd)

    cart = Lazy()
    cart.functions = {}
    env = wrappers.RandomizeWrapper(cart, heavier)
    for seed in (0, 1):
        state = pushed(env, jp.random.PRNGKey(seed))
        assert_allclose(state.obs, 0.01 / state.info["sys"].body_mass[1], rtol=1e-6)


def test_a_dataset_is_not_gone_through_on_each_step():
    class Frames(list):
        visits = 0

        def __iter__(self):
            Frames.visits += 1
            return super().__iter__()

    cart = Cart(WAYS["method"])
    cart.clips = {"walk": Frames({"time": i} for i in range(2000))}
    cart.gone = weakref.proxy(gone := Frames())
    del gone
    env = wrappers.RandomizeWrapper(cart, heavier)
    state, before = env.reset(KEY), Frames.visits
    assert_allclose(env.step(state, PUSH).obs, 0.01 / state.info["sys"].body_mass[1], rtol=1e-6)
    assert Frames.visits == before


@pytest.mark.parametrize("clone", [copy.copy, copy.deepcopy])
@pytest.mark.parametrize("way", ["method", "jit", "closure"])
def test_a_users_copy_has_a_model_of_its_own(clone, way):
    heavy = clone(cart := Cart(WAYS[way]))
    heavy.sys = with_mass(heavy.sys, 5)
    assert_allclose([pushed(cart).obs, pushed(heavy).obs], [[0.01], [0.002]], rtol=1e-6)


def slower(sys):
    return sys.tree_replace({"opt.timestep": 0.004, "actuator_ctrlrange": np.array([[-3, 3.0]])})


@pytest.mark.parametrize(
    "wrap",
    [
        lambda env: wrappers.RandomizeWrapper(env, lambda sys, key: heavier(slower(sys), key)),
        lambda env: wrappers.DomainRandomizationVmapWrapper(env, lambda sys: MASSES(slower(sys))),
    ],
)
def test_dt_and_the_action_range_are_those_of_the_drawn_models(wrap):
    env = wrappers.ClipActionWrapper(wrap(Cart()))
    assert env.dt == 0.02 and env.unwrapped.dt == 0.01
    assert_array_equal(env.action_range, [[-3], [3]])


def test_an_episode_goes_on_in_a_model_that_is_assigned():
    env = wrappers.AutoResetWrapper(wrappers.RandomizeWrapper(Cart(), heavier))
    start = env.reset(KEY)
    env.sys = slower(env.sys)
    for step in (env.step, jax.jit(env.step)):
        state = step(start, PUSH)
        assert_allclose(state.obs, 0.02 / start.info["sys"].body_mass[1], rtol=1e-6)
        assert state.info["sys"].opt.timestep == env.dt / 5 == 0.004


def test_a_model_that_is_put_into_the_state_is_simulated():
    env = wrappers.RandomizeWrapper(Cart(), heavier)
    start = env.reset(KEY)
    for change, speed in [(lambda sys: sys, 0.002), (slower, 0.004)]:
        state = start.replace(info={**start.info, "sys": change(with_mass(start.info["sys"], 5))})
        assert_allclose(env.step(env.step(state, PUSH), PUSH).obs, 2 * speed, rtol=1e-6)


def test_an_action_that_the_env_keeps_is_not_the_callers_array():
    class Remembering(Cart):
        def step(self, state, action):
            return state.replace(info={"action": action})

    action = np.ones(1, np.float32)
    state = pushed(Remembering(), push=action)
    action[:] = 0
    assert state.info["action"] == 1


def test_a_randomized_env_and_its_state_can_be_pickled():
    env = wrappers.RandomizeWrapper(Cart(), heavier)
    again, state = pickle.loads(pickle.dumps((env, env.reset(KEY))))
    assert again.step(state, PUSH).obs == pushed(env).obs


def test_a_batch_that_has_drawn_its_models_refuses_a_new_one_beneath_it():
    cart = Cart()
    theirs = envs.Wrapper(brax.envs.training.DomainRandomizationVmapWrapper(cart, MASSES))
    with pytest.raises(AttributeError, match="wrap that again"):
        theirs.sys = slower(cart.sys)
    ours = wrappers.DomainRandomizationVmapWrapper(cart, MASSES)
    cart.sys = slower(cart.sys)
    with pytest.raises(ValueError, match="Wrap the env again"):
        ours.reset(jp.to_numpy(KEYS))
    again = wrappers.DomainRandomizationVmapWrapper(cart, MASSES)
    assert_allclose(pushed(again, jp.to_numpy(KEYS), PUSHES).obs, [[0.01], [0.005]], rtol=1e-6)
