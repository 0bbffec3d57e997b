"""Each feature of a model is right on MJX, or is refused or warned of in the words of its file."""

import jax.numpy as jnp
import mujoco
import numpy as np
import pytest

from jumpylite import physics
from jumpylite.physics._engines.mjx import support
from jumpylite.physics._equations import attributes, lacking

GEOM = '<geom size=".1" pos=".1 0 .05" contype="0" conaffinity="0"/>'
IMPLICIT = '<option integrator="implicitfast"/>'
FIXED = """<tendon><fixed name="f" {}><joint joint="j" coef="1"/><joint joint="{}" coef="2"/>
  </fixed></tendon>"""
SPATIAL = """<tendon><spatial name="rope" stiffness="100" springlength=".1">
  <site site="peg"/><site site="tip"/></spatial></tendon>"""
BALL = """<geom name="floor" type="plane" size="1 1 1" contype="0"/>
  <body pos="0 0 {}"><freejoint/><geom name="ball" size=".1" {}/></body>"""
MOCAP = '<body name="m" mocap="true" pos=".38 0 0"><geom name="hand" size=".3"/></body>'


def arm(joint="", body=""):
    return f"""<site name="peg" pos="0 .3 1"/>
      <body {body}><joint name="j" axis="0 1 0" {joint}/>{GEOM}<site name="base"/>
        <body pos=".2 0 0"><joint name="k"/>{GEOM}<site name="tip" pos=".1 .1 0"/></body></body>
      <body pos="1 0 0"><joint name="far"/>{GEOM}</body>"""


def actuator(text):
    return f"<actuator>{text}</actuator>"


def load(world, rest=""):
    return physics.load(f"<mujoco><worldbody>{world}</worldbody>{rest}</mujoco>")


REFUSED = {
    "actuatorgravcomp.*'j'": (arm('actuatorgravcomp="true"', 'gravcomp="1"'), ""),
    "gravcomp or fluid": (
        arm(body='gravcomp="1"'),
        '<option><flag spring="disable" damper="disable"/></option>',
    ),
    "both ends.*'f'": (arm(), FIXED.format('range="-.001 .001" margin=".01"', "k")),
    "pull of <spatial>.*'rope'": (arm(), SPATIAL + '<sensor><force site="base"/></sensor>'),
    "within a gap": (
        BALL.format(0.12, 'margin=".01" gap=".02"'),
        '<sensor><contact geom1="floor" geom2="ball"/></sensor>',
    ),
}
WARNED_OF = {
    "between branches.*'f'": (arm(), IMPLICIT + FIXED.format('damping="50"', "far")),
    "force limit.*'servo'": (
        arm(),
        IMPLICIT
        + FIXED.format('actuatorfrcrange="-1 1"', "k")
        + actuator('<velocity name="servo" tendon="f" kv="50"/>'),
    ),
    "force limit.*'brake'": (
        arm(),
        IMPLICIT + actuator('<damper name="brake" joint="j" kv="30" ctrlrange="0 1"/>'),
    ),
    "mocap body.*'hand'": (BALL.format(0.099, "") + MOCAP, ""),
    "drops beyond.*max_contact_points": (
        BALL.format(0.099, ""),
        '<custom><numeric name="max_contact_points" data="1"/></custom>',
    ),
    "points of contact.*'ball'": (
        BALL.format(0.099, 'type="box"').replace('".1"', '".1 .1 .1"'),
        "",
    ),
}


@pytest.mark.parametrize("words", REFUSED)
def test_what_mjx_would_ignore_is_refused(words):
    with pytest.raises(ValueError, match=words):
        physics.engine_for(load(*REFUSED[words]), fields=["sensordata"], backend="mjx")


@pytest.mark.parametrize("words", WARNED_OF)
@pytest.mark.filterwarnings("error:MJX differs")
def test_what_mjx_does_in_its_own_way_draws_a_warning(words):
    model = load(*WARNED_OF[words])
    start = physics.init(model, model.qpos0, np.zeros(model.nv), backend="mujoco")
    with pytest.raises(UserWarning, match=f"MJX differs.*{words}"):
        physics.step(model, start, jnp.zeros(model.nu), 1, "mjx")


def test_all_obstacles_come_at_once():
    model = load(arm('damping="1 2"'), '<option integrator="implicit" noslip_iterations="2"/>')
    reason = physics.obstacles(model, fields=["energy"])["mjx"]
    assert all(x in reason for x in ("implicit", "noslip_iterations", "damping", "'j'", "'energy'"))


EVERYTHING = (
    arm('actuatorgravcomp="true" damping="1" stiffness="9"', 'gravcomp="1"')
    + BALL.format(0.099, 'condim="6"')
    + MOCAP
    + f"""<body pos="2 0 1"><joint name="hip" type="ball"/>{GEOM}<site name="toe"/></body>
    <geom name="knob" size=".1" pos=".15 .2 .5" contype="0" conaffinity="0"/>
    <geom name="drum" type="cylinder" size=".1 .5" pos="1 .15 1" euler="90 0 0" contype="0"
      conaffinity="0"/>""",
    FIXED.format('armature="2" frictionloss="1" actuatorfrcrange="-1 1"', "k")
    + """<option cone="elliptic" tolerance="0"/>
    <contact><exclude body1="world" body2="m"/></contact>
    <equality><joint joint1="k" joint2="far"/></equality>
    <tendon><spatial stiffness="5" springlength=".1">
      <site site="peg"/><geom geom="knob"/><site site="tip"/><pulley divisor="2"/>
      <site site="peg"/><geom geom="drum"/><site site="toe"/></spatial></tendon>"""
    + actuator("""<intvelocity joint="j" kp="9" actrange="-1 1"/><motor tendon="f"/>
      <general joint="k" dyntype="filterexact" dynprm=".01"/><motor site="toe" gear="0 0 0 1 0 0"/>
      <general jointinparent="hip" gear="0 1 0" dyntype="filter" dynprm=".1"/>
      <muscle joint="far" lengthrange="-1 1"/>"""),
)


@pytest.mark.slow
def test_what_mjx_has_beyond_our_equations_agrees_with_mujoco(x64):
    model = load(*EVERYTHING)
    mj = model.mj_model
    assert set(attributes.guarded()) >= support.HAS
    assert sum(not lacking(mj, [name]) for name in support.HAS) <= 10  # Those that it leaves out.
    data = mujoco.MjData(mj)
    data.qvel, data.ctrl = np.random.default_rng(0).normal(size=mj.nv), np.full(mj.nu, 0.7)
    start = physics.init(model, data.qpos, data.qvel, backend="mujoco")
    mujoco.mj_step(mj, data, 3)
    state = physics.step(model, start, jnp.array(data.ctrl), 3, "mjx")
    np.testing.assert_allclose(state.qd, data.qvel, atol=1e-6)
