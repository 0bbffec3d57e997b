"""Watching the fields of a batch's model that its caller can write to at any time."""

from __future__ import annotations

from collections.abc import Iterator

import mujoco
import numpy as np

from jumpylite.physics import _variants

Rows = slice | np.ndarray


class Expanded:
    """The arrays that `Batch.expand` has handed out, and whether a kernel can follow them."""

    def __init__(self, model: mujoco.MjModel, sims: int) -> None:
        self._model = model
        self.variable: dict[str, np.ndarray] = {}
        # Each array, with what it held at the last `set_const`, or with what it must go on holding.
        self._sources: dict[str, tuple[np.ndarray, np.ndarray]] = {}
        self._fixed: dict[str, tuple[np.ndarray, np.ndarray]] = {}
        # Whose constants were derived while a fixed field was changed.
        self._tainted = np.zeros(sims, bool)

    def add(self, name: str, values: np.ndarray) -> None:
        if name in self.variable or name in self._fixed or not values.size:
            return
        role, rows = _variants.role_of(self._model, name), values.reshape(len(values), -1)
        if role in ("free", "source"):
            self.variable[name] = rows
        if role in ("source", "fixed"):
            (self._fixed if role == "fixed" else self._sources)[name] = rows, rows.copy()

    def settle(self, ids: np.ndarray) -> None:
        """Note that `set_const` has run on these simulations."""
        for rows, settled in self._sources.values():
            settled[ids] = rows[ids]
        self._tainted[ids] = False
        for rows, first in self._fixed.values():
            self._tainted[ids] |= (rows[ids] != first[ids]).any(1)

    def obstacles(self, which: Rows) -> Iterator[tuple[np.ndarray, str]]:
        """Masks of those of these simulations that MuJoCo must run, each with the reason."""
        for name, (rows, first) in self._fixed.items():
            if (differs := rows != first).any():
                yield differs[which].any(1), f"the fast engine cannot vary {name}"
        for name, (rows, settled) in self._sources.items():
            if (differs := rows != settled).any():
                why = f"{name} has changed and the constants have not, so call set_const"
                yield differs[which].any(1), why
        if self._fixed:
            why = "set_const last saw a change that the fast engine cannot make"
            yield self._tainted[which], why
        for name, rows in self.variable.items():
            yield from ((odd[which], why) for odd, why in _variants.odd_rows(name, rows))
