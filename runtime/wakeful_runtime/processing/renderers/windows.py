"""Renders a long history a window at a time, for a template whose time grows with its square.

Gemma 4's, gpt-oss's and DeepSeek V3.2's go through the messages again for each message, to find a
neighbour or the last of some kind. A window therefore holds its own turns, their neighbours and
those last ones, and markers in its messages show which part of the text is its own.
"""

import secrets
from bisect import bisect_right
from collections.abc import Callable
from itertools import pairwise

from wakeful_runtime.processing.renderers.chat_template import TemplateMessage

Render = Callable[[list[TemplateMessage]], str]

MIN_MESSAGES = 192
_WINDOW_EXCHANGES = 24
_SAMPLE_EXCHANGES, _SAMPLE_WINDOW_EXCHANGES = 24, 8
_MARKER = secrets.token_hex(8)


def render_in_windows(messages: list[TemplateMessage], render: Render) -> str:
    """Renders the history whole unless windows give the same text for a sample of it."""
    exchanges = _exchanges(messages)
    sample = exchanges[: _SAMPLE_EXCHANGES - 1] + exchanges[_SAMPLE_EXCHANGES - 1 :][-1:]
    # A template may number the images.
    is_text = all(isinstance(message["content"], str) for message in messages)
    expected = is_text and render([message for each in sample for message in each])
    if expected and _stitched(sample, _SAMPLE_WINDOW_EXCHANGES, render) == expected:
        return _stitched(exchanges, _WINDOW_EXCHANGES, render) or render(messages)
    return render(messages)


def _exchanges(messages: list[TemplateMessage]) -> list[list[TemplateMessage]]:
    """Splits before the assistant's turns, after a message with text that can take a marker."""
    starts = [
        at
        for at, (before, message) in enumerate(pairwise(messages), start=1)
        if message["role"] == "assistant" != before["role"] and str(before["content"]).strip()
    ]
    return [messages[start:end] for start, end in pairwise([0, *starts, len(messages)])]


def _stitched(exchanges: list[list[TemplateMessage]], size: int, render: Render) -> str | None:
    """Returns None if the template drops or repeats a marker."""
    holding: dict[tuple[str, bool], list[int]] = {}
    for at, exchange in enumerate(exchanges):
        for message in exchange:
            holding.setdefault((message["role"], "tool_calls" in message), []).append(at)
    pieces, total = [], len(exchanges)
    for start in range(0, total, size):
        end = min(start + size, total)
        # Of each kind of message: the first, the last, and the last before the window.
        kept = {*range(max(start - 1, 0), min(end + 1, total))}
        for places in holding.values():
            kept |= {places[0], places[-1], places[max(bisect_right(places, start - 1) - 1, 0)]}
        marked = {start - 1, end - 1} - {-1, total - 1}
        window = (_marked(exchanges[at]) if at in marked else exchanges[at] for at in sorted(kept))
        parts = render([message for each in window for message in each]).split(_MARKER)
        if len(parts) != len(marked) + 1:
            return None
        pieces.append(parts[1 if start else 0])
    return "".join(pieces)


def _marked(exchange: list[TemplateMessage]) -> list[TemplateMessage]:
    """The marker follows the text's leading white space, which the template may trim."""
    *earlier, last = exchange
    text: str = last["content"]
    at = len(text) - len(text.lstrip())
    return [*earlier, last | {"content": text[:at] + _MARKER + text[at:]}]
