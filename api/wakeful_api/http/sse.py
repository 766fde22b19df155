"""Parses server-sent events. It does no I/O, so that blocking and async clients can share it."""

DONE = b"[DONE]"
"""The data of the last event in an OpenAI stream."""


class SseDecoder:
    """Takes a stream in chunks that may end anywhere. Only `data` fields are read."""

    def __init__(self) -> None:
        self._partial_line = b""
        self._data = b""

    @property
    def buffered_bytes(self) -> int:
        """The size of the unfinished event, which a caller limits if it distrusts the server."""
        return len(self._partial_line) + len(self._data)

    def feed(self, chunk: bytes) -> list[bytes]:
        """Returns the data of each event that `chunk` completes, skipping empty events."""
        *lines, self._partial_line = (self._partial_line + chunk).split(b"\n")
        events = []
        for line in lines:
            if line.startswith(b"data:"):
                self._data += line[5:]
            elif not line.strip():
                if data := self._data.strip():
                    events.append(data)
                self._data = b""
        return events
