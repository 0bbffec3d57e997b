"""MuJoCo's soft constraints: from `solref` and `solimp` to a stiffness and a target."""

from typing import NamedTuple

import mujoco

from jumpylite.physics._compiler.numbers import (
    TINY,
    Number,
    clip,
    divide,
    maximum,
    no,
    power,
    where,
)
from jumpylite.physics._compiler.vec import Vec, pick
from jumpylite.physics._equations.model import Model


class Softness(NamedTuple):
    """The constants of one constraint.

    Attributes:
        spring, damper: MuJoCo's `k` and `b`, which pull a violation back.
        least, rise: the impedance at no depth, and what it gains over the width.
        per_depth: one over that width.
        midpoint, exponent, early, late: the shape of the rise, and the scales of its two halves.
    """

    spring: Number
    damper: Number
    least: Number
    rise: Number
    per_depth: Number
    midpoint: Number
    exponent: Number
    early: Number
    late: Number

    def at(self, depth: Number, give: Number) -> tuple[Number, Number]:
        """The stiffness `D` at this penetration, and the reference acceleration for a unit of it.

        `give` is the inverse weight of what the constraint acts on.
        """
        x = clip(depth * self.per_depth, 0.0, 1.0)
        early = x < self.midpoint
        bend = power(where(early, x, 1.0 - x), self.exponent)
        shape = where(early, bend * self.early, 1.0 - bend * self.late)
        impedance = self.least + self.rise * shape
        stiffness = divide(impedance, (1.0 - impedance) * maximum(give, TINY * TINY))
        return stiffness, self.spring * impedance


def softness(m: Model, solref: Vec, solimp: Vec) -> Softness:
    """The constants for these solver parameters."""
    least, most, midpoint = (clip(solimp[i], mujoco.mjMINIMP, mujoco.mjMAXIMP) for i in (0, 1, 3))
    width, exponent = solimp[2], maximum(1.0, solimp[4])
    # MuJoCo puts its default in place of a pair of numbers whose signs differ.
    first, second = pick((solref[0] > 0.0) ^ (solref[1] > 0.0), (0.02, 1.0), solref)
    time = first if m.disables("REFSAFE") else maximum(first, 2 * m.opt.timestep)
    period = most * time * second
    spring, damper = pick(
        first > 0.0,  # Then they are a time constant and a damping ratio.
        (divide(1.0, maximum(period * period, TINY)), divide(2.0, maximum(most * time, TINY))),
        (divide(-first, most * most), divide(-second, most)),
    )
    mean = (least + most) * 0.5
    least, most, width = pick(no(width > TINY), (mean, mean, 1.0), (least, most, width))
    early, late = (power(x, 1.0 - exponent) for x in (midpoint, 1.0 - midpoint))
    rise, per_depth = most - least, divide(1.0, width)
    return Softness(spring, damper, least, rise, per_depth, midpoint, exponent, early, late)
