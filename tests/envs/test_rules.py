"""Tasks as users change them, through their options and their five methods."""

import dataclasses
import inspect
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jumpylite as jp
from jumpylite import envs
from jumpylite.envs._tools import registry
from tests.envs.tasks import TASKS
from tests.modes import quick_with_jit

KEY = jp.random.PRNGKey(0)
options = dataclasses.dataclass(eq=False, kw_only=True)
SLIDER = """<mujoco>
  <option timestep=".01" gravity="0 0 0"/>
  <worldbody><body>
    <joint name="x" type="slide" axis="1 0 0"/><geom size=".1" mass="2"/><site pos="0 0 3"/>
  </body></worldbody>
  <actuator><motor joint="x" ctrlrange="-4 4"/></actuator>
</mujoco>"""


class Calm(envs.Hopper):
    ctrl_cost_weight = 0.5


class Annotated(envs.Hopper):
    ctrl_cost_weight: float = 0.5


class Gentle:
    ctrl_cost_weight = 0.5


class Mixed(Gentle, envs.Hopper):
    pass


@options
class Decorated(envs.Hopper):
    ctrl_cost_weight = 0.5


@options
class Extended(Calm):
    fields: list = dataclasses.field(default_factory=lambda: ["cfrc_ext"])


class Constructed(Calm):
    def __init__(self, **options):
        super().__init__(frame_skip=2, **options)


def control_cost(env):
    return -env.step(env.reset(KEY), jp.ones(3)).metrics["reward_ctrl"]


@pytest.mark.parametrize("cls", [Calm, Annotated, Mixed, Decorated, Extended, Constructed])
def test_a_subclass_changes_a_default_and_an_argument_overrides_it(cls):
    assert control_cost(cls()) == 1.5
    assert control_cost(pickle.loads(pickle.dumps(cls()))) == 1.5
    assert_allclose(control_cost(cls(ctrl_cost_weight=1e-3)), 3e-3, rtol=1e-6)
    assert_allclose(control_cost(envs.Hopper()), 3e-3, rtol=1e-6)


def test_a_default_from_a_factory_is_kept():
    assert Extended().reset(KEY).pipeline_state.cfrc_ext.shape == (5, 6)


def test_a_subclass_changes_the_model_and_the_engine():
    class TwoLegs(envs.Hopper):
        xml_file = "walker2d_v5.xml"

    class Reference(envs.InvertedPendulum):
        backend = "mujoco"

    assert TwoLegs().action_size == 6
    assert (Reference().backend, Reference(backend="auto").backend) == ("mujoco", "analytic")


def test_a_changed_default_is_checked():
    class Wrong(envs.Hopper):
        healthy_z_range = 1.0

    with pytest.raises(ValueError, match="healthy_z_range must be a pair"):
        Wrong()


def test_a_registered_subclass_keeps_its_defaults_and_names_its_options(monkeypatch):
    monkeypatch.setitem(registry._ENVS, "calm", Calm)
    assert control_cost(envs.create("calm")) == 1.5
    with pytest.raises(TypeError, match="Did you mean 'ctrl_cost_weight'"):
        envs.create("calm", ctrl_cost=1)


def test_the_rules_may_read_what_a_constructor_sets_last():
    class Paced(envs.Hopper):
        def __init__(self, pace):
            super().__init__()
            self.pace = pace

        def rewards(self, data, action, report):
            return {"pace": self.pace}

    env = Paced(2.0)
    state = env.reset(KEY)
    assert (state.metrics["pace"], env.step(state, jp.zeros(3)).reward) == (0, 2)


@pytest.mark.parametrize("name", TASKS)
def test_each_task_is_exported_and_states_its_own_rules(name):
    cls = type(envs.get_environment(name))
    assert getattr(envs, cls.__name__) is cls
    assert {"start", "observe", "rewards"} <= vars(cls).keys()


class Slider(envs.Task):
    xml_file = SLIDER
    frame_skip = 10
    fields = ("site_xpos",)

    def start(self, rng):
        return jp.ones(1), jp.zeros(1)

    def observe(self, data):
        return {"speed": data.qd, "height": data.site_xpos[0, 2:]}

    def rewards(self, data, action, report):
        return {"gain": report["faster"], "effort": -action[0], "alive": 1}

    def healthy(self, data):
        return data.qd[0] < 0.3

    def report(self, before, after):
        return {"faster": after.qd[0] - before.qd[0]}


@quick_with_jit
def test_a_task_steps_by_its_rules(mode):
    env = Slider()
    step, state = mode(env.step), mode(env.reset)(mode.key(0))
    assert state.metrics == {"gain": 0, "effort": 0, "alive": 0, "faster": 0}
    assert_array_equal(state.pipeline_state.q, [1])
    # 4 N on 2 kg for 0.1 s.
    for speed, done in [(0.2, 0), (0.4, 1)]:
        state = step(state, np.full(1, 4.0))
        assert_allclose([state.obs["speed"], state.obs["height"]], [[speed], [3]], rtol=1e-5)
        assert_allclose([state.reward, state.metrics["faster"]], [0.2 - 4 + 1, 0.2], rtol=1e-5)
        assert (state.done, state.metrics["effort"]) == (done, -4)


def test_a_task_conforms():
    envs.check_env(Slider(), steps=2)


def test_a_missing_rule_is_named():
    class Aimless(envs.Task):
        start, observe = Slider.start, Slider.observe

    with pytest.raises(TypeError, match="rewards"):
        Aimless(xml_file=SLIDER, frame_skip=1)


@quick_with_jit
def test_the_pendulum_steps_by_its_rules_too(mode):
    class Weightless(envs.Pendulum):
        g = 0.0

        def start(self, rng):
            return jp.ones(1), jp.zeros(1)

        def rewards(self, data, action, report):
            return {"gain": report["faster"]}

        healthy, report = Slider.healthy, Slider.report

    env = Weightless()
    state = mode(env.step)(mode(env.reset)(mode.key(0)), np.ones(1))
    assert_allclose([state.reward, state.metrics["faster"], state.done], [0.15, 0.15, 0], rtol=1e-6)
    assert mode(env.step)(state, np.full(1, 2.0)).done == 1


def test_step_calls_rewards_itself():
    class Watched(envs.Hopper):
        def rewards(self, data, action, report):
            callers.append(inspect.currentframe().f_back.f_code.co_qualname)
            return super().rewards(data, action, report)

    callers = []
    control_cost(Watched())
    assert callers[-1] == "Task.step"


def test_a_tasks_step_shares_no_dict_with_the_state_before():
    env = envs.get_environment("hopper")
    before = env.reset(jp.random.PRNGKey(0))
    before.info["mine"] = {"visits": 0}
    env.step(before, jp.zeros(3)).info["mine"]["visits"] += 1
    assert before.info["mine"] == {"visits": 0}


def test_an_episodes_totals_are_float32_sums_to_the_bit():
    env = envs.create("halfcheetah")
    state, want = env.reset(jp.random.PRNGKey(0)), np.float32(0)
    for _ in range(50):
        state = env.step(state, jp.ones(6))
        want += np.float32(state.reward)
    assert state.info["episode_metrics"]["sum_reward"].tobytes() == want.tobytes()
