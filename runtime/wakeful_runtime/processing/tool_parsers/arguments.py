"""Reads one call's arguments as they are generated, and emits them as JSON."""

import json
import re
from collections.abc import Callable, Sequence, Set

from wakeful_runtime.processing.tool_parsers.formats import (
    CALL_ID,
    CONSTANTS,
    KeyedArguments,
    to_json,
)
from wakeful_runtime.processing.tool_parsers.stream import Emit, Step, TextStream

TypesOf = Callable[[Sequence[str | None]], Set[str]]
"""Returns the JSON Schema types of the value at a path of keys, in which None is an item."""

_JSON_DELIMITER = re.compile(r'\\.?|["{}]', re.S)
_WORD = re.compile(r"[\w.+-]*")
_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?")
_CONTAINERS = {"{": "object", "[": "array"}
# Where a value may be a string, a longer text than this is not taken for a number.
_MAX_SCALAR_LENGTH = 32
# Deeper elements are read as text, since each level is a level of recursion.
_MAX_ELEMENT_DEPTH = 64
_PYTHON_ESCAPES = {"'": "'", "x": "\\u00", "0": "\\u0000", "a": "\\u0007", "v": "\\u000b"}


def copy_json_object(stream: TextStream, emit: Emit) -> Step[None]:
    depth, is_in_string = 0, False
    while True:
        end, is_closed = len(stream.unread), False
        for delimiter in _JSON_DELIMITER.finditer(stream.unread):
            if delimiter[0] == "\\":
                end -= 1
            elif delimiter[0] == '"':
                is_in_string = not is_in_string
            elif not is_in_string and delimiter[0] in "{}":
                depth += 1 if delimiter[0] == "{" else -1
                if is_closed := not depth:
                    end = delimiter.end()
                    break
        # llama.cpp's grammars allow a tag's token inside a string, as plain text.
        emit(stream.decode(stream.take(end)))
        if is_closed:
            return
        yield


