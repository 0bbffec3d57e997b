"""Without PyTorch, its adapters can be imported, and say what to install."""

import sys

import pytest

from jumpylite.interop import sb3, torch


@pytest.mark.parametrize(
    ("use", "module", "extra"),
    [
        (lambda: sb3.make_vec_env("pendulum"), "stable_baselines3", "sb3"),
        (lambda: torch.VecEnv("pendulum"), "torch", "torch"),
        (lambda: torch.differentiable(abs), "torch", "torch"),
    ],
)
def test_the_error_names_the_install_command(use, module, extra, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ModuleNotFoundError, match=rf'{module}, .* pip install "\.\[{extra}\]"'):
        use()
