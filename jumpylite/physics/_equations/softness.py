"""MuJoCo's soft constraints: from `solref` and `solimp` to a stiffness and a target."""

from __future__ import annotations

from typing import NamedTuple

import mujoco
import numpy as np

from jumpylite.physics._equations.model import Model
from jumpylite.physics._equations.numbers import (
    TINY,
    Number,
    clip,
    divide,
    maximum,
    power,
    where,
)


class Softness(NamedTuple):
    """The constants of one constraint.

    Attributes:
        spring, damper: MuJoCo's `k` and `b`, which pull a violation back.
        least, rise: the impedance at no depth, and what it gains over the width.
        per_depth: one over that width.
        midpoint, exponent, early, late: the shape of the rise, and the scales of its two halves.
        give: the inverse weight of what the constraint acts on.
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
    give: Number

    def at(self, depth: Number) -> tuple[Number, Number]:
        """The stiffness `D`, and the reference acceleration at rest, for this penetration."""
        x = clip(depth * self.per_depth, 0.0, 1.0)
        early = x < self.midpoint
        bend = power(where(early, x, 1.0 - x), self.exponent)
        shape = where(early, bend * self.early, 1.0 - bend * self.late)
        impedance = self.least + self.rise * shape
        stiffness = divide(impedance, (1.0 - impedance) * self.give)
        return stiffness, self.spring * impedance * depth


def softness(m: Model, solref: np.ndarray, solimp: np.ndarray, give: Number) -> Softness:
    """The constants for these solver parameters."""
    least, most, midpoint = np.clip(solimp[[0, 1, 3]], mujoco.mjMINIMP, mujoco.mjMAXIMP).tolist()
    width, exponent = float(solimp[2]), max(1.0, float(solimp[4]))
    first, second = solref.tolist()
    if first > 0:  # A time constant and a damping ratio.
        time = first if m.disables("REFSAFE") else max(first, 2 * m.opt.timestep)
        spring, damper = 1 / max(TINY, (most * time * second) ** 2), 2 / max(TINY, most * time)
    else:
        spring, damper = -first / most**2, -second / most
    if width <= TINY:
        least, most, width = (least + most) / 2, (least + most) / 2, 1.0
    give = maximum(give, TINY)
    scales = (midpoint ** (1 - exponent), (1 - midpoint) ** (1 - exponent))
    return Softness(
        spring, damper, least, most - least, 1 / width, midpoint, exponent, *scales, give
    )
