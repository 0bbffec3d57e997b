"""What code is generated for: the type of its numbers, their lanes, and the processor."""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

import llvmlite.binding as llvm
import numpy as np


class Real(NamedTuple):
    """A floating-point type, as LLVM and as NumPy name it."""

    name: str
    dtype: np.dtype

    @property
    def size(self) -> int:
        return self.dtype.itemsize

    def literal(self, value: float) -> str:
        """The nearest number of this type. LLVM spells that of any type by a double's bits."""
        return f"0x{np.float64(self._nearest(value)).view(np.uint64):016x}"

    def cast(self, to: Real) -> str:
        """The instruction that converts a number of this type."""
        return "bitcast" if self == to else "fpext" if self.size < to.size else "fptrunc"

    def bits(self, value: float) -> int:
        return int(self._nearest(value).view(f"u{self.size}"))

    def _nearest(self, value: float) -> np.floating:
        most = float(np.finfo(self.dtype).max)
        return self.dtype.type(min(max(value, -most), most) if math.isfinite(value) else value)


FLOAT, DOUBLE = Real("float", np.dtype(np.float32)), Real("double", np.dtype(np.float64))


class Processor(NamedTuple):
    """LLVM's name for a processor, and the features of it that code may use or must not."""

    name: str
    features: tuple[str, ...]  # Such as "+avx2" and "-avx512f".

    @property
    def vector_size(self) -> int:
        """The bytes in its widest vector."""
        return 64 if "+avx512f" in self.features else 32 if "+avx" in self.features else 16


@functools.cache
def host() -> Processor:
    """The processor of this machine."""
    features = llvm.get_host_cpu_features().flatten()
    return Processor(llvm.get_host_cpu_name(), tuple(features.split(",")))


class Target(NamedTuple):
    """Code computes on vectors of so many `lanes` of a `number`. In memory, a vector is a slot."""

    number: Real
    lanes: int
    processor: Processor

    @classmethod
    def native(cls, number: Real = DOUBLE) -> Target:
        """One that fills a vector of this machine."""
        return cls(number, host().vector_size // number.size, host())

    @property
    def vector(self) -> str:
        return f"<{self.lanes} x {self.number.name}>"

    @property
    def mask(self) -> str:
        return f"<{self.lanes} x i1>"

    @property
    def suffix(self) -> str:
        """What ends the name of an intrinsic on a vector."""
        return f"v{self.lanes}f{8 * self.number.size}"

    @property
    def slot_size(self) -> int:
        return self.lanes * self.number.size

    @property
    def registers(self) -> int:
        """How many slots fit in registers, beside one register that LLVM needs for itself."""
        features, width = self.processor.features, self.processor.vector_size
        count = 16 if "+sse" in features and "+avx512f" not in features else 32
        return (count - 1) // max(1, self.slot_size // width)

    @property
    def reach(self) -> int:
        """How many slots a short address reaches each way, or 0 if all are as long."""
        if "+sse" not in self.processor.features:
            return 0
        return 128 if self.slot_size == self.processor.vector_size == 64 else 128 // self.slot_size

    @property
    def full_width(self) -> str:
        """The attribute of a function that keeps LLVM from splitting its vectors."""
        return f'"min-legal-vector-width"="{8 * self.slot_size}"'
