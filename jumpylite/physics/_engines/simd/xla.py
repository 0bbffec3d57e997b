"""A kernel as an XLA custom call, which runs on XLA's own threads with no Python in it.

There is one target for all kernels. A call names its kernel by a key, and not by an address, so
that compiled programs are the same in every process. The structs are those of jaxlib's
`xla/ffi/api/c_api.h`. A program on a GPU or TPU calls back to the host instead.
"""

from __future__ import annotations

import ctypes
import functools
import math
import sys
import threading
import weakref
from collections.abc import Callable, Iterable, Mapping

import jax
import jax.extend
import numpy as np
from jax.interpreters import mlir

from jumpylite._core.leaves import settle
from jumpylite._util.types import Arrays, Shape
from jumpylite._xla import memberwise
from jumpylite._xla.callbacks import Batch, on_host
from jumpylite.physics._compiler.machine import lasting
from jumpylite.physics._compiler.target import host
from jumpylite.physics._engines import threads
from jumpylite.physics._engines.engine import contain
from jumpylite.physics._engines.simd.kernel import Kernel
from jumpylite.physics._engines.simd.native import (
    TYPES,
    Entry,
    address,
    item,
    least,
    loop,
    members,
    new_job,
)
from jumpylite.physics._model.plan import Plan

_TARGET = memberwise.declare("jumpylite_step")
# Not the time, whose earlier value the clock reads after the step.
_IN_PLACE = ("qpos", "qvel", "act", "qacc_warmstart")
_YIELD = "SwitchToThread" if sys.platform == "win32" else "sched_yield"
_ERRORS = {
    "gone": "This program was compiled with a jumpylite physics kernel that this process does not "
    "have. Trace it again here, or use backend='mujoco'.",
    "full": "There is no memory for the simulation's workspace.",
}


def _at(name: str, kind: str, struct: str, base: str, *path: int) -> str:
    steps = "".join(f", i32 {step}" for step in path)
    return (
        f"%{name}.at = getelementptr %{struct}, ptr %{base}, i32 0{steps}\n"
        f"%{name} = load {kind}, ptr %{name}.at\n"
    )


def _call_api(name: str, function: int, *arguments: str) -> str:
    """Call a function of XLA's, whose struct has a size, no extension, and then `arguments`."""
    words = [f"i64 {8 * (len(arguments) + 2)}", "ptr null", *arguments]
    stores = "".join(
        f"%{name}.{i} = getelementptr i64, ptr %call, i64 {i}\nstore {word}, ptr %{name}.{i}\n"
        for i, word in enumerate(words)
    )
    pointer = item(f"{name}.function", "ptr", "api", 6 + function)
    return f"{stores}{pointer}%{name} = call ptr %{name}.function(ptr %call)\n"


