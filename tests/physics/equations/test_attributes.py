"""Every attribute of a model is read as MuJoCo reads it, has no effect, or is an obstacle."""

import copy
import operator

import mujoco
import numpy as np
import pytest
from mujoco.introspect.structs import STRUCTS

from jumpylite import physics
from jumpylite.physics import _equations
from jumpylite.physics._compiler.flow import Flow
from jumpylite.physics._compiler.vec import Vec
from jumpylite.physics._engines import stepping
from jumpylite.physics._equations import attributes, step
from jumpylite.physics._equations.attributes import FAMILIES, IMPLIED, INERT, LACKING, MOOT, READ
from jumpylite.physics._equations.model import Model
from tests.physics.random_models import random_inputs

# Everything that the equations read acts in one of its states, and it has one of each bystander.
XML = """
<mujoco>
  <size nuser_body="1" nuser_jnt="1" nuser_geom="1" nuser_site="1" nuser_cam="1" nuser_tendon="1"
        nuser_actuator="1" nuser_sensor="1"/>
  <option timestep=".004" tolerance="1e-15" density="30" viscosity=".3" wind="1 2 3"/>
  <default>
    <geom margin=".01" solimp=".5 .9 .3" friction=".6"/>
    <joint armature=".02" damping=".3" solimplimit=".5 .9 .3" margin=".01"/>
  </default>
  <asset>
    <texture name="wood" type="2d" builtin="checker" width="2" height="2"/>
    <material name="wood" texture="wood"/>
    <mesh name="hat" vertex="0 0 0 .1 0 0 0 .1 0 0 0 .1"/>
    <hfield name="hills" nrow="2" ncol="2" size="1 1 1 1"/>
  </asset>
  <custom>
    <numeric name="n" data="1"/><text name="t" data="t"/>
    <tuple name="u"><element objtype="body" objname="arm"/></tuple>
  </custom>
  <worldbody>
    <camera target="arm" mode="targetbody"/><light/>
    <geom name="floor" type="plane" size="1 1 1" material="wood" friction=".3" solref=".04 .7"/>
    <geom type="mesh" mesh="hat" contype="0" conaffinity="0"/>
    <geom type="hfield" hfield="hills" contype="0" conaffinity="0"/>
    <site name="peg" pos=".1 .2 .5"/>
    <body name="bat" mocap="true" pos=".1 0 .2"><geom size=".1"/></body>
    <body name="arm" pos="0 .02 .08" euler="5 9 0" gravcomp=".4">
      <joint name="shoulder" axis=".2 1 0" pos=".01 0 0" range="-2 2" stiffness="3" ref="1"
             springref="9" frictionloss="4000" actuatorfrcrange="-.3 .3"/>
      <geom type="capsule" size=".07 .1" pos=".1 0 0" euler="0 80 0"/>
      <geom size=".05" pos="0 .1 -.04"/>
      <body pos=".2 0 0" gravcomp="1">
        <joint name="wrist" type="slide" axis="1 0 .3" range=".1 .3" actuatorgravcomp="true"/>
        <geom name="hand" type="box" size=".05 .08 .1" pos=".02 0 0"/>
        <site name="palm" type="box" size=".04 .2 .2" pos=".03 0 0" euler="9 9 9"/>
      </body>
    </body>
    <body name="ball" pos=".2 .1 .1"><freejoint/><geom name="ball" size=".12"/></body>
  </worldbody>
  <contact>
    <pair geom1="floor" geom2="ball" friction=".4 .7" margin=".02" solimp=".4 .8 .3"
          solreffriction=".05 1"/>
    <exclude body1="bat" body2="ball"/>
  </contact>
  <tendon>
    <spatial name="cord" range=".1 .5" margin=".01" stiffness="20" damping="2"
             springlength="0 .3" solimplimit=".5 .9 .3">
      <site site="peg"/><site site="palm"/>
    </spatial>
    <fixed stiffness="5" springlength=".01 .02"><joint joint="wrist" coef=".7"/></fixed>
  </tendon>
  <equality>
    <tendon tendon1="cord" polycoef=".1" solref=".3 1" solimp=".1 .3 1"/>
    <weld body1="ball" body2="bat" anchor=".1 0 0" solref=".3 1" solimp=".1 .3 1"/>
  </equality>
  <actuator>
    <general joint="shoulder" gaintype="affine" gainprm="2 .5 -.3" biastype="affine"
             biasprm=".2 -1 -.4" gear="2" ctrlrange="-.3 .3"/>
    <position joint="wrist" kp="9" forcerange="-1 1"/>
    <motor tendon="cord" ctrlrange="-.3 .3"/>
    <general site="palm" dyntype="filter" dynprm=".02" actrange="-.1 .1"/>
    <general site="palm" gear="0 1 0" dyntype="filterexact" dynprm=".02"/>
  </actuator>
  <sensor>
    <magnetometer site="palm"/><accelerometer site="palm" cutoff="3"/><touch site="palm"/>
    <framequat objtype="geom" objname="hand" reftype="body" refname="arm"/>
    <contact geom1="hand" data="found force" reduce="netforce"/>
  </sensor>
  <keyframe><key/></keyframe>
</mujoco>
"""
MODEL = mujoco.MjModel.from_xml_string(XML)
STATES = [random_inputs(MODEL, np.random.default_rng(seed)) for seed in range(3)]
FIELDS = ("qpos", "qvel", "qacc_warmstart", "sensordata", "cfrc_ext", "qfrc_applied")
FIELDS += ("xfrc_applied", "act")
EVERY = attributes.every_attribute()
SWITCHES = attributes.holders()


