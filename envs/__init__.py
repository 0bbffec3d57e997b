"""The twelve tasks, and what it takes to write another."""

from jumpylite.envs._base.pipeline import PipelineEnv
from jumpylite.envs._base.task import Task
from jumpylite.envs._tools.check import check_env
from jumpylite.envs._tools.registry import create, get_environment, names, register_environment
from jumpylite.envs._tools.registry import lookup as _lookup  # noqa: F401  For the sweeps.
from jumpylite.envs._tools.video import save_video, show_video
from jumpylite.envs.ant import Ant
from jumpylite.envs.halfcheetah import HalfCheetah
from jumpylite.envs.hopper import Hopper
from jumpylite.envs.humanoid import Humanoid
from jumpylite.envs.humanoidstandup import HumanoidStandup
from jumpylite.envs.inverted_double_pendulum import InvertedDoublePendulum
from jumpylite.envs.inverted_pendulum import InvertedPendulum
from jumpylite.envs.pendulum import Pendulum
from jumpylite.envs.pusher import Pusher
from jumpylite.envs.reacher import Reacher
from jumpylite.envs.swimmer import Swimmer
from jumpylite.envs.walker2d import Walker2d
from jumpylite.protocol import Env, State, Wrapper

__all__ = [
    "Ant",
    "Env",
    "HalfCheetah",
    "Hopper",
    "Humanoid",
    "HumanoidStandup",
    "InvertedDoublePendulum",
    "InvertedPendulum",
    "Pendulum",
    "PipelineEnv",
    "Pusher",
    "Reacher",
    "State",
    "Swimmer",
    "Task",
    "Walker2d",
    "Wrapper",
    "check_env",
    "create",
    "get_environment",
    "names",
    "register_environment",
    "save_video",
    "show_video",
]
