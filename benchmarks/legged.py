"""Train the tasks of docs/legged.md on a quadruped's model file, and judge the ONNX policies.

    python benchmarks/legged.py scene.xml [--tasks flat stairs] [--seeds 0 1 2] [--film]
    python benchmarks/legged.py scene.xml --seeds | python benchmarks/publish.py

The code that trains is the page's own. Each run has a process to itself, and its time includes
making the env and compiling. The judge is plain MuJoCo, on the file as it is. Each finished run is
appended to `results.jsonl` in `--out`, beside its policy, and is not run again, so the benchmark
can be done in pieces. The tables show all runs there that have this file, this budget and the
page's present code.
"""

import argparse
import concurrent.futures
import functools
import json
import multiprocessing
import re
import time
import types
import zlib
from pathlib import Path

import mujoco
import numpy as np
from timing import cache_no_kernels, header, row

from jumpylite import envs

PAGE = Path(__file__).parent.parent / "docs" / "legged.md"
SECONDS = {"flat": 120, "stairs": 600}
EPISODE = 20  # Seconds.
# The judge's flight goes up five steps and down five. Each is a box around the place `MIDDLE` on x.
MIDDLE, WIDTH, RISE = 2.7, 2.0, 0.08
HALF_LENGTHS = 1.7 - 0.3 * np.arange(5)


def examples(text):
    return re.findall(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def definitions():
    """The page's code before it tries anything."""
    return "".join(examples(PAGE.read_text(encoding="utf-8").partition("\n## Try it\n")[0]))


@functools.cache
def page():
    module = types.ModuleType("legged_page")
    exec(definitions(), vars(module))
    return module


def world(robot, task):
    """The model in which `task` is judged."""
    spec = mujoco.MjSpec.from_file(str(robot))
    for step, half in enumerate(HALF_LENGTHS if task == "stairs" else []):
        size = half, WIDTH / 2, RISE * (step + 1)
        spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_BOX, pos=(MIDDLE, 0, 0), size=size)
    return spec.compile()


def flight(points):
    """The height of the judge's stairs beneath each of `points`."""
    steps = (abs(points[..., :1] - MIDDLE) < HALF_LENGTHS).sum(-1)
    return RISE * steps * (abs(points[..., 1]) < WIDTH / 2)


def standing(model, rng):
    """The robot at home, up to 0.2 m and 0.2 rad off its mark."""
    data = mujoco.MjData(model)
    data.qpos = model.key("home").qpos
    x, y, turn = rng.uniform(-0.2, 0.2, 3)
    data.qpos[[0, 1, 3, 6]] = x, y, np.cos(turn / 2), np.sin(turn / 2)
    mujoco.mj_forward(model, data)
    return data


def has_fallen(model, data, ground=0.0):
    """Whether the trunk touches the ground, tilts by 60 degrees or is at half its height."""
    touches = (np.sort(model.geom_bodyid[data.contact.geom]) == (0, 1)).all(1).any()
    low = data.qpos[2] - ground < model.key("home").qpos[2] / 2
    # MuJoCo puts a simulation that diverges back on its feet, with a warning.
    return bool(touches or low or data.xmat[1, 8] < 0.5 or data.warning.number.any())


def follow(model, controller, rng, watch=lambda data: None):
    """Four random commands in turn. Gives the two errors at each step, and whether it fell."""
    data, errors = standing(model, rng), []
    for command in np.repeat(rng.uniform(-1, 1, (4, 3)), round(EPISODE / 4 / page().DT), 0):
        controller.step(data, command)
        watch(data)
        speed = data.qvel[:3] @ data.xmat[1].reshape(3, 3)
        errors.append((np.linalg.norm(speed[:2] - command[:2]), abs(data.qvel[5] - command[2])))
        if has_fallen(model, data):
            return errors, True
    return errors, False


def climb(model, controller, rng, watch=lambda data: None):
    """Cross the flight at 0.5 m/s, steered along its middle. Gives the outcome."""
    data = standing(model, rng)
    for _ in range(round(EPISODE / page().DT)):
        points = page().around(data.qpos, np.array([data.geom(x).xpos for x in page().FEET]))
        heading = np.arctan2(data.xmat[1, 3], data.xmat[1, 0])
        turn = np.clip(-2 * heading - data.qpos[1], -1, 1)
        controller.step(data, (0.5, 0, turn), points[:, 2] - flight(points))
        watch(data)
        if has_fallen(model, data, flight(data.qpos[:3])) or abs(data.qpos[1]) > WIDTH / 2:
            return "fell"
        if data.qpos[0] > MIDDLE + HALF_LENGTHS[0] + 0.6:
            return "crossed"
    return "stuck"


