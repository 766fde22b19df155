"""`engineArgs`: the server's own flags, less those that would take it away from the adapter."""

import re
from collections.abc import Iterable, Mapping, Sequence

from wakeful_api.contract.errors import FatalError
from wakeful_api.resource.status import FailureReason

_FLAG = re.compile(r"(--?[A-Za-z][-\w.]*)(?:(?:=|\s+)(.*))?", re.DOTALL)


class EngineArgs:
    def __init__(self, given: Iterable[str]) -> None:
        """People also write a flag and its value as one entry, with `=` or a space."""
        self.words: list[str] = []
        """With each flag apart from its value."""
        self._flags: list[tuple[str, int]] = []
        for entry in given:
            if match := _FLAG.fullmatch(entry.strip()):
                name, dot, key = match[1].partition(".")
                self._flags.append((name.replace("_", "-"), len(self.words)))
                self.words.append(self._flags[-1][0] + dot + key)
                self.words += [] if match[2] is None else [match[2]]
            elif not self._flags:
                raise _invalid(f"{entry[:200]!r} is no flag, and follows none")
            else:
                self.words.append(entry)

    def refuse(self, reasons: Mapping[str, str]) -> None:
        """A key lists flags with spaces between them, and one that ends in * is a prefix."""
        for flag, _ in self._flags:
            for names, reason in reasons.items():
                if any(_is_named(flag, name) for name in names.split()):
                    raise _invalid(f"{flag} cannot be used: {reason}")

    def has(self, *names: str) -> bool:
        return any(flag in names for flag, _ in self._flags)

    def value(self, *names: str) -> str | None:
        """The last that is given."""
        places = [at + 1 for flag, at in self._flags if flag in names]
        return "".join(self.words[places[-1] : places[-1] + 1]) if places else None

    def count(self, names: str, default: int) -> int:
        if (value := self.value(*names.split())) is None:
            return default
        if not (value.isdecimal() and int(value)):
            raise _invalid(f"{names.split()[0]} takes a whole number above 0, not {value!r}")
        return int(value)

    def unless_given(self, names: str, *values: object) -> Sequence[str]:
        """The first of a flag's `names` with `values`, for a default that the user may replace."""
        return [] if self.has(*names.split()) else [names.split()[0], *map(str, values)]


def _is_named(flag: str, name: str) -> bool:
    return flag.startswith(name[:-1]) if name.endswith("*") else flag == name


def _invalid(cause: str) -> FatalError:
    return FatalError(FailureReason.INVALID_SPEC, f"engineArgs: {cause}.")
