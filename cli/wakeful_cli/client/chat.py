"""`wakeful chat`. The answer goes to standard output, and all else to standard error."""

import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from wakeful_cli.client.api import ApiClient, printable
from wakeful_cli.errors import UserError

_PATIENCE_S = 1.0


@dataclass
class ChatSession:
    server: ApiClient
    options: dict[str, Any]
    """Fields of each request. None leaves one to the server."""
    system: str | None
    _turns: list[dict[str, str]] = field(default_factory=list)

    def run(self, prompt: str | None) -> None:
        """With a prompt, or with text piped in, it answers once."""
        is_interactive = sys.stdin.isatty()
        if is_interactive and prompt is None:
            return self._converse()
        if prompt is None or prompt == "-":
            prompt = sys.stdin.buffer.read().decode("utf-8-sig", "replace")
        if not prompt.strip():
            raise UserError("There is nothing to ask. Give --prompt, or pipe in some text.")
        return self._ask(prompt.strip())

    def _converse(self) -> None:
        with suppress(ImportError):
            import readline  # noqa: F401  (gives `input` its editing keys and history)
        self.server.get("/v1/models")
        _note("Ctrl-C stops an answer, /clear forgets the chat, and Ctrl-D leaves.")
        while True:
            try:
                line = input("> ").strip()
            except (EOFError, KeyboardInterrupt):
                return _note("")
            if line in ("/exit", "/quit"):
                return None
            if line == "/clear":
                self._turns.clear()
            elif line:
                try:
                    self._ask(line)
                except KeyboardInterrupt:
                    _note("[stopped]")
                except UserError as error:
                    _note(str(error))

    def _ask(self, question: str) -> None:
        """Only an exchange that ends well joins the chat."""
        turn = {"role": "user", "content": question}
        system = [{"role": "system", "content": self.system}] if self.system else []
        body = self.options | {"messages": [*system, *self._turns, turn], "stream": True}
        body["stream_options"] = {"include_usage": True}
        answer = _Answer()
        waiting = threading.Timer(_PATIENCE_S, _note_on_terminal, ["[waiting for the model]"])
        waiting.start()
        try:
            for chunk in self.server.stream("/v1/chat/completions", body):
                waiting.cancel()
                answer.show(chunk)
        finally:
            waiting.cancel()
            if answer.text:
                print(flush=True)
        answer.sum_up()
        self._turns += [turn, {"role": "assistant", "content": answer.text}]


class _Answer:
    def __init__(self) -> None:
        self.text = ""
        self._asked_at = time.perf_counter()
        self._first_at: float | None = None
        self._tokens = 0
        self._is_cut = False

    def show(self, chunk: dict[str, Any]) -> None:
        self._tokens = (chunk.get("usage") or {}).get("completion_tokens", self._tokens)
        for choice in chunk["choices"]:
            self._is_cut = choice["finish_reason"] == "length"
            thought, words = (choice["delta"].get(key) for key in ("reasoning_content", "content"))
            if thought or words:
                self._first_at = self._first_at or time.perf_counter()
            if thought:
                _note_on_terminal(printable(thought), end="")
            if words:
                self.text += words
                print(printable(words) if sys.stdout.isatty() else words, end="", flush=True)

    def sum_up(self) -> None:
        if self._is_cut:
            _note("[the answer was cut at the token limit]")
        if self._first_at and self._tokens > 1:
            rate = (self._tokens - 1) / (time.perf_counter() - self._first_at)
            wait = self._first_at - self._asked_at
            _note_on_terminal(f"[{self._tokens} tokens, first in {wait:.2f} s, then {rate:.0f}/s]")


def _note(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


def _note_on_terminal(text: str, end: str = "\n") -> None:
    if sys.stderr.isatty():
        print(f"\x1b[2m{text}\x1b[0m", end=end, file=sys.stderr, flush=True)
