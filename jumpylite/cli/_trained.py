"""The options with which `--policy` was trained, which stand wherever `--set` gives no other."""

import inspect
import os
import reprlib
from collections.abc import Iterator, Sequence

from jumpylite import envs, rollouts
from jumpylite._util.types import Json
from jumpylite.cli._arguments import is_model
from jumpylite.cli._output import say
from jumpylite.cli._settings import Setting


def settings(
    name: str, policy: rollouts.Policy | None, given: list[Setting], in_use: Sequence[Setting] = ()
) -> list[Setting]:
    """Those `given`, and those of `policy` if it was made for the env `name`.

    It says which the policy adds, unless they are `in_use` already.
    """
    if not policy or not (options := policy._env_options()):
        return given
    name, maker = envs._lookup(name)
    if isinstance(maker, type) and policy.made_for not in (name, maker.__name__):
        return given
    # A function that makes the same task need not have the same options.
    taken = {**inspect.signature(envs.create).parameters, **inspect.signature(maker).parameters}
    if all(x.kind is not x.VAR_KEYWORD for x in inspect.signature(maker).parameters.values()):
        options = {option: x for option, x in options.items() if option in taken}
    added = list(_lacking(options, [option for option, _ in given]))
    models = {option: x for option, (x,) in added if isinstance(x, str) and is_model(x)}
    for option, file in models.items():
        if os.path.isabs(file) and not os.path.exists(file):
            raise FileNotFoundError(
                f"The policy was made with the model {file}, which is not there. Name your copy "
                f"of it with --set {option}=PATH."
            )
    if added and given + added != in_use:
        told = ", ".join(f"{k}={models.get(k) or reprlib.repr(x)}" for k, (x,) in added)
        say(f"using {told}, with which the policy was made.")
    return given + added


def _lacking(options: Json, given: list[str], prefix: str = "") -> Iterator[Setting]:
    for option, value in options.items():
        name = prefix + option
        if not any(f"{x}.".startswith(f"{name}.") for x in given):
            yield name, [value]
        elif name not in given and isinstance(value, dict):
            yield from _lacking(value, given, f"{name}.")