def value_of(name, model=MODEL):
    return np.asarray(operator.attrgetter(name)(model))


def of_kind(*kinds):
    def is_among(name, kind):
        return name in kind or FAMILIES.get(name.partition("_")[0]) is kind

    return [name for name in EVERY if any(is_among(name, kind) for kind in kinds)]


def is_real(name):
    return name not in SWITCHES and value_of(name).dtype.kind == "f"


def with_value(name, value, model=MODEL):
    model = copy.copy(model)
    setattr(model.opt if name.startswith("opt.") else model, name.removeprefix("opt."), value)
    return model


def switched(name):
    """The model with this flag set, or with this value of an enum wherever it fits."""
    field = SWITCHES[name]
    value = int(getattr((attributes.CHOICES | attributes.FLAGS)[field], name))
    return with_value(field, value)


def by_mujoco(model):
    found = []
    for inputs in STATES:
        data = mujoco.MjData(model)
        for name, value in inputs.items():
            setattr(data, name, value)
        mujoco.mj_step(model, data)
        mujoco.mj_rnePostConstraint(model, data)
        found += [getattr(data, name).ravel() for name in FIELDS]
    return np.concatenate(found)


def plan_of(model):
    return stepping._plan(physics.load(model), FIELDS, 1)


def by_the_equations(model):
    plan, found = plan_of(model), []
    assert _equations.obstacle(plan) is None
    for inputs in STATES:
        given = {
            k: Vec(np.ravel(x).tolist()) for k, x in (_equations.defaults(plan) | inputs).items()
        }
        results = _equations.simulate(Flow(), plan, given, 1.0, False)
        found += [results[name] for name in FIELDS]
    return np.concatenate(found)


EXPECTED = by_mujoco(MODEL)


def test_each_attribute_flag_and_choice_of_this_mujoco_is_of_exactly_one_kind():
    kinds = [of_kind(kind) for kind in (READ, attributes.PASSED_ON, INERT, IMPLIED, MOOT, LACKING)]
    by_value = (attributes.CHOICES | attributes.FLAGS).keys()  # Each of their values is judged.
    counts = {name: sum(name in kind for kind in kinds) for name in EVERY}
    assert {k: n for k, n in counts.items() if n != 1 and not (k in by_value and n == 0)} == {}
    assert set(EVERY) >= READ | attributes.PASSED_ON | INERT | IMPLIED | MOOT | LACKING.keys()


