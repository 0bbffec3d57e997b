"""A private Ray on this machine, which listens on loopback and contacts nothing else."""

import contextlib
import logging
import os
import sys
import warnings
from collections.abc import Iterator
from types import ModuleType
from typing import Any
from unittest import mock

_ENVIRONMENT = {
    # Despite its name, this is Ray's switch for single-machine use on every system.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
}


@contextlib.contextmanager
def local_ray(ray: ModuleType, num_cpus: int) -> Iterator[None]:
    """Start Ray, and stop it and all of its processes afterwards."""
    nodes: list[Any] = []
    # Ray has no argument for either of these two settings. If a release of Ray renames one, the
    # patch raises before anything has started.
    with (
        # Left on, Ray swaps 127.0.0.1 for the address that routes to a public DNS server, and
        # listens on every interface. It read the variable above when it was imported.
        mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        # Even with the dashboard and usage statistics off, the API server asks the metadata servers
        # of three clouds where it is running. Tasks do not need it.
        mock.patch("ray._private.node.Node.start_api_server", lambda node, **_: nodes.append(node)),
    ):
        try:
            _start(ray, num_cpus)
            yield
        finally:
            ray.shutdown()
            for node in nodes:  # shutdown does not know of a node whose start failed half way.
                node.kill_all_processes(check_alive=False, wait=True)


@contextlib.contextmanager
def _environment(variables: dict[str, str]) -> Iterator[None]:
    """Set these variables for the block, and afterwards undo those that Ray has set as well."""
    original = dict(os.environ)
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in os.environ.keys() - original.keys():
            del os.environ[name]
        os.environ.update(original)


def _start(ray: ModuleType, num_cpus: int) -> None:
    # With our path, workers can import whatever this process has.
    path = os.pathsep.join(map(os.path.abspath, sys.path))
    with _environment(_ENVIRONMENT | {"PYTHONPATH": path}), warnings.catch_warnings():
        # JAX warns of every fork, but each of Ray's is followed at once by an exec.
        warnings.filterwarnings("ignore", r"os\.fork\(\) was called", RuntimeWarning)
        try:
            ray.init(
                address="local",
                num_cpus=num_cpus,
                # Looking for accelerators asks a metadata server too, on a TPU host.
                num_gpus=0,
                resources={"TPU": 0},
                include_dashboard=False,
                # Only jobs and results pass through it. The default is 30% of all memory.
                object_store_memory=2**28,
                logging_level=logging.ERROR,
            )
        except Exception as error:
            raise RuntimeError(
                f"Ray did not start: {error} On a busy machine, try again, or run without workers."
            ) from error
