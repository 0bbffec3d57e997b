"""Contenders taking turns, so that a noisy machine slows them all alike."""

import os
import time

import numpy as np


def cache_no_kernels():
    """Make this process, and those that it starts, compile each kernel as on a first run."""
    os.environ["JUMPYLITE_CACHE"] = "off"


def take_turns(runs, rounds, seconds):
    """Each contender's steps per second in each round, after one round to warm up."""
    rates = {name: [] for name in runs}
    for run in runs.values():
        run()  # Compiles.
    for _ in range(rounds + 1):
        for name, run in runs.items():
            steps, start = 0, time.perf_counter()
            while (elapsed := time.perf_counter() - start) < seconds:
                steps += run()
            rates[name].append(steps / elapsed)
    return {name: np.array(values[1:]) for name, values in rates.items()}


def rate(values):
    """The median to three digits, and half the interquartile range as a share of it."""
    low, median, high = np.percentile(values, [25, 50, 75])
    return f"{float(f'{median:.3g}'):,.0f} ±{(high - low) / 2 / median:.0%}"


def ratio(ours, theirs):
    """The median of the ratios within each round."""
    return float(np.median(ours / theirs))


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def header(title, *columns):
    print(f"\n{title}\n")
    row(*columns)
    row(*["---"] * len(columns))
