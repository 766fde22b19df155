"""Parses YAML into plain values, and records the line of each field for error messages.

A scalar stays the text that was typed, and the field that takes it gives it a type. Left to
YAML, the commit 0123456 would become 42798, and the tag 1.10 would become 1.1.
"""

import re
from dataclasses import dataclass
from typing import Any

import yaml
from yaml.composer import Composer
from yaml.constructor import SafeConstructor

from wakeful_api.resource.mistakes import FieldPath, Mistake
from wakeful_cli.errors import UserError
from wakeful_cli.manifests.sources import ManifestFile, decode

_TAG = "tag:yaml.org,2002:"
_NO_BREAK_SPACE = "\N{NO-BREAK SPACE}"
_NO_BREAK_SPACE_ERROR = "a no-break space, as web pages have. YAML takes only plain spaces"
_MAX_VALUES = 100_000
# These are copied to the pod and have no schema here, so their scalars keep YAML's types.
_UNTYPED_FIELDS = {"affinity", "topologySpreadConstraints"}
_YAML_TYPES = {f"{_TAG}{name}" for name in ("bool", "int", "float")}


@dataclass(frozen=True)
class YamlDocument:
    source: ManifestFile
    value: Any
    lines: dict[FieldPath, int]
    root: FieldPath = ()
    """Its path in the enclosing document, if it is an item of a `List`."""

    def place(self, path: FieldPath = ()) -> str:
        """File and line of a field, or of its nearest parent that was written."""
        path = (*self.root, *path)
        while path not in self.lines:
            path = path[:-1]
        return f"{self.source.name}:{self.lines[path]}"

    def locate(self, mistake: Mistake) -> str:
        return f"{self.place(mistake.path)}: {mistake}"

    def inner(self, value: Any, *path: str | int) -> "YamlDocument":
        return YamlDocument(self.source, value, self.lines, (*self.root, *path))


def parse(source: ManifestFile) -> list[YamlDocument]:
    """Leaves out empty documents. No error quotes the file, which may hold a Secret."""
    try:
        text = decode(source.content)
    except UnicodeDecodeError as error:
        line = source.content.count(b"\n", 0, error.start) + 1
        raise UserError(f"{source.name}:{line}: not UTF-8 text. Save the file as UTF-8.") from None
    try:
        documents = [_Builder(source).build(node) for node in yaml.compose_all(text, _Composer)]
    except yaml.MarkedYAMLError as error:
        raise UserError(f"{source.name}:{_explain(error, text)}") from None
    except yaml.reader.ReaderError as error:
        line = text.encode().count(b"\n", 0, error.position) + 1
        raise UserError(f"{source.name}:{line}: a control character is not allowed.") from None
    except RecursionError:
        raise UserError(f"{source.name}: nested too deeply, or an anchor holds itself.") from None
    return [document for document in documents if document.value is not None]


class _Composer(Composer, yaml.CSafeLoader):
    """libyaml allows tabs where kubectl does, but its own composer can overflow the C stack."""

    def __init__(self, text: str) -> None:
        yaml.CSafeLoader.__init__(self, text)
        Composer.__init__(self)


class _Builder:
    """Turns the nodes of one YAML document into a `YamlDocument`."""

    def __init__(self, source: ManifestFile) -> None:
        self._source = source
        self._lines: dict[FieldPath, int] = {}
        self._num_values = 0

    def build(self, node: yaml.Node) -> YamlDocument:
        self._lines[()] = _line(node)
        return YamlDocument(self._source, self._value(node, ()), self._lines)

    def _value(self, node: yaml.Node, path: FieldPath) -> Any:
        self._count_value(node, path)
        if not node.tag.startswith(_TAG):
            raise self._error(node, path, f"the tag {node.tag} is unknown: quote the value")
        if isinstance(node, yaml.MappingNode):
            pairs = self._pairs(node, path)
            self._lines |= {(*path, name): _line(key) for name, (key, _) in pairs.items()}
            return {name: self._value(value, (*path, name)) for name, (_, value) in pairs.items()}
        if isinstance(node, yaml.SequenceNode):
            self._lines |= {(*path, index): _line(item) for index, item in enumerate(node.value)}
            return [self._value(item, (*path, index)) for index, item in enumerate(node.value)]
        if node.tag in _YAML_TYPES and _UNTYPED_FIELDS.intersection(path):
            try:
                return SafeConstructor().construct_document(node)
            except (KeyError, ValueError):
                raise self._error(node, path, "the value does not fit its tag") from None
        return None if node.tag == f"{_TAG}null" else node.value

    def _pairs(self, node: yaml.Node, path: FieldPath) -> dict[str, tuple[yaml.Node, yaml.Node]]:
        """Key and value by name, with those that `<<` merges in."""
        self._count_value(node, path)
        if not isinstance(node, yaml.MappingNode):
            raise self._error(node, path, "<< takes a mapping, or a list of them")
        own: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        merged: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                cause = "a field's name must be text. Is this a template that is not filled in?"
                raise self._error(key, path, cause)
            if _NO_BREAK_SPACE in key.value:
                raise self._error(key, (), _NO_BREAK_SPACE_ERROR)
            if key.tag == f"{_TAG}merge":
                for each in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                    merged = self._pairs(each, path) | merged
            elif key.value in own:
                cause = f"already set at line {_line(own[key.value][0])}"
                hint = "" if path else ". Is a --- missing between two documents?"
                raise self._error(key, (*path, key.value), cause + hint)
            else:
                own[key.value] = key, value
        return merged | own

    def _count_value(self, node: yaml.Node, path: FieldPath) -> None:
        self._num_values += 1
        if self._num_values > _MAX_VALUES:
            raise self._error(node, path[:1], f"over {_MAX_VALUES:,} values, with anchors expanded")

    def _error(self, node: yaml.Node, path: FieldPath, cause: str) -> UserError:
        return UserError(f"{self._source.name}:{_line(node)}: {Mistake(path, cause)}")


def _line(node: yaml.Node) -> int:
    return int(node.start_mark.line) + 1


def _explain(error: yaml.MarkedYAMLError, text: str) -> str:
    number = error.problem_mark.line + 1 if error.problem_mark else 1
    lines = text.splitlines()[:number]
    # The parser may fail several lines after the no-break space that caused the error.
    for index, line in enumerate(lines):
        if re.match(rf"[ -]*(?:[\w./-]+:)?{_NO_BREAK_SPACE}", line):
            return f"{index + 1}: {_NO_BREAK_SPACE_ERROR}."
    last = "".join(lines[-1:])
    if re.match(r" *\t", last):
        return f"{number}: a tab is used to indent. YAML takes only spaces."
    if last.lstrip().startswith("```"):
        return f"{number}: ``` is Markdown, not YAML. Remove the line."
    start = error.context_mark
    context = f" {error.context} from line {start.line + 1}" if start and error.context else ""
    return f"{number}: not valid YAML: {error.problem}{context}. Check the indentation and quotes."
