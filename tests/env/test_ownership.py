"""Declarations say which keys of `info` have a row for each env. The size of a batch does not."""

import ast
import re
from pathlib import Path

import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import jumpylite as jp
from jumpylite import envs, wrappers
from jumpylite._env import info_keys
from jumpylite.rollouts import collect, find_first, replay
from tests.modes import Mode
from tests.wrappers.counter import Counter, play, stack

KEY = jp.random.PRNGKey(0)
NUMPY = Mode("numpy")
sizes = pytest.mark.parametrize("size", [3, 4])


class Four(envs.Wrapper):
    """Counts its steps in each of four numbers."""

    def __init__(self, env, **axes):
        super().__init__(env)
        self.info_axes = axes

    def reset(self, rng):
        state = self.env.reset(rng)
        return state.replace(info={**state.info, "four": jp.zeros(4)})

    def step(self, state, action):
        new = self.env.step(state, action)
        return new.replace(info={**new.info, "four": state.info["four"] + 1})


def first_falls(size):
    return jp.zeros((size, 1)).at[0].set(1)


def falling(obs, key):
    return first_falls(len(obs))


def idle(obs, key):
    return jp.zeros_like(obs)


USES = {
    "auto-reset": lambda env: stack(env, "A").reset(KEY),
    "replaying auto-reset": lambda env: stack(env, "A", mode="first").reset(KEY),
    "repeats": lambda env: stack(env, "E", repeat=2).reset(KEY),
    "collect": lambda env: collect(env, falling, KEY, n_trajectories=1),
    "find_first": lambda env: find_first(env, falling, KEY, 1),
}


@sizes
@pytest.mark.parametrize("use", USES)
def test_a_key_from_outside_the_batch_must_be_declared_or_moved_inside(use, size):
    with pytest.raises(ValueError, match=r"info_axes = \{'four': None\}.*inside the batch"):
        USES[use](Four(stack(Counter(), "V", size=size)))
    USES[use](Four(stack(Counter(), "V", size=size), four=None))
    USES[use](stack(Four(Counter()), "V", size=size))


@sizes
@pytest.mark.parametrize(
    ("name", "mode"), [("numpy", "fresh"), ("numpy", "first"), ("jit", "fresh")]
)
def test_an_auto_reset_leaves_alone_what_the_batch_shares(size, name, mode):
    env = stack(Four(stack(Counter(), "V", size=size), four=None), "A", mode=mode)
    run = play(env, Mode(name), 2, actions=[first_falls(size)] * 2)
    assert_array_equal(run.info["four"], [[1] * 4, [2] * 4])
    assert_array_equal(run.info["ticks"][-1], [0, 2, 2, 2][:size])


def test_it_resets_the_rows_of_what_has_them():
    env = stack(Four(stack(Counter(), "V", size=4), four=0), "A")
    assert_array_equal(play(env, NUMPY, 1, actions=[first_falls(4)]).info["four"], [[0, 1, 1, 1]])
    with pytest.raises(ValueError, match="a row for each of the 3 envs"):
        stack(Four(stack(Counter(), "V", size=3), four=0), "A").reset(KEY)


@sizes
def test_inside_the_batch_each_env_has_its_own_whatever_is_declared(size):
    env = stack(envs.Wrapper(stack(Four(Counter(), four=None), "V", size=size)), "A")
    run = play(env, NUMPY, 1, actions=[first_falls(size)])
    assert_array_equal(run.info["four"][0, :2], [[0] * 4, [1] * 4])


def test_an_env_that_is_a_batch_itself_declares_its_keys():
    class Batch:
        def reset(self, rng):
            return jp.vmap(Counter().reset)(jp.random.split(rng, 2))

        def step(self, state, action):
            return jp.vmap(Counter().step)(state, action)

    with pytest.raises(ValueError, match=r"info_axes = \{'ticks': 0\}"):
        stack(Batch(), "A").reset(KEY)
    Batch.info_axes = {"ticks": 0, "total": 0}
    run = play(stack(Batch(), "A"), NUMPY, 1, actions=[first_falls(2)])
    assert_array_equal(run.info["ticks"], [[0, 1]])


def test_what_is_never_restarted_needs_no_declaration():
    kept = stack(Four(stack(Counter(), "V", size=4)), "A", keep=["four"])
    assert_array_equal(play(kept, NUMPY, 1, actions=[first_falls(4)]).info["four"], [[1] * 4])
    outermost = Four(stack(Counter(), "EAV", size=4))
    assert collect(outermost, idle, KEY, n_trajectories=8).lengths.tolist() == [4] * 8


@sizes
def test_repeats_go_on_with_what_the_batch_shares(size):
    env = stack(Four(stack(Counter(), "V", size=size), four=None), "E", repeat=3)
    assert_array_equal(play(env, NUMPY, 1, actions=[first_falls(size)]).info["four"], [[3] * 4])


class Spread(Four):
    """Pays the difference between the largest of the four and the smallest."""

    def step(self, state, action):
        four = state.info["four"]
        return (
            super().step(state, action).replace(reward=0 * state.reward + four.max() - four.min())
        )


@pytest.mark.parametrize("library", [jp, jax])
def test_collect_leaves_alone_what_the_batch_shares(library):
    env = Spread(stack(Counter(), "EV", size=4), four=None)
    episodes = collect(env, falling, library.random.PRNGKey(0), n_trajectories=8)
    assert episodes.lengths.max() == 4 and not episodes.reward.any()


@sizes
def test_a_moment_has_all_of_what_the_batch_shares(size):
    env = Four(stack(Counter(), "V", size=size), four=None)
    moment = find_first(env, idle, KEY, 3, when=lambda state: state.info["four"].sum() == 8)
    assert moment.step == 1
    assert_array_equal(moment.state.info["four"], np.ones(4, np.float32), strict=True)
    assert_array_equal(moment.repeat().info["four"], np.full(4, 2, np.float32), strict=True)


def test_a_fault_in_what_the_batch_shares_is_no_single_envs():
    class Spoiling(Four):
        def step(self, state, action):
            return state.replace(info={**state.info, "four": state.info["four"].at[2].set(np.nan)})

    moment = find_first(Spoiling(stack(Counter(), "V", size=4), four=None), idle, KEY, 1)
    assert (moment.member, moment.cause) == (0, "info['four'][2] is nan")


def test_the_two_words_of_a_shared_key_are_not_rows_of_a_batch_of_two():
    from brax.envs.wrappers import training

    env = wrappers.AutoResetWrapper(training.VmapWrapper(Counter(), 2))
    (moment,) = replay(env, idle, jax.random.PRNGKey(0), 1)
    assert_array_equal(moment.state.info["reset_key"], KEY, strict=True)


def test_every_key_of_info_that_the_source_names_is_in_the_one_list():
    listed = {
        node.value
        for node in ast.walk(ast.parse(Path(info_keys.__file__).read_text(encoding="utf-8")))
        if isinstance(node, ast.Constant)
    }
    package = Path(jp.__file__).parent
    for folder in "_env", "wrappers", "rollouts":
        for path in (package / folder).rglob("*.py"):
            used = re.findall(r'\binfo(?:\[|\.get\()"(\w+)"', path.read_text(encoding="utf-8"))
            assert set(used) <= listed, path
