"""What keeps a model from the equations is said all at once, in the words of its file."""

import re

import mujoco
import numpy as np
import pytest

from jumpylite import physics
from jumpylite.physics import _equations
from jumpylite.physics._engines import stepping
from jumpylite.physics._equations import attributes

ARM = """
<mujoco>
  <option {option}><flag {flag}/></option>
  <worldbody>
    <geom name="floor" type="plane" size="1 1 1"/>
    <site name="peg" pos="0 0 1"/>
    <geom name="drum" type="cylinder" size=".05 .1" pos=".2 0 .7" euler="90 0 0" contype="0"
          conaffinity="0"/>
    <geom name="knob" size=".05" pos=".2 0 .7" contype="0" conaffinity="0"/>
    <body name="arm" pos="0 0 .25" {body}>
      <joint name="shoulder" axis="0 1 0" {joint}/>
      <geom type="capsule" fromto="0 0 0 .4 0 0" size=".05"/>
      <site name="elbow" pos=".3 0 0"/>
      <body pos=".4 0 0">
        <joint name="wrist"/><geom name="hand" size=".1" pos=".1 0 0" {geom}/><site name="tip"/>
      </body>
    </body>
    {world}
  </worldbody>
  {extra}
</mujoco>
"""
SLIDES = '<joint type="slide" axis="1 0 0"/><joint type="slide" axis="0 1 0"/>'


def arm(option="", flag="", body="", joint="", geom="", world="", extra=""):
    return physics.load(ARM.format(**locals()))


def obstacle(sys, fields=()):
    return _equations.obstacle(stepping._plan(sys, tuple(fields), 1))


def cord(options="", between=""):
    path = f'<site site="peg"/>{between}<site site="tip"/>'
    return {"extra": f'<tendon><spatial name="cord" {options}>{path}</spatial></tendon>'}


def drive(options, tag="general", on='joint="shoulder"'):
    return {"extra": f'<actuator><{tag} name="drive" {on} {options}/></actuator>'}


PULLEY = '<site site="elbow"/><pulley divisor="2"/><site site="peg"/>'
ROCK = '<asset><mesh name="rock" vertex="0 0 0 .1 0 0 0 .1 0 0 0 .1"/></asset>'
CASES = [
    ({"option": 'integrator="implicit"'}, '<option integrator="implicit">'),
    ({"option": 'integrator="discrete"'}, '<option integrator="discrete">'),
    ({"option": 'noslip_iterations="2"'}, "<option noslip_iterations>"),
    ({"option": 'actuatorgroupdisable="1"'}, "<option actuatorgroupdisable>"),
    ({"option": 'solver="PGS" iterations="3"'}, 'solver="PGS" iterations="3"'),
    ({"option": 'solver="CG"'}, 'solver="CG"'),
    ({"option": 'impratio="0"'}, 'impratio="0"'),
    ({"option": 'tolerance="1e-3"'}, 'tolerance="0.001"'),
    (
        {"option": 'tolerance="1"', "flag": 'contact="disable"', "joint": 'range="0 9"'},
        'tolerance="1"',
    ),
    ({"option": 'ls_tolerance="1e12"'}, "ls_tolerance="),
    ({"option": 'ls_iterations="0"'}, 'ls_iterations="0"'),
    ({"option": 'integrator="implicitfast" density="1"'}, "<option density>"),
    *(
        ({"flag": f'{name}="{value}"'}, f'<flag {name}="{value}">')
        for value, names in (
            ("disable", ["spring", "damper", "actuation", "autoreset"]),
            ("enable", ["override", "fwdinv", "invdiscrete", "diagexact", "speculative"]),
            ("enable", ["primalnoslip"]),
        )
        for name in names
    ),
    ({"joint": 'damping="1 2"'}, "damping of more than one number (joint 'shoulder')"),
    ({"joint": 'stiffness="1 2"'}, "stiffness of more than one number (joint 'shoulder')"),
    ({"joint": 'stiffness="1" springyield="1"'}, "springyield (joint 'shoulder')"),
    ({"joint": 'frictionloss="-1"'}, "negative frictionloss (joint 'shoulder')"),
    ({"joint": 'solreflimit="1 -1"'}, "solreflimit is positive (joint 'shoulder')"),
    ({"geom": 'fluidshape="ellipsoid"'}, """fluidshape="ellipsoid" (geom 'hand')"""),
    ({"geom": 'adhesion="1"'}, "adhesion (geom 'hand')"),
    ({"geom": 'surfacevel="1 0 0 0 0 0"'}, "surfacevel (geom 'hand')"),
    (
        {"world": '<geom type="sdf" mesh="rock"/>', "extra": ROCK},
        "between an sdf and a sphere or a capsule (geom #3 in body 'world')",
    ),
    (
        {
            "world": '<body name="hub"><joint/><geom size=".1"/></body>',
            "extra": '<equality><connect name="pin" body1="hub" anchor=".1 0 0"/></equality>',
        },
        "can move (equality 'pin')",
    ),
    ({"world": '<body><freejoint/><geom size="1"/></body>' * 11}, "68 degrees of freedom"),
    ({"extra": '<contact><pair geom1="hand" geom2="hand"/></contact>'}, "each other (pair #0)"),
    (cord('frictionloss="1"'), "frictionloss on a tendon (tendon 'cord')"),
    (cord('armature="1"'), "armature on a tendon (tendon 'cord')"),
    (cord('stiffness="1" springyield="1"'), "springyield (tendon 'cord')"),
    (cord('actuatorfrcrange="-1 1"'), "actuatorfrcrange on a tendon (tendon 'cord')"),
    (cord("", '<geom geom="drum"/>'), "<geom> on the path of a tendon (tendon 'cord')"),
    (cord("", '<geom geom="knob"/>'), "<geom> on the path of a tendon (tendon 'cord')"),
    (cord('stiffness="1"', '<site site="elbow" capstan=".3"/>'), "capstan (tendon 'cord')"),
    (cord("", PULLEY), "<pulley> (tendon 'cord')"),
    (drive('gaintype="user"'), """gaintype="user" (actuator 'drive')"""),
    (drive('lengthrange="-1 1"', "muscle"), "<muscle> (actuator 'drive')"),
    (drive("", "pid"), "<pid> (actuator 'drive')"),
    (drive('armature="1"'), "armature on an actuator (actuator 'drive')"),
    (drive('damping="1"'), "damping on an actuator (actuator 'drive')"),
    (drive('delay=".01" nsample="9"'), "delay or nsample (actuator 'drive')"),
    (drive('ctrlrange="0 1"', "adhesion", 'body="arm"'), "<adhesion> (actuator 'drive')"),
]