def test_all_else_in_mujocos_structs_is_a_size():
    fields = STRUCTS["mjModel"].fields
    names = {x.name for x in fields} | {f"opt.{x.name}" for x in STRUCTS["mjOption"].fields}
    extents = " ".join(str(n) for x in fields for n in x.array_extent or ())
    of_arrays = set(extents.replace("*", " ").split())
    of_data = {"nJmom", "nJtenslip", "nemax", "npluginstate", "nsensordata", "nuserdata", "nM"}
    of_memory = {"narena", "nbuffer", "nconmax", "njmax", "npolygonmax", "nmeshdegmax"}
    others = {"opt", "buffer", "ngravcomp", "nbvhdynamic"}
    assert names - set(EVERY) - of_arrays == of_data | of_memory | others


def test_what_has_no_effect_leaves_mujocos_step_as_it_is():
    rng, tried = np.random.default_rng(0), 0
    safe = ("group", "castshadow", "iterations", "initpoints")
    for name in of_kind(INERT, MOOT):
        if name in SWITCHES:
            model = switched(name)
        elif is_real(name):
            model = with_value(name, value_of(name) + rng.uniform(0.1, 0.9, value_of(name).shape))
        elif name.endswith((*safe, "jacobian", "tensionref")) or name.startswith("flg_"):
            model = with_value(name, 1 - np.minimum(value_of(name), 1))
        else:  # An address or a count, which MuJoCo trusts.
            continue
        np.testing.assert_allclose(by_mujoco(model), EXPECTED, 1e-9, 1e-9, err_msg=name)
        tried += name in SWITCHES or value_of(name).size > 0
    assert tried > 80


@pytest.mark.parametrize("name", [name for name in of_kind(IMPLIED) if is_real(name)])
def test_what_is_implied_must_be_up_to_date(name):
    model = with_value(name, value_of(name) * 0.5)
    assert "call mujoco.mj_setConst" in _equations.obstacle(plan_of(model))
    mujoco.mj_setConst(model, mujoco.MjData(model))
    assert _equations.obstacle(plan_of(model)) is None


def test_the_equations_read_all_that_they_say_and_nothing_that_has_no_effect(monkeypatch):
    seen = set()

    class Watched:
        def __init__(self, inner, prefix=""):
            self._inner, self._prefix = inner, prefix

        def __getattr__(self, name):
            seen.add(self._prefix + name)
            value = getattr(self._inner, name)
            return Watched(value, "opt.") if name == "opt" else value

    monkeypatch.setattr(step, "Model", lambda mj, varied: Model(Watched(mj), varied))
    for integrator, names in (("mjINT_EULER", ()), ("mjINT_IMPLICITFAST", ("body_mass",))):
        plan = plan_of(with_value("opt.iterations", 2, switched(integrator)))
        varied = stepping.plan_for(plan._model, frozenset(plan.shapes), names, 1, False)
        given = {k: Vec(x.tolist()) for k, x in _equations.defaults(varied).items()}
        _equations.simulate(Flow(), varied, given, 1.0, False)
    assert seen & set(of_kind(INERT, IMPLIED, MOOT)) == set()
    assert READ - SWITCHES.keys() - seen == set()


DERIVED = {"body_invweight0", "dof_invweight0", "tendon_invweight0", "tendon_length0"}
DERIVED |= {"geom_rbound"}
# No small change to these shows in a step.
SUBTLE = {"opt.tolerance", "opt.ls_tolerance", "geom_gap", "pair_gap"}
OTHER_VALUES = {
    "dof_frictionloss": MODEL.dof_frictionloss * 1e-4,
    "opt.iterations": 1,
    "opt.ls_iterations": 2,
    "geom_condim": 1,
    "geom_contype": 0,
    "geom_conaffinity": 0,
    "geom_priority": np.arange(MODEL.ngeom)[::-1],
    "actuator_actearly": True,
    "pair_dim": 1,
    "site_type": int(mujoco.mjtGeom.mjGEOM_SPHERE),
    "sensor_datatype": int(mujoco.mjtDataType.mjDATATYPE_AXIS),
    "exclude_signature": 0,
    **{name: False for name in READ if name.endswith("limited")},
}
OPTIONS = "CONE_ELLIPTIC INT_RK4 FRICMIX_GEOMETRIC FRICMIX_MIN SOLMIX_SERIES GAIN_FIXED BIAS_NONE"
CHANGED = [name for name in of_kind(READ) if is_real(name) or name.startswith("mjDSBL")]
CHANGED = sorted({*CHANGED, *OTHER_VALUES, *(f"mj{x}" for x in OPTIONS.split())} - DERIVED - SUBTLE)