def _source() -> str:
    create_error, destroy_error, schedule, count_threads = 0, 2, 11, 12
    # XLA has the inputs in one list, and the outputs in another.
    collect = f"""%is.input = icmp slt i64 %i, %inputs
  %list = select i1 %is.input, ptr %operands, ptr %results
  %skipped = select i1 %is.input, i64 0, i64 %inputs
  %index = sub i64 %i, %skipped
  {item("buffer", "ptr", "list", "%index")} {_at("data", "ptr", "Buffer", "buffer", 3)}
  %to = getelementptr ptr, ptr %buffers, i64 %i
  store ptr %data, ptr %to"""
    multiply = f"""{item("length", "i64", "dims", "%axis")} %so.far = load i64, ptr %number
  %product = mul i64 %so.far, %length
  store i64 %product, ptr %number"""
    wake = f"""%held = atomicrmw add ptr %new.holders, i64 1 monotonic
  {_call_api("woken", schedule, "ptr %context", "ptr @help", "ptr %job")}"""
    texts = "\n".join(
        f'@{name}.text = private constant [{len(text) + 1} x i8] c"{text}\\00"'
        for name, text in _ERRORS.items()
    )
    return f"""{TYPES}
%List = type {{i64, ptr, i64, ptr, ptr}}
%Frame = type {{i64, ptr, ptr, ptr, i32, %List, %List, {{i64, ptr, i64, ptr, ptr, ptr}}}}
%Buffer = type {{i64, ptr, i32, ptr, i64, ptr}}
%Array = type {{i32, i64, ptr}}
%Extension = type {{i64, i32, ptr, ptr}}
%Metadata = type {{i64, {{i64, ptr, i32, i32}}, i32}}
declare i32 @{_YIELD}()
{texts}
@entries = global ptr null
@threads = global ptr null

define private void @let_go(ptr %job) nounwind {{
  {address("holders", "Job", "job", "holders")}
  %before = atomicrmw sub ptr %holders, i64 1 acq_rel
  %last = icmp eq i64 %before, 1
  %unused = select i1 %last, ptr %job, ptr null
  call void @free(ptr %unused)
  ret void
}}

define private void @help(ptr %job) nounwind {{
  {members("Job", "job", entry="ptr")} {members("Entry", "entry", work="ptr")}
  call void %work(ptr %job)
  call void @let_go(ptr %job)
  ret void
}}

define ptr @handler(ptr %frame) nounwind {{
start:
  %call = alloca [5 x i64]
  %number = alloca i64
  {_at("extension", "ptr", "Frame", "frame", 1)} %plain = icmp eq ptr %extension, null
  br i1 %plain, label %read, label %describe
describe:
  {_at("metadata", "ptr", "Extension", "extension", 3)}
  {_at("major", "i32", "Metadata", "metadata", 1, 2)} store i32 0, ptr %major.at
  {_at("minor", "i32", "Metadata", "metadata", 1, 3)} store i32 3, ptr %minor.at
  {_at("traits", "i32", "Metadata", "metadata", 2)} store i32 0, ptr %traits.at
  ret ptr null
read:
  {_at("api", "ptr", "Frame", "frame", 2)} {_at("context", "ptr", "Frame", "frame", 3)}
  {_at("operands", "ptr", "Frame", "frame", 5, 4)}
  {_at("results", "ptr", "Frame", "frame", 6, 4)} {_at("attributes", "ptr", "Frame", "frame", 7, 5)}
  %attribute = load ptr, ptr %attributes
  {_at("layout", "ptr", "Array", "attribute", 2)}
  {members("layout", "layout", key="i64", least="i64", inputs="i64", outputs="i64")}
  br label %seek
seek:
  %link = phi ptr [@entries, %read], [%entry, %compare]
  %entry = load atomic ptr, ptr %link acquire, align 8
  %ended = icmp eq ptr %entry, null
  br i1 %ended, label %gone, label %compare
compare:
  {address("its.key.at", "Entry", "entry", "key")} %its.key = load i64, ptr %its.key.at
  %same = icmp eq i64 %its.key, %key
  br i1 %same, label %found, label %seek
found:
  {address("users", "Entry", "entry", "users")} %using = atomicrmw add ptr %users, i64 1 seq_cst
  {address("closed.at", "Entry", "entry", "closed")}
  %closed = load atomic i64, ptr %closed.at seq_cst, align 8
  %freed = icmp ne i64 %closed, 0
  br i1 %freed, label %too.late, label %prepare
too.late:
  %not.using = atomicrmw sub ptr %users, i64 1 seq_cst
  br label %gone
gone:
  {_call_api("gone.error", create_error, "ptr @gone.text", "i64 5")} ret ptr %gone.error
prepare:
  %count = add i64 %inputs, %outputs
  %buffers = alloca ptr, i64 %count
  {loop("i", 0, "%count", collect)} %final = sub i64 %outputs, 1
  {item("flags", "ptr", "results", "%final")}
  {_at("rank", "i64", "Buffer", "flags", 4)} {_at("dims", "ptr", "Buffer", "flags", 5)}
  store i64 1, ptr %number
  {loop("axis", 0, "%rank", multiply)} %sims = load i64, ptr %number
  {members("Entry", "entry", work="ptr")}
  %worthwhile = udiv i64 %sims, %least
  %setting = load ptr, ptr @threads
  %allowed = load i64, ptr %setting
  {least("wanted", "%worthwhile", "%allowed")} %several = icmp sgt i64 %wanted, 1
  store i64 1, ptr %number
  br i1 %several, label %ask, label %begin
ask:
  {_call_api("asked", count_threads, "ptr %context", "ptr %number")}
  %refused = icmp ne ptr %asked, null
  br i1 %refused, label %alone, label %begin
alone:
  {_call_api("dropped", destroy_error, "ptr %asked")} br label %begin
begin:
  %pool = load i64, ptr %number
  {least("team.0", "%wanted", "%pool")} %is.team = icmp sgt i64 %team.0, 1
  %team = select i1 %is.team, i64 %team.0, i64 1
  %parts = mul i64 %team, 2
  %job = call ptr @malloc(i64 128)
  {new_job("%sims", "%parts")} {loop("helper", 1, "%team", wake)} call void %work(ptr %job)
  br label %wait
wait:
  %done = load atomic i64, ptr %new.done acquire, align 8
  %finished = icmp sge i64 %done, %sims
  br i1 %finished, label %finish, label %pause
pause:
  %paused = call i32 @{_YIELD}()
  br label %wait
finish:
  %failed = load i64, ptr %new.failed
  call void @let_go(ptr %job)
  %used = atomicrmw sub ptr %users, i64 1 seq_cst
  %good = icmp eq i64 %failed, 0
  br i1 %good, label %leave, label %full
full:
  {_call_api("full.error", create_error, "ptr @full.text", "i64 8")} ret ptr %full.error
leave:
  ret ptr null
}}"""


