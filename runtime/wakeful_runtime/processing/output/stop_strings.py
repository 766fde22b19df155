"""Finds stop strings in text that arrives in pieces, and lets no part of one through."""


class StopMatcher:
    def __init__(self, stops: list[str]) -> None:
        self._stops = stops
        self._withheld = ""
        self.matched: str | None = None

    def push(self, piece: str) -> str:
        """The text that can no longer be part of a stop string."""
        if not self._stops:
            return piece
        text = self._withheld + piece
        matches = [(at + len(stop), at) for stop in self._stops if (at := text.find(stop)) >= 0]
        if matches:
            # The one that ends first, so that it makes no difference where the tokens divide.
            end, start = min(matches)
            self.matched, self._withheld = text[start:end], ""
            return text[:start]
        start = min(start_of_beginning(text, stop) for stop in self._stops)
        self._withheld = text[start:]
        return text[:start]

    def flush(self) -> str:
        return self._withheld


def start_of_beginning(text: str, stop: str) -> int:
    """Where the longest end of `text` that begins `stop` starts."""
    at = text.find(stop[0], max(0, len(text) - len(stop)))
    while at >= 0 and not stop.startswith(text[at:]):
        at = text.find(stop[0], at + 1)
    return at if at >= 0 else len(text)
