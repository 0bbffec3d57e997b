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


def test_an_install_without_a_checkout_is_told_the_packages_themselves(monkeypatch, tmp_path):
    (tmp_path / "jumpylite-7.8.dist-info").mkdir()
    (tmp_path / "jumpylite-7.8.dist-info/METADATA").write_text(
        "Name: jumpylite\nVersion: 7.8\nRequires-Dist: numpy>=2.1\n"
        'Requires-Dist: ray>=2; extra == "ray"\nRequires-Dist: torch>=2; extra == "torch"\n'
        'Requires-Dist: tensordict>=1; extra == "torch"\n'
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(ModuleNotFoundError, match='Run pip install "torch>=2" "tensordict>=1", or'):
        torch.differentiable(abs)
