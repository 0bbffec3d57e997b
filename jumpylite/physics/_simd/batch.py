"""Native code that runs any kernel over a batch: into lanes, through the kernel, and back.

A *layout* is an array of 64-bit integers that describes one kind of call:

    key, frames, wide, least, inputs, outputs, contains, (first slot, size) for each buffer

`key` names the kernel. `frames` is the number of timesteps, or -1 for an `init`. The buffers hold
doubles if `wide` is set, and otherwise floats. A thread is not worth waking for fewer than `least`
simulations. There are so many `inputs` and `outputs`, of which the last is the flag of divergence.
If `contains` is set, the fields from before the step follow them, in the order of the outputs.

Numbers too small to be normal are read and written as zero. XLA's threads treat them so and other
threads do not, which would otherwise make the bits depend on the mode.
"""

from __future__ import annotations

import ctypes
import functools
import string
from collections.abc import Callable

from jumpylite.physics._codegen.machine import Code


class Entry(ctypes.Structure):
    """A kernel as native code sees it. `users` counts the calls that XLA has under way.

    XLA starts no call of one that is `closed`.
    """

    _fields_ = (
        *((name, ctypes.c_void_p) for name in ("next", "code", "work", "defaults")),
        *((name, ctypes.c_int64) for name in ("key", "users", "closed", "slots", "inputs", "flag")),
    )


# Threads claim simulations from `claimed`, one of so many `parts` of what is left, and count them
# off in `done`. One that comes too late to claim any reads nothing but the job.
TYPES = """
%Entry = type {ptr, ptr, ptr, ptr, i64, i64, i64, i64, i64, i64}
%Job = type {i64, i64, i64, i64, i64, i64, ptr, ptr, ptr}
declare ptr @malloc(i64)
declare void @free(ptr)
"""
_MEMBERS = {
    "Entry": [field[0] for field in Entry._fields_],
    "Job": ["claimed", "done", "failed", "holders", "sims", "parts", "entry", "layout", "buffers"],
    "layout": ["key", "frames", "wide", "least", "inputs", "outputs", "contains"],
}
HEADER = len(_MEMBERS["layout"])


def address(name: str, struct: str, base: str, member: str) -> str:
    """The instruction that gives `%name` the address of a member."""
    index = _MEMBERS[struct].index(member)
    if struct == "layout":
        return f"%{name} = getelementptr i64, ptr %{base}, i64 {index}\n"
    return f"%{name} = getelementptr %{struct}, ptr %{base}, i32 0, i32 {index}\n"


def members(struct: str, base: str, **types: str) -> str:
    """The instructions that load members into values of their names."""
    return "".join(
        address(f"{name}.at", struct, base, name) + f"%{name} = load {kind}, ptr %{name}.at\n"
        for name, kind in types.items()
    )


def item(name: str, kind: str, array: str, index: str | int) -> str:
    """The instructions that load `array[index]` into `%name`."""
    return (
        f"%{name}.at = getelementptr {kind}, ptr %{array}, i64 {index}\n"
        f"%{name} = load {kind}, ptr %{name}.at\n"
    )


def loop(index: str, start: str | int, stop: str, body: str, step: int = 1) -> str:
    """`for index in range(start, stop, step): body`."""
    return f"""br label %{index}.enter
{index}.enter:
  br label %{index}.test
{index}.test:
  %{index} = phi i64 [{start}, %{index}.enter], [%{index}.next, %{index}.again]
  %{index}.more = icmp slt i64 %{index}, {stop}
  br i1 %{index}.more, label %{index}.body, label %{index}.end
{index}.body:
  {body}
  br label %{index}.again
{index}.again:
  %{index}.next = add i64 %{index}, {step}
  br label %{index}.test
{index}.end:
"""


def least(name: str, a: str, b: str) -> str:
    """The instructions that give `%name` the lesser of two integers."""
    return f"%{name}.is = icmp slt i64 {a}, {b}\n%{name} = select i1 %{name}.is, i64 {a}, i64 {b}\n"


