"""Sphinx's settings, with which `make docs` builds the site."""

import re
from typing import Any

import jaxpool

project, release = "jaxpool", jaxpool.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
root_doc = "README"
include_patterns = ["*.md", "docs/*.md"]
myst_heading_anchors = 3
default_role = "code"
autodoc_typehints = "none"  # the docstrings say the same in fewer words
autodoc_member_order = "bysource"
html_theme, html_title = "furo", "jaxpool"
html_show_copyright = html_copy_source = smartquotes = False


def add_navigation(_: Any, name: str, source: list[str]) -> None:
    """The README's table of pages is the site's menu."""
    if name == root_doc:
        pages = re.findall(r"^\| \[([^]]+)\]\((\S+)\.md\) \|", source[0], re.MULTILINE)
        entries = "".join(f"{title} <{page}>\n" for title, page in pages)
        source[0] += f"\n```{{toctree}}\n:hidden:\n\n{entries}```\n"


def setup(app: Any) -> None:
    app.connect("source-read", add_navigation)
