import re

import mujoco
import pytest

import jumpylite as jp
from jumpylite import envs, physics

BALL = """<mujoco><worldbody>
  <geom type="plane" size="1 1 1"/><body pos="0 0 0.09"><freejoint/><geom size="0.1"/></body>
</worldbody></mujoco>"""


@pytest.mark.parametrize("name", ["contact", "ncon", "xipos"])
def test_the_fields_that_the_error_advises_can_be_had(name):
    sys = physics.load(BALL)
    start = sys, sys.init_q, jp.zeros(6)
    with pytest.raises(AttributeError) as caught:
        getattr(physics.init(*start), name)
    advised = re.findall(r"fields=\['(\w+)'\]", str(caught.value))
    assert advised
    assert set(advised) <= set(dir(physics.init(*start, fields=advised)))


ARM = """<mujoco><worldbody><camera name="it" pos="0 0 3"/><site/>
  <body pos="1 0 0"><joint type="ball"/><geom size=".1"/>
    <body name="it" pos="0 1 0">
      <joint name="it"/><geom name="it" size=".1"/><site name="it" pos="0 0 1"/>
    </body>
  </body>
</worldbody>
<tendon><fixed name="it"><joint joint="it" coef="2"/></fixed></tendon>
<actuator><motor joint="it"/><position name="it" joint="it" kp="3"/></actuator></mujoco>"""


def advice_for(state, name):
    with pytest.raises(AttributeError) as caught:
        getattr(state, name)
    return str(caught.value)


def test_whatever_is_advised_for_any_attribute_of_mjdata_can_be_had():
    sys = physics.load(ARM)
    start = sys, sys.init_q, jp.zeros(4)
    state = physics.init(*start, backend="mujoco")
    names = [x for x in dir(mujoco.MjData) if x[0] != "_" and x not in dir(state)]
    errors = " ".join(advice_for(state, name) for name in [*names, "site_pos"])
    advised = set(re.findall(r"fields=\['(\w+)'\]", errors))
    assert len(advised) > 50 and "Did you mean 'site_xpos'" in errors
    assert advised <= set(dir(physics.init(*start, fields=advised, backend="mujoco")))


def test_an_env_without_a_model_does_not_advise_fields():
    state = envs.Pendulum().reset(jp.random.PRNGKey(0))
    assert "fields" not in advice_for(state.pipeline_state, "xpos")
