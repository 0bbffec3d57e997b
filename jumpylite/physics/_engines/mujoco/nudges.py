"""Finding, for each input of a function, a nudge that is neither too large nor too small.

A nudge that is too large spans a bend or a jump, and one that is too small is lost in rounding.
Which is which depends on the model's masses and on the state, so the function's answer decides.
Most inputs need only their first nudge. Outputs come in fields, each scaled to a size of at most 1.
"""

import dataclasses
from collections.abc import Callable

import numpy as np

_SHRINK, _GROW, _MOST_ROUNDS = 100.0, 1000.0, 6
# Changes of an output. Rounding, which a solver magnifies, makes the first and may make the second.
_ROUNDING, _NOISE = 1e-13, 1e-10
_FAINT, _VIOLENT = 1e-11, 1e-3
# Fractions of a slope: by how much the two sides may differ, and one side between two nudges.
_BEND, _DRIFT = 1e-3, 1e-2


@dataclasses.dataclass(frozen=True)
class Response:
    """A function of many inputs, as far as nudges show it.

    Attributes:
        sides: from the indices of some inputs and a nudge for each, the slopes on both sides,
            `(inputs, 2, outputs)`. A side on which the function fails is NaN.
        fields: the index of the first output of each field.
        watched: which fields a nudge must move clearly, if it moves them at all.
    """

    sides: Callable[[np.ndarray, np.ndarray], np.ndarray]
    fields: np.ndarray
    watched: np.ndarray

    def peaks(self, slopes: np.ndarray) -> np.ndarray:
        """The largest magnitude in each field."""
        return np.maximum.reduceat(np.abs(slopes), self.fields, axis=-1)

    def gaps(self, sides: np.ndarray) -> np.ndarray:
        """By how much the two sides differ in each field."""
        return self.peaks(sides[:, 0] - sides[:, 1])


@dataclasses.dataclass
class _Estimates:
    """For each input, the best slopes so far, and the nudge that gave them."""

    slopes: np.ndarray
    gaps: np.ndarray
    nudges: np.ndarray
    at_corner: np.ndarray

    def take(
        self, f: Response, at: np.ndarray, sides: np.ndarray, good: np.ndarray, nudges: np.ndarray
    ) -> None:
        """Go by the mean of the `good` sides, for those of the inputs `at` that have any."""
        some = good.any(axis=1)
        at, sides, good = at[some], sides[some], good[some]
        sides = np.where(good[..., None], sides, sides[:, ::-1])
        self.slopes[at], self.gaps[at] = sides.mean(axis=1), f.gaps(sides)
        self.nudges[at] = nudges[some]


def slopes(f: Response, first: np.ndarray, largest: np.ndarray) -> np.ndarray:
    """The slopes `(inputs, outputs)`, from nudges that start at `first` and stay below `largest`.

    At a corner each side counts by half, as in JAX. At a jump only the side without it counts. An
    input gets NaN if the function fails on both sides, however small the nudge.
    """
    everywhere = np.arange(len(first))
    sides = f.sides(everywhere, first)
    best = _Estimates(sides.mean(axis=1), f.gaps(sides), first.copy(), np.zeros(len(first), bool))
    rough = _is_rough(f, sides, first)
    if rough.any():
        _shrink(f, best, everywhere[rough], sides[rough])
    rough &= ~best.at_corner & (first * _GROW <= largest)
    if rough.any():
        _outgrow_noise(f, best, everywhere[rough], sides[rough], first[rough] * _GROW)
    _grow(f, best, largest)
    return best.slopes


def _is_bent(gaps: np.ndarray, size: np.ndarray, nudges: np.ndarray) -> np.ndarray:
    """In which fields the two sides differ by more than noise, or one has failed."""
    return ~(gaps <= _BEND * size + _NOISE / nudges[:, None])


def _is_rough(f: Response, sides: np.ndarray, nudges: np.ndarray) -> np.ndarray:
    # Equal sides prove nothing of a large change: friction gives way alike in both directions.
    size = f.peaks(sides).max(axis=1)
    return (_is_bent(f.gaps(sides), size, nudges) | (size * nudges[:, None] > _VIOLENT)).any(axis=1)


