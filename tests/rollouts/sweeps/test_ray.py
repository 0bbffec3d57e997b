import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import jax
import pytest
import ray

import jumpylite as jp
from jumpylite import physics
from jumpylite.cli import main
from jumpylite.envs._tools import registry
from jumpylite.physics._engines.threads import num_threads
from jumpylite.rollouts import Range, linear_policy, sweep
from jumpylite.rollouts._sweeps.local_ray import local_ray
from tests.modes import configured
from tests.rollouts.data.dial import Dial, still
from tests.rollouts.sweeps.test_model_files import write_robot

pytestmark = pytest.mark.slow
KEY = jp.random.PRNGKey(0)


@pytest.fixture(scope="module", autouse=True)
def bytecode(tmp_path_factory):
    """Without a cache, each process compiles Ray and JAX again, and Ray gives its agent 15 s."""
    with pytest.MonkeyPatch.context() as patch:
        if sys.dont_write_bytecode:
            patch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
            patch.setenv("PYTHONPYCACHEPREFIX", str(tmp_path_factory.mktemp("bytecode")))
        subprocess.run([sys.executable, "-c", "import ray.dashboard.agent, jax"], check=True)
        yield


def family():
    """The processes that this one has started, and theirs. Importing Ray provides psutil."""
    import psutil

    return {child for child in psutil.Process().children(True) if child.status() != "zombie"}


def test_a_private_ray_stays_on_loopback_gives_the_same_results_and_stops(monkeypatch, x64):
    monkeypatch.setitem(registry._ENVS, "dial", Dial)
    policy = linear_policy(Dial(), KEY, sampling="gaussian")
    arguments = ("dial", policy, jax.random.key(3), {"pay": Range([1, -1, 2]), "noise": 1.0})
    before, environment = family(), dict(os.environ)
    runs = sweep(*arguments, num_repeats=2, num_workers=2, progress=False)

    results = iter(runs)
    next(results)
    started = family() - before
    sockets = [socket for process in started for socket in process.net_connections("inet")]
    hosts = {end.ip for socket in sockets for end in (socket.laddr, socket.raddr) if end}
    assert hosts and hosts <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    # This is the process that would ask the clouds' metadata servers.
    assert not any("dashboard.py" in " ".join(process.cmdline()) for process in started)

    # A second sweep outlives the one that started Ray.
    monkeypatch.setattr(ray, "init", lambda **_: pytest.fail("Ray was started again."))
    later = iter(sweep(Dial, still, KEY, {"pay": range(3)}, num_workers=1, progress=False))
    assert next(later).mean_return == 0
    assert len(list(results)) == 5
    assert [result.mean_return for result in later] == [3, 6]

    assert not ray.is_initialized() and not family() - before
    assert dict(os.environ) == environment
    assert runs.table() == sweep(*arguments, num_repeats=2, progress=False).table()
    assert sum(map(bool, runs.table()["error"])) == 2


LEAVES_THE_PROCESS = """
import builtins, faulthandler, logging, os, random, resource, signal, sys
import jumpylite as jp
from jumpylite.rollouts import sweep

def settings():
    handlers = [signal.getsignal(number) for number in signal.valid_signals()]
    hooks = sys.excepthook, logging.getLogRecordFactory(), faulthandler.is_enabled()
    return handlers, hooks, dict(os.environ), random.getstate()

def lent():
    files = resource.getrlimit(resource.RLIMIT_NOFILE)
    return builtins.print, files, logging.getLogger("ray").level

heard = []
signal.signal(signal.SIGTERM, lambda *_: heard.append(None))
resource.setrlimit(resource.RLIMIT_NOFILE, (1000, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
before = settings()
metrics = {"noise": lambda episode: print("A worker's output passes through Ray.") or 0}
runs = sweep("pendulum", None, jp.random.PRNGKey(0), {"episode_length": 2}, n_episodes=1,
             metrics=metrics, num_workers=1, progress=False)
borrowed = lent()
for result in runs:
    assert result.error is None and settings() == before
    signal.raise_signal(signal.SIGTERM)
assert settings() == before and lent() == borrowed
# Python does not know when C code has reset a handler, so send the signal itself.
signal.raise_signal(signal.SIGTERM)
assert len(heard) == 2
"""


