"""Every saved file: an `.npz` archive, with a JSON header that lays out its pytrees."""

import contextlib
import json
import math
import re
import warnings
import zipfile
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from pathlib import Path
from urllib.parse import quote

import jax
import numpy as np

import jumpylite as jp
from jumpylite._core import is_jax
from jumpylite._util.checks import MAX_BYTES, check_size
from jumpylite._util.files import PathLike, atomic, file_path
from jumpylite._util.types import Json, PyTree

VERSION = 1
_ZIP_START = b"PK\x03\x04"
_HEADER = "jumpylite"

Layout = Json | str | None


class StorageError(ValueError):
    """A file can't be loaded: it is damaged, foreign, too large or from a newer version."""


class ForeignArchive(StorageError):
    """A sound archive that something else wrote."""


def write(path: PathLike, kind: str, header: Json, arrays: dict[str, np.ndarray]) -> Path:
    """Write a file of this `kind` at exactly `path`, atomically."""
    path = file_path(path)
    # NumPy writes JAX's own types, such as bfloat16, as plain bytes.
    dtypes = {name: x.dtype.name for name, x in arrays.items() if x.dtype.isbuiltin == 2}
    arrays = {name: x.view(f"V{x.itemsize}") if name in dtypes else x for name, x in arrays.items()}
    text = json.dumps({"version": VERSION, "kind": kind, "dtypes": dtypes, **header})
    # Not `np.savez`, which before NumPy 2.2 would store `allow_pickle` as one more array.
    with atomic(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, x in {_HEADER: np.array(text), **arrays}.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, np.asanyarray(x), allow_pickle=False)
    return path


def began_as(path: Path, kind: str) -> bool:
    """Whether a file that can't be loaded starts as `write` starts one of this `kind`."""
    try:
        with path.open("rb") as stream:
            start = stream.read(1024)
    except OSError:
        return False
    # The header is the first member, whose name a zip file has at byte 30. Its text is UTF-32.
    named = re.search(rb'"kind": "(\w+)"', start.replace(b"\0", b""))
    return start[30:].startswith(_HEADER.encode()) and (not named or named[1] == kind.encode())


class File:
    """An open file, whose `header` has been checked."""

    def __init__(self, archive: zipfile.ZipFile, path: Path, max_bytes: float) -> None:
        self._archive, self._path, self._max_bytes = archive, path, max_bytes
        if f"{_HEADER}.npy" not in archive.namelist():
            raise ForeignArchive(
                f"{path} is not a jumpylite file: it has no {_HEADER!r} header. If one is packed "
                "inside it, unzip it first."
            )
        self.header: Json = json.loads(self._read(_HEADER).item())
        if self.header["version"] > VERSION:
            raise StorageError(
                f"{path} has format version {self.header['version']}, and this jumpylite reads up "
                f"to version {VERSION}. Upgrade jumpylite."
            )

    def arrays(self) -> dict[str, np.ndarray]:
        """Read every array."""
        self._check_size(sum(member.file_size for member in self._archive.infolist()))
        # Zip tools add entries for folders, and macOS adds a hidden twin of each file.
        members = [name for name in self._archive.namelist() if not name.startswith("__MACOSX/")]
        names = [name.removesuffix(".npy") for name in members if name.endswith(".npy")]
        arrays = {name: self._read(name) for name in names if name != _HEADER}
        return arrays | {name: arrays[name].view(to) for name, to in self.header["dtypes"].items()}

    def _check_size(self, size: int) -> None:
        with self.blamed():
            check_size("It holds", size, self._max_bytes, "Save smaller files")

    @contextlib.contextmanager
    def blamed(self) -> Iterator[None]:
        """Put the file's name before the message of a `ValueError` that does not mean damage."""
        try:
            yield
        except ValueError as error:
            raise StorageError(f"Cannot load {self._path}. {error}") from None

    def _read(self, name: str) -> np.ndarray:
        member = self._archive.getinfo(f"{name}.npy")
        self._check_size(member.file_size)
        with self._archive.open(member) as stream:
            # NumPy allocates whatever shape a member claims, before it reads any data.
            old = np.lib.format.read_magic(stream) == (1, 0)
            read = (
                np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
            )
            shape, _, dtype = read(stream)
            if dtype.hasobject:
                raise ValueError(f"{name!r} holds pickled objects, which are never loaded")
            if stream.tell() + math.prod(shape) * dtype.itemsize != member.file_size:
                raise ValueError(f"{name!r} is not as long as its shape {shape} requires")
            stream.seek(0)
            return np.lib.format.read_array(stream, allow_pickle=False)