def _shrink(f: Response, best: _Estimates, at: np.ndarray, wide: np.ndarray) -> None:
    """Tell curves, corners, jumps and noise apart, by what a smaller nudge makes of them."""
    nudges = best.nudges[at]
    for _ in range(_MOST_ROUNDS):
        smaller = nudges / _SHRINK
        narrow = f.sides(at, smaller)
        size, gaps = f.peaks(wide), f.gaps(wide)
        slack = _ROUNDING / smaller[:, None]

        # A side that keeps its slope is right. If both do, there is a corner between them.
        bent = _is_bent(gaps, size.max(axis=1), nudges)
        allowed = _DRIFT * np.fmin(size, gaps[:, None]) + slack[:, None]
        drifts = ~(f.peaks(narrow - wide) <= allowed) & bent[:, None]
        steady = ~drifts.any(axis=2) & bent.any(axis=1, keepdims=True)
        best.take(f, at, wide, steady, nudges)
        best.at_corner[at] = steady.all(axis=1)

        # A change that does not shrink with the nudge is a jump or noise. Measure beyond it.
        change = np.where(bent.any(axis=1), gaps.max(axis=1), size.max(axis=(1, 2)))
        left = np.where(bent.any(axis=1), f.gaps(narrow).max(axis=1), f.peaks(narrow).max((1, 2)))
        stuck = (left > change * _SHRINK**0.5) & ~steady.any(axis=1)
        beyond = (wide * _SHRINK - narrow) / (_SHRINK - 1)
        best.take(f, at, beyond, np.stack([stuck, stuck], axis=1), nudges)

        going = ~(steady.any(axis=1) | stuck)
        best.take(f, at, narrow, np.isfinite(narrow[..., 0]) & going[:, None], smaller)
        going &= _is_rough(f, narrow, smaller)
        if not going.any():
            return
        at, wide, nudges = at[going], narrow[going], smaller[going]


def _outgrow_noise(
    f: Response, best: _Estimates, at: np.ndarray, first: np.ndarray, nudges: np.ndarray
) -> None:
    """Go by a larger nudge where it is much straighter than the first, and belies the smaller ones.

    An iterative method, such as the collision of round shapes, gives a fine staircase. A small
    nudge finds the slope of one stair, and only a large one that of the staircase.
    """
    wide = f.sides(at, nudges)
    found, gap = wide.mean(axis=1), f.gaps(wide).max(axis=1)
    calmer = gap < f.gaps(first).max(axis=1) / 3
    belies = np.abs(found - best.slopes[at]).max(axis=1) > gap
    # Across a true jump, a large nudge still gives a spike.
    gentle = np.abs(found).max(axis=1) < 2 * np.abs(best.slopes[at]).max(axis=1)
    good = calmer & belies & (gentle | (gap < best.gaps[at].max(axis=1)))
    best.take(f, at, wide, np.stack([good, good], axis=1), nudges)


def _grow(f: Response, best: _Estimates, largest: np.ndarray) -> None:
    """Sharpen faint slopes with larger nudges, for as long as those bear the smaller ones out."""
    at = np.arange(len(largest))
    for _ in range(_MOST_ROUNDS):
        faint = f.peaks(best.slopes[at])[:, f.watched].max(axis=1) * best.nudges[at] < _FAINT
        at = at[faint & (best.nudges[at] * _GROW <= largest[at])]
        if not at.size:
            return
        found, gaps, nudges = best.slopes[at], best.gaps[at], best.nudges[at]
        wide = f.sides(at, nudges * _GROW)
        # Two sides can agree by chance, so their gap may understate the noise.
        noise = (np.where(_is_rough(f, wide, nudges * _GROW), _ROUNDING, _NOISE) / nudges)[:, None]
        each = (f.peaks(wide - found[:, None]) <= (4 * gaps + noise)[:, None]).all(axis=2)
        # At a corner the gap is no error, and both sides must stay as they were.
        both = f.peaks(wide.mean(axis=1) - found) <= _DRIFT * gaps + noise
        corner = _is_bent(gaps, f.peaks(found), nudges).any(axis=1, keepdims=True)
        good = np.where(corner, both.all(axis=1, keepdims=True), each)
        best.take(f, at, wide, good, nudges * _GROW)
        at = at[good.any(axis=1)]