def test_a_private_ray_leaves_the_process_as_it_was():
    root = Path(__file__).parents[3]
    subprocess.run([sys.executable, "-c", LEAVES_THE_PROCESS], check=True, cwd=root)


def test_a_sigterm_that_nobody_handles_stops_ray_first():
    earlier, before = signal.signal(signal.SIGTERM, signal.SIG_DFL), family()
    try:
        with pytest.raises(SystemExit, match="143"), local_ray(ray, num_cpus=1):
            assert signal.getsignal(signal.SIGTERM) is not signal.SIG_DFL
            signal.raise_signal(signal.SIGTERM)
        assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL and not family() - before
    finally:
        signal.signal(signal.SIGTERM, earlier)


def test_no_hook_sends_the_workers_through_uv(monkeypatch):
    module = "ray._private.runtime_env.uv_runtime_env_hook"
    monkeypatch.setenv("RAY_RUNTIME_ENV_HOOK", f"{module}.hook")
    monkeypatch.setattr(f"{module}._get_uv_run_cmdline", lambda: ["uv", "run", "sweep.py"])
    monkeypatch.setattr(f"{module}.hook", lambda env: pytest.fail("The hook was called."))
    monkeypatch.setattr("ray._private.node.Node.__init__", lambda *_, **__: 1 / 0)
    with pytest.raises(RuntimeError, match="division by zero"):
        sweep(Dial, still, KEY, num_workers=1).table()


def test_a_start_that_fails_half_way_leaves_no_process(monkeypatch):
    before, started = family(), set()

    def fail(node):
        started.update(family() - before)
        raise OSError("No raylet.")

    monkeypatch.setattr("ray._private.node.Node.start_ray_processes", fail)
    with pytest.raises(RuntimeError, match="Ray did not start: No raylet"):
        sweep(Dial, still, KEY, num_workers=1).table()
    assert started and not family() - before


