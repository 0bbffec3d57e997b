import types

import pytest

from jumpylite.cli import main
from jumpylite.envs._tools import registry
from tests.rollouts.data.dial import Dial


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    """Run the command in an empty directory, with the env `dial` registered."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(registry, "_ENVS", registry._ENVS | {"dial": Dial})

    def run(line, *more):
        try:
            status = main([*line.split(), *more])
        except SystemExit as exit:
            status = exit.code
        out, err = capsys.readouterr()
        return types.SimpleNamespace(status=status, out=out, err=err)

    return run
