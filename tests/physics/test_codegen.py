"""Small programs give the same numbers as machine code that they give on floats."""

import ctypes

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from jumpylite.physics._codegen.lanes import Lanes, Region
from jumpylite.physics._codegen.llvm import Function
from jumpylite.physics._codegen.machine import Code
from jumpylite.physics._equations.flow import Flow
from jumpylite.physics._equations.numbers import where
from jumpylite.physics._equations.vectors import Vec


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


@pytest.mark.parametrize(
    "program",
    [
        read_and_then_overwritten,
        read_and_then_overwritten_in_a_branch,
        made_in_a_loop_and_first_used_after_it,
    ],
)
def test_moving_an_operation_to_its_first_use_changes_no_result(program):
    graph, values = Lanes(), [2.0, 5.0]
    source, sink = Region(graph, 1), Region(graph, 1)
    sink.store(0, 0, program(graph, source.load(0, 0)))
    function = Function(graph, len(values), (source, 1), (sink, 1))
    code = Code(function.text)
    workspace = np.zeros((function.slots, len(values)))
    workspace[0] = values
    signature = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)
    signature(code.address("kernel"))(workspace.ctypes.data, None, 0)
    assert_array_equal(workspace[1], [program(Flow(), x) for x in values])