def new_job(sims: str, parts: str) -> str:
    """The instructions that fill in `%job` from `%entry`, `%layout` and `%buffers`."""
    values = ["i64 0"] * 3 + ["i64 1", f"i64 {sims}", f"i64 {parts}"]
    values += ["ptr %entry", "ptr %layout", "ptr %buffers"]
    return "".join(
        address(f"new.{name}", "Job", "job", name) + f"store {value}, ptr %new.{name}\n"
        for name, value in zip(_MEMBERS["Job"], values, strict=True)
    )


def _field(index: str) -> str:
    """Load the `%buffer` with this index, its first `%slot` and its `%size`."""
    return f"""%pair = shl i64 {index}, 1
  %places = getelementptr i64, ptr %layout, i64 %pair
  {item("slot", "i64", "places", HEADER)} {item("size", "i64", "places", HEADER + 1)}
  {item("buffer", "ptr", "buffers", index)}"""


def _splat(name: str, value: str) -> str:
    return f"""%{name}.0 = insertelement $V undef, double {value}, i32 0
  %{name} = shufflevector $V %{name}.0, $V undef, <$W x i32> zeroinitializer
"""


def _allocate(name: str, slots: str, lanes: int) -> str:
    """Memory for so many slots and for aligning them, and `%name.none` if there is none."""
    return f"""%{name}.slots = add i64 {slots}, 1
  %{name}.bytes = mul i64 %{name}.slots, {8 * lanes}
  %{name} = call ptr @malloc(i64 %{name}.bytes)
  %{name}.none = icmp eq ptr %{name}, null
"""


def _aligned(name: str, memory: str, lanes: int) -> str:
    return f"""%{name}.number = ptrtoint ptr {memory} to i64
  %{name}.negated = sub i64 0, %{name}.number
  %{name}.padding = and i64 %{name}.negated, {8 * lanes - 1}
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


def _transfers(lanes: int, real: str, smallest: str) -> str:
    """Functions that move one chunk of simulations in and out. Spare lanes repeat the last one."""
    each, narrow = range(lanes), real == "float"
    sims = "".join(
        f"%want{i} = add i64 %first, {i}\n" + least(f"sim{i}", f"%want{i}", "%last") for i in each
    )
    rows = "".join(
        f"%skip{i} = mul i64 %sim{i}, %size\n"
        f"%row{i} = getelementptr {real}, ptr %buffer, i64 %skip{i}\n"
        for i in each
    )
    start = f"""{members("layout", "layout", inputs="i64", outputs="i64")} {sims}
  %all = add i64 %inputs, %outputs
  {_splat("smallest", smallest)}"""
    place = "%k = add i64 %slot, %j\n%place = getelementptr $V, ptr %workspace, i64 %k\n"
    small = "%abs = call $V @llvm.fabs.v${W}f64($V %x)\n%small = fcmp olt $V %abs, %smallest\n"
    thin = f"<$W x {real}>"
    read = "".join(
        item(f"one{i}", real, f"row{i}", "%j")
        + f"%some{i} = insertelement {thin} {f'%some{i - 1}' if i else 'undef'}, "
        f"{real} %one{i}, i32 {i}\n"
        for i in each
    )
    read += f"""%x = {"fpext" if narrow else "bitcast"} {thin} %some{lanes - 1} to $V
  {small} {place} %y = select <$W x i1> %small, $V zeroinitializer, $V %x
  store $V %y, ptr %place"""
    write = f"""{place} %x = load $V, ptr %place
  {small} %huge = fcmp ugt $V %abs, %largest
  %spoilt = and <$W x i1> %huge, %diverged
  %drop = or <$W x i1> %small, %spoilt
  %y = select <$W x i1> %drop, $V zeroinitializer, $V %x
  %z = {"fptrunc" if narrow else "bitcast"} $V %y to {thin}
