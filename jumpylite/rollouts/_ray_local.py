"""A private Ray on this machine, which listens on loopback and contacts nothing else."""

from __future__ import annotations

import contextlib
import logging
import os
import sys
import warnings
from collections.abc import Iterator
from typing import Any
from unittest import mock

_ENVIRONMENT = {
    # Despite its name, this is Ray's switch for single-machine use on every system.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
}


@contextlib.contextmanager
def local_ray(ray: Any, num_cpus: int) -> Iterator[None]:
    """Start Ray, and stop it and all of its processes afterwards."""
    with contextlib.ExitStack() as stack:
        # Ray has no argument for either of these two. If a release renames one, the patch raises
        # before anything has started.
        # Left on, Ray swaps 127.0.0.1 for the address that routes to a public DNS server, and
        # listens on every interface. It read the variable above when it was imported.
        stack.enter_context(mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False))
        # Even with the dashboard and usage statistics off, this process asks the metadata servers
        # of three clouds where it is running. Tasks do not need it.
        stack.enter_context(mock.patch("ray._private.node.Node.start_api_server"))
        stack.callback(ray.shutdown)
        # With our path, workers can import whatever this process has.
        path = os.pathsep.join(map(os.path.abspath, sys.path))
        with mock.patch.dict(os.environ, _ENVIRONMENT, PYTHONPATH=path), warnings.catch_warnings():
            # JAX warns of every fork, but each of Ray's is followed at once by an exec.
            warnings.filterwarnings("ignore", r"os\.fork\(\) was called", RuntimeWarning)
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
        yield
