"""The folder of a run: its checkpoint, its latest policy and its curve."""

import hashlib
import json
import uuid
from pathlib import Path

import jax
import numpy as np

import jumpylite as jp
from jumpylite import rollouts
from jumpylite._core import is_typed_key
from jumpylite._core.leaves import keys_like
from jumpylite._util.files import PathLike, check_writable
from jumpylite._util.types import EnvLike, Json, PyTree
from jumpylite.training._curve import Columns

CHECKPOINT, POLICY, CURVE = "checkpoint.npz", "policy.npz", "curve.csv"
_CODE = "the env's options, model or code, or the libraries or the processor that run it"


class Folder:
    """A folder that holds nothing of another run. `identity` is all that makes a run this one."""

    def __init__(self, path: PathLike, identity: Json) -> None:
        self.path, self._identity = Path(path).expanduser(), json.loads(json.dumps(identity))
        # A stamp names the writer of a checkpoint, and which of its saves that was.
        self._writer, self._loaded = uuid.uuid4().hex, ""
        check_writable(self.path / CHECKPOINT)
        self._stamp()

    def identify(self, env: EnvLike, program: str) -> None:
        """Add the text of an iteration's program, which shows any change to the env's code."""
        program += rollouts._env_model_digest(env)  # The C engine keeps it outside the program.
        self._identity["program"] = hashlib.sha256(program.encode()).hexdigest()

    def _stamp(self) -> str:
        """That of this run's checkpoint, or `''` without one. Raises for files of another run."""
        if not (self.path / CHECKPOINT).exists():
            for found in *self.path.glob(POLICY), *self.path.glob("curve.*"):
                raise FileExistsError(
                    f"{self.path} holds {found.name} from another run, which has no {CHECKPOINT} "
                    "to go on from. Use another folder."
                )
            return ""
        with rollouts._opened(self.path / CHECKPOINT, ("checkpoint",)) as file:
            saved, stamp, releases = (file.header[x] for x in ("identity", "stamp", "releases"))
        if changed := [name for name, x in self._identity.items() if saved.get(name) != x]:
            told = [f"{x}, which is {saved.get(x)} there" for x in changed if x != "program"]
            same = "" if releases == _releases() else f", with {releases} installed,"
            raise FileExistsError(
                f"{self.path} holds another run. It differs from this one in "
                f"{'; '.join(told) or _CODE}. Use another folder, or give the same as before{same} "
                "to go on with that run. Its policy can be used as it is."
            )
        return stamp

    def load(self, like: PyTree) -> PyTree:
        """The tree that was saved last, which is built as `like` is; or None."""
        self._loaded = self._stamp()
        if not self._loaded:
            return None
        leaves, structure = jax.tree.flatten(like)
        with rollouts._opened(self.path / CHECKPOINT, ("checkpoint",)) as file:
            arrays = file.arrays()
            return jax.tree.unflatten(
                structure, [_as(x, arrays[str(i)]) for i, x in enumerate(leaves)]
            )

    def save(self, tree: PyTree, policy: rollouts.Policy, curve: Columns) -> None:
        """Replace each file at once, the checkpoint first, since the others follow from it."""
        stamp = self._stamp()  # Another run may have started in the folder at the same time.
        if stamp not in ("", self._loaded) and not stamp.startswith(self._writer):
            raise FileExistsError(
                f"Another process is saving this same run in {self.path}, so this one has stopped. "
                "Let that one finish, or use another folder."
            )
        stamp = f"{self._writer}/{uuid.uuid4().hex}"
        header = {"identity": self._identity, "stamp": stamp, "releases": _releases()}
        leaves = (jax.random.key_data(x) if is_typed_key(x) else x for x in jax.tree.leaves(tree))
        arrays = {str(i): np.asarray(x) for i, x in enumerate(leaves)}
        rollouts._write(self.path / CHECKPOINT, "checkpoint", header, arrays)
        policy.save(self.path / POLICY)
        rollouts._write_csv({name: x.tolist() for name, x in curve.items()}, self.path / CURVE)


def _releases() -> str:
    return f"jumpylite {getattr(jp, '__version__', 'from a checkout')} and JAX {jax.__version__}"


def _as(like: PyTree, x: PyTree) -> PyTree:
    return keys_like(like, x) if is_typed_key(like) else x
