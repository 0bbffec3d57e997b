"""Collectors write shards of episodes into a directory, and a learner waits for them."""

import numbers
import os
import re
import time
import uuid
from pathlib import Path

import numpy as np

from jumpylite._util.checks import MAX_BYTES, check_size, positive_int
from jumpylite._util.files import PathLike
from jumpylite.rollouts._policies.policy import as_temperature
from jumpylite.rollouts._storage.archive import StorageError
from jumpylite.rollouts._storage.episodes import Episodes
from jumpylite.rollouts._storage.load import read

_SPLITS = ("train", "eval")
_POLL_SECONDS = 0.05
# The name has the count, so that a waiting learner opens no file until it has enough.
_NAME = re.compile(r"\d+-[0-9a-f]+-n(\d+)\.npz")


def save_shard(
    episodes: Episodes,
    directory: PathLike,
    *,
    split: str = "train",
    epoch: int = 0,
    temperature: float = 1.0,
) -> Path:
    """Add `episodes` to `directory` under a tag, as one new file, and return the file's path.

    Any number of processes may write at once. A shard appears whole or not at all.

    Args:
        episodes: what `collect` returned.
        directory: made if it does not exist.
        split: `'train'` or `'eval'`.
        epoch: a whole number, 0 or more.
        temperature: that of the policy. It is compared in 32 bits.
    """
    if not isinstance(episodes, Episodes):
        raise TypeError(f"save_shard takes Episodes first, got a {type(episodes).__name__}.")
    name = f"{time.time_ns()}-{uuid.uuid4().hex[:12]}-n{len(episodes)}.npz"
    return episodes.save(_folder(directory, split, epoch, temperature) / name)


def wait_for_episodes(
    directory: PathLike,
    n_episodes: int,
    *,
    split: str = "train",
    epoch: int = 0,
    temperature: float = 1.0,
    timeout: float = 600.0,
    max_bytes: float = MAX_BYTES,
) -> Episodes:
    """Wait until the shards of a tag hold `n_episodes`, and return exactly that many, oldest first.

    The tag is as in `save_shard`. No file is changed or removed.

    Args:
        timeout: in seconds; 0 looks once, and `math.inf` waits for ever.
        max_bytes: shards that are larger in all are refused. The default is 4 GiB.

    Raises:
        TimeoutError: there are too few. The message has their number, and the tags that exist.
        StorageError: a shard is damaged, or does not match the others.
    """
    n_episodes = positive_int("n_episodes", n_episodes)
    if not isinstance(timeout, numbers.Real) or not float(timeout) >= 0:
        raise ValueError(f"timeout must be a number of seconds, 0 or more, got {timeout!r}.")
    folder = _folder(directory, split, epoch, temperature)
    if folder.parent.is_file():
        raise NotADirectoryError(f"{folder.parent} is a file. Give the directory of the shards.")
    deadline = time.monotonic() + timeout
    while sum((shards := _oldest(folder, n_episodes)).values()) < n_episodes:
        if time.monotonic() >= deadline:
            tags = sorted(folder.parent.glob("*-epoch*-temperature*"), key=os.path.getmtime)
            raise TimeoutError(
                f"After {timeout:g} s, {folder} has {sum(shards.values())} of {n_episodes} "
                "episodes. Check that the collectors are running, or raise the timeout. The latest "
                f"tags written: {', '.join(tag.name for tag in tags[-5:]) or 'none'}."
            )
        time.sleep(_POLL_SECONDS)

    size = sum(path.stat().st_size for path in shards)
    check_size(f"{n_episodes:,} episodes in {folder} need", size, max_bytes, "Ask for fewer")
    *whole, last = _read_alike(shards, max_bytes)
    return Episodes.concatenate([*whole, last[: n_episodes - sum(map(len, whole))]])


def _folder(directory: PathLike, split: str, epoch: int, temperature: float | None) -> Path:
    if split not in _SPLITS:
        raise ValueError(f"split must be 'train' or 'eval', got {split!r}.")
    if np.ndim(epoch) or np.asarray(epoch).dtype.kind not in "iu" or epoch < 0:
        raise ValueError(f"epoch must be a whole number, 0 or more, got {epoch!r}.")
    if temperature is None:
        raise ValueError("temperature is None. For a policy that has none, leave it out.")
    # In 32 bits, a policy's own temperature and the literal it was made from give one name.
    rounded = str(np.float32(abs(float(as_temperature(temperature)))))
    return Path(directory).expanduser() / f"{split}-epoch{int(epoch)}-temperature{rounded}"


def _oldest(folder: Path, wanted: int) -> dict[Path, int]:
    """The first shards that hold `wanted` episodes, or all there are, with the count of each."""
    shards = {}
    for name in sorted(os.listdir(folder)) if folder.exists() else ():
        if wanted > 0 and (match := _NAME.fullmatch(name)) and (count := int(match[1])):
            shards[folder / name] = count
            wanted -= count
    return shards


def _read_alike(shards: dict[Path, int], max_bytes: float) -> list[Episodes]:
    """Load the shards, each of which must hold its count of episodes and fit with the first."""
    parts: list[Episodes] = []
    for path, count in shards.items():
        parts.append(part := read(path, ("episodes",), max_bytes=max_bytes))
        if len(part) != count:
            raise StorageError(
                f"{path} holds {len(part)} episodes, and its name says {count}. Restore its name, "
                "or delete it."
            )
        try:
            Episodes.concatenate([parts[0][:0], part[:0]])
        except ValueError as error:
            raise StorageError(f"{path} does not match {min(shards).name}. {error}") from None
    return parts
