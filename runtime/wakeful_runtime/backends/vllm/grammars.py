"""Grammars for vLLM's `guidance` backend, which is the same llguidance that we compile with.

vLLM begins a grammar at the end of the prompt, and so cannot take one up within an answer.
There it is bound for one token, and then draws freely for as long as our own matcher agrees.
"""

from collections.abc import Iterable

import numpy as np

from wakeful_runtime.processing.structured_output.guidance.compiler import GuidanceMatcher


def whole_grammar(matcher: GuidanceMatcher, ends: Iterable[int]) -> str:
    """By itself it would allow only the tokenizer's end, which is not every model's end of turn."""
    start, _, rules = matcher.grammar.partition("\n")
    listed = ",".join(map(str, sorted(ends)))
    return f"{start} <[{listed}]>?\n{rules}" if listed else matcher.grammar


def next_token_grammar(matcher: GuidanceMatcher) -> str:
    allowed = matcher.allowed()
    edges = np.flatnonzero(np.diff(allowed, prepend=False, append=False)).reshape(-1, 2)
    ranges = ",".join(f"{first}-{end - 1}" for first, end in edges.tolist())
    return f"start: <[{ranges}]> <[0-{len(allowed) - 1}]>*"
