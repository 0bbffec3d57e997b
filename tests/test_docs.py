"""The examples in the README, the manual and the notebooks run."""

import os
import re
from pathlib import Path

import nbclient
import nbformat
import pytest

from jumpylite.envs._tools import registry
from jumpylite.physics._model.system import VARIABLE

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
# Their examples compare bits, or train.
OPTIMIZED = {"README.md", "debugging.md", "training.md", "wrappers.md"}
# An example that needs packages beyond the `test` extra names them first, and stands alone.
EXAMPLE = re.compile(
    r"^(?:<!-- needs: (?P<needs>[\w ]+) -->\n)?```python\n(?P<code>.*?)^```",
    re.MULTILINE | re.DOTALL,
)


def programs():
    """Each page with the examples that run together, in order."""
    for page in PAGES:
        found = list(EXAMPLE.finditer(page.read_text(encoding="utf-8")))
        if plain := [example for example in found if not example["needs"]]:
            marks = [pytest.mark.optimized] * (page.name in OPTIMIZED)
            yield pytest.param(page, plain, id=page.name, marks=marks)
        for example in found:
            if needs := (example["needs"] or "").split():
                marks = [pytest.mark.needs(package) for package in needs]
                yield pytest.param(page, [example], id=f"{page.name}-{needs[-1]}", marks=marks)


@pytest.mark.slow
@pytest.mark.parametrize(("page", "examples"), list(programs()))
def test_examples(page, examples, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(registry, "_ENVS", dict(registry._ENVS))
    namespace = {"__name__": "example"}
    for example in examples:
        blank_lines = "\n" * example.string.count("\n", 0, example.start("code"))
        exec(compile(blank_lines + example["code"], page, "exec"), namespace)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`.*?`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", prose):
        assert (page.parent / target).exists(), target


def test_the_manual_lists_the_fields_that_can_vary():
    page = (ROOT / "docs" / "wrappers.md").read_text(encoding="utf-8")
    section = page.partition("### The fields that can vary")[2]
    rows = "".join(line for line in section.splitlines() if line.startswith("|"))
    assert sorted(re.findall(r"`(.+?)`", rows)) == sorted(VARIABLE)


@pytest.mark.slow
@pytest.mark.needs("opengl")
@pytest.mark.parametrize("name", ["tour", "debugging", "training"])
@pytest.mark.optimized
def test_notebooks(name, tmp_path, monkeypatch):
    monkeypatch.setenv("JUMPYLITE_QUICK", "1")
    monkeypatch.setenv("PYTHONPATH", os.fspath(ROOT))
    notebook = nbformat.read(ROOT / "colab" / f"{name}.ipynb", as_version=4)
    nbclient.NotebookClient(notebook, timeout=300).execute(cwd=tmp_path)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    shown = [output.get("data", {}) for output in outputs]
    assert any("image/png" in data for data in shown)
    assert any("<video" in data.get("text/html", "") for data in shown) == (name != "debugging")
