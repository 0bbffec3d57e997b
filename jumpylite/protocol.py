"""The env protocol: two pure functions, `reset` and `step`, and one `State`."""

from jumpylite._env.env import Env
from jumpylite._env.peer_wrappers import extend_peers_wrappers
from jumpylite._env.states import State
from jumpylite._env.wrapper import Wrapper

__all__ = ["Env", "State", "Wrapper"]

extend_peers_wrappers()
