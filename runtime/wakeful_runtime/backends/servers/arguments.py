"""Parses `engineArgs`, the flags that a user passes through to the server."""

import re
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase

from wakeful_runtime.utils.errors import invalid_spec

_FLAG = re.compile(r"(--?[A-Za-z][-\w.]*)(?:(?:=|\s+)(.*))?", re.DOTALL)


class EngineArgs:
    """Each method takes `names`: the spellings of a flag, separated by spaces."""

    def __init__(self, entries: Iterable[str]) -> None:
        """An entry may hold both a flag and its value, joined by `=` or a space."""
        self.argv: list[str] = []
        """The arguments, with each flag and its value as separate items."""
        self._flags: list[tuple[str, int]] = []
        for entry in entries:
            if match := _FLAG.fullmatch(entry.strip()):
                name, dot, key = match[1].partition(".")
                flag = name.replace("_", "-")
                self._flags.append((flag, len(self.argv)))
                self.argv.append(flag + dot + key)
                self.argv += [] if match[2] is None else [match[2]]
            elif not self._flags:
                raise invalid_spec(f"engineArgs: {entry[:200]!r} is no flag, and follows none.")
            else:
                self.argv.append(entry)

    def reject(self, reasons: Mapping[str, str]) -> None:
        """Raises `FatalError` for any flag in a key of `reasons`. A name may end in `*`."""
        for flag, _ in self._flags:
            for names, reason in reasons.items():
                if any(fnmatchcase(flag, name) for name in names.split()):
                    raise invalid_spec(f"engineArgs: {flag} cannot be used: {reason}.")

    def has(self, names: str) -> bool:
        return self.value(names) is not None

    def value(self, names: str) -> str | None:
        """Returns the argument after the flag's last occurrence, or "" if nothing follows it."""
        found = [index + 1 for flag, index in self._flags if flag in names.split()]
        return "".join(self.argv[found[-1] : found[-1] + 1]) if found else None

    def without(self, names: str) -> list[str]:
        """Returns `argv` less each occurrence of a flag that takes one value."""
        dropped = {at + n for flag, at in self._flags if flag in names.split() for n in (0, 1)}
        return [word for at, word in enumerate(self.argv) if at not in dropped]

    def count(self, names: str, default: int) -> int:
        if (value := self.value(names)) is None:
            return default
        if not (value.isdecimal() and int(value)):
            flag = names.split()[0]
            raise invalid_spec(f"engineArgs: {flag} takes a whole number above 0, not {value!r}.")
        return int(value)

    def unless_given(self, names: str, *values: object) -> list[str]:
        """Returns the flag with `values` as a default, or nothing if the user has passed it."""
        return [] if self.has(names) else [names.split()[0], *map(str, values)]
