"""Loading episodes and policies: from a file, or from a directory that others are writing to."""

import contextlib
import decimal
import re
from pathlib import Path
from typing import Any

from jumpylite._util.checks import MAX_BYTES
from jumpylite._util.files import PathLike
from jumpylite.rollouts._policies.policy import Policy
from jumpylite.rollouts._policies.restore import restore_policy
from jumpylite.rollouts._storage.archive import (
    ForeignArchive,
    StorageError,
    began_as,
    from_arrays,
    opened,
)
from jumpylite.rollouts._storage.episodes import Episodes
from jumpylite.rollouts._storage.origin import decoded

_RETRIES = 20
_NUMBER = re.compile(
    r"""
    (?: (?<![^\W_]) [-+] )?                          # After a letter or digit, a dash only joins.
    (?: (?<!\d\.) \d+ \.\d+ (?!\.?\d) | \d+          # 1.25 is one number, and 1.2.5 is three.
      | (?<=[-+_=]) \.\d+ (?!\.?\d) )                # lr_.25 has a fraction, and step.25 has none.
    (?: [eE] [-+]? \d{1,3} (?![^\W_]) )?
    """,
    re.VERBOSE,
)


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
            return read(_latest_policy(path), kinds, like, max_bytes)
    return read(_latest_policy(path), kinds, like, max_bytes)


def _latest_policy(directory: Path) -> Path:
    """The file that `load` takes from `directory`.

    Raises `FileNotFoundError` if there is none, or if the one that it would be has just gone,
    and `StorageError` if it can't be told.
    """
    files = [file for file in directory.iterdir() if not file.name.startswith(".")]
    found, lost = [], []  # The lost ones are unreadable, or have just gone.
    for file in files:
        try:
            if file.is_file() and is_policy_file(file):
                found.append(file)
        except (StorageError, OSError):
            lost.append(file)
        if not (file.exists() or file.is_symlink()):
            lost.append(file)
    # These count, so that losing the latest checkpoint does not silently give an older one.
    patterns = set(map(_pattern, found))
    found += [file for file in lost if _pattern(file) in patterns or began_as(file, "policy")]
    if not found:
        raise FileNotFoundError(
            f"There is no saved policy in the directory {directory}. Give the path of a file, or "
            "save one there with policy.save(directory / 'step_1.npz')."
        )
    highest: dict[str, list[decimal.Decimal]] = {}
    for file in found:
        highest[_pattern(file)] = max(highest.get(_pattern(file), []), _numbers(file))
    leading = {file for file in found if _numbers(file) == highest[_pattern(file)]}
    if len(highest) == 1:
        return _saved_last(leading, leading)
    return _saved_last(set(found), leading)


def _saved_last(files: set[Path], leading: set[Path]) -> Path:
    """The file that records the latest time. Its time on disk is no guide: a copy changes that.

    A file that records none is passed over only if it is not `leading` among names like its own.
    """
    if len(files) == 1:
        return min(files)
    times = {}
    for file in sorted(files):
        try:
            with opened(file, ("policy",)) as policy:
                times[file] = int(policy.header.get("saved_ns", 0))
        except (StorageError, OSError):
            if file in leading:
                raise
    last = max(times.values())
    tied = [file for file, time in times.items() if (time == last if time else file in leading)]
    # A copy of a file, or a link to it, is the same policy.
    if any(file.read_bytes() != tied[0].read_bytes() for file in tied[1:]):
        raise StorageError(
            f"Which policy in {tied[0].parent} is the latest is settled neither by the names nor "
            f"by what the files record: {', '.join(file.name for file in tied)}. Give the path of "
            "the one that you want."
        )
    return tied[0]


def is_policy_file(path: Path) -> bool:
    """Whether the file is a saved policy. Raises `StorageError` if that can't be told."""
    try:
        with opened(path) as file:
            return file.header["kind"] == "policy"
    except ForeignArchive:
        return False


def _pattern(file: Path) -> str:
    return _NUMBER.sub("0", file.name)


def _numbers(file: Path) -> list[decimal.Decimal]:
    return list(map(decimal.Decimal, _NUMBER.findall(file.name)))