@contextlib.contextmanager
def opened(path: Path, kinds: tuple[str, ...] = (), max_bytes: float = MAX_BYTES) -> Iterator[File]:
    """Open a file, of one of `kinds` if given. Any error in the block becomes a `StorageError`."""
    with path.open("rb") as stream:
        if not _ZIP_START.startswith(stream.read(len(_ZIP_START))):
            raise StorageError(f"{path} is not a jumpylite file: it is not an .npz archive.")
        try:
            with zipfile.ZipFile(stream) as archive:
                file = File(archive, path, max_bytes)
                if kinds and file.header["kind"] not in kinds:
                    raise StorageError(
                        f"{path} is a file of the kind {file.header['kind']!r}, where "
                        f"{' or '.join(map(repr, kinds))} is needed."
                    )
                yield file
        except (StorageError, MemoryError, Warning):
            raise
        # Damage surfaces as a dozen types, from zipfile, NumPy and json.
        except Exception as error:
            cause = f"{error} is missing" if isinstance(error, KeyError) else str(error).rstrip(".")
            raise StorageError(
                f"{path} is damaged or incomplete ({cause or type(error).__name__}). Restore it "
                "from a copy, or delete it."
            ) from error


def to_arrays(tree: dict[str, PyTree]) -> tuple[dict[str, np.ndarray], Layout]:
    """Return the leaves under names such as `'obs/position'`, and the layout of the containers.

    A container of another class than dict, list or tuple is laid out as a dict of its fields.
    """
    arrays: dict[str, np.ndarray] = {}

    def visit(node: PyTree, path: tuple[str, ...]) -> Layout:
        if node is None:
            return None
        if jax.tree_util.all_leaves([node]):
            name = "/".join(quote(part, safe="") for part in path)
            while name in arrays:  # Keys such as 1 and '1' are spelt alike.
                name += "'"
            arrays[name] = np.asarray(jp.to_numpy(node) if is_jax(node) else node)
            if arrays[name].dtype.kind not in "biufcV":
                raise TypeError(f"Only arrays and numbers can be stored, but {name} is {node!r}.")
            return name
        children = jax.tree.leaves_with_path(node, is_leaf=lambda x: x is not node)
        items = [[_key(step), visit(x, (*path, _text(step)))] for (step,), x in children]
        if type(node) in (list, tuple):
            return {type(node).__name__: [layout for _, layout in items]}
        return {"dict": items} | ({"ordered": True} if isinstance(node, OrderedDict) else {})

    return arrays, visit(tree, ())


def _text(step: object) -> str:
    return jax.tree_util.keystr((step,), simple=True)


def _key(step: object) -> object:
    is_keyed = isinstance(step, (jax.tree_util.DictKey, jax.tree_util.FlattenedIndexKey))
    return _encoded(step.key) if is_keyed else _text(step)  # type: ignore[attr-defined]


def _encoded(key: object) -> object:
    """A dict's key for JSON, which writes a subclass of `str`, `int` or `float` as its value."""
    key = key.item() if isinstance(key, np.generic) else key
    if isinstance(key, tuple):
        return list(map(_encoded, key))
    if isinstance(key, bytes):
        return {"bytes": key.hex()}
    return key if isinstance(key, str | int | float | None) else {"text": str(key)}


def _decoded(key: object) -> object:
    match key:
        case list():
            return tuple(map(_decoded, key))
        case {"bytes": digits}:
            return bytes.fromhex(digits)
        case {"text": text}:
            warnings.warn(
                f"The dict key {text} comes back as text, since a file can't hold its class. Keys "
                "that are text, numbers, bytes, None or tuples of them come back as they were.",
                stacklevel=2,
            )
            return text
    return key


def from_arrays(arrays: Mapping[str, np.ndarray], layout: Layout) -> PyTree:
    """The inverse of `to_arrays`."""
    match layout:
        case None:
            return None
        case str():
            return arrays[layout]
        case {"dict": items, "ordered": True}:
            return OrderedDict(from_arrays(arrays, {"dict": items}))
        case {"dict": items}:
            return {_decoded(key): from_arrays(arrays, child) for key, child in items}
        case {"list": children}:
            return [from_arrays(arrays, child) for child in children]
        case {"tuple": children}:
            return tuple(from_arrays(arrays, child) for child in children)
    raise ValueError(f"{layout!r} does not describe a tree of arrays.")
