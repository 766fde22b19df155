"""What a running job has given since it was last written to the store."""

import asyncio
import time
from collections.abc import Callable

from wakeful_api.contract.errors import ErrorCode, RequestError
from wakeful_api.dialects.encoding import to_json
from wakeful_gateway.jobs.store.leases import Claim, Entry, Page

_PAGE_BYTES = 2**18
_MOST_UNWRITTEN_BYTES = 2**20


class Journal:
    """A chunk and a note that are added with no wait between them are stored together."""

    def __init__(self, claim: Claim, most_bytes: int, on_begin: Callable[[], None]) -> None:
        self.bookmark: str | None = None
        """Set while another attempt could go on from the notes."""
        self.has_news = asyncio.Event()
        self._most_bytes = most_bytes
        self._on_begin = on_begin
        self._began_at: float | None = None
        self._taken_at = 0.0
        # A reader has to know when what follows is a repetition.
        is_rerun = claim.losses and not claim.bookmark
        self._mark = {"attempt": claim.losses + 1} if is_rerun else {}
        self._position = claim.written
        self._size = 0
        self._chunks: list[str] = []
        self._notes: list[str] = []
        self._progress: str | None = None
        self._has_room = asyncio.Event()

    @property
    def has_begun(self) -> bool:
        return self._began_at is not None

    @property
    def age_s(self) -> float:
        """Since the job began, or was last taken from."""
        return time.monotonic() - self._taken_at

    def begin(self) -> None:
        if self._began_at is None:
            self._began_at = self._taken_at = time.monotonic()
            self._on_begin()
            self.has_news.set()

    async def room(self) -> None:
        """Holds the replica back while the store lags."""
        while self._size > _MOST_UNWRITTEN_BYTES:
            self._has_room.clear()
            await self._has_room.wait()

    def chunk(self, output: object) -> None:
        self._add(self._chunks, to_json({"output": output} | self._mark))

    def note(self, line: str) -> None:
        self._add(self._notes, line)

    def progress(self, output: object) -> None:
        self._progress = to_json(output)
        self.has_news.set()

    def take(self) -> Entry | None:
        if self._began_at is None:
            return None
        pages = [Page(",".join(run), "") for run in _runs(self._chunks)]
        if self._notes:
            pages.append(Page(pages.pop().chunks if pages else "", "\n".join(self._notes)))
        self._taken_at = time.monotonic()
        running_ms = int(1000 * (self._taken_at - self._began_at))
        entry = Entry(self._position, pages, self._progress, self.bookmark, running_ms)
        self._position += sum(page.size for page in pages)
        self._size, self._chunks, self._notes, self._progress = 0, [], [], None
        self.has_news.clear()
        self._has_room.set()
        return entry

    def _add(self, texts: list[str], text: str) -> None:
        if self._position + self._size + len(text) > self._most_bytes:
            limit = f"{self._most_bytes} bytes (WAKEFUL_MAX_JOB_STREAM_BYTES)"
            raise RequestError(ErrorCode.TOO_LARGE, f"The job's stream is over {limit}.")
        texts.append(text)
        self._size += len(text) + 1
        self.has_news.set()


def _runs(chunks: list[str]) -> list[list[str]]:
    runs: list[list[str]] = []
    size = _PAGE_BYTES
    for chunk in chunks:
        if size >= _PAGE_BYTES:
            runs.append([])
            size = 0
        runs[-1].append(chunk)
        size += len(chunk)
    return runs
