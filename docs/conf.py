"""Sphinx's settings. Build the site from the top of the checkout:

    sphinx-build --fail-on-warning --conf-dir docs . build/site

The whole checkout is the source, so that a link which works on GitHub works on the site too.
"""

import importlib
import inspect
import re
import sys
from pathlib import Path

from docutils import nodes
from sphinx.ext import napoleon
from sphinx.util.docutils import SphinxDirective

sys.path.insert(0, str(Path(__file__).parent.parent))

project = html_title = "jumpylite"
root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "docs", "docs/*.md"]
extensions = ["myst_parser", "sphinx.ext.autodoc"]
myst_heading_anchors = 4

default_role = "code"  # Docstrings put code between single backticks, as Markdown does.
add_module_names = False
autodoc_member_order = "bysource"
autodoc_typehints = "none"  # Aliases such as PyTree would show as Any. Docstrings give the shapes.
autodoc_default_options = {
    "exclude-members": "tree_flatten, tree_flatten_with_keys, tree_unflatten"
}

html_theme = "furo"
html_show_copyright = False


class Mirrored(SphinxDirective):
    """Lists, without their docstrings, the names of one module of ours that another one has too."""

    required_arguments = 2

    def run(self):
        ours, theirs = map(importlib.import_module, self.arguments)
        paragraph, domain = nodes.paragraph(), self.env.domains["py"]
        for name in sorted(ours.__all__):
            path = f"{ours.__name__}.{name}"
            if path in domain.objects:  # It is described in full above.
                continue
            if hasattr(theirs, name) and not inspect.ismodule(getattr(ours, name)):
                domain.note_object(path, "data", path)
                paragraph += [nodes.literal(text=name, ids=[path]), nodes.Text(" ")]
        return [paragraph]


def convert_docstring(app, what, name, obj, options, lines):
    """Docstrings are Markdown with Google's sections, and autodoc reads reStructuredText."""
    text = "\n".join(lines)
    text = re.sub(r"(`[^`]+`)(\w?)", lambda m: m[1] + (m[2] and f"\\ {m[2]}"), text)  # `Key`s
    text = re.sub(r"^(\S.*\n\n)(?=    )", r"\1::\n\n", text, flags=re.MULTILINE)  # Indented code.
    # Told that it has a property, napoleon would take all before the first colon for a type.
    config = napoleon.Config(napoleon_use_ivar=True)
    lines[:] = napoleon.GoogleDocstring(text, config, what="function").lines()


def show_signature(app, what, name, obj, options, signature, returns):
    """Show `...` as it is written, and `__init__` in place of a `__new__` that takes anything."""
    if "=Ellipsis" in str(signature):
        return signature.replace("=Ellipsis", "=..."), returns
    if what == "class" and ", _" in str(signature):  # A result, which users do not construct.
        return "", None
    if what == "class" and str(signature).startswith("(*args, **"):
        parameters = list(inspect.signature(obj.__init__).parameters.values())[1:]
        return str(inspect.Signature([p.replace(annotation=p.empty) for p in parameters])), None


def add_navigation(app, page, source):
    """Make the sidebar from the pages that the README's tables list."""
    if page != root_doc:
        return
    for section in re.split(r"^#+ ", source[0], flags=re.MULTILINE):
        if rows := re.findall(r"^\| \[(.+?)\]\(([\w/-]+)\.md\) \|", section, re.MULTILINE):
            entries = "".join(f"{title} <{path}>\n" for title, path in rows)
            caption = section.partition("\n")[0]
            source[0] += f"\n```{{toctree}}\n:hidden:\n:caption: {caption}\n\n{entries}```\n"


def setup(app):
    app.add_directive("mirrored", Mirrored)
    app.connect("autodoc-process-docstring", convert_docstring)
    app.connect("autodoc-process-signature", show_signature)
    app.connect("source-read", add_navigation)
