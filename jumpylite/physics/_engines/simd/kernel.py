"""The equations of one model as machine code, and calling it on NumPy arrays."""

from __future__ import annotations

import contextlib
import copy
import ctypes
import dataclasses
import functools
import gc
import hashlib
import itertools
import json
import math
from collections.abc import Callable, Iterable, Iterator
from types import ModuleType
from typing import Literal, NamedTuple, Protocol

import mujoco
import numpy as np

from jumpylite._core import Array, float_dtype
from jumpylite._util.types import Arrays
from jumpylite._xla.callbacks import Batch
from jumpylite.physics import _equations
from jumpylite.physics._compiler import cache
from jumpylite.physics._compiler.adjoint import cotangents
from jumpylite.physics._compiler.lanes import Lanes, Region
from jumpylite.physics._compiler.llvm import Function
from jumpylite.physics._compiler.machine import Code, object_files
from jumpylite.physics._compiler.numbers import where
from jumpylite.physics._compiler.slopes import Differentiable
from jumpylite.physics._compiler.tangent import tangents
from jumpylite.physics._compiler.target import DOUBLE, FLOAT, Real, Target
from jumpylite.physics._compiler.vec import Vec, leaves
from jumpylite.physics._engines.simd import batch
from jumpylite.physics._engines.simd.narrow_phase import narrow_phase
from jumpylite.physics._engines.simd.native import Entry
from jumpylite.physics._engines.simd.reports import reports
from jumpylite.physics._engines.simd.surfaces import heights, ray_tests
from jumpylite.physics._engines.simd.vertices import vertices
from jumpylite.physics._engines.threads import num_threads, workers
from jumpylite.physics._equations import scan
from jumpylite.physics._equations.collision.convex import NARROW_PHASE
from jumpylite.physics._equations.collision.hulls import FARTHEST_VERTEX, HIGHEST_POINT
from jumpylite.physics._equations.failures import REPORT
from jumpylite.physics._equations.rays import RAY_ON_SURFACE
from jumpylite.physics._model.compiled import Model
from jumpylite.physics._model.plan import Plan

# About as many operations as run in the time that it takes to wake a thread.
_WORTH_A_THREAD = 80_000
# A kernel with fewer operations than this is one long chain, and waits for each result in turn.
# Two 32-byte vectors side by side fill those waits. A larger one loses more by spilling registers.
_WORTH_TWO_VECTORS = 1600
_NO_BYTES = ctypes.c_char * 0


class _Routine(Protocol):
    @property
    def address(self) -> int: ...


_ROUTINES: dict[str, Callable[[Model], _Routine]] = {
    REPORT.name: reports,
    NARROW_PHASE.name: narrow_phase,
    FARTHEST_VERTEX.name: vertices,
    HIGHEST_POINT.name: heights,
    RAY_ON_SURFACE.name: ray_tests,
}

Mode = Literal["values", "forward", "reverse"]


def change_of(name: str) -> str:
    """What a kernel calls the tangent or the cotangent of a field."""
    return f"change of {name}"


class _Program(NamedTuple):
    """What the cache holds beside a kernel's code. `cost` is its operations for each lane."""

    digest: str
    cost: float
    lanes: int
    slots: int
    routines: list[str]


def _all_that_decides(plan: Plan) -> tuple:
    """Models that differ only in `hfield_data` have the same code."""
    model = plan._model
    if model.mj.nhfielddata:
        model = Model(copy.copy(model.mj))
        model.mj.hfield_data[:] = 0
    request = [getattr(plan, x.name) for x in dataclasses.fields(plan) if x.name != "_model"]
    return model._digest, request, mujoco.__version__, mujoco.mj_versionString(), Target.native()