""" + "".join(
        f"%one{i} = extractelement {thin} %z, i32 {i}\n"
        f"%to{i} = getelementptr {real}, ptr %row{i}, i64 %j\nstore {real} %one{i}, ptr %to{i}\n"
        for i in each
    )
    restore = f"""{_field("%f")} %old.index = add i64 %f, %outputs
  {item("old", "ptr", "buffers", "%old.index")} %skip = mul i64 %sim, %size
  %stop = add i64 %skip, %size
""" + loop(
        "j",
        "%skip",
        "%stop",
        item("x", real, "old", "%j")
        + f"""
  %to = getelementptr {real}, ptr %buffer, i64 %j
  store {real} %x, ptr %to""",
    )
    contain = f"""{item("was", real, "flags.before", "%sim")} {item("is", real, "flags", "%sim")}
  %was.set = fcmp une {real} %was, 0.0
  %is.set = fcmp une {real} %is, 0.0
  %stuck = or i1 %was.set, %is.set
  br i1 %stuck, label %restore, label %fine
restore:
  {loop("f", "%inputs", "%all", restore)} store {real} 1.0, ptr %is.at
  br label %fine
fine:"""
    # The places for the results come into this core's cache while the kernel runs.
    fetch = f"""{_field("%f")} %from = mul i64 %first, %size
  %span = mul i64 %size, {lanes}
  %till = add i64 %from, %span
""" + loop(
        "j",
        "%from",
        "%till",
        f"""%line = getelementptr {real}, ptr %buffer, i64 %j
  call void @llvm.prefetch.p0(ptr %line, i32 1, i32 3, i32 1)""",
        16 if narrow else 8,
    )
    arguments = "ptr %workspace, ptr %layout, ptr %buffers, i64 %first, i64 %last, ptr %flag"
    return f"""
define private void @gather.{real}({arguments}) #0 {{
  {start} {loop("f", 0, "%inputs", _field("%f") + rows + loop("j", 0, "%size", read))}
  call void @fetch.{real}(ptr %layout, ptr %buffers, i64 %first, i64 %inputs, i64 %all)
  ret void
}}
define private void @fetch.{real}(ptr %layout, ptr %buffers, i64 %first, i64 %inputs, i64 %all) {{
  {loop("f", "%inputs", "%all", fetch)} ret void
}}
define private void @scatter.{real}({arguments}) #0 {{
  {start} {_splat("largest", "1.0e10")} %flag.x = load $V, ptr %flag
  %diverged = fcmp une $V %flag.x, zeroinitializer
  {loop("f", "%inputs", "%all", _field("%f") + rows + loop("j", 0, "%size", write))}
  call void @contain.{real}(ptr %layout, ptr %buffers, i64 %first, i64 %sim{lanes - 1})
  ret void
}}
define private void @contain.{real}(ptr %layout, ptr %buffers, i64 %first, i64 %last) #0 {{
  {members("layout", "layout", inputs="i64", outputs="i64", contains="i64")}
  %wanted = icmp ne i64 %contains, 0
  br i1 %wanted, label %look, label %leave
look:
  %all = add i64 %inputs, %outputs
  %final = sub i64 %all, 1
  %final.before = add i64 %final, %outputs
  {item("flags", "ptr", "buffers", "%final")}
  {item("flags.before", "ptr", "buffers", "%final.before")}
  %end = add i64 %last, 1
  {loop("sim", "%first", "%end", contain)} br label %leave
leave:
  ret void
}}"""


def _source(lanes: int) -> str:
    arguments = "ptr %workspace, ptr %layout, ptr %buffers, i64 %first, i64 %last, ptr %flag.place"
    chunk = f"""call void %gather({arguments})
  br label %attempt
attempt:
  %tape = load ptr, ptr %tape.at
  %room = load i64, ptr %room.at
  {_aligned("tape.aligned", "%tape", lanes)}
  %wanted = call i64 %code(ptr %workspace, ptr %tape.aligned, i64 %room)
  %ran = icmp eq i64 %wanted, 0
  br i1 %ran, label %deliver, label %grow
