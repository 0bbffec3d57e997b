"""The values of `--set OPTION=A,B,C`."""

import argparse
import ast
import contextlib
import math
from collections.abc import Callable, Iterator
from typing import Any

_WORDS = {"true": True, "false": False, "none": None, "null": None, "inf": math.inf}
_CLOSERS = {"(": ")", "[": "]", "{": "}", "'": "'", '"': '"'}

Setting = tuple[str, list[object]]


def parse_setting(text: str) -> Setting:
    """`'a.b=1,(2,3),x'` gives `('a.b', [1, (2, 3), 'x'])`."""
    name, equals, values = text.partition("=")
    parts = [part.strip() for part in _split(values)]
    if not equals or not all(name.strip().split(".")) or not all(parts):
        raise argparse.ArgumentTypeError(f"expected OPTION=A,B,C with no part empty, got {text!r}")
    return name.strip(), [_value(part) for part in parts]


def nest(settings: list[Setting], choose: Callable[[str, list[object]], object]) -> dict[str, Any]:
    """The env options, with dotted names as nested dicts and each value `choose(name, values)`."""
    options: dict[str, Any] = {}
    for index, (name, values) in enumerate(settings):
        for earlier, _ in settings[:index]:
            if f"{name}.".startswith(f"{earlier}.") or earlier.startswith(f"{name}."):
                raise ValueError(f"--set gives {min(name, earlier)} twice. Give it once.")
        *parents, last = name.split(".")
        node = options
        for parent in parents:
            node = node.setdefault(parent, {})
        node[last] = choose(name, values)
    return options


def nest_single(settings: list[Setting], command: str) -> dict[str, Any]:
    """`nest` for a command that takes one value of each option."""

    def only(name: str, values: list[object]) -> object:
        if len(values) > 1:
            raise ValueError(
                f"{command} takes one value of {name}, got {len(values)}. Write a pair as "
                f"'{name}=(1,2)', or try several values with jumpylite sweep."
            )
        return values[0]

    return nest(settings, only)


def _split(text: str) -> Iterator[str]:
    """Split at the commas that are outside brackets and quotes."""
    start = 0
    closers: list[str] = []
    for index, char in enumerate(text):
        quoted = closers and closers[-1] in "'\""
        apostrophe = char == "'" and text[index - 1 : index].isalnum()
        if closers and char == closers[-1]:
            closers.pop()
        elif char in _CLOSERS and not quoted and not apostrophe:
            closers.append(_CLOSERS[char])
        elif char == "," and not closers:
            yield text[start:index]
            start = index + 1
    if closers:
        raise argparse.ArgumentTypeError(f"{text!r} lacks a closing {closers[-1]}")
    yield text[start:]


class _Words(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.Constant:
        return ast.Constant(_WORDS.get(node.id.lower(), node.id))


def _value(text: str) -> object:
    for number in (int, float):
        with contextlib.suppress(ValueError):
            return number(text)
    if text[0] not in _CLOSERS:
        return _WORDS.get(text.lower(), text)
    try:
        return ast.literal_eval(_Words().visit(ast.parse(text, mode="eval")))
    except (SyntaxError, ValueError, TypeError):
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a tuple, list, dict or quoted text"
        ) from None
