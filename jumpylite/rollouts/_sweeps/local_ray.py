"""A private Ray, which listens on loopback and contacts nothing else, or one that is named."""

import builtins
import contextlib
import faulthandler
import logging
import os
import random
import re
import signal
import socket
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any
from unittest import mock

from jumpylite._util.checks import import_extra
from jumpylite._util.types import PyTree

_ENVIRONMENT = {
    # Despite its name, this is Ray's switch for single-machine use on every system.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
}
_SWITCHES = {
    # Left on, Ray swaps 127.0.0.1 for the address that routes to a public DNS server, and listens
    # on every interface. It read the variable above when it was imported.
    "ENABLE_RAY_CLUSTER": False,
    # Under `uv run`, each worker would run it again, in a copy of the working directory.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": False,
    # Ray's C++ would take SIGTERM and the signals of a crash, and reset them all as it stops.
    "RAY_DISABLE_FAILURE_SIGNAL_HANDLER": True,
}
_NODE = {
    # Looking for accelerators asks a metadata server too, on a TPU host.
    "num_gpus": 0,
    "resources": {"TPU": 0},
    "include_dashboard": False,
    # Only jobs and results pass through it. The default is 30% of all memory.
    "object_store_memory": 2**28,
}
# RAY_RUNTIME_ENV_HOOK is the other way to send workers through `uv`.
_DRIVER = {"logging_level": logging.ERROR, "_skip_env_hook": True}


def import_ray() -> ModuleType:
    """Import Ray, and take out the hooks that importing it puts into the whole process."""
    with _given_back_at_once():
        return import_extra("ray", "ray")


@contextlib.contextmanager
def local_ray(ray: ModuleType, num_cpus: int, num_nodes: int = 1) -> Iterator[None]:
    """Start Ray, with `num_cpus` on each node. Afterwards stop it and all of its processes."""

    def start(nodes: list[Any]) -> None:
        head = ray.init("local", num_cpus=num_cpus, **_NODE, **_DRIVER).address_info["gcs_address"]
        for _ in range(num_nodes - 1):
            node = ray._private.parameter.RayParams(gcs_address=head, num_cpus=num_cpus, **_NODE)
            nodes.append(ray._private.node.Node(node, shutdown_at_exit=False))

    cure = "On a busy machine, try again, or run without workers."
    with _running(ray, start, "Ray did not start", cure):
        yield


def host_and_port(address: str) -> tuple[str, int]:
    """Split it. To Ray, such addresses as `'auto'` and `None` mean whichever cluster it finds."""
    parts = re.fullmatch(r"([\w.-]+|\[[\w:]+\]):(\d+)", address) if type(address) is str else None
    if not parts or int(parts[2]) >= 2**16:
        raise ValueError(
            f"The address of a Ray cluster is the HOST:PORT that `ray start --head` prints, got "
            f"{address!r}."
        )
    return parts[1].strip("[]"), int(parts[2])


def joined_ray(ray: ModuleType, address: str) -> contextlib.AbstractContextManager[None]:
    """Connect to the cluster at `address`. Afterwards leave it, and it goes on running."""

    def start(_: list[Any]) -> None:
        # Ray would go on trying for many minutes.
        socket.create_connection(host_and_port(address), timeout=10).close()
        ray.init(address, **_DRIVER)

    cure = (
        "It must be running, and this machine must be one of its nodes, as after `ray start "
        f"--address={address} --num-cpus=0`."
    )
    return _running(ray, start, f"Cannot use the Ray cluster at {address}", cure)


@contextlib.contextmanager
def _running(
    ray: ModuleType, start: Callable[[list[Any]], None], problem: str, cure: str
) -> Iterator[None]:
    """Afterwards stop the nodes that `start` has started, and leave this process as it was."""
    nodes: list[Any] = []
    # Ray has no argument for any of these settings. If a release of Ray renames one, the patch
    # raises before anything has started.
    with (
        mock.patch.multiple("ray._private.ray_constants", **_SWITCHES),  # type: ignore[call-overload]
        # Even with the dashboard and usage statistics off, the API server asks the metadata servers
        # of three clouds where it is running. Tasks do not need it.
        mock.patch("ray._private.node.Node.start_api_server", lambda node, **_: nodes.append(node)),
        _lent_while_ray_runs(),
        contextlib.ExitStack() as later,
    ):
        try:
            try:
                with _starting():
                    start(nodes)
            except Exception as error:
                raise RuntimeError(f"{problem}: {str(error).rstrip('.')}. {cure}") from error
            later.enter_context(_stopping_on_sigterm())
            yield
        finally:
            with _given_back_at_once():
                for node in nodes[1:]:  # While the head is up, a node can stop its own agents.
                    node.kill_all_processes(check_alive=False, allow_graceful=True, wait=True)
                ray.shutdown()
                for node in nodes:  # shutdown does not know of a node whose start failed half way.
                    node.kill_all_processes(check_alive=False, wait=True)


@contextlib.contextmanager
def _stopping_on_sigterm() -> Iterator[None]:
    """If SIGTERM would end this process on the spot, have it stop Ray's processes on its way."""

    def leave(number: int, _: object) -> None:
        sys.exit(128 + number)

    def swap(old: object, new: PyTree) -> None:
        is_main = threading.current_thread() is threading.main_thread()
        if is_main and signal.getsignal(signal.SIGTERM) is old:
            signal.signal(signal.SIGTERM, new)

    swap(signal.SIG_DFL, leave)
    try:
        yield
    finally:
        swap(leave, signal.SIG_DFL)


@contextlib.contextmanager
def _lent_while_ray_runs() -> Iterator[None]:
    """Afterwards put back `print`, the level of Ray's logger and the limit on open files."""
    with contextlib.ExitStack() as undo:
        logger = logging.getLogger("ray")
        undo.callback(logger.setLevel, logger.level)
        for handler in logger.handlers:
            undo.callback(handler.setFormatter, handler.formatter)
        undo.callback(setattr, builtins, "print", print)
        if sys.platform != "win32":
            import resource

            files = resource.RLIMIT_NOFILE
            undo.callback(resource.setrlimit, files, resource.getrlimit(files))
        yield


@contextlib.contextmanager
def _given_back_at_once() -> Iterator[None]:
    """Afterwards put back what the caller's own code may need between two results."""
    handler, draws = signal.getsignal(signal.SIGTERM), random.getstate()
    hook, factory = sys.excepthook, logging.getLogRecordFactory()
    environment, reports_faults = dict(os.environ), faulthandler.is_enabled()
    try:
        yield
    finally:
        # Ray sets none outside the main thread, and Python cannot put back one that C has set.
        if handler is not None and signal.getsignal(signal.SIGTERM) is not handler:
            signal.signal(signal.SIGTERM, handler)
        random.setstate(draws)
        sys.excepthook = hook
        logging.setLogRecordFactory(factory)
        for name in os.environ.keys() - environment.keys():
            del os.environ[name]
        os.environ.update(environment)
        if not reports_faults:
            faulthandler.disable()


@contextlib.contextmanager
def _starting() -> Iterator[None]:
    with _given_back_at_once(), warnings.catch_warnings():
        # With our path, workers can import whatever this process has.
        os.environ.update(_ENVIRONMENT, PYTHONPATH=os.pathsep.join(map(os.path.abspath, sys.path)))
        # JAX warns of every fork, but each of Ray's is followed at once by an exec.
        warnings.filterwarnings("ignore", r"os\.fork\(\) was called", RuntimeWarning)
        yield
