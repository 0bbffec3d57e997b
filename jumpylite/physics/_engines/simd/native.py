"""The structs that the native code of this engine shares, and pieces of LLVM's language.

A *layout* is an array of 64-bit integers that describes one kind of call:

    key, frames, wide, least, inputs, outputs, contains, spoils, warm, nv,
    (first slot, size, sharers) for each buffer

`key` names the kernel. `frames` is the number of timesteps, or -1 for an `init`. The buffers hold
doubles if `wide` is set, and otherwise floats. A thread is not worth waking for fewer than `least`
simulations. There are so many `inputs` and `outputs`, of which the last is the flag of divergence.
If `contains` is set, the outputs already hold the fields from before the step, and a simulation
that diverges keeps those. If `spoils` is set, it gets NaN, but zeros in the `nv` slots of its warm
start, from `warm` on. Each row of an input serves so many `sharers`, who follow each other.

In the text, `$R` stands for the target's number type, `$W` for its lanes, `$V` for its vector and
`$S` for the suffix of an intrinsic on that.
"""

from __future__ import annotations

import ctypes


class Entry(ctypes.Structure):
    """A kernel as native code sees it. `users` counts the calls that XLA has under way.

    XLA starts no call of one that is `closed`.
    """

    _fields_ = (
        *((name, ctypes.c_void_p) for name in ("next", "code", "work", "defaults", "routines")),
        *((name, ctypes.c_int64) for name in ("key", "users", "closed", "slots", "inputs", "flag")),
    )


# Threads claim simulations from `claimed`, one of so many `parts` of what is left, and count them
# off in `done`. One that comes too late to claim any reads nothing but the job.
TYPES = """
%Entry = type {ptr, ptr, ptr, ptr, ptr, i64, i64, i64, i64, i64, i64}
%Job = type {i64, i64, i64, i64, i64, i64, ptr, ptr, ptr}
declare ptr @malloc(i64)
declare void @free(ptr)
"""
_MEMBERS = {
    "Entry": [field[0] for field in Entry._fields_],
    "Job": ["claimed", "done", "failed", "holders", "sims", "parts", "entry", "layout", "buffers"],
    "layout": "key frames wide least inputs outputs contains spoils warm nv".split(),  # noqa: SIM905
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


def when(name: str, test: str, body: str) -> str:
    """`if name := test: body`. The body may return."""
    return f"""%{name} = {test}
  br i1 %{name}, label %{name}.body, label %{name}.end
{name}.body:
  {body}
  br label %{name}.end
{name}.end:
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


def splat(name: str, value: str) -> str:
    """The instructions that give `%name` this number in every lane."""
    return f"""%{name}.0 = insertelement $V undef, $R {value}, i32 0
  %{name} = shufflevector $V %{name}.0, $V undef, <$W x i32> zeroinitializer
"""
