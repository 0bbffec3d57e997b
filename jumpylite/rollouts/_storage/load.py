"""Loading saved episodes and policies."""

import contextlib
from pathlib import Path
from typing import Any

from jumpylite._util.files import PathLike
from jumpylite.rollouts._collection.limits import MAX_BYTES
from jumpylite.rollouts._policies.policy import Policy
from jumpylite.rollouts._policies.restore import restore_policy
from jumpylite.rollouts._storage.archive import opened
from jumpylite.rollouts._storage.episodes import Episodes
from jumpylite.rollouts._storage.latest import latest_policy
from jumpylite.rollouts._storage.layout import from_arrays
from jumpylite.rollouts._storage.origin import decoded

_RETRIES = 20


def load(path: PathLike, *, like: Policy | None = None, max_bytes: float = MAX_BYTES) -> Any:
    """Return the `Episodes` or the `Policy` that `save` wrote, with NumPy arrays as they were.

    Args:
        path: a file, or a directory of saved policies, which means the latest. That is the one
            with the highest number if their names differ only in numbers, else the one that
            records the latest time of saving.
        like: for a policy with a function or transform of your own, a `Policy` built the same way.
            It gives that code, and the file gives the arrays and the built-in parts.
        max_bytes: a file with more data is refused. The default is 4 GiB.

    Raises:
        FileNotFoundError: there is no such file, or no policy in the directory.
        StorageError: the file is damaged, foreign, too large or from a newer version; or it
            can't be told which policy in the directory is the latest.
    """
    if like is not None and not isinstance(like, Policy):
        raise TypeError(f"like must be a Policy, got {like!r}.")
    return _find_and_read(path, ("episodes", "policy"), like, max_bytes)


def load_policy(path: PathLike) -> Policy:
    """Return the `Policy` that `load` finds at `path`, and raise `StorageError` for episodes."""
    return _find_and_read(path, ("policy",))


def read(
    path: Path, kinds: tuple[str, ...], like: Policy | None = None, max_bytes: float = MAX_BYTES
) -> Any:
    """Load a file that must be of one of these kinds."""
    with opened(path, kinds, max_bytes) as file:
        arrays, content = file.arrays(), file.header["content"]
        if file.header["kind"] == "episodes":
            columns, timing = from_arrays(arrays, content["layout"]), dict(content["timing"])
            origin = {name: decoded(content.get(name)) for name in ("env_name", "env_options")}
            return Episodes(**columns, aborted=bool(content["aborted"]), timing=timing, **origin)
        with file.blamed():
            return restore_policy(arrays, content, like)


def _find_and_read(
    path: PathLike, kinds: tuple[str, ...], like: Policy | None = None, max_bytes: float = MAX_BYTES
) -> Any:
    path = Path(path).expanduser()
    if not path.exists():
        raise FileNotFoundError(f"There is no file or directory {path.absolute()}.")
    if not path.is_dir():
        return read(path, kinds, like, max_bytes)
    # A trainer may remove the latest file as soon as it has written a later one.
    for _ in range(_RETRIES):
        with contextlib.suppress(FileNotFoundError):
            return read(latest_policy(path), kinds, like, max_bytes)
    return read(latest_policy(path), kinds, like, max_bytes)
