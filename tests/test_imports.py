"""Helpers live in helper modules, so that any test file or conftest can move or go."""

import ast
import re

from tests.programs import ROOT

_NOT_A_HELPER = re.compile(r"(tests\.|\.+)(\w+\.)*(test_\w*|conftest)\b")


def imported_names(file):
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            prefix = "." * node.level + (f"{node.module}." if node.module else "")
            yield from (prefix + alias.name for alias in node.names)


def test_nothing_imports_from_a_test_module_or_a_conftest():
    offenders = [
        f"{file.relative_to(ROOT)}: {name}"
        for folder in ("tests", "benchmarks")
        for file in sorted((ROOT / folder).rglob("*.py"))
        for name in imported_names(file)
        if _NOT_A_HELPER.match(name)
    ]
    assert offenders == []
