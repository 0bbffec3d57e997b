"""Ball joints, gravity compensation and every kind of actuator, to add to a random model."""

import mujoco
import numpy as np

from tests.physics.random_models import random_xml

_Joint, _Target = mujoco.mjtJoint, mujoco.mjtTrn


def _servo(spec, rng, kind, target, gear, **more):
    motor = spec.add_actuator(trntype=kind, target=target, gear=gear, **more)
    motor.set_to_position(kp=rng.uniform(1, 4), kv=rng.uniform(0.1, 0.5))
    return motor


def balls(spec, rng):
    """The last hinge of each body becomes a ball, and a limb on a ball is added."""
    for body in spec.bodies:
        hinges = [joint for joint in body.joints if joint.type == _Joint.mjJNT_HINGE]
        for joint in hinges[-1:] if rng.random() < 0.6 else ():
            joint.type, joint.ref, joint.range, joint.actfrcrange = (
                _Joint.mjJNT_BALL,
                0,
                *[[0, 0]] * 2,
            )
    limb = spec.bodies[-1].add_body(pos=rng.normal(size=3) * 0.2, euler=rng.normal(size=3))
    limb.add_geom(size=[0.1, 0, 0], pos=rng.normal(size=3) * 0.1)
    limb.add_site(name="limb", pos=rng.normal(size=3) * 0.1)
    ball = limb.add_joint(name="ball", type=_Joint.mjJNT_BALL, pos=rng.normal(size=3) * 0.1)
    ball.stiffness[0], ball.damping[0], ball.frictionloss, ball.armature = rng.uniform(0.1, 1, 4)
    for number, joint in enumerate(spec.joints):
        joint.name = joint.name or f"free{number}"
        if joint.type in (_Joint.mjJNT_BALL, _Joint.mjJNT_FREE):
            for kind in (_Target.mjTRN_JOINT, _Target.mjTRN_JOINTINPARENT):
                _servo(spec, rng, kind, joint.name, rng.normal(size=6) * 0.3)
    for kind in (mujoco.mjtSensor.mjSENS_BALLQUAT, mujoco.mjtSensor.mjSENS_BALLANGVEL):
        spec.add_sensor(type=kind, objtype=mujoco.mjtObj.mjOBJ_JOINT, objname="ball")


def gravcomp(spec, rng):
    for body in spec.bodies[1:]:
        body.gravcomp = rng.choice([0, 1, rng.uniform(-0.5, 2)])
    spec.bodies[-1].gravcomp = 0.8
    for joint in spec.joints:
        joint.actgravcomp = rng.random() < 0.5


def sites(spec, rng):
    """Thrusters, and servos against another site, of which some only turn."""
    names = [site.name for site in spec.sites]
    for number in range(6):
        own, other = map(str, rng.choice(names, 2, replace=False))
        gear = rng.normal(size=6) * 0.3 * (np.arange(6) >= 3 * (number % 3 == 2))
        _servo(spec, rng, _Target.mjTRN_SITE, own, gear, refsite=other * (number % 3 > 0))


def tendons(spec, rng):
    """Damped tendons with servos, along one branch or across two. Some are cables."""
    scalar = [x.name for x in spec.joints if x.type in (_Joint.mjJNT_HINGE, _Joint.mjJNT_SLIDE)]
    for number in range(6):
        tendon = spec.add_tendon(name=f"damped{number}", stiffness=4)
        tendon.damping[0] = rng.uniform(0.5, 3)
        if number % 2 and scalar:
            for joint in scalar[rng.integers(len(scalar)) :][:2]:
                tendon.wrap_joint(joint, rng.uniform(-1, 1))
        else:
            tendon.springlength = [0, 0.3] if number else [0.2, 0.2]
            for site in rng.choice([site.name for site in spec.sites], 2, replace=False):
                tendon.wrap_site(str(site))
        _servo(spec, rng, _Target.mjTRN_TENDON, tendon.name, rng.normal(size=6))


def activations(spec, rng):
    """Most of the actuators that the model has so far get a state."""
    for motor in spec.actuators:
        kind = rng.choice(["NONE", "INTEGRATOR", "FILTER", "FILTEREXACT"])
        if kind != "NONE":
            motor.dyntype = getattr(mujoco.mjtDyn, f"mjDYN_{kind}")
            motor.dynprm[0], motor.actearly = rng.uniform(0.005, 0.1), rng.random() < 0.5
            motor.actrange = np.array([-0.6, 0.9]) * (rng.random() < 0.5)


FEATURES = (balls, gravcomp, sites, tendons, activations)


def random_machine(seed, features=FEATURES, trees=None, option=""):
    """The `MjSpec` of `random_xml`, with these features."""
    rng = np.random.default_rng([seed, 2])
    spec = mujoco.MjSpec.from_string(random_xml(seed, trees, option))
    spec.worldbody.add_site(pos=[0.1, 0, 0.6], euler=[0.3, 0.2, 0.1])
    for number, site in enumerate(spec.sites):
        site.name, site.pos = f"site{number}", site.pos * 0.3
    for add in features:
        add(spec, rng)
    return spec
