"""Native code that runs any kernel over a batch: into lanes, through the kernel, and back."""

from __future__ import annotations

import ctypes
import functools
import string
from collections.abc import Callable

from jumpylite.physics._compiler.machine import lasting
from jumpylite.physics._compiler.target import FLOAT, Target
from jumpylite.physics._engines.simd import transfers
from jumpylite.physics._engines.simd.native import (
    TYPES,
    address,
    item,
    least,
    loop,
    members,
    new_job,
    splat,
    when,
)


def _allocate(name: str, slots: str, target: Target) -> str:
    """Memory for so many slots and for aligning them. If there is `%name.none`, the job fails."""
    fail = "store atomic i64 1, ptr %failed monotonic, align 8"
    return f"""%{name}.slots = add i64 {slots}, 1
  %{name}.bytes = mul i64 %{name}.slots, {target.slot_size}
  %{name} = call ptr @malloc(i64 %{name}.bytes)
  {when(f"{name}.none", f"icmp eq ptr %{name}, null", fail)}"""


def _aligned(name: str, memory: str, target: Target) -> str:
    return f"""%{name}.number = ptrtoint ptr {memory} to i64
  %{name}.negated = sub i64 0, %{name}.number
  %{name}.padding = and i64 %{name}.negated, {target.slot_size - 1}
  %{name} = getelementptr i8, ptr {memory}, i64 %{name}.padding
"""


def _claim(name: str, lanes: int) -> str:
    """Claim `%name.share` simulations from `%name` on, in whole vectors.

    Long runs keep two cores off each other's cache lines, and short ones let them end together.
    """
    return f"""%{name}.seen = load atomic i64, ptr %claimed monotonic, align 8
  {least(f"{name}.taken", f"%{name}.seen", "%sims")} %{name}.left = sub i64 %sims, %{name}.taken
  %{name}.part = udiv i64 %{name}.left, %parts
  %{name}.odd = or i64 %{name}.part, {lanes - 1}
  %{name}.share = add i64 %{name}.odd, 1
  %{name} = atomicrmw add ptr %claimed, i64 %{name}.share monotonic
"""


def _flushing(target: Target) -> tuple[str, str, str]:
    """Declarations, and the instructions that start and stop taking denormal numbers for zero.

    XLA's threads do so anyway. 32-bit numbers are often that small, which is slow, and would make
    the bits depend on the mode.
    """
    if target.number != FLOAT or "+sse" not in target.processor.features:
        return "", "", ""
    get, put = (f"void @llvm.x86.sse.{x}mxcsr(ptr" for x in ("st", "ld"))
    start = f"""call {get} %control)
  %before.flushing = load i32, ptr %control
  %flushing = or i32 %before.flushing, {0x8040}
  store i32 %flushing, ptr %control
  call {put} %control)"""
    stop = f"store i32 %before.flushing, ptr %control\ncall {put} %control)"
    return f"declare {get})\ndeclare {put})", start, stop


