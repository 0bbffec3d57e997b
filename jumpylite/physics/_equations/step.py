"""A whole call to an engine: screen the inputs, take the timesteps, and gather the fields."""

from collections.abc import Iterator, Mapping, Sequence

import mujoco
import numpy as np

from jumpylite.physics._compiler.flow import Flow
from jumpylite.physics._compiler.numbers import Mask, Number, no, where
from jumpylite.physics._compiler.vec import Vec, pick, vec, zeros
from jumpylite.physics._equations import contact_list, ties
from jumpylite.physics._equations.dynamics import Scene
from jumpylite.physics._equations.failures import FEW_ROWS, RIGID, has_failed, tell
from jumpylite.physics._equations.fields import Fields, Nested
from jumpylite.physics._equations.integrators import timestep, within_bounds
from jumpylite.physics._equations.model import Model
from jumpylite.physics._model.plan import ADVANCED, STEP_FORCES, Plan


def defaults(plan: Plan) -> dict[str, np.ndarray]:
    """Every input that `simulate` reads, flat, with the value that it has when left out."""
    data = mujoco.MjData(plan.mj)
    names = sorted({"ctrl", "act", *(name for name, _ in plan._carried)})
    values = {name: getattr(data, name) for name in names} | plan._own_values
    return {name: np.array(value, float).ravel() for name, value in values.items()}


def simulate(
    flow: Flow, plan: Plan, given: Mapping[str, Vec], n_frames: Number, starts: Mask
) -> dict[str, Vec]:
    """The flat fields of `plan`, and `diverged`. `n_frames` and `starts` stand for the plan's."""
    # The results of a diverged step are dropped, but a NaN among them would still reach gradients.
    usable = within_bounds(Vec(x for value in given.values() for x in value))
    inputs = {name: pick(usable, given[name], x.tolist()) for name, x in defaults(plan).items()}
    m = Model(plan.mj, {name: inputs[name] for name in plan.varied})
    advances = n_frames > 0.5
    solved = {"qacc", "qacc_smooth", "qfrc_constraint", "sensordata", "ncon"} & plan.shapes.keys()
    solves = advances | bool(solved) | (no(starts) & bool(STEP_FORCES & plan.shapes.keys()))
    scene = Scene(flow, m, inputs, "sensordata" in plan.shapes, solves)

    for frame in flow.loop(n_frames, (*(inputs[name] for name in ADVANCED), True)):
        time, q, qd, act, warm_start, sound = frame.state
        stepped = timestep(scene, q, qd, act, warm_start, advances)
        time += vec(m.opt.timestep)
        after = time, stepped.q, stepped.qd, stepped.act, stepped.last.acceleration
        sound &= stepped.sound
        frame.hand_on((*after, sound))

    if flow.narrow:  # Late in a run, each timestep would be rounded off the sum.
        after = inputs["time"] + vec(n_frames * m.opt.timestep), *after[1:]
    for name, value in zip(ADVANCED, after, strict=True):
        inputs[name] = pick(advances, value, inputs[name])
        sound &= within_bounds(inputs[name])
    sound &= scene.has_inertia | no(advances)
    tell(flow, rigid := ties.has_turned_rigid(m) & solves & usable & scene.has_inertia, RIGID)
    sound &= no(rigid)
    known = inputs
    if "ncon" in plan.shapes:
        known = inputs | contact_list.fields(stepped.last, most := plan.shapes["contact_dist"][0])
        tell(flow, usable & sound & (known["ncon"][0] > most + 0.5), FEW_ROWS)
    sound &= no(has_failed(flow, usable & sound))
    acceleration = pick(advances, stepped.acceleration, stepped.last.acceleration)
    outputs, fields = {}, Fields(stepped.last, acceleration, stepped.sensed)
    for name in plan.shapes:
        value = known[name] if name in known else Vec(_flat(getattr(fields, name)()))
        outputs[name] = pick(starts, zeros(len(value)), value) if name in STEP_FORCES else value
    return {**outputs, "diverged": vec(where(usable & sound, 0.0, 1.0))}


def _flat(nested: Nested) -> Iterator[Number]:
    if isinstance(nested, Sequence):
        for part in nested:
            yield from _flat(part)
    else:
        yield nested
