"""Machine code on disk, under a digest of all that decides it.

What is read from here is run. So a folder or a file that anyone else could have written is not
used, and an entry holds a checksum of its name and contents. Trouble with the disk only costs time.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import json
import logging
import os
import re
import sys
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path

import llvmlite
import llvmlite.binding as llvm
import numpy as np

VARIABLE = "JUMPYLITE_CACHE"
_MOST_BYTES = 256 * 2**20
_OURS = re.compile(r"[0-9a-f]{64}(\.[0-9a-f]{32})?")  # An entry, or one that is being written.
_PACKAGE = Path(__file__).parent.parent


def _source(fact: Callable[[Path], bytes]) -> bytes | None:
    """A digest of a fact about each file of the package that writes the code, if it has files."""
    try:
        files = [
            (path.relative_to(_PACKAGE).as_posix(), hashlib.sha256(fact(path)).digest())
            for path in sorted(_PACKAGE.rglob("[!.]*.py"))
        ]
    except OSError:
        return None
    return hashlib.sha256(repr(files).encode()).digest() if files else None


def _last_change(path: Path) -> bytes:
    return str(path.stat().st_ctime_ns).encode()


# Taken before the rest of the package is imported. Until a file is written, they are what runs.
# Contents could not tell that: an edit may have been reloaded and then undone.
_WRITTEN, _IMPORTED = _source(_last_change), _source(Path.read_bytes)


def kept(key: object, make: Callable[[], list[bytes]]) -> list[bytes]:
    """What `make` gives, from the disk if it is there.

    The `repr` of `key` must tell all that it depends on, but for our source and what that runs on.
    """
    if not (path := _path()) or not _IMPORTED or _source(_last_change) != _WRITTEN:
        return make()
    compiler = llvmlite.__version__, llvm.llvm_version_info, llvm.get_default_triple()
    whole = key, _IMPORTED, compiler, np.__version__, sys.version
    name = hashlib.sha256(repr(whole).encode()).hexdigest()
    with contextlib.suppress(OSError), _private_folder(path) as folder:
        return _read(folder, name)
    parts = make()
    try:
        path.mkdir(0o700, parents=True, exist_ok=True)
        with _private_folder(path) as folder:
            _write(folder, name, parts)
            _trim(folder)
    except OSError as error:
        _warn(path, error.strerror or str(error))
    return parts


def _path() -> Path | None:
    chosen = os.path.expanduser(os.environ.get(VARIABLE, ""))
    if chosen == "off" or os.name != "posix":  # Elsewhere, a mode does not tell who can write.
        return None
    if os.path.isabs(chosen):
        return Path(chosen, "kernels")
    if chosen:
        raise ValueError(f"Set {VARIABLE} to a folder's absolute path, or to off; got {chosen!r}.")
    caches = os.environ.get("XDG_CACHE_HOME", ""), os.path.expanduser("~/.cache")
    return next((Path(x, "jumpylite", "kernels") for x in caches if os.path.isabs(x)), None)


@functools.cache
def _warn(path: Path, reason: str) -> None:
    logging.getLogger("jumpylite").warning(
        f"Kernels cannot be kept in {path} ({reason}), so each process compiles its own. Set "
        f"{VARIABLE} to another folder, or to off."
    )


@contextlib.contextmanager
def _private(name: str | Path, flags: int, folder: int | None = None) -> Iterator[int]:
    """What was opened is checked, and not its name, which could come to mean something else."""
    opened = os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600, dir_fd=folder)
    try:
        status = os.fstat(opened)
        if status.st_uid != os.geteuid() or status.st_mode & 0o077:
            raise PermissionError("other users have access to it")
        yield opened
    finally:
        os.close(opened)


def _private_folder(path: Path) -> contextlib.AbstractContextManager[int]:
    return _private(path, os.O_RDONLY | os.O_DIRECTORY)


def _checksum(name: str, contents: bytes) -> bytes:
    return hashlib.sha256(name.encode() + contents).digest()


def _read(folder: int, name: str) -> list[bytes]:
    with _private(name, os.O_RDONLY, folder) as opened, open(opened, "rb", closefd=False) as file:
        if file.read(32) != _checksum(name, file.read() or b""):
            raise OSError("The entry is damaged.")
        with contextlib.suppress(OSError):  # A folder that is read-only still serves.
            os.utime(opened)
        file.seek(32)
        return [file.read(size) for size in json.loads(file.readline())]


def _write(folder: int, name: str, parts: list[bytes]) -> None:
    """An entry takes its name only when it is whole, and is never changed after that."""
    contents = b"".join([json.dumps(list(map(len, parts))).encode(), b"\n", *parts])
    partial, flags = f"{name}.{uuid.uuid4().hex}", os.O_WRONLY | os.O_CREAT | os.O_EXCL
    try:
        with _private(partial, flags, folder) as opened, open(opened, "wb", closefd=False) as file:
            file.write(_checksum(name, contents) + contents)
        os.replace(partial, name, src_dir_fd=folder, dst_dir_fd=folder)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(partial, dir_fd=folder)


def _trim(folder: int) -> None:
    """Delete what was used longest ago, until the rest fits. Other processes may do so too."""
    files, total = [], 0
    for name in filter(_OURS.fullmatch, os.listdir(folder)):
        with contextlib.suppress(FileNotFoundError):
            status = os.lstat(name, dir_fd=folder)
            files.append((status.st_mtime_ns, status.st_size, name))
    for _, size, name in sorted(files, reverse=True):
        if (total := total + size) > _MOST_BYTES:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(name, dir_fd=folder)