def changed(name):
    """The model before and after a change to this attribute."""
    before, rng = MODEL, np.random.default_rng(0)
    if name in ("opt.ls_iterations", "mjDSBL_WARMSTART"):
        before = with_value("opt.iterations", 2)
    elif name == "mjDSBL_ISLAND":  # The ball touches nothing but the floor.
        before = with_value("opt.iterations", 1, changed("geom_contype")[1])
    elif name == "pair_solreffriction":
        before = switched("mjCONE_ELLIPTIC")
    elif name == "mjDSBL_REFSAFE":
        before = with_value("opt.timestep", 0.02)
    if name in SWITCHES:
        return before, with_value(SWITCHES[name], value_of(SWITCHES[name], switched(name)), before)
    value = OTHER_VALUES.get(name)
    if value is None:
        value = value_of(name) * rng.uniform(0.6, 0.9, value_of(name).shape)
    if name.endswith(("quat", "axis")):
        value /= np.linalg.norm(value, axis=1, keepdims=True)
    after = with_value(name, value, before)
    mujoco.mj_setConst(after, mujoco.MjData(after))
    return before, after


@pytest.mark.parametrize("name", CHANGED)
@pytest.mark.slow
def test_a_change_to_what_is_read_acts_as_in_mujoco(name):
    before, after = changed(name)
    expected = by_mujoco(after)
    assert np.abs(expected - by_mujoco(before)).max() > 1e-5
    np.testing.assert_allclose(by_the_equations(after), expected, 1e-7, 1e-7)


@pytest.mark.parametrize("name", LACKING)
def test_what_is_lacking_is_an_obstacle_once_it_is_set(name):
    assert name in attributes.guarded()
    assert _equations.lacking(MODEL, [name]) == []
    if name in ("nflex", "nplugin", "nhistory"):
        model = mujoco.MjModel.from_xml_string(WITH_MORE)
    else:
        model = switched(name) if name in SWITCHES else with_value(name, LACKING[name].off + 1)
    (phrase,) = _equations.lacking(model, [name])
    assert (LACKING[name].words or name) in phrase


WITH_MORE = """<mujoco><extension><plugin plugin="mujoco.pid"/></extension><worldbody>
  <body><joint name="x"/><geom size="1"/></body>
  <flexcomp name="cloth" type="grid" dim="2" count="2 2 1"><edge equality="true"/></flexcomp>
  </worldbody><actuator><plugin plugin="mujoco.pid" joint="x"/>
  <motor joint="x" delay=".01" nsample="9"/></actuator></mujoco>"""


@pytest.mark.parametrize(
    ("flag", "contact"),
    [('sleep="enable"', ""), ("", '<contact ipc="true"/>')],
    ids=["sleep", "ipc"],
)
def test_a_model_whose_state_has_hidden_parts_is_refused_until_the_advice_is_followed(
    flag, contact
):
    xml = f"""<mujoco><option integrator="{"discrete" if contact else "Euler"}"><flag {flag}/>
        </option><worldbody><flexcomp name="cloth" type="grid" dim="2" count="2 2 1">
        <edge equality="true"/>{contact}</flexcomp></worldbody></mujoco>"""
    with pytest.raises(ValueError, match=r'state cannot hold\. Remove .*\w+="\w+"') as error:
        physics.load(xml)
    setting = flag or 'ipc="true"'
    assert setting in str(error.value)
    assert physics.load(xml.replace(setting, "")).nv == 12
