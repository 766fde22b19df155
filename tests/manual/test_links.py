"""Every link, source path, module, class and function that the manual names exists."""

import ast
import re
from importlib.util import find_spec
from urllib.parse import unquote, urlsplit

import pytest

from tests.manual.pages import DOCS, INDEX, PAGES, anchors, code, definitions, links, name_of
from tests.programs import ROOT

# A page may give a path from the repository's root, from a package, or from the engine.
PATH_ROOTS = [ROOT, *ROOT.glob("*/wakeful_*"), ROOT / "runtime/wakeful_runtime/engine"]
TOP_FOLDERS = "api|benchmarks|charts|cli|crds|docs|examples|gateway|gitops|operator|requirements"
SOURCE_PATH = re.compile(
    rf"(?<![\w/.:-])((?:{TOP_FOLDERS}|runtime|scripts|tests|\.ci)/[\w./-]*|[\w/-]+/\w+\.py\b)"
)
MODULE = re.compile(r"python -m ((?:benchmarks|tests|wakeful_)[\w.]*)")
GENERATED = {"benchmarks/results/"}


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


def missing_sources(page):
    text = "\n".join(code(page))
    paths = [path for path in SOURCE_PATH.findall(text) if path not in GENERATED]
    missing = [path for path in paths if not any((root / path).exists() for root in PATH_ROOTS)]
    return missing + [module for module in MODULE.findall(text) if not find_spec(module)]


def defined_name(statement):
    match statement:
        case ast.Assign(targets=[ast.Name(name)]) | ast.AnnAssign(target=ast.Name(name)):
            return name
    return getattr(statement, "name", "")


def missing_definitions(page):
    def is_defined(name, link):
        scope = ast.parse((page.parent / link).read_text())
        for part in name.split("."):
            scope = next((each for each in scope.body if defined_name(each) == part), None)
            if scope is None:
                return False
        return True

    return [name for name, link in definitions(page) if not (link and is_defined(name, link))]


def test_a_missing_file_image_or_heading_is_found(tmp_path):
    (page := tmp_path / "a.md").write_text(
        "# A pool's `size_*`\n## Twice\n## Twice\n```sh\n# comment\n```\n"
        "[a](#a-pools-size_) [b](a.md#twice-1) [c](https://example.com/x) `[d](code.md)`\n\n"
        "| [e](b.md) | ![f](b.png) |\n|---|---|\n| [g](#comment) | [h](a.md#twice-2) |\n"
    )
    assert broken_links(page) == ["b.md", "b.png", "#comment", "a.md#twice-2"]


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_every_link_leads_somewhere(page):
    assert broken_links(page) == []


def test_a_missing_source_path_or_module_is_found(tmp_path):
    (page := tmp_path / "a.md").write_text(
        "`tests/manual` `tests/gone/` `engine/core.py` `engine/gone.py` `owner/repository`\n"
        "```sh\npython -m benchmarks.gone -f examples/gone.yaml http://host/api/2.0\n```\n"
    )
    missing = ["tests/gone/", "engine/gone.py", "examples/gone.yaml", "benchmarks.gone"]
    assert missing_sources(page) == missing


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_every_source_path_exists(page):
    assert missing_sources(page) == []


def test_a_missing_class_or_method_is_found(tmp_path):
    (tmp_path / "a.py").write_text("class A:\n    async def run(self): ...\n")
    (page := tmp_path / "a.md").write_text(
        "`A.run` in [a.py], `A.stop` in\n[a.py], `run` in [a](a.py), `A` in [b.py]\n\n[a.py]: a.py"
    )
    assert missing_definitions(page) == ["A.stop", "run", "A"]


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_every_class_and_function_is_in_the_file_that_is_named(page):
    assert missing_definitions(page) == []


def test_the_index_lists_every_page():
    listed = {(INDEX.parent / urlsplit(link).path).resolve() for link in links(INDEX)}
    assert [name_of(page) for page in DOCS if page not in {INDEX, *listed}] == []
