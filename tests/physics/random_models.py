"""Seeded random MuJoCo models that use all that the equations implement."""

import mujoco
import numpy as np


def _numbers(values):
    return " ".join(f"{x:.6g}" for x in np.atleast_1d(values))


def _softness(rng, suffix=""):
    direct = rng.random() < 0.25
    solref = [-rng.uniform(500, 5000), -rng.uniform(20, 100)] if direct else None
    solref = solref or [rng.uniform(0.002, 0.05), rng.uniform(0.6, 1.5)]
    solimp = [rng.uniform(0, 0.9), rng.uniform(0.9, 0.99), rng.choice([0.001, 0.02, 0.1])]
    solimp += [rng.uniform(0.2, 0.8), rng.choice([1, 2, 2, 3.5])]
    return f'solref{suffix}="{_numbers(solref)}" solimp{suffix}="{_numbers(solimp)}"'


def _geom(rng, kind=None):
    kind = kind or rng.choice(["sphere", "capsule"])
    size = {"sphere": [0.12], "capsule": [0.07, 0.2], "plane": [1, 1, 1]}[kind]
    tilt = rng.normal(size=3) * (0.15 if kind == "plane" else 1)
    return f"""<geom type="{kind}" size="{_numbers(np.multiply(size, rng.uniform(0.7, 1.3)))}"
        pos="{_numbers(rng.normal(size=3) * 0.08)}" euler="{_numbers(tilt)}"
        condim="{rng.choice([1, 3, 3])}" priority="{rng.choice([0, 0, 1])}"
        friction="{rng.uniform(0.2, 1.5)}" margin="{rng.choice([0, 0.02])}"
        gap="{rng.choice([0, 0.01])}" contype="{rng.choice([1, 1, 2, 3])}"
        conaffinity="{rng.choice([1, 3, 3])}" {_softness(rng)}/>"""


def _joint(rng, name, kind):
    limits = f'range="{_numbers([-rng.uniform(0.1, 0.5), rng.uniform(0.1, 0.5)])}"'
    limits += f' margin="{rng.choice([0, 0.03])}" {_softness(rng, "limit")}'
    options = [limits, f'stiffness="{rng.uniform(1, 20)}" springref=".1"', 'ref=".05"']
    options += [f'frictionloss="{rng.uniform(0.1, 2)}" {_softness(rng, "friction")}']
    options += [f'damping="{rng.uniform(0.1, 3)}"', 'actuatorfrcrange="-3 4"']
    return f"""<joint name="{name}" type="{kind}" axis="{_numbers(rng.normal(size=3))}"
        pos="{_numbers(rng.normal(size=3) * 0.1)}" armature="{rng.uniform(0.01, 0.1)}"
        {" ".join(option for option in options if rng.random() < 0.5)}/>"""


def _body(rng, depth, joints, root=False):
    name = f"b{rng.integers(1 << 30)}"
    if root and rng.random() < 0.6:
        inner = '<joint type="free" damping=".05" armature=".01"/>'
    else:
        kinds = rng.choice(
            ["hinge", "hinge", "slide"], rng.choice([1, 2] if root else [0, 1, 1, 2])
        )
        joints += [f"{name}{i}" for i in range(len(kinds))]
        inner = "".join(_joint(rng, f"{name}{i}", kind) for i, kind in enumerate(kinds))
    inner += "".join(_geom(rng) for _ in range(rng.integers(1, 3)))
    inner += f'<site pos="{_numbers(rng.normal(size=3))}" euler=".2 .3 .4"/>'
    inner += "".join(_body(rng, depth - 1, joints) for _ in range(rng.integers(3) if depth else 0))
    place = rng.normal(size=3) * 0.2 + [0, 0, 0.25 * root]
    turn = _numbers(rng.normal(size=3) * 0.7)
    return f'<body name="{name}" pos="{_numbers(place)}" euler="{turn}">{inner}</body>'


def _actuator(rng, joint):
    kind = rng.choice(
        [
            'motor ctrlrange="-.5 .8"',
            'position kp="30" kv="2" forcerange="-5 5"',
            'velocity kv="3"',
            'general gaintype="affine" gainprm="2 .5 -.3" biastype="affine" biasprm=".2 -1 -.4"',
        ]
    )
    return f'<{kind} joint="{joint}" gear="{rng.uniform(-3, 3)}"/>'


def random_xml(seed, trees=None, option=""):
    """Trees of spheres and capsules near a tilted plane, a fixed body and a mocap body."""
    rng, joints = np.random.default_rng(seed), []
    trees = trees or rng.integers(1, 4)
    bodies = [_body(rng, 2 if trees == 1 else 1, joints, root=True) for _ in range(trees)]
    integrator = ["Euler", "RK4", "implicitfast"][seed % 3]
    fluid = 'density="50" viscosity=".5" wind="1 0 .5"' * (seed % 6 < 2)
    mix = f'solmix="{rng.choice(["average", "series"])}"'
    mix += f' fricmix="{rng.choice(["max", "geometric", "min"])}"'
    return f"""<mujoco>
      <compiler angle="radian"/>
      <option integrator="{integrator}" timestep=".004" impratio="{rng.choice([1, 3])}"
        gravity=".3 -.2 -9" {fluid} {mix} {option}/>
      <worldbody>
        {_geom(rng, "plane")}
        <body pos=".3 .1 .1">{_geom(rng)}</body>
        <body mocap="true" pos="-.2 .2 .2">{_geom(rng)}</body>
        {"".join(bodies)}
      </worldbody>
      <actuator>{"".join(_actuator(rng, j) for j in joints if rng.random() < 0.7)}</actuator>
    </mujoco>"""


