from urllib.parse import unquote, urlsplit

import pytest

from tests.manual.pages import DOCS, INDEX, PAGES, anchors, links, name_of


def broken_links(page):
    broken = []
    for link in links(page):
        parts = urlsplit(link)
        if parts.scheme:
            continue
        target = page.parent / unquote(parts.path) if parts.path else page
        if not target.exists() or (parts.fragment and parts.fragment not in anchors(target)):
            broken.append(link)
    return broken


def test_a_missing_file_picture_or_heading_is_found(tmp_path):
    (page := tmp_path / "a.md").write_text(
        "# A pool's `size_*`\n## Twice\n## Twice\n```sh\n# comment\n```\n"
        "[a](#a-pools-size_) [b](a.md#twice-1) [c](https://example.com/x) `[d](code.md)`\n\n"
        "| [e](b.md) | ![f](b.png) |\n|---|---|\n| [g](#comment) | [h](a.md#twice-2) |\n"
    )
    assert broken_links(page) == ["b.md", "b.png", "#comment", "a.md#twice-2"]


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_every_link_leads_somewhere(page):
    assert broken_links(page) == []


def test_the_index_lists_every_page():
    listed = {(INDEX.parent / urlsplit(link).path).resolve() for link in links(INDEX)}
    assert [name_of(page) for page in DOCS if page not in {INDEX, *listed}] == []
