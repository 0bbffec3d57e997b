"""jumpylite beside EnvPool, Gymnasium and brax on MJX.

    pip install ".[test]" envpool
    python benchmarks/compare.py [PART ...]

The parts are batch, large, simd32, pendulums, single, start, scale and memory; all of them take
half an hour on two cores. Run it on a machine that is doing nothing else.
"""

import argparse
import functools
import os
import statistics

import contenders as c
import fresh_process as fresh
import mujoco
import numpy as np
from timing import cache_no_kernels, header, rate, ratio, row, take_turns

from jumpylite import envs, physics
from jumpylite.physics._compiler import target

LOCOMOTION = ("hopper", "walker2d", "halfcheetah", "ant", "humanoid")
BATCHED = {
    "rollout": c.our_rollout,
    "jitted step": c.jitted_step,
    "vector adapter": c.our_vector_env,
    "C engine": c.c_engine_rollout,
    "EnvPool": c.envpool,
    "Gymnasium vector": c.gymnasium_vector,
    "brax on MJX": c.brax_on_mjx,
}
OURS = list(BATCHED)[:3]


def _side_by_side(args, tasks, size, what="envs"):
    what += ", AVX2" if args.avx2 else ""
    slow = ("Gymnasium vector", "brax on MJX") if size > 256 else ()
    names = [name for name in BATCHED if name not in (*args.without, *slow)]
    header(f"Steps/s, {size:,} {what}", "task", *names)
    results = {}
    for task in args.tasks or tasks:
        runs = {name: BATCHED[name](task, size) for name in names}
        results[task] = take_turns(runs, args.rounds, args.seconds)
        row(task, *map(rate, results[task].values()))
    pairs = [(name, "EnvPool") for name in OURS]
    pairs += [("rollout", "C engine")]
    pairs = [pair for pair in pairs if set(pair) <= set(names)]
    header(f"Ratios, {size:,} {what}", "task", *(f"{a} / {b}" for a, b in pairs))
    table = [[ratio(rates[a], rates[b]) for a, b in pairs] for rates in results.values()]
    table.append([statistics.geometric_mean(column) for column in zip(*table, strict=True)])
    for task, ratios in zip([*results, "geometric mean"], table, strict=True):
        row(task, *(f"{x:.1f}" for x in ratios))
    return results


def batch(args):
    results = _side_by_side(args, LOCOMOTION, 256)
    if args.chart:
        _chart(results, args.chart)


def large(args):
    _side_by_side(args, LOCOMOTION, 1024)


def simd32(args):
    ours = {
        f"{name}, `{backend}`": functools.partial(way, backend=backend)
        for backend in ("simd32", "simd")
        for name, way in (("scan", c.scan), ("rollout", c.our_rollout))
    }
    header(f"Times EnvPool, 1,024 envs{', AVX2' * args.avx2}", "task", *ours)
    table = []
    for task in args.tasks or LOCOMOTION:
        runs = {name: make(task, 1024) for name, make in (ours | {"EnvPool": c.envpool}).items()}
        *rates, theirs = take_turns(runs, args.rounds, args.seconds).values()
        table.append([ratio(x, theirs) for x in rates])
        row(task, *(f"{x:.1f}" for x in table[-1]))
    row(
        "geometric mean", *(f"{statistics.geometric_mean(x):.1f}" for x in zip(*table, strict=True))
    )


def pendulums(args):
    _side_by_side(args, ("inverted_pendulum", "inverted_double_pendulum"), 1024, "pendulums")


def single(args):
    header("Steps/s, one env", "task", "NumPy mode", "Gymnasium", "cost of our step")
    for task in args.tasks or ("inverted_pendulum", *LOCOMOTION):
        runs = {"ours": c.numpy_mode(task), "theirs": c.gymnasium_single(task)}
        ours, theirs = take_turns(runs, args.rounds, args.seconds).values()
        row(task, rate(ours), rate(theirs), f"{ratio(theirs, ours):.2f}x")


