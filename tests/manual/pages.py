"""The manual's pages, read as GitHub reads them."""

import re
from collections import Counter
from functools import cache
from itertools import pairwise

from markdown_it import MarkdownIt

from tests.programs import ROOT

INDEX = ROOT / "docs/README.md"
DOCS = sorted((ROOT / "docs").rglob("*.md"))
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", ROOT / "examples/README.md", *DOCS]


def name_of(path):
    return path.relative_to(ROOT).as_posix()


@cache
def _tokens(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text())


def links(page):
    """Where its links and pictures lead."""
    inline = (child for token in _tokens(page) for child in token.children or ())
    return [target for each in inline if (target := each.attrGet("href") or each.attrGet("src"))]


def anchors(page):
    tokens, seen, found = _tokens(page), Counter(), set()
    for opening, title in pairwise(tokens):
        if opening.type == "heading_open":
            text = "".join(child.content for child in title.children)
            slug = re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-")
            found.add(f"{slug}-{seen[slug]}" if seen[slug] else slug)
            seen[slug] += 1
    return found


def blocks(page, language):
    return [each.content for each in _tokens(page) if (each.type, each.info) == ("fence", language)]


def rows(page):
    """The cells of each row of its tables, as they are written."""
    found = []
    for opening, inner in pairwise(_tokens(page)):
        if opening.type == "tr_open":
            found.append([])
        elif opening.type == "td_open":
            found[-1].append(inner.content)
    return [row for row in found if row]
