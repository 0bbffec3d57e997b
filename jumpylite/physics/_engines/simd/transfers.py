"""Native code that moves simulations between their rows in buffers and the lanes of a workspace.

A row has one simulation's numbers side by side, and a slot has one number of each simulation. So a
move is a transposition, which is done in registers, up to 16 bytes of each row at a time.

Numbers too small to be normal are read and written as zero. XLA's threads treat them so and other
threads do not, which would otherwise make the bits depend on the mode.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from jumpylite.physics._compiler.target import DOUBLE, FLOAT, Real, Target
from jumpylite.physics._engines.simd.native import HEADER, item, least, loop, members, splat, when

# The simulations from `first` on fill the lanes. Those beyond `last` repeat it.
ARGUMENTS = "ptr %workspace, ptr %layout, ptr %buffers, i64 %first, i64 %last"


class _Buffers(NamedTuple):
    """A type that buffers may hold: how to convert it, and the widths of its blocks."""

    name: str
    smallest: str
    inward: str
    outward: str
    widths: tuple[int, ...]

    @classmethod
    def of(cls, real: Real, number: Real) -> _Buffers:
        """Buffers of `real`, for lanes that hold a `number`."""
        smallest = max(float(np.finfo(x.dtype).tiny) for x in (real, number))
        widths = tuple(width for width in (4, 2, 1) if width * real.size <= 16)
        casts = real.cast(number), number.cast(real)
        return cls(real.name, number.literal(smallest), *casts, widths)


def source(target: Target) -> str:
    """The functions `@clean`, and `@gather` and `@scatter` for floats and for doubles."""
    lanes, kinds = target.lanes, [_Buffers.of(real, target.number) for real in (FLOAT, DOUBLE)]
    return f"""declare $V @llvm.fabs.$S($V)
{_clean()}{"".join(_moves(lanes, real) for real in kinds)}"""


def _moves(lanes: int, real: _Buffers) -> str:
    """A simulation that is to keep its fields gets its flag, and writes the rest to `%spare`."""
    kind, sims, stuck = real.name, "", ""
    for i in range(lanes):
        sims += f"%want{i} = add i64 %first, {i}\n" + least(f"sim{i}", f"%want{i}", "%last")
        stuck += f"""{item(f"was{i}", kind, "flags", f"%sim{i}")}
  {item(f"is{i}", "$R", "diverged", i)}
  %was{i}.set = fcmp une {kind} %was{i}, 0.0
  %is{i}.set = fcmp une $R %is{i}, 0.0
  %either{i} = or i1 %was{i}.set, %is{i}.set
  {when(f"stuck{i}", f"and i1 %either{i}, %keeps", f"store {kind} 1.0, ptr %was{i}.at")}
  %any{i} = or i1 %stuck{i}, {f"%any{i - 1}" if i else "false"}
"""
    start = members("layout", "layout", inputs="i64", outputs="i64", contains="i64")
    start += sims + splat("smallest", real.smallest)
    return f"""
define private void @gather.{kind}({ARGUMENTS}, i64 %previous) #0 {{
  {start} {loop("f", 0, "%inputs", _in_blocks(lanes, real, _read))} ret void
}}

define private void @scatter.{kind}({ARGUMENTS}, ptr %diverged, ptr %spare) #0 {{
  {start} %keeps = icmp ne i64 %contains, 0
  %all = add i64 %inputs, %outputs
  %final = sub i64 %all, 1
  {item("flags", "ptr", "buffers", "%final")} {stuck}
  {loop("f", "%inputs", "%all", _in_blocks(lanes, real, _write))} ret void
}}"""


def _clean() -> str:
    """In each lane that has diverged, make zeros of the NaN or huge results, or spoil them all."""
    slot = f"""{item("x", "$V", "workspace", "%k")} %abs = call $V @llvm.fabs.$S($V %x)
  %huge = fcmp ugt $V %abs, %largest
  %spoilt = and <$W x i1> %huge, %diverged
  %y = select <$W x i1> %spoilt, $V zeroinitializer, $V %x
  %dof = sub i64 %k, %warm
  %is.warm = icmp ult i64 %dof, %nv
  %instead = select i1 %is.warm, $V zeroinitializer, $V %nan
  %lost = select <$W x i1> %diverged, $V %instead, $V %x
  %z = select i1 %is.spoiling, $V %lost, $V %y
  store $V %z, ptr %x.at"""
    return f"""
