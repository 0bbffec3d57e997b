"""Reads one line of the table in `table.py`, and binds a call's arguments to it."""

import re
from typing import Any

_PARAMETER = re.compile(r"(@@|[@~!]?)(\*{0,2})(\w*)(?:=(\(.*?\)|[^,]*))?(?:, |$)")

# Every function takes these, since newer releases of JAX add them to more and more functions.
HINTS = ("precision", "reduction_order")
PLACEMENTS = ("device", "out_sharding")


class Signature:
    """The parameters of a jax.numpy function, with their marks."""

    def __init__(self, name: str, parameters: str) -> None:
        self.name = name
        self.marks: dict[str, str] = dict.fromkeys(HINTS, "!")
        self.positional: list[str] = []
        self.required: list[str] = []  # The positional parameters that have no default.
        self.keywords = {*HINTS, *PLACEMENTS}
        self.default_none = set(PLACEMENTS)
        self.variadic = self.open_keywords = False

        by_position, slash, rest = parameters.partition("/")
        only_positional = by_position.count(",") if slash else 0
        starred = False
        for mark, stars, parameter, default in _PARAMETER.findall(by_position + rest[2:]):
            starred = starred or bool(stars)
            if stars == "**":
                self.open_keywords = True
            elif stars and parameter:
                self.variadic, self.marks["*"] = True, mark
            elif parameter:
                self.marks.setdefault(parameter, mark)
                if starred or len(self.positional) >= only_positional:
                    self.keywords.add(parameter)
                if not starred:
                    self.positional.append(parameter)
                    self.required += [] if default else [parameter]
                if default == "None":
                    self.default_none.add(parameter)

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        """The arguments that can change the result, by name. Those for `*args` are under "*"."""
        given = dict(zip(self.positional, args, strict=False))
        if self.variadic:
            given["*"] = args[len(given) :]
        elif len(args) > len(given):
            raise TypeError(
                f"{self.name} takes at most {len(given)} arguments by position, got {len(args)}."
            )
        for name, value in kwargs.items():
            if name not in self.keywords and not self.open_keywords:
                valid = sorted(self.keywords.difference(HINTS, PLACEMENTS))
                raise TypeError(
                    f"{self.name} takes no keyword {name!r}. It takes {', '.join(valid) or 'none'}."
                )
            if name in given:
                raise TypeError(f"{self.name} got {name!r} both by position and by keyword.")
            given[name] = value
        for name in self.required:
            if name not in given:
                raise TypeError(f"{self.name} needs the argument {name!r}.")
        return {
            name: value
            for name, value in given.items()
            if self.marks.get(name) != "!" and (value is not None or name not in self.default_none)
        }
