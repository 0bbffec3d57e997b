"""Small programs give the same numbers as machine code that they give on floats."""

import ctypes

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from jumpylite import physics
from jumpylite.physics._compiler import llvm, traced
from jumpylite.physics._compiler import operations as ops
from jumpylite.physics._compiler.flow import Flow, Routine
from jumpylite.physics._compiler.lanes import Lanes, Region
from jumpylite.physics._compiler.machine import Code, object_files
from jumpylite.physics._compiler.numbers import where
from jumpylite.physics._compiler.operations import Op
from jumpylite.physics._compiler.slopes import Differentiable, slopes
from jumpylite.physics._compiler.target import DOUBLE, FLOAT, Target, host
from jumpylite.physics._compiler.vec import Vec
from jumpylite.physics._engines import stepping
from jumpylite.physics._engines.simd.kernel import Kernel


def compiled(program, values, number=DOUBLE, routines=None):
    graph, target = Lanes(narrow=number == FLOAT), Target(number, len(values), host())
    source, sink = Region(graph, 1), Region(graph, 1)
    sink.store(0, 0, program(graph, source.load(0, 0)))
    function = llvm.Function(graph, target, (source, 1), (sink, 1))
    code = Code(object_files(function.texts, target.processor), target.processor)
    memory = np.full((function.slots + 1) * target.slot_size, 255, np.uint8)
    aligned = memory[-memory.ctypes.data % target.slot_size :][: function.slots * target.slot_size]
    workspace = aligned.view(number.dtype).reshape(function.slots, len(values))
    workspace[0] = values
    signature = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_void_p] * 4)
    signature(code.address("kernel"))(workspace.ctypes.data, None, 0, routines)
    return workspace[1]


def read_and_then_overwritten(flow, x):
    memory = flow.memory(1, 1)
    memory[0] = Vec([x])
    (before,) = memory[0]
    memory[0] = Vec([x * x])
    return before + memory[0][0]


def read_and_then_overwritten_in_a_branch(flow, x):
    memory = flow.memory(1, 1)
    memory[0] = Vec([x])
    (before,) = memory[0]
    for _ in flow.when(x < 3.0):
        memory[0] = Vec([where(x < 3.0, x * x, x)])
    return before + memory[0][0]


def made_in_a_loop_and_first_used_after_it(flow, x):
    square = x * x
    for turn in flow.loop(3.0, (x,)):
        last = turn.state[0] * square
        turn.hand_on((turn.state[0] + 1.0,))
    return last


def read_before_a_loop_that_overwrites_it(flow, x):
    memory = flow.memory(1, 1)
    memory[0] = Vec([x])
    (before,) = memory[0]
    for _ in flow.count_up_to(3):
        memory[0] = Vec([memory[0][0] * before])
    return memory[0][0]


def read_in_a_branch_that_is_not_taken(flow, x):
    square, total = x * x, flow.sums([Vec([x * 3.0])])
    for _ in flow.when(square < 0.0):
        total.add(0, Vec([x * 7.0 * square + x]))
    return total[0][0] * 7.0 - square


def a_few_of_many_rows(flow, x):
    memory = flow.sparse_memory(5000, 1)
    for start, count in flow.table([(4000, 3), (7, 0), (4001, 4)]):
        for index in flow.count_up_to(count):
            memory[start + index] = Vec([memory[start + index][0] * 10.0 + x])
    return memory[4000][0] + memory[4002][0] + memory[4005][0]


@pytest.mark.parametrize(
    "program",
    [
        a_few_of_many_rows,
        read_and_then_overwritten,
        read_and_then_overwritten_in_a_branch,
        read_before_a_loop_that_overwrites_it,
        read_in_a_branch_that_is_not_taken,
        made_in_a_loop_and_first_used_after_it,
    ],
)
@pytest.mark.parametrize("registers", [None, 0, 2])
def test_moving_an_operation_or_a_value_changes_no_result(monkeypatch, program, registers):
    if registers is not None:
        monkeypatch.setattr(llvm, "_SHORT", 0)
        monkeypatch.setattr(Target, "registers", registers)
    assert_array_equal(compiled(program, [2.0, 5.0]), [program(Flow(), x) for x in (2.0, 5.0)])


