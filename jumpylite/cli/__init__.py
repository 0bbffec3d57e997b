"""The `jumpylite` command."""

from jumpylite.cli._main import main

__all__ = ["main"]
