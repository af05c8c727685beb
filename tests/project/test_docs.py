"""The Python blocks of each page run as one program, and its shell blocks name real things."""

import pathlib
import re

import pytest
from programs import output_of, start_python

ROOT = pathlib.Path(__file__).parents[2]
PAGES = {str(p.relative_to(ROOT)): p for p in (*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"))}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGES[page].read_text(), re.M | re.S)


@pytest.mark.cpu
@pytest.mark.parametrize("page", sorted(page for page in PAGES if blocks(page, "python")))
def test_python_blocks_run(page):
    program = "\n".join([*blocks(page, "python"), "print('done')"])
    assert output_of(start_python(program)).endswith("done\n")


@pytest.mark.parametrize("page", sorted(PAGES))
def test_links_and_make_targets_exist(page):
    text = PAGES[page].read_text()
    for link in re.findall(r"\]\((?!http|#)([^)#]+)", text):
        assert (PAGES[page].parent / link).exists(), link
    makefiles = "\n".join(
        path.read_text() for path in (ROOT / "Makefile", *ROOT.glob("tests/*.mk"))
    )
    for target in re.findall(r"(?:^|`)make ([a-z][a-z-]+)", text, re.M):
        assert f"\n{target}:" in makefiles, target
