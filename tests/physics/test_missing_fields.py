import re

import pytest

import jumpylite as jp
from jumpylite import physics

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
