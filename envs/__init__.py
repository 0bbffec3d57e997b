"""The twelve tasks, and what it takes to write another."""

from jumpylite.envs._check import check_env
from jumpylite.envs._pipeline import PipelineEnv
from jumpylite.envs._registry import create, get_environment, lookup, names, register_environment
from jumpylite.envs._video import save_video, show_video
from jumpylite.protocol import Env, State, Wrapper

__all__ = [
    "Env",
    "PipelineEnv",
    "State",
    "Wrapper",
    "check_env",
    "create",
    "get_environment",
    "lookup",
    "names",
    "register_environment",
    "save_video",
    "show_video",
]