@contextlib.contextmanager
def _without_collections() -> Iterator[None]:
    """A graph is not garbage until it is written, and looking for some takes a fifth of that."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


class Kernel:
    """Steps a simulation in each lane of `target`. A mere type gets the lanes that suit this host.

    In forward mode it also reads a tangent of each input, and gives those of the fields in their
    place. In reverse mode it reads a cotangent of each field, and gives those of the inputs.

    Attributes:
        defaults: each input, flat, with the value that it has when left out.
        inputs, outputs: each field's slots in the workspace. Slot 0 holds the frames.
        key: a digest of the code and of what its routines read, which is the same in every process.
    """

    def __init__(
        self,
        plan: Plan,
        fused: bool,
        target: Target | Real = DOUBLE,
        mode: Mode = "values",
    ) -> None:
        equations: ModuleType = scan if isinstance(plan, scan.Scan) else _equations
        self.defaults = equations.defaults(plan)
        self._shapes = plan._outputs
        if mode != "values":
            ends = {name: x.shape for name, x in self.defaults.items()}, plan.shapes
            read, written = ends if mode == "forward" else ends[::-1]
            self.defaults |= {change_of(k): np.zeros(math.prod(x)) for k, x in read.items()}
            self._shapes = {change_of(k): x for k, x in written.items()} | {"diverged": ()}
        self.inputs = _slots({name: x.size for name, x in self.defaults.items()}, 1)
        given = self._given = 1 + sum(map(len, self.inputs.values()))
        self.outputs = _slots({k: math.prod(shape) for k, shape in self._shapes.items()}, given)
        self._returned = sum(map(len, self.outputs.values()))

        facts, *files = cache.kept(
            (_all_that_decides(plan), fused, target, mode),
            lambda: self._compile(equations, plan, fused, target, mode),
        )
        program = _Program(*json.loads(facts))
        chosen = _in_full(target)._replace(lanes=program.lanes)
        code = Code(files, chosen.processor)

        parts, self._cost = [np.zeros(1), *self.defaults.values()], program.cost
        self._flat_defaults = np.concatenate(parts, dtype=chosen.number.dtype)
        digest = hashlib.sha256(program.digest.encode() + self._flat_defaults.tobytes())
        routines = [_ROUTINES[name](plan._model) for name in program.routines]
        if routines:  # They read the model's meshes and heights, which the code does not have.
            digest.update(plan._model._digest)
        self.key = int.from_bytes(digest.digest()[:8], signed=True)
        addresses = np.array([routine.address for routine in routines], np.uintp)
        work, self._run = batch.runner(chosen)
        # All that native code reads, for whoever must keep it longer than this object.
        self.memory = code, self._flat_defaults, routines, addresses
        self.entry = Entry(
            code=code.address("kernel"),
            work=work,
            defaults=self._flat_defaults.ctypes.data,
            routines=addresses.ctypes.data,
            key=self.key,
            slots=program.slots,
            inputs=given,
            flag=self.outputs["diverged"].start,
        )
        self._packed: dict[tuple, tuple[np.ndarray, int]] = {}

    @_without_collections()
    def _compile(
        self, equations: ModuleType, plan: Plan, fused: bool, target: Target | Real, mode: Mode
    ) -> list[bytes]:
        """A `_Program` as JSON, and the object files."""
        chosen = _in_full(target)
        two_vectors = chosen._replace(lanes=64 // chosen.number.size)
        most, narrow = max(two_vectors.lanes, chosen.lanes), chosen.number == FLOAT
        graph = (Lanes if mode == "values" else Differentiable)(fused, most, narrow)
        source, sink = Region(graph, 1), Region(graph, 1)

        def loaded(names: Iterable[str]) -> dict[str, Vec]:
            return {k: Vec(source.load(0, slot) for slot in self.inputs[k]) for k in names}

        frames, values = source.load(0, 0), loaded(equations.defaults(plan))
        results = equations.simulate(graph, plan, values, frames, frames < -0.5)
        if mode != "values":
            changes = loaded(name for name in self.inputs if name not in values)
            results = _changes(graph, mode, values, results, changes)
        for name, slots in self.outputs.items():
            for slot, value in zip(slots, results[name], strict=True):
                sink.store(0, slot - self._given, value)
        regions = (source, self._given), (sink, self._returned)
        function = Function(graph, chosen, *regions)
        cost, is_small = (
            function.operations / chosen.lanes,
            function.operations < _WORTH_TWO_VECTORS,
        )
        if chosen is not target and chosen.slot_size == 32 and is_small:
            function = Function(graph, chosen := two_vectors, *regions)
        digest = hashlib.sha256("".join(function.texts).encode()).hexdigest()
        program = _Program(digest, cost, chosen.lanes, function.slots, function.routines)
        return [json.dumps(program).encode(), *object_files(function.texts, chosen.processor)]

    def layout(
        self,
        plan: Plan,
        dtype: np.dtype,
        inputs: list[range],
        outputs: list[range],
        contains: bool,
        spoils: bool = False,
        sharers: Iterable[int] = (),
    ) -> np.ndarray:
        """The layout of a call whose buffers go to and come from these slots."""
        frames, wide = -1 if plan.starts else plan.n_frames, dtype == np.float64
        header = [self.key, frames, wide, self._least(plan), len(inputs), len(outputs)]
        warm = self.outputs.get("qacc_warmstart", range(0))
        buffers = zip(
            [*inputs, *outputs], itertools.chain(sharers, itertools.repeat(1)), strict=False
        )
        places = [x for slots, count in buffers for x in (slots.start, len(slots), count)]
        return np.array([*header, contains, spoils, warm.start, len(warm), *places], np.int64)

    def _least(self, plan: Plan) -> int:
        return math.ceil(_WORTH_A_THREAD / (self._cost * max(1, plan.n_frames)))

    def _call(self, plan: Plan, rows: np.ndarray, results: np.ndarray, sims: int) -> None:
        """Run on inputs that are packed in one row for each simulation."""
        if rows.size != sims * (self._given - 1) or rows.dtype.char not in "fd":
            raise ValueError("The inputs must be 32-bit or 64-bit floats of the model's shapes.")
        kind = plan.n_frames, plan.starts, rows.dtype
        if kind not in self._packed:
            inputs, end = range(1, self._given), self._given + self._returned
            layout = self.layout(plan, rows.dtype, [inputs], [range(self._given, end)], False)
            self._packed.setdefault(kind, (layout, layout.ctypes.data))
        entry, layout_at = ctypes.addressof(self.entry), self._packed[kind][1]
        if self._run(entry, layout_at, sims, _address(rows), _address(results)):
            raise MemoryError("There is no memory for the simulation's workspace.")

    def run_one(self, plan: Plan, inputs: Arrays) -> Arrays:
        """`Engine.run` on NumPy values."""
        dtype = float_dtype()
        given = [np.asarray(inputs.get(name, x)) for name, x in self.defaults.items()]
        with np.errstate(over="ignore"):
            row = np.concatenate(given, axis=None, dtype=dtype)
        results = np.empty(self._returned, dtype)
        self._call(plan, row, results, 1)
        size = dtype.itemsize
        fields: dict = {
            name: Array(shape, dtype, results, part.start * size)
            for name, part, shape in self.parts
        }
        return fields

    @functools.cached_property
    def parts(self) -> list[tuple[str, slice, tuple[int, ...]]]:
        """Each output's name, its columns in a row of results, and its shape."""
        return [
            (name, slice(slots.start - self._given, slots.stop - self._given), self._shapes[name])
            for name, slots in self.outputs.items()
        ]

    def run_batch(self, plan: Plan, inputs: Batch, outputs: Batch) -> None:
        """Fill `outputs` for NumPy arrays with a leading axis of simulations, on all cores."""
        first = next(iter(inputs.values()))
        sims, dtype = len(first), first.dtype
        rows = np.tile(self._flat_defaults[1:].astype(dtype), (sims, 1))
        for name, value in inputs.items():
            if slots := self.inputs.get(name):
                rows[:, slots.start - 1 : slots.stop - 1] = value.reshape(sims, len(slots))
        self.run_rows(plan, rows, results := np.empty((sims, self._returned), dtype))
        for name, part, shape in self.parts:
            outputs[name][...] = results[:, part].reshape(sims, *shape)

    def run_rows(self, plan: Plan, rows: np.ndarray, results: np.ndarray) -> None:
        """Fill a row of `results` for each row of inputs, on all cores."""
        threads = min(num_threads(), len(rows) // (8 * self._least(plan)))
        if threads < 2:
            self._call(plan, rows, results, len(rows))
        else:
            pieces = (np.array_split(x, threads) for x in (rows, results))
            list(workers().map(lambda a, b: self._call(plan, a, b, len(a)), *pieces))


def _in_full(target: Target | Real) -> Target:
    return target if isinstance(target, Target) else Target.native(target)


def _changes(
    graph: Lanes, mode: Mode, inputs: dict[str, Vec], results: dict[str, Vec], given: dict[str, Vec]
) -> dict[str, Vec]:
    """The tangents of the results or the cotangents of the inputs, or zeros if it diverged."""
    fields = {name: x for name, x in results.items() if name != "diverged"}
    flat = (leaves(tuple(parts.values())) for parts in (inputs, fields, given))
    found = iter((tangents if mode == "forward" else cotangents)(graph, *flat))
    diverged = results["diverged"][0] > 0.0
    return {"diverged": results["diverged"]} | {
        change_of(name): Vec(where(diverged, 0.0, next(found)) for _ in part)
        for name, part in (fields if mode == "forward" else inputs).items()
    }


def _address(array: np.ndarray) -> int:
    """`array.ctypes.data`, in a third of the time."""
    return ctypes.addressof(_NO_BYTES.from_buffer(array.data))


def _slots(sizes: dict[str, int], first: int) -> dict[str, range]:
    bounds = itertools.pairwise(itertools.accumulate(sizes.values(), initial=first))
    return {name: range(*ends) for name, ends in zip(sizes, bounds, strict=True)}
