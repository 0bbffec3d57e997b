"""MuJoCo's state vectors as named fields, and the stage that computes each derived field."""

from collections.abc import Iterable

import mujoco
import numpy as np

from jumpylite.physics import _variants

_State, _Stage = mujoco.mjtState, mujoco.mjtStage
NONE, ACC = int(_Stage.mjSTAGE_NONE), int(_Stage.mjSTAGE_ACC)
USER = int(_State.mjSTATE_USER)
FORCES = frozenset({"qfrc_applied", "xfrc_applied"})
_RENAMED = {"warmstart": "qacc_warmstart", "plugin": "plugin_state"}
_PARTS = {
    _RENAMED.get(name := _State(1 << i).name.removeprefix("mjSTATE_").lower(), name): 1 << i
    for i in range(int(_State.mjNSTATE))
}
STATE = frozenset(_PARTS)
# `cfrc_ext` is left out, because MuJoCo's step computes it only for the sake of some sensors.
STAGES = {
    name: int(stage)
    for stage, names in {
        _Stage.mjSTAGE_POS: """xpos xquat xmat xipos ximat xanchor xaxis geom_xpos geom_xmat
            site_xpos site_xmat subtree_com cinert cdof actuator_length ten_length ncon
            sensordata""",
        _Stage.mjSTAGE_VEL: """cvel actuator_velocity ten_velocity qfrc_bias qfrc_fluid
            qfrc_gravcomp qfrc_passive""",
        _Stage.mjSTAGE_ACC: """actuator_force act_dot qfrc_actuator qfrc_smooth qacc_smooth
            qfrc_constraint qacc""",
    }.items()
    for name in names.split()
}


def series(model: mujoco.MjModel, spec: int, vectors: np.ndarray) -> list[tuple[str, np.ndarray]]:
    """Each field's name, with its view of these vectors of `mj_getState`, unless it is empty."""
    found, start, spec = [], 0, int(spec)
    for name, bit in _PARTS.items():
        if spec & bit and (size := mujoco.mj_stateSize(model, bit)):
            found.append((name, vectors[..., start : start + size]))
            start += size
    return found


def request(derived: Iterable[str], forces: Iterable[str]) -> frozenset[str]:
    """The fields to compile a kernel with."""
    if lacking := sorted(set(derived) - STAGES.keys()):
        raise _variants.Obstacle(f"only MuJoCo gives {', '.join(lacking)}")
    return frozenset({*("contact:1" if name == "ncon" else name for name in derived), *forces})


def is_whole(number: object) -> bool:
    return isinstance(number, (int, np.integer)) and not isinstance(number, bool)
