"""Starting the physics from one of the model's keyframes."""

import jumpylite as jp
from jumpylite import physics
from jumpylite._util.checks import suggestion
from jumpylite._util.types import ArrayLike, PyTree


def at_keyframe(
    sys: physics.System,
    keyframe: str | int,
    given: tuple[ArrayLike | None, ...],
    fields: tuple[str, ...],
    backend: physics.Backend,
) -> physics.State:
    """`physics.init` of the keyframe, but for those of `q`, `qd`, `act` and `ctrl` in `given`."""
    names = [sys.keyframe(index).name for index in range(sys.nkey)]
    if keyframe not in names and keyframe not in range(sys.nkey):
        raise ValueError(
            f"The model has no keyframe {keyframe!r}.{suggestion(str(keyframe), names)} Its "
            f"keyframes are {names}."
        )
    key = sys.keyframe(keyframe)
    own = key.qpos, key.qvel, key.act if sys.na else None, key.ctrl
    start: list[PyTree] = [x if y is None else y for x, y in zip(own, given, strict=True)]
    if not (key.time[0] or sys.nmocap):
        return physics.init(sys, *start, fields=fields, backend=backend)

    # `init` takes no time or mocap poses, and `forward` sees the controls only if they are held.
    state = physics.init(sys, *start, fields=(*fields, "ctrl"), backend=backend)
    changes: dict[str, ArrayLike] = {"time": key.time[0]}
    if sys.nmocap:
        changes["mocap_pos"] = jp.array(key.mpos).reshape(-1, 3)
        changes["mocap_quat"] = jp.array(key.mquat).reshape(-1, 4)
    state = physics.forward(sys, state.replace(**changes), backend)
    held = {name: x for name, x in state._fields.items() if name != "ctrl" or name in fields}
    return physics.State(held, state._links)
