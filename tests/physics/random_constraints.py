"""Cones, every `condim`, equalities and the limits of balls, to add to a `random_machine`."""

import mujoco
import numpy as np

from tests.physics.random_drives import balls

_Joint, _Kind, _Object = mujoco.mjtJoint, mujoco.mjtEq, mujoco.mjtObj


def _equality(spec, rng, kind, objtype, names, data):
    added = spec.add_equality(type=kind, objtype=objtype, active=rng.random() < 0.8)
    added.name1, added.name2 = [*map(str, names), ""][:2]
    added.data[: len(data)] = data
    added.solref = [rng.uniform(0.02, 0.1), 1.1] if rng.random() < 0.7 else [-300, -20]
    added.solimp = [rng.uniform(0.2, 0.8), 0.95, rng.choice([0.001, 1, 3]), 0.4, rng.choice([1, 2])]


def _scalar_joints(spec):
    return [x.name for x in spec.joints if x.type in (_Joint.mjJNT_HINGE, _Joint.mjJNT_SLIDE)]


def elliptic(spec, rng):
    spec.option.cone = mujoco.mjtCone.mjCONE_ELLIPTIC
    spec.option.impratio = rng.choice([1, 10, 100])


def condims(spec, rng):
    """All four in one model, and listed pairs whose five frictions differ."""
    for number, geom in enumerate(spec.geoms):
        geom.name, geom.condim = f"geom{number}", rng.choice([1, 3, 4, 6])
        geom.friction[1:] = 10 ** rng.uniform(-3, -0.5, 2)
    for other, condim in ((0, 6), (1, 4)):
        pair = spec.add_pair(geomname1=f"geom{other}", geomname2=f"geom{number}", condim=condim)
        pair.friction, pair.margin = rng.uniform(0.3, 1, 5) * [1, 1, 0.1, 0.1, 0.1], 0.1
        pair.solreffriction = [0.05, 1] if other else [-1, -30]


def polynomials(spec, rng):
    """Equalities of one joint and of two, and likewise of tendons."""
    for axis in np.eye(3)[:2]:
        limb = spec.bodies[-1].add_body(pos=rng.normal(size=3) * 0.2)
        limb.add_geom(size=[0.05, 0, 0], pos=rng.normal(size=3) * 0.1)
        limb.add_joint(name=f"geared{axis.argmax()}", axis=axis, ref=0.2, armature=0.01)
    joints = _scalar_joints(spec)
    spec.add_tendon(name="chain").wrap_joint(joints[0], 0.7)
    spec.tendons[-1].wrap_joint(joints[-1], -0.4)
    rod = spec.add_tendon(name="rod", range=[0.1, 0.3])
    rod.wrap_site(spec.sites[0].name)
    rod.wrap_site(spec.sites[-1].name)
    for count in (1, 2):
        names, factors = rng.choice(joints, count, replace=False), rng.normal(size=(2, 5)) * 0.3
        _equality(spec, rng, _Kind.mjEQ_JOINT, _Object.mjOBJ_JOINT, names, factors[0])
        names = rng.choice(["chain", "rod"], count, replace=False)
        _equality(spec, rng, _Kind.mjEQ_TENDON, _Object.mjOBJ_TENDON, names, factors[1])


def _anchored(spec, rng, kind):
    (mocap,) = (body for body in spec.bodies if body.mocap)
    mocap.name = "mocap"
    moving = [body.name for body in spec.bodies if body.name.startswith("b")]
    sites = [site.name for site in spec.sites]
    for objtype, names in (
        (_Object.mjOBJ_BODY, rng.permutation(["mocap", rng.choice(moving)])),
        (_Object.mjOBJ_BODY, rng.permutation(moving)[:2]),
        (_Object.mjOBJ_SITE, rng.choice(sites, 2, replace=False)),
    ):
        turn = rng.normal(size=4) * (rng.random() < 0.4)  # Zeros stand for the pose at rest.
        data = [*rng.normal(size=6) * 0.1, *turn, rng.uniform(0.2, 2)]
        _equality(spec, rng, kind, objtype, names, data)


def connects(spec, rng):
    """Of a body to the mocap body, of two bodies, and of two sites."""
    _anchored(spec, rng, _Kind.mjEQ_CONNECT)


def welds(spec, rng):
    _anchored(spec, rng, _Kind.mjEQ_WELD)


def limited_balls(spec, rng):
    balls(spec, rng)
    for joint in spec.joints:
        if joint.type == _Joint.mjJNT_BALL:
            joint.range, joint.margin = [0, rng.uniform(0.05, 0.3)], 0.02


FEATURES = (limited_balls, elliptic, condims, polynomials, connects, welds)