class _Registry:
    """The kernels that XLA can call, in a list that native code walks.

    A kernel lasts as long as its model and the programs that call it. But JAX may still be running
    a program that Python has let go of, so its code is freed only when nothing is under way.
    """

    def __init__(self) -> None:
        self._code = lasting(_source(), host())
        self._first = ctypes.c_void_p.from_address(self._code.variable("entries"))
        setting = ctypes.c_void_p.from_address(self._code.variable("threads"))
        setting.value = ctypes.addressof(threads.setting)
        self._handler = ctypes.CFUNCTYPE(ctypes.c_void_p)(self._code.address("handler"))
        jax.ffi.register_ffi_target(_TARGET, jax.ffi.pycapsule(self._handler), platform="cpu")
        self._entries: dict[int, Entry] = {}
        self._memory: dict[int, object] = {}
        self._owners: dict[int, weakref.WeakSet[Kernel]] = {}

    def add(self, kernel: Kernel) -> None:
        if (entry := self._entries.get(kernel.key)) is None:
            entry = self._entries[kernel.key] = Entry.from_buffer_copy(kernel.entry)
            entry.next = self._first.value
            self._first.value = ctypes.addressof(entry)
        if kernel.key not in self._memory:
            for name in ("code", "defaults", "routines"):
                setattr(entry, name, getattr(kernel.entry, name))
            self._memory[kernel.key], entry.closed = kernel.memory, 0
        self._owners.setdefault(kernel.key, weakref.WeakSet()).add(kernel)
        self._free_the_unowned()

    def _free_the_unowned(self) -> None:
        unowned = [key for key, owners in self._owners.items() if not owners]
        if not unowned or not all(x.is_deleted() or x.is_ready() for x in jax.live_arrays("cpu")):
            return
        for key in unowned:
            entry = self._entries[key]
            entry.closed = 1
            if entry.users:  # A program whose results nobody holds.
                entry.closed = 0
            else:
                del self._memory[key], self._owners[key]


_registry = functools.cache(_Registry)
_lock = threading.Lock()

# An empty array that holds a kernel, so that a traced or compiled program keeps its kernel alive.
# The kernel is inside a function, because JAX's own caches hold those weakly.
_hold = memberwise.declare(jax.extend.core.Primitive("hold_kernel"))
_hold.def_impl(lambda kernel: jax.numpy.zeros(0, np.int8))
_hold.def_abstract_eval(lambda kernel: jax.core.ShapedArray((0,), np.int8))


def _lower_hold(context: mlir.LoweringRuleContext, kernel: Callable[[], Kernel]) -> list:
    context.module_context.add_keepalive(kernel)
    return [mlir.ir_constant(np.zeros(0, np.int8))]


mlir.register_lowering(_hold, _lower_hold)


def advance(kernel: Kernel, plan: Plan, inputs: Arrays, before: Arrays | None) -> Arrays:
    """`Engine.advance` on JAX values. Enclosing `vmap`s become one batch."""
    dtype, shapes, given = _dtype(inputs), plan._outputs, _read_by(kernel, inputs)
    kept = {k: _like(before[k], shape, dtype, k) for k, shape in shapes.items()} if before else {}
    return settle(call(kernel, plan, given, shapes, kept), [*given.values(), *kept.values()])


def only(kernel: Kernel, names: Iterable[str], plan: Plan, inputs: Arrays) -> Arrays:
    """`Engine._only` on a CPU.

    It leaves XLA nothing to broadcast or copy. That matters most to a small model, because XLA
    runs a loop of up to eight operations on one thread, and hands a longer one between threads.
    """
    shapes, given = {k: plan._outputs[k] for k in (*names, "diverged")}, _read_by(kernel, inputs)
    return settle(_sharing(kernel, plan, shapes, dict.fromkeys(given, 1))(given), given)


