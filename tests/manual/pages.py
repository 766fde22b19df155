"""Parses the manual's pages as GitHub does."""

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


def _inline_tokens(page):
    return [child for token in _tokens(page) for child in token.children or ()]


def links(page):
    """Returns the targets of the page's links and images."""
    targets = (each.attrGet("href") or each.attrGet("src") for each in _inline_tokens(page))
    return [target for target in targets if target]


def code(page):
    """Returns the page's inline code and shell examples."""
    spans = [each.content for each in _inline_tokens(page) if each.type == "code_inline"]
    return spans + blocks(page, "sh")


def definitions(page):
    """Returns the name and the link's target for each "`Name` in [file.py]" of the page.

    The target is None if the page does not define that link.
    """
    html = MarkdownIt("commonmark").enable("table").render(page.read_text())
    pattern = r'<code>([\w.]+)</code>\s+in\s+(?:<a href="([^"]+\.py)"|\[)'
    return [match.groups() for match in re.finditer(pattern, html)]


def anchors(page):
    """Returns the fragments that GitHub generates for the page's headings."""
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
    """Returns the Markdown source of the cells in each body row of the page's tables."""
    found = []
    for opening, inner in pairwise(_tokens(page)):
        if opening.type == "tr_open":
            found.append([])
        elif opening.type == "td_open":
            found[-1].append(inner.content)
    return [row for row in found if row]
