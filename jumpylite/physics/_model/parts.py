"""The rows of a state that belong to one part of the model, as `state.body('trunk')` gives them."""

from collections.abc import Callable
from typing import NamedTuple

import mujoco
import numpy as np

from jumpylite._util.checks import suggestion
from jumpylite._util.types import Array


class _Source(NamedTuple):
    field: str
    rows: str  # Which of a part's addresses says where it is in the field.
    is_table: bool  # Whether a row is a vector.


def _sources(names: str, rows: str, is_table: bool, prefix: str = "") -> dict[str, _Source]:
    return {name: _Source(prefix + name, rows, is_table) for name in names.split()}


_OF_A_BODY = """cacc cfrc_ext cfrc_int cinert crb cvel subtree_angmom subtree_com subtree_linvel
    xfrc_applied ximat xipos xiquat xmat xpos xquat"""
_OF_A_DOF = """qLDiagInv qacc qacc_smooth qacc_warmstart qfrc_actuator qfrc_applied qfrc_bias
    qfrc_constraint qfrc_passive qfrc_smooth qvel"""
_SOURCES = {
    "body": _sources(_OF_A_BODY, "id", True),
    "joint": _sources("xanchor xaxis", "id", True)
    | _sources("qpos", "qpos", False)
    | _sources("plastic", "plastic", False)
    | _sources(_OF_A_DOF, "dof", False)
    | _sources("cdof cdof_dot", "dof", True),
    "site": _sources("xmat xpos xquat", "id", True, "site_"),
    "geom": _sources("xmat xpos xquat", "id", True, "geom_"),
    "actuator": _sources("ctrl", "ctrl", False)
    | _sources("force length velocity", "out", False, "actuator_"),
}


class Directory:
    """The names and addresses of a model's parts, in plain values that outlive the model.

    It is in the structure of every state, which JAX compares on each call of a jitted function.
    """

    def __init__(self, mj: mujoco.MjModel) -> None:
        counts = mj.nbody, mj.njnt, mj.nsite, mj.ngeom, mj.nactuator
        self.names = {
            kind: [getattr(mj, kind)(index).name for index in range(count)]
            for kind, count in zip(_SOURCES, counts, strict=True)
        }
        nq = np.diff(mj.jnt_qposadr, append=mj.nq)
        spans = {
            "qpos": (mj.jnt_qposadr, nq),
            "dof": (mj.jnt_dofadr, np.diff(mj.jnt_dofadr, append=mj.nv)),
            "plastic": (mj.jnt_plasticadr, nq * (mj.jnt_plasticadr >= 0)),
            "ctrl": (mj.actuator_ctrladr, mj.actuator_ctrlnum),
            "out": (mj.actuator_outadr, mj.actuator_outnum),
        }
        self.spans = {k: np.c_[start, start + size].tolist() for k, (start, size) in spans.items()}
        self._text = repr((self.names, self.spans))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Directory) and self._text == other._text

    def __hash__(self) -> int:
        return hash(self._text)

    def __repr__(self) -> str:
        return "<names>"

    def index(self, kind: str, which: str | int) -> int:
        """The number of the part with this name or number."""
        names = self.names[kind]
        if isinstance(which, str) and which and which in names:
            return names.index(which)
        if isinstance(which, (int, np.integer)) and 0 <= which < len(names):
            return int(which)
        known = list(filter(None, names))
        raise ValueError(
            f"The model has no {kind} {which!r}.{suggestion(str(which), known)} Give a number "
            f"below {len(names)}, or one of the names {known}."
        )


class Part:
    """Has the attributes and the shapes of `MjData`'s own view, behind any axes of a batch."""

    id: int
    name: str

    def __init__(
        self, directory: Directory, read: Callable[[str], Array], kind: str, which: str | int
    ) -> None:
        index = directory.index(kind, which)
        name = directory.names[kind][index]
        vars(self).update(_spans=directory.spans, _read=read, _kind=kind, id=index, name=name)

    def __getattr__(self, name: str) -> Array:
        own = vars(self)
        if name.startswith("_"):
            raise AttributeError(name)
        if name not in (sources := _SOURCES[own["_kind"]]):
            raise AttributeError(f"{self} has no {name!r}; it has {', '.join(sources)}.")
        field, rows, is_table = sources[name]
        where = self.id if rows == "id" else slice(*own["_spans"][rows][self.id])
        value = own["_read"](field)
        return value[..., where, :] if is_table else value[..., where]

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError("A state is immutable. Use state.replace with the whole field.")

    def __dir__(self) -> list[str]:
        return ["id", "name", *_SOURCES[vars(self)["_kind"]]]

    def __repr__(self) -> str:
        return f"<{vars(self)['_kind']} {self.name or self.id!r}>"