def _source(target: Target) -> str:
    lanes, (declarations, start_flushing, stop_flushing) = target.lanes, _flushing(target)
    chunk = f"""store $V %framed, ptr %workspace
  %previous = load i64, ptr %previous.at
  store i64 %first, ptr %previous.at
  call void %gather({transfers.ARGUMENTS}, i64 %previous)
  br label %attempt
attempt:
  %tape = load ptr, ptr %tape.at
  %room = load i64, ptr %room.at
  {_aligned("tape.aligned", "%tape", target)}
  %wanted = call i64 %code(ptr %workspace, ptr %tape.aligned, i64 %room, ptr %routines)
  %ran = icmp eq i64 %wanted, 0
  br i1 %ran, label %deliver, label %grow
grow:
  call void @free(ptr %tape)
  {_allocate("longer", "%wanted", target)} store ptr %longer, ptr %tape.at
  %granted = select i1 %longer.none, i64 0, i64 %wanted
  store i64 %granted, ptr %room.at
  br i1 %longer.none, label %first.end, label %attempt
deliver:
  call void @clean(ptr %workspace, ptr %layout, i64 %inputs, i64 %flag)
  call void %scatter({transfers.ARGUMENTS}, ptr %diverged, ptr %spare)"""
    default = item("default", "$R", "defaults", "%i") + splat("defaulted", "%default")
    default += "%place = getelementptr $V, ptr %workspace, i64 %i\nstore $V %defaulted, ptr %place"
    text = f"""{TYPES}
{transfers.source(target)}
{declarations}

define void @work(ptr %job) #0 {{
  %tape.at = alloca ptr
  %room.at = alloca i64
  %control = alloca i32
  %previous.at = alloca i64
  store i64 -1, ptr %previous.at
  store ptr null, ptr %tape.at
  store i64 0, ptr %room.at
  {members("Job", "job", sims="i64", parts="i64", entry="ptr", layout="ptr", buffers="ptr")}
  {address("claimed", "Job", "job", "claimed")} {address("done", "Job", "job", "done")}
  {_claim("opening", lanes)} %late = icmp sge i64 %opening, %sims
  br i1 %late, label %leave, label %prepare
prepare:
  {start_flushing}
  {members("Entry", "entry", code="ptr", defaults="ptr", slots="i64", inputs="i64", flag="i64")}
  {members("Entry", "entry", routines="ptr")} {
        members("layout", "layout", frames="i64", wide="i64")
    }
  %is.wide = icmp ne i64 %wide, 0
  %gather = select i1 %is.wide, ptr @gather.double, ptr @gather.float
  %scatter = select i1 %is.wide, ptr @scatter.double, ptr @scatter.float
  %last = sub i64 %sims, 1
  %real = sitofp i64 %frames to $R
  {splat("framed", "%real")} {address("failed", "Job", "job", "failed")}
  %with.spare = add i64 %slots, %flag ; Every field is shorter than the slots before the flag.
  {_allocate("memory", "%with.spare", target)} {_aligned("workspace", "%memory", target)}
  %spare = getelementptr $V, ptr %workspace, i64 %slots
  %diverged = getelementptr $V, ptr %workspace, i64 %flag
  %filled = select i1 %memory.none, i64 0, i64 %inputs
  {loop("i", 1, "%filled", default)} br label %claim
claim:
  %from = phi i64 [%opening, %i.end], [%following, %first.end]
  %share = phi i64 [%opening.share, %i.end], [%following.share, %first.end]
  %beyond = add i64 %from, %share
  {least("to", "%beyond", "%sims")} %stop = select i1 %memory.none, i64 0, i64 %to
  {loop("first", "%from", "%stop", chunk, lanes)} %count = sub i64 %to, %from
  %before = atomicrmw add ptr %done, i64 %count release
  {_claim("following", lanes)} %more = icmp slt i64 %following, %sims
  br i1 %more, label %claim, label %finish
finish:
  {stop_flushing}
  call void @free(ptr %memory)
  %last.tape = load ptr, ptr %tape.at
  call void @free(ptr %last.tape)
  br label %leave
leave:
  ret void
}}

define i64 @run(ptr %entry, ptr %layout, i64 %sims, ptr %input, ptr %output) #0 {{
  %job = alloca %Job
  %buffers = alloca [2 x ptr]
  store ptr %input, ptr %buffers
  %second = getelementptr ptr, ptr %buffers, i64 1
  store ptr %output, ptr %second
  {new_job("%sims", "1")} call void @work(ptr %job)
  %failed = load i64, ptr %new.failed
  ret i64 %failed
}}
attributes #0 = {{ nounwind {target.full_width} }}"""
    return string.Template(text).substitute(
        R=target.number.name, W=lanes, V=target.vector, S=target.suffix
    )


@functools.cache
def runner(target: Target) -> tuple[int, Callable[[int, int, int, int, int], int]]:
    """The address of `work(job)`, and the function `run`.

    `run(entry, layout, sims, input, output)` takes one buffer each way, and returns 1 if there was
    no memory for the workspace.
    """
    code, pointer = lasting(_source(target), target.processor), ctypes.c_void_p
    signature = ctypes.CFUNCTYPE(ctypes.c_int64, pointer, pointer, ctypes.c_int64, pointer, pointer)
    return code.address("work"), signature(code.address("run"))
