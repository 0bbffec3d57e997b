"""Reading models."""

from __future__ import annotations

import copy
import os
from pathlib import Path

import mujoco

from jumpylite.physics._model import Model, disable_log_file
from jumpylite.physics._system import System


def load(source: str | os.PathLike[str] | mujoco.MjModel) -> System:
    """Load a model from the path of an MJCF or URDF file, from XML text, or from an `MjModel`.

    An `MjModel` is copied, so later changes to it have no effect.

    Raises:
        FileNotFoundError: there is no such file.
        ValueError: MuJoCo cannot compile the model. The message has its reason. Also if the
            model's timestep is not positive, or it enables sleep or IPC.
    """
    disable_log_file()
    if isinstance(source, mujoco.MjModel):
        return System(Model(copy.copy(source)).checked())
    if not isinstance(source, (str, os.PathLike)):
        raise TypeError(
            f"physics.load takes a path, XML text or an MjModel, got a {type(source).__name__}."
        )
    is_text = isinstance(source, str) and source.lstrip("\ufeff \t\r\n").startswith("<")
    if is_text and not os.path.isfile(source):
        where, compile_model, argument = "the XML text", mujoco.MjModel.from_xml_string, str(source)
    else:
        path = Path(source).expanduser().absolute()
        if not path.is_file():
            raise FileNotFoundError(
                f"There is no model file at {path}. Pass the path of an MJCF file, or its XML text."
            )
        where, compile_model, argument = str(path), mujoco.MjModel.from_xml_path, str(path)
    try:
        mj = compile_model(argument)
    except ValueError as error:
        raise ValueError(f"MuJoCo cannot load {where}. {str(error).strip()}") from None
    return System(Model(mj).checked())
