"""Links lead somewhere, every page can be found, and the Python on the pages compiles."""

import ast
import os
import re
import textwrap
from collections import Counter
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest

ROOT = Path(__file__).resolve().parents[2]
FENCE = re.compile(r"^ *(?P<fence>`{3,})(?P<language>[^`\n]*)\n(?P<code>.*?)^ *(?P=fence) *$", re.M | re.S)
LINK = re.compile(r"\]\(<?([^\s)>]+)|^ *\[[^\]\n]+\]: +(\S+)|\b(?:href|src)=\"([^\"]+)", re.M)
# In a URL, such a path is another project's.
MENTION = re.compile(r"(?<![\w/.-])docs/[\w/.-]+\.md(?:#[\w-]+)?")


def files():
    """Those of the repository, also where git has not been told of them yet."""
    for folder, folders, names in os.walk(ROOT):
        folders[:] = [
            name
            for name in folders
            if (name in (".ci", ".github") or not name.startswith((".", "__pycache__", "node_modules")))
            and not Path(folder, name, "pyvenv.cfg").exists()
        ]
        yield from (Path(folder, name) for name in names)


PAGES = sorted(path for path in files() if path.suffix == ".md")
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def anchors(text):
    """As GitHub makes them from the headings."""
    seen = Counter()
    for heading in re.findall(r"^#{1,6} +(.+?) *$", FENCE.sub("", text), re.M):
        words = re.sub(r"\[(.*?)\]\(.*?\)", r"\1", heading)
        anchor = re.sub(r"[^\w -]", "", words.lower()).replace(" ", "-")
        yield f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor
        seen[anchor] += 1


def links(page):
    """The relative ones, outside code."""
    prose = re.sub(r"`[^`\n]*`", "", FENCE.sub("", page.read_text()))
    found = ("".join(groups) for groups in LINK.findall(prose))
    return [link for link in found if not (urlsplit(link).scheme or urlsplit(link).netloc)]


def target(page, link):
    path = unquote(urlsplit(link).path)
    return (page.parent / path).resolve() if path else page


def resolves(page, link):
    path, anchor = target(page, link), unquote(urlsplit(link).fragment)
    return path.exists() and (not anchor or path.suffix != ".md" or anchor in anchors(path.read_text()))


@each_page
def test_every_relative_link_resolves(page):
    assert [
        link for link in links(page) if not (resolves(page, link) and target(page, link).is_relative_to(ROOT))
    ] == []


def test_every_page_that_a_source_file_names_exists():
    named = [
        (str(path.relative_to(ROOT)), mention)
        for path in files()
        if path.suffix != ".md" and path.is_file()
        for mention in MENTION.findall(path.read_text(errors="ignore"))
    ]
    assert named
    assert [(path, mention) for path, mention in named if not resolves(ROOT / "README.md", mention)] == []


def test_every_page_is_listed():
    lists = [page for page in (ROOT / "README.md", ROOT / "docs" / "README.md") if page.exists()]
    listed = {*lists, *(target(page, link) for page in lists for link in links(page))}
    pages = [page for page in PAGES if page.is_relative_to(ROOT / "docs")]
    assert pages
    assert [str(page.relative_to(ROOT)) for page in pages if page not in listed] == []


@each_page
def test_every_python_block_compiles(page):
    text = page.read_text()
    for block in FENCE.finditer(text):
        if block["language"].split()[:1] in (["python"], ["py"]):
            above = "\n" * text.count("\n", 0, block.start("code"))  # so that an error has the page's line number
            compile(above + textwrap.dedent(block["code"]), str(page), "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)


def test_broken_links_are_found_and_code_is_not_taken_for_links_or_headings(tmp_path):
    lines = [
        "# The `on.sync` handler's id",
        "## Limits",
        "## Limits",
        "```sh\n# comment\n[no](link.md)\n```",
        "`table[0](x)` [far](https://example.com/gone.md)",
        "[a](#the-onsync-handlers-id) [b](page.md#limits-1) [c](#limits-2) [d](#comment) ![e](gone.png)",
        "[f]: gone.md",
    ]
    (page := tmp_path / "page.md").write_text("\n".join(lines))
    assert [link for link in links(page) if not resolves(page, link)] == [
        "#limits-2",
        "#comment",
        "gone.png",
        "gone.md",
    ]