def start(args):
    def median(function, *arguments):
        return np.median([fresh.measure(function, *arguments) for _ in range(3)], axis=0)

    parts = ("of which tracing", "compiling", "kernels")
    header("Seconds to the first step", "task", "NumPy mode", "jit, 256 envs", *parts)
    for task in args.tasks or envs.names():
        total, tracing, compiling, kernels = median(fresh.jitted_start, task)
        seconds = fresh.measure(fresh.numpy_start, task), total, tracing, compiling
        row(task, *(f"{x:.2f}" for x in seconds), int(kernels))
    row("jit of x + 1", "", f"{median(fresh.one_kernel):.2f}", "", "", 1)
    if "brax on MJX" not in args.without:
        total, *parts = fresh.measure(fresh.brax_start, "hopper")
        row("hopper, brax on MJX", "", *(f"{x:.0f}" for x in (total, *parts)))


def scale(args):
    def on_threads(count, run):
        return lambda: physics.set_num_threads(count) or run()

    header("Scaling of rollout", "task", "4,096 envs / 256", f"{c.THREADS} threads / 1")
    for task in args.tasks or ("halfcheetah", "ant"):
        small, large = c.our_rollout(task, 256), c.our_rollout(task, 4096)
        runs = {"large": (None, large), "small": (None, small), "one": (1, small)}
        runs = {name: on_threads(*setting) for name, setting in runs.items()}
        large, small, one = take_turns(runs, args.rounds, args.seconds).values()
        row(task, f"{ratio(large, small):.2f}", f"{ratio(small, one):.2f}")
    physics.set_num_threads(None)


def memory(args):
    header("MiB, humanoid", "envs", "resident", "one state")
    for size in (256, 1024, 4096):
        row(size, *(f"{x:.0f}" for x in fresh.measure(fresh.memory_of_a_batch, "humanoid", size)))
    header("MiB resident, hopper", "after", "25%", "50%", "75%", "100%")
    row("100,000 steps", *(f"{x:.0f}" for x in fresh.measure(fresh.memory_over_steps)))
    row("200 envs", *(f"{x:.0f}" for x in fresh.measure(fresh.memory_over_envs)))


def _chart(results, path):
    import matplotlib.pyplot as plt

    figure, axes = plt.subplots(1, len(results), figsize=(11, 2.6), sharey=True, squeeze=False)
    for axis, (task, rates) in zip(axes[0], results.items(), strict=True):
        labels = [f"jumpylite {name}" if name in OURS else name for name in rates]
        low, median, high = np.percentile(list(rates.values()), [25, 50, 75], axis=1) / 1000
        colors = ["tab:orange" if name in OURS else "darkgray" for name in rates]
        axis.barh(labels, median, xerr=[median - low, high - median], color=colors)
        axis.set(title=task, xlabel="thousand steps/s")
    axes[0, 0].invert_yaxis()
    figure.savefig(path, bbox_inches="tight", dpi=110)


def main():
    parts = {
        part.__name__: part
        for part in (batch, large, simd32, pendulums, single, start, scale, memory)
    }
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    parser.add_argument("--tasks", nargs="+", metavar="TASK")
    parser.add_argument("--without", nargs="+", default=[], choices=BATCHED)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--seconds", type=float, default=0.6, help="the least for one turn")
    parser.add_argument("--chart", metavar="PNG", help="where to draw the batch part")
    parser.add_argument("--avx2", action="store_true", help="leave the processor's AVX-512 unused")
    args = parser.parse_args()
    cache_no_kernels()
    if args.avx2:
        os.environ["XLA_FLAGS"] = "--xla_cpu_max_isa=AVX2"
        name, features = target.host()
        wide = ("+avx512", "+evex")
        features = tuple(f"-{x[1:]}" if x.startswith(wide) else x for x in features)
        target.host = lambda: target.Processor(name, features)
    if unknown := set(args.parts) - parts.keys():
        parser.error(f"There is no part {unknown.pop()!r}. The parts are {', '.join(parts)}.")
    # Gymnasium's cheetah draws a deprecation warning from MuJoCo for each env.
    log = mujoco.MjLogConfig.get()
    log.logto_console = log.logto_file = False
    log.set()
    for name in args.parts or parts:
        parts[name](args)


if __name__ == "__main__":
    main()