_ANYWHERE = ["framepos", "framequat", "framexaxis", "frameyaxis", "framezaxis", "framelinvel"]
_ANYWHERE += ["frameangvel", "framelinacc", "frameangacc"]
_ON_SITES = ["touch", "accelerometer", "velocimeter", "gyro", "force", "torque", "magnetometer"]


def random_robot(seed, trees=None, option=""):
    """The model of `random_xml`, with boxes, cylinders, listed pairs, tendons and every sensor."""
    rng = np.random.default_rng([seed, 1])
    spec = mujoco.MjSpec.from_string(random_xml(seed, trees, option))
    for kind in ("geom", "site"):
        for number, element in enumerate(getattr(spec, f"{kind}s")):
            element.name = f"{kind}{number}"
    plane, *geoms = spec.geoms
    for geom in spec.geoms:
        geom.gap = 0
    for geom in geoms:
        kind = rng.choice(["BOX", "CYLINDER", "same"], p=[0.5, 0.15, 0.35])
        if kind != "same":
            geom.type = getattr(mujoco.mjtGeom, f"mjGEOM_{kind}")
            geom.size = rng.uniform(0.05, 0.2, 3)
        if kind == "CYLINDER":  # It meets nothing but the plane.
            geom.contype, geom.conaffinity = 4, 0
    plane.conaffinity |= 4
    for site in spec.sites:
        kind = rng.choice(["SPHERE", "CAPSULE", "ELLIPSOID", "CYLINDER", "BOX"])
        site.type = getattr(mujoco.mjtGeom, f"mjGEOM_{kind}")
        site.pos, site.size = rng.normal(size=3) * 0.1, rng.uniform(0.05, 0.25, 3)
    for index in 2 + rng.choice(len(geoms) - 2, min(2, len(geoms) - 2), replace=False):
        spec.add_pair(
            geomname1=geoms[index].name,
            geomname2=plane.name,
            condim=rng.choice([1, 3, 3]),
            friction=rng.uniform(0.3, 1.2, 5),
            solref=[rng.uniform(0.01, 0.05), 1.1],
            margin=0.01,
        )
    _add_tendons(spec, rng)
    _add_sensors(spec, rng)
    return spec.compile()


def _add_tendons(spec, rng):
    spec.worldbody.add_site(name="anchor", pos=[0.1, 0, 0.6])
    string = spec.add_tendon(name="string", range=[0.3, 0.6], stiffness=5, springlength=[0.4, 0.5])
    for site in spec.sites[:3]:
        string.wrap_site(site.name)
    if joints := [joint.name for joint in spec.joints if joint.name][:3]:
        belt = spec.add_tendon(name="belt", range=[-0.02, 0.02], margin=0.03, stiffness=2)
        for joint in joints:
            belt.wrap_joint(joint, rng.uniform(-1, 1))
    for tendon in spec.tendons:
        tendon.damping[0] = 0.3
        motor = spec.add_actuator(trntype=mujoco.mjtTrn.mjTRN_TENDON, target=tendon.name)
        motor.gear[0] = rng.uniform(-2, 2)
        motor.set_to_position(kp=8, kv=0.5)


def _add_sensors(spec, rng):
    def party(kinds, names=("objtype", "objname")):
        kind = rng.choice(kinds)
        elements = getattr(spec, "bodies" if "BODY" in kind else f"{kind.lower()}s")
        names_of_kind = [x.name for x in elements if x.name]
        if not names_of_kind:
            return None
        kind = getattr(mujoco.mjtObj, f"mjOBJ_{kind}")
        return dict(zip(names, (kind, str(rng.choice(names_of_kind))), strict=True))

    def add(kind, first, **more):
        if first is not None:
            sensor = spec.add_sensor(
                type=getattr(mujoco.mjtSensor, f"mjSENS_{kind.upper()}"), **first, **more
            )
            sensor.cutoff = 2.0 * (rng.random() < 0.2 and not kind.endswith(("axis", "quat")))

    spec.actuators[0].name, other = "motor", ("reftype", "refname")
    frames = ["BODY", "XBODY", "GEOM", "SITE"]
    for kind in _ANYWHERE * 2:
        against = party(frames, other) if rng.random() < 0.6 and "acc" not in kind else {}
        add(kind, party(frames), **against)
    for site in spec.sites[1:]:
        for kind in _ON_SITES:
            add(kind, {"objtype": mujoco.mjtObj.mjOBJ_SITE, "objname": site.name})
    for kind in ("jointpos", "jointvel", "jointactfrc", "tendonpos", "tendonvel"):
        add(kind, party(["JOINT" if "joint" in kind else "TENDON"]))
    for kind in ("actuatorpos", "actuatorvel", "actuatorfrc", "subtreecom", "subtreelinvel"):
        add(kind, party(["ACTUATOR" if "actuator" in kind else "BODY"]))
    for settings in ([1, 1, 1], [1, 0, 3], [3, 3, 1], [2, 3, 1]) * 3:
        second = party(frames[:3], other) if rng.random() < 0.6 else {}
        add("contact", party(frames[:3]) if rng.random() < 0.8 else {}, intprm=settings, **second)


def random_inputs(model, rng, speed=1.0):
    """Every input of a step, near the model's rest."""
    data = mujoco.MjData(model)
    spreads = {"qpos": 0.1, "qvel": speed, "ctrl": 1.0, "qacc_warmstart": 10.0, "time": 1.0}
    spreads |= {"qfrc_applied": 1.0, "xfrc_applied": 1.0, "mocap_pos": 0.1, "mocap_quat": 0.3}
    spreads |= {"act": 1.0}
    values = {name: getattr(data, name) for name in spreads}
    return {k: x + spreads[k] * rng.normal(size=np.shape(x)) for k, x in values.items()}
