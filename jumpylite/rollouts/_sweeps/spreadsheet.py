"""Tables as CSV files that a spreadsheet opens safely."""

import csv
import io
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from jumpylite._util.files import atomic

_FORMULA_STARTS = ("=", "+", "-", "@")


def write_csv(columns: Mapping[str, Sequence[object]], path: Path) -> None:
    """Write a header and a row for each entry of the columns, atomically, in UTF-8."""
    text = io.StringIO()
    rows = [list(columns), *zip(*columns.values(), strict=True)]
    csv.writer(text).writerows(map(_cell, row) for row in rows)
    with atomic(path) as file:
        file.write(text.getvalue().encode(errors="backslashreplace"))


def holds_results(path: Path) -> bool:
    """Whether `path` is a file with rows that are not those of failed runs."""
    if not path.is_file():
        return False
    with open(path, newline="", encoding="utf-8", errors="replace") as file:
        try:
            return not all(row.get("error") for row in csv.DictReader(file))
        except csv.Error:  # Then it is not ours to judge.
            return True


def _cell(value: object) -> object:
    if value is None or isinstance(value, (int, float, np.number)):
        return value
    text = str(value.tolist() if hasattr(value, "tolist") else value)
    # A leading apostrophe is how a spreadsheet is told that a cell is text.
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text