@pytest.mark.parametrize("number", [FLOAT, DOUBLE])
def test_code_computes_in_the_number_type_of_its_target(number):
    def program(flow, x):
        total = flow.sums([Vec([x * 0.1])])
        for term in flow.table([0.3, 0.7, 1e-9]):
            total.add(0, Vec([x * term]))
        return total[0][0]

    x = np.arange(1, 5, dtype=number.dtype)
    expected = x * 0.1 + x * 0.3 + x * 0.7 + x * 1e-9
    assert_array_equal(compiled(program, x, number), expected, strict=True)


@pytest.mark.parametrize("number", [FLOAT, DOUBLE])
def test_a_routine_runs_for_each_lane_that_wants_it(number):
    doubles, seen = ctypes.POINTER(ctypes.c_double), []

    @ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, doubles, doubles)
    def multiples(_, arguments, rows):
        factor, x = ctypes.cast(arguments, ctypes.POINTER(ctypes.c_int64))[0], arguments[1]
        seen.append(x)
        for i in range(2 * int(x)):
            rows[i] = factor * (i + 1)
        return max(int(x), -1)

    def program(flow, x):
        rows = flow.call(Routine("multiples", 3, 2), x < 5.0, (7, x))
        total = flow.sums([Vec([0.0])])
        for _, there, (a, b) in rows:
            total.add(0, Vec([a * b + where(there, 0.5, 0.0)]))
        flow.fail(rows.count < 0.0, 1.0)
        return where(flow.failure() > 0.0, -1.0, total[0][0])

    routine = ctypes.cast(multiples, ctypes.c_void_p)
    got = compiled(program, [2.0, 9.0, -4.0, 1.0], number, ctypes.pointer(ctypes.pointer(routine)))
    assert_array_equal(got, [7 * 14 + 21 * 28 + 1, 0, -1, 7 * 14 + 0.5])
    assert seen == [2.0, -4.0, 1.0]

    seen.clear()
    got = compiled(program, [2.0, 9.0, 2.0, 2.0], number, ctypes.pointer(ctypes.pointer(routine)))
    assert_array_equal(got, (7 * 14 + 21 * 28 + 1) * np.array([1, 0, 1, 1]))
    assert seen == [2.0, 2.0]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_batch_goes_through_lanes_of_floats(dtype):
    xml = (
        '<mujoco><worldbody><body><joint type="slide"/><geom size="1"/></body></worldbody></mujoco>'
    )
    plan = stepping._plan(physics.load(xml), (), 10)
    speeds = np.linspace(-1, 1, 11, dtype=dtype)[:, None]
    got = {name: np.empty((11, *shape), dtype) for name, shape in plan._outputs.items()}
    kernel = Kernel(plan, True, Target.native(FLOAT))
    kernel.run_batch(plan, {"qpos": 0 * speeds, "qvel": speeds}, got)
    np.testing.assert_allclose(got["qvel"], speeds - 9.81 * 0.02, atol=1e-6)
    assert_array_equal(got["qvel"], got["qvel"].astype(np.float32))


def test_every_operation_has_its_rules():
    written = {*llvm._INSTRUCTIONS, *llvm._WRITERS}
    assert written == set(Op) - ops.SPELLED_OUT - ops.HANDED_IN
    assert set(llvm._INSTRUCTIONS) == ops.ARITHMETIC - ops.SPELLED_OUT
    assert set(traced._OPERATIONS) == ops.OF_THE_EQUATIONS
    graph = Differentiable()
    x, y, z = (graph.node(Op.INPUT) for _ in range(3))
    for op in ops.SPELLED_OUT:
        assert graph.shared(op, *(x, y)[: 1 + (op in (Op.MIN, Op.MAX))]).op is Op.COPY
    # Nothing differentiates a slope, so the logarithm needs none.
    for op in ops.ARITHMETIC - ops.SPELLED_OUT - ops.MASKS - {Op.NEXT, Op.LOG}:
        count = sum(f"{{{i}}}" in llvm._INSTRUCTIONS[op] for i in range(3))
        assert slopes(graph.node(op, *(x, y, z)[:count], detail=x), lambda node: node)