class KeyedArgumentsReader:
    def __init__(
        self, stream: TextStream, keyed: KeyedArguments, types_of: TypesOf, emit: Emit
    ) -> None:
        self._stream, self._keyed, self._types_of, self._emit = stream, keyed, types_of, emit

    def read(self, after_arguments: str) -> Step[None]:
        """Stops before `after_arguments`."""
        stream, keyed, comma = self._stream, self._keyed, ""
        end = after_arguments.partition(CALL_ID)[0].strip()
        before_values = {keyed.before_value, keyed.before_raw_string or keyed.before_value}
        self._emit("{")
        while True:
            yield from stream.skip_space()
            if (yield from stream.peek(end)):
                self._emit("}")
                return
            for marker in (keyed.separator, keyed.before_key):
                yield from stream.accept(marker.strip())
                yield from stream.skip_space()
            key, marker = yield from stream.read_until(*before_values)
            self._emit(f"{comma}{to_json(key)}: ")
            comma = ", "
            if keyed.item_key:
                yield from self._read_element([key])
            elif marker != keyed.before_raw_string:
                yield from self._read_typed(key)
            elif marker == keyed.before_value:
                yield from self._read_raw(self._types_of([key]))
            else:
                yield from self._read_raw({"string"})

    def _read_element(self, path: list[str | None]) -> Step[None]:
        """Reads from after an element's opening tag to after its closing one."""
        stream, keyed, types = self._stream, self._keyed, self._types_of(path)
        may_nest = len(path) < _MAX_ELEMENT_DEPTH and not types.isdisjoint({"array", "object"})
        if (yield from stream.peek(keyed.after_value)):
            is_container = may_nest and "string" not in types
        else:
            is_container = may_nest and bool((yield from stream.peek(keyed.before_key)))
        if is_container:
            yield from self._read_children(path, types)
        else:
            yield from self._read_raw(types - {"array", "object"} or {"string"})
        yield from stream.read_until(keyed.before_value)

    def _read_children(self, path: list[str | None], types: Set[str]) -> Step[None]:
        stream, keyed, comma = self._stream, self._keyed, ""
        item = f"{keyed.before_key}{keyed.item_key}{keyed.before_value}"
        is_array = "array" in types and ("object" not in types or (yield from stream.peek(item)))
        self._emit("[" if is_array else "{")
        while not (yield from stream.accept(keyed.after_value)):
            yield from stream.accept(keyed.before_key)
            key, _ = yield from stream.read_until(keyed.before_value)
            self._emit(comma if is_array else f"{comma}{to_json(key)}: ")
            yield from self._read_element([*path, None if is_array else key])
            comma = ", "
        self._emit("]" if is_array else "}")

    def _read_raw(self, types: Set[str]) -> Step[None]:
        """Nothing marks the value's type, so it is a string unless its schema says otherwise."""
        stream, after_value = self._stream, self._keyed.after_value.rstrip()
        if "string" not in types:
            yield from self._read_value()
            yield from stream.read_until(after_value)
            return
        held: list[str] | None = None if len(types) == 1 else []

        def on_text(text: str) -> None:
            nonlocal held
            if held is not None:
                held.append(text)
                if _CONTAINERS.get(held[0][:1]) in types:
                    return
                if len(text := "".join(held)) <= _MAX_SCALAR_LENGTH:
                    return
                held = None
                self._emit('"')
            self._emit_in_string(text)

        if held is None:
            self._emit('"')
        yield from stream.emit_until([after_value], on_text)
        self._emit('"' if held is None else _as_one_of(types, "".join(held)))

    def _read_typed(self, key: str) -> Step[None]:
        stream, keyed, quote = self._stream, self._keyed, None
        if keyed.quotes_every_value:
            types, quotes = self._types_of([key]), keyed.values.quotes
            nulls = [f"{each}None{each}" for each in quotes if "null" in types]
            if "string" not in types or (yield from stream.peek(*nulls)):
                quote = yield from stream.accept(*quotes)
        yield from self._read_value()
        if closer := (quote or "") + keyed.after_value.rstrip():
            yield from stream.read_until(closer)

    def _read_value(self) -> Step[None]:
        """Keeps its own stack, since a model can nest arrays deeper than Python can recurse."""
        stream, syntax = self._stream, self._keyed.values
        containers, is_key = list[str](), False
        while True:
            yield from stream.skip_space()
            quote = yield from stream.accept(*syntax.quotes)
            first = quote or (yield from stream.peek_character())
            if quote:
                yield from self._read_string(quote)
            elif first in "{[":
                containers.append(first)
                self._emit(stream.take(1))
            elif first in "}]" and containers:
                containers.pop()
                self._emit(stream.take(1))
            elif first in ",:" and containers:
                self._emit(stream.take(1) + " ")
            elif is_key and syntax.has_bare_keys:
                key, _ = yield from stream.read_until(":")
                self._emit(f"{to_json(key)}: ")
            else:
                yield from self._read_word()
            if not containers:
                return
            is_key = first in "{," and containers[-1] == "{"

    def _read_word(self) -> Step[None]:
        stream = self._stream
        word = stream.take(1)
        while True:
            yield from stream.peek_character()
            word += stream.take(len(next(_WORD.finditer(stream.unread))[0]))
            if stream.unread:
                self._emit(_as_one_of({"number", "boolean", "null"}, word))
                return

    def _read_string(self, quote: str) -> Step[None]:
        stream = self._stream
        ends = [quote, "\\"] if self._keyed.values.has_escapes else [quote]
        self._emit('"')
        while (yield from stream.emit_until(ends, self._emit_in_string)) != quote:
            escaped = yield from stream.peek_character()
            if escaped in '"\\/bfnrtu':
                self._emit("\\" + stream.take(1))
            elif escaped in _PYTHON_ESCAPES:
                self._emit(_PYTHON_ESCAPES[stream.take(1)])
            else:  # Python keeps the backslash of an escape that it does not know, such as \d.
                self._emit_in_string("\\")
        self._emit('"')

    def _emit_in_string(self, text: str) -> None:
        self._emit(to_json(text)[1:-1])


def _as_one_of(types: Set[str], text: str) -> str:
    """Returns as JSON the value that the text spells if it has one of the types, or a string."""
    if text in CONSTANTS and ("null" if CONSTANTS[text] is None else "boolean") in types:
        return to_json(CONSTANTS[text])
    if number := _NUMBER.fullmatch(text):
        is_whole = not (number[2] or number[3])
        if "number" in types or (is_whole and "integer" in types):
            return text
    if _CONTAINERS.get(text[:1]) in types:
        try:
            return json.dumps(json.loads(text), ensure_ascii=False, allow_nan=False)
        except (ValueError, RecursionError):
            pass
    return to_json(text)
