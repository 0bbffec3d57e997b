"""Running a kernel on 64-bit NumPy arrays in place, for many steps, without Python in the loop."""

from __future__ import annotations

import ctypes
import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping

import numpy as np

from jumpylite.physics._compiler.machine import lasting
from jumpylite.physics._engines.simd.kernel import Kernel, _address
from jumpylite.physics._engines.simd.native import TYPES, item, least, loop, members, new_job, when
from jumpylite.physics._engines.simd.reports import reports
from jumpylite.physics._engines.threads import num_threads, workers
from jumpylite.physics._model.plan import Plan

# A field's name, and its value at each step: `(sims, steps, size)`, with no gaps in the last axis.
Series = Iterable[tuple[str, np.ndarray]]

# A task is an array of integers: these, and then so many moves, of which the first few come before
# each step. A move copies `size` numbers of each simulation, and its strides are in bytes.
_TASK = ("taken", "failed", "sims", "share", "steps", "early", "moves")
_MOVE = ("source", "source.sim", "source.step", "sink", "sink.sim", "sink.step", "size")
# A thread takes whole vectors, and few enough that their numbers stay in its cache.
_LANES, _MOST_SHARE = 8, 64
_FLOAT64 = np.dtype(np.float64)


def _moves(m: str, start: str, stop: str) -> str:
    """The instructions that make these moves at step `%t`, for the simulations `%from` to `%to`."""
    text = f"%{m}.skip = mul i64 %{m}, {len(_MOVE)}\n"
    text += f"%{m}.move = getelementptr i64, ptr %task, i64 %{m}.skip\n"
    text += "".join(
        item(f"{m}.{x}", "i64", f"{m}.move", i) for i, x in enumerate(_MOVE, len(_TASK))
    )
    rows = ""
    for end in f"%{m}.source", f"%{m}.sink":
        rows += f"""{end}.down = mul i64 {end}.sim, %{m}.i
  {end}.along = mul i64 {end}.step, %t
  {end}.offset = add i64 {end}.down, {end}.along
  {end}.number = add i64 {end}, {end}.offset
  {end}.row = inttoptr i64 {end}.number to ptr
"""
    copy = item(f"{m}.x", "double", f"{m}.source.row", f"%{m}.k")
    copy += f"%{m}.place = getelementptr double, ptr %{m}.sink.row, i64 %{m}.k\n"
    copy += f"store double %{m}.x, ptr %{m}.place"
    rows += loop(f"{m}.k", 0, f"%{m}.size", copy)
    return loop(m, start, stop, text + loop(f"{m}.i", "%from", "%to", rows))


@functools.cache
def _driver() -> Callable[[int, int, int, int], None]:
    """`drive(entry, layout, buffers, task)`, which any number of threads may call on one task."""
    # A job in which the simulations before `%from` are claimed already runs only the rest.
    step = f"""{_moves("control", "0", "%early")} {new_job("%to", "1")}
  store i64 %from, ptr %new.claimed
  call void %work(ptr %job)
  %lacked = load i64, ptr %new.failed
  {when("lacks", "icmp ne i64 %lacked, 0", "store atomic i64 1, ptr %failed.at monotonic, align 8")}
  {_moves("record", "%early", "%moves")}"""
    text = f"""{TYPES}
define void @drive(ptr %entry, ptr %layout, ptr %buffers, ptr %task) nounwind {{
  %job = alloca %Job
  {members("Entry", "entry", work="ptr")}
  {"".join(item(name, "i64", "task", i) for i, name in enumerate(_TASK))} br label %claim
claim:
  %from = atomicrmw add ptr %taken.at, i64 %share monotonic
  {when("finished", "icmp sge i64 %from, %sims", "ret void")} %beyond = add i64 %from, %share
  {least("to", "%beyond", "%sims")} {loop("t", 0, "%steps", step)} br label %claim
}}"""
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 4)(lasting(text).address("drive"))


class Stepper:
    """A kernel, for a caller that keeps each field in an array with a row for each simulation."""

    def __init__(self, kernel: Kernel, plan: Plan) -> None:
        self.kernel, self.plan, self._muted = kernel, plan, reports(plan._model)
        self._layouts: dict[tuple, tuple[list[str], np.ndarray, int]] = {}

    def _layout(self, names: tuple[str, ...], frames: int) -> tuple[list[str], np.ndarray, int]:
        """The fields that are the buffers, their layout, and the steps that are worth a thread."""
        kernel, plan = self.kernel, dataclasses.replace(self.plan, n_frames=frames)
        read = [name for name in names if kernel.inputs.get(name)]
        written = [name for name in names if kernel.outputs.get(name) and name != "diverged"]
        written.append("diverged")
        slots = [kernel.inputs[x] for x in read], [kernel.outputs[x] for x in written]
        return read + written, kernel.layout(plan, _FLOAT64, *slots, True), 8 * kernel._least(plan)

    def run(
        self,
        held: Mapping[str, np.ndarray],
        threads: int,
        frames: int = 1,
        steps: int = 1,
        controls: Series = (),
        records: Series = (),
    ) -> None:
        """Take `steps` steps of `frames` timesteps each. With no frames, a step is `mj_forward`.

        `held` has contiguous `(sims, size)` arrays. The kernel reads and writes those that it
        knows, and an input that is left out has its default. A simulation that sets its flag in
        `held['diverged']` stands still from then on. Nothing is logged.
        """
        if (kind := (tuple(held), frames)) not in self._layouts:
            self._layouts[kind] = self._layout(*kind)
        names, layout, worth_a_thread = self._layouts[kind]
        at = {name: _address(x) for name, x in held.items()}

        def ends(name: str, series: np.ndarray) -> tuple[tuple[int, ...], tuple[int, ...]]:
            return (at[name], held[name].strides[0], 0), (series.ctypes.data, *series.strides[:2])

        moves = [(*ends(name, x)[::-1], x.shape[2:]) for name, x in controls]
        early = len(moves)
        moves += [(*ends(name, x), x.shape[2:]) for name, x in records]
        sims = len(held["diverged"])
        threads = min(threads, sims * steps // worth_a_thread, -(-sims // _LANES))
        threads = min(threads, num_threads()) if threads > 1 else 1
        share = min(_MOST_SHARE, _LANES * -(-sims // (_LANES * (8 * threads - 7))))
        numbers = [0, 0, sims, share, steps, early, len(moves)]
        numbers += [x for move in moves for part in move for x in part]
        task = np.array(numbers + [at[name] for name in names], np.int64)
        first = _address(task)
        arguments = ctypes.addressof(self.kernel.entry), _address(layout), first + 8 * len(numbers)

        # If the caller is interrupted, a thread that is still at work keeps its memory alive.
        def drive(_: object = (self, held, task, controls, records)) -> None:
            with self._muted:
                _driver()(*arguments, first)

        helpers = [workers().submit(drive) for _ in range(threads - 1)]
        drive()
        for helper in helpers:
            if not helper.cancel():
                helper.result()
        if task[_TASK.index("failed")]:
            raise MemoryError("There is no memory for the simulation's workspace.")
