"""Every operation that a graph can hold, and the groups that its passes treat alike.

Arithmetic needs a rule in `llvm.py`, in `traced.py` if the equations write it, and in `slopes.py`
if its result is a number. A test finds an operation that lacks one.
"""

import enum


class Op(enum.Enum):
    __hash__ = object.__hash__  # Enum's own is written in Python, and a graph hashes each node's.

    # Arithmetic that the equations write.
    ADD = enum.auto()
    SUB = enum.auto()
    MUL = enum.auto()
    DIV = enum.auto()
    NEG = enum.auto()
    ABS = enum.auto()
    MIN = enum.auto()
    MAX = enum.auto()
    SQRT = enum.auto()
    POW = enum.auto()
    SIN = enum.auto()
    COS = enum.auto()
    WHERE = enum.auto()
    LESS = enum.auto()
    AND = enum.auto()
    OR = enum.auto()
    XOR = enum.auto()
    # Arithmetic that only the compiler writes.
    FMA = enum.auto()  # A product and a sum, rounded once.
    LOG = enum.auto()  # For the slope of a power.
    COPY = enum.auto()  # The value of its operand, with the derivatives of its `detail`.
    NEXT = enum.auto()  # The sum of two indices.
    # Operations with a body.
    WHEN = enum.auto()
    LOOP = enum.auto()
    EACH = enum.auto()  # A loop over the indices below a count.
    REWIND = enum.auto()  # A loop back through rows of the tape.
    # Values that are handed in, to the whole graph or to a body.
    INPUT = enum.auto()
    CARRIED = enum.auto()  # What a loop starts with, and then what its last round gave.
    POSITION = enum.auto()  # The index or the row that a body is at.
    # Memory, and the tape of reverse mode.
    ROW = enum.auto()
    LOAD = enum.auto()
    STORE = enum.auto()
    FIRST = enum.auto()  # Whether an index comes up for the first time in this call.
    PUSH = enum.auto()  # A new row on the tape.
    TURN_BACK = enum.auto()  # The tape is written, and will now be read.
    # Native code from outside the graph.
    CALL = enum.auto()  # Runs a routine for each lane of a mask, and is the most rows that any got.
    RESULT = enum.auto()  # A number that a call gave, in each lane.


MASKS = frozenset({Op.LESS, Op.AND, Op.OR, Op.XOR})
# Machine code has no instruction for these, so a graph for lanes spells them out.
SPELLED_OUT = frozenset({Op.MIN, Op.MAX, Op.SIN, Op.COS})
_BASIC = frozenset({Op.ADD, Op.SUB, Op.MUL, Op.DIV, Op.NEG, Op.ABS, Op.SQRT, Op.POW, Op.WHERE})
OF_THE_EQUATIONS = _BASIC | MASKS | SPELLED_OUT
ARITHMETIC = OF_THE_EQUATIONS | {Op.FMA, Op.LOG, Op.COPY, Op.NEXT}
BLOCKS = frozenset({Op.WHEN, Op.LOOP, Op.EACH, Op.REWIND})
HANDED_IN = frozenset({Op.INPUT, Op.CARRIED, Op.POSITION})