@pytest.mark.parametrize(("parts", "words"), CASES, ids=[words for _, words in CASES])
def test_one_feature_is_one_obstacle_and_auto_moves_on(parts, words):
    sys = arm(**parts)
    reason = obstacle(sys)
    assert words in reason
    assert "; " not in reason
    assert not re.search(r"\b(mj[A-Z]|opt\.|(body|jnt|dof|geom|tendon|actuator)_)", reason)
    assert physics.engine_for(sys).name == "mujoco"
    with pytest.raises(ValueError, match=f"(?s)backend='simd' cannot .*{re.escape(words)}"):
        physics.init(sys, sys.qpos0, np.zeros(sys.nv), backend="simd")


def test_the_arm_by_itself_has_no_obstacle():
    assert obstacle(arm(**cord('range="0 1"'))) is None


def test_all_are_given_at_once_and_like_elements_are_counted():
    rollers = "".join(
        f'<geom name="roller{i}" size=".1" pos="{i} 0 0" surfacevel="1 0 0 0 0 0"/>'
        for i in range(100)
    )
    sensors = '<sensor><e_kinetic name="eye"/><user dim="1"/></sensor>'
    extra = drive('lengthrange="-1 1"', "muscle")["extra"] + sensors
    sys = arm('noslip_iterations="1" solver="CG"', world=rollers, extra=extra)
    reasons = obstacle(sys, ["sensordata", "energy", "qfrc_spring"]).split("; ")
    assert set(reasons) == {
        "it has no <option noslip_iterations>",
        'it cannot stop where MuJoCo does with <option solver="CG">',
        "it has no <muscle> (actuator 'drive')",
        "it has no surfacevel (geoms 'roller0', 'roller1', 'roller2' and 97 more)",
        "it has no e_kinetic sensor (sensor 'eye')",
        "it has no user sensor (sensor #1)",
        "it does not compute the fields 'energy' and 'qfrc_spring'",
    }


@pytest.mark.parametrize("unknown", ["jnt_stiffness", "mjINT_EULER", "mjDSBL_GRAVITY"])
def test_what_a_later_mujoco_adds_is_an_obstacle(unknown, monkeypatch):
    monkeypatch.setattr(attributes, "READ", attributes.READ - {unknown})
    monkeypatch.setattr(attributes, "guarded", attributes.guarded.__wrapped__)
    sys = arm(flag='gravity="disable"', joint=f'stiffness="{len(unknown)}"')
    assert unknown in obstacle(sys)


def test_geoms_that_just_touch_in_every_pose_run_once_they_are_moved_apart():
    def puck(height):
        return physics.load(f"""<mujoco><worldbody><geom name="ice" type="plane" size="1 1 1"/>
            <body>{SLIDES}<joint/><geom name="puck" size=".3" pos="0 0 {height!r}"/></body>
            </worldbody></mujoco>""")

    model = puck(0.3).mj_model
    data, contacts = mujoco.MjData(model), set()
    for data.qpos[2] in np.linspace(0, 1, 50):
        mujoco.mj_forward(model, data)
        contacts.add(data.nefc > 0)
    assert contacts == {False, True}
    assert "apart by 1e-6 (geoms 'ice' and 'puck')" in obstacle(puck(0.3))
    assert physics.engine_for(puck(0.3 + 1e-6)).name == "simd"


def test_a_gap_of_exactly_zero_is_no_obstacle():
    sys = physics.load(f"""<mujoco><worldbody><geom type="plane" size="1 1 1"/>
        <body pos="0 0 .3">{SLIDES}<joint/><geom size=".3"/></body></worldbody></mujoco>""")
    assert physics.engine_for(sys).name == "simd"


@pytest.mark.parametrize(("height", "runs"), [(0, False), (1e-7, False), (1e-3, True)])
def test_a_tether_whose_length_is_least_at_rest(height, runs):
    sys = physics.load(f"""<mujoco><worldbody><site name="a" pos="0 2 {height}"/>
        <body><joint axis="1 0 0" damping=".1"/><geom size=".1" pos="0 .5 0"/>
        <site name="b" pos="0 .5 0"/></body></worldbody>
        <tendon><spatial name="leash" range="0 1.6"><site site="a"/><site site="b"/></spatial>
        </tendon></mujoco>""")
    assert obstacle(sys) is None if runs else "(tendon 'leash')" in obstacle(sys)
    data = mujoco.MjData(model := sys.mj_model)
    mujoco.mj_step(model, data, 500)
    state = physics.step(sys, physics.init(sys, [0], [0]), np.zeros(0), 500)
    assert data.nefc
    assert not state.diverged
    np.testing.assert_allclose(state.q, data.qpos, atol=1e-5)
