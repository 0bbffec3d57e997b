"""A kernel with planned registers, whole or cut into functions, gives the bits of a plain one."""

import gc

import numpy as np
import pytest

from jumpylite import physics
from jumpylite.physics._compiler import llvm, machine, parts
from jumpylite.physics._compiler.target import DOUBLE, FLOAT
from jumpylite.physics._engines.simd.kernel import Kernel
from jumpylite.physics._model.plan import plan_for

# Contacts with the ground, between the two bodies and from MuJoCo, and a limit.
SCENE = """<mujoco><worldbody><geom type="plane" size="1 1 1"/>
    <body pos="0 0 .08"><joint type="slide" range="-.01 .01"/><joint axis="0 1 0"/>
    <geom type="capsule" size=".1" fromto="0 0 0 .2 0 0"/></body>
    <body pos=".1 0 .25"><joint type="slide"/><geom type="ellipsoid" size=".1 .2 .1"/></body>
    </worldbody></mujoco>"""


@pytest.mark.parametrize(
    ("mode", "number", "size"),
    [
        ("values", DOUBLE, 150),
        pytest.param("values", FLOAT, 700, marks=pytest.mark.slow),
        pytest.param("forward", DOUBLE, 500, marks=pytest.mark.slow),
    ],
)
def test_a_kernel_in_parts_has_the_same_bits(monkeypatch, mode, number, size):
    plan = plan_for(physics.load(SCENE)._model, frozenset({"cfrc_ext"}), (), 3, False)
    planned, modules, emit = Kernel(plan, True, number, mode), [], machine._emit
    monkeypatch.setenv("JUMPYLITE_CACHE", "off")
    with monkeypatch.context() as patch:
        patch.setattr(llvm, "_SHORT", np.inf)
        whole = Kernel(plan, True, number, mode)
    assert whole.key != planned.key
    monkeypatch.setattr(parts, "_WHOLE", 0)
    monkeypatch.setattr(parts, "_PART", size)
    monkeypatch.setattr(machine, "_emit", lambda *given: modules.append(None) or emit(*given))
    cut = Kernel(plan, True, number, mode)
    assert len(modules) > 6 and gc.isenabled()

    defaults = np.concatenate(list(whole.defaults.values()))
    rows = defaults + np.random.default_rng(0).normal(0, 0.03, (37, defaults.size))
    expected, got = np.empty((2, 37, whole.parts[-1][1].stop))
    whole.run_rows(plan, rows, expected)
    assert expected.any() and not expected[:, -1].any()
    for kernel in (planned, cut):
        kernel.run_rows(plan, rows, got)
        assert got.tobytes() == expected.tobytes()
