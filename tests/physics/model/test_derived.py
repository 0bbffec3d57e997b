"""What is read from a model, or drawn, follows its plain, traced and batched values."""

import pickle

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jumpylite as jp
from jumpylite import physics
from jumpylite.physics._model.model_fields import VARIABLE
from tests.modes import quick_with_jit
from tests.physics.showcase import ARRAYS, MJ, nudged, set_const

SYS = physics.load(MJ)
pytestmark = pytest.mark.filterwarnings("ignore:.* has no effect")


@pytest.mark.parametrize("field", VARIABLE)
def test_every_array_follows_a_batch_of_values(field, x64):
    values = np.stack([nudged(field, seed) for seed in range(2)])
    sys, models = SYS.tree_replace({field: values}), [set_const(MJ, {field: x}) for x in values]
    for name in set(ARRAYS) - {field, "body_simple"}:
        got, expected = getattr(sys, name), np.stack([getattr(mj, name) for mj in models])
        assert np.allclose(got, expected, rtol=1e-9, atol=1e-12), name


def readings(model):
    return {
        "by field": [model.body_subtreemass, model.dof_invweight0, model.geom_sameframe],
        "body": [model.body("arm").subtreemass, model.body("hand").mass],
        "joint": [model.joint("wrist").invweight0, model.jnt("ball").qpos0],
        "others": [model.geom("ball").rbound, model.camera("eye").poscom0, model.opt.gravity],
    }


def through_mj_model(mj):
    fan = mj.actuator("fan")
    return readings(mj), fan.gear, fan.acc0


def changes(seed):
    fields = "body_mass geom_size geom_pos qpos0 opt.gravity actuator_gear"
    return {field: nudged(field, seed) for field in fields.split()}


def assert_same(got, expected):
    jax.tree.map(lambda x, y: assert_allclose(x, y, rtol=1e-4, atol=1e-6), got, expected)


@quick_with_jit
def test_constants_follow_by_field_by_name_and_through_mj_model(mode):
    def read(changes):
        sys = SYS.tree_replace(changes)
        assert mujoco.mj_name2id(sys.mj_model, mujoco.mjtObj.mjOBJ_BODY, "arm") == 3
        return readings(sys), through_mj_model(sys.mj_model)

    expected = set_const(MJ, changes(0))
    assert_same(
        mode(read)(mode.values(changes(0))), (readings(expected), through_mj_model(expected))
    )


def test_batched_traced_and_plain_values_mix():
    masses, armature = np.stack([nudged("body_mass", x) for x in range(3)]), nudged("dof_armature")
    sys = SYS.replace(dof_armature=armature)
    got = jax.jit(lambda x: sys.replace(body_mass=x).joint("wrist").M0)(masses)
    models = [set_const(MJ, {"body_mass": x, "dof_armature": armature}) for x in masses]
    assert_same(got, np.stack([mj.joint("wrist").M0 for mj in models]))


def test_a_constant_that_depends_on_nothing_traced_stays_plain():
    radius = jax.jit(lambda x: float(SYS.replace(body_mass=x).geom("ball").rbound[0]))
    assert radius(SYS.body_mass) == pytest.approx(0.1)


def test_the_mass_of_a_subtree_has_a_derivative_and_the_others_say_that_they_have_none():
    mass = jnp.asarray(SYS.body_mass)
    slopes = jax.grad(lambda x: SYS.replace(body_mass=x).body("arm").subtreemass[0])(mass)
    assert np.flatnonzero(slopes).tolist() == [MJ.body("arm").id, MJ.body("hand").id]
    with pytest.raises(NotImplementedError, match=r"jax.lax.stop_gradient\(sys\).dof_M0"):
        jax.grad(lambda x: SYS.replace(body_mass=x).dof_M0[0])(mass)
    held = jax.grad(lambda x: x[0] * jax.lax.stop_gradient(SYS.replace(body_mass=x)).dof_M0[0])
    assert held(mass)[0] == pytest.approx(MJ.dof_M0[0], rel=1e-5)


def test_a_batch_whose_mj_model_was_read_can_be_pickled():
    sys = SYS.replace(body_mass=np.stack([MJ.body_mass] * 2))
    assert sys.mj_model.body_mass.shape == (2, MJ.nbody)
    assert pickle.loads(pickle.dumps(sys)).mj_model.body_subtreemass.shape == (2, MJ.nbody)


def test_what_was_written_for_pictures_outlasts_a_change():
    sys = physics.load(MJ)
    sys.vis.global_.fovy, sys.stat.extent, sys.mj_model.geom_rgba[0] = 10, 7, 0.25
    later = sys.replace(body_mass=2 * sys.body_mass).tree_replace({"opt.timestep": 0.001})
    sys.vis.global_.fovy = 20
    assert (later.vis.global_.fovy, later.stat.extent) == (10, 7)
    assert_array_equal(later.mj_model.geom_rgba[0], 0.25)
    assert_array_equal(later.replace(geom_rgba=MJ.geom_rgba).mj_model.geom_rgba, MJ.geom_rgba)


ROOM = """<mujoco><statistic extent="2" center="0 0 0"/><worldbody>
    <camera name="above" pos="0 0 2"/>
    <geom type="plane" size="{0} {0} 1"/><body><joint/><geom size="{1}"/></body></worldbody>
    </mujoco>"""
ROOMS = [physics.load(ROOM.format(*sizes)) for sizes in ((0.3, 0.1), (0.6, 0.2))]
VIEW = {"height": 24, "width": 24, "camera": "above", "depth": True}


def resting(*axes):
    state = physics.init(ROOMS[0], jp.zeros(1), jp.zeros(1), backend="mujoco")
    return jax.tree.map(lambda x: np.broadcast_to(x, (*axes, *x.shape)), state)


@pytest.mark.slow
def test_each_member_and_each_moment_is_drawn_with_its_own_model():
    small, large = (physics.render(sys, resting(), **VIEW) for sys in ROOMS)
    assert not np.allclose(small, large)
    sizes = np.stack([sys.geom_size for sys in ROOMS])
    batch, in_time = (ROOMS[0].replace(geom_size=x) for x in (sizes, sizes[[[0, 1], [0, 0]]]))
    assert_array_equal(physics.render(batch, resting(2), member=1, **VIEW), large)
    assert_array_equal(physics.render(batch, resting(3, 2), member=-1, **VIEW), [large] * 3)
    assert_array_equal(physics.render(batch, resting(2), **VIEW), [small, large])
    assert_array_equal(physics.render(in_time, resting(2, 2), member=1, **VIEW), [large, small])
    with pytest.raises(ValueError, match=r"sys.geom_size has the leading axes \(2,\)"):
        physics.render(batch, resting(), **VIEW)
