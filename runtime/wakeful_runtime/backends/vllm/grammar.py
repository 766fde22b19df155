"""Builds grammars for vLLM's `guidance` backend, the same llguidance that we compile with.

vLLM starts a grammar at the end of the prompt, so it cannot resume one in the middle of an output.
There we constrain only the next token, and let vLLM sample freely while our own matcher agrees.
"""

from collections.abc import Iterable

import numpy as np

from wakeful_runtime.processing.structured_output.guidance.compiler import GuidanceMatcher


def full_grammar(matcher: GuidanceMatcher, eos_ids: Iterable[int]) -> str:
    """Adds `eos_ids`, since vLLM allows only the tokenizer's EOS, which may not end a turn."""
    start, _, rules = matcher.grammar.partition("\n")
    listed = ",".join(map(str, sorted(eos_ids)))
    return f"{start} <[{listed}]>?\n{rules}" if listed else matcher.grammar


def next_token_grammar(matcher: GuidanceMatcher) -> str:
    allowed = matcher.allowed()
    edges = np.flatnonzero(np.diff(allowed, prepend=False, append=False)).reshape(-1, 2)
    ranges = ",".join(f"{first}-{end - 1}" for first, end in edges.tolist())
    return f"start: <[{ranges}]> <[0-{len(allowed) - 1}]>*"
