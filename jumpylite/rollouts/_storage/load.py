"""Finding and loading saved episodes and policies."""

import re
from pathlib import Path
from typing import Any

from jumpylite._files import PathLike
from jumpylite.rollouts._collection.limits import MAX_BYTES
from jumpylite.rollouts._policies.policy import Policy
from jumpylite.rollouts._policies.restore import restore_policy
from jumpylite.rollouts._storage.archive import ZIP_START, ForeignArchive, StorageError, opened
from jumpylite.rollouts._storage.episodes import Episodes
from jumpylite.rollouts._storage.layout import from_arrays


def load(path: PathLike, *, like: Policy | None = None, max_bytes: float = MAX_BYTES) -> Any:
    """Return the `Episodes` or the `Policy` that `save` wrote, with NumPy arrays as they were.

    Args:
        path: a file, or a directory of saved policies, which means the latest. That is the one
            with the highest number if their names differ only in numbers, else the last written.
        like: for a policy with a function or transform of your own, a `Policy` built the same way.
            It gives the code, and the file gives the arrays.
        max_bytes: a file with more data is refused. The default is 4 GiB.

    Raises:
        FileNotFoundError: there is no such file, or no policy in the directory.
        StorageError: the file is damaged, foreign, too large or from a newer version.
    """
    if like is not None and not isinstance(like, Policy):
        raise TypeError(f"like must be a Policy, got {like!r}.")
    return read(_locate(path), ("episodes", "policy"), like, max_bytes)


def load_policy(path: PathLike) -> Policy:
    """Return the `Policy` that `load` finds at `path`, and raise `StorageError` for episodes."""
    return read(_locate(path), ("policy",))


def read(
    path: Path, kinds: tuple[str, ...], like: Policy | None = None, max_bytes: float = MAX_BYTES
) -> Any:
    """Load a file that must be of one of these kinds."""
    with opened(path, kinds, max_bytes) as file:
        arrays, content = file.arrays(), file.header["content"]
        if file.header["kind"] == "episodes":
            columns, timing = from_arrays(arrays, content["layout"]), dict(content["timing"])
            return Episodes(**columns, aborted=bool(content["aborted"]), timing=timing)
        with file.blamed():
            return restore_policy(arrays, content, like)


def _locate(path: PathLike) -> Path:
    path = Path(path).expanduser()
    if not path.exists():
        raise FileNotFoundError(f"There is no file or directory {path.absolute()}.")
    if not path.is_dir():
        return path
    found = [file for file in path.iterdir() if _is_checkpoint(file)]
    if not found:
        raise FileNotFoundError(
            f"There is no saved policy in the directory {path}. Give the path of a file, or save "
            "one there with policy.save(directory / 'step_1.npz')."
        )
    # Numbers come first because copying a directory changes its files' times.
    if len({re.sub(r"\d+", "0", file.name) for file in found}) == 1:
        return max(found, key=lambda file: [int(n) for n in re.findall(r"\d+", file.name)])
    return max(found, key=lambda file: (file.stat().st_mtime_ns, file.name))


def is_policy_file(path: PathLike) -> bool:
    """Whether the file is a saved policy. Raises `StorageError` if that can't be told."""
    try:
        with opened(Path(path).expanduser()) as file:
            return file.header["kind"] == "policy"
    except (ForeignArchive, FileNotFoundError):  # A trainer may have just removed an old one.
        return False


def _is_checkpoint(path: Path) -> bool:
    if path.name.startswith(".") or not path.is_file():
        return False
    try:
        return is_policy_file(path)
    except StorageError:
        # It counts, so that a damaged latest checkpoint is an error and not silently an older one.
        with path.open("rb") as stream:
            return path.suffix == ".npz" or stream.read(len(ZIP_START)) == ZIP_START
