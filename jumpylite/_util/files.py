"""Writing a file so that its path holds the old file or the whole new one."""

import contextlib
import os
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import IO

PathLike = str | os.PathLike[str]
MODEL_SUFFIXES = (".xml", ".mjcf", ".urdf")


def file_path(path: PathLike) -> Path:
    """The path of a file to write, with `~` expanded."""
    if os.fspath(path).endswith(("/", os.sep)):  # `Path` would drop the slash.
        raise IsADirectoryError(f"{path} names a directory. Give the path of a file.")
    return Path(path).expanduser()


def check_writable(path: Path) -> None:
    """Raise unless a file can be put at `path`, once the folders that it lacks are made."""
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a directory. Give the path of a file.")
    if path.exists() and not path.is_file():  # Renaming over a device or a pipe would destroy it.
        raise OSError(f"{path} is not a regular file. Give the path of a file.")
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not folder.is_dir():
        raise NotADirectoryError(f"Cannot write {path}, because {folder} is not a directory.")
    if not os.access(folder, os.W_OK):
        raise PermissionError(f"Cannot write {path}, because {folder} is not writable.")


@contextlib.contextmanager
def atomic(path: Path) -> Iterator[IO[bytes]]:
    """Open a file that takes the place of `path` only once it is whole and on the disk."""
    check_writable(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    # Through a link, as an ordinary write would go.
    target = path.resolve()
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("xb") as file:
            with contextlib.suppress(FileNotFoundError):
                shutil.copymode(target, partial)
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    except OSError as error:
        if error.errno is not None:  # A full disk names no file, and others name the hidden one.
            raise OSError(error.errno, error.strerror, os.fspath(path)) from None
        raise
    finally:
        partial.unlink(missing_ok=True)