def _sharing(
    kernel: Kernel, plan: Plan, shapes: Mapping[str, Shape], sharers: dict[str, int]
) -> Callable[[Arrays], Arrays]:
    """A call in which an input lacks the axes of the innermost `vmap`s, if they do not map it."""
    run = jax.custom_batching.custom_vmap(lambda x: call(kernel, plan, x, shapes, {}, sharers))

    @run.def_vmap
    def _(size: int, batched: list[dict[str, bool]], inputs: Arrays) -> tuple[Arrays, dict]:
        inputs, counts = dict(inputs), dict(sharers)
        for name in (name for name, is_batched in batched[0].items() if not is_batched):
            if counts[name] == math.prod(shapes["diverged"]) and name not in _IN_PLACE:
                counts[name] *= size
            else:
                inputs[name] = jax.lax.broadcast(inputs[name], [size])
        larger = {name: (size, *shape) for name, shape in shapes.items()}
        return _sharing(kernel, plan, larger, counts)(inputs), dict.fromkeys(shapes, True)

    return run


def call(
    kernel: Kernel,
    plan: Plan,
    inputs: Arrays,
    shapes: Mapping[str, Shape],
    kept: Arrays,
    sharers: Mapping[str, int] | None = None,
) -> Arrays:
    """The outputs in `shapes`, or those in `kept`, if any, for a simulation that diverges.

    The last is the flag of divergence, whose shape is the batch's. `only` passes `sharers`, the
    number of simulations that read each row of an input.
    """
    if jax.default_backend() != "cpu":
        return contain(kept or None, _call_back(kernel, plan, inputs, shapes))
    with _lock:
        _registry().add(kernel)
    dtype, sims = _dtype(inputs), math.prod(shapes["diverged"])
    slots = [kernel.inputs[name] for name in inputs], [kernel.outputs[name] for name in shapes]
    counts = [sharers[name] if sharers else 1 for name in inputs]
    sizes = [(x.size * count, x.dtype) for x, count in zip(inputs.values(), counts, strict=True)]
    if sizes != [(sims * len(x), dtype) for x in slots[0]] or dtype.char not in "fd":
        raise ValueError("The inputs must be 32-bit or 64-bit floats of the model's shapes.")
    layout = kernel.layout(plan, dtype, *slots, bool(kept), bool(sharers), counts)
    results = [jax.ShapeDtypeStruct(shape, dtype) for shape in shapes.values()]
    operands = [*inputs.values(), *kept.values()]
    operands = settle([*operands, _hold.bind(kernel=lambda: kernel)], operands)
    # The step writes over the earlier fields. XLA copies those that something else still needs.
    reused = {len(inputs) + i: i for i in range(len(kept))}
    for place, name in enumerate(inputs):
        if sharers and name in _IN_PLACE and name in shapes:
            reused[place] = list(shapes).index(name)
    run = jax.ffi.ffi_call(
        _TARGET, results, vmap_method="broadcast_all", input_output_aliases=reused
    )
    return dict(zip(shapes, run(*operands, layout=layout), strict=True))


def _call_back(kernel: Kernel, plan: Plan, inputs: Arrays, shapes: Mapping[str, Shape]) -> Arrays:
    """The device packs each simulation into a row, so that one array travels each way."""
    batch, dtype = shapes["diverged"], _dtype(inputs)
    columns = [
        inputs[name].reshape(*batch, default.size)
        if name in inputs
        else jax.numpy.broadcast_to(default.astype(dtype), (*batch, default.size))
        for name, default in kernel.defaults.items()
    ]

    def fill(*arrays: Batch) -> None:
        kernel.run_rows(plan, *(x["rows"].reshape(-1, x["rows"].shape[-1]) for x in arrays))

    rows, width = jax.numpy.concatenate(columns, axis=-1), sum(map(len, kernel.outputs.values()))
    packed = on_host(fill, {"rows": (*batch, width)}, {"rows": rows})["rows"]
    return {k: packed[..., part].reshape(shapes[k]) for k, part, _ in kernel.parts if k in shapes}


def _read_by(kernel: Kernel, inputs: Arrays) -> Arrays:
    return {name: inputs[name].astype(_dtype(inputs)) for name in kernel.inputs if name in inputs}


def _dtype(inputs: Arrays) -> np.dtype:
    return next(iter(inputs.values())).dtype


def _like(value: jax.Array, shape: tuple[int, ...], dtype: np.dtype, name: str) -> jax.Array:
    """Native code trusts these sizes."""
    if np.shape(value) != shape:
        raise ValueError(f"{name} must have shape {shape} for this model, got {np.shape(value)}.")
    return jax.numpy.asarray(value, dtype)
