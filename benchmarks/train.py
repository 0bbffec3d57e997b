"""What `jumpylite train` learns in a minute, and how long two peers need for the same return.

    python benchmarks/train.py [--tasks ant hopper] [--learners jumpylite brax sb3] [--seeds 0 1]
    python benchmarks/train.py --learners | python benchmarks/publish.py

Each run has a process of its own, and its time includes compiling. A score is the greedy policy's
mean return in Gymnasium's own v5 env. Each finished run is appended to `--results`, and is not run
again, so the benchmark can be done in pieces. The tables show all runs of the given lengths in that
file. A peer has one seed, and runs until it has the median of our seeds, so run ours first.
`train_peers.py` has their settings. They need `pip install brax envpool stable-baselines3`.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import gymnasium
import numpy as np
from contenders import GYMNASIUM_IDS
from timing import cache_no_kernels, header, row

import jumpylite as jp
from jumpylite import rollouts

TASKS = ["hopper", "walker2d", "halfcheetah", "ant", "humanoid"]
PEERS = {"brax": "brax's PPO on our envs", "sb3": "Stable-Baselines3 on EnvPool"}


def score(task, act, episodes):
    """The mean return of the first episode of each of `episodes` of Gymnasium's envs."""
    env = gymnasium.make_vec(GYMNASIUM_IDS[task], episodes, "sync")
    obs, _ = env.reset(seed=0)
    totals, running = np.zeros(episodes), np.ones(episodes, bool)
    while running.any():
        obs, reward, terminated, truncated, _ = env.step(np.asarray(act(obs.astype(np.float32))))
        totals += reward * running
        running &= ~(terminated | truncated)
    return float(totals.mean())


def acting(policy):
    return lambda obs: policy(obs, jp.random.PRNGKey(0))[0]


def ours(task, seed, seconds, episodes):
    with tempfile.TemporaryDirectory() as out:
        flags = ["--seconds", str(seconds), "--seed", str(seed), "--out", out]
        began = time.perf_counter()
        command = [sys.executable, "-m", "jumpylite.cli", "train", task, *flags]
        subprocess.run(command, stdout=sys.stderr, check=True)
        whole = time.perf_counter() - began
        curve = np.genfromtxt(Path(out, "curve.csv"), delimiter=",", names=True, ndmin=1)
        policy = rollouts.load(out)
    found = {"return": score(task, acting(policy), episodes), "steps": int(curve["steps"][-1])}
    return found | {"first update": curve["seconds"][0], "whole command": whole}


def peer(name, task, goal, seconds, episodes):
    script = Path(__file__).with_name("train_peers.py")
    command = [sys.executable, script, name, task, *map(str, (goal, seconds, episodes))]
    output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    return json.loads(output.splitlines()[-1])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    learners = ["jumpylite", *PEERS]
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=TASKS)
    parser.add_argument("--learners", nargs="*", choices=learners, default=learners)
    parser.add_argument("--seeds", nargs="+", type=int, default=range(5))
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--peer-seconds", type=float, default=600)
    parser.add_argument("--episodes", type=int, default=20)
    parser.add_argument("--results", type=Path, default=Path("build/train.jsonl"))
    args = parser.parse_args()
    cache_no_kernels()
    args.results.parent.mkdir(parents=True, exist_ok=True)
    args.results.touch()

    def about(learner, task):
        limit = args.peer_seconds if learner in PEERS else args.seconds
        return {"learner": learner, "task": task, "limit": limit}

    def runs(learner, task):
        """The finished ones, by seed."""
        found = map(json.loads, args.results.read_text().splitlines())
        return {run["seed"]: run for run in found if about(learner, task).items() <= run.items()}

    def median(task, name="return"):
        return float(np.median([run[name] for run in runs("jumpylite", task).values()]))

    def outcome(learner, task):
        """Against our median as it stands. Nothing for a peer that stopped at a lower one."""
        if not (run := runs(learner, task).get(0)):
            return ""
        for point in run["curve"]:
            if point["return"] >= median(task):
                return f"{point['seconds']:.0f} s"
        if run["return"] >= run["goal"]:
            return ""
        return f"not reached: {run['return']:,.0f} after {run['seconds']:.0f} s"

    def record(learner, task, seed, run):
        with args.results.open("a") as file:
            print(json.dumps(about(learner, task) | {"seed": seed} | run), file=file)

    for learner in sorted(args.learners, key=learners.index):
        for task in args.tasks:
            if learner not in PEERS:
                for seed in sorted(set(args.seeds) - runs(learner, task).keys()):
                    record(learner, task, seed, ours(task, seed, args.seconds, args.episodes))
            elif not runs("jumpylite", task):
                sys.exit(f"{learner} needs a return to reach. Run jumpylite on {task} first.")
            elif not outcome(learner, task):
                run = peer(learner, task, median(task), args.peer_seconds, args.episodes)
                record(learner, task, 0, run)

    tasks = [task for task in TASKS if runs("jumpylite", task)]
    columns = "task", "median return", "each seed", "steps", "longest command"
    header(f"Training for {args.seconds:g} seconds", *columns)
    for task in tasks:
        found = [run for _, run in sorted(runs("jumpylite", task).items())]
        each = "; ".join(f"{run['return']:,.0f}" for run in found)
        longest = max(run["whole command"] for run in found)
        steps = f"{median(task, 'steps') / 1e6:.1f} million"
        row(task, f"{median(task):,.0f}", each, steps, f"{longest:.0f} s")
    header("Time for a peer to reach that return", "task", *PEERS.values())
    for task in tasks:
        row(task, *(outcome(learner, task) for learner in PEERS))


if __name__ == "__main__":
    main()
