"""The equations on `jp` numbers: floats for a debugger, and JAX's for derivatives."""

from __future__ import annotations

import functools
import sys
from collections.abc import Iterable

import jax
import mujoco
import numpy as np

from jumpylite._core import Array, float_dtype, holds_jax
from jumpylite._util.types import Arrays
from jumpylite.physics import _equations
from jumpylite.physics._compiler.flow import Flow
from jumpylite.physics._compiler.graph import Graph, Node
from jumpylite.physics._compiler.operations import Op
from jumpylite.physics._compiler.traced import evaluate
from jumpylite.physics._compiler.vec import Vec
from jumpylite.physics._engines.derivatives import differentiable, through
from jumpylite.physics._engines.engine import Engine, joined
from jumpylite.physics._engines.simd import SimdEngine
from jumpylite.physics._equations.collision import TESTS
from jumpylite.physics._equations.collision.pairs import candidate_geoms, ranking_sensors
from jumpylite.physics._equations.constraints.limits import limited_joints
from jumpylite.physics._equations.constraints.materials import is_elliptic
from jumpylite.physics._equations.model import HFIELD, PLANE, outline
from jumpylite.physics._equations.solver import is_cut_short, is_simple
from jumpylite.physics._equations.support import in_the_shapes
from jumpylite.physics._model.plan import MAX_VALUE, Plan


class AnalyticEngine(Engine):
    """Its values come from a kernel that gives the same bits as floats, only sooner.

    With `only_small`, it takes only the models that XLA compiles quickly in this form.
    """

    name = "analytic"

    def __init__(self, *, only_small: bool = False) -> None:
        self._only_small, self._compiled = only_small, SimdEngine(fused=False)

    def obstacle(self, plan: Plan) -> str | None:
        if self._only_small and plan.mj.nq > 3:  # A ball joint takes it up to twice as long.
            return _NOT_SMALL
        m, lacks = outline(plan), _equations.obstacle(plan)
        if self._only_small and not is_simple(m):
            return _NOT_SMALL
        # JAX cannot differentiate MuJoCo's own tests of two geoms.
        lacks = lacks or joined(in_the_shapes(m, candidate_geoms(m), _SHAPES))
        if (
            "sensordata" in plan.shapes
            and int(mujoco.mjtSensor.mjSENS_RANGEFINDER) in m.sensor_type
        ):
            lacks = joined([lacks, "it has no rangefinder sensor"])
        sorts = "ncon" in plan.shapes or ("sensordata" in plan.shapes and ranking_sensors(m))
        if sorts and len(candidate_geoms(m)):
            lacks = joined([lacks, _UNSORTED])
        if is_cut_short(m) and (limited_joints(m) or not is_simple(m)):
            return joined([lacks, _CUT_SHORT])
        if is_elliptic(m) and len(candidate_geoms(m)):
            return joined([lacks, _CURVED])
        return lacks or self._compiled.obstacle(plan)

    def run(self, plan: Plan, inputs: Arrays) -> Arrays:
        if holds_jax(inputs.values()):
            return _on_tracers(plan, inputs)
        return _on_floats(plan, inputs) if _is_debugged() else self._compiled.run(plan, inputs)

    def advance(self, plan: Plan, inputs: Arrays, before: Arrays | None) -> Arrays:
        if holds_jax(inputs.values()):
            changes = functools.partial(through, _on_tracers)
            return differentiable(self._compiled.advance, changes, plan, inputs, before)
        return super().advance(plan, inputs, before)

    def _only(self, names: Iterable[str], plan: Plan, inputs: Arrays) -> Arrays:
        def advance(plan: Plan, inputs: Arrays, _: Arrays | None) -> Arrays:
            return self._compiled._only(names, plan, inputs)

        return differentiable(advance, functools.partial(through, _on_tracers), plan, inputs, None)


_SHAPES = TESTS.keys() | {(PLANE, PLANE), (PLANE, HFIELD), (HFIELD, HFIELD)}
_TRACE_OF_FRICTION = 1e-12
_CUT_SHORT = (
    "it cannot differentiate a solver that is cut short, below "
    '<option iterations="20" ls_iterations="10">'
)
_UNSORTED = "it has no list of contacts, and no sensor that reports on single contacts"
_CURVED = 'it cannot differentiate <option cone="elliptic"> more than once'
_NOT_SMALL = "'auto' keeps it for up to three hinges or slides, two limits and no contacts"


def _is_debugged() -> bool:
    if sys.version_info >= (3, 12) and sys.monitoring.get_tool(sys.monitoring.DEBUGGER_ID):
        return True
    return sys.gettrace() is not None


def _on_floats(plan: Plan, inputs: Arrays) -> Arrays:
    dtype = float_dtype()

    def rounded(value: object) -> np.ndarray:
        """As the kernel reads and writes numbers."""
        with np.errstate(over="ignore"):
            small = np.abs(np.asarray(value)) < np.finfo(dtype).tiny
            return np.where(small, 0.0, np.asarray(value)).astype(dtype)

    given = {k: rounded(inputs.get(k, x)).ravel() for k, x in _equations.defaults(plan).items()}
    floats = {name: Vec(value.tolist()) for name, value in given.items()}
    results = _equations.simulate(Flow(), plan, floats, float(plan.n_frames), plan.starts)
    outputs: dict = {}
    for name, shape in plan._outputs.items():
        value = np.array(results[name], float).reshape(shape)
        if results["diverged"][0]:
            value = np.where(np.abs(value) <= MAX_VALUE, value, 0.0)
        outputs[name] = rounded(value).view(Array)
    return outputs


def _on_tracers(plan: Plan, inputs: Arrays) -> Arrays:
    if (rubbing := inputs.get("dof_frictionloss")) is not None:
        # A joint without friction has no row in the solver, and so would have no slope.
        inputs = inputs | {"dof_frictionloss": rubbing + (rubbing == 0) * _TRACE_OF_FRICTION}
    graph, given = Graph(), {}
    scalars: dict[Node, jax.Array] = {}
    for name, default in _equations.defaults(plan).items():
        given[name] = Vec(default.tolist())
        if name in inputs and default.size:
            nodes = [graph.node(Op.INPUT) for _ in default]
            scalars.update(zip(nodes, jax.numpy.unstack(inputs[name].ravel()), strict=True))
            given[name] = Vec(nodes)
    results = _equations.simulate(graph, plan, given, float(plan.n_frames), plan.starts)
    values = iter(evaluate(graph, scalars, [x for field in results.values() for x in field]))
    shapes, dtype = plan._outputs, inputs["qpos"].dtype
    return {
        name: jax.numpy.array([next(values) for _ in field], dtype).reshape(shapes[name])
        for name, field in results.items()
    }
