"""`jumpylite sweep --address`, on two nodes that another process runs on loopback."""

import contextlib
import importlib
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import ray

import jumpylite as jp
from jumpylite import envs, rollouts
from jumpylite.rollouts._sweeps import workers
from tests.cli.test_sweep import read
from tests.cli.test_train import SMALL
from tests.rollouts.sweeps.test_model_files import write_robot
from tests.rollouts.sweeps.test_ray import bytecode, family  # noqa: F401

pytestmark = pytest.mark.slow

CLUSTER = """
import sys, ray
from jumpylite.rollouts._sweeps.local_ray import local_ray

with local_ray(ray, num_cpus=1, num_nodes=2):
    print(ray.get_runtime_context().gcs_address, flush=True)
    sys.stdin.read()
"""
# It pays its model's mass. Each node leaves a note, and the first worker to come dies.
TASK = """
import os, pathlib, signal, time
import mujoco, ray
from tests.rollouts.data.dial import Dial

def make(model):
    notes = pathlib.Path(__file__).parent
    (notes / f"node-{ray.get_runtime_context().get_node_id()}").touch()
    if not (notes / "died").exists():
        (notes / "died").touch()
        os.kill(os.getpid(), signal.SIGKILL)
    while len(list(notes.glob("node-*"))) < 2:
        time.sleep(0.1)
    return Dial(float(mujoco.MjModel.from_xml_path(model).body_mass[1]))
"""


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    before, pipes = family(), {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    environment = os.environ | {"PYTHONPATH": os.fspath(Path(__file__).parents[2])}
    command, folder = [sys.executable, "-c", CLUSTER], tmp_path_factory.mktemp("nodes")
    with subprocess.Popen(command, cwd=folder, env=environment, text=True, **pipes) as cluster:
        yield cluster.stdout.readline().strip()
        started = family() - before
        sockets = [x for process in started for x in process.net_connections("inet")]
    for process in started:  # A node that is slow to stop leaves its agents for another minute.
        with contextlib.suppress(sys.modules["psutil"].NoSuchProcess):
            process.kill()
    hosts = {end.ip for x in sockets for end in (x.laddr, x.raddr) if end}
    assert hosts and hosts <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    assert cluster.returncode == 0


@pytest.fixture(autouse=True)
def no_route_is_looked_up(monkeypatch):
    """Given a loopback address, Ray would by default ask for the route to a public DNS server."""
    name = "ray._private.services.node_ip_address_from_perspective"
    monkeypatch.setattr(name, lambda *_: pytest.fail("Ray looked for a route."))


def test_training_survives_a_dead_worker_and_brings_its_policies_home(cli, address, monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", "ignored")
    monkeypatch.setattr(sys, "path", sys.path.copy())
    Path("tasks").mkdir()
    Path("tasks/weighed.py").write_text(TASK)
    model = write_robot(Path("models"))  # The nodes have another working directory.
    done = cli(
        f"sweep tasks/weighed.py:make --set model={model} --train --steps 20000 {SMALL} "
        f"--ppo discount=0.5,0.6 --episodes 2 --numpy --out out --timeout 300 --address {address}"
    )
    assert done.status == 0 and not ray.is_initialized()
    assert Path("tasks/died").exists() and len(list(Path("tasks").glob("node-*"))) == 2
    rows = read("out/results.csv")
    assert [row["ppo.discount"] for row in rows] == ["0.5", "0.6"]
    for row in rows:  # Each of three steps pays the mass of 2 and the action, which is at most 1.
        assert float(row["mean_return"]) == pytest.approx(9)
        played = cli(f"run dial --policy out/runs/{row['id']} --numpy --steps 3")
        assert "mean return 6 " in " ".join(played.out.split())


def test_a_node_with_other_code_stops_the_sweep(cli, address, monkeypatch, tmp_path):
    def start(env):
        return rollouts.sweep(env, None, jp.random.PRNGKey(0), address=address, progress=False)

    monkeypatch.syspath_prepend(tmp_path)
    (file := tmp_path / "my_dial.py").write_text(
        "from tests.rollouts.data.dial import Dial\nclass Mine(Dial): pass"
    )
    runs = start(importlib.import_module("my_dial").Mine)
    # One connection serves all of these sweeps, and so the same workers do.
    with workers._connected(ray, address, 2, alone=True) as share:
        assert share == (2, 1, 1)
        text = file.read_text()
        file.unlink()
        with pytest.raises(RuntimeError, match=r"lacks the module my_dial\. Copy it"):
            runs.table()
        file.write_text(f"{text}\nMine.action_size = 2")
        with pytest.raises(RuntimeError, match="another version of the module my_dial"):
            runs.table()
        with monkeypatch.context() as patch:
            patch.setitem(vars(jp), "__version__", "0.0.7")
            done = cli(f"sweep pendulum --address {address}")
        assert done.status == 1 and "has jumpylite 0.0.7. Install the same" in done.err
        with pytest.raises(RuntimeError, match="a Ray that the sweep does not name"):
            rollouts.sweep(envs.Pendulum, None, jp.random.PRNGKey(0), num_workers=1).table()
    assert not ray.is_initialized()


def test_an_address_where_nothing_listens_is_an_error_at_once(cli):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        done = cli(f"sweep pendulum --address 127.0.0.1:{unused.getsockname()[1]}")
    assert done.status == 1 and "It must be running" in done.err and not ray.is_initialized()
