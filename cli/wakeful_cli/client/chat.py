"""`wakeful chat`. The answer goes to standard output, and all else to standard error."""

import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from wakeful_cli.client.api import ApiClient, printable
from wakeful_cli.errors import UserError

_WAITING_NOTICE_S = 1.0
_print_err = partial(print, file=sys.stderr, flush=True)


@dataclass
class ChatSession:
    client: ApiClient
    options: dict[str, Any]
    """Fields of each request. A value of None leaves the field to the server's default."""
    system: str | None
    _history: list[dict[str, str]] = field(default_factory=list)

    def run(self, prompt: str | None) -> None:
        """With a prompt, or with text piped in, it answers once."""
        is_interactive = sys.stdin.isatty()
        if is_interactive and prompt is None:
            return self._run_interactively()
        if prompt is None or prompt == "-":
            prompt = sys.stdin.buffer.read().decode("utf-8-sig", "replace")
        if not prompt.strip():
            raise UserError("There is nothing to ask. Give --prompt, or pipe in some text.")
        return self._ask(prompt.strip())

    def _run_interactively(self) -> None:
        with suppress(ImportError):
            import readline  # noqa: F401  (gives `input` its editing keys and history)
        self.client.get("/v1/models")
        _print_err("Ctrl-C stops an answer, /clear forgets the chat, and Ctrl-D leaves.")
        while True:
            try:
                line = input("> ").strip()
            except (EOFError, KeyboardInterrupt):
                return _print_err("")
            if line in ("/exit", "/quit"):
                return None
            if line == "/clear":
                self._history.clear()
            elif line:
                try:
                    self._ask(line)
                except KeyboardInterrupt:
                    _print_err("[stopped]")
                except UserError as error:
                    _print_err(str(error))

    def _ask(self, question: str) -> None:
        """Adds the question and its answer to the history, unless the request fails."""
        message = {"role": "user", "content": question}
        system = [{"role": "system", "content": self.system}] if self.system else []
        body = self.options | {"messages": [*system, *self._history, message], "stream": True}
        body["stream_options"] = {"include_usage": True}
        answer = _StreamPrinter()
        waiting = threading.Timer(_WAITING_NOTICE_S, _print_dimmed, ["[waiting for the model]"])
        waiting.start()
        try:
            for chunk in self.client.stream("/v1/chat/completions", body):
                waiting.cancel()
                answer.show(chunk)
        finally:
            waiting.cancel()
            if answer.text:
                print(flush=True)
        answer.print_summary()
        self._history += [message, {"role": "assistant", "content": answer.text}]


class _StreamPrinter:
    def __init__(self) -> None:
        self.text = ""
        self._started_at = time.perf_counter()
        self._first_token_at: float | None = None
        self._tokens = 0
        self._is_truncated = False

    def show(self, chunk: dict[str, Any]) -> None:
        self._tokens = (chunk.get("usage") or {}).get("completion_tokens", self._tokens)
        for choice in chunk["choices"]:
            self._is_truncated = choice["finish_reason"] == "length"
            delta = choice["delta"]
            reasoning, content = delta.get("reasoning_content"), delta.get("content")
            if reasoning or content:
                self._first_token_at = self._first_token_at or time.perf_counter()
            if reasoning:
                _print_dimmed(printable(reasoning), end="")
            if content:
                self.text += content
                print(printable(content) if sys.stdout.isatty() else content, end="", flush=True)

    def print_summary(self) -> None:
        if self._is_truncated:
            _print_err("[the answer was cut at the token limit]")
        if self._first_token_at and self._tokens > 1:
            rate = (self._tokens - 1) / (time.perf_counter() - self._first_token_at)
            wait = self._first_token_at - self._started_at
            _print_dimmed(f"[{self._tokens} tokens, first in {wait:.2f} s, then {rate:.0f}/s]")


def _print_dimmed(text: str, end: str = "\n") -> None:
    """Prints only on a terminal."""
    if sys.stderr.isatty():
        _print_err(f"\x1b[2m{text}\x1b[0m", end=end)