grow:
  call void @free(ptr %tape)
  {_allocate("longer", "%wanted", lanes)} store ptr %longer, ptr %tape.at
  %granted = select i1 %longer.none, i64 0, i64 %wanted
  store i64 %granted, ptr %room.at
  br i1 %longer.none, label %give.up, label %attempt
give.up:
  store atomic i64 1, ptr %failed monotonic, align 8
  br label %first.end
deliver:
  call void %scatter({arguments})"""
    default = item("default", "double", "defaults", "%i") + _splat("defaulted", "%default")
    default += "%place = getelementptr $V, ptr %workspace, i64 %i\nstore $V %defaulted, ptr %place"
    text = f"""{TYPES}
declare void @llvm.prefetch.p0(ptr, i32, i32, i32)
declare $V @llvm.fabs.v${{W}}f64($V)
{_transfers(lanes, "float", "0x3810000000000000")}
{_transfers(lanes, "double", "0x0010000000000000")}

define void @work(ptr %job) #0 {{
  %tape.at = alloca ptr
  %room.at = alloca i64
  store ptr null, ptr %tape.at
  store i64 0, ptr %room.at
  {members("Job", "job", sims="i64", parts="i64", entry="ptr", layout="ptr", buffers="ptr")}
  {address("claimed", "Job", "job", "claimed")} {address("done", "Job", "job", "done")}
  {_claim("opening", lanes)} %late = icmp sge i64 %opening, %sims
  br i1 %late, label %leave, label %prepare
prepare:
  {members("Entry", "entry", code="ptr", defaults="ptr", slots="i64", inputs="i64", flag="i64")}
  {members("layout", "layout", frames="i64", wide="i64")}
  %is.wide = icmp ne i64 %wide, 0
  %gather = select i1 %is.wide, ptr @gather.double, ptr @gather.float
  %scatter = select i1 %is.wide, ptr @scatter.double, ptr @scatter.float
  %last = sub i64 %sims, 1
  {address("failed", "Job", "job", "failed")} {_allocate("memory", "%slots", lanes)}
  br i1 %memory.none, label %fail, label %align
fail:
  store atomic i64 1, ptr %failed monotonic, align 8
  br label %take
align:
  {_aligned("aligned", "%memory", lanes)}
  br label %take
take:
  %workspace = phi ptr [null, %fail], [%aligned, %align]
  %flag.place = getelementptr $V, ptr %workspace, i64 %flag
  %filled = select i1 %memory.none, i64 0, i64 %inputs
  {loop("i", 1, "%filled", default)} br label %claim
claim:
  %from = phi i64 [%opening, %i.end], [%following, %first.end]
  %share = phi i64 [%opening.share, %i.end], [%following.share, %first.end]
  %beyond = add i64 %from, %share
  {least("to", "%beyond", "%sims")} %stop = select i1 %memory.none, i64 0, i64 %to
  {
        loop(
            "first",
            "%from",
            "%stop",
            f'''%real = sitofp i64 %frames to double
  {_splat("framed", "%real")} store $V %framed, ptr %workspace
  {chunk}''',
            lanes,
        )
    } %count = sub i64 %to, %from
  %before = atomicrmw add ptr %done, i64 %count release
  {_claim("following", lanes)} %more = icmp slt i64 %following, %sims
  br i1 %more, label %claim, label %finish
finish:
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
attributes #0 = {{ nounwind "min-legal-vector-width"="{64 * lanes}" }}"""
    return string.Template(text).substitute(V=f"<{lanes} x double>", W=lanes)


@functools.cache
def runner(lanes: int) -> tuple[int, Callable[[int, int, int, int, int], int], Code]:
    """The address of `work(job)`, the function `run`, and the code that must outlive them.

    `run(entry, layout, sims, input, output)` takes one buffer each way, and returns 1 if there was
    no memory for the workspace.
    """
    code, pointer = Code(_source(lanes)), ctypes.c_void_p
    signature = ctypes.CFUNCTYPE(ctypes.c_int64, pointer, pointer, ctypes.c_int64, pointer, pointer)
    return code.address("work"), signature(code.address("run")), code