define private void @clean(ptr %workspace, ptr %layout, i64 %inputs, i64 %flag) #0 {{
  {item("flags", "$V", "workspace", "%flag")} %diverged = fcmp une $V %flags, zeroinitializer
  %bits = bitcast <$W x i1> %diverged to i$W
  %any = icmp ne i$W %bits, 0
  %stop = select i1 %any, i64 %flag, i64 0
  {members("layout", "layout", spoils="i64", warm="i64", nv="i64")}
  %is.spoiling = icmp ne i64 %spoils, 0
  {splat("nan", "0x7FF8000000000000")}
  {splat("largest", "1.0e10")} {loop("k", "%inputs", "%stop", slot)} ret void
}}"""


def _in_blocks(lanes: int, real: _Buffers, move: Callable[[int, _Buffers, int], str]) -> str:
    """Move the field `%f` in the widest blocks that fit. The last may overlap the one before.

    A block of width 4 has the slots `%w4.slot0` on, and the rows `%w4.row0` on.
    """
    text = f"""%triple = mul i64 %f, 3
  %places = getelementptr i64, ptr %layout, i64 %triple
  {item("slot", "i64", "places", HEADER)} {item("size", "i64", "places", HEADER + 1)}
  {item("buffer", "ptr", "buffers", "%f")} %slots = getelementptr $V, ptr %workspace, i64 %slot
"""
    text, index = (text + _shared(lanes), "%own") if move is _read else (text, "%sim")
    for i in range(lanes):
        text += f"%skip{i} = mul i64 {index}{i}, %size\n"
        text += f"%row{i} = getelementptr {real.name}, ptr %buffer, i64 %skip{i}\n"
    text, rows = (text + _diverted(lanes), "%to") if move is _write else (text, "%row")
    for width in (x for x in real.widths if x <= lanes):
        w = f"w{width}"
        places = least(f"{w}.at", f"%{w}", f"%{w}.final")
        places += f"%{w}.slots = getelementptr $V, ptr %slots, i64 %{w}.at\n"
        for i in range(lanes):
            places += f"%{w}.row{i} = getelementptr {real.name}, ptr {rows}{i}, i64 %{w}.at\n"
        for k in range(width):
            places += f"%{w}.slot{k} = getelementptr $V, ptr %{w}.slots, i64 {k}\n"
        text += f"""%{w}.final = sub i64 %size, {width}
  %{w}.fits = icmp sge i64 %{w}.final, 0
  br i1 %{w}.fits, label %{w}.move, label %{w}.narrower
{w}.move:
  {loop(w, 0, "%size", places + move(lanes, real, width), width)} br label %moved
{w}.narrower:
"""
    return text + "br label %moved\nmoved:\n"


def _shared(lanes: int) -> str:
    """Give `%own0` and so on the numbers of the rows, or end the move if the lanes have them.

    `%previous` is the first simulation that the workspace had before, or -1.
    """
    rows = "".join(f"%share{i} = udiv i64 %sim{i}, %sharers\n" for i in range(lanes))
    text = f"""{item("sharers", "i64", "places", HEADER + 2)} %is.shared = icmp ne i64 %sharers, 1
  br i1 %is.shared, label %shared, label %rows
shared:
  %had = udiv i64 %previous, %sharers
  %needs = udiv i64 %sim{lanes - 1}, %sharers
  %has = icmp eq i64 %had, %needs
  br i1 %has, label %moved, label %divide
divide:
  {rows} br label %rows
