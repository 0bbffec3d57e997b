"""Reading models."""

import copy
import os
from collections.abc import Callable
from pathlib import Path

import mujoco

from jumpylite._util.checks import models_in
from jumpylite.physics._model.compiled import Model, disable_log_file
from jumpylite.physics._model.system import System

_MISSING_PART = (
    "A model file names its meshes, textures and includes by paths from its own folder, so keep "
    "the robot's folder whole, or correct the path. MuJoCo does not read ROS's package:// paths."
)


def load(source: str | os.PathLike[str] | mujoco.MjModel | mujoco.MjSpec) -> System:
    """Load a model from the path of an MJCF or URDF file, XML text, an `MjModel` or an `MjSpec`.

    An `MjModel` or `MjSpec` is copied, so it stays as it is, and later changes have no effect.

    Raises:
        FileNotFoundError: there is no such file.
        ValueError: MuJoCo cannot compile the model. The message has its reason. Also if the
            model's timestep is not positive, or it enables sleep or IPC.
    """
    disable_log_file()
    if isinstance(source, mujoco.MjModel):
        return System(Model(copy.copy(source)).checked())
    if isinstance(source, mujoco.MjSpec):
        return _compiled("the MjSpec", source.copy().compile)
    if not isinstance(source, (str, os.PathLike)):
        raise TypeError(
            "physics.load takes a path, XML text, an MjModel or an MjSpec, got a "
            f"{type(source).__name__}."
        )
    is_text = isinstance(source, str) and source.lstrip("\ufeff \t\r\n").startswith("<")
    if is_text and not os.path.isfile(source):
        return _compiled("the XML text", lambda: mujoco.MjModel.from_xml_string(str(source)))
    path = Path(source).expanduser().absolute()
    if path.is_dir():
        raise FileNotFoundError(f"{path} is a folder, and not a model file.{models_in(path)}")
    if not path.is_file():
        cure = "Pass the path of an MJCF file, or its XML text."
        if not Path(source).expanduser().is_absolute():
            cure += " A relative path starts from the working directory."
        raise FileNotFoundError(f"There is no model file at {path}. {cure}")
    return _compiled(str(path), lambda: mujoco.MjModel.from_xml_path(str(path)))


def refreshed(mj: mujoco.MjModel) -> System:
    """Load a model that may have been written to, with no `mj_setConst` afterwards.

    MJX reads few of the constants that this leaves out of date, but MuJoCo goes by them.
    """
    disable_log_file()
    return System(Model(mj).edited({}))


def _compiled(where: str, compile_model: Callable[[], mujoco.MjModel]) -> System:
    try:
        mj = compile_model()
    except ValueError as error:
        reason = str(error).strip()
        if "Error opening file" in reason:
            reason += f". {_MISSING_PART}"
        raise ValueError(f"MuJoCo cannot load {where}. {reason}") from None
    return System(Model(mj).checked())
