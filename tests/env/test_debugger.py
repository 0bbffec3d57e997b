"""What a user sees of a step in `pdb`."""

import ast
import inspect
import io
import pdb
import sys
import textwrap

import numpy as np
import pytest

import jumpylite as jp
from jumpylite import envs, wrappers
from jumpylite.envs import Hopper

KEY = jp.random.PRNGKey(0)


class MyEnv(Hopper):
    def reset(self, rng):
        return super().reset(rng)

    def step(self, state, action):
        return super().step(state, action)


def stops(breakpoint, env):
    """The frames in which `pdb` stops, after `break breakpoint`, during a reset and a step."""
    frames = []

    class Recording(pdb.Pdb):
        def user_line(self, frame):
            frames.append(frame)
            super().user_line(frame)

    commands = io.StringIO(f"break {breakpoint}\n" + "continue\n" * 20)
    debugger = Recording(stdin=commands, stdout=io.StringIO(), nosigint=True, readrc=False)
    tracer = sys.gettrace()
    try:
        debugger.runcall(lambda: env.step(env.reset(KEY), np.zeros((2, env.action_size))))
    finally:
        debugger.clear_all_breaks()
        sys.settrace(tracer)
    return frames[1:]  # It always stops on entry.


@pytest.mark.parametrize("method", ["reset", "step"])
def test_a_breakpoint_on_a_method_stops_in_that_method(method):
    env = wrappers.VmapWrapper(wrappers.EpisodeWrapper(MyEnv(), 10), 2)
    frames = stops(f"MyEnv.{method}", env)
    places = [(frame.f_code.co_filename, frame.f_code.co_qualname) for frame in frames]
    assert places == [(__file__, f"MyEnv.{method}")] * 2


def test_a_breakpoint_on_a_method_does_not_stop_other_envs():
    assert not stops("MyEnv.step", envs.create("pendulum", batch_size=2))


def functions_between(env, name):
    """The code of each frame from `env.step` to the first call of a function called `name`."""
    state, found = env.reset(KEY), []
    here = sys._getframe()

    def watch(frame, event, _):
        if event == "call" and frame.f_code.co_name == name and not found:
            while frame is not here:
                found.insert(0, frame.f_code)
                frame = frame.f_back

    sys.setprofile(watch)
    try:
        env.step(state, np.zeros((*state.done.shape, env.action_size)))
    finally:
        sys.setprofile(None)
    return found


def only_passes_the_call_on(code):
    """Whether the function is a lambda, or does nothing but return the result of a call."""
    if code.co_name == "<lambda>":
        return True
    function = ast.parse(textwrap.dedent(inspect.getsource(code))).body[0]
    match function.body[bool(ast.get_docstring(function)) :]:
        case [ast.Return(ast.Call())]:
            return True
    return False


def test_the_way_from_step_to_the_reward_is_short():
    way = functions_between(envs.create("hopper", batch_size=8), "rewards")
    names = [code.co_qualname for code in way]
    assert names[0] == "VmapWrapper.step" and len(way) <= 12, names
    assert [code.co_qualname for code in way if only_passes_the_call_on(code)] == []


def test_super_adds_no_frame_but_the_subclasss_own():
    plain, mine = (functions_between(env, "rewards") for env in (Hopper(), MyEnv()))
    assert len(mine) == len(plain) + 1
    assert [code.co_qualname for code in mine if only_passes_the_call_on(code)] == ["MyEnv.step"]