rows:
"""
    return text + "".join(
        f"%own{i} = phi i64 [%sim{i}, %f.body], [%share{i}, %divide]\n" for i in range(lanes)
    )


def _diverted(lanes: int) -> str:
    """Point `%to0` and so on to the rows, or to `%spare` if stuck. A branch saves the selects."""
    choices = phis = ""
    for i in range(lanes):
        choices += f"%choice{i} = select i1 %stuck{i}, ptr %spare, ptr %row{i}\n"
        phis += f"%to{i} = phi ptr [%row{i}, %f.body], [%choice{i}, %some.body]\n"
    return when("some", f"icmp ne i1 %any{lanes - 1}, false", choices) + phis


def _read(lanes: int, real: _Buffers, width: int) -> str:
    w, row, vector = f"w{width}", f"<{width} x {real.name}>", f"<{lanes} x {real.name}>"
    text, joined = "", ["undef"] * width  # Vector k gets the rows k, k + width, and so on.
    for i in range(lanes):
        part, wide, so_far = f"%{w}.part{i}", f"%{w}.wide{i}", joined[i % width]
        text += f"{part} = load {row}, ptr %{w}.row{i}, align 4\n"
        text += _shuffle(wide, row, part, part, (j % width for j in range(lanes)))
        picks = (j + lanes * (j // width == i // width) for j in range(lanes))
        joined[i % width] = f"%{w}.joined{i}"
        text += _shuffle(joined[i % width], vector, so_far, wide, picks)
    shuffles, columns = _transposed(joined, vector, lanes)
    text += shuffles
    for k, column in enumerate(columns):
        text += f"%{w}.x{k}.raw = {real.inward} {vector} {column} to $V\n"
        text += _flushed(f"%{w}.x{k}") + f"store $V %{w}.x{k}, ptr %{w}.slot{k}\n"
    return text


def _write(lanes: int, real: _Buffers, width: int) -> str:
    w, row, vector = f"w{width}", f"<{width} x {real.name}>", f"<{lanes} x {real.name}>"
    text, columns = "", [f"%{w}.column{k}" for k in range(width)]
    for k, column in enumerate(columns):
        text += f"%{w}.x{k}.raw = load $V, ptr %{w}.slot{k}\n" + _flushed(f"%{w}.x{k}")
        text += f"{column} = {real.outward} $V %{w}.x{k} to {vector}\n"
    shuffles, joined = _transposed(columns, vector, lanes)
    text += shuffles
    for i in range(lanes):
        rows, start = joined[i % width], i - i % width
        text += _shuffle(f"%{w}.part{i}", vector, rows, rows, range(start, start + width))
        text += f"store {row} %{w}.part{i}, ptr %{w}.row{i}, align 4\n"
    return text


def _transposed(vectors: list[str], kind: str, lanes: int) -> tuple[str, list[str]]:
    """The instructions that transpose each square of numbers in `vectors`, and their results.

    A number stays within its square, because shuffles across a wide register are slow.
    """
    text, width, half = "", len(vectors), len(vectors) // 2
    for _ in range(width.bit_length() - 1):
        for k, name in enumerate(vectors):
            starts = range(k % 2 * half, lanes, width)
            picks = (x + i + side for x in starts for i in range(half) for side in (0, lanes))
            text += _shuffle(f"{name}.t", kind, vectors[k // 2], vectors[k // 2 + half], picks)
        vectors = [f"{name}.t" for name in vectors]
    return text, vectors


def _shuffle(name: str, kind: str, a: str, b: str, picks: Iterable[int]) -> str:
    listed = [f"i32 {i}" for i in picks]
    mask = f"<{len(listed)} x i32> <{', '.join(listed)}>"
    return f"{name} = shufflevector {kind} {a}, {kind} {b}, {mask}\n"


def _flushed(name: str) -> str:
    """The instructions that make `name` from `name.raw`."""
    return f"""{name}.abs = call $V @llvm.fabs.$S($V {name}.raw)
  {name}.small = fcmp olt $V {name}.abs, %smallest
  {name} = select <$W x i1> {name}.small, $V zeroinitializer, $V {name}.raw
"""