class TestOnAnExistingCluster:
    @pytest.fixture(scope="class", autouse=True)
    @staticmethod
    def cluster():
        with local_ray(ray, num_cpus=2):
            yield

    @pytest.mark.parametrize(("workers", "threads"), [(1, 2), (2, 1)])
    def test_workers_share_its_cores(self, workers, threads):
        metrics = {"threads": lambda episode: num_threads()}
        options = {"pay": range(2)}
        runs = sweep(Dial, still, KEY, options, metrics=metrics, num_workers=workers)
        assert runs.table()["threads"] == [threads] * 2
        assert ray.is_initialized()

    def test_the_command_prints_the_same_table_with_workers(self, capsys, monkeypatch):
        line = ["sweep", "hopper", "--set=frame_skip=4,5", "--episodes=4"]
        assert main(line) == 0
        alone = capsys.readouterr().out
        # Workers have their own copy of this module.
        monkeypatch.setattr("jumpylite.rollouts._sweeps.job.collect", None)
        assert main([*line, "--workers=2"]) == 0
        assert capsys.readouterr().out == alone

    def test_results_come_as_they_finish(self, tmp_path):
        def make(pay):
            while pay == 0 and not (tmp_path / "go").exists():
                time.sleep(0.05)
            return Dial(pay)

        results = iter(sweep(make, still, KEY, {"pay": range(3)}, num_workers=2, timeout=300))
        assert [next(results).mean_return, next(results).mean_return] == [3, 6]
        (tmp_path / "go").touch()
        assert [result.mean_return for result in results] == [0]

    def test_a_killed_worker_is_retried(self, tmp_path):
        note = tmp_path / "pid"

        def make(pay):
            if pay == 1 and not note.is_symlink():
                note.symlink_to(str(os.getpid()))
                time.sleep(600)
            return Dial(pay)

        def kill():
            while not note.is_symlink():
                time.sleep(0.05)
            os.kill(int(os.readlink(note)), signal.SIGKILL)

        threading.Thread(target=kill, daemon=True).start()
        table = sweep(make, still, KEY, {"pay": range(3)}, num_workers=2, timeout=300).table()
        assert note.is_symlink()
        assert table["mean_return"] == [0, 3, 6]

    def test_a_run_that_always_kills_its_worker_is_reported(self, monkeypatch):
        # Each attempt costs a new process.
        monkeypatch.setattr("jumpylite.rollouts._sweeps.workers._ATTEMPTS", 2)

        def make(pay):
            return Dial(pay) if pay else os._exit(1)

        table = sweep(make, still, KEY, {"pay": range(2)}, num_workers=2).table()
        assert table["mean_return"] == [None, 3]
        assert "worker died in each of 2 attempts" in table["error"][0]

    def test_workers_get_a_model_file_that_only_the_caller_had(self, tmp_path):
        def make(model):
            return Dial(float(physics.load(model).body_mass[1]), length=1)

        options = {"model": write_robot(tmp_path / "home")}
        runs = sweep(make, still, KEY, options, num_workers=1)
        shutil.rmtree(tmp_path / "home")
        assert runs.table()["mean_return"] == [pytest.approx(2)]

    def test_workers_check_saved_runs(self, tmp_path):
        def start():
            def make(pay):
                return Dial(pay * float((tmp_path / "rate").read_text()))

            return sweep(make, still, KEY, {"pay": range(2)}, num_workers=2, out=tmp_path)

        (tmp_path / "rate").write_text("1")
        start().table()
        assert "2 finished" in repr(start())
        (tmp_path / "rate").write_text("2")
        with pytest.raises(ValueError, match="reward of step 0"):
            start()

    @pytest.mark.parametrize(
        ("name", "value"),
        [
            ("jax_random_seed_offset", 5),
            ("jax_default_prng_impl", "rbg"),
            ("jax_debug_key_reuse", True),
        ],
    )
    def test_workers_take_the_callers_random_settings(self, name, value):
        metrics = {"same": lambda episode: getattr(jax.config, name) == value}
        with configured(name, value):
            here, there = (
                sweep(
                    Dial, still, jax.random.key(0), {"noise": 1}, metrics=metrics, num_workers=n
                ).table()
                for n in (None, 1)
            )
        assert there == here and (there["same"], there["error"]) == ([1], [None])

    def test_what_cannot_be_sent_is_named(self):
        lock = threading.Lock()
        with pytest.raises(TypeError, match=r"cannot be sent to workers.*lock"):
            sweep(Dial, lambda obs, key: lock and obs, KEY, num_workers=1).table()

    def test_a_stuck_run_times_out(self):
        (result,) = sweep(lambda: time.sleep(600), still, KEY, num_workers=1, timeout=1)
        assert result.error.startswith("TimeoutError: No result came in 1 s")

    def test_training_stops_once_the_nodes_that_fit_have_died(self, capsys, monkeypatch, tmp_path):
        nodes, alive = ray.nodes, iter([True])

        def with_a_large_one():  # It dies as soon as the runs have been fitted to it.
            return [*nodes(), {"Resources": {"CPU": 8}, "Alive": next(alive, False)}]

        monkeypatch.setattr(ray, "nodes", with_a_large_one)
        monkeypatch.setattr("jumpylite.rollouts._sweeps.workers._SECONDS_FOR_A_NEW_NODE", 1)
        line = ["sweep", "pendulum", "--train", "--steps=9", "--workers=1", f"--out={tmp_path}"]
        assert main(line) == 1 and "no node with the 8 CPUs" in capsys.readouterr().err

    # This one comes last, as it stops the cluster.
    def test_a_cluster_that_was_shut_down_is_not_replaced_by_a_default_one(self, monkeypatch):
        monkeypatch.setattr(ray, "init", lambda **_: pytest.fail("Ray was started again."))
        results = iter(sweep(Dial, still, KEY, {"pay": range(2)}, num_workers=1, progress=False))
        next(results)
        ray.shutdown()
        with pytest.raises(RuntimeError, match="Ray was shut down during the sweep"):
            next(results)
