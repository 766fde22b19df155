"""Takes a custom tool's free text out of the JSON arguments that the model writes, as they come."""

import json
import re
from contextlib import suppress

from wakeful_api.dialects.openai.custom_tools.tool import CUSTOM_ARGUMENT

_OPENING = re.compile(rf'\s*\{{\s*"{CUSTOM_ARGUMENT}"\s*:\s*"')
_MAX_OPENING = 256
# Whole characters only: half of a surrogate pair waits until it is known what follows it.
_CHARACTERS = re.compile(
    r"""(?: [^"\\]++ | \\[^u] | \\u(?![dD][89abAB])[0-9a-fA-F]{4}
          | \\u[0-9a-fA-F]{4} (?: \\u[dD][c-fC-F][0-9a-fA-F]{2} | (?=[^\\]|\\[^u]|\\u.{4}) )
        )*+""",
    re.VERBOSE,
)
_SURROGATE = re.compile(r"[\ud800-\udfff]")


class CustomInputReader:
    def __init__(self) -> None:
        self._unread: list[str] = []
        self._has_begun = self._has_stopped = False

    def add(self, arguments: str) -> str:
        """Returns the text that this piece of the arguments completes."""
        self._unread.append(arguments)
        if self._has_stopped:
            return ""
        unread = "".join(self._unread)
        if not self._has_begun:
            if not (opening := _OPENING.match(unread)):
                self._has_stopped = len(unread) > _MAX_OPENING
                return ""
            self._has_begun, unread = True, unread[opening.end() :]
        whole = _CHARACTERS.match(unread)
        assert whole
        rest = unread[whole.end() :]
        self._unread = [rest]
        self._has_stopped = rest.startswith('"') or len(rest) > _MAX_OPENING
        return _decoded(whole[0])

    def finish(self) -> str:
        """Returns the rest. An external model may have written arguments of another shape."""
        if self._has_begun:
            return ""
        arguments = "".join(self._unread)
        with suppress(ValueError, RecursionError):
            match json.loads(arguments):
                case dict(fields) if isinstance(text := fields.get(CUSTOM_ARGUMENT), str):
                    return _SURROGATE.sub("\ufffd", text)
        return arguments


def _decoded(escaped: str) -> str:
    try:
        return _SURROGATE.sub("\ufffd", json.loads(f'"{escaped}"', strict=False))
    except ValueError:  # an escape that JSON lacks stays as the model wrote it
        return escaped
