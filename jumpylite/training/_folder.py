"""The folder of a run: its checkpoint, its latest policy and its curve."""

import hashlib
import json
from pathlib import Path

import jax
import numpy as np

from jumpylite import physics, rollouts
from jumpylite._util.files import PathLike, check_writable
from jumpylite._util.types import EnvLike, Json, PyTree
from jumpylite.training._curve import Columns

CHECKPOINT, POLICY, CURVE, PLOT = "checkpoint.npz", "policy.npz", "curve.csv", "curve.png"
_CODE = "the env's options, model or code, or the libraries that compile it"


class Folder:
    """A folder that holds nothing of another run. `identity` is all that makes a run this one."""

    def __init__(self, path: PathLike, identity: Json) -> None:
        self.path, self._identity = Path(path).expanduser(), json.loads(json.dumps(identity))
        check_writable(self.path / CHECKPOINT)
        self._is_begun()

    def identify(self, env: EnvLike, program: str) -> None:
        """Add the text of an iteration's program, which shows any change to the env's code."""
        if isinstance(sys := getattr(env, "sys", None), physics.System):
            program += rollouts._model_digest(sys)  # The C engine keeps it outside the program.
        self._identity[_CODE] = hashlib.sha256(program.encode()).hexdigest()

    def _is_begun(self) -> bool:
        """Whether there is a checkpoint of this run. Raises if there are files of another."""
        if not (self.path / CHECKPOINT).exists():
            if found := [name for name in (POLICY, CURVE, PLOT) if (self.path / name).exists()]:
                raise FileExistsError(
                    f"{self.path} holds {found[0]} from another run, which has no {CHECKPOINT} to "
                    "go on from. Use another folder."
                )
            return False
        with rollouts._opened(self.path / CHECKPOINT, ("checkpoint",)) as file:
            saved = dict(file.header["identity"])
        if changed := [name for name, x in self._identity.items() if saved.get(name) != x]:
            told = (x if x == _CODE else f"{x}, which is {saved.get(x)} there" for x in changed)
            raise FileExistsError(
                f"{self.path} holds another run. It differs from this one in {'; '.join(told)}. "
                "Use another folder, or give the same as before to go on with that run."
            )
        return True

    def load(self, like: PyTree) -> PyTree:
        """The tree that was saved last, which is built as `like` is; or None."""
        if not self._is_begun():
            return None
        leaves, structure = jax.tree.flatten(like)
        with rollouts._opened(self.path / CHECKPOINT, ("checkpoint",)) as file:
            arrays = file.arrays()
            return jax.tree.unflatten(
                structure, [_as(x, arrays[str(i)]) for i, x in enumerate(leaves)]
            )

    def save(self, tree: PyTree, policy: rollouts.Policy, curve: Columns) -> None:
        """Replace each file at once, the checkpoint first, since the others follow from it."""
        self._is_begun()  # Another run may have started in the folder at the same time.
        leaves = (jax.random.key_data(x) if _is_key(x) else x for x in jax.tree.leaves(tree))
        arrays = {str(i): np.asarray(x) for i, x in enumerate(leaves)}
        rollouts._write(self.path / CHECKPOINT, "checkpoint", {"identity": self._identity}, arrays)
        policy.save(self.path / POLICY)
        rollouts._write_csv({name: x.tolist() for name, x in curve.items()}, self.path / CURVE)


def _is_key(x: PyTree) -> bool:
    """Whether `x` is a typed random key, which a file holds as its numbers."""
    return isinstance(x, jax.Array) and jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key)


def _as(like: PyTree, x: PyTree) -> PyTree:
    return jax.random.wrap_key_data(x, impl=jax.random.key_impl(like)) if _is_key(like) else x
