"""The check that a node of a cluster would run the same code as the sweep's caller."""

import os
import pickle
import socket
import sys
import sysconfig
import zlib
from collections.abc import Callable
from pathlib import Path

import jumpylite as jp
from jumpylite.rollouts._policies.introspection import is_users

Checked = Callable[[bytes, bytes], object]


def checked_call() -> Checked:
    """A function that sets up a job and gives it work, or returns the reason why it must not.

    cloudpickle sends it whole, and it names nothing of ours, so it runs under any jumpylite.
    """
    version, sources = getattr(jp, "__version__", "from a checkout"), _sources()
    folders = [
        folder
        for folder in map(os.path.abspath, sys.path)
        if any(file.startswith(folder) for file, _ in sources.values())
    ]

    def call(set_up: bytes, work: bytes) -> object:
        node = f"The Ray node {socket.gethostname()}"
        cure = "Copy it to the same folder on each node, or install it there."
        # A node may have the user's modules where the caller has them.
        sys.path += [folder for folder in folders if folder not in sys.path]
        try:
            import jumpylite

            if (found := getattr(jumpylite, "__version__", "from a checkout")) != version:
                return (
                    f"{node} has jumpylite {found}, and this process has jumpylite {version}. "
                    "Install the same version on each node."
                )
            job, run = pickle.loads(set_up)(), pickle.loads(work)
        except ModuleNotFoundError as error:
            return f"{node} lacks the module {error.name}. {cure}"
        for name in sources.keys() & sys.modules.keys():
            file = getattr(sys.modules[name], "__file__", None) or ""
            if os.path.isfile(file) and zlib.crc32(Path(file).read_bytes()) != sources[name][1]:
                return f"{node} has another version of the module {name}, in {file}. {cure}"
            del sources[name]  # This worker has imported it, so a later edit does no harm.
        return job(run)

    return call


def _sources() -> dict[str, tuple[str, int]]:
    """The file of each module of the user's own, and a checksum of it."""
    found = {}
    for name, module in sys.modules.copy().items():
        file = is_users(name) and getattr(module, "__file__", None)
        if not isinstance(file, str) or name in ("__main__", "__mp_main__"):  # A script is sent.
            continue
        is_pythons = file.startswith(sysconfig.get_path("stdlib"))  # As `sitecustomize` may be.
        if file.endswith(".py") and os.path.isfile(file) and not is_pythons:
            found[name] = file, zlib.crc32(Path(file).read_bytes())
    return found