def judge(robot, task, policy, episodes):
    model, rng = world(robot, task), np.random.default_rng(0)
    controllers = (page().Controller(policy, model) for _ in range(episodes))
    if task == "stairs":
        return {"outcomes": [climb(model, x, rng) for x in controllers]}
    errors, falls = zip(*(follow(model, x, rng) for x in controllers), strict=True)
    speed, turn = np.concatenate(errors).mean(0)
    return {"speed error": speed, "turn error": turn, "falls": falls}


def film(robot, task, policy):
    """The judge's first episode, as a file beside the policy."""
    model, frames = world(robot, task), []
    camera, options = mujoco.MjvCamera(), mujoco.MjvOption()
    camera.type, camera.trackbodyid = mujoco.mjtCamera.mjCAMERA_TRACKING, 1
    camera.distance, camera.azimuth, camera.elevation = 1.4, 110, -15
    options.geomgroup[3] = not model.nmesh  # Menagerie keeps the geoms that collide there.
    model.light_castshadow, model.mat_reflectance = 0, 0  # Without a GPU, these take the most time.
    with mujoco.Renderer(model, 240, 320) as renderer:

        def watch(data):
            if round(data.time / page().DT) % 2:
                renderer.update_scene(data, camera, options)
                frames.append(renderer.render())

        episode = climb if task == "stairs" else follow
        episode(model, page().Controller(policy, model), np.random.default_rng(0), watch)
    envs.save_video(frames, policy.with_suffix(".mp4"), fps=0.5 / page().DT)


def run(robot, task, seed, budget, policy, episodes):
    code = page()
    began = time.monotonic()
    env = (code.Stairs if task == "stairs" else code.Walk)(code.prepare(robot))
    result = code.train(env, seed, began=began, **budget)
    spent = {"seconds": time.monotonic() - began, "steps": int(result.curve["steps"][-1])}
    result.policy.to_onnx(policy)
    return spent | judge(robot, task, policy, episodes)


def table(task, runs):
    if task == "stairs":
        title, columns = "A quadruped on stairs", ("crossed", "fell", "stuck")
    else:
        title, columns = "A quadruped on flat ground", ("speed error, m/s", "turn error, rad/s")
        columns += ("falls",)
    header(title, "seed", "training, s", "steps", *columns)
    for seed, found in sorted(runs.items()):
        if task == "stairs":
            cells = [f"{found['outcomes'].count(x)} of {len(found['outcomes'])}" for x in columns]
        else:
            cells = [f"{found[x]:.3f}" for x in ("speed error", "turn error")]
            cells.append(f"{sum(found['falls'])} of {len(found['falls'])}")
        row(seed, f"{found['seconds']:.0f}", f"{found['steps'] / 1e6:.1f} million", *cells)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("robot", type=Path, help="the model file, with its floor")
    parser.add_argument("--tasks", nargs="+", choices=SECONDS, default=list(SECONDS))
    parser.add_argument("--seeds", nargs="*", type=int, default=range(3))
    limit = parser.add_mutually_exclusive_group()
    limit.add_argument("--seconds", type=float, help="of each run; 120 on flat, 600 on stairs")
    limit.add_argument("--steps", type=lambda text: int(float(text)))
    parser.add_argument("--episodes", type=int, help="to judge; 32 on flat, 10 on stairs")
    parser.add_argument("--film", action="store_true", help="of each of --seeds")
    parser.add_argument("--out", type=Path, default=Path("build/legged"))
    args = parser.parse_args()
    cache_no_kernels()
    args.out.mkdir(parents=True, exist_ok=True)
    results = args.out / "results.jsonl"
    results.touch()

    def runs(about):
        """The finished ones, by seed."""
        found = map(json.loads, results.read_text().splitlines())
        return {x["seed"]: x for x in found if about.items() <= x.items()}

    for task in args.tasks:
        budget = {"steps": args.steps} if args.steps else {"seconds": args.seconds or SECONDS[task]}
        episodes = args.episodes or (10 if task == "stairs" else 32)
        about = {"robot": str(args.robot.resolve()), "task": task, "budget": budget}
        about["code"] = zlib.crc32(definitions().encode())
        for seed in args.seeds:
            if seed not in runs(about):
                # The line of its results gives a policy a name that no other run has.
                name = f"{len(results.read_text().splitlines()) + 1}_{task}_seed{seed}.onnx"
                fresh = multiprocessing.get_context("spawn")
                with concurrent.futures.ProcessPoolExecutor(1, fresh) as pool:
                    job = args.robot, task, seed, budget, args.out / name, episodes
                    found = pool.submit(run, *job).result()
                with results.open("a") as file:
                    print(json.dumps(about | {"seed": seed, "policy": name} | found), file=file)
            if args.film:
                film(args.robot, task, args.out / runs(about)[seed]["policy"])
        if runs(about):
            table(task, runs(about))
    print(f"\nThe policies are in {args.out}.")


if __name__ == "__main__":
    main()
